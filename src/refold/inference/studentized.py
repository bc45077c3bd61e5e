"""The t and F of a comparison between samples, from their values and errors."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from refold.data.types import Array, Floats
from refold.inference.pvalues import turned

# Both matter only where a quantity is 0 on paper, so that rounding alone would decide the result.
_ROUNDING = 1e-13  # an effect or error this small beside its terms, 450 machine epsilons, is 0
_RIDGE = 1e-12  # a variance of 0 is raised to this share of the others, so that it can be inverted


@dataclass(frozen=True)
class SampleEstimates:
    """Each sample's value with its error, in two parts that are independent of each other."""

    values: Floats  # (outputs, replicates, samples)
    variances: Floats  # the same shape: the part that the samples do not share
    errors: Floats  # (outputs, replicates, clusters, samples): squares add up to the other part
    unit: Any = 1.0  # of the errors, chosen so that their squares cannot overflow

    @property
    def scaled(self) -> Floats:
        """The values in the unit of the errors."""
        return self.values / self.unit

    @property
    def _size(self) -> Floats:
        """The size of all the errors together, beside which others may be negligible."""
        return np.sqrt(self.variances.sum(axis=-1) + np.square(self.errors).sum(axis=(-2, -1)))

    def t(self, signs: Floats) -> Floats:
        """The combination of the samples' values, over its standard error."""
        effect, negligible = self.scaled @ signs, _ROUNDING * self._size
        error = np.sqrt(self.variances @ signs**2 + np.square(self.errors @ signs).sum(axis=-1))
        error = np.where(error <= negligible, 0.0, error)
        return np.where(np.abs(effect) <= negligible, 0.0, effect / error)

    def welch(self, sizes: Floats) -> Floats:
        """Welch's F, for samples that share no errors."""
        return one_way_f(self.scaled, np.sqrt(self.variances), sizes, welch=True)

    def hotelling(self, freedom: float) -> Floats:
        """Hotelling's T² as an F, whose distribution is the same however errors are related."""
        k = self.values.shape[-1]
        # Orthonormal contrasts treat the samples alike, so swapping two samples gives a tie.
        contrasts = np.linalg.qr(np.eye(k)[:, 1:] - np.eye(k)[:, :1])[0]
        effects, errors = (self.scaled - self.scaled[..., :1]) @ contrasts, self.errors @ contrasts
        covariance = errors.swapaxes(-2, -1) @ errors
        covariance += (contrasts.T * self.variances[..., np.newaxis, :]) @ contrasts
        size = self._size[..., np.newaxis]
        effects = np.where(np.abs(effects) <= _ROUNDING * size, 0.0, effects)
        # The ridge keeps a contrast that never varies solvable, and gives it a huge F.
        trace = np.trace(covariance, axis1=-2, axis2=-1)[..., np.newaxis]
        ridge = _RIDGE * trace + (_ROUNDING * size) ** 2
        covariance += (ridge + np.finfo(float).tiny)[..., np.newaxis] * np.eye(k - 1)
        solved = np.linalg.solve(covariance, effects[..., np.newaxis])[..., 0]
        return (effects * solved).sum(axis=-1) * (freedom - k + 2) / (freedom * (k - 1))

    def anova_type(self) -> tuple[Floats, Floats]:
        """The F of Brunner, Dette and Munk (1997), and Box's degrees of freedom for it.

        With one row for each sample in each cluster, it is the F of a two-way analysis of variance.
        """
        k, negligible = self.values.shape[-1], (_ROUNDING * self._size) ** 2
        between = np.square(self.scaled - self.scaled.mean(axis=-1, keepdims=True)).sum(axis=-1)
        errors = self.errors - self.errors.mean(axis=-1, keepdims=True)
        shared, unshared = np.square(errors).sum(axis=-2), self.variances
        trace = shared.sum(axis=-1) + (1 - 1 / k) * unshared.sum(axis=-1)
        # The trace of the squared covariance, by way of the smaller of two Gram matrices.
        wide = errors if errors.shape[-2] < k else errors.swapaxes(-2, -1)
        squared = np.square(wide @ wide.swapaxes(-2, -1)).sum(axis=(-2, -1))
        of_unshared = (unshared * (2 * shared + (1 - 2 / k) * unshared)).sum(axis=-1)
        squared += of_unshared + unshared.mean(axis=-1) ** 2
        is_flat = trace <= negligible
        ratio = np.where(between <= negligible, 0.0, between / np.where(is_flat, 0.0, trace))
        return ratio, np.where(is_flat, k - 1, trace**2 / squared)

    def surprise(self, error_freedom: float) -> Floats:
        """Minus the log of that F's upper tail, on Box's freedom and that times `error_freedom`.

        It puts Fs with different degrees of freedom on one scale, which keeps a test's level when
        the samples' errors are unequal or correlated.
        """
        from scipy.special import betainc

        ratio, box_freedom = self.anova_type()
        share = 1 / (1 + ratio / error_freedom)
        return -np.log(betainc(box_freedom * error_freedom / 2, box_freedom / 2, share))


def textbook_pvalue(statistic: Floats, side: str, freedom: tuple[Any, ...]) -> Floats:
    """The p-value of Student's t, given one number of degrees of freedom, or of F, given two."""
    from scipy.special import fdtrc, stdtr

    if len(freedom) == 2:
        return np.nan_to_num(fdtrc(*freedom, statistic))
    n_tails = 1 if side in ("greater", "less") else 2
    return n_tails * np.nan_to_num(stdtr(freedom[0], -turned(side, statistic)))


def f_of_surprise(surprise: Floats, box_freedom: float, error_freedom: float) -> Floats:
    """The inverse of `SampleEstimates.surprise`."""
    from scipy.special import betaincinv

    share = betaincinv(box_freedom * error_freedom / 2, box_freedom / 2, np.exp(-surprise))
    with np.errstate(divide="ignore"):
        return error_freedom * (1 / share - 1)


def one_way_f(values: Floats, errors: Floats, sizes: Array, welch: bool) -> Floats:
    """Welch's F or the usual one, for independent samples, which lie along the last axis."""
    k, largest = len(sizes), errors.max(axis=-1, keepdims=True)
    between = mean_square(values, sizes)
    values, variances = values / largest, (errors / largest) ** 2
    if welch:
        correction = 1 + 2 * (k - 2) / (3 * welch_freedom(variances, sizes))
        ratio = mean_square(values, _precisions(variances)) / correction
    else:
        ratio = mean_square(values, sizes) * (sizes.sum() - k) / (variances @ (sizes * (sizes - 1)))
    return np.where(largest[..., 0] == 0, np.where(between > 0, np.inf, 0.0), ratio)


def _precisions(variances: Floats) -> Floats:
    """Each sample's weight in Welch's F. A constant sample all but fixes the centre."""
    return 1 / np.maximum(variances, _RIDGE * variances.max(axis=-1, keepdims=True))


def welch_freedom(variances: Floats, sizes: Array) -> Floats:
    """The second degrees of freedom of Welch's (1951) F."""
    precisions = _precisions(variances)
    shares = precisions / precisions.sum(axis=-1, keepdims=True)
    return (len(sizes) ** 2 - 1) / (3 * ((1 - shares) ** 2 / (sizes - 1)).sum(axis=-1))


def mean_square(values: Floats, weights: Any) -> Floats:
    """The weighted mean square between the samples, which lie along the last axis."""
    values = values - values[..., :1]
    centre = (values * weights).sum(axis=-1, keepdims=True) / weights.sum(axis=-1, keepdims=True)
    return (weights * (values - centre) ** 2).sum(axis=-1) / (values.shape[-1] - 1)
