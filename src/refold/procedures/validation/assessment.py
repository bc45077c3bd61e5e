"""What the results of `cross_validate`, `compare` and `tune` have in common."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from refold.data.types import FloatOrArray, MaybeNone
from refold.inference.interval import Interval
from refold.procedures.validation.validation import Validation
from refold.results.display import number, percent
from refold.results.result import Result, one_or_many
from refold.scoring.scores import Score


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Assessment(Result):
    """With several metrics, values gain a last axis that follows `names`."""

    names: tuple[str, ...]
    estimate: FloatOrArray
    standard_error: FloatOrArray | MaybeNone
    confidence_interval: Interval | MaybeNone
    confidence_level: float
    scheme: str
    _title: str
    _new_data: str

    def _flat(self) -> dict[str, np.ndarray]:
        """The estimates, and their uncertainty if they have one, as columns."""
        columns = {"estimate": self.estimate}
        if self.confidence_interval is not None:
            columns |= {"standard_error": self.standard_error, **self.confidence_interval._asdict()}
        return {name: np.ravel(values) for name, values in columns.items()}

    def _first(self) -> dict[str, float]:
        return {name: column[0] for name, column in self._flat().items()}

    def _expectation(self) -> str:
        first = self._first()
        error = first.get("standard_error")
        value = number(first["estimate"], error)
        text = f"expect {self.names[0]} of about {value} on {self._new_data}"
        if error is None:
            return text
        limits = span(first["low"], first["high"], error)
        return f"{text}, and with {percent(self.confidence_level)} confidence {limits}"

    def _printed(self) -> dict[str, Sequence[Any]]:
        flat = self._flat()
        if self.confidence_interval is None:
            return {"estimate": list(flat["estimate"])}
        errors = flat["standard_error"]
        return {
            "estimate": list(map(number, flat["estimate"], errors)),
            "std. error": list(map(number, errors, errors)),
            f"{percent(self.confidence_level)} interval": list(
                map(span, flat["low"], flat["high"], errors)
            ),
        }


def span(low: float, high: float, precision: float) -> str:
    return f"{number(low, precision)} to {number(high, precision)}"


def estimates(score: Score, level: float) -> tuple[float, ...]:
    """The estimate, its standard error and its limits."""
    return score.value, score.standard_error, *score.interval(level)


def assessed(validation: Validation, table: Any, level: float, subject: str) -> dict[str, Any]:
    """The shared fields, from a table of `estimates` whose last axes are (metrics, 4)."""
    estimate, error, low, high = map(one_or_many, np.moveaxis(np.array(table, dtype=float), -1, 0))
    gcv = validation.variant == "gcv"
    return {
        "names": validation.names,
        "estimate": estimate,
        "standard_error": None if gcv else error,
        "confidence_interval": None if gcv else Interval(low, high),
        "confidence_level": level,
        "scheme": validation.scheme,
        "_title": f"{subject}: {validation.title}",
        "_new_data": validation.new_data,
        "seed": validation.seed,
    }
