"""Which rows each split uses."""

from collections.abc import Callable

import numpy as np

from refold.data.types import Ints
from refold.plots.canvas import CHOSEN, DATA, Axes, axes, label, whole_ticks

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
) -> Axes:
    """Draw a band for each split, with the rows across in `order`."""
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
    ax.set_ylabel("split" if shown == n_splits else f"split (the first {shown} of {n_splits:,})")
    ax.set_title(label(title), loc="left")
    used = [role for code, role in enumerate(_ROLES) if code or (image == 0).any()]
    handles = [Patch(color=_ROLES[role], label=role) for role in used]
    ax.legend(handles=handles, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return ax
