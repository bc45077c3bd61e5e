"""ROC, precision-recall and calibration curves of held-out predictions, with pointwise bands.

Every point of each curve is a share of some rows. Its variance comes from a bootstrap of the
clusters, and its limits are Wilson's for the number of trials that would have that variance (Korn
and Graubard, 1998). So they stay between 0 and 1, and have width where no error was seen.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from refold.data.choices import CurveKind
from refold.data.design import Design
from refold.data.labels import Labels, encode
from refold.data.types import Array, Floats, Mask
from refold.engine.streams import Stream
from refold.inference.interval import student, wilson
from refold.inference.variance import effective_count, two_way_error
from refold.schemes.bootstrap import Bootknife
from refold.schemes.units import design_units
from refold.scoring.heldout import Clusters, Truth

# A standard error from B resamples is off by about 1 / √(2B) of itself: from 3% to 7% here. The
# fewer are for large data, whose bands are thin.
_MOST_RESAMPLES, _FEWEST_RESAMPLES, _ROWS_DRAWN = 500, 100, 10**7
# No resample has a threshold beyond the most extreme row, so a band stops this many rows short of
# each end. A resample lacks all three with a chance of exp(-3) = 5%.
_END_ROWS = 3
_MOST_BINS, _ROWS_IN_BIN = 10, 10  # of a calibration curve
_GRID = (1 - np.cos(np.linspace(0, np.pi, 121))) / 2  # finest at the ends, where curves are steep


class BandedCurve(NamedTuple):
    """A curve through the points (x, y), and its limits at the points `band_x`."""

    x: Floats
    y: Floats
    band_x: Floats
    low: Floats
    high: Floats


class _Roc:
    """The share of the positive rows above each threshold, against that of the negative ones."""

    def __init__(self, is_positive: Mask, scores: Floats, truth: Truth) -> None:
        self.is_positive, self.ranks = is_positive, np.unique(-scores, return_inverse=True)[1]
        across = truth.shares[self._counted_across]
        end = _END_ROWS * truth.n_repeats / effective_count(across)
        self.band_x = _GRID[np.minimum(_GRID, 1 - _GRID) >= end]

    @property
    def _counted_across(self) -> Mask:
        """The rows of which x is a share."""
        return ~self.is_positive

    def _above(self, weights: Floats) -> tuple[Floats, Floats]:
        """The weight of the positive and of the negative rows at or above each threshold."""
        positives = np.bincount(self.ranks, weights * self.is_positive)
        negatives = np.bincount(self.ranks, weights * ~self.is_positive)
        occurs = positives + negatives > 0
        return positives[occurs].cumsum(), negatives[occurs].cumsum()

    def points(self, weights: Floats) -> tuple[Floats, Floats]:
        positives, negatives = (np.append(0, above) for above in self._above(weights))
        return negatives / negatives[-1], positives / positives[-1]

    def heights(self, weights: Floats) -> Floats:
        """The curve at `band_x`. It is NaN if the rows with weight are all of one class."""
        x, y = self.points(weights)
        return np.interp(self.band_x, x, y) + 0 * (x[-1] + y[-1])

    def trials(self, weights: Floats, heights: Floats) -> Floats:
        """For each height, the effective number of the rows that it is a share of."""
        return np.full(len(heights), effective_count(weights[self.is_positive]))


class _PrecisionRecall(_Roc):
    """The share of the rows above each threshold that are positive, against the recall."""

    @property
    def _counted_across(self) -> Mask:
        return self.is_positive

    def points(self, weights: Floats) -> tuple[Floats, Floats]:
        positives, negatives = self._above(weights)
        recall, precision = positives / positives[-1], positives / (positives + negatives)
        return np.append(0, recall), np.append(1, precision)

    def heights(self, weights: Floats) -> Floats:
        """The precision at the first threshold that reaches each recall."""
        x, y = self.points(weights)
        return y[x.searchsorted(self.band_x).clip(max=len(x) - 1)] + 0 * x[-1]

    def trials(self, weights: Floats, heights: Floats) -> Floats:
        return super().trials(weights, heights) * self.band_x / heights


class _Calibration:
    """The share of positive rows against the mean probability, in bins of equally many rows."""

    def __init__(self, is_positive: Mask, scores: Floats, truth: Truth) -> None:
        count = np.clip(truth.n_tested // _ROWS_IN_BIN, 2, _MOST_BINS)
        edges = np.percentile(scores, np.linspace(0, 1, count + 1)[1:-1] * 100)
        self.is_positive, self.bins = is_positive, encode("bins", edges.searchsorted(scores))
        self.band_x = self._means(scores, truth.shares)

    def _means(self, values: Array, weights: Floats) -> Floats:
        codes = self.bins.codes
        return np.bincount(codes, weights * values) / np.bincount(codes, weights)

    def points(self, weights: Floats) -> tuple[Floats, Floats]:
        return self.band_x, self.heights(weights)

    def heights(self, weights: Floats) -> Floats:
        return self._means(self.is_positive, weights)

    def trials(self, weights: Floats, heights: Floats) -> Floats:
        bins = map(self.bins.rows, range(self.bins.n_levels))
        return np.array([effective_count(weights[rows]) for rows in bins])


_SHAPES: dict[CurveKind, type[_Roc] | type[_Calibration]] = {
    "roc": _Roc,
    "precision_recall": _PrecisionRecall,
    "calibration": _Calibration,
}


def banded_curve(
    kind: CurveKind, truth: Truth, label: int, scores: Floats, level: float
) -> BandedCurve:
    """The curve of one class against the rest, over all the held-out predictions at once."""
    with np.errstate(all="ignore"):
        shape, weights = _SHAPES[kind](truth.y == label, scores, truth), truth.shares
        heights, errors, freedom = shape.heights(weights), [], np.inf
        for clusters in truth.clusterings:
            scheme = _bootstrap_of(clusters, truth)
            replicates = [shape.heights(weights * counts) for counts in _row_counts(scheme)]
            errors.append(np.ma.masked_invalid(replicates).std(axis=0, ddof=1).filled(np.inf))
            n_free = scheme.units.count - len(scheme.units.cell_sizes)
            freedom = min(freedom, n_free, effective_count(clusters.sum(weights)) - 1)
        error = np.array(list(map(two_way_error, *errors))) if len(errors) > 1 else errors[0]
        of_rows = shape.trials(weights, heights) / truth.n_repeats
        trials = _matching_trials(heights, error, of_rows, min(c.count for c in truth.clusterings))
        critical = student(freedom, (1 - level) / 2)
        limits = [
            wilson(height, count, critical) if freedom and count > 0 else (0.0, 1.0)
            for height, count in zip(heights, trials, strict=True)
        ]
        return BandedCurve(*shape.points(weights), shape.band_x, *np.reshape(limits, (-1, 2)).T)


def _bootstrap_of(clusters: Clusters, truth: Truth) -> Bootknife:
    """A bootstrap of the clusters, within the strata if each of those holds several whole ones."""
    codes = np.arange(clusters.count) if clusters.codes is None else clusters.codes
    groups = Labels(codes, np.arange(clusters.count))
    strata = truth.design.strata and truth.design.strata.take(truth.rows)
    of_clusters = strata and strata.of_each(groups)
    strata = strata if of_clusters and of_clusters.sizes.min() > 1 else None
    return Bootknife(design_units(Design(len(codes), groups, strata)), Stream(truth.seed, "bands"))


def _row_counts(scheme: Bootknife) -> Iterator[Array]:
    """How often each resample has each held-out prediction."""
    count = np.clip(_ROWS_DRAWN // scheme.units.sizes.sum(), _FEWEST_RESAMPLES, _MOST_RESAMPLES)
    for number in range(count):
        yield scheme.units.to_rows(scheme.counts(range(number, number + 1))[0])


def _matching_trials(shares: Floats, errors: Floats, of_rows: Floats, n_clusters: int) -> Floats:
    """How many independent trials would give each share its standard error.

    A share of 0 or 1 has none to match. Its rows are then worth what they typically are along the
    curve or, if that is not known either, at most one trial for each cluster.
    """
    trials = shares * (1 - shares) / errors**2
    is_known = np.minimum(errors, np.minimum(shares, 1 - shares)) > 1e-10  # and not just rounding
    if not is_known.any():
        return np.minimum(of_rows, n_clusters)
    worth = min(float(np.median((trials / of_rows)[is_known])), 1.0)
    return np.where(is_known, trials, of_rows * worth)
