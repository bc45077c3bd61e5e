"""Gaussian naive Bayes and QDA, for every amount of smoothing and every prior at once.

Along some axes, both give each class independent normal laws. Smoothing changes only the variances,
so one matrix product of the squared deviations gives every candidate's log-likelihood.
"""

from collections.abc import Callable
from functools import cache, partial
from numbers import Real
from typing import Any, ClassVar, NamedTuple

import numpy as np
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis

from refold.data.types import Array, Floats, Ints
from refold.shortcuts.contract import Declined, Job, Memo, Shortcut, decline_candidates, steps_of
from refold.shortcuts.gaussian.moments import ClassMoments, Moments, blocks
from refold.shortcuts.scaling import common_scaling, scaler_variances

_LEAST_SPREAD = 1e-11  # of a class, beside its mean; below it, the model's own rounding decides
_MOST_INFLATION = 1e9  # of rounding errors: the ratio of a covariance's extreme eigenvalues
_FAINT = -600.0  # a log-probability a little above those that underflow


class _Laws(NamedTuple):
    """One split's fits, of the classes that it trains on."""

    classes: Ints
    means: Floats  # (classes, columns)
    axes: Floats | None  # (classes, axes, columns), unless they are the columns
    slopes: Floats  # (classes, candidates, axes): the log-likelihood's, in each squared deviation
    intercepts: Floats  # (classes, candidates)


