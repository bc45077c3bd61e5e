"""Held-out residuals of test sets S, as (I - H_SS)⁻¹ e_S from the fit on all rows."""

from collections.abc import Callable
from functools import partial

import numpy as np

from refold.data.types import Array, Floats, Ints
from refold.engine.run import run
from refold.shortcuts.common import Memo
from refold.shortcuts.contract import Job

# From the rows of some sets (sets, m) to their residuals (targets, candidates, sets × m), and a
# function for the blocks (I - H_SS)⁻¹, which are (candidates, sets, m, m) and do not depend on y.
System = Callable[[Ints], tuple[Floats, Callable[[], Floats]]]


class Leverages:
    """Held-out predictions for the `chosen` splits, taking test sets of one size together."""

    def __init__(self, job: Job, chosen: Ints) -> None:
        self.job, sizes = job, job.splits.sizes[chosen]
        self._starts = {
            int(size): job.splits.bounds[chosen[sizes == size]]
            for size in np.flatnonzero(np.bincount(sizes))
        }
        self._inverses = Memo(8 * len(job.candidates) * int(sizes @ sizes))

    def fill(self, system: System, width: int, targets: Floats, out: Floats) -> None:
        """Write the predictions into `out`. `width` is the length of a row in the system."""
        for size, starts in self._starts.items():
            work = 32 * size * (3 * width + out[..., 0].size + size * out.shape[1])
            task = partial(self._predict, system, targets, size)
            chunks = run(task, len(starts), compiled=True, n_jobs=self.job.n_jobs, item_bytes=work)
            for places, found in chunks:
                is_run = places[-1] - places[0] == len(places) - 1  # a slice is much faster
                out[..., slice(places[0], places[-1] + 1) if is_run else places] = found

    def _predict(
        self, system: System, targets: Floats, size: int, chunk: range
    ) -> tuple[Ints, Floats]:
        places = self._starts[size][chunk.start : chunk.stop, np.newaxis] + np.arange(size)
        rows = self.job.splits.test_rows[places]
        residuals, invert = system(rows)
        inverses = self._inverses.get((size, chunk), invert)
        by_set = residuals.reshape(*residuals.shape[:2], *rows.shape)
        held_out = np.einsum("csij,tcsj->tcsi", inverses, by_set).reshape(residuals.shape)
        y = targets.take(rows.ravel(), axis=0).T[:, np.newaxis]
        return places.ravel(), np.subtract(y, held_out, out=held_out)


def inverses_of(matrices: Array) -> Array:
    """The inverse of each matrix. A singular one gives huge or undefined values, and no error."""
    if matrices.shape[-1] == 1:
        with np.errstate(divide="ignore"):
            return 1 / matrices
    try:
        return np.linalg.inv(matrices)
    except np.linalg.LinAlgError:
        matrices[np.linalg.slogdet(matrices)[0] == 0] = np.nan
        return np.linalg.inv(matrices)
