"""Bootstraps in which each cell has a remainder of its own: of units, and of blocks."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from refold.data.types import Floats, Ints
from refold.engine.run import batches
from refold.engine.streams import Stream
from refold.schemes.blocks import BlockScheme
from refold.schemes.scheme import Draws
from refold.statistics.cell_sums import CellSums, products
from refold.statistics.kernels.sums import doubled_prefixes
from refold.statistics.many_units.exact import ExactDraws
from refold.statistics.many_units.law import NormalLaw, common_steps, steps_of_terms
from refold.statistics.many_units.split import (
    FEWEST_DRAWS,
    MOST_EXACT,
    Split,
    skewness_allowed,
    split_in_memory,
    terms_of,
)


def split_features(features: Floats, pairs: Ints, n_resamples: int, rate: float) -> Split | None:
    """The split of units whose counts in a sum each have the variance `rate`."""
    count, allowed = features.shape[1], skewness_allowed(n_resamples) * rate**0.5
    if count * rate < FEWEST_DRAWS:
        return None

    def terms(units: slice | Ints) -> Floats:
        return terms_of(features[:, units], pairs)

    return split_in_memory(terms, count, len(features), allowed, MOST_EXACT * count * rate)


def law_of(split: Split, features: Floats, pairs: Ints) -> NormalLaw:
    return NormalLaw.of(split.root, steps_of_terms(common_steps(features), pairs), len(features))


@dataclass(frozen=True, eq=False)
class CellDraws:
    """The sums of features and products over draws with replacement from one cell."""

    exact: ExactDraws
    terms: Floats  # of the exact units, without the 1
    remainder: tuple[Split, NormalLaw] | None

    @classmethod
    def of(
        cls, features: Floats, pairs: Ints, n_draws: int, stream: Stream, split: Split | None
    ) -> Self:
        """With no `split`, all the units are exact."""
        terms = (split.terms if split else terms_of(features, pairs))[1:]
        sizes = np.array([[terms.shape[1]], [features.shape[1]], [n_draws]])
        remainder = (split, law_of(split, features, pairs)) if split else None
        return cls(ExactDraws(stream, *sizes), terms, remainder)

    def __call__(self, chunk: range) -> Floats:
        totals, sums = self.exact.totals(chunk), np.zeros((len(chunk), len(self.terms)))
        for batch in batches(chunk, self.exact.item_bytes, 8) if self.terms.size else ():
            rows = slice(batch.start - chunk.start, batch.stop - chunk.start)
            np.dot(self.exact.counts(batch, totals[rows]), self.terms.T, out=sums[rows])
        if self.remainder is None:
            return sums.T
        (split, law), n_left = self.remainder, self.exact.n_draws - totals[:, 0]
        normals = law.normals(normal_stream(self.exact.stream), chunk)
        return sums.T + law.sums(
            np.outer(split.mean, n_left), normals * (n_left / split.count) ** 0.5
        )


def part_stream(stream: Stream, part: int, count: int) -> Stream:
    """The draws of one cell or sample. As with real draws, those of other rows are unrelated."""
    return stream.for_purpose(f"{stream.purpose}, part {part} of {count} units")


def normal_stream(stream: Stream) -> Stream:
    return stream.for_purpose(f"{stream.purpose}, remainder")


def _each_cell(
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
    parts = [features[:, cell] for cell in units.cell_slices]
    cells = _each_cell(scheme, parts, units.cell_sizes, pairs)
    return (lambda chunk: np.array([cell(chunk) for cell in cells])) if cells else None


def of_blocks(scheme: BlockScheme, features: Floats, pairs: Ints) -> CellSums | None:
    """Each series' sums and their covariances, as `block_sums` gives them.

    Blocks of one length are independent draws among all the starts. Only the last is cut short.
    """
    units, length, n_whole = scheme.units, scheme.length, np.diff(scheme.slots) - 1
    if not scheme.has_equal_blocks or n_whole.min() < FEWEST_DRAWS:
        return None
    prefixes = doubled_prefixes(features, units.cells)
    running = [prefixes[:, 2 * first :] for first in units.cells[:-1]]
    n_starts = scheme.n_starts
    blocks = [
        each[:, length : length + n] - each[:, :n]
        for each, n in zip(running, n_starts, strict=True)
    ]
    if not (cells := _each_cell(scheme, blocks, n_whole, pairs)):
        return None

    def sums(chunk: range) -> Floats:
        stream, out = scheme.stream.for_purpose("last blocks"), []
        ranges = np.zeros(len(cells), np.uint32), n_starts.astype(np.uint32)
        for cell, starts in enumerate(stream.integers(chunk, *ranges).T):
            size, count = units.cell_sizes[cell], n_whole[cell]
            cut = size - count * length
            whole, multiplied = np.split(cells[cell](chunk), [len(prefixes)])
            last = running[cell][:, starts + cut] - running[cell][:, starts]
            mean = (whole + last) / size
            scatter = multiplied - products(whole, pairs) / count
            scatter += count * products(whole / count - length * mean, pairs)
            out.append(np.vstack([whole + last, scatter + products(last - cut * mean, pairs)]))
        return np.array(out)

    return sums
