"""What the tall and the wide route share: the grids' inverses on all rows, and leverages.

The held-out residuals of a test set S are (I - H_SS)⁻¹ e_S, from the fit on all rows. The fit
without S is the fit on all rows, once the targets of S are replaced by their held-out predictions.
"""

from collections.abc import Callable, Sequence
from functools import cached_property, partial

import numpy as np

from refold.data.types import Array, Floats, Ints
from refold.engine.run import map_in_parts
from refold.shortcuts.contract import Job, Memo
from refold.shortcuts.linear.alpha_grid import AlphaGrid
from refold.shortcuts.linear.inverse import Inverse

# For some sets of m rows: their residuals (targets, candidates, sets × m), and a function for the
# blocks (I - H_SS)⁻¹, which are (candidates, sets, m, m) and do not depend on y.
Equations = tuple[Floats, Callable[[], Floats]]
System = Callable[[Ints], Equations]  # from the sets' rows, (sets, m)


class Route:
    """The base of `TallRoute` and `WideRoute`. Leverages serve the `chosen` splits."""

    def __init__(self, job: Job, grids: list[AlphaGrid], chosen: Ints) -> None:
        self.job, self.grids, self.working = job, grids, grids[0].working
        self.whole: list[Inverse] = []  # for each grid, on all rows, once it has been needed
        self._order = np.concatenate([grid.members for grid in grids]).argsort()
        self._chosen, sizes = chosen, job.splits.sizes[as_slice(chosen)]
        self._blocks = Memo(8 * len(job.candidates) * int(sizes @ sizes))

    @cached_property
    def _starts(self) -> dict[int, Ints]:
        """Where the test sets of each size start, since those are taken together."""
        sizes, starts = self.job.splits.sizes[self._chosen], self.job.splits.bounds[self._chosen]
        return {m: starts[sizes == m] for m in np.bincount(sizes).nonzero()[0].tolist()}

    def by_candidate(self, parts: Sequence[Floats], axis: int = 0) -> Floats:
        """Join an array for each grid along its axis of alphas, in the order of the candidates."""
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis).take(self._order, axis)

    def _on_all_rows(self, candidate: int) -> tuple[Floats, Floats]:
        """The axes and the gains of one candidate's inverse on all rows."""
        place = self._order[candidate]
        for inverse in self.whole:
            if place < len(inverse.gains):
                break
            place -= len(inverse.gains)
        return inverse.axes, inverse.gains[place]

    def _held_out(self, chosen: Ints, held_out: Floats) -> tuple[Ints, Floats, Ints]:
        """These splits' test rows, their errors by the `held_out` predictions, and their starts."""
        splits = self.job.splits
        places, sizes = splits.places(chosen), splits.sizes[chosen]
        rows = splits.test_rows[places]
        return rows, self.job.data.y[rows] - held_out[places], sizes.cumsum() - sizes

    def _solve(self, inverses: Sequence[Inverse], sides: Floats) -> Floats:
        """The solutions, as (targets, candidates, size), for right-hand sides (size, targets)."""
        return self.by_candidate([inverse.solve(sides) for inverse in inverses], axis=1)

    def _by_leverages(self, system: System, width: int, targets: Floats, out: Floats) -> None:
        """Write the predictions into `out`. `width` is the length of a row in the system."""
        for size, starts in self._starts.items():
            work = 32 * size * (3 * width + out[..., 0].size + size * out.shape[1])
            task = partial(self._of_sets, system, targets, size, out)
            map_in_parts(task, len(starts), work)

    def _of_sets(self, system: System, y: Floats, size: int, out: Floats, part: slice) -> None:
        """Write the predictions of some test sets of one size."""
        places = self._starts[size][part, np.newaxis] + np.arange(size)
        rows = self.job.splits.test_rows[places]
        residuals, invert = system(rows)
        inverses = self._blocks.get_or_make((size, part.start, part.stop), invert)
        by_set = residuals.reshape(*residuals.shape[:2], *rows.shape)
        held_out = np.einsum("csij,tcsj->tcsi", inverses, by_set).reshape(residuals.shape)
        truth = y.take(rows.ravel(), axis=0).T[:, np.newaxis]
        out[..., as_slice(places.ravel())] = np.subtract(truth, held_out, out=held_out)


def as_slice(positions: Ints) -> Ints | slice:
    """Rising positions as a slice if they have no gap, since that is much faster."""
    has_no_gap = len(positions) and positions[-1] - positions[0] == len(positions) - 1
    return slice(positions[0], positions[-1] + 1) if has_no_gap else positions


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
