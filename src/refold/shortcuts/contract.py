"""What a shortcut is given, and what it must return: for splits, and for resamples."""

import sys
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeVar

import numpy as np
from sklearn.pipeline import Pipeline

from refold.data.containers import is_sparse
from refold.data.dataset import Dataset
from refold.data.errors import InputError
from refold.data.types import Array, Floats, Mask
from refold.models.adapter.many_fits import fit_many
from refold.models.adapter.parts import active_steps
from refold.models.columns import Columns, names_of, read_columns
from refold.schemes.scheme import Scheme
from refold.schemes.splits import Reference, Splits
from refold.schemes.units import Units

if TYPE_CHECKING:
    from refold.models.coefficients.readout import Readout
    from refold.statistics.statistic import BoundStatistic

T = TypeVar("T")
KEPT_BYTES = 64 * 2**20  # what a shortcut may hold for later targets


class Declined(Exception):
    """The shortcut cannot promise the answer of refitting. The message says why, for `path`.

    `notes` holds what the user should know about the answer that refitting will give.
    """

    def __init__(self, reason: str, notes: tuple[str, ...] = ()) -> None:
        super().__init__(reason)
        self.notes = notes


class Elsewhere(Declined):
    """The job is of a kind that another family serves, whose reason is the one worth giving."""


class DeclinedSome(Declined):
    """The reason holds only for some of the candidates, so the others are worth another try."""

    candidates: Sequence[int] = ()


def decline_candidates(is_declined: Sequence[bool] | Mask, reason: str) -> None:
    """Decline the candidates that are marked, if any is."""
    if len(marked := np.flatnonzero(is_declined)):
        refusal = DeclinedSome(reason)
        refusal.candidates = marked.tolist()
        raise refusal


class RealFit(NamedTuple):
    """A candidate's own fit to one split."""

    model: Any
    container: type  # of the features that it was given
    y: Array  # of all the rows
    seconds: float


@dataclass(frozen=True)
class Job:
    """Candidate models, each to be fitted on every split's training rows."""

    candidates: Sequence[Any]  # unfitted models or pipelines that end in the same type
    data: Dataset
    splits: Splits
    n_jobs: int | None = None
    reference: Reference | None = None  # if `Shortcut.predict_reference` may be asked for
    # The fits that a shortcut made to check itself, by the candidate's `id` and the split. If it
    # then declines, refitting need not make them again. The job's parts share them.
    real_fits: dict[tuple[int, int], RealFit] = field(default_factory=dict, kw_only=True)
    # If the splits come in several jobs on the same data and target, what those share.
    kept: "Memo | None" = field(default=None, kw_only=True)

    def once(self, make: Callable[..., T], *arguments: Any) -> T:
        """`make(*arguments)`, which does not depend on the splits, and so may be `kept`."""
        if self.kept is None:
            return make(*arguments)
        key = make.__qualname__, *map(id, self.candidates)
        return self.kept.get_or_make(key, make, *arguments)

    def columns(self, text: bool = False) -> Columns:
        """The features as columns."""
        return feature_columns(self.data, text)

    def only(self, chosen: Sequence[int]) -> "Job":
        """The job of the candidates at these positions."""
        return replace(self, candidates=[self.candidates[each] for each in chosen])

    @property
    def is_single_precision(self) -> bool:
        """Whether scikit-learn would compute in float32."""
        return np.asarray(self.data.X[:1]).dtype == np.float32

    def on_threads(self, task: Callable[[int], T], count: int, **chunking: Any) -> Iterator[T]:
        """`task(0)` to `task(count - 1)`, in order. `chunking` is as `fit_many` takes it."""
        return fit_many(task, count, n_jobs=self.n_jobs, on_threads=True, **chunking)


def feature_columns(data: Dataset, text: bool = False) -> Columns:
    """The features as columns. It declines bad ones, so that the model itself refuses them."""
    if data.cells:
        return Columns(names_of(data.cells.names), data.cells.values, {})
    if is_sparse(data.X) or len(getattr(data.X, "shape", ())) != 2:
        raise Declined("the features are not a dense table")
    with suppress(InputError):
        columns = read_columns(data.X, check=False)
        if text or not columns.text:
            return columns
    raise Declined("the features are not all numbers")


def is_among(kind: type, models: Collection[str]) -> bool:
    """Whether the type is exactly one of these, which are given as "module:Class"."""
    # A module that is not imported yet cannot have made the user's model.
    named = (model.split(":") for model in models)
    return any(getattr(sys.modules.get(module), name, None) is kind for module, name in named)


def steps_of(candidate: Any) -> list[Any]:
    """The steps that do something, of which the last is the model."""
    if type(candidate) is not Pipeline:
        return [candidate]
    return [inner for step in active_steps(candidate) for inner in steps_of(step)]


def checked_steps(candidate: Any, allowed: Collection[type]) -> list[Any]:
    """The candidate's steps. It declines unless each before the model has an allowed type."""
    if type(candidate) is not Pipeline:
        return [candidate]
    steps = steps_of(candidate)
    for step in steps[:-1]:
        if type(step) not in allowed:
            raise Declined(f"the pipeline has the step {type(step).__name__}")
    return steps


class Memo(dict[Hashable, Any]):
    """A cache of work that the next batch of targets can reuse.

    `size` is the bytes that all its entries would take. If that is too many, it keeps none.
    """

    def __init__(self, size: float) -> None:
        self._keeps = size <= KEPT_BYTES

    def get_or_make(self, key: Hashable, make: Callable[..., T], *arguments: Any) -> T:
        value = self[key] if key in self else make(*arguments)
        return self.setdefault(key, value) if self._keeps else value


class Shortcut(Protocol):
    """Held-out predictions for a `Job`, without refitting.

    It holds the work that does not depend on y, so that shuffled targets share it. Making one may
    raise Declined, and so may its methods.
    """

    name: str  # for `path`
    notes: tuple[str, ...] = ()  # read after `predict`
    # Likewise: `Prediction.faults` of the first target, for each candidate that has any.
    faults: Mapping[int, tuple[str, ...]] = {}
    # False for a classifier with no decision function, whose rows tie where probabilities do.
    ranks_by_odds: bool = True
    # Whether a check of the model's solver on the first target stands for the rest, its shuffles.
    checks_first_target: bool = False
    keeps_every_target: bool = False  # whether it has `predict_references`

    def predict(self, targets: Array) -> Floats:
        """Held-out predictions for each row of `targets`, which is (targets, rows).

        The result is (targets, candidates, len(splits.test_rows)). A classifier's targets are
        class codes, and its result has a last axis of probabilities over all the classes.
        """

    def predict_reference(self, candidate: int) -> Floats:
        """One candidate's predictions of the job's reference rows, as (its splits, its rows).

        It follows a `predict` of the job's y alone, and has the same last axis for a classifier.
        If it declines, the reference is predicted as a job of its own, at up to twice the cost.
        """
        raise Declined("the work on the splits is not kept")

    def predict_references(self, candidate: int) -> Floats:
        """Likewise for every target of the last `predict`, which lie along a last axis."""
        raise Declined("the work on the splits is kept for one target at most")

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
    """The outputs of every resample's fit, without refitting.

    Making one may decline, and so may `bind`. Its evaluations may leave some replicates `in_doubt`,
    and those are refitted.
    """

    smooth: bool  # whether it is cheap to leave out every unit in turn

    def bind(self, scheme: Scheme) -> "BoundStatistic":
        """The outputs for the replicates that `scheme` draws."""
