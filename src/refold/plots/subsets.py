"""A criterion by subset size, above the variables that each subset has."""

from collections.abc import Sequence

import numpy as np

from refold.data.types import Floats, Ints, Mask
from refold.plots.canvas import CHOSEN, DATA, MUTED, Axes, axes, label, whole_ticks

_MOST_NAMES = 40
_CURVE, _ROW = 2.6, 0.18  # the heights of the curve and of a variable's row, in inches


def plot_subsets(
    sizes: Ints,
    values: Floats,
    variables: Sequence[Sequence[str]],
    unproved: Mask,
    chosen: int,
    name: str,
    ax: Axes | None,
) -> Axes:
    """Draw the criterion `name` by size. `chosen` is a position among the `sizes`."""
    from matplotlib.ticker import MaxNLocator

    in_order = list(dict.fromkeys(each for subset in variables for each in subset))
    names = sorted(in_order, key=lambda each: each not in variables[chosen])[:_MOST_NAMES]
    below = _ROW * (len(names) + 1)
    ax = axes(ax, _CURVE + below + 0.8)
    ax.axvline(sizes[chosen], color=CHOSEN, linewidth=1, alpha=0.5)
    ax.plot(sizes, values, "o-", color=DATA, markersize=4)
    ax.plot(sizes[chosen], values[chosen], "o", color=CHOSEN, markersize=8)
    if unproved.any():
        hollow = sizes[unproved], values[unproved]
        ax.plot(*hollow, "o", color=DATA, mfc="white", markersize=4, label="best found, not proved")
        ax.legend(frameon=False, loc="upper right")

    # The curve takes the top of the axes, and a twin with a row for each variable the bottom.
    low, high = ax.get_ylim()
    ax.set_yticks([tick for tick in MaxNLocator(5).tick_values(low, high) if low <= tick <= high])
    ax.set_ylim(low - (high - low) * below / _CURVE, high)
    ax.axhline(low, color=MUTED, linewidth=0.8)
    grid = ax.twinx()
    grid.spines[:].set_visible(False)
    grid.yaxis.tick_left()
    grid.tick_params(length=0, labelsize=8)
    grid.set_yticks(range(len(names)), [label(_both_ends(each)) for each in names])
    grid.set_ylim(len(names), -1 - _CURVE / _ROW)
    rows, columns = np.nonzero(np.array([np.isin(names, subset) for subset in variables]).T)
    colours = np.where(columns == chosen, CHOSEN, MUTED)
    grid.scatter(sizes[columns], rows, s=min(24, (300 / len(sizes)) ** 2), c=colours, marker="s")

    whole_ticks(ax.xaxis)
    ax.set_xlabel("number of variables")
    ax.set_ylabel(name, y=1 - _CURVE / (_CURVE + below) / 2)
    title = f"{name} chooses {sizes[chosen]} variable{'' if sizes[chosen] == 1 else 's'}"
    if np.isneginf(values[chosen]):
        title += ", an exact fit"
    if len(names) < len(in_order):
        title += f" (the first {len(names)} of {len(in_order)} are named)"
    ax.set_title(title)
    return ax


def _both_ends(name: str) -> str:
    """A long name without its middle, since such names often differ only in their endings."""
    return name if len(name) <= 32 else f"{name[:19]}…{name[-12:]}"
