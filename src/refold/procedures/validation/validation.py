"""Checked data, splits and metrics, on which any candidate models can be run and scored."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, ClassVar

import numpy as np

from refold.data.containers import accept, n_rows
from refold.data.dataset import Dataset
from refold.data.errors import InputError, as_given, shown
from refold.data.labels import Labels, encode
from refold.data.limits import STORED_VALUES, within_limit
from refold.data.messages import keyword, tagged
from refold.data.size import DataSize
from refold.data.types import Array, ColumnLike, Container, Floats, Ints
from refold.engine.lazy import altered
from refold.engine.run import map_in_parts
from refold.engine.streams import resolve_seed
from refold.models.adapter.fitting import dataset_for, fit_clone, model_name
from refold.models.adapter.many_fits import Failure
from refold.models.adapter.parts import is_classifier, is_pairwise
from refold.procedures.validation.cautions import fault_notes, score_notes
from refold.procedures.validation.kinds import HELD_OUT, EstimateKind, cautious_loss, kind_of
from refold.procedures.validation.optimism import run_with_optimism
from refold.procedures.validation.options import ValidationOptions, check_directed, check_metric
from refold.procedures.validation.outcome import Outcome, gcv_outcome, held_out_outcome
from refold.procedures.validation.refit import Attempt, Refit
from refold.schemes.base_splitter import is_auto
from refold.schemes.resolve import adapted, resolve_splits
from refold.schemes.splits import Reference, Splits, unseen_classes
from refold.schemes.splitters import date_index
from refold.scoring.heldout import Prediction, Truth
from refold.scoring.metric_lookup import positive_class, resolve_metrics
from refold.scoring.metrics import Metric
from refold.scoring.reference import choose_reference, with_reference
from refold.scoring.scores import Score
from refold.scoring.several_targets import over_targets
from refold.shortcuts.contract import KEPT_BYTES, Declined, Job, Memo


@dataclass(frozen=True, eq=False)
class Validation:
    """What the verbs about models share: one call's data, splits and metrics."""

    data: Dataset
    splits: Splits
    metrics: tuple[Metric, ...]
    labels: Labels | None  # a classifier's target
    positive: int  # the position of the positive class among the labels
    kind: EstimateKind
    level: float  # of confidence intervals
    seed: int
    n_jobs: int | None
    split: Callable[[Dataset], Splits]  # made `splits`, and can make them for shuffled targets
    reference: Reference | None = field(default=None, kw_only=True)  # see `for_intervals`
    # What refits keep beyond the metrics' needs: "probabilities", "models" or "train_scores".
    keep: frozenset[str] = field(default=frozenset(), kw_only=True)
    kept: Memo | None = field(default=None, kw_only=True)  # as `Job` has it
    in_memory: ClassVar[bool] = True  # False where pseudo-rows stand in for the user's

    @classmethod
    def of(
        cls, models: Sequence[Any], X: Container, y: ColumnLike, options: ValidationOptions
    ) -> "Validation":
        """Check the input and split it."""
        seed, cv = resolve_seed(options.rng), options.cv
        reading: Any = {
            "params": options.params,
            "allow_several_targets": True,
            **_roles(X, options),
        }
        data = dataset_for(models, X, y, nan_policy=options.nan_policy, **reading)
        labels = encode("y", data.y) if is_classifier(models[0]) else None
        if isinstance(cv, Iterator):
            cv = list(cv)
        elif options.inner:
            cv = adapted(cv, data.design)
        positive = positive_class(labels, options.positive, data.highest)
        direction, is_weighted = options.greater_is_better, options.weights is not None
        metrics = resolve_metrics(options.metric, labels, positive, direction, is_weighted)
        metrics = metrics if data.y.ndim == 1 else tuple(map(over_targets, metrics))
        if options.positive is not None and not any(metric.uses_positive for metric in metrics):
            raise InputError(
                f"{as_given('positive', options.positive)} has no effect on "
                f"{', '.join(metric.name for metric in metrics)}. Leave it out, or use a metric "
                'such as "f1" or "recall", or a function that takes y_prob or pos_label.'
            )
        stratify = is_auto(options.strata) and labels is not None
        is_harrell = kind_of(cv).measures_optimism
        split = partial(
            resolve_splits,
            cv,
            seed=seed,
            stratify=stratify and not is_harrell,
            n_bags=options.n_bags,
            is_rough=is_harrell,
        )
        splits = split(data)
        for metric in metrics:
            check_metric(metric, cv, splits, data.design.is_crossed)
        kind, level, n_jobs = kind_of(cv), float(options.confidence_level), options.n_jobs
        return cls(data, splits, metrics, labels, positive, kind, level, seed, n_jobs, split)

    def for_intervals(self) -> "Validation":
        """The validation whose final scores also have predictions of common reference rows.

        They show how unstable the fit is, which only an interval needs to know.
        """
        return replace(self, reference=choose_reference(self.splits, self.data.design, self.seed))

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(metric.name for metric in self.metrics)

    @property
    def classes(self) -> Array | None:
        return None if self.labels is None else self.labels.levels

    @property
    def scheme(self) -> str:
        return self.kind.scheme.format(self.splits.name.removesuffix(", out of bag"))

    @cached_property
    def target(self) -> Array:
        """y as numbers, or as class codes."""
        return np.asarray(self.data.y, dtype=float) if self.labels is None else self.labels.codes

    @cached_property
    def truth(self) -> Truth:
        design, rows = self.data.design, self.splits.test_rows
        truth = Truth(
            y=self.target[rows],
            rows=rows,
            bounds=self.splits.bounds,
            weights=None if design.weights is None else design.weights[rows],
            design=design,
            seed=self.seed,
            classes=self.classes,
            positive=self.positive,
            complementary=self.splits.training is None and len(self.splits) > 1,
            n_real_rows=None if self.in_memory else self.size.n_rows,
            n_horizons=self.splits.n_horizons,
            n_features=math.prod(getattr(self.data.X, "shape", ())[1:]),
        )
        return self._with_reference(truth, self.reference) if self.reference else truth

    def _with_reference(self, truth: Truth, reference: Reference) -> Truth:
        return with_reference(truth, reference, self.target, self.data.design)

    @cached_property
    def _truth_once_each(self) -> Truth:
        """The truth, weighted so that each row counts once, however many bags left it out."""
        rows, weights = self.truth.rows, 1 if self.truth.weights is None else self.truth.weights
        return replace(self.truth, weights=weights / np.bincount(rows)[rows])

    @cached_property
    def _apparent(self) -> "Validation":
        """One split that both trains and tests on all the rows, for the apparent error."""
        rows = np.arange(len(self.data.y))
        return self.on(Splits.of(len(rows), [rows], lambda _: rows))

    def on(self, splits: Splits) -> "Validation":
        """A plain validation of the same data on other splits."""
        return replace(self, splits=splits, kind=HELD_OUT, reference=None, keep=frozenset())

    def training_scores(self, training: Prediction) -> Floats:
        """Each split's score on its own training rows: (splits, metrics)."""
        rows = [self.splits.train(split) for split in range(len(self.splits))]
        truth = self.on(Splits.of(self.splits.n_rows, rows, rows.__getitem__)).truth
        return np.column_stack(
            [Score.of(each, truth, training).fold_values for each in self.metrics]
        )

    def run(self, candidates: Sequence[Any], refits: bool = True) -> Outcome:
        """Held-out predictions of candidates that are already seeded copies.

        Without `refits`, those that no shortcut serves have a failure that says why.
        """
        size = len(candidates) * len(self.splits.test_rows)
        remedy = "Use fewer candidates, repeats or rows."
        within_limit("The number of held-out predictions", size, STORED_VALUES, remedy)
        if self.kind.measures_optimism:
            return run_with_optimism(self, candidates)
        job = self._job(candidates)
        if not self.kind.holds_out:
            return gcv_outcome(self, job)
        outcome = held_out_outcome(self, job, refits)
        if self.kind.blend is None:
            return outcome
        both = zip(outcome.predictions, self.apparent_fits(candidates), strict=True)
        return outcome._replace(predictions=[_with_apparent(*pair) for pair in both])

    def apparent_fits(self, candidates: Sequence[Any]) -> list[Attempt]:
        """Each candidate's predictions of all the rows, by its fit to all of them."""
        return self._apparent.refit_of(candidates).predict()

    def apparent_loss(self, score: Score) -> float:
        """The loss of the fit to all the rows on those rows, for a kind that blends it in."""
        assert score.prediction.apparent is not None
        return score.metric.loss(self._apparent.truth, score.prediction.apparent)

    def assess(self, model: Any) -> tuple[Outcome, list[Score]]:
        """One seeded model's score by each metric. Its failure is an error."""
        outcome = self.run([model])
        scores = self.final_scores(outcome, model)
        if isinstance(scores, Failure):
            raise scores.as_error(model_name(model))
        return outcome, scores

    def with_scores(self, model: Any) -> Prediction:
        """A seeded classifier's held-out predictions, with its probabilities or else decisions."""
        scoring = replace(self.on(self.splits), metrics=(Metric(name="scores", needs="scores"),))
        (prediction,) = scoring.run([model]).predictions
        if isinstance(prediction, Failure):
            raise InputError(
                "A curve needs a model whose predict_proba or decision_function works. "
                + tagged(prediction.as_error(model_name(model)))
            )
        return prediction

    def final_scores(self, outcome: Outcome, model: Any, place: int = 0) -> list[Score] | Failure:
        """One candidate's scores, with all that their intervals need."""
        prediction = outcome.predictions[place]
        if self.truth.reference and isinstance(prediction, Prediction):
            prediction = altered(prediction, reference=self._of_reference(outcome, model, place))
        return self.scores(prediction)

    def _of_reference(self, outcome: Outcome, model: Any, place: int) -> Prediction | None:
        """One candidate's predictions of the reference rows, unless it cannot make them."""
        assert self.reference is not None
        if outcome.has_reference:
            if place not in outcome.served:
                return getattr(outcome.predictions[place], "reference", None)
            with suppress(Declined):
                shortcut, position = outcome.served[place]
                table = shortcut.predict_reference(position)
                return self.read(table.reshape(1, -1, *table.shape[2:]), shortcut.ranks_by_odds)[0]
        (found,) = self.on(self.reference.as_splits(self.splits)).run([model]).predictions
        return None if isinstance(found, Failure) else found

    def _job(self, candidates: Sequence[Any]) -> Job:
        reference = self.reference
        if reference and len(candidates) > 1:
            # If they would take too much memory, only the winner predicts them, afterwards.
            n_outputs = 1 if self.labels is None else 1 + self.labels.n_levels
            if 8 * len(candidates) * reference.tested.size * n_outputs > KEPT_BYTES:
                reference = None
        return Job(candidates, self.data, self.splits, self.n_jobs, reference, kept=self.kept)

    def refit(self, job: Job) -> Refit:
        """The general path for a job on this validation's data, not yet run."""
        return Refit(job, self.metrics, self.classes, self.seed, self.keep)

    def refit_of(self, candidates: Sequence[Any]) -> Refit:
        """The general path for these candidates, not yet run."""
        return self.refit(self._job(candidates))

    def on_some_splits(self, chosen: Ints) -> "Validation":
        """The validation that has only these of the splits, in this order."""
        return replace(self.on(self.splits.subset(chosen)), kind=self.kind)

    def read(self, outputs: Floats, by_odds: bool = True) -> list[Prediction]:
        """A shortcut's outputs for several candidates or targets, as predictions.

        `by_odds` is the shortcut's `ranks_by_odds`.
        """
        if self.labels is None:
            return list(map(Prediction, outputs))
        is_binary = outputs.shape[-1] == 2
        by_odds &= is_binary and any(metric.needs == "margins" for metric in self.metrics)
        codes = np.empty(outputs.shape[:2], np.uint8 if is_binary else np.intp)
        margins = np.empty(outputs.shape) if by_odds else outputs

        def fill(part: slice) -> None:
            chances = outputs[:, part]
            if is_binary:  # a comparison is much quicker than an argmax over two columns
                np.greater(chances[..., 1], chances[..., 0], out=codes[:, part].view(bool))
            else:
                chances.argmax(axis=-1, out=codes[:, part])
            for code in (0, 1) if by_odds else ():  # they rank where probabilities round to 1
                with np.errstate(divide="ignore"):
                    np.divide(chances[..., code], chances[..., 1 - code], margins[:, part, code])

        map_in_parts(fill, outputs.shape[1], 4 * outputs[:, :1].nbytes)
        return list(map(Prediction, codes, outputs, margins))

    def score(self, prediction: Prediction, position: int = 0) -> Score:
        """The score by the metric at this position."""
        metric = self.metrics[position]
        truth = self._truth_once_each if self.kind.out_of_bag and metric.per_row else self.truth
        score = Score.of(metric, truth, prediction)
        if self.kind.blend is None or prediction.apparent is None:
            return score
        loss = self.kind.blend(score.loss, metric, self._apparent.truth, prediction.apparent)
        if not self.kind.measures_optimism:
            return replace(score, loss=loss)
        cautious = cautious_loss(loss, self.apparent_loss(score), score.loss)
        return replace(score, loss=loss, shortfall=cautious - loss)

    def scores(self, prediction: Attempt) -> list[Score] | Failure:
        """A score by each metric, or why there is none."""
        if isinstance(prediction, Failure):
            return prediction
        try:
            scores = [self.score(prediction, each) for each in range(len(self.metrics))]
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
            f"{smallest:,} row{'s' * (smallest > 1)}. Use fewer, larger folds, such as "
            f"{keyword('cv', 3)}."
        )

    def check_directed(self) -> None:
        """Refuse to rank models by a metric whose direction is not known."""
        check_directed(self.metrics[0], "Models cannot be ranked by")

    def fit_all(self, candidates: Sequence[Any], outcome: Outcome, chosen: int) -> Any:
        """The chosen candidate fitted to all the rows, in the order of time if there is one."""
        if chosen in outcome.served:
            shortcut, position = outcome.served[chosen]
            with suppress(Declined):
                return shortcut.fitted(position)
        time = self.data.design.time
        rows = time.order if time and not is_pairwise(candidates[chosen]) else None
        return fit_clone(candidates[chosen], self.data, self.seed, rows)

    def notes(self, scores: Sequence[Score], of_fits: bool = True) -> tuple[str, ...]:
        """What to know about the data, the splits, these scores and the fits behind them."""
        notes = [*self.data_notes, *(note for score in scores for note in score_notes(score))]
        return (*notes, *(fault_notes(scores[0]) if of_fits else ()))

    @property
    def data_notes(self) -> tuple[str, ...]:
        """Those on the data and the splits alone."""
        notes = [*self.data.notes, *self.splits.notes]
        if self.labels is not None:
            for code, split in list(unseen_classes(self.labels, self.splits).items())[:5]:
                unseen = f"never trained on the class {shown(self.labels.levels[code])}"
                notes.append(f"Split {split} {unseen}, and so gave it a probability of 0.")
        return tuple(notes)

    @property
    def new_data(self) -> str:
        """In words, the data that the score is a forecast for."""
        design = self.data.design
        if design.is_panel:
            return "later times of new groups"
        return "later times" if design.is_series else f"new {design.unit_name}"

    @property
    def size(self) -> DataSize:
        return DataSize.of(self.data.design)

    @property
    def title(self) -> str:
        """The scheme, the data and, where a metric depends on it, the positive class."""
        text = f"{self.scheme}; {self.data.extent}"
        uses_positive = any(metric.uses_positive for metric in self.metrics)
        if self.classes is not None and len(self.classes) == 2 and uses_positive:
            text += f"; positive class {shown(self.classes[self.positive])}"
        return text


def _roles(X: Container, options: ValidationOptions) -> dict[str, ColumnLike]:
    """The columns that make up the design."""
    time, strata = options.time, None if is_auto(options.strata) else options.strata
    if time is None and type(options.cv).__name__ in ("Rolling", "TimeSeriesSplit"):
        # These split by the order of the rows. As `time`, it reaches inner loops and the interval.
        dates = date_index(X)
        time = np.arange(n_rows(accept("X", X))) if dates is None else dates
    if time is not None and strata is not None:
        conflict = f"{keyword('strata')} cannot be kept when time fixes the splits."
        raise InputError(f"{conflict} Leave out one.")
    return {"weights": options.weights, "groups": options.groups, "strata": strata, "time": time}


def _with_apparent(held_out: Attempt, apparent: Attempt) -> Attempt:
    """Held-out predictions that carry those of the fit to all the rows, unless either failed."""
    if isinstance(held_out, Failure):
        return held_out
    return apparent if isinstance(apparent, Failure) else replace(held_out, apparent=apparent)
