"""The observations of each segment, and whether its statistics depend on its size."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import Any, cast

import numpy as np

from refold.data.errors import InputError, shown
from refold.data.kinds import is_numeric
from refold.data.labels import Labels, distinct
from refold.data.messages import keyword, tagged
from refold.data.types import Ints
from refold.data.values import numbers
from refold.schemes.scheme import Identity
from refold.schemes.units import design_units
from refold.statistics.build import build
from refold.statistics.callables import Called
from refold.statistics.columns import Found
from refold.statistics.contrasts import Contrasts
from refold.statistics.evaluated import evaluate_rows
from refold.statistics.named import trees_in
from refold.statistics.observations import Observations
from refold.statistics.syntax import Call, Constant, Node, is_aggregate


def segment_levels(runs: Sequence[Observations]) -> list[Any]:
    """The segments in order. Missing values may have taken some from one run and not another."""
    found = [run.design.segments.levels for run in runs if run.design.segments]
    return list(dict.fromkeys(chain(*sorted(found, key=len, reverse=True))))


def rows_by_segment(observations: Observations) -> dict[Any, Ints]:
    """The rows of each segment. Segments that leave nothing to compare are refused."""
    segments, by = observations.design.segments, observations.design.by
    assert segments is not None
    if by is not None and by.of_each(segments) is not None:
        raise InputError(
            f"Each of the {keyword('segments')} has just one sample of {keyword('by')}, so there "
            "is nothing to compare within it. Leave one of them out."
        )
    return {level: segments.rows(number) for number, level in enumerate(segments.levels)}


def checked_whole(observations: Observations) -> Observations:
    """The observations, once their expressions are known to suit all the rows.

    So a fault in the data is raised, and not taken for a segment that is too small. And all the
    segments get the same positive class, even one that has no row of it.
    """
    expressions = [item for item in observations.statistics if not callable(item.definition)]
    positives: dict[Node, Any] = {}
    for part in range(len(observations.parts) if expressions else 0):
        positives |= evaluate_rows(observations.only(expressions), part).rowwise.positives
    # Rows are taken from an array many times faster than from a series.
    columns = tuple(
        {
            name: _as_numbers(found) if observations.kept is None else found
            for name, found in part.items()
        }
        for part in observations.columns
    )
    return replace(observations, columns=columns, positives=positives)


def _as_numbers(found: Found) -> Found:
    is_plain = is_numeric(found.values)
    return replace(found, values=numbers(found.what, found.values)) if is_plain else found


def units_in_samples(by: Labels | None, rows: Ints, unit_of_row: Ints) -> Ints:
    """How many units each sample has among these rows, given the unit of each of them."""
    if by is None:
        return np.array([len(distinct(unit_of_row))])
    pairs = distinct(unit_of_row.astype(np.int64) * by.n_levels + by.codes[rows])
    return np.bincount(pairs % by.n_levels, minlength=by.n_levels)


def too_few(by: Labels | None, sizes: Ints, noun: str) -> str:
    """Why a segment gives no result, if its samples have these numbers of units."""
    amount = f"only one {noun[:-1]}" if sizes.min() else "no rows"
    of_sample = "" if by is None else f" of the sample {shown(by.levels[sizes.argmin()])}"
    return f"The segment has {amount}{of_sample}, so this is left empty."


def left_empty(error: Exception) -> str:
    """The note on outputs whose computation raised this in one segment."""
    return "Left empty. " + (
        tagged(error) if isinstance(error, InputError) else f"It raised {error!r}."
    )


def no_segment_suffices() -> InputError:
    return InputError(
        "No segment has two rows, or two groups, of each sample that is needed. Give "
        f"{keyword('segments')} fewer levels, or leave it out."
    )


def depends_on_size(observations: Observations) -> bool:
    """Whether some expression grows with the number of rows, as a sum does and a ratio does not."""
    return any(power_of_size(tree) != 0 for tree in trees_in(observations.statistics))


def function_depends_on_size(observations: Observations, contrasts: Contrasts) -> bool:
    """Whether some Python function goes with the number of these rows."""
    functions = [item for item in observations.statistics if callable(item.definition)]
    for function in functions:
        original = Identity(design_units(observations.design))
        called = cast(Called, build(observations.only([function]), original, contrasts))
        if called.depends_on_size():
            return True
    return False


def power_of_size(node: Node) -> float:
    """The power of the number of rows that an expression grows with; NaN if there is none."""
    if not isinstance(node, Call):
        return 0.0
    if is_aggregate(node) or node.defines:
        return float((node.defines or node.aggregate).is_total)
    powers, last = list(map(power_of_size, node.arguments)), node.arguments[-1]
    if node.name in ("*", "/"):
        return powers[0] + powers[1] * (1 if node.name == "*" else -1)
    if node.name in ("+", "-", "negative", "abs") and len(set(powers)) == 1:
        return powers[0]
    if node.name == "**" and isinstance(last, Constant):
        return powers[0] * float(last.value)
    return math.nan if any(powers) else 0.0
