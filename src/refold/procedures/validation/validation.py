"""What the verbs about models share: data, splits and metrics, and scoring candidates on them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, ClassVar

import numpy as np

from refold.data.containers import accept, n_rows
from refold.data.dataset import Dataset
from refold.data.errors import InputError, shown
from refold.data.labels import Labels, encode
from refold.data.limits import STORED_VALUES, within_limit
from refold.data.types import Array, ColumnLike, Container, Floats
from refold.engine.run import check_n_jobs
from refold.engine.streams import Seed, resolve_seed
from refold.models.adapter.fitting import (
    dataset_for,
    fit_clone,
    is_classifier,
    is_pairwise,
    model_name,
)
from refold.models.adapter.many_fits import Failure
from refold.procedures.validation import checks
from refold.procedures.validation.cautions import score_notes
from refold.procedures.validation.refit import Refit
from refold.schemes.resolve import OUT_OF_BAG, adapted, resolve_splits
from refold.schemes.splits import Splits, unseen_classes
from refold.schemes.splitters import date_index, is_auto
from refold.scoring.heldout import Prediction, Truth
from refold.scoring.metric_lookup import positive_class, resolve_metrics
from refold.scoring.metrics import Metric
from refold.scoring.point_632 import point_632
from refold.scoring.scores import Score
from refold.shortcuts.contract import Declined, Job, Shortcut
from refold.shortcuts.registry import degrees_of_freedom, find_shortcut, gcv_residuals


@dataclass(frozen=True, eq=False)
class Outcome:
    """Each candidate's held-out predictions, and how they were had."""

    predictions: Sequence[Prediction | Failure]
    path: str
    notes: tuple[str, ...] = ()
    evaluator: Shortcut | None = None


