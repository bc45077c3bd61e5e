"""A shortcut for several targets, for models that fit each of them alone."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from refold.data.types import Array, Floats
from refold.shortcuts.contract import Job, Shortcut


class ColumnByColumn(Shortcut):
    """Gives the columns of y to a shortcut as if they were shuffles, which share all its work."""

    def __init__(self, make: Callable[[Job], Shortcut], job: Job) -> None:
        first = replace(job.data, y=job.data.y[:, 0])
        self._of_one = make(replace(job, data=first, reference=None))
        self.name = self._of_one.name

    def predict(self, targets: Array) -> Floats:
        """As for one target, but `targets` and the result have a last axis of columns."""
        count, n_rows, n_columns = targets.shape
        outputs = self._of_one.predict(targets.swapaxes(1, 2).reshape(-1, n_rows))
        self.name, self.notes = self._of_one.name, self._of_one.notes
        return np.moveaxis(outputs.reshape(count, n_columns, *outputs.shape[1:]), 1, -1)
