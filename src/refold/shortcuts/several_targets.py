"""A shortcut for several targets, for models that fit each of them alone."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from refold.data.types import Array, Floats
from refold.shortcuts.contract import Declined, Job, Shortcut, steps_of

# Other steps may learn from all the targets at once, as a selector of features does.
_BLIND_TO_TARGETS = "sklearn.preprocessing", "sklearn.impute", "sklearn.decomposition"


class ColumnByColumn(Shortcut):
    """Gives the columns of y to a shortcut as if they were shuffles, which share all its work.

    A solver may converge on one column and not on another, so each then has a shortcut of its own.
    """

    def __init__(self, make: Callable[[Job], Shortcut], job: Job) -> None:
        self._make, self._job = make, job
        self._first = self._of_column(0)
        self.name = self._first.name
        for step in (step for each in job.candidates for step in steps_of(each)[:-1]):
            if not type(step).__module__.startswith(_BLIND_TO_TARGETS):
                raise Declined(f"{type(step).__name__} may learn from several targets at once")

    def predict(self, targets: Array) -> Floats:
        """As for one target, but `targets` and the result have a last axis of columns."""
        count, n_rows, n_columns = targets.shape
        if self._first.checks_first_target:
            return self._predict_apart(targets)
        outputs = self._first.predict(targets.swapaxes(1, 2).reshape(-1, n_rows))
        self.name, self.notes = self._first.name, self._first.notes
        return np.moveaxis(outputs.reshape(count, n_columns, *outputs.shape[1:]), 1, -1)

    def predict_reference(self, candidate: int) -> Floats:
        return self._first.predict_references(candidate)

    def _predict_apart(self, targets: Array) -> Floats:
        outputs, self.notes = [], ()
        for column in range(targets.shape[-1]):
            shortcut = self._of_column(column) if column else self._first
            outputs.append(shortcut.predict(targets[..., column]))
            self.notes += shortcut.notes
        return np.stack(outputs, axis=-1)

    def _of_column(self, column: int) -> Shortcut:
        data = replace(self._job.data, y=self._job.data.y[:, column])
        reference = (
            self._job.reference if getattr(self._make, "keeps_every_target", False) else None
        )
        return self._make(replace(self._job, data=data, reference=reference, kept=None))
