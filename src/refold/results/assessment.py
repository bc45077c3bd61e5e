"""What the results of `cross_validate`, `compare` and `tune` have in common."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from refold.data.types import FloatOrArray, MaybeNone
from refold.inference.interval import Interval
from refold.results.display import number, percent, span
from refold.results.result import Result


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

    def _estimate_columns(self) -> dict[str, np.ndarray]:
        """The estimates, and their uncertainty if they have one, as columns."""
        columns = {"estimate": self.estimate}
        if self.confidence_interval is not None:
            columns |= {"standard_error": self.standard_error, **self.confidence_interval._asdict()}
        return {name: np.ravel(values) for name, values in columns.items()}

    def _first_row(self) -> dict[str, float]:
        return {name: column[0] for name, column in self._estimate_columns().items()}

    def _expectation(self) -> str:
        """The end of the printed sentence, which states the score by the first metric."""
        first = self._first_row()
        error = first.get("standard_error")
        value = number(first["estimate"], error)
        text = f"expect {self.names[0]} of about {value} on {self._new_data}"
        if error is None:
            return text
        limits = span(first["low"], first["high"], error)
        return f"{text}, and with {percent(self.confidence_level)} confidence {limits}"

    def _printed_columns(self) -> dict[str, Sequence[Any]]:
        columns = self._estimate_columns()
        if self.confidence_interval is None:
            return {"estimate": list(columns["estimate"])}
        errors = columns["standard_error"]
        intervals = map(span, columns["low"], columns["high"], errors)
        return {
            "estimate": list(map(number, columns["estimate"], errors)),
            "std. error": list(map(number, errors, errors)),
            f"{percent(self.confidence_level)} interval": list(intervals),
        }
