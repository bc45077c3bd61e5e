"""Whether a fit's rows determine one optimum.

A gradient of 0 does not show that. It is also 0 along a coefficient that none of the fit's rows
bears on, and all but 0 far along one that separates them. The likelihood is then flat.
"""

from typing import Any

import numpy as np

from refold.data.types import Floats, Mask
from refold.engine.run import map_in_parts
from refold.shortcuts.glm.objective import Fits, Objective, Rows, hessians, map_rows
from refold.shortcuts.glm.stepping import Preconditioner, minimise

_COLLINEAR = 1e-10  # an eigenvalue of the columns' correlations
_FLAT = 1e-5  # a curvature, beside that of all the rows in a fit with no slopes
_ROWS_PER_COLUMN, _SAMPLED_SHARE = 12, 0.02
_NUDGE, _RETURNED = 0.1, 1e-5  # on the scale of the link


class Curvature:
    """The test of a batch of fits for flat directions.

    More rows only add curvature, so a sample of them is enough to pass most fits.
    """

    def __init__(self, objective: Objective, weights: Floats | None, y: Floats, start: Floats):
        rows = objective.rows
        weights = np.ones(len(rows)) if weights is None else weights
        as_curvatures, size = weights.reshape(1, 1, 1, -1), rows.shape[1] ** 2
        gram: Any = sum(
            map_rows(lambda at: hessians(rows[at], as_curvatures[..., at])[0], rows, size)
        )
        lengths = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1))
        sizes, axes = np.linalg.eigh(gram / np.outer(lengths, lengths))
        kept = sizes > _COLLINEAR
        self.objective, self.is_collinear = objective, not kept.all()
        whitening = axes[:, kept] / np.sqrt(sizes[kept]) / lengths[:, np.newaxis]
        self._rows = np.empty((len(rows), kept.sum()))

        def whiten(part: slice) -> Floats:
            whitened = np.matmul(rows[part], whitening, out=self._rows[part])
            return np.einsum("ij,ij->i", whitened, whitened)

        # Rows are sampled by their leverage, so that a rare level is among them.
        leverages = np.concatenate(map_in_parts(whiten, len(rows), 4 * rows[0].nbytes)) * weights
        rate = max(_ROWS_PER_COLUMN, _SAMPLED_SHARE * len(rows) / max(kept.sum(), 1))
        sample = np.flatnonzero(np.diff((rate * leverages).cumsum() // 1, prepend=0))
        self._samples: list[tuple[Rows, Floats]] = [(slice(None), self._rows)]
        if 2 * len(sample) < len(rows):
            self._samples.insert(0, (sample, self._rows[sample]))
        plain = objective.curvatures(y[np.newaxis], objective.linear(start))
        self._usual = min(float(np.trace(plain[0]).mean()) / objective.n_outputs, 1)

    def is_curved(self, fits: Fits, points: Floats | None, asked: Mask) -> Mask:
        """Which `asked` fits are curved every way at their points. With no points, of full rank."""
        passed, left = np.zeros(len(asked), bool), asked.nonzero()[0]
        width = self.objective.n_outputs * self._rows.shape[1]
        for rows, whitened in self._samples:
            size = 1 + 2**19 // (width**2 + self.objective.n_outputs**2 * len(whitened))
            of_rows = fits.weights if isinstance(rows, slice) else fits.weights.take(rows, axis=1)
            for start in range(0, len(left), size):
                chosen = left[start : start + size]
                weights = of_rows.take(chosen, axis=0)[:, None, None]
                if points is not None:
                    linear = self.objective.linear(points.take(chosen, axis=1), rows)
                    curvatures = self.objective.curvatures(fits.y_of(chosen, rows), linear)
                    weights = curvatures * weights / self._usual
                passed[chosen] = _exceeds(hessians(whitened, weights), _FLAT)
            left = left[~passed[left]]
        return passed


def _exceeds(matrices: Floats, least: float) -> Mask:
    """Whether each matrix's eigenvalues all exceed a value. The matrices are overwritten."""
    matrices.reshape(len(matrices), -1)[:, :: matrices.shape[1] + 1] -= least
    try:
        return np.linalg.cholesky(matrices)[:, -1, -1] > 0  # which NaN is not
    except np.linalg.LinAlgError:
        return np.linalg.eigvalsh(np.nan_to_num(matrices))[:, 0] > 0


def drift(shared: Preconditioner, fits: Fits, optima: Floats, asked: Mask) -> Floats:
    """How far each asked fit ends from its optimum if it starts elsewhere, or NaN.

    This is the test beside fixed effects, whose Hessian is too large. A combination of
    coefficients is determined if its drift, on the scale of the link, is under 1.
    """
    objective = shared.objective
    nudge = _NUDGE * objective.unit * np.random.default_rng(0).uniform(0.5, 1, objective.size)
    spreads = np.sqrt(np.square(objective.rows).mean(axis=0) * objective.n_dense)
    nudge[: objective.n_dense] /= np.where(spreads > 0, spreads, 1)
    start = optima + nudge[:, np.newaxis]
    again, is_reached = minimise(shared, fits, start, _RETURNED / 100, np.flatnonzero(asked))
    return np.where(is_reached, (again - optima) / (_RETURNED * objective.unit), np.nan)
