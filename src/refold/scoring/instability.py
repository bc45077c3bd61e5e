"""How unstable a fit is, from what the splits' models predict for the same reference rows.

Held-out losses are correlated, because each row trains the models that score the others. By the
inequality of Efron and Stein (1981), that adds at most V to their variance s², where V is the
jackknife's variance of a row's loss from one split's model to another's.

The bound is met by a smooth fit, in which rows affect each other mutually: in least squares,
leaving out fold j moves the loss of fold k just as leaving out k moves that of j. Trees, neighbours
and hard labels also jump, for reasons that two rows do not share, and jumps add far less.

The loss here is always a squared error of whatever the metric reads. Only ratios of its variances
are used, so one measurement serves every metric, and a user's function is not called again.
The cells named below are those of the coverage study, in `studies/`.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from refold.data.types import Array, Floats
from refold.scoring.heldout import Needs, Prediction, Truth
from refold.scoring.reference_table import ReferenceTable, Variances

# Where the reference rows are too few to show it, a fit with no more leverage than this is taken to
# be smooth. That serves many terms made from few columns, as in the cells "compare, parabola".
_SLIGHT_LEVERAGE = 0.02
# Above this, the training rows keep under 1% of their held-out loss: the fit nearly interpolates.
_HIGH_LEVERAGE = 0.9
# Above this, their residuals no longer show how the fit moves, as in "least squares, 100 × 89".
_FULL_LEVERAGE = 0.95


@dataclass(frozen=True)
class Instability:
    """What one model's predictions of the reference rows show of its fit."""

    table: ReferenceTable
    losses: Floats  # (splits, rows)
    variances: Variances
    smooth_share: float = 0  # of V, the part that is mutual
    # The error of estimating the fit, over the noise. For least squares with g coefficients for
    # each training row, it is g / (1 - g).
    excess_error: float = 0
    full_fit_ratio: float = 1  # the squared error of the fit to all the data, over a split's fit's

    @classmethod
    def of(cls, truth: Truth, prediction: Prediction, needs: Needs) -> "Instability | None":
        """None if the splits' models predicted no common rows."""
        table, reference = ReferenceTable.of(truth), truth.reference
        if table is None or reference is None or prediction.reference is None:
            return None
        if truth.classes is not None and needs in ("values", "model"):
            errors = (prediction.reference.values != reference.y).astype(float)
            losses = errors.reshape(table.tested.shape)
            return cls(table, losses, table.variances(losses))
        with np.errstate(all="ignore"):
            residuals = _residuals(reference, prediction.reference, needs)
            losses = squares = np.square(residuals).sum(axis=0)
            if _reads_ranks(prediction.reference, needs):
                losses = _within_classes(squares, reference.y[reference.spans[0]])
            variances = table.variances(losses)
        if not math.isfinite(sum(variances)):
            return None
        if not variances.held_out:
            return cls(table, losses, variances)
        fit = _Fit(truth, table, residuals, squares)
        smooth = fit.smooth_share(prediction, variances, _reads_ranks(prediction.reference, needs))
        full_fit_ratio = 1 + smooth * (fit.full_fit_ratio - 1)
        return cls(table, losses, variances, smooth, fit.excess_error, full_fit_ratio)


