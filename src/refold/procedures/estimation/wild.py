"""The draws of the wild test, for the outputs of a least-squares fit. No draw touches the rows."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from refold.data.types import Array, Floats
from refold.engine.run import run
from refold.inference.variance import effective_count
from refold.inference.wild import DrawnWildTest, NoisyFew, NormalWildTest, WildTest
from refold.models.coefficients.restricted import RestrictedScores
from refold.schemes.bootstrap import Wild

# From this many effective units, the law of a draw's t is Student's to within terms in 1 / units:
# its critical value is within 0.5% of the normal's, where 9,999 draws would be off by 1%.
_NORMAL_FROM = 300
_CHUNK = 1024  # draws, whose scores then stay in the cache if there are few units
_PAIRS = (0, 0, 1), (0, 1, 2), (1, 1, 1)  # which two of a line's terms make each of its square's


def wild_tests(
    outputs: Sequence[tuple[RestrictedScores, float]], scheme: Wild, count: int, n_jobs: int | None
) -> list[WildTest]:
    """The test of each output, which is given by its scores and its null value.

    If there are no more patterns of multipliers than `count`, each is taken once.
    """
    is_normal = [min(map(effective_count, it.parts**2)) >= _NORMAL_FROM for it, _ in outputs]
    to_draw = [
        _excess(it) for (it, _), normal in zip(outputs, is_normal, strict=True) if not normal
    ]
    scheme = replace(scheme, is_exhaustive=scheme.n_patterns <= count)
    count = int(min(count, scheme.n_patterns))

    def task(chunk: range) -> list[Floats]:
        multipliers = np.ascontiguousarray(scheme.multipliers(chunk).T, np.float32)
        return [excess(multipliers) for excess in to_draw]

    chunking: dict[str, Any] = {"item_bytes": 40 * scheme.units.count, "max_chunk": _CHUNK}
    chunks = run(task, count, compiled=True, n_jobs=n_jobs, **chunking) if to_draw else ()
    drawn = map(np.hstack, zip(*chunks, strict=True))
    tests: list[WildTest] = []
    for (scores, null), normal in zip(outputs, is_normal, strict=True):
        noisy_few = NoisyFew(*scores.noisy_few) if scores.noisy_few else None
        shared = scores.error, null, effective_count(scores.parts[1]), noisy_few
        if normal:
            tests.append(NormalWildTest(*shared, *_moments(scores)))
        else:
            tests.append(DrawnWildTest(*shared, next(drawn), scheme.is_exhaustive))
    return tests


def _excess(found: RestrictedScores) -> Callable[[Array], Floats]:
    """The function from multipliers, as (units, draws), to `DrawnWildTest.excess`."""
    parts, (count, width) = found.parts.astype(np.float32), found.fitted.shape
    lines = list(zip(found.parts, found.scores, strict=True))
    residual_scores: Callable[[Array], Any]
    if count <= min(4 * width + 50, 500):  # then one square matrix is quicker than two factors
        square = np.array([np.diag(part) - found.fitted @ of.T for part, of in lines], np.float32)
        residual_scores = square.__matmul__
    else:
        fitted = found.fitted.astype(np.float32)
        factors = [(a[:, np.newaxis].astype(np.float32), b.T.astype(np.float32)) for a, b in lines]

        def residual_scores(multipliers: Array) -> Any:
            return [part * multipliers - fitted @ (of @ multipliers) for part, of in factors]

    def excess(multipliers: Array) -> Floats:
        scores = residual_scores(multipliers)
        variances = [times * np.einsum("ij,ij->j", scores[i], scores[j]) for i, j, times in _PAIRS]
        numerators = (parts @ multipliers).astype(np.float64)
        return DrawnWildTest.excess_of(numerators, np.array(variances, np.float64))

    return excess


def _moments(found: RestrictedScores) -> tuple[Floats, Floats]:
    """Over all draws, the variance of the numerator, and the mean of the estimated variance."""
    parts, scores, fitted = found.parts, found.scores, found.fitted
    feedback, gram = [(fitted * each).sum(axis=1) for each in scores], fitted.T @ fitted
    spread = np.array([times * parts[i] @ parts[j] for i, j, times in _PAIRS])
    lost = [
        times * (parts[i] @ feedback[j] + parts[j] @ feedback[i])
        - times * (gram * (scores[i].T @ scores[j])).sum()
        for i, j, times in _PAIRS
    ]
    return spread, spread - lost
