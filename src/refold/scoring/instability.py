"""How unstable a fit is, from what the splits' models predict for the same reference rows.

Held-out losses are correlated, because each row trains the models that score the others. By the
inequality of Efron and Stein (1981), that adds at most V to their variance s², where V is the
jackknife's variance of a row's loss from one split's model to another's.

The bound is met by a smooth fit, in which rows affect each other mutually: in least squares,
leaving out fold j moves the loss of fold k just as leaving out k moves that of j. Trees, neighbours
and hard labels also jump, for reasons that two rows do not share, and jumps add far less. So with
v = V / s², the variance is s² times

    1 + symmetry × v × (1 + excess error) + (1 - symmetry) × v / (1 + v).

The loss here is always a squared error of whatever the metric reads. Only ratios of its variances
are used, so one measurement serves every metric, and a user's function is not called again.
The cells named below are those of the coverage study, in `studies/`.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from refold.data.types import Array, Floats
from refold.scoring.heldout import Needs, Prediction, Truth
from refold.scoring.reference_table import ReferenceTable, Variances
from refold.statistics.classes import likelihood_floor

# Where the reference rows are too few to show it, a fit with no more leverage than this is taken to
# be smooth. That serves many terms made from few columns, as in the cells "compare, parabola".
_SLIGHT_LEVERAGE = 0.02
# Above this, the training rows keep under 1% of their held-out loss: the fit nearly interpolates.
_HIGH_LEVERAGE = 0.9
# Above this, their residuals no longer show how the fit moves, as in "least squares, 100 × 89".
_FULL_LEVERAGE = 0.95
# A fit with this much leverage, yet few columns for each row, is far from least squares on them.
_LOCAL_LEVERAGE, _FEW_COLUMNS = 0.5, 0.25
# Changes of label count in full from v = K / this. A classifier with no skill, whose folds are the
# most correlated, has about twice that v with ten folds. See the cells "no skill".
_LABEL_SCALE = 10


@dataclass(frozen=True)
class Instability:
    """What one model's predictions of the reference rows show of its fit."""

    table: ReferenceTable
    losses: Floats  # (splits, rows)
    variances: Variances
    of_labels: bool = False  # whether the losses are those of hard labels, which only jump
    effects: Floats | None = None  # of leaving out each split on each one's loss, if they are seen
    expected_symmetry: float = 0  # a correlation of those effects, from the size of the fit alone
    # The error of estimating the fit, over the noise. For least squares with g coefficients for
    # each training row, it is g / (1 - g).
    excess_error: float = 0
    smooth_ratio: float = 1  # `full_fit_ratio`, if the fit were wholly smooth
    is_local: bool = False  # whether it averages a few nearby rows, as a deep tree does

    @classmethod
    def of(cls, truth: Truth, prediction: Prediction, needs: Needs) -> "Instability | None":
        """None if the splits' models predicted no common rows."""
        table, reference = ReferenceTable.of(truth), truth.reference
        if table is None or reference is None or prediction.reference is None:
            return None
        if truth.classes is not None and needs in ("values", "model"):
            errors = (prediction.reference.values != reference.y).astype(float)
            losses = errors.reshape(table.tested.shape)
            return cls(table, losses, table.variances(losses), of_labels=True)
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
        expected = fit.expected_symmetry(prediction, variances)
        described = fit.effects(), expected, fit.excess_error, fit.smooth_ratio()
        return cls(table, losses, variances, False, *described, fit.is_local(prediction))

    @cached_property
    def symmetry(self) -> float:
        """The share of V that is mutual: 1 for a smooth fit, and 0 for one that only jumps."""
        if self.effects is None:
            return self.expected_symmetry
        return self.table.symmetry(self.effects, self.expected_symmetry)

    @property
    def full_fit_ratio(self) -> float:
        """The squared error of the fit to all the data, over that of a split's fit."""
        return 1 + self.symmetry * (self.smooth_ratio - 1)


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
    first, last, table = fits[0], fits[-1], fits[0].table
    found = first.variances if first is last else table.variances(first.losses - last.losses)
    if not found.held_out > 1e-20 * first.variances.held_out:  # equal losses, or equal models
        return 1.0
    jumps = ratio = found.jackknife / found.held_out
    if first.of_labels:
        # A boundary that moves by d changes a share d of the labels, so v is about K d with K
        # folds. But the covariance goes as K d², as a smooth fit's does, and that is v² / K.
        counted = min(_LABEL_SCALE * ratio * (1 - table.training_share), 1)
        jumps = counted * ratio + (1 - counted) * found.self_influence / found.held_out
    for_training_rows = 1 + max(each.excess_error for each in fits)  # 1 / (1 - g)
    # V may have only f = splits - 1 degrees of freedom, and t has a variance near 1 + 2 / f.
    for_few_splits = 1 + 2 / (len(first.losses) - 1)
    smooth = _symmetry(first, last) if table.is_mutual else 0
    added = smooth * ratio * for_training_rows * for_few_splits + (1 - smooth) * jumps / (1 + jumps)
    # Rows with equal features move each other's predictions mutually, which makes a deep tree look
    # smooth. But its errors are bounded, and cannot grow as those of a saturated regression do.
    return min(added, 1) if max(fits, key=lambda each: each.excess_error).is_local else added


def _symmetry(first: Instability, last: Instability) -> float:
    """That of one fit, or of two fits' gap. A gap between close rankings is mostly jumps."""
    least = min(first.symmetry, last.symmetry)
    if first is last or first.effects is None or last.effects is None:
        return least
    expected = min(first.expected_symmetry, last.expected_symmetry)
    return min(least, first.table.symmetry(first.effects - last.effects, expected))