def added_variance(measured: Sequence[Instability | None]) -> float:
    """What overlapping fits add to the variance of one model's loss, or of two models' gap.

    It is relative to s², and has two parts. The smooth part of V counts in full. It is also scaled
    up, because V is measured mostly on training rows, whose residuals are only 1 - g of new rows'
    with g coefficients for each row. For least squares that gives the known 2g / (1 - g).

    The part due to jumps counts as V / (s² + V), since jumps are part of s² too, and a covariance
    is at most the variance. Where nothing could be measured, that limit of 1 is the answer.
    """
    fits = [each for each in measured if each]
    if len(fits) < len(measured):
        return 1.0
    first, last = fits[0], fits[-1]
    found = first.variances if first is last else first.table.variances(first.losses - last.losses)
    if not found.held_out > 1e-20 * first.variances.held_out:  # equal losses, or equal models
        return 1.0
    ratio, smooth = found.jackknife / found.held_out, min(each.smooth_share for each in fits)
    for_training_rows = 1 + max(each.excess_error for each in fits)  # 1 / (1 - g)
    # V may have only f = splits - 1 degrees of freedom, and t has a variance near 1 + 2 / f.
    for_few_splits = 1 + 2 / (len(first.losses) - 1)
    if_smooth, if_jumping = ratio * for_training_rows * for_few_splits, ratio / (1 + ratio)
    return smooth * if_smooth + (1 - smooth) * if_jumping


class _Fit:
    """A fit that gives numbers, described in the terms of least squares."""

    def __init__(self, truth: Truth, table: ReferenceTable, residuals: Floats, losses: Floats):
        self._truth, self._table, self._residuals = truth, table, residuals
        training_loss = float(table.in_training(losses) @ table.shares)
        # A training row's residual is 1 - leverage of its held-out one, as in the formula of GCV.
        held_out_loss = table.held_out(losses) @ table.shares
        self._leverage = max(1 - math.sqrt(training_loss / held_out_loss), 0)
        share, n_rows, n_columns = table.training_share, truth.design.n_rows, truth.n_features + 1
        n_train = max(share * n_rows, 1)
        self._columns_per_row = n_columns / n_train
        # Least squares is worst with as many columns as rows, and recovers beyond that (Hastie and
        # others, 2022). Its error goes as 1 / |rows - columns|, where the gap is at least 1.
        gap_in_split, gap_in_all = (max(abs(count - n_columns), 1) for count in (n_train, n_rows))
        leverage = min(self._leverage, 1 - gap_in_split / max(n_train, n_columns))
        self.excess_error = leverage / (1 - leverage)
        if len(table.tested) == 2:  # only one split trains on a row, so it is set against the other
            self._residual_changes = (residuals - residuals[:, ::-1]) / 2
        else:
            self._residual_changes = table.deviations(residuals)
        if self._leverage <= _FULL_LEVERAGE:
            # The jackknife's variance of the predictions is a second measure of the same error.
            spread = float(np.square(self._residual_changes).sum(axis=(0, 1)) @ table.shares)
            # As above, it cannot pass g / (1 - g) with one row to spare, which is n_train - 1.
            measured = min(share / (1 - share) * spread / training_loss, n_train - 1)
            self.excess_error = max(self.excess_error, measured)
        # The error of estimation falls as 1 / rows, and the noise stays.
        self.full_fit_ratio = 1 / (1 + self.excess_error * (1 - share))
        if self._leverage > _HIGH_LEVERAGE and n_columns > n_train:
            self.full_fit_ratio = gap_in_split / gap_in_all

    def smooth_share(self, prediction: Prediction, variances: Variances, of_ranks: bool) -> float:
        """The squared correlation of mutual effects, as far as it is seen, or else as expected."""
        truth, table = self._truth, self._table
        if not truth.has_residuals:  # pseudo-rows, whose count says nothing, are of least squares
            return 1.0
        if self._leverage > _FULL_LEVERAGE:
            # Trees and neighbours average the targets, and so never predict beyond them.
            extrapolates = truth.classes is None and _leaves_range(prediction.values, truth.y)
            return float(extrapolates and self._columns_per_row > _HIGH_LEVERAGE)
        # A fit is expected to be as smooth as its columns could explain its instability. Least
        # squares has V / s² of about twice its leverage, and more by as much as clusters raise V.
        jackknife, held_out, by_row = variances
        clustering = max(jackknife / by_row, 1) if by_row else 1
        # Ranks ignore scale, so a smooth fit with a weak signal moves them a lot: V is no guide.
        unstable = max(self._leverage, 0 if of_ranks else jackknife / held_out / 2) / clustering
        explained = max(self._columns_per_row, _SLIGHT_LEVERAGE)
        expected = explained / max(unstable, explained)
        freedom = math.comb(len(table.tested) - 1, 2)
        if not truth.complementary or freedom <= 1:  # few pairs of splits train on each other
            return expected**2
        # A sample of each split's rows shows only that share of the correlation.
        seen = min(table.tested.sum() / len(table.tested) * truth.n_splits / len(truth.y), 1)
        correlation = expected + seen * (1 - 1 / freedom) * (self._symmetry() - seen * expected)
        by_chance = seen**2 / freedom
        return max(min(max(correlation, 0), 1) ** 2 - by_chance, 0) / (1 - by_chance)

    def _symmetry(self) -> float:
        """The correlation between what leaving out split j does to split k, and k to j."""
        # A squared error changes by its residual times the residual's change, to first order.
        test_residuals = self._residuals * (self._table.tested * self._table.shares)
        effects = (test_residuals @ self._residual_changes.swapaxes(1, 2)).sum(axis=0)
        count, asymmetry = len(effects), effects - effects.T
        # Effects are measured from each split's own mean, so a gap of two means is no asymmetry.
        means = asymmetry.sum(axis=1) / count
        asymmetry -= means[:, np.newaxis] - means
        if_unrelated = 2 * np.square(effects).sum() * (count - 1) / count
        return float(1 - np.square(asymmetry).sum() / if_unrelated) if if_unrelated else 0.0


