"""How unstable a fit is, from what the splits' models predict for the same reference rows.

Held-out losses are correlated, because each row trains the models that score the others. By the
inequality of Efron and Stein (1981) that adds at most V to their variance s², where V is the
jackknife's variance of a row's loss from one split's model to another's.

The bound is met only if rows affect each other mutually, as they do in least squares: leaving out
fold j moves the loss of fold k just as leaving out k moves that of j. Trees, neighbours and hard
labels also jump for reasons that two rows do not share, and those jumps add far less.

The loss here is always a squared error of whatever the metric reads. Only ratios of its variances
are used, so one measurement serves every metric, and a user's function is not called again.
The cells named below are those of the coverage study, in `studies/`.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

from refold.data.types import Array, Floats
from refold.scoring.heldout import Clusters, Needs, Prediction, Truth

# A fit with no more leverage than this is taken to be smooth where the reference rows are too few
# to show it. It serves terms made from few columns, as in the cell "line and parabola".
_SLIGHT_LEVERAGE = 0.02
# With more leverage than this, the training rows' residuals are too small to show how a fit moves.
_INTERPOLATING = 0.95


@dataclass(frozen=True)
class Table:
    """Who trained on and who tested each reference row, and which rows belong together."""

    trained: Floats  # (splits, rows), 1 or 0
    tested: Floats  # likewise
    shares: Floats  # each row's weight; 0 if no split trained on it
    clusterings: list[Clusters]
    training_share: float  # of the rows, in the average split

    @classmethod
    def of(cls, truth: Truth) -> "Table | None":
        reference, trained, tested = (
            truth.reference,
            truth.reference_trained,
            truth.reference_tested,
        )
        if reference is None or trained is None or tested is None:
            return None
        first = reference.spans[0]
        shares = reference.shares[first] * trained.any(axis=0)
        if not shares.any():
            return None
        is_clustered = bool(reference.design.groupings) or reference.design.time is not None
        ways = reference.clusterings[:2] if is_clustered else ()
        clusterings = [Clusters(way.codes[first], way.count) for way in ways]  # type: ignore[index]
        held_out = len(truth.y) / truth.n_splits / truth.design.n_rows
        share = 1 - held_out if truth.complementary else float(trained.mean())
        return cls(
            trained.astype(float), tested.astype(float), shares / shares.sum(), clusterings, share
        )

    def in_training(self, values: Floats) -> Floats:
        """Each row's mean over the splits that trained on it."""
        return (values * self.trained).sum(axis=-2) / np.maximum(self._n_trained, 1)

    def held_out(self, values: Floats) -> Floats:
        """Each row's mean over the splits that tested it."""
        return (values * self.tested).sum(axis=-2) / np.maximum(self.tested.sum(axis=0), 1)

    def deviations(self, values: Floats) -> Floats:
        """From `in_training`, scaled so that a row's squares add up to its variance."""
        scale = self.trained / np.sqrt(np.maximum(self._n_trained - 1, 1))
        return (values - self.in_training(values)[..., np.newaxis, :]) * scale

    def jackknife_variance(self, losses: Floats, clustered: bool = True) -> float:
        """V. For K folds it is K - 1 times the variance of a row's K losses.

        It is put together from the splits that trained on the row and those that tested it, since
        the reference splits may be only a few of all the splits.
        """
        share, gaps = self.training_share, self.held_out(losses) - self.in_training(losses)
        within = self._squares(self.deviations(losses), clustered)
        return max(2 * share - 1, 0) / (1 - share) * within + share * self._squares(gaps, clustered)

    def variance(self, losses: Floats) -> float:
        """s², in the units of V. A few clusters may agree by chance, so it is at least by row."""
        held_out = self.held_out(losses)
        return max(self._squares(held_out - held_out @ self.shares, way) for way in (True, False))

    def _squares(self, values: Floats, clustered: bool) -> float:
        """The sum of the squares of the rows' or the clusters' weighted totals."""
        totals = [np.atleast_2d(values * self.shares)]
        if clustered and self.clusterings:
            totals = [each.sum(line) for each in self.clusterings for line in totals[0]]
        return float(sum(np.square(each).sum() for each in totals))

    @cached_property
    def _n_trained(self) -> Floats:
        return self.trained.sum(axis=0)


