"""Which units must be drawn exactly, so that the sum of the rest is as good as normal.

Whiten the units' features, with the 1, to w, so that Σ w w' = I. In the direction u, the remainder
adds at most Σ |u·w|³ to the skewness of the sum, and that is at most u' (Σ |w| w w') u. So the
largest eigenvalue of this matrix bounds the skewness that is ignored, in every combination of the
sums. Outliers are kept out of the whitening, so it holds however often a replicate draws them.

The products need no bound of their own. They serve only for a replicate's variance, V. To the order
of the skewness, t = S / √V depends on V through its mean and its covariance with the sum S, and
those are exact (Hall, 1992, section 2.6). What is ignored is of the order of the kurtosis of S.

One pass over the units is enough. The exact ones are found among those that its `Scan` keeps.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from refold.data.labels import Labels
from refold.data.types import Array, Floats, Ints, Mask
from refold.engine.run import CHUNK_BYTES
from refold.engine.streams import Stream
from refold.statistics.many_units.law import DEPENDENT, triangular
from refold.statistics.many_units.screen import (
    SMALL,
    Scan,
    Screen,
    blocks_of,
    most_large,
    pilot_sizes,
    screen_for,
    squared_lengths,
    terms_of,
)

FeaturesOf = Callable[[slice | Ints], Floats]  # of some units

PATH = "influential units drawn, normal remainder"
FEWEST_UNITS = 20_000  # in all; fewer are drawn in a fraction of a second
FEWEST_DRAWS = 5_000  # in one sum; fewer would seldom meet the bound
NO_PAIRS = np.zeros((2, 0), np.int64)
MOST_EXACT = 1 / 3  # of the draws; past this share, little time would be saved
# By Edgeworth's expansion, a skewness g moves the distribution function by g |z² - 1| φ(z) / 6.
# At every z, that is under its Monte Carlo error √(Φ (1 - Φ) / B) if g < 5.07 / √B. A tenth of this
# is left for the next term of the expansion.
_SKEWNESS = 4.5
_LEAST_RESAMPLES = 10_000  # fewer get the same bound, and so the first of the same replicates
# The sizes that may divide the remainder from the exact units, in multiples of the bound. The last
# holds the kurtosis under 4 times its square, which keeps Edgeworth's next term within its tenth.
_LONGEST_LEFT = np.geomspace(SMALL, 2, 13)
# Sums of units up to this size have no lumps on the scale of their spread: where the normal law's
# characteristic function is over 1%, such a unit damps it at least 93% as much as a normal one.
_SMOOTH = 0.3
_LOOSEST = _SKEWNESS / _LEAST_RESAMPLES**0.5
_MOST_ROUNDS = 24  # in which to find those, where no pilot has shown their scale
_GIANT = 1e3  # a unit of this size is exact without further ado
_NO_VARIANCE = 1e-13  # of whitened terms, whose variances are about 1: the rest is rounding


def skewness_allowed(n_resamples: int) -> float:
    """The most skewness that the normal law may ignore."""
    return _SKEWNESS / max(n_resamples, _LEAST_RESAMPLES) ** 0.5


def pays(n_units: int, n_terms: int, n_resamples: int, is_sparse: bool = False) -> bool:
    """Whether a split is worth looking for. With no `n_resamples`, none is wanted."""
    # The pass costs about as much as a resample for each term. The bound needs enough units for
    # each direction, and as a rule at least a third of the terms are directions of their own.
    # Sparse terms are drawn far more cheaply, and yet cost the pass as much.
    cheap = 4 * n_resamples**0.5 if is_sparse else n_resamples / 4
    most = min(max(cheap, 64), 3 * n_units * skewness_allowed(n_resamples) ** 2)
    return n_resamples > 0 and n_units >= FEWEST_UNITS and n_terms <= most


@dataclass(frozen=True, eq=False)
class Split:
    """The exact units, and the moments of the remainder."""

    ids: Array
    terms: Floats
    copies: Floats
    total: Floats  # of the remainder's terms
    root: Floats  # of the scatter of its features and products about their mean

    @property
    def count(self) -> float:
        """The units in the remainder."""
        return float(self.total[0])

    @property
    def mean(self) -> Floats:
        return self.total[1:] / self.total[0]


def split_of(
    screen: Screen, scan: Scan, pairs: Ints, most_exact: float, is_exact: Mask | None = None
) -> Split | None:
    """The split with about the fewest exact units that meets the bound, if one does.

    `is_exact` marks the large units that must be.
    """
    gram, sized = screen.gram(scan), slice(screen.n_sized)
    with np.errstate(all="ignore"):
        terms = terms_of(scan.features, pairs)
        large, breaches = np.split(screen.whitening @ terms, [screen.rank])
        # Rounding breaches a relation in proportion to a unit's size over the typical one.
        squares = squared_lengths(large)
        count = scan.total[0] + scan.copies.sum()
        rounding = (SMALL * screen.allowed / 10) ** 2 * (1 + squares * count / screen.rank)
        is_usable = (squared_lengths(breaches) < rounding) & (squares < _GIANT**2)
    if not np.isfinite(terms).all():
        return None
    if not is_usable.all():
        large[:, ~is_usable] = 0.0
    may_stay = is_usable if is_exact is None else is_usable & ~is_exact
    is_left = _left(screen, gram[sized, sized], large[sized], scan.copies, may_stay)
    if is_left is None or np.count_nonzero(~is_left) > most_exact:
        return None
    copies = scan.copies * is_left
    if (total := scan.total + terms @ copies)[0] < 2:
        return None
    variances, axes = np.linalg.eigh(gram + _scatter(large, copies))
    root = screen.root @ (axes * np.sqrt(variances * (variances > _NO_VARIANCE)))
    units = (np.compress(~is_left, each, axis=-1) for each in (scan.ids, terms, scan.copies))
    # The factor's first column belongs to the term 1. The others are about the mean.
    of_mean, root = np.split(triangular(root)[0][1:], [1], axis=1)
    varies = np.abs(root).sum(axis=1, keepdims=True) > DEPENDENT * np.abs(of_mean)
    ids, terms, copies = units
    return Split(ids, terms, copies, total, root * varies)


def _left(
    screen: Screen, gram: Floats, large: Floats, copies: Floats, may_stay: Mask
) -> Mask | None:
    """Which of the large units can stay in the remainder. None if the small ones cannot."""
    # Each unit that smooths the sum widens its law, under which larger ones smooth it too.
    # Where a unit is drawn less than once on average, it is larger by as much as the bound is.
    most = _SMOOTH * min(screen.allowed / _LOOSEST, 1.0)
    smooths = squared_lengths(large) <= (most / 3) ** 2
    for _ in range(4 if screen.small else _MOST_ROUNDS):
        variances, axes = np.linalg.eigh(gram + _scatter(large, copies * smooths))
        if screen.small and not variances[0] > SMALL**2 / 4:  # the pilot was misled
            return None
        variances = np.maximum(variances, _NO_VARIANCE)
        whitening = (axes / np.sqrt(variances)).T
        whitened = whitening @ large
        squares, counted = squared_lengths(whitened), smooths
        if np.array_equal(smooths := squares <= most**2, counted):
            break
    if (squares[counted] > (4 / 3 * most) ** 2).any():  # the law still rests on a few units
        return None
    skewness = screen.small / variances[0] ** 0.5 * whitening @ gram @ whitening.T
    sizes, limits = np.where(may_stay, np.sqrt(squares), _GIANT), _LONGEST_LEFT * screen.allowed
    steps = Labels(limits.searchsorted(sizes), np.arange(len(limits) + 1))
    weighted = (whitened * np.sqrt(sizes * copies)).take(steps.order, axis=1)
    parts = np.split(weighted, steps.bounds[1:-1], axis=1)[:-1]
    with_each = skewness + np.cumsum([part @ part.T for part in parts], axis=0)
    n_met = np.count_nonzero(np.linalg.eigvalsh(with_each)[:, -1] <= screen.allowed)
    return steps.codes < n_met if n_met else None


def _scatter(columns: Floats, weights: Floats) -> Floats:
    """The weighted sum of each column's product with itself."""
    kept = np.flatnonzero(weights)
    scaled = columns.take(kept, axis=1)
    scaled *= np.sqrt(weights[kept])
    return scaled @ scaled.T