def _residuals(reference: Truth, prediction: Prediction, needs: Needs) -> Floats:
    """(outputs, splits, rows). The outputs are the targets, or the classes; two have only one."""
    if reference.classes is None:
        residuals = (reference.y - prediction.values) / (np.ptp(reference.y) or 1)
        return residuals.T.reshape(-1, reference.n_splits, len(residuals) // reference.n_splits)
    labels = np.arange(len(reference.classes) == 2, len(reference.classes))
    outputs = prediction.read(needs)[:, labels].T.reshape(len(labels), reference.n_splits, -1)
    indicators = (reference.y[reference.spans[0]] == labels[:, np.newaxis])[:, np.newaxis]
    if not _reads_ranks(prediction, needs):
        return indicators - outputs
    return indicators - np.array(list(map(_chances_by_rank, outputs, indicators)))


def _reads_ranks(prediction: Prediction, needs: Needs) -> bool:
    """Whether the metric is given scores that only rank the rows."""
    if needs == "scores":
        return prediction.probabilities is None
    return needs in ("margins", "decisions")


def _within_classes(losses: Floats, codes: Array) -> Floats:
    """The losses less their class's mean, since a metric of ranks ignores the classes' sizes.

    Otherwise the large losses of a rare class would swamp s², and every fit would look stable.
    """
    totals = np.bincount(codes, losses.mean(axis=0))
    centred = losses - totals[codes] / np.bincount(codes)[codes]
    return np.where(abs(centred) > 1e-12, centred, 0)  # tied scores leave only rounding


def _chances_by_rank(scores: Floats, indicators: Array) -> Floats:
    """Scores that only rank the rows, as probabilities on one line through each split's ranks."""
    ranks = np.empty(scores.shape)
    for split, (given, ordered) in enumerate(zip(scores, np.sort(scores), strict=True)):
        ranks[split] = ordered.searchsorted(given) + ordered.searchsorted(given, side="right")
    ranks -= scores.shape[1]
    slope = (ranks * indicators).sum() / (np.square(ranks).sum() or 1)
    return np.clip(indicators.mean() + slope * ranks, 0, 1)


def _leaves_range(predictions: Floats, y: Floats) -> bool:
    rounding = 1e-6 * np.ptp(y)  # for models that compute in single precision
    return bool(predictions.min() < y.min() - rounding or predictions.max() > y.max() + rounding)
