"""The normal law of a remainder's sums, whose draws keep whole numbers and exact relations."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from refold.data.types import Floats, Ints
from refold.engine.compile import kernel
from refold.engine.streams import Stream
from refold.statistics.many_units.kernels import gram_schmidt

# A term is a combination of others if they leave less than this share of it. Rounding leaves 1e-16
# times the size of the data before it was centred, and single precision 3e-8.
DEPENDENT = 1e-11
# Given the earlier sums, one of whole numbers varies by a step or more, or else not at all. One
# that varies by less than this is nearly a fraction of another, and cannot be rounded alone.
_FEWEST_STEPS = 0.5
_NEARLY_WHOLE = 1e-3  # in steps: more than the error of a sum of a billion, and far less than 1/2


def triangular(root: Floats) -> tuple[Floats, Ints]:
    """The Cholesky factor of `root @ root.T`, and the rows at which its columns start.

    A row that is a combination of earlier ones starts none. The product is never formed, since that
    would lose half the digits by which two terms differ.
    """
    sizes = np.abs(root).max(axis=1, keepdims=True, initial=np.finfo(float).tiny)
    factor, pivots = np.zeros((len(root), len(root))), np.zeros(len(root), np.intp)
    rank = gram_schmidt(np.ascontiguousarray(root / sizes), DEPENDENT, factor, pivots)
    return factor[:, :rank] * sizes, pivots[:rank]


@dataclass(frozen=True, eq=False)
class NormalLaw:
    """A normal law of sums, whose covariance is `root @ root.T`."""

    root: Floats  # (sums, rank)
    steps: Floats  # what each sum must be a multiple of, or 0
    rounded: list[tuple[int, int]]  # the sums to round in turn, each with the column that it starts

    @classmethod
    def of(cls, root: Floats, steps: Floats, n_features: int) -> Self:
        """The law with this root of its covariance. Only the first sums, of features, are rounded.

        Those with the fewest steps come first, so that the larger can be whole multiples of them.
        """
        spreads = np.abs(np.hypot.reduce(root, axis=1, initial=0.0))
        is_whole = (steps > 0) & (np.arange(len(root)) < n_features)
        in_steps = np.divide(spreads, steps, out=np.full(len(root), np.inf), where=is_whole)
        order = np.argsort(np.float32(in_steps), kind="stable")  # equal ones stay in their order
        factor, pivots = triangular(root[order])
        factor = factor[np.argsort(order)]
        rounded = [
            (row, column)
            for column, row in enumerate(order[pivots].tolist())
            if is_whole[row] and factor[row, column] >= _FEWEST_STEPS * steps[row]
        ]
        return cls(factor, steps, rounded)

    def normals(self, stream: Stream, chunk: range) -> Floats:
        """The standard normal draws that `sums` takes, as (rank, replicates)."""
        # Box and Muller's. Single precision is ample, and NumPy's cosine is far faster in it.
        radii, angles = (
            each.uniforms(chunk, self.root.shape[1]).astype(np.float32)
            for each in (stream, stream.for_purpose(f"{stream.purpose}, angles"))
        )
        normals = np.sqrt(-2 * np.log(radii)) * np.cos(2 * np.pi * angles)
        return normals.T.astype(np.float64, order="C")

    def sums(self, means: Floats, normals: Floats) -> Floats:
        """The sums in each replicate, as (sums, replicates)."""
        sums = self.root @ normals
        sums += means
        if self.steps.any():
            rounded = np.array(self.rounded, np.int64).reshape(-1, 2)
            _round(sums, np.ascontiguousarray(self.root), self.steps, rounded)
        return sums


@kernel
def _round(sums: Floats, root: Floats, steps: Floats, rounded: Ints) -> None:
    """Make the `rounded` sums multiples of their steps, and then any others that nearly are."""
    change = np.empty(sums.shape[1])
    for row, column in rounded:
        values, step = sums[row], steps[row]
        for j in range(len(change)):
            change[j] = np.rint(values[j] / step) * step - values[j]
        # The others move with it, as the law says that they do, which keeps their relations.
        for moved in range(len(sums)):
            share, values = root[moved, column] / root[row, column], sums[moved]
            for j in range(len(change) if share else 0):
                values[j] += share * change[j]
    for row in range(len(sums)):
        values, step, n_apart = sums[row], steps[row], 0
        for j in range(len(values) if step else 0):
            n_apart += not abs(values[j] / step - np.rint(values[j] / step)) < _NEARLY_WHOLE
        for j in range(len(values) if step and not n_apart else 0):
            values[j] = np.rint(values[j] / step) * step


def steps_of_terms(of_features: Floats, pairs: Ints) -> Floats:
    """The steps of the features, and then of their products."""
    return np.concatenate([of_features, of_features[pairs[0]] * of_features[pairs[1]]])


def common_steps(features: Floats) -> Floats:
    """For each feature, the largest number of which all its values are multiples, or else 0."""
    return np.array([_common_step(np.ascontiguousarray(row)) for row in features])


@kernel
def _common_step(values: Floats) -> float:
    """Euclid's algorithm, which is exact on floats. Continuous data ends it within a few values."""
    step = 0.0
    for start in range(0, len(values), 512):
        part, inverse, n_missed = values[start : start + 512], 1 / step if step else 0.0, 0
        for j in range(len(part)):
            n_missed += np.rint(part[j] * inverse) * step != part[j]
        for j in range(len(part) if n_missed else 0):
            other = abs(part[j])
            largest = max(other, step)
            while other:
                step, other = other, step % other
            if step < largest * 2.0**-40:
                return 0.0
    return step
