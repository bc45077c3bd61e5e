"""Names for the kinds of array, argument and answer that pass between modules."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.integer[Any]]
Mask = NDArray[np.bool_]
Array = NDArray[Any]

# A list, array, series, frame, dict of columns or sparse matrix, kept as the user's own type.
Container = Any
# A column name, or one value for each row.
ColumnLike = Any
# Features, each by its name or its position.
FeatureNames = str | int | Sequence[str | int]

TextOrFunction = str | Callable[..., Any]
StatisticLike = TextOrFunction | Sequence[TextOrFunction] | Mapping[Any, TextOrFunction]
MetricLike = StatisticLike | None


class SplitterLike(Protocol):
    """A splitter of refold's or of scikit-learn's."""

    def split(self, *args: Any, **kwargs: Any) -> Any: ...

    # Any string has `split`, so without this a misspelt name would pass for a splitter.
    def get_n_splits(self, *args: Any, **kwargs: Any) -> int: ...


# A number of folds, a fraction to hold out, a splitter, or (train, test) rows.
SplitsLike = int | float | SplitterLike | Iterable[tuple[Any, Any]]

# A result holds a number for one output and an array for several, and only the caller knows which
# to expect. Given the union, a type checker would refuse both `round(x)` and `x[0]`, so it is shown
# a type that allows what either allows.
if TYPE_CHECKING:

    class _Operators:
        def __add__(self, other: Any) -> Any: ...

        __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __add__
        __truediv__ = __rtruediv__ = __pow__ = __lt__ = __le__ = __gt__ = __ge__ = __add__

    class FloatOrArray(_Operators, float, Floats): ...  # type: ignore[misc]

    class IntOrArray(_Operators, int, Ints): ...  # type: ignore[misc]

    # For an attribute that is None only under some options, so that others need not test it.
    MaybeNone = Any
else:
    FloatOrArray, IntOrArray, MaybeNone = float | Floats, int | Ints, None
