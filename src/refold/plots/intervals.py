"""Pictures of several estimates with their intervals: as named rows, as lines, or by rank."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from refold.data.types import Array, Floats, Ints, Mask
from refold.plots.canvas import CHOSEN, DATA, MUTED, Axes, label, whole_ticks
from refold.plots.panels import Panels
from refold.plots.scale import Scale, edges_around, finite, mark_off_scale, scale_x, set_scale

MOST_ROWS, MOST_CARD_ROWS, N_NAMED = 40, 72, 20
MOST_PANELS, MOST_LINES = 9, 8
_MOST_ACROSS, _MOST_DOTTED = 3, 60


@dataclass(frozen=True, eq=False)
class IntervalSet:
    """Estimates that share an axis, with all that is drawn of them."""

    quantity: str  # the name of the axis
    estimates: Floats
    limits: Floats  # (2, estimates)
    caption: str  # such as "95% interval"
    figures: Array | None = None  # the text beside each row
    null: float = math.nan  # the value of no effect, which gets a line
    scale: Scale = "linear"
    stands_out: Mask | None = None
    why: str = ""  # what those that stand out have in common
    span: Floats | None = None  # what the axis must show, if not everything
    apparent: Floats | None = None  # the scores before their optimism is taken off
    only_tick: str = ""  # the text at 0, where each row has a scale of its own

    def take(self, places: Ints) -> "IntervalSet":
        """The set of these estimates. A place of -1 gives a blank."""
        blanks: dict[str, Any] = {"estimates": np.nan, "limits": np.nan, "apparent": np.nan}
        blanks |= {"figures": "", "stands_out": False}
        taken: dict[str, Any] = {
            name: np.where(places < 0, blank, values[..., places])
            for name, blank in blanks.items()
            if (values := getattr(self, name)) is not None
        }
        return replace(self, **taken)

    @property
    def points(self) -> Floats:
        """What the axis must show."""
        shown = (self.estimates, self.limits) if self.span is None else (self.span,)
        return finite(*shown, self.null, () if self.apparent is None else self.apparent)


class LinePanel(NamedTuple):
    """Lines that share both axes."""

    across: str
    lines: Mapping[str, tuple[Array, IntervalSet]]  # by name, each with its positions


def plot_rows(
    names: Sequence[str],
    columns: Sequence[IntervalSet],
    title: str,
    ax: Axes | None,
    breaks: Sequence[int] = (),
) -> Axes:
    """Draw a row for each name, in a panel for each of the `columns`.

    A rule is drawn above each of the rows in `breaks`.
    """
    n_down = -(-len(columns) // _MOST_ACROSS)
    n_across = -(-len(columns) // n_down)
    extra_width = extra_width_for(names) + 2.2 * (n_across - 1)
    panels = Panels(ax, len(columns), [height_for(names)] * n_down, extra_width)
    for number, (panel, column) in enumerate(zip(panels.axes, columns, strict=True)):
        draw_rows(panel, column)
        name_rows(panel, names, column.figures)
        for row in breaks:
            panel.axhline(row - 0.5, color=MUTED, linewidth=0.5)
        panel.tick_params(left=any(names), labelleft=panels.starts_row(number))
        panel.set_xlabel(label(column.quantity, 60 if n_across == 1 else 32, 3))
        if not column.only_tick and column.scale != "log":
            panel.locator_params(axis="x", nbins=5 if n_across == 1 else 4)
    return panels.finish(title)


def plot_ranked(
    whole: IntervalSet, names: Sequence[str], named: IntervalSet, title: str, ax: Axes | None
) -> Axes:
    """Draw all the estimates from the lowest to the highest, above named rows for some of them."""
    panels = Panels(ax, 2, [2.8, height_for(names)], extra_width_for(names))
    top, bottom = panels.axes
    order = np.argsort(whole.estimates)[: np.count_nonzero(~np.isnan(whole.estimates))]
    ranked, ranks = whole.take(order), np.arange(len(order)) + 1
    edges = edges_around(whole.points, scale=whole.scale)
    set_scale(top, "y", whole.scale, edges)
    thin: Any = {"linewidth": min(1.5, 200 / (len(ranks) + 1) + 0.2), "alpha": 0.5}
    top.vlines(ranks, *np.clip(ranked.limits, *edges), color=DATA, **thin)
    top.plot(ranks, ranked.estimates, ".", color=DATA, markersize=3)
    if (found := ranked.stands_out) is not None:
        top.plot(ranks[found], ranked.estimates[found], ".", color=CHOSEN, markersize=5)
    mark_off_scale(top, ranks, ranked.estimates)
    _null_line(top.axhline, whole.null)
    whole_ticks(top.xaxis)
    undefined = len(whole.estimates) - len(order)
    across = f"all {len(order):,}, from the lowest to the highest"
    top.set_xlabel(across + f"; {undefined:,} more had no value" * (undefined > 0))
    top.set_ylabel(label(whole.quantity, 28))
    draw_rows(bottom, named)
    name_rows(bottom, names, named.figures)
    bottom.set_xlabel(label(named.quantity))
    return panels.finish(title)


def plot_lines(parts: Sequence[LinePanel], title: str, ax: Axes | None) -> Axes:
    """Draw lines in their bands, with the panels one above another."""
    panels = Panels(ax, len(parts), [3.6 if len(parts) == 1 else 2.3] * len(parts))
    names = list(dict.fromkeys(name for part in parts for name in part.lines))
    for panel, part in zip(panels.axes, parts, strict=True):
        draw_lines(panel, part, names)
    return panels.finish(title)


def draw_lines(ax: Axes, part: LinePanel, names: Sequence[str] = ("",)) -> None:
    """Draw one panel's lines. Each has the colour of its place among the `names`."""
    sets = [each for _, each in part.lines.values()]
    edges = edges_around(*(each.points for each in sets), scale=sets[0].scale)
    set_scale(ax, "y", sets[0].scale, edges)
    for name, (x, unsorted) in part.lines.items():
        x, line = np.sort(x), unsorted.take(np.argsort(x))
        colour, y = DATA if len(names) == 1 else f"C{names.index(name)}", line.estimates
        # A point between two gaps has no line to show it.
        is_dotted = len(x) <= _MOST_DOTTED or not np.isfinite(y).all()
        style: Any = {"color": colour, "marker": "." if is_dotted else ""}
        ax.plot(x, y, label=label(name, 28) or "estimate", **style)
        band: Any = {"color": colour, "alpha": 0.18, "linewidth": 0}
        is_open = any(np.isinf(each.limits).any() for each in sets)
        caption = line.caption + ", open where it meets the edge" * is_open
        is_endless = np.isinf(line.limits) | ((line.limits <= 0) & (line.scale == "log"))
        ends = np.where(is_endless, np.clip(line.limits, *edges), line.limits)
        ax.fill_between(x, *ends, label=caption, **band)
        if (found := line.stands_out) is not None and found.any():
            dots: Any = {"color": CHOSEN if len(names) == 1 else "black", "markersize": 3.5}
            ax.plot(x[found], y[found], "o", label=line.why, **dots)
        mark_off_scale(ax, x, y, colour)
    _null_line(ax.axhline, sets[0].null)
    scale_x(ax, np.concatenate([x for x, _ in part.lines.values()]))
    ax.set(xlabel=label(part.across), ylabel=label(sets[0].quantity, 30, 3))


