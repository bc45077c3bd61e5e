"""What every cross-validated score has, and its columns in a table or a picture."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from refold.data.types import FloatOrArray, MaybeNone
from refold.inference.interval import Interval
from refold.plots.intervals import IntervalSet
from refold.results.display import number, percent, span
from refold.results.result import Result

if TYPE_CHECKING:
    pass

_CORRECTION = "apparent", "optimism"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Assessment(Result):
    """Cross-validated scores. With several metrics, a last axis follows `names`."""

    names: tuple[str, ...]
    estimate: FloatOrArray
    standard_error: FloatOrArray | MaybeNone
    confidence_interval: Interval | MaybeNone
    confidence_level: float
    scheme: str
    _title: str
    _new_data: str

    def _expectation(self) -> str:
        """The end of the printed sentence, which states the score by the first metric."""
        printed = printed_columns(self)
        value, *uncertainty = (printed[name][0] for name in printed if name not in _CORRECTION)
        text = f"expect {self.names[0]} of about {value} on {self._new_data}"
        if uncertainty:
            text += f", and with {percent(self.confidence_level)} confidence {uncertainty[-1]}"
        return text


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FullFitAssessment(Assessment):
    """Scores of models that are fitted to all the rows, which may be corrected for optimism."""

    apparent: FloatOrArray | MaybeNone = None

    @property
    def optimism(self) -> FloatOrArray | MaybeNone:
        """`apparent` less `estimate`, if there is an apparent score."""
        return None if self.apparent is None else self.apparent - self.estimate


def estimate_columns(result: Any) -> dict[str, np.ndarray]:
    """The estimates, and their uncertainty if they have one, as columns."""
    columns = {"estimate": result.estimate}
    if result.confidence_interval is not None:
        columns |= {"standard_error": result.standard_error, **result.confidence_interval._asdict()}
    if getattr(result, "apparent", None) is not None:
        columns |= {"apparent": result.apparent, "optimism": result.optimism}
    return {name: np.ravel(values) for name, values in columns.items()}


def intervals_by_metric(
    columns: Mapping[str, Any], metrics: Sequence[str], level: float, of: str = "estimate"
) -> list[IntervalSet]:
    """What to draw for each metric, from the `columns` of a table in which that changes fastest."""
    values, start = np.asarray(columns[of], float), "" if of == "estimate" else f"{of}_"
    blank = np.full(len(values), np.nan)
    limits = np.array([columns.get(f"{start}{end}", blank) for end in ("low", "high")])
    figures = np.array(["" if np.isnan(it) else number(it, it) for it in values])
    apparent = columns.get("apparent") if of == "estimate" else None
    if apparent is not None:
        figures = np.char.add(figures, [f"\napparent {number(it, it)}" for it in apparent])
    whole = IntervalSet(
        "", values, limits, f"{percent(level)} interval", figures, apparent=apparent
    )
    places = np.arange(len(values)).reshape(-1, len(metrics)).T
    return [replace(whole.take(at), quantity=it) for at, it in zip(places, metrics, strict=True)]


def printed_columns(
    result: Any, columns: Mapping[str, Any] | None = None
) -> dict[str, Sequence[Any]]:
    """The result's columns, or others like them, as they are printed under their headings."""
    columns = columns or estimate_columns(result)
    if "low" not in columns:
        return {"estimate": list(map(number, columns["estimate"]))}
    errors = columns["standard_error"]
    intervals = map(span, columns["low"], columns["high"], errors)
    shown = [name for name in (*_CORRECTION, "estimate") if name in columns]
    return {
        **{name: list(map(number, columns[name], errors)) for name in shown},
        "std. error": list(map(number, errors, errors)),
        f"{percent(result.confidence_level)} interval": list(intervals),
    }
