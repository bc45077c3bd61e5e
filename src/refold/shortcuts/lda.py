"""Linear discriminant analysis from class sums, with each fold's total scatter whitened once.

The pooled scatter is the total less that between the classes, so in whitened coordinates its
inverse needs only a matrix of classes × classes for each target.
"""

from functools import cache, partial

import numpy as np
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.preprocessing import StandardScaler

from refold.data.types import Array, Floats
from refold.models.least_squares import inverse_root
from refold.shortcuts.contract import Declined, Job, Memo, Shortcut, checked_steps
from refold.shortcuts.linear.inverse import MOST_INFLATION
from refold.shortcuts.linear.sums import TrainingSums
from refold.shortcuts.linear.working import plain_columns

_NEVER = -1e300  # the log of a prior of 0, kept finite for matrix products
_MOST_SINGLE_INFLATION = 1e4  # of rounding errors, where the model computes in float32
_NEAR_SINGULAR = "the pooled covariance is singular, or nearly, in some split"


class LdaShortcut(Shortcut):
    """Held-out class probabilities of LinearDiscriminantAnalysis with its default solver."""

    name = "LDA shortcut (class sums)"

    def __init__(self, job: Job) -> None:
        self.job, self._tol = job, _common_tolerance(job)
        self._working = plain_columns(job.columns(), job)
        if self._working.width > job.splits.n_rows:
            raise Declined(_NEAR_SINGULAR)
        most = _MOST_SINGLE_INFLATION if job.is_single_precision else MOST_INFLATION
        self._most_inflation = min(most, 1 / max(self._tol, 1e-8) ** 2)
        self._whitenings = Memo(8 * len(job.splits) * self._working.width**2)

    def predict(self, targets: Array) -> Floats:
        splits, n_classes = self.job.splits, int(targets.max()) + 1
        members = np.eye(n_classes).take(targets.T, axis=0).reshape(splits.n_rows, -1)
        chosen, squares = np.arange(len(splits)), len(self._whitenings) < len(splits)
        sums = TrainingSums(self.job, chosen, self._working, members, [None], squares)
        out = np.empty((len(targets), n_classes, len(splits.test_rows)))
        self._reference_fits = sums.predict(partial(self._solve, sums.total[0], out.shape[:2]), out)
        shape = (len(targets), len(self.job.candidates), len(splits.test_rows), n_classes)
        return np.broadcast_to(_probabilities(out)[:, np.newaxis], shape)

    def predict_reference(self, candidate: int) -> Floats:
        assert self.job.reference is not None
        fits = self._reference_fits.of(self.job.reference.splits, slice(None))
        return _probabilities(self._working.predict(fits, self.job.reference.rows))

    def _solve(self, total: Floats, shape: tuple[int, ...], split: int, sums: Floats) -> Floats:
        """Each discriminant's coefficients of the working columns, for (targets, classes)."""
        gram, by_class = np.hsplit(sums[0], [-shape[0] * shape[1]])
        whitening, inflation = self._whitenings.get_or_make(split, self._whiten, gram, total)
        counts, whitened = by_class[0].reshape(shape), (by_class.T @ whitening).reshape(*shape, -1)
        intercepts, slopes = self._discriminants(counts, whitened, inflation)
        coefficients = slopes.reshape(counts.size, -1) @ whitening.T
        coefficients[:, 0] += intercepts.ravel()
        return coefficients.reshape(*shape, -1)

    def _whiten(self, gram: Floats, total: Floats) -> tuple[Floats, float]:
        """The map that centres and whitens the training rows, and how it magnifies errors."""
        whitening = inverse_root(gram)[:, 1:]
        inflation = float((total.diagonal() @ whitening**2).sum())
        if not inflation < self._most_inflation:
            raise Declined(_NEAR_SINGULAR)
        return whitening, inflation

    def _discriminants(
        self, counts: Floats, sums: Floats, inflation: float
    ) -> tuple[Floats, Floats]:
        """Each class's intercept and slopes, from its count and its sum of whitened rows."""
        size, present = counts.sum(axis=1)[:, None, None], np.count_nonzero(counts, axis=1)
        if present.min() < 2:
            raise Declined("some split trains on a single class")
        roots = np.sqrt(np.maximum(counts, 1))[..., np.newaxis]
        sums = np.where(counts[..., np.newaxis] > 0, sums / roots, 0)
        between, axes = np.linalg.eigh(sums @ sums.swapaxes(1, 2))
        if not (1 - between.max()) * self._most_inflation > inflation:
            raise Declined(_NEAR_SINGULAR)
        ratios = between / (1 - between)
        kept = ratios > self._tol**2 * ratios[:, -1:]  # as the model drops weak directions
        within = (axes * (kept / (1 - between))[:, np.newaxis]) @ axes.swapaxes(1, 2)
        slopes = (size - _lost_per_class() * present[:, None, None]) * (within @ sums) / roots
        priors = np.where(counts > 0, np.log(counts), _NEVER)
        return priors - (slopes * sums / roots).sum(axis=2) / 2, slopes


def _probabilities(discriminants: Floats) -> Floats:
    """Turn (fits, classes, rows) into probabilities, in place. The result has the classes last."""
    discriminants -= discriminants.max(axis=1, keepdims=True)
    np.exp(discriminants, out=discriminants)
    discriminants /= discriminants.sum(axis=1, keepdims=True)
    return discriminants.swapaxes(1, 2)


def _common_tolerance(job: Job) -> float:
    """The candidates' `tol`, which is all that their predictions depend on."""
    if job.data.design.weights is not None:
        raise Declined("LinearDiscriminantAnalysis takes no row weights")
    tolerances = set()
    for candidate in job.candidates:
        model = checked_steps(candidate, [StandardScaler])[-1]  # a scaler changes nothing here
        settings = (model.shrinkage, model.priors, model.covariance_estimator, model.n_components)
        if model.solver != "svd" or any(setting is not None for setting in settings):
            raise Declined("LinearDiscriminantAnalysis has settings other than its defaults")
        tolerances.add(model.tol)
    if len(tolerances) > 1:
        raise Declined("the candidates differ in tol")
    return float(tolerances.pop())


@cache
def _lost_per_class() -> int:
    """1 if this release of scikit-learn divides the scatter by n less the classes; 0 if by n."""
    model = LinearDiscriminantAnalysis().fit([[-1.0], [1.0], [0.0], [2.0]], [0, 0, 1, 1])
    return int(model.coef_.item() < 0.75)  # 1 if divided by 4, and 0.5 if by 2