@dataclass(frozen=True)
class Instability:
    """What one model's predictions of the reference rows show of its fit."""

    table: Table
    losses: Floats  # (splits, rows)
    smooth_share: float  # of V, the part that is mutual
    crowding: float  # g / (1 - g), for least squares with g coefficients a training row

    @classmethod
    def of(cls, truth: Truth, prediction: Prediction, needs: Needs) -> "Instability | None":
        """None if the splits' models predicted no common rows."""
        table, reference = Table.of(truth), truth.reference
        if table is None or reference is None or prediction.reference is None:
            return None
        if truth.classes is not None and needs in ("values", "model"):
            errors = prediction.reference.values != reference.y
            return cls(table, errors.reshape(table.tested.shape) * 1.0, 0.0, 0.0)
        with np.errstate(all="ignore"):
            residuals = _residuals(reference, prediction.reference, needs)
            losses = np.square(residuals).sum(axis=0)
            if not np.isfinite(np.square(losses).sum()):
                return None
        return cls(table, losses, *_smoothness(truth, prediction, table, residuals, losses))

    @property
    def learning(self) -> float:
        """The squared error of the fit to all the data, over that of a split's fit.

        For least squares it goes as 1 / (1 - g). A fit that jumps gains little from more rows.
        """
        gain = 1 - 1 / (1 + self.crowding * (1 - self.table.training_share))
        return 1 - self.smooth_share * gain


def added_variance(measured: Sequence[Instability | None]) -> float:
    """What overlapping fits add to the variance of one model's loss, or of two models' gap.

    It is relative to s². The smooth part of V counts in full, and more: a training row's residual
    is only 1 - g of a new row's, which hides as much of V. For least squares that gives the known
    2g / (1 - g). The rest counts as V / (s² + V), since jumps are part of s² too, and a covariance
    is at most the variance. Where nothing could be measured, that limit of 1 is the answer.
    """
    fits = [each for each in measured if each]
    if len(fits) < len(measured):
        return 1.0
    fit, losses = fits[0], reduce(np.subtract, (each.losses for each in fits))
    jackknife, variance = fit.table.jackknife_variance(losses), fit.table.variance(losses)
    if not variance > 1e-20 * fit.table.variance(fit.losses):  # the losses are equal, or the fits
        return 1.0
    ratio, smooth = jackknife / variance, min(each.smooth_share for each in fits)
    hidden = 1 + max(each.crowding for each in fits)
    # V may have only f = splits - 1 degrees of freedom, and t has a variance near 1 + 2 / f.
    unsure = 1 + 2 / (len(losses) - 1)
    return smooth * ratio * hidden * unsure + (1 - smooth) * ratio / (1 + ratio)


def _residuals(reference: Truth, prediction: Prediction, needs: Needs) -> Floats:
    """(classes, splits, rows). A regressor, or two classes, have only one of the first axis."""
    if reference.classes is None:
        residuals = (reference.y - prediction.values) / (np.ptp(reference.y) or 1)
        return residuals.reshape(1, reference.n_splits, -1)
    labels = np.arange(len(reference.classes) == 2, len(reference.classes))
    outputs = prediction.read(needs)[:, labels].T.reshape(len(labels), reference.n_splits, -1)
    indicators = (reference.y[reference.spans[0]] == labels[:, np.newaxis])[:, np.newaxis]
    if needs == "probabilities" or (needs == "scores" and prediction.probabilities is not None):
        return indicators - outputs
    return indicators - np.array(list(map(_chances_by_rank, outputs, indicators)))


