"""Metrics that users bring: functions of the predictions, and scorers that need the model."""

import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import sklearn
from scipy.linalg import hadamard

from refold.data.errors import InputError, shown
from refold.data.labels import Labels, encode
from refold.data.types import Array, Floats, Ints
from refold.scoring.heldout import Clusters, Prediction, Truth
from refold.scoring.metrics import Metric

# A standard error from B random bins is off by about 1 / √(2B) of itself, which is 3% here.
_BINS = 511
_RANKING_BINS = 31  # off by 13%, for a search's candidates, where only their order is at stake
# The jackknife calls a function once for each pair of a true and a predicted class, and
# half-samples call it once for each bin. With more pairs than this, the bins are used.
_MOST_PAIRS = 128
# To save time, half-samples of large data are taken within parts of it. A function's departure from
# linearity shrinks as 1 / √rows, so a part keeps this many rows, of the rarest class too, and bins.
_AMPLE_ROWS, _AMPLE_OF_CLASS, _FEWEST_BINS = 4000, 200, 15

LossOn = Callable[[Ints | slice], float]  # the loss at some places among the held-out predictions


@dataclass(frozen=True, kw_only=True)
class UserMetric(Metric):
    """A user's metric. This base class is a scorer, which is called with each split's model.

    That gives one number for each split, so its variance comes from the splits.
    """

    function: Callable[..., Any]
    sign: int = 1  # -1 if the function's higher values are better

    def call(self, *arguments: Any, weights: Floats | None, **options: Any) -> float:
        """The function's value, as a loss."""
        if weights is not None:
            options["sample_weight"] = weights
        try:
            value = self.function(*arguments, **options)
        except (ArithmeticError, LookupError, TypeError, ValueError) as error:
            raise InputError(f"The metric {self.name} failed: {error}") from error
        if np.ndim(value) != 0 or np.asarray(value).dtype.kind not in "biuf":
            raise InputError(f"The metric {self.name} returned {shown(value)}. Return one number.")
        return 1 - float(value) if self.form == "complement" else self.sign * float(value)

    def terms(self, truth: Truth, prediction: Prediction) -> Floats:
        return truth.spread(prediction.scored[self.name])

    def clusterings(self, truth: Truth, ranking: bool = False) -> tuple[Clusters, ...]:
        return (truth.folds,)