def split_in_memory(
    features_of: FeaturesOf,
    pairs: Ints,
    count: int,
    n_features: int,
    allowed: float,
    most_exact: float,
    is_exact: Mask | None = None,
) -> Split | None:
    """The split of `count` units, whose ids are their numbers. It is the same for every seed.

    Any rows past the first `n_features` are products, formed already.
    """
    width = len(features_of(slice(0, 1)))
    n_terms = 1 + width + pairs.shape[1]
    for attempt, size in enumerate(pilot_sizes(count, n_terms)):
        # One unit from each run of them, so that no order of the data can mislead the pilot.
        places = np.arange(size) + Stream(attempt, "pilot").generator().random(size)
        chosen = np.minimum((places * (count / size)).astype(np.intp), count - 1)
        pilot = terms_of(features_of(chosen), pairs)
        screen = screen_for(attempt, pilot, np.ones(size), count / size, n_features, allowed)
        if screen is None:
            return None
        scans, room = [], most_large(screen, most_exact, count)
        for block in blocks_of(count, width):
            known = None if is_exact is None else is_exact[block]
            ids = np.arange(block.start, block.stop)
            scans.append(screen.scan(features_of(block), pairs, ids, None, known))
            if (room := room - len(scans[-1].ids)) < 0:
                break
            if len(scans) * scans[0].gram.nbytes > CHUNK_BYTES:  # each has a square of the terms
                scans = [Scan.joined(scans)]
        scan = Scan.joined(scans)
        known = None if is_exact is None else is_exact[scan.ids]
        if room >= 0 and (split := split_of(screen, scan, pairs, most_exact, known)):
            return split
    return None