class _Fit:
    """A fit that gives numbers, described in the terms of least squares."""

    def __init__(self, truth: Truth, table: ReferenceTable, residuals: Floats, losses: Floats):
        self._truth, self._table, self._residuals = truth, table, residuals
        training_loss = float(table.in_training(losses) @ table.shares)
        # A training row's residual is 1 - leverage of its held-out one, as in the formula of GCV.
        held_out_loss = float(table.held_out(losses) @ table.shares)
        self._leverage = max(1 - math.sqrt(training_loss / held_out_loss), 0)
        # A classifier's probabilities still move smoothly when they are all but 0 or 1.
        is_regressor, share = truth.classes is None, table.training_share
        self._interpolates = self._leverage > (_FULL_LEVERAGE if is_regressor else 1 - 1e-6)
        self._n_train, self._n_columns = max(share * truth.design.n_rows, 1), truth.n_features + 1
        if len(table.tested) == 2:  # only one split trains on a row, so it is set against the other
            self._residual_changes, noise = (residuals - residuals[:, ::-1]) / 2, held_out_loss
        else:
            self._residual_changes, noise = table.deviations(residuals), training_loss
        self._measured_error = 0.0
        if not self._interpolates:
            # It is the jackknife's variance of the predictions. It cannot pass g / (1 - g) with one
            # row to spare, which is n_train - 1.
            spread = float(np.square(self._residual_changes).sum(axis=(0, 1)) @ table.shares)
            measured = share / (1 - share) * spread / noise
            self._measured_error = min(measured, self._n_train - 1)
        self.excess_error = self._measured_error
        if is_regressor and (self._interpolates or self._n_columns <= self._n_train):
            # The leverage shows it too, even where the predictions do not. No more of it counts
            # than least squares would have.
            most = 1 - self._spare(self._n_train) / max(self._n_train, self._n_columns)
            leverage = min(self._leverage, most)
            self.excess_error = max(self.excess_error, leverage / (1 - leverage))

    def _spare(self, n_rows: float) -> float:
        """Least squares is worst with as many columns as rows, and recovers beyond that. Its error
        goes as 1 / this gap between them (Hastie and others, 2022)."""
        return max(abs(n_rows - self._n_columns), 1)

    def smooth_ratio(self) -> float:
        """The squared error of a smooth fit to all the data, over that of a split's fit."""
        is_wide = self._truth.classes is None and self._n_columns > self._n_train
        if is_wide and self._leverage > _HIGH_LEVERAGE:
            return self._spare(self._n_train) / self._spare(self._truth.design.n_rows)
        # The error of estimation falls as 1 / rows, and the noise stays. A bootstrap sample doubles
        # that error, as half of the rows would: see the cell "least squares, out of bag".
        table = self._table
        is_bagged = not self._truth.complementary and (table.trained + table.tested).all()
        return 1 / (1 + self.excess_error * (0.5 if is_bagged else 1 - table.training_share))

    def is_local(self, prediction: Prediction) -> bool:
        """Whether a regressor on few columns follows its rows, and never predicts beyond them."""
        truth, has_few_columns = self._truth, self._n_columns < _FEW_COLUMNS * self._n_train
        if not (truth.has_residuals and has_few_columns and self._leverage > _LOCAL_LEVERAGE):
            return False
        return truth.classes is None and not _leaves_range(prediction.values, truth.y)

    def effects(self) -> Floats | None:
        """What leaving out each split does to each one's loss, if the training rows show it."""
        if self._interpolates:
            return None
        # A squared error changes by its residual times the residual's change, to first order.
        test_residuals = self._residuals * (self._table.tested * self._table.shares)
        return (test_residuals @ self._residual_changes.swapaxes(1, 2)).sum(axis=0)

    def expected_symmetry(self, prediction: Prediction, variances: Variances) -> float:
        """The share of the fit's movement that least squares on its columns would explain."""
        truth, columns_per_row = self._truth, self._n_columns / self._n_train
        if not truth.has_residuals:  # pseudo-rows, whose count says nothing, are of least squares
            return 1.0
        if self._interpolates:
            # Trees and neighbours average the targets, and so never predict beyond them.
            extrapolates = truth.classes is None and _leaves_range(prediction.values, truth.y)
            return float(extrapolates and columns_per_row > _HIGH_LEVERAGE)
        # Clusters move any fit more than single rows do, by as much as they raise V.
        by_row = variances.jackknife_by_row
        clustering = max(variances.jackknife / by_row, 1) if by_row else 1
        leverage = self._measured_error / (1 + self._measured_error) / clustering
        explained = max(columns_per_row, _SLIGHT_LEVERAGE)
        return explained / max(leverage, explained)


def confidence_error(truth: Truth, prediction: Prediction) -> float:
    """The jackknife's standard error of the log of the scale of a classifier's log odds.

    It is large where the classes nearly separate, since a few rows then decide how sure the fit is.
    """
    table, reference = ReferenceTable.of(truth), prediction.reference
    if table is None or reference is None or reference.probabilities is None:
        return 0.0
    spreads = np.log(likelihood_floor(reference.probabilities)).std(axis=1)
    scales, share = spreads.reshape(table.tested.shape) @ table.shares, table.training_share
    return math.sqrt(np.log(scales).var() * share / (1 - share)) if scales.min() > 1e-9 else 0.0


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
