"""Cross-products of each split's training rows, from about one pass over the data.

A split that trains on everything it does not test subtracts its test rows from the total. One
whose training rows extend the last split's adds the new rows to that split's sums.
"""

import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from refold.data.types import Floats, Ints, Mask
from refold.engine.run import map_in_parts
from refold.shortcuts.contract import KEPT_BYTES, Declined, Job, Memo
from refold.shortcuts.linear.working import WorkingColumns

_CELLS_IN_A_CHUNK = 2**21  # enough work to be worth handing to a thread
_WIDE = 256  # columns; one block of so many is work enough for a thread
_MOST_REUSED = 100  # sets of rows; with more, a pass of its own is the cheaper way to the total


class ReferenceFits:
    """The coefficients of the job's reference splits, of which each has `size`, if they fit."""

    def __init__(self, job: Job, size: int) -> None:
        self._wanted = job.reference or ()
        count = len(job.reference.splits) if job.reference else 0
        self._fits = Memo(8 * count * size)

    def add(self, splits: Ints, fits: Sequence[Floats]) -> None:
        for split, fit in zip(splits.tolist(), fits, strict=True):
            if split in self._wanted:
                self._fits.get_or_make(split, np.asarray, fit)

    def of(self, splits: Ints, part: int | slice, target: int = 0) -> Floats:
        """For each of these splits, a part of its coefficients for one target."""
        if not self._fits:
            raise Declined("the splits' coefficients were too many to keep")
        return np.array([self._fits[split][target][part] for split in splits.tolist()])


class _OrderedSum:
    """Adds numbered parts into `out` in their order, whichever threads bring them and when."""

    def __init__(self, out: Floats) -> None:
        self._out, self._n_added, self._lock = out, 0, threading.Lock()
        self._waiting: dict[int, Floats] = {}

    def add(self, number: int, part: Floats) -> None:
        with self._lock:
            self._waiting[number] = part
            while self._n_added in self._waiting:
                self._out += self._waiting.pop(self._n_added)
                self._n_added += 1


