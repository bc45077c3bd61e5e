"""What the picture of a bootstrap or a jackknife shows, and what its axes are called."""

import math
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from refold.data.labels import spelled_level
from refold.plots.canvas import Axes
from refold.plots.estimates import distribution
from refold.plots.intervals import IntervalSet, plot_lines
from refold.plots.order import FEWEST_IN_LINE
from refold.plots.scale import Scale, finite
from refold.results.contrasts import signed_percent
from refold.results.display import number, percent
from refold.results.pictures import (
    Cell,
    intercepts_among,
    lines_along_statistics,
    plot_cells,
    plot_named,
)
from refold.results.result import full_name

if TYPE_CHECKING:
    from refold.results.estimates import Estimates

_ON_LOG_SCALE = ", on a log scale"


def plot_estimates(result: "Estimates", ax: Axes | None) -> Axes:
    """Draw the picture that suits the outputs."""
    names, contrasts, whole = result.names, result._contrasts, _interval_set(result)
    if len(names) == 1:
        name = full_name(result._subject, names[0]) + _ON_LOG_SCALE * (whole.scale == "log")
        return distribution(ax, result.replicates, replace(whole, quantity=name))
    is_model, title = result._nulls is not None, _title(result, whole)
    is_aside = intercepts_among(names) & is_model
    if contrasts.has_parts:
        cells, column = _cells(result), contrasts.segment_column
        axes = {it.statistic: _axis_name(result, it.statistic, whole.scale) for it in cells}
        against = f", against {contrasts.samples[contrasts.baseline]}" * bool(contrasts.contrast)
        across = "segment" if column is None else str(column), f"sample{against}"
        if drawn := plot_cells(cells, whole, axes, across, title, ax):
            return drawn
    else:
        others = np.flatnonzero(~is_aside)
        cells = [Cell(names[output], None, "", None, "") for output in others]
        are_terms = result._quantity == "coefficient"
        if parts := lines_along_statistics(cells, whole.take(others), are_terms):
            assert whole.figures is not None
            aside = [f"{names[at]} {whole.figures[at]}" for at in np.flatnonzero(is_aside)]
            title += f". Not drawn: {', '.join(aside)}" if aside else ""
            return plot_lines(parts, title.removeprefix(". "), ax)
    nulls, strengths = np.full(len(names), np.nan), None
    if whole.stands_out is not None:
        nulls = result._null_values
        with np.errstate(divide="ignore", invalid="ignore"):
            ratios = np.abs(result.estimate - nulls) / result.standard_error
        # The findings come first, and then the others by their distance in standard errors.
        strengths = whole.stands_out * 2 + np.arctan(ratios)
    # The outputs of one statistic are in the same units, and so always share an axis.
    return plot_named(
        names, whole, title, ax, None if result._subject else nulls, strengths, is_aside
    )


def _interval_set(result: "Estimates") -> IntervalSet:
    """All the outputs, on the scale that suits them."""
    estimates, errors = np.atleast_1d(result.estimate, result.standard_error)
    limits = np.reshape(result.confidence_interval, (2, -1))
    nulls = np.unique(finite(result._null_values)) if result._is_tested else np.empty(0)
    null = nulls[0] if len(nulls) == 1 else math.nan
    scale: Scale = "percent" if result._contrasts.contrast == "relative" else "linear"
    if null == 1 and not (np.any(estimates < 0) or np.any(finite(limits) < 0)):
        scale = "log"
    as_text = signed_percent if scale == "percent" else number
    figures = [
        "undefined"
        if np.isnan(value)
        else "{} ({} to {})".format(*(as_text(it, error) for it in (value, *ends)))
        for value, ends, error in zip(estimates, limits.T, errors, strict=True)
    ]
    # Where a function gives a curve far from 0, such as predictions, that is no finding.
    is_plain = result._nulls is not None and not (result._quantity or result.adjust)
    if is_plain and null == 0 and len(estimates) >= FEWEST_IN_LINE and result._is_clear.all():
        nulls, null = np.empty(0), math.nan
    kind = "simultaneous " if result._family else ""
    claim = {"two-sided": "differs from", "less": "below", "greater": "above"}[result.alternative]
    why = f"{claim} {'its null value' if math.isnan(null) else number(null)}"
    return IntervalSet(
        _axis_name(result, result._subject or result._quantity, scale),
        estimates,
        limits,
        f"{percent(result.confidence_level)} {kind}interval",
        np.array(figures),
        null,
        scale,
        stands_out=result._is_clear if len(nulls) and len(estimates) > 1 else None,
        why=why + (f", after {result.adjust}" if result.adjust else ""),
    )


def _axis_name(result: "Estimates", statistic: str, scale: Scale) -> str:
    """Such as "mean", "change in revenue" or "ratio, on a log scale"."""
    if contrast := result._contrasts.contrast:
        joint = "of" if contrast == "ratio" else "in"
        name = f"{result._noun} {joint} {statistic}" if statistic else result._noun
    else:
        name = statistic or ("ratio" if scale == "log" else "estimate")
    return name + _ON_LOG_SCALE * (scale == "log")


def _title(result: "Estimates", whole: IntervalSet) -> str:
    """How many outputs are findings, if they are tested."""
    if whole.stands_out is None:
        return ""
    n_tested = np.count_nonzero(~np.isnan(whole.estimates + result._null_values))
    allowance = "after allowing" if result.adjust else "with no allowance"
    count = np.count_nonzero(whole.stands_out)
    return f"{count:,} of {n_tested:,} stand out from chance, {allowance} for their number"


def _cells(result: "Estimates") -> list[Cell]:
    """Each output's place, with the parts of its name."""
    cells = []
    for name, row in zip(result.names, result._rows, strict=True):
        rest, segment = name if result._subject else name.removeprefix(f"{row.statistic}: "), ""
        if row.segment is not None:
            segment = spelled_level(row.segment, result._contrasts.segment_column)
            rest = rest.removeprefix(segment).removeprefix(": ")
        cells.append(Cell(row.statistic, row.segment, segment, row.sample, rest))
    return cells
