"""What a shortcut is given, and what it must return."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from refold.data.dataset import Dataset
from refold.data.types import Array, Floats
from refold.schemes.splits import Splits


class Declined(Exception):
    """The shortcut cannot promise the answer of refitting. The message says why, for `path`.

    `notes` holds what the user should know about the answer that refitting will give.
    """

    def __init__(self, reason: str, notes: tuple[str, ...] = ()) -> None:
        super().__init__(reason)
        self.notes = notes


@dataclass(frozen=True)
class Job:
    candidates: Sequence[Any]  # unfitted models or pipelines that end in the same type
    data: Dataset
    splits: Splits
    n_jobs: int | None = None


class Shortcut(Protocol):
    """Holds the work that is free of y, so that shuffled targets share it.

    Making one from a `Job` may raise Declined, and so may its methods.
    """

    name: str  # for `path`
    notes: tuple[str, ...] = ()  # read after `predict`

    def predict(self, targets: Array) -> Floats:
        """Held-out predictions for each row of `targets`, which is (targets, rows).

        The result is (targets, candidates, len(splits.test_rows)). A classifier's targets are
        class codes, and its result has a last axis of probabilities over all the classes.
        """

    def n_coefficients(self) -> Floats | None:
        """For least squares, each candidate's degrees of freedom."""
        return None

    def fitted(self, candidate: int) -> Any:
        """The candidate fitted on all rows, where the work already done gives it."""
        raise Declined("fitting on all rows shares no work with the splits")
