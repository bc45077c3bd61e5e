"""Reading what a user's function returns: a number, an array, or values with labels."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from refold.data.containers import is_pandas
from refold.data.errors import InputError, shown
from refold.data.types import Floats


@dataclass(frozen=True)
class Outputs:
    """The outputs that the function has on the data itself. Replicates are matched to these."""

    size: int
    labels: Sequence[Hashable] | None = None  # the keys, if it returns a dict or a series
    shown_as: Sequence[Hashable] | None = None  # their names in the result

    @classmethod
    def of(cls, returned: Sequence[Any]) -> "Outputs":
        """The outputs, from what the function returned for each sample."""
        returned = list(map(_unwrapped, returned))
        labels = None
        if _labelled(returned[0]) is not None:
            labels = list(dict.fromkeys(key for item in returned for key in _labelled(item) or ()))
        if not (size := _floats(returned[0]).size if labels is None else len(labels)):
            raise InputError("statistic returned no values. Return at least one number.")
        return cls(size, labels, labels)

    def names(self, function: str) -> tuple[str, ...]:
        """The outputs' names, which without labels come from the function's."""
        if self.shown_as is not None:
            return tuple(map(str, self.shown_as))
        if self.size == 1:
            return (function,)
        return tuple(f"{function}[{number}]" for number in range(self.size))

    def of_one(self, returned: Any) -> Floats | float:
        """One replicate's outputs. A label that it lacks is NaN."""
        if self.size == 1 and isinstance(returned, float):
            return returned
        returned = _unwrapped(returned)
        if self.labels is not None and (by_label := _labelled(returned)) is not None:
            returned = [by_label.get(label, np.nan) for label in self.labels]
        values = _floats(returned).ravel()
        if len(values) != self.size:
            raise InputError(
                f"statistic returned {self.size} values for the data but {len(values)} for a "
                "resample. Return the same number each time, or label them in a dict or series."
            )
        return values

    def of_batch(self, returned: Any) -> Floats:
        """A batch's outputs, as (outputs, replicates)."""
        returned = _unwrapped(returned)
        if self.labels is not None and (by_label := _labelled(returned)) is not None:
            returned = [by_label[label] for label in self.labels]
        return _floats(returned).reshape(self.size, -1)


def _unwrapped(returned: Any) -> Any:
    """The statistic in one of SciPy's test results, or anything else as it is."""
    is_test = hasattr(returned, "pvalue") and not is_pandas(returned)
    return getattr(returned, "statistic", returned) if is_test else returned


def _labelled(returned: Any) -> Mapping[Hashable, Any] | None:
    """The returned values by label, or None if they have no labels."""
    if isinstance(returned, Mapping):
        return returned
    if hasattr(returned, "_asdict"):
        return returned._asdict()
    if is_pandas(returned):
        series = returned.stack() if returned.ndim == 2 else returned
        return series.to_dict() if series.index.is_unique else None
    if hasattr(returned, "to_dicts") and len(returned) == 1:  # a polars frame of one row
        return returned.to_dicts()[0]
    return None


def _floats(returned: Any) -> Floats:
    try:
        if isinstance(returned, str | complex):
            raise TypeError
        return np.asarray(returned, dtype=np.float64)
    except (TypeError, ValueError):
        raise InputError(f"statistic returned {shown(returned)}. Return real numbers.") from None
