"""How unstable a fit is, from what the splits' models predict for the same reference rows.

Held-out losses are correlated, because each row trains the models that score the others. By the
inequality of Efron and Stein (1981), that adds at most V to their variance s², where V is the
jackknife's variance of a row's loss from one split's model to another's.

The bound is met by a smooth fit, in which rows affect each other mutually: in least squares,
leaving out fold j moves the loss of fold k just as leaving out k moves that of j. Trees, neighbours
and hard labels also jump, for reasons that two rows do not share, and jumps add far less. So with
v = V / s², the variance is s² times

    1 + symmetry × (v, as new rows would show it) + (1 - symmetry) × v / (1 + v).

The loss here is a squared error of whatever the metric reads. Only ratios of its variances are
used, so one measurement serves most metrics. But R² or recall can cancel most of the squared
error's s² and none of its V, and for those see `_less_baseline` and `trades.py`.
The cells named below are those of the coverage study, in `studies/`.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Self

import numpy as np

from refold.data.types import Array, Floats
from refold.scoring.heldout import Needs, Prediction, Truth
from refold.scoring.metrics import Metric
from refold.scoring.reference_table import ReferenceTable, Variances
from refold.scoring.trades import Trades, terms_of_pairs
from refold.statistics.classes import likelihood_floor

# Where the reference rows are too few to show it, a fit with no more leverage than this is taken to
# be smooth. That serves many terms made from few columns, as in the cells "compare, parabola".
_SLIGHT_LEVERAGE = 0.02
# Above this, the training rows keep under 1% of their held-out loss: the fit nearly interpolates.
_HIGH_LEVERAGE = 0.9
# Above this, their residuals no longer show how the fit moves, as in "least squares, 100 × 89".
_FULL_LEVERAGE = 0.95
# With up to this many more columns than rows, the error of least squares has no finite variance.
_NEARLY_SQUARE = 3
# With as many of each, its upper tail is that of 1 / χ² with one degree of freedom. This gap stands
# in for 0, so that the cell "least squares, 40 × 39" covers.
_LEAST_GAP = 0.02
# Changes of label count in full from v = K / this. A classifier with no skill, whose folds are the
# most correlated, has about twice that v with ten folds. See the cells "no skill".
_LABEL_SCALE = 10

# What the losses are of. Ranks and labels jump, however smooth the fit.
Reads = Literal["numbers", "chances", "ranks", "labels"]


@dataclass(frozen=True)
class Instability:
    """What one model's predictions of the reference rows show of its fit."""

    table: ReferenceTable
    losses: Floats  # (splits, rows)
    variances: Variances
    reads: Reads
    effects: Floats | None = None  # of leaving out each split on each one's loss, if they are seen
    expected_symmetry: float = 0  # a correlation of those effects, from the size of the fit alone
    # The error of estimating the fit, over the noise. For least squares with g coefficients for
    # each training row, it is g / (1 - g).
    excess_error: float = 0
    smooth_ratio: float = 1  # `full_fit_ratio`, if the fit were wholly smooth
    leverage: float = 0  # the share of a held-out residual that training on the row removes
    shrinkage: float = 0  # see `_Fit.shrinkage`
    trades: Trades | None = None  # the error rate has none

    @classmethod
    def of(cls, metric: Metric, truth: Truth, prediction: Prediction, terms: Floats) -> Self | None:
        """None if the splits' models predicted no common rows. `terms` are the held-out ones."""
        table, reference, needs = ReferenceTable.of(truth), truth.reference, metric.needs
        if table is None or reference is None or prediction.reference is None:
            return None
        if truth.classes is not None and needs in ("values", "model"):
            y, labels = reference.y[reference.spans[0]], prediction.reference.values
            labels = labels.reshape(table.tested.shape)
            losses, trades = (labels != y).astype(float), None
            if metric.pooled and not metric.per_row and np.ptp(terms) > 0:
                of_pairs = terms_of_pairs(truth, prediction, terms)
                rates = None
                if metric.is_of_predicted:
                    rates = np.bincount(truth.y, truth.shares, len(of_pairs))
                losses, trades = of_pairs[y, labels], Trades.of(table, of_pairs, labels, rates)
            return cls(table, losses, table.variances(losses), "labels", trades=trades)
        with np.errstate(all="ignore"):
            residuals = _residuals(reference, prediction.reference, needs)
            losses = squares = np.square(residuals).sum(axis=0)
            if is_ranked := _reads_ranks(prediction.reference, needs):
                losses = _within_classes(squares, reference.y[reference.spans[0]])
            elif metric.has_baseline(truth):
                losses = _less_baseline(squares, reference, table)
            variances = table.variances(losses)
        if not math.isfinite(sum(variances)):
            return None
        reads: Reads = "numbers" if truth.classes is None else "ranks" if is_ranked else "chances"
        if not variances.held_out:
            return cls(table, losses, variances, reads)
        fit = _Fit(truth, table, residuals, squares)
        mutual = fit.effects(), fit.expected_symmetry(prediction, variances)
        sizes = fit.excess_error, fit.smooth_ratio(), fit.leverage, fit.shrinkage
        return cls(table, losses, variances, reads, *mutual, *sizes)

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

    It is relative to s², and has two parts. The smooth part of V counts in full. The part due to
    jumps counts as V / (s² + V), since jumps are part of s² too, and a covariance is at most the
    variance. Where nothing could be measured, that limit of 1 is the answer.
    """
    fits = [each for each in measured if each]
    if len(fits) < len(measured):
        return 1.0
    first, last, table = fits[0], fits[-1], fits[0].table
    found = first.variances if first is last else table.variances(first.losses - last.losses)
    if not found.held_out > 1e-20 * first.variances.held_out:  # equal losses, or equal models
        return 1.0
    jumps = _jumps(found, first)
    if first.reads in ("ranks", "labels"):
        # Two close fits differ in few labels or ranks, and those few come and go. That makes v
        # large, but adds no covariance, as in the cell "compare, LDA and shrunken LDA".
        jumps = min(jumps, sum(_jumps(each.variances, each) for each in fits))
    smooth = _symmetry(first, last) if table.is_mutual else 0
    of_jumps = 1 - 1 / (1 + jumps)
    # A few tied rows make a deep tree look smooth, though the rest of it still jumps.
    return of_jumps + smooth * max(_on_new_rows(found, fits) - of_jumps, 0)


def _jumps(found: Variances, fit: Instability) -> float:
    """v, or for hard labels the part of it that matters."""
    if not found.held_out:
        return math.inf
    ratio = found.jackknife / found.held_out
    if fit.reads != "labels":
        return ratio
    # A boundary that moves by d changes a share d of the labels, so v is about K d with K folds.
    # But the covariance goes as K d², as a smooth fit's does, and that is v² / K.
    counted = min(_LABEL_SCALE * ratio * (1 - fit.table.training_share), 1)
    return counted * ratio + (1 - counted) * found.self_influence / found.held_out


def _on_new_rows(found: Variances, fits: Sequence[Instability]) -> float:
    """A smooth fit's v, scaled up from the training rows on which it is mostly measured.

    Their residuals are only 1 - g of new rows', with g coefficients for each row. There are two
    ways to undo that, and for least squares both give the known 2g / (1 - g). The first takes all
    of V, and so also counts a row's pull on its own prediction, which is most of V for a wide ridge
    or a tree on tied rows. The second takes only the pull of other rows, but holds just to first
    order, and falls short for nearly saturated fits. So their geometric mean is used.
    """
    scaled = found.jackknife * (1 + max(each.excess_error for each in fits))
    if all(shrinkages := [each.shrinkage for each in fits]):
        of_others = found.among_trained * max(shrinkages) ** 2
        # A classifier's residuals are bounded, so the second overshoots as the classes separate.
        if fits[0].reads == "numbers" or of_others < scaled:
            scaled = math.sqrt(scaled * of_others)
    # With K splits V may have only about K degrees of freedom, and t then has a variance near
    # 1 + 2 / K. That of one model's own loss has more: see the cell "ridge, 2 folds".
    freedom = max(len(fits[0].losses), 4 if len(fits) == 1 else 0)
    return scaled / found.held_out * (1 + 2 / freedom)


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
        trained, held_out = table.in_training(losses), table.held_out(losses)
        training_loss, held_out_loss = float(trained @ table.shares), float(held_out @ table.shares)
        # A training row's residual is 1 - leverage of its held-out one, as in the formula of GCV.
        self.leverage = max(1 - math.sqrt(training_loss / held_out_loss), 0)
        # A classifier's probabilities still move smoothly when they are all but 0 or 1.
        is_regressor, share = truth.classes is None, table.training_share
        self._interpolates = self.leverage > (_FULL_LEVERAGE if is_regressor else 1 - 1e-6)
        self._n_train, self._n_columns = max(share * truth.design.n_rows, 1), truth.n_features + 1
        if is_halved := len(table.tested) == 2:
            # Only one split trains on a row, so it is set against the other.
            self._residual_changes, noise = (residuals - residuals[:, ::-1]) / 2, held_out_loss
        else:
            self._residual_changes, noise = table.deviations(residuals), training_loss
        # The held-out loss over the training loss, in the rows that other rows move; 0 if unknown.
        self.shrinkage = self._measured_error = 0.0
        if not self._interpolates:
            # It is the jackknife's variance of the predictions. It cannot pass g / (1 - g) with one
            # row to spare, which is n_train - 1.
            spreads = np.square(self._residual_changes).sum(axis=(0, 1)) * table.shares
            measured = share / (1 - share) * float(spreads.sum()) / noise
            self._measured_error = min(measured, self._n_train - 1)
            if not is_halved and (moved := float(spreads @ trained)) > 0:
                self.shrinkage = float(spreads @ held_out) / moved
        self.excess_error = self._measured_error
        if is_regressor and self._n_columns <= truth.design.n_rows + _NEARLY_SQUARE:
            # The leverage shows it too, even where the predictions do not. No more of it counts
            # than least squares would have.
            spare = max(abs(self._n_train - self._n_columns), 1)
            most = 1 - spare / max(self._n_train, self._n_columns)
            leverage = min(self.leverage, most)
            self.excess_error = max(self.excess_error, leverage / (1 - leverage))

    def smooth_ratio(self) -> float:
        """The squared error of a smooth fit to all the data, over that of a split's fit."""
        is_wide = self._truth.classes is None and self._n_columns > self._n_train
        if is_wide and self.leverage > _HIGH_LEVERAGE:
            return self._wide_ratio()
        # The error of estimation falls as 1 / rows, and the noise stays. A bootstrap sample doubles
        # that error, as half of the rows would: see the cell "least squares, out of bag".
        table = self._table
        is_bagged = not self._truth.complementary and (table.trained + table.tested).all()
        return 1 / (1 + self.excess_error * (0.5 if is_bagged else 1 - table.training_share))

    def _wide_ratio(self) -> float:
        """The same with more columns than rows, where more rows make least squares worse.

        Its error goes as 1 / (the gap between them, less 1), which a ridge penalty adds to in
        quadrature (Hastie and others, 2022). The leverage shows how large that penalty is.
        """
        gaps = (
            abs(self._n_columns - count) for count in (self._n_train, self._truth.design.n_rows)
        )
        of_split, of_all = (max(gap - 1, gap / 2, _LEAST_GAP) for gap in gaps)
        with_penalty = of_split + 2 * self._n_train * (1 - self.leverage)
        return with_penalty / math.sqrt(with_penalty**2 - of_split**2 + of_all**2)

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
            is_saturated = truth.classes is None and columns_per_row > _HIGH_LEVERAGE
            return float(is_saturated and _extrapolates(prediction.values, truth.y))
        # Clusters move any fit more than single rows do, by as much as they raise V.
        by_row = variances.jackknife_by_row
        clustering = max(variances.jackknife / by_row, 1) if by_row else 1
        leverage = self._measured_error / (1 + self._measured_error) / clustering
        explained = max(columns_per_row, _SLIGHT_LEVERAGE)
        return explained / max(leverage, explained)


