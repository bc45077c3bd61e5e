"""What a shortcut is given, and what it must return: for splits, and for resamples."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

from refold.data.dataset import Dataset
from refold.data.types import Array, Floats
from refold.schemes.scheme import Scheme
from refold.schemes.splits import Splits
from refold.schemes.units import Units

if TYPE_CHECKING:
    from refold.models.coefficients.readout import Readout
    from refold.statistics.statistic import BoundStatistic


class Declined(Exception):
    """The shortcut cannot promise the answer of refitting. The message says why, for `path`.

    `notes` holds what the user should know about the answer that refitting will give.
    """

    def __init__(self, reason: str, notes: tuple[str, ...] = ()) -> None:
        super().__init__(reason)
        self.notes = notes


@dataclass(frozen=True)
class Job:
    """Candidate models, each to be fitted on every split's training rows."""

    candidates: Sequence[Any]  # unfitted models or pipelines that end in the same type
    data: Dataset
    splits: Splits
    n_jobs: int | None = None


class Shortcut(Protocol):
    """Held-out predictions for a `Job`, without refitting.

    It holds the work that does not depend on y, so that shuffled targets share it. Making one may
    raise Declined, and so may its methods.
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


@dataclass(frozen=True)
class ResampleJob:
    """A fitted model, to be fitted again on every resample of its data."""

    fitted: Any
    data: Dataset
    units: Units
    readout: "Readout | None"  # how the outputs depend on the coefficients, where that is known
    read: Callable[[Any], Floats] | None  # a fit's outputs; None if they are its coefficients


class ResampleShortcut(Protocol):
    """The outputs of every resample's fit, without refitting. Only making one may decline."""

    smooth: bool  # whether it is cheap to leave out every unit in turn

    def bind(self, scheme: Scheme) -> "BoundStatistic":
        """The outputs for the replicates that `scheme` draws."""