class _GaussianShortcut(Shortcut):
    """What the two models share."""

    smoothing: ClassVar[str]  # the name of the parameter
    most_smoothing: ClassVar[float]
    has_covariances: ClassVar[bool]

    def __init__(self, job: Job) -> None:
        self.job, self._models = job, [steps_of(candidate)[-1] for candidate in job.candidates]
        self._is_scaled = common_scaling(job.candidates).scales
        amounts = [getattr(model, self.smoothing) for model in self._models]
        is_bad = [
            not (isinstance(a, Real) and 0 <= float(a) <= self.most_smoothing) for a in amounts
        ]
        decline_candidates(is_bad, f"{self.smoothing} is out of range")
        self._amounts = np.array(amounts, dtype=float)[:, np.newaxis]
        self._X = np.ascontiguousarray(job.columns().numeric)
        if job.is_single_precision:
            raise Declined("the features are float32, in which the model rounds otherwise")

    def predict(self, targets: Array) -> Floats:
        job, n_classes = self.job, int(targets.max()) + 1
        self._priors = _given_priors(self._models, n_classes)
        out = np.empty((len(targets), len(self._models), n_classes, len(job.splits.test_rows)))
        with np.errstate(all="ignore"):
            for codes, part in zip(targets, out, strict=True):
                laws_of = self._fill(codes, part)
        self._laws_of = laws_of
        return out.swapaxes(2, 3)

    def predict_reference(self, candidate: int) -> Floats:
        reference = self.job.reference
        assert reference is not None
        tables, one = [], [candidate]
        with np.errstate(all="ignore"):
            for laws in map(self._laws_of, reference.splits.tolist()):
                laws = laws._replace(slopes=laws.slopes[:, one], intercepts=laws.intercepts[:, one])
                tables.append(self._probabilities(laws, reference.rows)[0].T)
        return np.array(tables)

    def _fill(self, codes: Ints, out: Floats) -> Callable[[int], _Laws]:
        """Write one target's probabilities, (candidates, classes, places), and give its fits."""
        job, X, weights, n_classes = self.job, self._X, self.job.data.design.weights, out.shape[1]
        by_class = ClassMoments(X, codes, n_classes, weights, self.has_covariances)
        # A scaler, and naive Bayes's smoothing, take variances without the weights.
        unweighted = None if weights is None else ClassMoments(X, 0 * codes, 1, None, False)
        fit = partial(self._fit, by_class, unweighted)
        wanted, splits, width = job.reference or (), job.splits, X.shape[1]
        size = 8 * n_classes * width * (len(out) + width * self.has_covariances)
        kept = Memo(size * (len(job.reference.splits) if job.reference else 0))

        def held_out(split: int) -> tuple[_Laws, Floats]:
            with np.errstate(all="ignore"):
                laws = fit(split)
                return laws, self._probabilities(laws, splits.test(split))

        n_rows = splits.n_rows if splits.training else int(splits.sizes.max())
        work = size + 8 * n_rows * (8 * width + n_classes * len(out))
        for split, (laws, found) in enumerate(
            job.on_threads(held_out, len(splits), item_bytes=work)
        ):
            out[..., splits.span(split)] = found
            if split in wanted:
                kept.get_or_make(split, _Laws._make, laws)
        return lambda split: kept.get_or_make(split, fit, split)

    def _fit(self, by_class: ClassMoments, unweighted: ClassMoments | None, split: int) -> _Laws:
        moments = by_class.of_training(self.job.splits, split)
        classes = np.flatnonzero(moments.weights > 0)
        is_given = ~np.isnan(self._priors[:, 0])
        if len(classes) < len(moments.weights):
            decline_candidates(is_given, "priors are given, and some split lacks a class")
        if len(classes) < 2 or moments.weights[classes].min() < 1e-7:  # the model's "no weight"
            raise Declined("some split trains on a single class, or on one with almost no weight")
        priors = np.where(
            is_given[:, np.newaxis], self._priors, moments.weights / moments.weights.sum()
        )
        moments = Moments(*(each[classes] for each in moments))
        plain = unweighted.of_training(self.job.splits, split) if unweighted else moments
        mean, variance = plain.pooled()
        units = np.ones(len(mean))  # the squares of the scaler's divisors
        if self._is_scaled:
            units = scaler_variances(mean, variance, plain.weights.sum())
        axes, variances = self._variances(moments, units, variance / units)
        intercepts = np.log(priors.T[classes]) - np.log(2 * np.pi * variances).sum(axis=2) / 2
        slopes = -0.5 / (variances * units if axes is None else variances)
        return _Laws(classes, moments.means, axes, slopes, intercepts)

    def _variances(
        self, moments: Moments, units: Floats, overall: Floats
    ) -> tuple[Floats | None, Floats]:
        """The axes, and the variances along them in the model's units: (classes, candidates, axes).

        `overall` is each column's variance in those units.
        """
        raise NotImplementedError

    def _probabilities(self, laws: _Laws, rows: Ints) -> Floats:
        """Of (candidates, all the classes, rows)."""
        out, start = np.zeros((laws.intercepts.shape[1], self._priors.shape[1], len(rows))), 0
        width = max(self._X.shape[1], laws.intercepts.size // 4)
        for part in blocks(rows, width, for_products=laws.axes is not None):
            columns = np.ascontiguousarray(self._X.take(part, axis=0).T)
            logs = np.empty((*laws.intercepts.shape, len(part)))
            for place, mean in enumerate(laws.means):
                deviations = columns - mean[:, np.newaxis]
                deviations = deviations if laws.axes is None else laws.axes[place] @ deviations
                np.matmul(
                    laws.slopes[place], np.square(deviations, out=deviations), out=logs[place]
                )
            logs += laws.intercepts[..., np.newaxis]
            most = logs.max(axis=0)
            if not np.isfinite(most).all():
                raise Declined("a likelihood overflows")
            logs -= most + np.log(np.exp(logs - most).sum(axis=0))
            if self.ranks_by_odds and logs.min() < _FAINT:  # keep faint ones apart, and in order
                logs = np.where(logs < _FAINT, _FAINT - np.log1p(_FAINT - logs), logs)
            out[:, laws.classes, start : start + len(part)] = np.exp(logs).swapaxes(0, 1)
            start += len(part)
        return out


class NaiveBayesShortcut(_GaussianShortcut):
    """Held-out class probabilities of GaussianNB."""

    name = "naive Bayes shortcut (class sums)"
    smoothing, most_smoothing, has_covariances = "var_smoothing", 1e300, False
    ranks_by_odds = False

    def _variances(self, moments: Moments, units: Floats, overall: Floats) -> tuple[None, Floats]:
        variances = (moments.variances / units)[:, np.newaxis] + self._amounts * overall.max()
        least = (_LEAST_SPREAD * moments.means) ** 2 / units
        is_sound = (variances > least[:, np.newaxis]).all(axis=(0, 2))
        decline_candidates(~is_sound, "a column is constant in a class, and too little smoothed")
        return None, variances


class QdaShortcut(_GaussianShortcut):
    """Held-out class probabilities of QuadraticDiscriminantAnalysis with its default solver."""

    name = "QDA shortcut (class sums)"
    smoothing, most_smoothing, has_covariances = "reg_param", 1.0, True

    def __init__(self, job: Job) -> None:
        if job.data.design.weights is not None:
            raise Declined("QuadraticDiscriminantAnalysis takes no row weights")
        super().__init__(job)
        if 2 * self._X.shape[1] > len(self._X):
            raise Declined(_TOO_FEW)
        decline_candidates(list(map(_is_unusual, self._models)), "QDA has another solver or tol")
        self._tolerances = np.array([model.tol for model in self._models], dtype=float)

    def _variances(self, moments: Moments, units: Floats, overall: Floats) -> tuple[Floats, Floats]:
        if moments.weights.min() < max(len(units), 2):
            raise Declined(_TOO_FEW)
        scales, counts = np.sqrt(units), moments.weights[:, np.newaxis]
        if not np.isfinite(moments.covariances).all():
            raise Declined("a covariance overflows")
        spreads, vectors = np.linalg.eigh(moments.covariances / np.outer(scales, scales))
        spreads = (spreads * counts / (counts - _lost_rows()))[:, np.newaxis]
        variances = (1 - self._amounts) * spreads + self._amounts
        # The model refuses a variance below tol, and rounding must not decide that.
        least = np.maximum(1.001 * self._tolerances, variances[..., -1] / _MOST_INFLATION)
        is_sound = (variances[..., 0] > least).all(axis=0)
        decline_candidates(~is_sound, "a class's covariance is singular, or nearly, in some split")
        return vectors.swapaxes(1, 2) / scales, variances


_TOO_FEW = "some split trains on a class of one row, or of fewer rows than columns"


def _is_unusual(model: Any) -> bool:
    others = [getattr(model, name, None) for name in ("shrinkage", "covariance_estimator")]
    is_default = getattr(model, "solver", "svd") == "svd" and all(each is None for each in others)
    return not (is_default and isinstance(model.tol, Real) and float(model.tol) >= 0)


def _given_priors(models: list[Any], n_classes: int) -> Floats:
    """Each candidate's priors, or NaN where the training rows decide: (candidates, classes)."""
    priors, is_bad = np.full((len(models), n_classes), np.nan), np.zeros(len(models), dtype=bool)
    for place, model in enumerate(models):
        if model.priors is not None:
            given = np.asarray(model.priors)
            is_sound = given.shape == (n_classes,) and given.dtype.kind in "fiu"
            is_bad[place] = not (is_sound and given.min() >= 0 and np.isclose(given.sum(), 1))
            priors[place] = np.nan if is_bad[place] else given
    decline_candidates(is_bad, "the priors are not a probability for each class")
    return priors


@cache
def _lost_rows() -> int:
    """1 if this release of scikit-learn divides a class's scatter by n - 1; 0 if by n."""
    model = QuadraticDiscriminantAnalysis().fit([[-1.0], [1.0], [0.0], [2.0]], [0, 0, 1, 1])
    return int(model.scalings_[0].item() > 1.5)
