"""Which rows each split uses."""

from collections.abc import Callable

import numpy as np

from refold.data.labels import Labels
from refold.data.types import Ints
from refold.plots.canvas import CHOSEN, DATA, Axes, axes, label, whole_ticks
from refold.plots.order import positions_of

_MOST_SPLITS, _MOST_ROWS = 60, 2000
_ROLES = {"unused": "#e9ecef", "train": DATA, "test": CHOSEN}


def plot_splits(
    train: Callable[[int], Ints],
    test: Callable[[int], Ints],
    n_splits: int,
    order: Ints,
    sorted_by: str,
    title: str,
    ax: Axes | None,
    times: Labels | None = None,
) -> Axes:
    """Draw a band for each split, with the rows across in `order`, and labelled by any `times`."""
    from matplotlib.colors import ListedColormap
    from matplotlib.patches import Patch

    shown = min(n_splits, _MOST_SPLITS)
    columns = order[:: max(1, len(order) // _MOST_ROWS)]
    image = np.empty((shown, len(columns)), dtype=np.uint8)
    for split in range(shown):
        roles = np.zeros(len(order), dtype=np.uint8)
        roles[train(split)], roles[test(split)] = 1, 2
        image[split] = roles[columns]

    ax = axes(ax, height=min(1.6 + 0.28 * shown, 6))
    colours, extent = ListedColormap(list(_ROLES.values())), (0, len(order), shown + 0.5, 0.5)
    ax.imshow(image, colours, vmin=0, vmax=2, aspect="auto", interpolation="nearest", extent=extent)
    ax.hlines(np.arange(1.5, shown), 0, len(order), color="white", linewidth=min(3, 40 / shown))
    whole_ticks(ax.yaxis)
    ax.set_xlabel(f"rows, sorted by {sorted_by}" if sorted_by else "rows")
    if times is not None:
        _time_ticks(ax, times)
    ax.set_ylabel("split" if shown == n_splits else f"split (the first {shown} of {n_splits:,})")
    ax.set_title(label(title), loc="left")
    used = [role for code, role in enumerate(_ROLES) if code or (image == 0).any()]
    handles = [Patch(color=_ROLES[role], label=role) for role in used]
    ax.legend(handles=handles, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return ax


def _time_ticks(ax: Axes, times: Labels) -> None:
    """Label the rows with round times, each at the first row that is not earlier."""
    from matplotlib.dates import AutoDateLocator, num2date
    from matplotlib.ticker import MaxNLocator

    levels = positions_of(times.levels)
    if levels is None or len(levels) < 2 or not (levels[1:] > levels[:-1]).all():
        codes = np.linspace(0, times.n_levels - 1, 6).round().astype(int)
        texts = [label(time, 10) for time in times.levels[codes]]
    elif levels.dtype.kind == "M":
        ends = levels[[0, -1]].astype("M8[us]").tolist()
        ticks = num2date(AutoDateLocator(minticks=3, maxticks=7).tick_values(*ends))
        dates = np.array([tick.replace(tzinfo=None) for tick in ticks], "M8[ms]")
        dates = dates[(dates >= levels[0]) & (dates <= levels[-1])]
        unit = next(
            it
            for it in ("Y", "M", "D", "m", "s", "ms")
            if (dates.astype(f"M8[{it}]") == dates).all()
        )
        codes = levels.searchsorted(dates)
        texts = [str(date).replace("T", "\n") for date in dates.astype(f"M8[{unit}]")]
    else:
        numbers = MaxNLocator(7, integer=bool((levels % 1 == 0).all())).tick_values(
            levels[0], levels[-1]
        )
        inside = [it for it in numbers if levels[0] <= it <= levels[-1]]
        codes, texts = levels.searchsorted(inside), [f"{time:.10g}" for time in inside]
    # Times with few rows lie close together, and their labels would overlap.
    kept: dict[int, str] = {}
    for row, text in zip(times.bounds[codes], texts, strict=True):
        if not kept or row - max(kept) >= len(times.codes) * len(text.partition("\n")[0]) / 70:
            kept[row] = text
    ax.set_xticks(list(kept), list(kept.values()))