@dataclass(frozen=True, eq=False)
class Validation:
    data: Dataset
    splits: Splits
    metrics: tuple[Metric, ...]
    labels: Labels | None  # a classifier's target
    positive: int
    variant: str | None  # `cv`, if it is a word such as "gcv"
    seed: int
    n_jobs: int | None
    split: Callable[[Dataset], Splits]  # gave `splits`, and serves for other targets
    in_memory: ClassVar[bool] = True  # or else the rows only stand in for the user's

    @classmethod
    def of(
        cls,
        models: Sequence[Any],
        X: Container,
        y: ColumnLike,
        *,
        cv: Any,
        metric: Any = None,
        groups: ColumnLike = None,
        strata: ColumnLike = "auto",
        time: ColumnLike = None,
        weights: ColumnLike = None,
        positive: Any = None,
        greater_is_better: bool | None = None,
        n_resamples: int | None = None,
        rng: Seed = None,
        n_jobs: int | None = None,
        nan_policy: str = "raise",
        inner: bool = False,
    ) -> "Validation":
        check_n_jobs(n_jobs)
        seed, auto = resolve_seed(rng), is_auto(strata)
        checks.check_n_bags(n_resamples, cv)
        if time is None and type(cv).__name__ in ("Rolling", "TimeSeriesSplit"):
            # Naming the order that these go by hands it on to inner loops and to the interval.
            time = np.arange(n_rows(accept("X", X))) if (dates := date_index(X)) is None else dates
        if time is not None and not auto and strata is not None:
            raise InputError("strata cannot be kept when time fixes the splits. Leave out one.")
        roles = {"groups": groups, "strata": None if auto else strata, "time": time}
        data = dataset_for(models, X, y, nan_policy=nan_policy, weights=weights, **roles)
        labels = encode("y", data.y) if is_classifier(models[0]) else None
        cv = list(cv) if isinstance(cv, Iterator) else adapted(cv, data.design) if inner else cv
        variant = cv if isinstance(cv, str) else None
        position = positive_class(labels, positive, data.highest)
        metrics = resolve_metrics(metric, labels, position, greater_is_better, weights is not None)
        checks.check_positive(positive, metrics)
        stratify = auto and labels is not None
        split = partial(resolve_splits, cv, seed=seed, stratify=stratify, n_bags=n_resamples)
        splits = split(data)
        for each in metrics:
            checks.check_metric(each, variant, splits, data.design.crossed is not None)
        return cls(data, splits, metrics, labels, position, variant, seed, n_jobs, split)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(metric.name for metric in self.metrics)

    @property
    def classes(self) -> Array | None:
        return None if self.labels is None else self.labels.levels

    @property
    def scheme(self) -> str:
        if self.variant in (".632", ".632+"):
            return f"the {self.variant} rule on {self.splits.name.removesuffix(', out of bag')}"
        return "generalised cross-validation" if self.variant == "gcv" else self.splits.name

    @cached_property
    def target(self) -> Array:
        return np.asarray(self.data.y, dtype=float) if self.labels is None else self.labels.codes

    @cached_property
    def truth(self) -> Truth:
        design, rows = self.data.design, self.splits.test_rows
        weights = None if design.weights is None else design.weights[rows]
        held_out = self.target[rows], rows, self.splits.bounds, weights
        complementary = self.splits.training is None and len(self.splits) > 1
        classes = self.classes, self.positive
        return Truth(*held_out, design, self.seed, *classes, complementary, self.in_memory)

    @cached_property
    def _once_each(self) -> Truth:
        """Out of bag, each row counts once, however often it was left out."""
        rows, weights = self.truth.rows, self.truth.weights
        return replace(
            self.truth, weights=(1 if weights is None else weights) / np.bincount(rows)[rows]
        )

    @cached_property
    def _everyone(self) -> "Validation":
        """Training and testing on all the rows, for the apparent error."""
        rows = np.arange(len(self.data.y))
        return replace(self, splits=Splits.of(len(rows), [rows], lambda _: rows), variant=None)

    def run(self, candidates: Sequence[Any]) -> Outcome:
        """Held-out predictions of candidates that are already seeded copies."""
        size = len(candidates) * len(self.splits.test_rows)
        remedy = "Use fewer candidates, repeats or rows."
        within_limit("The number of held-out predictions", size, STORED_VALUES, remedy)
        job = Job(candidates, self.data, self.splits, self.n_jobs)
        if self.variant == "gcv":
            return self._gcv(job)
        try:
            evaluator = self.shortcut(candidates)
            predictions = self.read(evaluator.predict(self.target[np.newaxis])[0])
            outcome = Outcome(predictions, evaluator.name, evaluator.notes, evaluator)
        except Declined as reason:
            outcome = Outcome(self.refit(candidates), f"refitting ({reason})", reason.notes)
        if self.variant not in (".632", ".632+"):
            return outcome
        both = zip(outcome.predictions, self._everyone.refit(candidates), strict=True)
        return replace(outcome, predictions=[_with_apparent(*pair) for pair in both])

    def assess(self, model: Any) -> tuple[Outcome, list[Score]]:
        """One seeded model's score by each metric. Its failure is an error."""
        outcome = self.run([model])
        scores = self.scores(outcome.predictions[0])
        if isinstance(scores, Failure):
            raise scores.as_error(model_name(model))
        return outcome, self.with_freedom(scores, model, outcome)

    def with_freedom(
        self, scores: Sequence[Score], model: Any, outcome: Outcome, candidate: int = 0
    ) -> list[Score]:
        """The scores, told a least-squares fit's degrees of freedom, which their intervals need."""
        if not (self.in_memory and self.truth.complementary and self.labels is None):
            return list(scores)
        known = None if outcome.evaluator is None else outcome.evaluator.n_coefficients()
        job = Job([model], self.data, self.splits, self.n_jobs)
        freedom = degrees_of_freedom(job) if known is None else known[candidate]
        return [replace(score, n_coefficients=freedom) for score in scores]

    def shortcut(self, candidates: Sequence[Any]) -> Shortcut:
        if any(metric.needs == "model" for metric in self.metrics):
            raise Declined("the scorer needs each fitted model")
        if any(metric.needs == "decisions" for metric in self.metrics):
            raise Declined("the metric needs each fitted model's decision function")
        return find_shortcut(Job(candidates, self.data, self.splits, self.n_jobs))

    def refit(self, candidates: Sequence[Any]) -> list[Prediction | Failure]:
        general = Refit(candidates, self.data, self.splits, self.metrics, self.classes, self.seed)
        return general.predict(self.n_jobs)

    def read(self, outputs: Floats) -> list[Prediction]:
        """A shortcut's outputs for several candidates or targets, as predictions."""
        if self.labels is None:
            return list(map(Prediction, outputs))
        binary, margins = outputs.shape[-1] == 2, outputs
        codes = (outputs[..., 1] > outputs[..., 0]).view(np.uint8) if binary else outputs.argmax(-1)
        if binary and any(metric.needs == "margins" for metric in self.metrics):
            with np.errstate(divide="ignore"):  # odds still rank where probabilities round to 1
                margins = outputs / outputs[..., ::-1]
        return list(map(Prediction, codes, outputs, margins))

    def _gcv(self, job: Job) -> Outcome:
        try:
            residuals = gcv_residuals(job)
        except Declined as reason:
            raise InputError(
                f'cv="gcv" needs a linear smoother such as Linear or SmoothingSpline, but '
                f'{reason}. Use cv="loo" or a number of folds.'
            ) from None
        return Outcome(self.read(self.target - residuals), "GCV from one fit")

    def score(self, prediction: Prediction | Floats, metric: int = 0) -> Score:
        if not isinstance(prediction, Prediction):
            prediction = Prediction(prediction)
        evened = self.variant in OUT_OF_BAG and self.metrics[metric].per_row
        score = Score.of(
            self.metrics[metric], self._once_each if evened else self.truth, prediction
        )
        if prediction.apparent is not None:
            return point_632(score, self._everyone.truth, plus=self.variant == ".632+")
        return score

    def scores(self, prediction: Prediction | Failure) -> list[Score] | Failure:
        """A score by each metric, or why there is none."""
        if isinstance(prediction, Failure):
            return prediction
        try:
            scores = [self.score(prediction, metric) for metric in range(len(self.metrics))]
        except InputError as error:
            return Failure(error)
        for score in scores:
            if not np.isfinite(score.loss) or score.undefined_share > 0.5:
                return Failure(InputError(self._why_undefined(score)))
        return scores

    def _why_undefined(self, score: Score) -> str:
        name, smallest = score.metric.name, int(self.splits.sizes.min())
        if score.metric.pooled:
            return f"{name} is undefined on the held-out rows. Check y, or use another metric."
        needs = " (it needs both classes)" if score.metric.needs == "margins" else ""
        return (
            f"{name} is taken in each split, and is undefined in most{needs}; the smallest tests "
            f"{smallest:,} row{'s' * (smallest > 1)}. Use fewer, larger folds, such as cv=3."
        )

    def check_directed(self) -> None:
        checks.check_directed(self.metrics[0], "Models cannot be ranked by")

    def fit_all(self, candidates: Sequence[Any], outcome: Outcome, chosen: int) -> Any:
        if outcome.evaluator is not None:
            with suppress(Declined):
                return outcome.evaluator.fitted(chosen)
        time = self.data.design.time
        rows = time.order if time and not is_pairwise(candidates[chosen]) else None
        return fit_clone(candidates[chosen], self.data, self.seed, rows)

    def notes(self, scores: Sequence[Score]) -> tuple[str, ...]:
        notes = [*self.data.notes, *self.splits.notes]
        notes += [note for score in scores for note in score_notes(score)]
        if self.labels is not None:
            notes += [
                f"Split {split} never trained on the class {shown(self.labels.levels[code])}, "
                "and so gave it a probability of 0."
                for code, split in unseen_classes(self.labels, self.splits).items()
            ][:5]
        return tuple(notes)

    @property
    def new_data(self) -> str:
        """What the score is about."""
        design = self.data.design
        if design.time and design.groups:
            return "later times of new groups"
        return "later times" if design.time else "new groups" if design.groups else "new rows"

    @property
    def title(self) -> str:
        """The scheme, the data and, where a metric depends on it, the positive class."""
        text = f"{self.scheme}; {self.data.extent}"
        sided = any(metric.sided for metric in self.metrics)
        if self.classes is not None and len(self.classes) == 2 and sided:
            text += f"; positive class {shown(self.classes[self.positive])}"
        return text


def _with_apparent(held: Prediction | Failure, whole: Prediction | Failure) -> Prediction | Failure:
    if isinstance(held, Failure):
        return held
    return whole if isinstance(whole, Failure) else replace(held, apparent=whole)
