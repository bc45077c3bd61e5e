"""Permutation tests of sums: labels that are shuffled among all the units, and signs that flip.

Given how many of the remainder each sample gets, its sums are those of draws without replacement.
A share p of the units has p (1 - p) of their scatter, and 1 - 2p times that of their third powers.
So the bound is that of units whose counts have the variance p (1 - p).
"""

import numpy as np

from refold.data.types import Array, Floats, Ints
from refold.engine.compile import kernel
from refold.engine.run import batches
from refold.schemes.permutation import Arrangements
from refold.statistics.cell_sums import CellSums
from refold.statistics.many_units.cells import law_of, normal_stream, part_stream, split_features
from refold.statistics.many_units.law import NormalLaw, common_steps, steps_of_terms
from refold.statistics.many_units.screen import blocks_of, terms_of
from refold.statistics.many_units.split import (
    MOST_EXACT,
    NO_PAIRS,
    Split,
    skewness_allowed,
    split_in_memory,
)


def of_labels(scheme: Arrangements, features: Floats, pairs: Ints) -> CellSums | None:
    """Each sample's sums of features and products."""
    sizes, count = scheme.units.sample_sizes, scheme.units.count
    share = sizes.min() / count
    if not (split := split_features(features, pairs, scheme.n_wanted, share * (1 - share))):
        return None
    law, terms = law_of(split, features, pairs), split.terms[1:]
    n_places = (count - np.arange(len(split.ids))).astype(np.uint32)

    def sums(chunk: range) -> Floats:
        out = np.zeros((len(sizes), len(terms), len(chunk)))
        n_left = np.tile(sizes, (len(chunk), 1))
        for batch in batches(chunk, 8 * (1 + len(sizes)) * (1 + len(n_places)), 8):
            rows = slice(batch.start - chunk.start, batch.stop - chunk.start)
            places = scheme.stream.integers(batch, np.zeros_like(n_places), n_places)
            out[..., rows] = terms @ _deal(places, n_left[rows]).swapaxes(1, 2)
        # Each sample in turn takes its part of what the earlier ones have left.
        total, n_units = split.total[1:, np.newaxis], split.count
        for sample, n_taken in enumerate(n_left.T[:-1]):
            normals = law.normals(normal_stream(part_stream(scheme.stream, sample, count)), chunk)
            taken = law.sums(total * n_taken / n_units, normals * _spread(split, n_taken, n_units))
            out[sample] += taken
            total, n_units = total - taken, n_units - n_taken
        out[-1] += law.sums(total, np.zeros((law.root.shape[1], len(chunk))))
        return out

    return sums


def _spread(split: Split, n_taken: Ints, n_units: Ints | float) -> Floats:
    """The standard deviation of a sum of some of these units, in roots of the whole's scatter."""
    return np.sqrt(n_taken * (1 - n_taken / n_units) / (split.count - 1))


@kernel
def _deal(places: Array, n_left: Ints) -> Floats:
    """Give each unit one of the places left. The result is (samples, replicates, units)."""
    members = np.zeros((n_left.shape[1], *places.shape))
    for replicate in range(len(places)):
        free = n_left[replicate]
        for unit in range(places.shape[1]):
            sample, bound = 0, 0
            for earlier in range(len(free) - 1):
                bound += free[earlier]
                sample += places[replicate, unit] >= bound
            members[sample, replicate, unit] = 1.0
            free[sample] -= 1
    return members


def of_signs(scheme: Arrangements, features: Floats, pairs: Ints) -> CellSums | None:
    """The sums of features and products. Those of the data are followed by their mirror image's."""
    count = scheme.units.count
    plain, mirrored = features[:, :count], features[:, count:]

    def changes(units: slice | Ints) -> Floats:
        """What flipping each unit adds."""
        terms = terms_of(mirrored[:, units], pairs)[1:]
        terms -= terms_of(plain[:, units], pairs)[1:]
        return terms

    allowed = skewness_allowed(scheme.n_wanted) / 2  # a flip has a standard deviation of a half
    limits = count, len(features), allowed, MOST_EXACT * count
    if not (split := split_in_memory(changes, NO_PAIRS, *limits)):
        return None
    blocks = blocks_of(count, len(split.terms))
    unflipped = np.sum([terms_of(plain[:, block], pairs)[1:].sum(axis=1) for block in blocks], 0)
    of_changes = common_steps(mirrored - plain)
    steps = np.append(of_changes, steps_of_terms(common_steps(features), pairs)[len(features) :])
    law, stream = NormalLaw.of(split.root, steps, len(features)), scheme.stream
    lows = np.zeros(len(split.ids), np.uint32)

    def how_many(generator: np.random.Generator, rows: int) -> Ints:
        return generator.binomial(round(split.count), 0.5, rows)

    def sums(chunk: range) -> Floats:
        n_flipped = stream.by_generator(chunk, how_many)
        normals = law.normals(normal_stream(stream), chunk) * _spread(split, n_flipped, split.count)
        out = law.sums(np.outer(split.mean, n_flipped), normals) + unflipped[:, np.newaxis]
        for batch in batches(chunk, 12 * (1 + len(lows)), 8):
            rows = slice(batch.start - chunk.start, batch.stop - chunk.start)
            out[:, rows] += split.terms[1:] @ stream.integers(batch, lows, lows + 2).astype(float).T
        return out[np.newaxis]

    return sums
