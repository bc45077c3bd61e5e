"""An axis's range and ticks, and marks for what lies beyond it."""

from typing import Any, Literal

import numpy as np

from refold.data.types import Array, Floats
from refold.plots.canvas import MUTED, Axes, Axis, whole_ticks

Limits = tuple[float, float]
Scale = Literal["linear", "log", "percent"]

# An axis is flattened if the values that matter take up under 1/25 of it. It is then cut to
# 10 times their span, which still shows how the scores worsen.
_FLATTENED, _REACH = 25, 10
_MOST_FIGURES = 4  # of values that are off the scale


def finite(*values: Any) -> Floats:
    """All the finite numbers among these, in one array."""
    joined = np.concatenate([np.ravel(each) for each in values]).astype(float)
    return joined[np.isfinite(joined)]


def edges_around(*values: Any, scale: Scale = "linear") -> Limits:
    """The ends of an axis that shows these values with a margin."""
    points = finite(*values)
    points = np.log(points[points > 0]) if scale == "log" else points
    low, high = (points.min(), points.max()) if len(points) else (0.0, 0.0)
    margin = 0.06 * ((high - low) or abs(high) or 1)
    ends = low - margin, high + margin
    return tuple(np.exp(np.clip(ends, -200, 200))) if scale == "log" else ends


def unflattened(values: Floats, limits: Floats, anchors: Any) -> Floats:
    """The points for an axis to span: the `anchors`, and all that would not flatten those nearby.

    `limits` is (2, values).
    """
    anchors, is_known = finite(anchors), np.isfinite(values)
    points = finite(values, limits[:, is_known], anchors)
    if not (len(anchors) and is_known.any()):
        return points

    def distance(of: Floats) -> Floats:
        return np.abs(of - np.clip(of, anchors.min(), anchors.max()))

    values, limits = values[is_known], limits[:, is_known]
    n_nearest = max(len(values) // 3, 2 if len(values) > 2 else 1)
    nearest = np.argsort(distance(values), kind="stable")[:n_nearest]
    with np.errstate(invalid="ignore"):
        widths = finite(np.diff(limits[:, nearest], axis=0))
    span = np.ptp(finite(values[nearest], anchors)) + (np.median(widths) if len(widths) else 0)
    span = max(span, 0.02 * np.abs(anchors).max())  # scores that differ by less are much the same
    if not span or np.ptp(points) <= _FLATTENED * span:
        return points
    is_near = distance(values) <= _REACH * span
    points = finite(values[is_near], limits[:, is_near], anchors)
    return points[distance(points) <= _REACH * span]


def mark_off_scale(ax: Axes, x: Array, y: Floats, colour: Any = MUTED) -> None:
    """Point from the top or the bottom at each y that is beyond it. A few also get their figure."""
    low, high = ax.get_ylim()
    for is_beyond, edge, marker, side in ((y < low, low, "v", 1), (y > high, high, "^", -1)):
        if not (count := np.count_nonzero(is_beyond)):
            continue
        style: Any = {"color": colour, "clip_on": False, "label": "off the scale", "zorder": 4}
        ax.plot(x[is_beyond], np.full(count, edge), marker, **style)
        if count <= _MOST_FIGURES:
            for number, (at, value) in enumerate(zip(x[is_beyond], y[is_beyond], strict=True)):
                shift = 0, side * (11 + 9 * (number % 2))  # neighbours do not overlap
                text: Any = {"ha": "center", "va": "center", "fontsize": 7.5}
                text["bbox"] = {"color": "white", "pad": 0.5}
                text["zorder"] = 1.8  # over error bars, and under points
                ax.annotate(f"{value:.3g}", (at, edge), shift, textcoords="offset points", **text)


def set_scale(ax: Axes, which: Literal["x", "y"], scale: Scale, edges: Limits) -> None:
    """Give an axis its ends, and ticks in plain numbers."""
    from matplotlib.ticker import FixedLocator, LogLocator, MaxNLocator, NullLocator

    axis = ax.xaxis if which == "x" else ax.yaxis
    if scale == "log":
        ax.set(**{f"{which}scale": "log"})
        decades = np.log10(edges[1] / edges[0])
        ticks = LogLocator(subs=(1, 2, 5) if decades < 2.5 else (1,), numticks=6)
        even = FixedLocator(list(MaxNLocator(5, steps=[1, 2, 5]).tick_values(*edges)))
        axis.set_major_locator(even if decades < 0.9 else ticks)
        axis.set_minor_locator(NullLocator())
        axis.set_major_formatter("{x:g}")
    elif scale == "percent":
        axis.set_major_formatter(lambda value, _: f"{100 * value + 0.0:.6g}%")
    ax.set(**{f"{which}lim": edges})


def scale_x(ax: Axes, x: Array, may_be_log: bool = True) -> None:
    """Suit the x axis to dates, to counts, or to values that span orders of magnitude."""
    if x.dtype.kind == "M":
        _date_ticks(ax.xaxis)
        return
    positive = np.unique(x[(x > 0) & np.isfinite(x) & may_be_log])
    if len(positive) > 2 and positive[-1] > max(5 * np.median(positive), 50 * positive[0]):
        if x.min() > 0:
            ax.set_xscale("log")
        else:
            ax.set_xscale("symlog", linthresh=positive[0])
        ax.xaxis.set_major_formatter("{x:.5g}")
        ax.tick_params(axis="x", which="minor", labelbottom=False)
    elif (x == x.round()).all():
        whole_ticks(ax.xaxis)
        ax.ticklabel_format(axis="x", useOffset=False)


def _date_ticks(axis: Axis) -> None:
    from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

    locator = AutoDateLocator(minticks=3, maxticks=7)
    axis.set_major_locator(locator)
    # The formats are for ticks that are years, months, days, hours, minutes and seconds apart.
    formats = ["%Y", "%b %Y", "%d %b", "%H:%M", "%H:%M", "%S.%f"]
    at_start = [*formats[:3], "%d %b", "%H:%M", "%H:%M"]
    in_corner = ["", "", "%Y", "%d %b %Y", "%d %b %Y", "%d %b %Y %H:%M"]
    axis.set_major_formatter(ConciseDateFormatter(locator, None, formats, in_corner, at_start))
