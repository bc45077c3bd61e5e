"""Cross-validation of data larger than memory.

Each bin of rows is represented by two pseudo-rows with the same sums, so that the usual scoring
code applies. The pair has the bin's weight, its mean and variance of y, and its mean squared error.
So the metrics of squared errors are exact, and intervals and selection treat the bins as groups.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from refold.data.containers import is_partitioned
from refold.data.design import Design
from refold.data.errors import InputError, as_given, whole_number
from refold.data.labels import encode
from refold.data.messages import keyword
from refold.data.size import DataSize
from refold.data.types import Container
from refold.engine.streams import Stream, resolve_seed
from refold.models.adapter.fitting import model_name
from refold.models.linear import Linear
from refold.procedures.validation.options import ValidationOptions
from refold.procedures.validation.outcome import Outcome
from refold.procedures.validation.validation import Validation
from refold.schemes.base_splitter import is_auto
from refold.schemes.splits import Reference
from refold.schemes.splitters import KFold
from refold.scoring.heldout import Prediction, Truth
from refold.scoring.metrics import METRICS
from refold.scoring.reference import with_reference

if TYPE_CHECKING:
    from refold.partitioned.folds import Folds

_METRICS = [name for name, metric in METRICS.items() if metric.power == 2]  # of squared errors


@dataclass(frozen=True, eq=False)
class PartitionedValidation(Validation):
    """A validation whose rows are the pseudo-rows, and whose fits come from `folds`."""

    folds: "Folds"
    in_memory = False

    def for_intervals(self) -> Validation:
        """Its reference rows are real ones, from the folds' sample, and not pseudo-rows."""
        chosen, fold_of = self.folds.sampled, self.folds.sample.folds
        tested = chosen[:, np.newaxis] == fold_of
        return replace(self, reference=Reference(chosen, np.arange(len(fold_of)), ~tested, tested))

    def _with_reference(self, truth: Truth, reference: Reference) -> Truth:
        sample, data = self.folds.sample, self.folds.data
        groups = encode("groups", sample.units) if data.reader.has_groups else None
        design = Design(len(sample.y), groups=groups, weights=sample.weights)
        return with_reference(truth, reference, sample.y - data.y_mean, design)

    def _of_reference(self, outcome: Outcome, model: Any, place: int) -> Prediction:
        return Prediction(self.folds.predict_sample(model).ravel())

    def run(self, candidates: Sequence[Any], refits: bool = True) -> Outcome:
        errors, notes = self.folds.errors(candidates)
        bins = self.data.X[:, 0]
        # Each pseudo-row is missed by its bin's root mean squared error.
        predictions = self.target - np.sqrt(errors[:, bins] / self.folds.weights[bins])
        held_out = self.read(predictions[:, self.splits.test_rows])
        return Outcome(held_out, "linear shortcut (cross-products, added over partitions)", notes)

    def fit_all(self, candidates: Sequence[Any], outcome: Outcome, chosen: int) -> Any:
        return self.folds.fitted(candidates[chosen])

    @property
    def size(self) -> DataSize:
        return DataSize(self.folds.data.n_rows, self.folds.data.n_groups)

    @property
    def title(self) -> str:
        left_out = replace(self.data, reserved=tuple(self.folds.data.reserved)).left_out
        return f"{self.scheme}; {self.folds.data.n_rows:,} rows{left_out}"

    @property
    def new_data(self) -> str:
        return "new groups" if self.folds.data.reader.has_groups else "new rows"


def validation_for(
    models: Sequence[Any], X: Container, y: Any, options: ValidationOptions
) -> Validation:
    """`Validation.of`, for the verbs that also take partitioned data."""
    return (_partitioned if is_partitioned(X) else Validation.of)(models, X, y, options)


def _partitioned(
    models: Sequence[Any], X: Container, y: Any, options: ValidationOptions
) -> Validation:
    """Read the data twice, and make the validation of its pseudo-rows."""
    from refold.partitioned.bins import BinnedData
    from refold.partitioned.duplicates import BINS
    from refold.partitioned.folds import Folds

    _check_supported(models, options)
    if isinstance(y, list | tuple) and len(y) > 1:
        _refuse(f"{keyword('y')} with several columns")
    cv, seed = options.cv, resolve_seed(options.rng)
    fold_seed = seed
    if type(cv) is KFold and cv.repeats == 1:
        fold_seed = seed if cv.rng is None else resolve_seed(cv.rng)
        cv = cv.n_splits
    if not isinstance(cv, int | np.integer):
        _refuse(as_given("cv", cv))
    n_folds = whole_number("cv", cv, 2, BINS // 4)

    salt = Stream(fold_seed, "bins").generator().integers(2**64, dtype=np.uint64)
    roles = {"y": y, "groups": options.groups, "weights": options.weights}
    data = BinnedData(X, roles, options.nan_policy, salt)
    folds = Folds(data, n_folds, models)

    bins = np.repeat(np.flatnonzero(folds.weights), 2)  # of each pseudo-row
    targets = folds.means[bins] + np.sqrt(folds.variances[bins]) * np.resize([1, -1], len(bins))
    rows, fold_of = np.arange(len(bins)), folds.fold_of_bin[bins]
    n_filled = len(set(fold_of))
    if n_filled < n_folds:
        raise InputError(
            f"The data has too few {'groups' if data.reader.has_groups else 'rows'} for {n_folds} "
            f"folds while it is partitioned: they fill {n_filled}. Use fewer, or load it with "
            ".compute()."
        )
    pairs = [(rows[fold_of != fold], rows[fold_of == fold]) for fold in range(n_folds)]
    options = replace(options, cv=pairs, rng=seed, groups=bins, weights=folds.weights[bins])
    validation = Validation.of(models, np.c_[bins], targets, options)
    name = f"{n_folds}-fold cross-validation"
    splits = replace(validation.splits, name=name, notes=data.survey.notes)
    fields: dict[str, Any] = vars(validation) | {"splits": splits, "folds": folds}
    return PartitionedValidation(**fields)


def _check_supported(models: Sequence[Any], options: ValidationOptions) -> None:
    for model in models:
        if type(model) is not Linear:
            _refuse(model_name(model))
    for name in options.metric if isinstance(options.metric, list | tuple) else [options.metric]:
        if name is not None and name not in _METRICS:
            _refuse(as_given("metric", name))
    if options.params:
        _refuse(keyword("params"))
    if options.time is not None:
        _refuse(keyword("time"))
    if not (options.strata is None or is_auto(options.strata)):
        _refuse(keyword("strata"))


def _refuse(what: str) -> None:
    raise InputError(
        f"{what} needs the data in memory: partitioned data takes K folds of Linear, by mse, rmse "
        "or r2, with groups and weights. "
        + keyword("in_memory", text="Load it first with .compute().")
    )
