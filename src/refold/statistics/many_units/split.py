"""Which units must be drawn exactly, so that the sum of the rest is as good as normal.

Whiten the units' terms to w, so that Σ w w' = I. In the direction u, the remainder adds at most
Σ |u·w|³ to the skewness of the sum, and that is at most u' (Σ |w| w w') u. So the largest
eigenvalue of this matrix bounds the skewness that is ignored, in every combination of the sums at
once. Outliers are kept out of the whitening, so it holds however often a replicate draws them.

One pass over the units is enough. A pilot of them gives a rough whitening, the `Screen`. The pass
adds up the units that are small under it, and keeps the rest, among which the exact ones are found.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from refold.data.labels import Labels
from refold.data.types import Array, Floats, Ints, Mask
from refold.engine.streams import Stream
from refold.statistics.many_units.kernels import add_small_units
from refold.statistics.many_units.law import DEPENDENT, triangular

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
# Counts of k events jump by 0.4 / √k, which is twice what a smooth law misses them by. That is over
# the Monte Carlo error for k < 0.16 B, or this many over the squared bound.
_RARE_EVENTS = 3.2
# Each attempt's pilot: its share of the units, and how large a unit it keeps, in multiples of the
# bound. The first is quick. The second serves where chance has misled the first.
_PILOTS = (1 / 64, 3.0), (1 / 8, 1.5)
_PILOT_SIZES = 4096, 2**17
_SMALL = 0.5  # in multiples of the bound: units up to this size are only added up
# With many terms, all the units are of about one size, so those up to this many times the typical
# one are small. Past the most, a pilot's error would leave no room under the bound.
_SMALL_OVER_TYPICAL, _MOST_SMALL = 1.25, 0.8
# The sizes that may divide the remainder from the exact units, in multiples of the bound. The last
# holds the kurtosis under 4 times its square, which keeps Edgeworth's next term within its tenth.
_LONGEST_LEFT = np.geomspace(_SMALL, 2, 13)
# Sums of units up to this size have no lumps on the scale of their spread: where the normal law's
# characteristic function is over 1%, such a unit damps it at least 93% as much as a normal one.
_SMOOTH = 0.3
_LOOSEST = _SKEWNESS / _LEAST_RESAMPLES**0.5
_GIANT = 1e3  # a unit of this size is exact without further ado
_NO_VARIANCE = 1e-13  # of whitened terms, whose variances are about 1: the rest is rounding
_BLOCK_BYTES = 2**20  # of features at a time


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


def terms_of(features: Floats, pairs: Ints) -> Floats:
    """1, the features and their products."""
    terms = np.empty((1 + len(features) + pairs.shape[1], features.shape[1]))
    terms[0], terms[1 : 1 + len(features)] = 1.0, features
    for row, (left, right) in enumerate((pairs.T + 1).tolist(), 1 + len(features)):
        np.multiply(terms[left], terms[right], out=terms[row])
    return terms


def blocks_of(count: int, n_features: int) -> Iterable[slice]:
    """The units, as many at a time as suit a pass."""
    size = max(4096, _BLOCK_BYTES // (8 * n_features))
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


@dataclass(frozen=True, eq=False)
class Scan:
    """What a pass found. A unit may stand for several identical `copies`."""

    total: Floats  # of the small units' terms
    gram: Floats  # of their whitened terms, as `add_small_units` leaves it
    ids: Array  # these and the next are of the large units
    features: Floats
    copies: Floats

    @classmethod
    def joined(cls, scans: Sequence["Scan"]) -> "Scan":
        total, gram, *large = zip(*(vars(scan).values() for scan in scans), strict=True)
        return cls(np.sum(total, axis=0), np.sum(gram, axis=0), *map(np.hstack, large))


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


@dataclass(frozen=True, eq=False)
class Screen:
    """A rough whitening of the terms, under which a unit's size shows its influence."""

    root: Floats  # (terms, rank): turns whitened terms back into terms
    # (terms, terms). The rows past the rank magnify any breach of the pilot's exact relations.
    whitening: Floats
    order: Ints  # the term at which each of those rows ends
    allowed: float  # the skewness
    small: float  # the size up to which a unit is only added up

    @classmethod
    def of(cls, pilot: Floats, copies: Floats, scale: float, allowed: float, edge: float) -> Self:
        """From the terms of one in `scale` units, less those whose size is over `edge`."""
        # An outlier hides the next one, so the pilot is trimmed until none dominates.
        for attempt in range(12):
            screen = cls._whitening(pilot * np.sqrt(scale * copies), scale * copies.sum(), allowed)
            sizes = _squared_lengths(screen.whitening[: screen.rank] @ pilot)
            is_kept = sizes <= min(edge**2, 0.25 / scale)
            if is_kept.all() or not is_kept.any() or (attempt > 1 and sizes.max() < 0.6 / scale):
                break
            pilot, copies = pilot.compress(is_kept, axis=1), copies[is_kept]
        return screen

    @classmethod
    def _whitening(cls, terms: Floats, count: float, allowed: float) -> Self:
        root, pivots = triangular(np.transpose(np.linalg.qr(terms.T, mode="r")))
        others = np.delete(np.arange(len(terms)), pivots)
        sizes = np.hypot.reduce(np.abs(root), axis=1)
        whitening = np.zeros((len(terms), len(terms)))
        inverse = np.linalg.inv(root[pivots] / sizes[pivots, np.newaxis]) / sizes[pivots]
        whitening[: len(pivots), pivots] = np.tril(inverse)
        breaches = np.eye(len(terms))[others] - root[others] @ whitening[: len(pivots)]
        # A breach that is a hundred times what the pilot may have had makes a unit large.
        limits = np.maximum(100 * DEPENDENT * sizes[others] / count**0.5, 1e-290)
        whitening[len(pivots) :] = breaches * (_SMALL * allowed / limits)[:, np.newaxis]
        typical = (len(pivots) / count) ** 0.5  # the squared sizes add up to the rank
        small = min(max(_SMALL_OVER_TYPICAL * typical, _SMALL * allowed), _MOST_SMALL * allowed)
        return cls(root, whitening, np.concatenate([pivots, others]), allowed, small)

    @property
    def rank(self) -> int:
        return self.root.shape[1]

    @cached_property
    def _triangular(self) -> Floats:
        """The whitening, as `add_small_units` takes it."""
        n_terms = len(self.order)
        padded = np.zeros((n_terms + -n_terms % 4,) * 2)
        padded[self.order, :n_terms] = self.whitening
        return padded

    def scan(
        self,
        features: Floats,
        pairs: Ints,
        ids: Array,
        copies: Array | None = None,
        is_exact: Mask | None = None,
    ) -> Scan:
        """One block of a pass. The units that `is_exact` already count as large."""
        features, pairs = np.ascontiguousarray(features), np.ascontiguousarray(pairs)
        weights = np.ones(len(ids)) if copies is None else copies.astype(np.float64)
        if is_exact is not None:
            weights[is_exact] = 0.0
        total, gram = np.zeros(len(self.order)), np.zeros(self._triangular.shape)
        add_small_units(features, pairs, self._triangular, self.small, weights, total, gram)
        large = np.flatnonzero(weights == 0)
        of_large = np.ones(len(large)) if copies is None else copies[large]
        return Scan(total, gram, ids[large], features.take(large, axis=1), of_large)

    def split(
        self, scan: Scan, pairs: Ints, most_exact: float, is_exact: Mask | None = None
    ) -> Split | None:
        """The split with about the fewest exact units that meets the bound, if one does.

        `is_exact` marks the large units that must be.
        """
        pivots = self.order[: self.rank]
        gram = np.tril(scan.gram[np.ix_(pivots, pivots)])
        gram += np.tril(gram, -1).T
        with np.errstate(all="ignore"):
            terms = terms_of(scan.features, pairs)
            large, breaches = np.split(self.whitening @ terms, [self.rank])
            is_usable = _squared_lengths(breaches) < (_SMALL * self.allowed / 10) ** 2
            is_usable &= _squared_lengths(large) < _GIANT**2
        if not np.isfinite(terms).all():
            return None
        if not is_usable.all():
            large[:, ~is_usable] = 0.0
        may_stay = is_usable if is_exact is None else is_usable & ~is_exact
        is_left = self._left(gram, large, scan.copies, may_stay)
        if is_left is None or np.count_nonzero(~is_left) > most_exact:
            return None
        copies = scan.copies * is_left
        if (total := scan.total + terms @ copies)[0] < 2:
            return None
        variances, axes = np.linalg.eigh(gram + _scatter(large, copies))
        root = self.root @ (axes * np.sqrt(variances * (variances > _NO_VARIANCE)))
        units = (np.compress(~is_left, each, axis=-1) for each in (scan.ids, terms, scan.copies))
        # The factor's first column belongs to the term 1. The others are about the mean.
        of_mean, root = np.split(triangular(root)[0][1:], [1], axis=1)
        varies = np.abs(root).sum(axis=1, keepdims=True) > DEPENDENT * np.abs(of_mean)
        ids, terms, copies = units
        return Split(ids, terms, copies, total, root * varies)

    def _left(self, gram: Floats, large: Floats, copies: Floats, may_stay: Mask) -> Mask | None:
        """Which of the large units can stay in the remainder. None if the small ones cannot."""
        # Each unit that smooths the sum widens its law, under which larger ones smooth it too.
        # Where a unit is drawn less than once on average, it is larger by as much as the bound is.
        whitened, covariance, smooths = large, gram, np.zeros(len(copies), bool)
        squares = _squared_lengths(large)
        for most in np.array([1 / 3, 1, 1, 1]) * _SMOOTH * min(self.allowed / _LOOSEST, 1.0):
            is_new = ~smooths & (squares <= most**2)
            if not is_new.any() and whitened is not large:
                continue
            covariance = covariance + _scatter(large, copies * is_new)
            variances, axes = np.linalg.eigh(covariance)
            if not variances[0] > _SMALL**2 / 4:  # the pilot was misled
                return None
            whitening = (axes / np.sqrt(variances)).T
            whitened, smooths = whitening @ large, smooths | is_new
            squares = _squared_lengths(whitened)
        skewness = self.small / variances[0] ** 0.5 * whitening @ gram @ whitening.T
        sizes, limits = np.where(may_stay, np.sqrt(squares), _GIANT), _LONGEST_LEFT * self.allowed
        steps = Labels(limits.searchsorted(sizes), np.arange(len(limits) + 1))
        weighted = (whitened * np.sqrt(sizes * copies)).take(steps.order, axis=1)
        parts = np.split(weighted, steps.bounds[1:-1], axis=1)[:-1]
        with_each = skewness + np.cumsum([part @ part.T for part in parts], axis=0)
        n_met = np.count_nonzero(np.linalg.eigvalsh(with_each)[:, -1] <= self.allowed)
        return steps.codes < n_met if n_met else None