class TrainingSums:
    """Sums of the working columns times themselves (if `squares`), and then times the targets.

    Each set of rows gives an array of (weightings, columns, [columns +] targets).
    """

    def __init__(
        self,
        job: Job,
        chosen: Ints,
        working: WorkingColumns,
        targets: Floats,  # (rows, targets)
        weightings: Sequence[Floats | None],
        squares: bool,
    ) -> None:
        self.job, self.working, self.targets = job, working, targets
        self.weightings, self.squares = weightings, squares
        self.shape = len(weightings), working.width, working.width * squares + targets.shape[1]
        # Splits are taken in batches, whose sums, coefficients and rows must fit in memory.
        per_split = np.prod(self.shape) + len(job.candidates) * targets.shape[1] * working.width
        per_split += job.splits.n_rows * (job.splits.training is not None)
        size = max(1, max(KEPT_BYTES, working.values.nbytes) // (8 * int(per_split)))
        self._batches = np.split(chosen, range(size, len(chosen), size))
        self._last_rows, self._last_sums = chosen[:0], np.zeros(self.shape)  # of the latest split
        self.leading = self._training_sums(self._batches[0])  # the first splits' sums

    def predict(self, solve: Callable[[int, Floats], Floats], out: Floats) -> "ReferenceFits":
        """Write held-out predictions. `solve(split, sums)` gives the columns' coefficients."""
        splits, per_row = self.job.splits, self.working.width + out[..., 0].size
        kept = ReferenceFits(self.job, out[..., 0].size * self.working.width)

        def write(fit: Floats, places: range) -> None:
            span = slice(places.start, places.stop)
            out[..., span] = self.working.predict(fit, splits.test_rows[span])

        for number, batch in enumerate(self._batches):
            sums = self._training_sums(batch) if number else self.leading
            fits = self._map(solve, list(zip(batch.tolist(), sums, strict=True)), 0)
            kept.add(batch, fits)
            places = self._pieces([range(*splits.bounds[split : split + 2]) for split in batch])
            self._map(write, [(fits[at], span) for at, _, span in places], per_row, local=True)
        return kept

    def _training_sums(self, batch: Ints) -> Floats:
        """The sums of each split in a batch. The first batch also sets `total`, of all the rows."""
        row_sets, adds = self._row_sets(batch)
        sums = self._sums_of_sets(row_sets)
        if batch is self._batches[0]:
            self.total: Floats = self._total(row_sets, sums)
        if self.job.splits.training is None:

            def subtract(part: slice) -> None:
                with np.errstate(all="ignore"):
                    np.subtract(self.total, sums[part], out=sums[part])

            map_in_parts(subtract, len(sums), self.job.n_jobs, self.total.nbytes)
            return sums
        for index in np.flatnonzero(adds):
            sums[index] += sums[index - 1] if index else self._last_sums
        self._last_sums = sums[-1].copy() if len(sums) else self._last_sums
        return sums

    def _row_sets(self, batch: Ints) -> tuple[list[Ints], Mask]:
        """The rows to sum for each split, and whether they add to the last split's."""
        splits, adds = self.job.splits, np.zeros(len(batch), dtype=bool)
        if splits.training is None:
            return [splits.test(split) for split in batch], adds
        row_sets: list[Ints] = []
        for index, split in enumerate(batch):
            rows, last = splits.train(split), self._last_rows
            new = _added(last, rows, splits.n_rows) if len(last) else None
            adds[index], self._last_rows = new is not None, rows
            row_sets.append(np.sort(rows) if new is None else new)
        return row_sets, adds

    def _total(self, row_sets: Sequence[Ints], sums: Floats) -> Floats:
        """The sums over all rows, reusing those of the leading sets that share no row."""
        left, reused = np.ones(self.job.splits.n_rows, dtype=bool), 0
        for rows in row_sets[:_MOST_REUSED]:
            if not (left[rows].all() and (np.diff(rows) > 0).all()):
                break
            left[rows], reused = False, reused + 1
        return sums[:reused].sum(axis=0) + self._sums_of_sets([np.flatnonzero(left)])[0]

    def _sums_of_sets(self, row_sets: Sequence[Ints]) -> Floats:
        """The sums over each set of rows."""
        out = np.zeros((len(row_sets), *self.shape))
        totals = [_OrderedSum(of_set) for of_set in out]

        def add(owner: int, number: int, rows: Ints) -> None:
            totals[owner].add(number, self._sums_of_rows(rows))

        self._map(add, self._pieces(row_sets), sum(self.shape[1:]), local=True)
        return out

    def _sums_of_rows(self, rows: Ints) -> Floats:
        out, n_targets = np.empty(self.shape), self.targets.shape[1]
        out.fill(0)  # `zeros` holds the GIL while it clears memory that was used before
        for span, block in self.working.blocks(rows):
            y = self.targets.take(rows[span], axis=0)
            for sums, weights in zip(out, self.weightings, strict=True):
                left, right = block, y
                if weights is not None:
                    roots = np.sqrt(weights[rows[span], np.newaxis])
                    left, right = block * roots, y * roots
                sums[:, -n_targets:] += np.dot(left.T, right)
                # `matmul` holds the GIL if the result is small; `dot` while it clears a large one.
                if self.squares and span.start == 0 and self.working.width > _WIDE:
                    np.matmul(left.T, left, out=sums[:, :-n_targets])
                elif self.squares:
                    sums[:, :-n_targets] += np.dot(left.T, left)
        return out

    def _pieces(self, sets: Sequence[Any]) -> list[tuple[int, int, Any]]:
        """Parts of the sets that threads can share evenly, as (set, number within it, part)."""
        size = self.working.block_rows * (8 if self.working.width < _WIDE else 1)
        cuts = [(at, cut) for at, rows in enumerate(sets) for cut in range(0, len(rows), size)]
        return [(at, cut // size, sets[at][cut : cut + size]) for at, cut in cuts]

    def _map(self, task: Callable, calls: list[Any], per_row: int, local: bool = False) -> list:
        """`task(..., rows)` for each call, on threads. It reads `per_row` values for each row."""

        def apply(index: int) -> Any:
            with np.errstate(all="ignore"):  # NaN marks what is in doubt
                return task(*calls[index])

        cells = per_row * max((len(call[-1]) for call in calls), default=0)
        work, most = 64 * int(np.prod(self.shape)), _CELLS_IN_A_CHUNK // max(cells, 1)
        limits = {"item_bytes": work, "max_chunk": most, "data_bytes": self.working.values.nbytes}
        return list(self.job.on_threads(apply, len(calls), local=local, **limits))


def _added(last: Ints, rows: Ints, n_rows: int) -> Ints | None:
    """The rows beyond the last ones, in order, unless some of those are gone."""
    # An expanding window is an ever longer view of one array, which saves reading its start again.
    if rows[: len(last)].__array_interface__ == last.__array_interface__:
        return np.sort(rows[len(last) :])
    if len(rows) <= len(last):
        return None
    new = np.bincount(rows, minlength=n_rows) - np.bincount(last, minlength=n_rows)
    if new.min() < 0:
        return None
    changed = np.flatnonzero(new)
    return np.repeat(changed, new[changed])
