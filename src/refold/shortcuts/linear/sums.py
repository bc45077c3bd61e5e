"""Cross-products of each split's training rows, from about one pass over the data.

A split that trains on everything it does not test subtracts its test rows from the total. One
whose training rows extend the last split's adds the new rows to that split's sums.
"""

import threading
from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import Any

import numpy as np

from refold.data.types import Floats, Ints, Mask
from refold.engine.blas import one_blas_thread
from refold.engine.run import map_in_parts
from refold.shortcuts.contract import KEPT_BYTES, Declined, Job, Memo
from refold.shortcuts.linear.working import WIDE, WorkingColumns

_CELLS_IN_A_CHUNK = 2**21  # enough work to be worth handing to a thread
_PIECES = 32  # of a long job's rows: 16 threads share them evenly, and each is worth handing over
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
    """Adds numbered parts into `out` in their order, whichever threads bring them and when.

    The first may be `out` itself.
    """

    def __init__(self, out: Floats) -> None:
        self.out, self._n_added, self._lock = out, 0, threading.Lock()
        self._waiting: dict[int, Floats] = {}

    def add(self, number: int, part: Floats) -> None:
        with self._lock:
            self._waiting[number] = part
            while self._n_added in self._waiting:
                if (part := self._waiting.pop(self._n_added)) is not self.out:
                    self.out += part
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
        per_split = prod(self.shape) + len(job.candidates) * targets.shape[1] * working.width
        per_split += job.splits.n_rows * (job.splits.training is not None)
        size = max(1, max(KEPT_BYTES, working.values.nbytes) // (8 * per_split))
        self._batches = [chosen[start : start + size] for start in range(0, len(chosen) or 1, size)]
        self._last_rows, self._last_sums = chosen[:0], np.zeros(self.shape)  # of the latest split
        self._leading = self._training_sums(self._batches[0])

    def of_leading(self, task: Callable[[int, Floats], Any], *others: Callable[[], Any]) -> list:
        """`task(split, sums)` for the first batch of splits, and then the results of `others`."""
        return self._of_batch(task, self._batches[0], self._leading, others)

    def predict(
        self, solve: Callable[[int, Floats], Floats], out: Floats, solved: Sequence[Floats] = ()
    ) -> "ReferenceFits":
        """Write held-out predictions. `solve(split, sums)` gives the columns' coefficients.

        Those of the first batch can be given as `solved`.
        """
        splits, per_row = self.job.splits, self.working.width + out[..., 0].size
        kept = ReferenceFits(self.job, out[..., 0].size * self.working.width)

        def write(fits: Sequence[Floats], at: int, _: int, places: range) -> None:
            span = slice(places.start, places.stop)
            out[..., span] = self.working.predict(fits[at], splits.test_rows[span])

        for number, batch in enumerate(self._batches):
            if number:
                fits: Sequence[Floats] = self._of_batch(solve, batch, self._training_sums(batch))
            else:
                fits = solved or self.of_leading(solve)
            kept.add(batch, fits)
            spans = [range(*splits.bounds[split : split + 2]) for split in batch]
            self._in_pieces(partial(write, fits), spans, per_row)
        return kept

    def _of_batch(self, task: Callable, batch: Ints, sums: Floats, others: Sequence = ()) -> list:
        calls = [partial(task, *each) for each in zip(batch.tolist(), sums, strict=True)]
        return self._map([*calls, *others])

    def _training_sums(self, batch: Ints) -> Floats:
        """The sums of each split in a batch. The first batch also sets `total`, of all the rows."""
        if not len(batch):
            self.total: Floats = self._sums_of_sets([np.arange(self.job.splits.n_rows)])[0]
            return np.empty((0, *self.shape))
        row_sets, adds = self._row_sets(batch)
        sums = self._sums_of_sets(row_sets)
        n_reused, are_tested = 0, self.job.splits.training is None
        if batch is self._batches[0]:
            n_reused, rest = self._disjoint(row_sets)
            self.total = self._sums_of_sets([rest])[0] if len(rest) else np.zeros(self.shape)

        def finish(part: slice) -> None:
            total, some = self.total[:, part], sums[:, :, part]
            total += some[:n_reused].sum(axis=0)
            if are_tested:
                np.subtract(total, some, out=some)

        with np.errstate(all="ignore"):
            map_in_parts(finish, self.working.width, 2 * sums[:, :, 0].nbytes)
        if are_tested:
            return sums
        for index in np.flatnonzero(adds):
            sums[index] += sums[index - 1] if index else self._last_sums
        self._last_sums = sums[-1].copy()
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

    def _disjoint(self, row_sets: Sequence[Ints]) -> tuple[int, Ints]:
        """How many of the leading sets share no row, and the rows that those leave."""
        left, reused = np.ones(self.job.splits.n_rows, dtype=bool), 0
        for rows in row_sets[:_MOST_REUSED]:
            if not (left[rows].all() and (np.diff(rows) > 0).all()):
                break
            left[rows], reused = False, reused + 1
        return reused, np.flatnonzero(left)

    def _sums_of_sets(self, row_sets: Sequence[Ints]) -> Floats:
        """The sums over each set of rows."""
        out = np.empty((len(row_sets), *self.shape))
        totals = [_OrderedSum(of_set) for of_set in out]

        def add(owner: int, number: int, rows: Ints) -> None:
            part = np.empty(self.shape) if number else totals[owner].out
            self._sum_rows(rows, part)
            totals[owner].add(number, part)

        self._in_pieces(add, row_sets, sum(self.shape[1:]))
        return out

    def _sum_rows(self, rows: Ints, out: Floats) -> None:
        all_y, n_targets = self.targets.take(rows, axis=0), self.targets.shape[1]
        out.fill(0)
        for span, block in self.working.blocks(rows):
            y = all_y[span]
            for sums, weights in zip(out, self.weightings, strict=True):
                left, right = block, y
                if weights is not None:
                    roots = np.sqrt(weights[rows[span], np.newaxis])
                    left, right = block * roots, y * roots
                sums[:, -n_targets:] += np.dot(left.T, right)
                # `matmul` holds the GIL if the result is small; `dot` while it clears a large one.
                if self.squares and span.start == 0 and self.working.width > WIDE:
                    np.matmul(left.T, left, out=sums[:, :-n_targets])
                elif self.squares:
                    sums[:, :-n_targets] += np.dot(left.T, left)

    def _in_pieces(self, task: Callable, sets: Sequence[Any], per_row: int) -> None:
        """`task(set, number within it, rows)` for even parts of the sets, of which each has one.

        It reads `per_row` values for each row, and may write into shared arrays.
        """
        least = 1024 if self.working.width > WIDE else 2 * self.working.block_rows
        size, calls, longest = min(max(sum(map(len, sets)) // _PIECES, least), 4 * least), [], 1
        for at, rows in enumerate(sets):
            count = max(len(rows) // size, 1)
            for number in range(count):
                piece = rows[len(rows) * number // count : len(rows) * (number + 1) // count]
                calls.append(partial(task, at, number, piece))
            longest = max(longest, len(rows) // count)
        self._map(calls, max_chunk=_CELLS_IN_A_CHUNK // (per_row * longest), local=True)

    def _map(self, calls: Sequence[Callable[[], Any]], **limits: Any) -> list:
        """The result of each call, made on threads."""

        def apply(index: int) -> Any:
            with np.errstate(all="ignore"):  # NaN marks what is in doubt
                return calls[index]()

        if len(calls) <= 1:
            with one_blas_thread():
                return list(map(apply, range(len(calls))))
        limits |= {"item_bytes": 64 * prod(self.shape), "data_bytes": self.working.values.nbytes}
        return list(self.job.on_threads(apply, len(calls), **limits))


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