def _scatter(columns: Floats, weights: Floats) -> Floats:
    """The weighted sum of each column's product with itself."""
    kept = np.flatnonzero(weights)
    scaled = columns.take(kept, axis=1)
    scaled *= np.sqrt(weights[kept])
    return scaled @ scaled.T


def _squared_lengths(columns: Floats) -> Floats:
    return np.einsum("ij,ij->j", columns, columns)


def pilot_sizes(count: int, n_terms: int) -> list[int]:
    """The units in each attempt's pilot."""
    least, most = _PILOT_SIZES
    sizes = (max(min(int(count * share), most), least, 32 * n_terms) for share, _ in _PILOTS)
    return [min(size, count) for size in sizes]


def screen_for(
    attempt: int, pilot: Floats, copies: Floats, scale: float, n_features: int, allowed: float
) -> Screen | None:
    """The screen from a pilot of one in `scale` units. None if no split could meet the bound."""
    if not np.isfinite(pilot).all():
        return None
    is_kept = _without_rare(pilot[1 : 1 + n_features], scale * copies, allowed)
    if not is_kept.any():
        return None
    kept = pilot.compress(is_kept, axis=1), copies[is_kept]
    screen = Screen.of(*kept, scale, allowed, _PILOTS[attempt][1] * allowed)
    # The squared sizes add up to the rank. The typical one must be within the bound and, unless all
    # the units can be kept, be small.
    count = scale * copies.sum()
    can_keep_all = scale * len(copies) <= most_large(screen, np.inf)
    typical = (screen.rank / count) ** 0.5
    most = 1.0 if can_keep_all else _MOST_SMALL / _SMALL_OVER_TYPICAL
    return screen if typical <= most * allowed else None