@dataclass(frozen=True, kw_only=True)
class PredictionFunction(UserMetric):
    """A function of the truth and the predictions, pooled or taken in each split.

    It gives each cluster's influence, as a named metric does, so the rest is the same for both.
    """

    positive: int = 1  # of two classes, the one whose score it gets
    indicates: bool = False  # whether it gets two classes as 0 and 1, with 1 for the positive one
    takes_labels: bool = False  # whether it must be told the classes, since a part may lack one

    def terms(self, truth: Truth, prediction: Prediction) -> Floats:
        """Jackknife pseudo-values if the rows are of few kinds. Otherwise every row has the loss
        of the whole, or of its split, and `influence` finds the variation."""
        loss_on = self.loss_function(truth, prediction)
        if not self.pooled:
            losses = np.array([_or_nan(loss_on, span) for span in truth.spans])
            if self.needs == "margins":  # rows of one class have no right or wrong order
                losses[[np.ptp(truth.y[span]) == 0 for span in truth.spans]] = np.nan
            elif np.isnan(losses).all():
                loss_on(truth.spans[0])  # its own error says more than "undefined"
            return truth.spread(losses)
        whole = loss_on(slice(None))
        if not (self._has_few_kinds(truth) and math.isfinite(whole)):
            return np.full(len(truth.y), whole)
        with quietly():
            return _pseudo_values(_at_full_size(loss_on, whole, truth), whole, truth, prediction)

    def loss(self, truth: Truth, prediction: Prediction) -> float:
        if self.pooled:
            return self.loss_function(truth, prediction)(slice(None))
        return super().loss(truth, prediction)

    def fold_losses(self, truth: Truth, prediction: Prediction, terms: Floats) -> Floats:
        if not self.pooled:
            return terms[truth.bounds[:-1]]
        if len(truth.bounds) > len(truth.y):  # most functions mean nothing on one row
            return np.full(len(truth.y), np.nan)
        loss_on = self.loss_function(truth, prediction)
        with quietly():
            return np.array([_or_nan(loss_on, span) for span in truth.spans])

    def clusterings(self, truth: Truth, ranking: bool = False) -> tuple[Clusters, ...]:
        if self._has_few_kinds(truth):
            return Metric.clusterings(self, truth, ranking)
        most = _RANKING_BINS if ranking else _BINS
        if self.pooled:
            return tuple(clusters.binned(most, truth.seed) for clusters in truth.clusterings)
        return tuple(_binned_by_split(clusters, truth, most) for clusters in truth.clusterings)

    def influence(
        self, truth: Truth, prediction: Prediction, terms: Floats, clusters: Clusters
    ) -> Floats:
        """That which the terms show, plus that within each part or split, from half-samples."""
        between = super().influence(truth, prediction, terms, clusters)
        if self._has_few_kinds(truth):
            return between
        assert clusters.codes is not None
        loss_on, within = self.loss_function(truth, prediction), np.zeros(clusters.count)
        places = np.arange(len(truth.y))
        with quietly():
            if self.pooled:
                loss_on = _at_full_size(loss_on, terms[0], truth)
            for span in _ample_parts(truth, clusters) if self.pooled else truth.spans:
                rows = places[span]
                present, bins = np.unique(clusters.codes[rows], return_inverse=True)
                shares: Array = np.bincount(bins, truth.shares[rows])
                loss = _or_nan(loss_on, rows) if self.pooled else terms[rows[0]]
                if math.isfinite(loss) and shares.any():
                    within[present] += _half_sample_influence(loss_on, loss, rows, bins, shares)
                    within[present] += shares * (loss - terms[rows[0]])
        within -= clusters.sum(truth.shares) * within.sum()
        return between + within / truth.mean(~np.isnan(terms))

    def error_power(self, truth: Truth, prediction: Prediction) -> float:
        """The power with which the loss grows, found by halving the errors.

        It is 0 unless the function is 0 with no errors, and not negative for errors of either sign.
        """
        if truth.classes is not None or self.greater_is_better:
            return 0.0
        scaled = (truth.y + k * (prediction.values - truth.y) for k in (0, 0.5, 1, -0.5))
        functions = (self.loss_function(truth, Prediction(values)) for values in scaled)
        with quietly():
            none, half, whole, mirrored = map(_or_nan, functions)
        is_loss = 0 < half < whole < math.inf and abs(none) < 1e-9 * half and not mirrored < 0
        return math.log2(whole / half) if is_loss else 0.0

    def has_baseline(self, truth: Truth) -> bool:
        """Whether perfect predictions score 1 and the mean no more than about 0, as for R²."""

        def score_of(outputs: Array) -> float:
            prediction = Prediction(outputs, outputs, outputs, decisions=outputs)
            with quietly():
                return self.shown(_or_nan(self.loss_function(truth, prediction)))

        perfect = truth.y if truth.classes is None else np.eye(len(truth.classes))[truth.y]
        if not (self.pooled and math.isclose(score_of(perfect), 1)):
            return False
        return not score_of(np.broadcast_to(truth.shares @ perfect, perfect.shape)) > 1e-6

    def _has_few_kinds(self, truth: Truth) -> bool:
        """Whether a row is no more than its true and predicted class, and those are few."""
        reads_classes = self.pooled and self.needs == "values"
        return reads_classes and truth.classes is not None and truth.classes.size**2 <= _MOST_PAIRS

    def loss_function(self, truth: Truth, prediction: Prediction) -> LossOn:
        """The loss as a function of the places, with the classes coded as the user expects."""
        classes, outputs = truth.classes, prediction.read(self.needs)
        if classes is None:
            return self._on(truth.y, outputs, truth.weights)
        if self.needs == "values":
            return self._on(classes[truth.y], classes[outputs], truth.weights)
        outputs = np.nan_to_num(outputs[:, self.positive] if len(classes) == 2 else outputs)
        if self.indicates and len(classes) == 2:
            is_usual = classes.tolist() in ([0, 1], [-1, 1])
            coding = classes if is_usual else np.arange(2)
            y = coding[(truth.y == self.positive).astype(int)]
            if is_usual or not self._seeks_labels(y, classes[truth.y], outputs, truth.weights):
                return self._on(y, outputs, truth.weights, coding)
        return self._on(classes[truth.y], outputs, truth.weights, classes)

    def _on(self, y: Array, outputs: Array, weights: Floats | None, labels: Any = None) -> LossOn:
        """The loss of these outputs, as a function of the places."""
        options = {"labels": labels} if self.takes_labels and labels is not None else {}

        def loss_on(places: Ints | slice) -> float:
            # The copies keep a function that works in place from harming the next call.
            copied = None if weights is None else weights[places].copy()
            return self.call(y[places].copy(), outputs[places].copy(), weights=copied, **options)

        return loss_on

    def _seeks_labels(
        self, indicators: Ints, labels: Array, scores: Floats, weights: Floats | None
    ) -> bool:
        """Whether it looks for a label, as in `y == "Yes"`, and so is blind to 0 and 1."""
        if self.takes_labels:
            return False
        if scores.min() == scores.max():  # which could hide the truth from any function
            scores = np.linspace(0.1, 0.9, len(scores))
        seen = _or_nan(self._on(indicators, scores, weights))
        if math.isfinite(seen):
            with quietly():
                if seen != _or_nan(self._on(np.zeros_like(indicators), scores, weights)):
                    return False
        return math.isfinite(_or_nan(self._on(labels, scores, weights)))


