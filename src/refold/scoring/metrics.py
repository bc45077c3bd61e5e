"""The named metrics.

Each gives a term for every held-out row, such that the terms' weighted mean is the loss and their
spread is its uncertainty. For a plain mean the terms are the rows' losses; for a ratio or AUC they
are its linearisation. Intervals, comparisons and selection then need know nothing else.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from refold.data.types import Array, Floats, Mask
from refold.scoring.heldout import Clusters, Needs, Prediction, Truth
from refold.scoring.selection import BINS

Mean = Callable[[Array], Any]  # over all the rows, or over each row's own split


@dataclass(frozen=True)
class Metric:
    """Inside refold lower is always better; `form` says how that loss is shown."""

    name: str
    function: Callable[..., Any]  # of the truth, a prediction and a `Mean`; gives the terms
    task: Literal["regression", "classification"] = "regression"
    needs: Needs = "values"
    form: Literal["loss", "root", "complement", "negative"] = "loss"
    support: Literal["positive", "rate", "any"] = "positive"
    pooled: bool = True  # or else taken in each split, and averaged by size
    per_row: bool = True  # whether each term depends on its own row alone
    directed: bool = True  # whether it is known which way is better
    sided: bool = False  # whether it depends on which of two classes is positive
    power: int = 0  # of a regressor's errors, with which the loss grows

    @property
    def greater_is_better(self) -> bool:
        return self.form in ("complement", "negative")

    def shown(self, loss: Any) -> Any:
        if self.form == "root":
            return np.sqrt(loss)
        return {"loss": loss, "complement": 1 - loss, "negative": -loss}[self.form]

    def slope(self, loss: float) -> float:
        """The derivative of `shown`."""
        if self.form == "root":
            return 0.5 / np.sqrt(loss) if loss > 0 else 0.0
        return -1.0 if self.greater_is_better else 1.0

    def terms(self, truth: Truth, prediction: Prediction) -> Floats:
        return self.function(truth, prediction, truth.mean)

    def loss(self, truth: Truth, prediction: Prediction) -> float:
        return self.average(truth, self.terms(truth, prediction))

    def average(self, truth: Truth, terms: Floats) -> float:
        """A metric that is not pooled passes over the splits in which it is undefined."""
        if self.pooled or (defined := ~np.isnan(terms)).all():
            return truth.mean(terms)
        return float(np.divide(truth.mean(np.where(defined, terms, 0)), truth.mean(defined)))

    def fold_losses(self, truth: Truth, prediction: Prediction, terms: Floats) -> Floats:
        if self.pooled and not self.per_row:
            terms = self.function(truth, prediction, lambda x: truth.spread(truth.fold_means(x)))
        return truth.fold_means(terms)

    def clusterings(self, truth: Truth, ranking: bool = False) -> tuple[Clusters, ...]:
        """The clusters whose influence is measured. Few will do for `ranking` candidates."""
        if not ranking:
            return truth.clusterings
        return tuple(own.binned(BINS, truth.seed) for own in truth.clusterings)

    def influence(
        self, truth: Truth, prediction: Prediction, terms: Floats, clusters: Clusters
    ) -> Floats:
        """What each cluster adds to the loss, beyond what an average one would."""
        deviations = terms - self.average(truth, terms)
        if not self.pooled:
            deviations = np.nan_to_num(deviations) / truth.mean(~np.isnan(deviations))
        deviations *= truth.shares
        return clusters.sum(deviations)

    def across_splits(self) -> "Metric":
        """A metric that is taken in each split, taken on all the held-out rows at once instead."""

        def function(truth: Truth, prediction: Prediction, mean: Mean) -> Floats:
            return self.function(replace(truth, bounds=truth.bounds[[0, -1]]), prediction, mean)

        return replace(self, function=function, pooled=True)

    def error_power(self, truth: Truth, prediction: Prediction) -> float:
        """The power of the errors with which the loss grows, or 0 if it is no such loss."""
        return self.power

    def n_trials(self, truth: Truth) -> float:
        """For a rate, the number of chances to err, which bounds it when no errors are seen."""
        if self.function is _wrong:
            return truth.n_tested
        counts = np.bincount(truth.y, minlength=2) * truth.n_tested / len(truth.y)
        binary_f1 = self.function is _f1_shortfall and len(counts) == 2
        return max(counts[truth.positive] if binary_f1 else counts.min(), 1)


def _squared(truth: Truth, prediction: Prediction, mean: Mean) -> Floats:
    errors = np.subtract(truth.y, prediction.values, dtype=float)
    return np.square(errors, out=errors)


def _absolute(truth: Truth, prediction: Prediction, mean: Mean) -> Floats:
    return np.abs(truth.y - prediction.values)


def _ratio(above: Array, below: Array, mean: Mean) -> Floats:
    total = mean(below)
    total = np.where(total > 0, total, np.nan)
    ratio = mean(above) / total
    return ratio + (above - ratio * below) / total


def _unexplained(truth: Truth, prediction: Prediction, mean: Mean) -> Floats:
    y = truth.y - truth.y[0]
    deviations = y - mean(y)
    deviations[abs(deviations) <= 1e-14 * abs(y)] = 0  # rounding must not give a constant variance
    return _ratio(_squared(truth, prediction, mean), deviations**2, mean)


def _wrong(truth: Truth, prediction: Prediction, mean: Mean) -> Floats:
    return (truth.y != prediction.values).astype(float)


def _log_loss(truth: Truth, prediction: Prediction, mean: Mean) -> Floats:
    assert prediction.probabilities is not None
    chances = prediction.probabilities[np.arange(len(truth.y)), truth.y]
    return -np.log(np.clip(chances, np.finfo(float).eps, 1))


def _brier(truth: Truth, prediction: Prediction, mean: Mean) -> Floats:
    assert prediction.probabilities is not None
    errors = prediction.probabilities.copy()
    errors[np.arange(len(truth.y)), truth.y] -= 1
    return np.einsum("ij,ij->i", errors, errors) / (2 if errors.shape[1] == 2 else 1)


def _over_classes(truth: Truth, terms_of: Callable[[int], Floats]) -> Floats:
    """For the positive one of two classes, or else the mean over the classes that are defined."""
    assert truth.classes is not None
    if len(truth.classes) == 2:
        return terms_of(truth.positive)
    total, count = np.zeros(len(truth.y)), np.zeros(len(truth.y))
    for terms in map(terms_of, range(len(truth.classes))):
        total += np.nan_to_num(terms)
        count += ~np.isnan(terms)
    return total / count


def _f1_shortfall(truth: Truth, prediction: Prediction, mean: Mean) -> Floats:
    def terms_of(label: int) -> Floats:
        actual, called = truth.y == label, prediction.values == label
        return _ratio(actual != called, actual.astype(float) + called, mean)

    return _over_classes(truth, terms_of)


def _auc_shortfall(truth: Truth, prediction: Prediction, mean: Mean) -> Floats:
    """In each split alone, since different fits' scores are not on one scale."""

    def terms_of(label: int) -> Floats:
        assert prediction.margins is not None
        actual, terms = truth.y == label, np.full(len(truth.y), np.nan)
        for split in np.flatnonzero(np.diff(truth.bounds) > 1):
            span = slice(*truth.bounds[split : split + 2])
            terms[span] = _misranked(
                prediction.margins[span, label], actual[span], truth.shares[span]
            )
        return terms

    return _over_classes(truth, terms_of)


