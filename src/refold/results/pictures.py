"""Which picture suits several estimates: lines, a scorecard, named rows, or all of them by rank."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from refold.data.types import Array, Floats, Ints, Mask
from refold.plots.canvas import Axes
from refold.plots.intervals import (
    MOST_CARD_ROWS,
    MOST_LINES,
    MOST_PANELS,
    MOST_ROWS,
    N_NAMED,
    IntervalSet,
    LinePanel,
    plot_lines,
    plot_ranked,
    plot_rows,
)
from refold.plots.order import FEWEST_IN_LINE, positions_of, runs_of
from refold.plots.scale import finite, unflattened

_MOST_LINE_PANELS = 6
_UNLIKE = 100  # an axis is so many times too long for an interval that it would look like a dot
_INTERCEPT = re.compile(r"\bintercept\b")


class Cell(NamedTuple):
    """Where one output lies in a table by statistic, segment and sample."""

    statistic: str
    segment: Any
    segment_text: str
    sample: Any
    sample_text: str  # a sample, a contrast of two, or a model

    @property
    def row(self) -> str:
        return ": ".join(filter(None, [self.segment_text, self.sample_text]))


def places_by(keys: Sequence[Any]) -> dict[Any, Ints]:
    """The places of each distinct key, in order of first appearance."""
    places: dict[Any, list[int]] = {}
    for place, key in enumerate(keys):
        places.setdefault(key, []).append(place)
    return {key: np.array(found) for key, found in places.items()}


def plot_cells(
    cells: Sequence[Cell],
    whole: IntervalSet,
    quantities: dict[str, str],
    across_names: tuple[str, str],
    title: str,
    ax: Axes | None,
) -> Axes | None:
    """Draw lines or a scorecard; or give None if the cells suit neither.

    `quantities` names each statistic's axis, and `across_names` one of segments and of samples.
    """
    by_statistic = places_by([cell.statistic for cell in cells])
    if parts := lines_along_statistics(cells, whole):
        return plot_lines(parts, title, ax)
    if len(by_statistic) > MOST_PANELS:
        return None
    of_statistics = {
        name: replace(whole.take(places), quantity=quantities[name])
        for name, places in by_statistic.items()
    }
    for along, apart, across in (
        ("segment", "sample_text", across_names[0]),
        ("sample", "segment_text", across_names[1]),
    ):
        levels = list(dict.fromkeys(getattr(cell, along) for cell in cells))
        positions = positions_of(levels) if len(levels) >= FEWEST_IN_LINE else None
        if positions is None or len(by_statistic) > _MOST_LINE_PANELS:
            continue
        position_of, parts = dict(zip(levels, positions, strict=True)), []
        for name, places in by_statistic.items():
            x = np.array([position_of[getattr(cells[place], along)] for place in places])
            keys = [getattr(cells[place], apart) for place in places]
            parts.append(LinePanel(across, _lines(keys, x, of_statistics[name])))
        if all(map(_is_drawable, parts)):
            return plot_lines(parts, title, ax)
    rows = list(dict.fromkeys(cell.row for cell in cells))
    most_rows = MOST_CARD_ROWS if len(by_statistic) > 1 or cells[0].segment_text else MOST_ROWS
    if not 1 < len(rows) <= most_rows:
        return None
    columns = []
    for name, places in by_statistic.items():
        place_of = {cells[place].row: number for number, place in enumerate(places)}
        if len(place_of) < len(places):  # two statistics have one name
            return None
        columns.append(of_statistics[name].take(np.array([place_of.get(row, -1) for row in rows])))
    if len(columns) > 1:
        columns = list(map(_without_limits_in_figures, columns))
    segments = list({cell.row: cell.segment_text for cell in cells}.values())
    breaks = [row for row in range(1, len(rows)) if segments[row] != segments[row - 1]]
    if len({cell.sample_text for cell in cells}) == 1:  # it need not be said in every row
        rows, breaks, shared = segments, [], cells[0].sample_text
        title = f"{title} ({shared})" if title and shared else title or shared
    return plot_rows(rows, list(map(_spanned, columns)), title, ax, breaks)


def _spanned(column: IntervalSet) -> IntervalSet:
    """The set on an axis that a few wild intervals do not flatten."""
    found = column.stands_out
    anchors = column.estimates[found] if found is not None and found.any() else column.estimates
    anchors = finite(anchors, column.null)
    return replace(column, span=unflattened(column.estimates, column.limits, anchors))


def _without_limits_in_figures(column: IntervalSet) -> IntervalSet:
    """The set with only its estimates written out, as there is room for in a narrow panel."""
    assert column.figures is not None
    return replace(column, figures=np.array([it.partition(" (")[0] for it in column.figures]))


def _lines(keys: Sequence[str], x: Array, of_all: IntervalSet) -> dict[str, Any]:
    return {key: (x[places], of_all.take(places)) for key, places in places_by(keys).items()}


def _is_drawable(part: LinePanel) -> bool:
    """Whether it has few lines, and each has one value at a position."""
    positions = [x for x, _ in part.lines.values()]
    return len(positions) <= MOST_LINES and all(len(np.unique(x)) == len(x) for x in positions)


def lines_along_statistics(
    cells: Sequence[Cell], whole: IntervalSet, are_terms: bool = False
) -> list[LinePanel]:
    """A line for each sample and segment, if the statistics themselves have an order."""
    by_statistic = places_by([cell.statistic for cell in cells])
    firsts = np.array([places[0] for places in by_statistic.values()])
    runs, parts = runs_of(list(by_statistic), whole.estimates[firsts], are_terms), []
    groups = list(by_statistic.values())
    for run in runs if len(runs) <= _MOST_LINE_PANELS else []:
        members = [groups[member] for member in run.members]
        places, x = np.concatenate(members), np.repeat(run.positions, list(map(len, members)))
        quantity = whole.quantity
        if run.quantity and run.quantity not in quantity:
            quantity = run.quantity if math.isnan(whole.null) else f"{run.quantity}: {quantity}"
        of_run = replace(whole.take(places), quantity=quantity)
        parts.append(LinePanel(run.across, _lines([cells[at].row for at in places], x, of_run)))
    return parts if all(map(_is_drawable, parts)) else []


def intercepts_among(names: Sequence[str]) -> Mask:
    """Which outputs of a model are of its intercept; none if they all are."""
    found = np.array([bool(_INTERCEPT.search(name)) for name in names])
    return found & ~found.all()


def plot_named(
    names: Sequence[str],
    whole: IntervalSet,
    title: str,
    ax: Axes | None,
    nulls: Floats | None = None,
    strengths: Floats | None = None,
    is_aside: Mask | None = None,
) -> Axes:
    """Draw a row for each output or, for very many, all by rank above the most notable.

    Those have the greatest `strengths` or, if that is None, the highest and lowest estimates.
    The outputs that `is_aside` marks may fall off the scale, so as not to hide the others.
    Outputs that may be in different units come with `nulls`, the value of no effect of each.
    """
    is_aside = np.zeros(len(names), bool) if is_aside is None else is_aside

    def rows_of(places: Ints) -> IntervalSet:
        if nulls is None:
            return _spanned(whole.take(places))
        return _on_shared_axis(whole.take(places), nulls[places], is_aside[places])

    if len(names) <= MOST_ROWS:
        return plot_rows(names, [rows_of(np.arange(len(names)))], title, ax)
    if strengths is None:
        order = np.argsort(-whole.estimates)[: np.count_nonzero(~np.isnan(whole.estimates))]
        half, which = N_NAMED // 2, "the highest and the lowest"
        shown = order if len(order) <= N_NAMED else np.r_[order[:half], order[-half:]]
    else:
        shown = np.argsort(-np.where(is_aside, np.nan, strengths), kind="stable")[:N_NAMED]
        shown, which = shown[np.argsort(-whole.estimates[shown])], "the clearest"
    named = rows_of(shown)
    named = replace(named, quantity=f"{named.quantity}; {len(shown)} of {len(names):,}: {which}")
    others = whole.take(np.flatnonzero(~is_aside))
    middle = np.quantile(finite(others.estimates, 0), [0.02, 0.98], method="nearest")
    whole = replace(whole, span=unflattened(others.estimates, others.limits, middle))
    return plot_ranked(whole, [names[place] for place in shown], named, title, ax)


def _on_shared_axis(column: IntervalSet, nulls: Floats, is_aside: Mask) -> IntervalSet:
    """The set on one axis that shows every interval or, failing that, each on its own scale."""
    points = np.array([column.estimates, *column.limits])
    if column.scale == "log":
        with np.errstate(divide="ignore"):
            measured = np.ma.masked_invalid(np.log(points))
    else:
        measured = np.ma.masked_invalid(points)
    others = measured[:, ~is_aside]
    if not others.count():
        return column
    reach = others.max() - others.min()
    if is_aside.any() and measured.max() - measured.min() > 2 * reach:
        column = replace(column, span=finite(points[:, ~is_aside]))
    widths = (others.max(axis=0) - others.min(axis=0)).filled(0)
    is_unlike = reach > _UNLIKE * widths[widths > 0].min(initial=np.inf)
    has_one_null = len(np.unique(finite(nulls))) <= 1
    if column.scale == "log" or (has_one_null and not is_unlike):
        return column
    points = points - np.nan_to_num(nulls)
    sizes = np.abs(np.ma.masked_invalid(points)).max(axis=0).filled(0)
    points /= np.where(sizes > 0, sizes, 1)
    return replace(
        column,
        quantity=f"{column.quantity}, each on a scale of its own",
        estimates=points[0],
        limits=points[1:],
        null=math.nan if np.isnan(nulls).all() else 0.0,
        scale="linear",
        span=finite(points, 0),
        only_tick="no effect" if np.nan_to_num(nulls).any() else "0",
    )
