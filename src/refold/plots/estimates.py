"""Pictures of one statistic: with its replicates, or with its null distribution."""

import numpy as np

from refold.data.types import Floats
from refold.plots.canvas import CHOSEN, DATA, Axes, axes, label, whole_ticks
from refold.plots.intervals import IntervalSet
from refold.plots.scale import edges_around, finite, set_scale


def distribution(ax: Axes | None, replicates: Floats, one: IntervalSet) -> Axes:
    """Draw the replicates of one estimate, with its interval shaded."""
    ax, limits = axes(ax), one.limits[:, 0]
    whole_ticks(ax.yaxis)
    is_log = one.scale == "log"
    drawn = _histogram(ax, replicates, "replicates", is_log)
    ax.axvline(one.estimates[0], color=CHOSEN, linewidth=2, label="estimate")
    points = finite(drawn, one.estimates, limits)
    # The value of no effect is shown unless it is so far off that it would squeeze the rest.
    if len(points) and (is_log or abs(one.null - points.mean()) <= 2 * np.ptp(points)):
        ax.axvline(one.null, color="black", linewidth=0.7, label="no effect")
        points = finite(points, one.null)
    edges = edges_around(points, scale=one.scale)
    caption = one.caption + ("" if np.isfinite(limits).all() else " (open)")
    ax.axvspan(*np.clip(limits, *edges), color=CHOSEN, alpha=0.13, zorder=0, label=caption)
    set_scale(ax, "x", one.scale, edges)
    ax.set(xlabel=label(one.quantity), ylabel="number of replicates")
    _legend_above(ax)
    return ax


def null_distribution(
    ax: Axes | None, name: str, null: Floats, observed: float, caption: str
) -> Axes:
    """Draw the values by chance, with a line at the observed one."""
    ax = axes(ax)
    _histogram(ax, null, "by chance")
    height = ax.get_xaxis_transform()
    ax.vlines(finite(observed), 0, 1, transform=height, color=CHOSEN, linewidth=2, label=caption)
    ax.set(xlabel=label(name), ylabel="arrangements")
    _legend_above(ax)
    return ax


def _histogram(ax: Axes, values: Floats, caption: str, is_log: bool = False) -> Floats:
    """Draw a histogram without far outliers, or a line for each of a few distinct values.

    It gives the values that were drawn.
    """
    values = np.log(finite(values[values > 0])) if is_log else finite(values)
    if not len(values):
        return values
    low, high = np.quantile(values, [0.001, 0.999])
    values = values[(values >= 2 * low - high) & (values <= 2 * high - low)]
    steps = np.round((values - low) / ((high - low) or 1), 9)
    _, first, counts = np.unique(steps, return_index=True, return_counts=True)
    restored = np.exp if is_log else np.asarray
    if len(counts) <= min(60, len(values) / 2):
        ax.vlines(restored(values[first]), 0, counts, color=DATA, linewidth=4, label=caption)
        ax.set_ylim(bottom=0)
    else:
        bins = restored(np.histogram_bin_edges(values, min(50, 5 + len(values) // 10)))
        ax.hist(restored(values), bins=bins.tolist(), color=DATA, label=caption)
    return restored(values)


def _legend_above(ax: Axes) -> None:
    ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=4, frameon=False, borderaxespad=0.2)