def _chances_by_rank(scores: Floats, indicators: Array) -> Floats:
    """Scores that only rank the rows, as probabilities on one line through each split's ranks."""
    ranks = np.empty(scores.shape)
    for split, (given, ordered) in enumerate(zip(scores, np.sort(scores), strict=True)):
        ranks[split] = ordered.searchsorted(given) + ordered.searchsorted(given, side="right")
    ranks -= scores.shape[1]
    slope = (ranks * indicators).sum() / (np.square(ranks).sum() or 1)
    return np.clip(indicators.mean() + slope * ranks, 0, 1)


def _smoothness(
    truth: Truth, prediction: Prediction, table: Table, residuals: Floats, losses: Floats
) -> tuple[float, float]:
    """The share of V that is mutual, and the crowding."""
    trained, held_out = (of(losses) @ table.shares for of in (table.in_training, table.held_out))
    if not trained < held_out * 1e20 or not (variance := table.variance(losses)):
        return 0.0, 0.0
    # A training row's residual is 1 - leverage of its held-out one, as in the formula of GCV.
    leverage = max(1 - math.sqrt(trained / held_out), 0)
    n_train = table.training_share * truth.design.n_rows
    of_columns = (truth.n_features + 1) / n_train
    # Least squares is worst with as many columns as rows, and recovers beyond (Hastie and others,
    # 2022). The factors divide by its residual degrees of freedom, and need at least one.
    crowded = min(leverage, of_columns, 1 / of_columns, max(1 - 1 / n_train, 0))
    crowding = crowded / (1 - crowded)
    if leverage > _INTERPOLATING:
        # Trees and neighbours average the targets, and so never predict beyond them.
        extrapolates = truth.classes is None and _leaves_range(prediction.values, truth.y)
        return float(extrapolates and of_columns > _INTERPOLATING**2), crowding

    moves, share = table.deviations(residuals), table.training_share
    if len(table.tested) == 2:  # only one split trains on a row, so it is set against the other
        moves = (residuals - residuals[:, ::-1]) / 2
    spread = np.square(moves).sum(axis=(0, 1)) @ table.shares
    crowding = max(crowding, share / (1 - share) * spread / trained)
    if not truth.has_residuals:  # pseudo-rows, whose count says nothing, come from least squares
        return 1.0, crowding
    # Before it is measured, a fit is as smooth as its columns could explain its instability. Least
    # squares has V / s² of about twice its leverage, and more by as much as clusters raise V.
    jackknife, by_row = (table.jackknife_variance(losses, each) for each in (True, False))
    clustering = max(jackknife / by_row, 1) if by_row else 1
    unstable = max(leverage, jackknife / variance / 2) / clustering
    explained = max(of_columns, _SLIGHT_LEVERAGE)
    expected = explained / max(unstable, explained)
    symmetry, noise = expected, 0.0
    freedom = math.comb(len(table.tested) - 1, 2)
    if truth.complementary and freedom > 1:
        # A sample of each split's rows shows only that share of the symmetry.
        seen = min(table.tested.sum(axis=1).mean() * truth.n_splits / len(truth.y), 1)
        surprise = _symmetry(table, residuals, moves) - seen * expected
        symmetry += seen * (1 - 1 / freedom) * surprise
        noise = seen**2 / freedom  # the square of a chance correlation
    return max(min(max(symmetry, 0), 1) ** 2 - noise, 0) / (1 - noise), crowding


def _leaves_range(predictions: Floats, y: Floats) -> bool:
    slack = 1e-6 * np.ptp(y)  # for models that compute in single precision
    return bool(predictions.min() < y.min() - slack or predictions.max() > y.max() + slack)


def _symmetry(table: Table, residuals: Floats, moves: Floats) -> float:
    """The correlation between what leaving out split j does to split k, and k to j."""
    slopes = residuals * table.tested * table.shares
    effects = np.einsum("cki,cji->kj", slopes, moves)
    count, uneven = len(effects), effects - effects.T
    # Effects are measured from each split's own mean, so a gap of two such means is no asymmetry.
    uneven -= np.subtract.outer(*[uneven.mean(axis=1)] * 2)
    if_unrelated = 2 * np.square(effects).sum() * (count - 1) / count
    return float(1 - np.square(uneven).sum() / if_unrelated) if if_unrelated else 0.0
