"""Pictures of statistics: with their replicates, their intervals or their null distribution."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from refold.data.types import Floats
from refold.plots.canvas import CHOSEN, DATA, Axes, axes, label, whole_ticks

Limits = tuple[float, float]

_MOST_OUTPUTS = 40


def distribution(
    ax: Axes | None, name: str, replicates: Floats, estimate: float, limits: Limits, caption: str
) -> Axes:
    """Draw the replicates of one estimate, with its interval shaded."""
    ax = axes(ax)
    whole_ticks(ax.yaxis)
    _histogram(ax, replicates, "replicates")
    ax.axvline(estimate, color=CHOSEN, linewidth=2, label="estimate")
    ax.update_datalim([(limit, 0) for limit in limits if np.isfinite(limit)])
    ax.autoscale_view()
    edges = ax.get_xlim()
    caption += "" if np.isfinite(limits).all() else " (open)"
    ax.axvspan(*np.clip(limits, *edges), color=CHOSEN, alpha=0.13, zorder=0, label=caption)
    ax.set(xlim=edges, xlabel=label(name), ylabel="count")
    _legend_above(ax)
    return ax


def intervals(
    ax: Axes | None,
    names: Sequence[str],
    estimates: Floats,
    limits: Floats,
    figures: Sequence[str],
    caption: str,
    null: float = 0.0,
    xlabel: str = "value",
) -> Axes:
    """Draw each estimate and its interval on a line, with its `figures` beside it.

    `limits` is (2, outputs). Outputs too unlike to share an axis each get their own scale.
    A line marks `null`, the value of no effect.
    """
    count = min(len(names), _MOST_OUTPUTS)
    letters = min(max(28, *map(len, names[:count])), 48) if count >= 12 else 28
    ax = axes(ax, height=1.4 + 0.32 * count, extra_width=0.08 * (letters - 28))
    rows, lines = np.arange(count), 2 if count < 12 else 1
    points = np.array([estimates[:count], *limits[:, :count]])
    finite = np.where(np.isfinite(points), points, np.nan)
    widths, xlabel = np.nanmax(finite, axis=0) - np.nanmin(finite, axis=0), label(xlabel)
    unlike = np.nanmax(finite) - np.nanmin(finite) > 100 * widths[widths > 0].min(initial=np.inf)
    if unlike:
        sizes = np.nanmax(np.abs(finite), axis=0)
        points, xlabel = points / np.where(sizes > 0, sizes, 1), "each output on a scale of its own"
        null = 0.0
        ax.set_xticks([0])
        ax.update_datalim([(0, 0)])
    ax.plot(points[0], rows, "o", color=CHOSEN, zorder=3, label="estimate")
    ax.update_datalim([(point, 0) for point in points[np.isfinite(points)]])
    ax.autoscale_view()
    edges = ax.get_xlim()
    ax.hlines(rows, *np.clip(points[1:], *edges), color=DATA, linewidth=2.5, label=caption)
    for side, edge, marker in zip(points[1:], edges, "<>", strict=True):
        open_rows = rows[np.isinf(side)]
        ax.plot([edge] * len(open_rows), open_rows, marker, color=DATA, clip_on=False)
    if edges[0] < null < edges[1]:
        ax.axvline(null, color="black", linewidth=0.6)
    ax.set_yticks(rows, [label(name, letters, lines) for name in names[:count]])
    beside = ax.secondary_yaxis("right")
    beside.set_yticks(rows, figures[:count], fontsize="small")
    beside.tick_params(length=0)
    beside.spines["right"].set_visible(False)
    if len(names) > count:
        xlabel += f" (the first {count} of {len(names):,})"
    ax.set(xlim=edges, ylim=(count - 0.4, -0.6), xlabel=xlabel)
    _legend_above(ax)
    return ax


def null_distribution(
    ax: Axes | None, name: str, null: Floats, observed: Floats, caption: str
) -> Axes:
    """Draw the values by chance, with a line at one observed value or a tick at each of many."""
    ax = axes(ax)
    _histogram(ax, null, "by chance")
    finite = observed[np.isfinite(observed)]
    height, width = (1, 2) if len(observed) == 1 else (0.08, 1)
    style: Any = {"color": CHOSEN, "linewidth": width, "label": caption}
    ax.vlines(finite, 0, height, transform=ax.get_xaxis_transform(), **style)
    ax.set(xlabel=label(name), ylabel="arrangements")
    _legend_above(ax)
    return ax


def _histogram(ax: Axes, values: Floats, caption: str) -> None:
    """Draw a histogram without far outliers, or a line for each of a few distinct values."""
    values = values[np.isfinite(values)]
    if not len(values):
        return
    low, high = np.quantile(values, [0.001, 0.999])
    values = values[(values >= 2 * low - high) & (values <= 2 * high - low)]
    steps = np.round((values - low) / ((high - low) or 1), 9)
    _, first, counts = np.unique(steps, return_index=True, return_counts=True)
    if len(counts) <= min(60, len(values) / 2):
        ax.vlines(values[first], 0, counts, color=DATA, linewidth=4, label=caption)
        ax.set_ylim(bottom=0)
    else:
        ax.hist(values, bins=min(50, 5 + len(values) // 10), color=DATA, label=caption)


def _legend_above(ax: Axes) -> None:
    ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, frameon=False, borderaxespad=0.2)