@contextmanager
def quietly() -> Iterator[None]:
    """Silence calls on parts of the rows, whose warnings would not be about the user's data."""
    unchecked = sklearn.config_context(skip_parameter_validation=True)
    with unchecked, warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        yield


def _or_nan(loss_on: LossOn, places: Ints | slice = slice(None)) -> float:
    """The loss, or NaN if the function fails on these rows."""
    try:
        return loss_on(places)
    except InputError:
        return math.nan


def _at_full_size(loss_on: LossOn, whole: float, truth: Truth) -> LossOn:
    """The loss, scaled up to all the rows if it is a total: one that doubles when they do."""
    twice = _or_nan(loss_on, np.tile(np.arange(len(truth.y)), 2))
    if not (whole and math.isclose(twice, 2 * whole, rel_tol=1e-6)):
        return loss_on
    return lambda places: loss_on(places) / truth.shares[places].sum()


def _pseudo_values(loss_on: LossOn, whole: float, truth: Truth, prediction: Prediction) -> Floats:
    """The jackknife's pseudo-values. Rows of one kind are alike, so only one is left out."""
    kinds = encode("pairs", truth.y * _MOST_PAIRS + prediction.values)
    changes, places = np.zeros(kinds.n_levels), np.arange(len(truth.y))
    for kind in range(kinds.n_levels):
        rows = kinds.rows(kind)
        row = rows[truth.shares[rows].argmax()]
        if share := truth.shares[row]:
            changes[kind] = (whole - _or_nan(loss_on, np.delete(places, row))) * (1 / share - 1)
    of_rows = np.where(np.isfinite(changes), changes, 0)[kinds.codes]
    return whole + of_rows - truth.mean(of_rows)


def _ample_parts(truth: Truth, bins: Clusters) -> list[Ints]:
    """The places of sets of bins, each large enough to measure influence in, which saves time."""
    assert bins.codes is not None
    most = len(truth.y) // _AMPLE_ROWS
    if truth.classes is not None:
        counts = np.bincount(truth.y) * truth.n_tested // len(truth.y)
        most = min(most, counts.min() // _AMPLE_OF_CLASS)
    n_parts = max(min(most, bins.count // _FEWEST_BINS), 1)
    parts = Labels(bins.codes % n_parts, np.arange(n_parts))
    return list(map(parts.rows, range(n_parts)))


def _half_sample_influence(
    loss_on: LossOn, whole: float, rows: Ints, bins: Ints, shares: Floats
) -> Floats:
    """What each bin adds to the loss of the `rows`, from balanced half-samples (McCarthy, 1969).

    Leaving out one small bin at a time fails for a median, which barely moves. Leaving out half of
    them serves medians too, and is exact for a mean. `whole` is the rows' loss, `bins` numbers each
    row's bin from 0, and `shares` are the bins' weights. The result sums to 0.
    """
    # Any two columns of a Hadamard matrix agree in half of its rows.
    # Its first column is all 1, and so is left out.
    signs = hadamard(1 << len(shares).bit_length())[:, 1 : len(shares) + 1]
    changes = np.zeros(len(signs))
    for number, half in enumerate(signs > 0):
        if not half.all() and (share := shares[half].sum()) > 0:
            changes[number] = share * (_or_nan(loss_on, rows[half[bins]]) - whole)
    defined = np.isfinite(changes)
    # A half on which the loss is undefined is taken to vary as much as the others.
    influence = 2 * changes[defined] @ signs[defined] / np.sqrt(len(signs) * defined.sum())
    return influence - shares * influence.sum() / shares.sum()


def _binned_by_split(clusters: Clusters, truth: Truth, most: int) -> Clusters:
    """Bins of which each split holds few, since it calls the function for each that it holds."""
    # One less than a power of 2, and at least 3, uses all the columns of a Hadamard matrix.
    each = (1 << max((most // truth.n_splits + 1).bit_length() - 1, 2)) - 1
    codes = np.arange(len(truth.y)) if clusters.codes is None else clusters.codes
    splits = np.arange(truth.n_splits)
    home = Labels(truth.spread(splits), splits).of_each(Labels(codes, np.arange(clusters.count)))
    if home is None:  # a cluster is tested in several splits, and needs the same bin in all
        return clusters.binned(max(each, min(most, _RANKING_BINS)), truth.seed)
    order = np.random.default_rng(truth.seed).permutation(clusters.count)
    order = order[np.argsort(home.codes[order], kind="stable")]
    return Clusters.of((home.codes * each + np.argsort(order) % each)[codes])
