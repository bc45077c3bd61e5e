"""Which slopes run off beside fixed effects, by linear programs on the rows that may separate.

Newton's method shows that most rows stay put. So only the steps that leave those rows as they are
need be searched, and even with thousands of levels there are few of them.
"""

from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import Any

import numpy as np
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, milp
from scipy.sparse.csgraph import connected_components

from refold.data.labels import Labels
from refold.data.types import Floats, Mask
from refold.models.glm.absorb import FixedEffects
from refold.models.glm.matrix import ModelMatrix

_ROUNDING = 1e-8  # of a row's move, beside the largest that the step gives
_GAIN = 1e-6  # ten times what the solver lets a constraint be broken by
_RANDOM_STEPS = 20
_MOST_SIGNS = 50  # slopes; each sign costs two programs, and past these few slopes have one


def runaway_signs(problem: ModelMatrix, is_staying: Mask, steps: Floats) -> Floats | None:
    """Each slope's `GLMFit.divergence`, or None if the likelihood has a maximum.

    The columns of `steps` span the steps of the slopes that the effects can hide from the staying
    rows.
    """
    effects, is_suspect = problem.effects, ~is_staying
    absorber = FixedEffects(effects, is_staying.astype(float))
    columns = (problem.matrix - problem.matrix[0]) @ steps
    if len(effects) > 2:  # these can cancel in ways that no two do, which random steps bring out
        draw = np.random.default_rng(0).normal
        drawn = sum(draw(size=(each.n_levels, _RANDOM_STEPS))[each.codes] for each in effects)
        columns, steps = np.c_[columns, drawn], np.pad(steps, [(0, 0), (0, _RANDOM_STEPS)])
    sizes = np.abs(columns).max(axis=0, initial=1e-300)
    columns, steps = absorber.remove(columns / sizes)[is_suspect], steps / sizes
    columns[np.abs(columns) < _ROUNDING] = 0
    sizes = np.abs(columns).max(axis=0, initial=0)
    sizes[sizes == 0] = 1
    blocks = [sparse.csr_array(columns / sizes), *_free_effects(effects, is_staying)]
    signs = np.where(problem.response[is_suspect] > 0, 1.0, -1.0)
    gains = sparse.hstack(blocks, format="csr").multiply(signs[:, np.newaxis]).tocsr()
    gains = gains[:, np.flatnonzero(np.r_[sizes, abs(gains).sum(axis=0)[len(sizes) :]])]
    harms_none = LinearConstraint(gains.tocsc(), 0)

    def can_rise(direction: Floats) -> bool:
        """Whether a step that harms no row can raise this combination of its parts."""
        costs = -np.pad(direction, (0, gains.shape[1] - len(direction))) / np.abs(direction).max()
        found = milp(costs, constraints=harms_none, bounds=Bounds(-1, 1))
        return not found.success or found.fun < -_GAIN

    is_involved, is_certain = steps.any(axis=1), False
    divergence = np.where(is_involved, np.nan, 0)
    for slope in np.flatnonzero(is_involved) if is_involved.sum() <= _MOST_SIGNS else ():
        rises, falls = can_rise(steps[slope] / sizes), can_rise(-steps[slope] / sizes)
        divergence[slope] = np.nan if rises and falls else int(rises) - int(falls)
        is_certain |= rises or falls
    is_certain = is_certain or ((total := gains.sum(axis=0)).any() and can_rise(total))
    return divergence if is_certain else None


def _free_effects(effects: Sequence[Labels], is_staying: Mask) -> Iterator[Any]:
    """How the other rows move under the steps of the effects that no staying row sees.

    A level that has no such row is free. So is a set of levels that those rows connect, if one
    effect rises in it and another falls.
    """

    def indicators(codes: Any, count: int) -> Any:
        return sparse.eye_array(count, format="csr")[codes[~is_staying]]

    if len(effects) == 1:
        (labels,) = effects
        free = np.flatnonzero(np.bincount(labels.codes, is_staying) == 0)
        yield indicators(labels.codes, labels.n_levels)[:, free]
    for first, second in combinations(effects, 2):
        ends, size = (first.codes, second.codes + np.int64(first.n_levels)), first.n_levels
        size += second.n_levels
        links = np.ones(is_staying.sum()), (ends[0][is_staying], ends[1][is_staying])
        count, sets = connected_components(sparse.coo_array(links, shape=(size, size)))
        yield indicators(sets[ends[0]], count) - indicators(sets[ends[1]], count)