def draw_rows(ax: Axes, column: IntervalSet) -> None:
    """Draw each estimate in its interval. An arrow marks what is open or off the scale."""
    estimates, rows = column.estimates, np.arange(len(column.estimates))
    edges = edges_around(column.points, scale=column.scale)
    set_scale(ax, "x", column.scale, edges)
    if column.only_tick:
        ax.set_xticks([0], [column.only_tick])
    found = np.zeros(len(rows), bool) if column.stands_out is None else column.stands_out
    is_shown = (estimates >= edges[0]) & (estimates <= edges[1])
    for these, colour, text in ((~found, DATA, "estimate"), (found, CHOSEN, column.why)):
        if (these := these & is_shown).any():
            text = text if column.apparent is None else "corrected"
            ax.plot(estimates[these], rows[these], "o", color=colour, zorder=3, label=text)
    if not np.isnan(column.limits).all():
        bars: Any = {"linewidth": 2, "alpha": 0.75}
        ends = np.clip(column.limits, *edges)
        ax.hlines(rows[~found], *ends[:, ~found], color=DATA, label=column.caption, **bars)
        ax.hlines(rows[found], *ends[:, found], color=CHOSEN, **bars)
    if column.apparent is not None:
        hollow: Any = {"color": CHOSEN, "fillstyle": "none", "label": "apparent", "zorder": 3}
        ax.plot(column.apparent, rows, "o", **hollow)
    for sign, edge, limits, marker in zip((-1, 1), edges, column.limits, "<>", strict=True):
        is_off = sign * (estimates - edge) > 0
        goes_on = (sign * (limits - edge) > 0) & ~is_off
        for these, colour, text in ((goes_on, DATA, ""), (is_off, MUTED, "off the scale")):
            if count := np.count_nonzero(these):
                arrow: Any = {"color": colour, "clip_on": False, "label": text, "zorder": 4}
                ax.plot([edge] * count, rows[these], marker, **arrow)
    _null_line(ax.axvline, column.null)


def name_rows(ax: Axes, names: Sequence[str], figures: Sequence[str] | Array | None) -> None:
    """Write the names on the left of the rows, from the top down, and the figures on the right."""
    rows, (letters, lines) = np.arange(len(names)), _name_shape(names)
    ax.set_yticks(rows, [label(name, letters, lines) for name in names], fontsize=9)
    ax.set_ylim(len(names) - 0.4, -0.6)
    ax.grid(axis="y", color="#eef0f3")
    ax.set_axisbelow(True)
    if figures is not None:
        beside = ax.secondary_yaxis("right")
        beside.set_yticks(rows, list(figures), fontsize=8)
        beside.tick_params(length=0, pad=6)
        beside.spines["right"].set_visible(False)


def height_for(names: Sequence[str]) -> float:
    """The height in inches of a panel with these rows."""
    return 0.9 + len(names) * (0.33 if _name_shape(names)[1] > 1 else 0.22)


def extra_width_for(names: Sequence[str]) -> float:
    """The inches by which long names widen a figure."""
    return 0.075 * max(min(max(map(len, names), default=0), _name_shape(names)[0]) - 15, 0)


def _name_shape(names: Sequence[str]) -> tuple[int, int]:
    """The letters in a line of a row's name, and its most lines."""
    if len(names) <= 12:
        return 36, 2
    return 50, 2 if len(names) <= 24 and max(map(len, names)) > 50 else 1


def _null_line(draw: Any, null: float) -> None:
    if not math.isnan(null):
        draw(null, color="black", linewidth=0.7, zorder=1)
