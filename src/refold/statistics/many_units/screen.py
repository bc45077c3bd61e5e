"""The one pass over the units, which adds up the small ones and keeps the rest.

A pilot of the units gives a rough whitening, the `Screen`, under which a unit's size is judged.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from refold.data.types import Array, Floats, Ints, Mask
from refold.statistics.many_units.kernels import add_small_units
from refold.statistics.many_units.law import DEPENDENT, triangular

# Counts of k events jump by 0.4 / √k, which is twice what a smooth law misses them by. That is over
# the Monte Carlo error for k < 0.16 B, or this many over the squared bound.
_RARE_EVENTS = 3.2
_MOST_ROUNDS = 12  # of trimming
# Each attempt's pilot: its share of the units; the largest it keeps, in multiples of the bound;
# and the rounds of trimming after which it is enough that no unit dominates. The first is quick.
# The second serves where chance has misled the first, and the third where a few units carry a
# direction. If all the units fit in memory, the third instead keeps them, and cannot be misled.
_PILOTS = (1 / 64, 3.0, 2), (1 / 8, 1.5, 2), (1 / 8, 1.5, _MOST_ROUNDS)
_KEPT_TERMS = 2**23  # 64 MB of them
N_ATTEMPTS = len(_PILOTS)
_PILOT_SIZES = 4096, 2**17
SMALL = 0.5  # in multiples of the bound: units up to this size are only added up
# With many terms, all the units are of about one size, so those up to this many times the typical
# one are small. Past the most, a pilot's error would leave no room under the bound.
_SMALL_OVER_TYPICAL, _MOST_SMALL = 1.25, 0.8
_BLOCK_BYTES = 2**19  # of features at a time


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
class Screen:
    """A rough whitening of the terms, under which a unit's size shows its influence."""

    root: Floats  # (terms, rank): turns whitened terms back into terms
    # (terms, terms). The rows past the rank magnify any breach of the pilot's exact relations.
    whitening: Floats
    order: Ints  # the term at which each of those rows ends
    n_sized: int  # the first rows, of the 1 and the features, which give a unit its size
    allowed: float  # the skewness
    small: float  # the size up to which a unit is only added up

    @classmethod
    def of(
        cls,
        pilot: Floats,
        copies: Floats,
        scale: float,
        n_features: int,
        allowed: float,
        attempt: int,
    ) -> Self:
        """From the terms of one in `scale` units, less those too large for this attempt."""
        # An outlier hides the next one, so the pilot is trimmed until none dominates.
        _, edge, enough = _PILOTS[attempt]
        sized, kept = pilot[: 1 + n_features], np.arange(len(copies))  # products add no size
        for trimmed in range(1, _MOST_ROUNDS):
            root, pivots = triangular(_square_root(sized * np.sqrt(scale * copies[kept])))
            sizes = squared_lengths(_inverse(root[pivots]) @ sized[pivots])
            is_kept = sizes <= min((edge * allowed) ** 2, 0.25 / scale)
            is_enough = trimmed > enough and sizes.max() < 0.6 / scale
            if is_enough or is_kept.all() or not is_kept.any():
                break
            sized, kept = sized.compress(is_kept, axis=1), kept[is_kept]
        terms = pilot.take(kept, axis=1)
        terms *= np.sqrt(scale * copies[kept])
        return cls._whitening(terms, scale * copies[kept].sum(), n_features, allowed)

    @classmethod
    def _whitening(cls, terms: Floats, count: float, n_features: int, allowed: float) -> Self:
        root, pivots = triangular(_square_root(terms))
        others = np.delete(np.arange(len(terms)), pivots)
        sizes = np.hypot.reduce(np.abs(root), axis=1)
        whitening = np.zeros((len(terms), len(terms)))
        whitening[: len(pivots), pivots] = _inverse(root[pivots])
        breaches = np.eye(len(terms))[others] - root[others] @ whitening[: len(pivots)]
        # A breach that is a hundred times what the pilot may have had makes a unit large.
        limits = np.maximum(100 * DEPENDENT * sizes[others] / count**0.5, 1e-290)
        whitening[len(pivots) :] = breaches * (SMALL * allowed / limits)[:, np.newaxis]
        n_sized = int(np.count_nonzero(pivots <= n_features))
        typical = (n_sized / count) ** 0.5  # the squared sizes add up to that number
        small = min(max(_SMALL_OVER_TYPICAL * typical, SMALL * allowed), _MOST_SMALL * allowed)
        return cls(root, whitening, np.concatenate([pivots, others]), n_sized, allowed, small)

    @property
    def rank(self) -> int:
        return self.root.shape[1]

    @cached_property
    def _triangular(self) -> Floats:
        """The whitening, as `add_small_units` takes it.

        The products' rows are shrunk, so that only whitened products over 1 make a unit large. That
        keeps the small units' sums precise.
        """
        n_terms = len(self.order)
        padded = np.zeros((n_terms + -n_terms % 4,) * 2)
        padded[self.order, :n_terms] = self.whitening
        padded[self.order[self.n_sized : self.rank]] *= SMALL * self.allowed
        return padded

    def gram(self, scan: Scan) -> Floats:
        """The small units' sums of products of whitened terms, as (rank, rank)."""
        pivots, factors = self.order[: self.rank], np.ones(self.rank)
        factors[self.n_sized :] /= SMALL * self.allowed
        lower = np.tril(scan.gram[np.ix_(pivots, pivots)]) * np.outer(factors, factors)
        return lower + np.tril(lower, -1).T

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


def _inverse(lower: Floats) -> Floats:
    """The inverse of a lower triangular matrix, whose rows may differ widely in size."""
    sizes = np.hypot.reduce(np.abs(lower), axis=1)
    return np.tril(np.linalg.inv(lower / sizes[:, np.newaxis]) / sizes)


def _square_root(terms: Floats) -> Floats:
    """A square matrix whose rows have the same products, by QR in parts that stay in the cache."""
    parts = np.array_split(terms, max(1, terms.shape[1] // max(4096, 16 * len(terms))), axis=1)
    roots = [np.transpose(np.linalg.qr(part.T, mode="r")) for part in parts]
    return roots[0] if len(roots) == 1 else _square_root(np.hstack(roots))


def squared_lengths(columns: Floats) -> Floats:
    return np.einsum("ij,ij->j", columns, columns)


def pilot_sizes(count: int, n_terms: int) -> list[int]:
    """The units in each attempt's pilot."""
    least, most = _PILOT_SIZES
    sizes = (max(min(int(count * share), most), least, 32 * n_terms) for share, *_ in _PILOTS)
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
    keeps_all = attempt == N_ATTEMPTS - 1 and scale * pilot.size <= _KEPT_TERMS
    screen = Screen.of(*kept, scale, n_features, allowed, 0 if keeps_all else attempt)
    screen = replace(screen, small=0.0) if keeps_all else screen
    # The typical size must be within the bound and, unless all the units can be kept, be small.
    count = scale * copies.sum()
    can_keep_all = scale * len(copies) <= most_large(screen, np.inf)
    typical = (screen.n_sized / count) ** 0.5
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


def most_large(screen: Screen, most_exact: float, in_memory: int = 0) -> float:
    """How many large units a pass may keep: as many as a split could have, if they fit.

    That is in 64 MB, or in an eighth of what the units `in_memory` take.
    """
    wanted = most_exact + 2 * screen.n_sized / (SMALL * screen.allowed) ** 2
    return min(
        wanted if screen.small else np.inf, max(_KEPT_TERMS / len(screen.root), in_memory / 8)
    )
