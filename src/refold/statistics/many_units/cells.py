"""Bootstraps in which each cell has a remainder of its own."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from refold.data.types import Floats, Ints
from refold.engine.streams import Stream
from refold.schemes.scheme import Draws
from refold.statistics.cell_sums import CellSums
from refold.statistics.many_units.exact import ExactDraws, counted_sums
from refold.statistics.many_units.law import NormalLaw, common_steps, steps_of_terms
from refold.statistics.many_units.screen import terms_of
from refold.statistics.many_units.split import (
    FEWEST_DRAWS,
    MOST_EXACT,
    Split,
    skewness_allowed,
    split_in_memory,
)
from refold.statistics.stacked import in_spans


def split_features(features: Floats, pairs: Ints, n_resamples: int, rate: float) -> Split | None:
    """The split of units whose counts in a sum each have the variance `rate`."""
    count, allowed = features.shape[1], skewness_allowed(n_resamples) * rate**0.5
    if count * rate < FEWEST_DRAWS:
        return None

    def features_of(units: slice | Ints) -> Floats:
        return features[:, units]

    limits = allowed, MOST_EXACT * count * rate
    return split_in_memory(features_of, pairs, count, features.shape[0], *limits)


def law_of(split: Split, features: Floats, pairs: Ints) -> NormalLaw:
    steps = common_steps(features)
    return NormalLaw.of(split.root, steps_of_terms(steps, pairs), len(steps))


@dataclass(frozen=True, eq=False)
class CellDraws:
    """The sums of features and products over draws with replacement from one cell."""

    exact: ExactDraws
    terms: Floats  # of the exact units, without the 1
    remainder: tuple[Split, NormalLaw] | None
    length: int | None = None  # if set, the remainder makes the first feature add up to this

    @classmethod
    def of(
        cls, features: Floats, pairs: Ints, n_draws: int, stream: Stream, split: Split | None
    ) -> Self:
        """With no `split`, all the units are exact."""
        terms = (split.terms if split else terms_of(features[:, :], pairs))[1:]
        sizes = np.array([[terms.shape[1]], [features.shape[1]], [n_draws]])
        remainder = (split, law_of(split, features, pairs)) if split else None
        return cls(ExactDraws(stream, *sizes), terms, remainder)

    def __call__(self, chunk: range) -> Floats:
        totals, sums = self.exact.totals(chunk), np.zeros((len(self.terms), len(chunk)))
        for rows, part in self.exact.passes(chunk) if self.terms.size else ():
            sums[:, rows] = counted_sums(self.exact.counts(part, totals[rows]), self.terms)
        if self.remainder is None:
            return sums
        (split, law), n_left = self.remainder, self.exact.n_draws - totals[:, 0]
        if self.length:
            n_left = (self.length - sums[0]) / split.mean[0]
        normals = law.normals(normal_stream(self.exact.stream), chunk)
        normals *= (n_left / split.count) ** 0.5
        sums += law.sums(np.outer(split.mean, n_left), normals)
        return sums


def part_stream(stream: Stream, part: int, count: int) -> Stream:
    """The draws of one cell or sample. As with real draws, those of other rows are unrelated."""
    return stream.for_purpose(f"{stream.purpose}, part {part} of {count} units")


def normal_stream(stream: Stream) -> Stream:
    return stream.for_purpose(f"{stream.purpose}, remainder")


def each_cell(
    scheme: Draws, cells: list[Floats], n_draws: Ints, pairs: Ints
) -> list[CellDraws] | None:
    """The draws from each cell's features, or None if too many units would be exact."""
    room, splits = MOST_EXACT * n_draws.sum(), []
    for features, size in zip(cells, n_draws, strict=True):
        splits.append(split_features(features, pairs, scheme.n_wanted, size / features.shape[1]))
        if (room := room - (len(splits[-1].ids) if splits[-1] else features.shape[1])) < 0:
            return None
    streams = (part_stream(scheme.stream, cell, scheme.units.count) for cell in range(len(cells)))
    return list(map(CellDraws.of, cells, [pairs] * len(cells), n_draws, streams, splits))


def of_units(scheme: Draws, features: Floats, pairs: Ints) -> CellSums | None:
    """Each cell's sums of features and products under Efron's bootstrap."""
    units = scheme.units
    cells = each_cell(scheme, in_spans(features, units.cell_slices), units.cell_sizes, pairs)
    return (lambda chunk: np.array([cell(chunk) for cell in cells])) if cells else None