def confidence_error(table: ReferenceTable, prediction: Prediction) -> float:
    """The jackknife's standard error of the log of the scale of a classifier's log odds.

    It is large where the classes nearly separate, since a few rows then decide how sure the fit is.
    """
    reference = prediction.reference
    if reference is None or reference.probabilities is None:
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


def _less_baseline(losses: Floats, reference: Truth, table: ReferenceTable) -> Floats:
    """The losses, less those of predicting the mean at the same scale, as in the terms of R².

    A weak fit's losses are nearly the mean's, so little is left of s² but the fit's own error.
    """
    y = reference.y[reference.spans[0]]
    if reference.classes is not None:
        y = y[:, np.newaxis] == np.arange(len(reference.classes))
    targets = np.atleast_2d(y.T) / (np.ptp(reference.y) or 1)
    of_mean = np.square(targets - (targets @ table.shares)[:, np.newaxis]).sum(axis=0)
    scale = (table.held_out(losses) @ table.shares) / (of_mean @ table.shares or 1)
    return losses - scale * of_mean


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


def _extrapolates(predictions: Floats, y: Floats) -> bool:
    """Whether a fit that interpolates does so as least squares does.

    Its predictions then vary about as much as the targets, or more. Those of a forest or of
    neighbours vary far less, since they average targets, and a single tree's are copies of them.
    """
    return bool(predictions.var() > y.var() / 2 and np.isin(predictions, y).mean() < 0.5)