def _misranked(margins: Floats, actual: Mask, weights: Floats) -> Floats | float:
    """The share of pairs in the wrong order, linearised by DeLong's placements."""
    rank = np.unique(margins, return_inverse=True)[1]
    positives, negatives = np.bincount(rank, weights * actual), np.bincount(rank, weights * ~actual)
    n_positive, n_negative = positives.sum(), negatives.sum()
    if not (n_positive and n_negative):
        return np.nan
    above = (np.cumsum(negatives[::-1])[::-1] - negatives / 2) / n_negative
    below = (np.cumsum(positives) - positives / 2) / n_positive
    share = (above * positives).sum() / n_positive
    deviations = np.where(
        actual, (above[rank] - share) / n_positive, (below[rank] - share) / n_negative
    )
    return share + deviations * (n_positive + n_negative)


_RATE: Any = {"task": "classification", "form": "complement", "support": "rate"}
METRICS = {
    metric.name: metric
    for metric in (
        Metric("mse", _squared, power=2),
        Metric("rmse", _squared, form="root", power=2),
        Metric("mae", _absolute, power=1),
        Metric("r2", _unexplained, form="complement", per_row=False, power=2),
        Metric("error", _wrong, "classification", support="rate"),
        Metric("accuracy", _wrong, **_RATE),
        Metric("log_loss", _log_loss, "classification", needs="probabilities"),
        Metric("brier", _brier, "classification", needs="probabilities"),
        Metric("f1", _f1_shortfall, **_RATE, per_row=False, sided=True),
        Metric(
            "auc", _auc_shortfall, **_RATE, needs="margins", pooled=False, per_row=False, sided=True
        ),
    )
}