def _without_rare(features: Floats, weights: Floats, allowed: float) -> Mask:
    """The units that have no rare event. The others then breach a relation, and so are exact."""
    # A value that nearly all the units have is the median of any few, or has very many copies.
    few = features[:, :: max(1, features.shape[1] // 64)]
    is_kept = np.ones(len(weights), bool)
    for usual in (np.sort(few, axis=1)[:, few.shape[1] // 2], features[:, weights.argmax()]):
        is_event = features != usual[:, np.newaxis]
        is_kept &= ~is_event[is_event @ weights < _RARE_EVENTS / allowed**2].any(axis=0)
    return is_kept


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

    Only the first `n_features` can count rare events. Any others are products, formed already.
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
        scan = Scan.joined(scans)
        known = None if is_exact is None else is_exact[scan.ids]
        if room >= 0 and (split := screen.split(scan, pairs, most_exact, known)):
            return split
    return None


def most_large(screen: Screen, most_exact: float, in_memory: int = 0) -> float:
    """How many large units a pass may keep: as many as a split could have, if they fit.

    That is in 64 MB, or in an eighth of what the units `in_memory` take.
    """
    wanted = most_exact + 2 * screen.rank / (_SMALL * screen.allowed) ** 2
    return min(wanted, max(2**23 / len(screen.root), in_memory / 8))
