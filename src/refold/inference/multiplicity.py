"""Allowing for the number of outputs: simultaneous intervals, and adjusted p-values.

Replicates show how often some output is extreme, given how often each one is. From that follows
the level at which each output's usual interval makes them all hold together. This is max-T on
each output's own scale (Beran, 1988), so it keeps whatever an interval does for a small sample.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np

from refold.data.types import Floats, Ints
from refold.engine.run import map_in_parts
from refold.inference.inversion import n_sides
from refold.inference.pvalues import benjamini_hochberg, holm
from refold.inference.textbook import t_ratios

# Chances are tabulated as log(-log(1 - p)), on which k independent outputs add log(k).
_GRID = np.linspace(-45, 3.5, 1000)
# The overlap of the outputs' extremes is measured on at least this many, so to about 1 / √50.
_FEWEST_EXTREMES = 50
# No replicate shows the overlap in a rarer tail than that. It shrinks with the tail, and is taken
# to be gone in one this many times rarer, which errs towards Šidák's wider intervals.
_FADES_OVER = 100
_NORMAL_DRAWS = 9999
_RIDGE = 1e-12  # of a variance, for each output: far above the rounding in their covariances
HELD_VALUES, SORTING_BYTES = 2**22, 64  # replicates at a time, and the work of each


class Unscaled(NamedTuple):
    """Replicates that count by their `t_ratios`, which are left for the threads to work out."""

    estimate: float
    replicates: Floats
    errors: Floats


Output = Floats | Unscaled


@dataclass(frozen=True, eq=False)
class Family:
    """How the chance that any output misses follows from the chance that each one does."""

    _any: Floats  # at each chance in `_GRID`, on the same scale
    _each: dict[float, float] = field(default_factory=dict)  # since every output asks

    @classmethod
    def of(cls, blocks: Iterable[Iterable[Output]], alternative: str = "two-sided") -> "Family":
        """The family with these replicates: in each block, an array for each output.

        The outputs of a block share their draws. Different blocks count as independent, which
        errs on the wide side if they are not (Šidák, 1967).
        """
        count = sum(_effective_count(block, alternative) for block in blocks)
        scaled = _GRID + np.log(np.maximum(count, 1))
        return cls(np.minimum.accumulate(scaled[::-1])[::-1])

    def each(self, miss: float) -> float:
        """How often each interval may miss, for any of them to miss this often."""
        if miss not in self._each:
            self._each[miss] = float(_as_chance(np.interp(_on_grid(miss), self._any, _GRID)))
        return self._each[miss]

    def adjusted(self, pvalues: Floats) -> Floats:
        """For each p-value, the chance that some output has one as small if no null is false."""
        return np.maximum(_as_chance(np.interp(_on_grid(pvalues), _GRID, self._any)), pvalues)


def _on_grid(chance: Floats | float) -> Floats:
    with np.errstate(divide="ignore"):
        return np.log(-np.log1p(-np.asarray(chance)))


def _as_chance(scaled: Floats) -> Floats:
    return -np.expm1(-np.exp(scaled))


def _effective_count(block: Iterable[Output], alternative: str) -> Floats:
    """At each chance in `_GRID`, how many independent outputs would miss as often as these."""
    n_outputs, depths = 0, np.zeros(0, int)
    numbered = enumerate(block)
    for first in numbered:
        length = len(getattr(first[1], "replicates", first[1]))
        some, work = [first, *islice(numbered, HELD_VALUES // length)], SORTING_BYTES * length
        for found, count in map_in_parts(partial(_least, some, alternative), len(some), work):
            if count:
                depths = np.minimum(depths, found) if n_outputs else found
                n_outputs += count
    sides, count = n_sides(alternative), len(depths)
    least = math.ceil(_FEWEST_EXTREMES / (sides * max(n_outputs, 1)))
    cuts = np.arange(least, (count - 1) // sides)
    if n_outputs < 2 or not len(cuts):
        return np.full(len(_GRID), float(n_outputs))
    of_each, of_any = _on_grid(sides * cuts / count), np.sort(depths).searchsorted(cuts) / count
    logs = np.clip(_on_grid(of_any) - of_each, 0, math.log(n_outputs))
    knots = np.append(of_each[0] - math.log(_FADES_OVER), of_each)
    return np.exp(np.interp(_GRID, knots, np.append(math.log(n_outputs), logs)))


def _least(outputs: list[tuple[int, Output]], alternative: str, part: slice) -> tuple[Ints, int]:
    """For each replicate, the fewest that are more extreme in any of these numbered outputs.

    Ties fall at random, and NaN in the middle. The number of outputs with any value comes second.
    """
    numbers, arrays = zip(*outputs[part], strict=True)
    table = np.array([t_ratios(*each) if isinstance(each, Unscaled) else each for each in arrays])
    ordered, order, count = np.sort(table), np.argsort(table), table.shape[1]
    is_defined = ~np.isnan(ordered[:, 0])
    for row in np.flatnonzero(is_defined & ~(ordered[:, 1:] > ordered[:, :-1]).all(axis=1)):
        values = np.where(np.isnan(table[row]), np.nanmedian(table[row]), table[row])
        shuffled = np.random.default_rng(numbers[row]).permutation(count)
        order[row] = shuffled[np.argsort(values[shuffled])]
    below, above = np.arange(count), np.arange(count)[::-1]
    depths = {"greater": above, "less": below}.get(alternative, np.minimum(below, above))
    found = np.empty((is_defined.sum(), count), np.int32)
    np.put_along_axis(found, order[is_defined], depths, axis=1)
    return found.min(axis=0, initial=count), len(found)


def normal_pivots(influences: Sequence[Floats], seed: int) -> Floats:
    """Stand-ins for replicates, from each output's influences, as (outputs, draws).

    They depend on each other as the outputs' t statistics would if the influences were normal.
    Dividing by the length of the normal vector undoes the chance correlations of a few units.
    """
    generator, matrix = np.random.default_rng(seed), np.nan_to_num(influences)
    n_outputs, n_units = matrix.shape
    if n_outputs < n_units:  # a square factor of the same covariance saves draws
        matrix = _steady_factor(matrix)
    normals = generator.standard_normal((matrix.shape[1], _NORMAL_DRAWS))
    of_rest = 2 * generator.standard_gamma((n_units - len(normals)) / 2, _NORMAL_DRAWS)
    return matrix @ (normals / np.sqrt(np.square(normals).sum(axis=0) + of_rest))


def _steady_factor(matrix: Floats) -> Floats:
    """A square matrix whose rows are correlated as these are. They are scaled in place.

    Where a row is a combination of others, an exact factor would take a direction from rounding
    errors, and so give the same seed other draws. A trace of noise in each row settles it.
    """
    sizes = np.maximum(matrix.max(axis=1), -matrix.min(axis=1))
    matrix /= np.where(sizes > 0, sizes, 1.0)[:, np.newaxis]
    products = matrix @ matrix.T
    np.fill_diagonal(products, np.maximum(products.diagonal(), 1) * (1 + _RIDGE * len(products)))
    return np.asarray(np.linalg.cholesky(products), float)


def adjusted_pvalues(pvalues: Floats, adjust: str, family: Family | None = None) -> Floats:
    """The p-values after `adjust`, of which "maxT" needs the family. NaN stays, and is no test."""
    adjusted, is_test = pvalues.copy(), ~np.isnan(pvalues)
    method = family.adjusted if family else holm if adjust == "holm" else benjamini_hochberg
    adjusted[is_test] = method(pvalues[is_test])
    return adjusted
