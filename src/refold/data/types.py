"""Names for the kinds of array that pass between modules."""

from typing import Any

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
