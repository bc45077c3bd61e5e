"""Held-out residuals of small test sets S, as (I - H_SS)⁻¹ e_S from the fit on all rows."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from refold.data.types import Floats, Ints
from refold.engine.run import run
from refold.shortcuts.common import Memo
from refold.shortcuts.contract import Job
from refold.shortcuts.linear.families import Family
from refold.shortcuts.linear.inverse import Inverse


class Leverages:
    def __init__(self, job: Job, chosen: Ints) -> None:
        self.job = job
        sizes = job.splits.sizes[chosen]
        # For each size of test set, where each set starts among the held-out predictions.
        self._starts = {
            int(size): job.splits.bounds[chosen[sizes == size]]
            for size in np.flatnonzero(np.bincount(sizes))
        }
        self._inverses = Memo(8 * len(job.candidates) * (sizes @ sizes))

    def fill(
        self,
        families: Sequence[Family],
        whole: Sequence[Inverse],
        coefficients: Floats,
        targets: Floats,
        out: Floats,
    ) -> None:
        """`whole` and `coefficients` are the families' inverses and fits on all rows."""
        width = coefficients.shape[-1]
        for size, starts in self._starts.items():
            work = 8 * size * (12 * width + 4 * out[..., 0].size + 4 * size * out.shape[1])
            task = partial(self._predict, families, whole, coefficients, targets, size)
            n_jobs = self.job.n_jobs
            for places, found in run(
                task, len(starts), compiled=True, n_jobs=n_jobs, item_bytes=work
            ):
                if places[-1] - places[0] == len(places) - 1:  # a slice is much faster
                    out[..., places[0] : places[-1] + 1] = found
                else:
                    out[..., places] = found

    def _predict(
        self,
        families: Sequence[Family],
        whole: Sequence[Inverse],
        coefficients: Floats,
        targets: Floats,
        size: int,
        chunk: range,
    ) -> tuple[Ints, Floats]:
        places = (self._starts[size][chunk.start : chunk.stop, None] + np.arange(size)).ravel()
        rows = self.job.splits.test_rows[places]
        block, y = families[0].terms.block(rows), targets.take(rows, axis=0).T[:, np.newaxis]
        key = (size, chunk, len(coefficients))
        inverses = self._inverses.get(key, self._invert, families, whole, block, rows, size)
        fitted = coefficients.reshape(-1, block.shape[1]) @ block.T
        residuals = y - fitted.reshape(*coefficients.shape[:2], -1)
        residuals = residuals.reshape(*coefficients.shape[:2], -1, size)
        held_out = np.einsum("csij,tcsj->tcsi", inverses, residuals)
        return places, y - held_out.reshape(*coefficients.shape[:2], -1)

    def _invert(
        self,
        families: Sequence[Family],
        whole: Sequence[Inverse],
        block: Floats,
        rows: Ints,
        size: int,
    ) -> Floats:
        """(I - H_SS)⁻¹ for each candidate and set; NaN where it would magnify errors too much."""
        weights = self.job.data.design.weights
        out = np.empty((len(self.job.candidates), len(rows) // size, size, size))
        for family, inverse in zip(families, whole, strict=True):
            hat = inverse.blocks((block @ inverse.axes).reshape(out.shape[1], size, -1))
            if weights is not None:
                hat *= weights[rows].reshape(-1, 1, size)
            inverses = _inverses(np.eye(size) - hat)
            growth = np.abs(np.einsum("csii->cs", inverses) - (size - 1))
            inverses[~(growth < inverse.slack[:, np.newaxis])] = np.nan
            out[family.members] = inverses
        return out


def _inverses(matrices: Floats) -> Floats:
    """Singular matrices give huge or undefined inverses, and no error."""
    if matrices.shape[-1] == 1:
        with np.errstate(divide="ignore"):
            return 1 / matrices
    try:
        return np.linalg.inv(matrices)
    except np.linalg.LinAlgError:
        matrices[np.linalg.slogdet(matrices)[0] == 0] = np.nan
        return np.linalg.inv(matrices)
