"""Cross-products of each split's training rows, from about one pass over the data.

A split that trains on everything it does not test subtracts its test rows from the total. One
whose training rows extend the last split's adds the new rows to that split's sums.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from refold.data.types import Floats, Ints, Mask
from refold.engine.run import CHUNK_BYTES, run
from refold.shortcuts.common import KEPT_BYTES
from refold.shortcuts.contract import Job
from refold.shortcuts.linear.terms import Terms

_MOST_REUSED = 100  # sets of rows; with more, a pass of its own is the cheaper way to the total


class TrainingSums:
    """Sums of the working columns times themselves (if `squares`), and then times the targets.

    Each set of rows gives an array of (weightings, columns, [columns +] targets).
    """

    def __init__(
        self,
        job: Job,
        chosen: Ints,
        terms: Terms,
        targets: Floats,  # (rows, targets)
        weightings: Sequence[Floats | None],
        squares: bool,
    ) -> None:
        self.job, self.terms, self.targets = job, terms, targets
        self.weightings, self.squares = weightings, squares
        self.shape = len(weightings), terms.width, terms.width * squares + targets.shape[1]
        each = np.prod(self.shape) + len(job.candidates) * targets.shape[1] * terms.width
        each += job.splits.n_rows * (job.splits.training is not None)
        size = max(1, max(KEPT_BYTES, terms.values.nbytes) // (8 * int(each)))
        self._batches = np.split(chosen, range(size, len(chosen), size))
        row_sets, adds = self._row_sets(self._batches[0])
        sums = self._over(row_sets)
        self.total = self._total(row_sets, sums)
        self._first = self._accumulated(sums, adds)

    def predict(self, solve: Callable[[int, Floats], Floats], out: Floats) -> None:
        """Write held-out predictions. `solve(split, sums)` gives the columns' coefficients."""
        splits, per_row = self.job.splits, self.terms.width + out[..., 0].size
        for number, batch in enumerate(self._batches):
            sums = self._first
            if number:
                row_sets, adds = self._row_sets(batch)
                sums = self._accumulated(self._over(row_sets), adds)
            tasks = list(zip(batch.tolist(), sums, strict=True))
            pieces, places = [], []
            for split, solved in zip(batch, self._map(solve, tasks, 0), strict=True):
                start = splits.bounds[split]
                for rows in self._pieces(splits.test(split)):
                    pieces.append((solved, rows))
                    places.append(slice(start, start := start + len(rows)))
            cells = max((len(rows) for _, rows in pieces), default=0) * per_row
            for place, found in zip(
                places, self._map(self.terms.predict, pieces, cells), strict=True
            ):
                out[..., place] = found

    def _row_sets(self, batch: Ints) -> tuple[list[Ints], Mask]:
        """The rows to sum for each split, and whether they add to the last split's."""
        splits, adds = self.job.splits, np.zeros(len(batch), dtype=bool)
        if splits.training is None:
            return [splits.test(split) for split in batch], adds
        row_sets: list[Ints] = []
        last = np.zeros(splits.n_rows, dtype=int)
        for index, split in enumerate(batch):
            counts = np.bincount(splits.train(split), minlength=splits.n_rows)
            adds[index] = index > 0 and (counts >= last).all()
            new, last = counts - last if adds[index] else counts, counts
            rows = np.flatnonzero(new)
            row_sets.append(np.repeat(rows, new[rows]))
        return row_sets, adds

    def _total(self, row_sets: Sequence[Ints], sums: Floats) -> Floats:
        """The sums over all rows, reusing those of the leading sets that share no row."""
        left, reused = np.ones(self.job.splits.n_rows, dtype=bool), 0
        for rows in row_sets[:_MOST_REUSED]:
            if not (left[rows].all() and (np.diff(rows) > 0).all()):
                break
            left[rows], reused = False, reused + 1
        return sums[:reused].sum(axis=0) + self._over([np.flatnonzero(left)])[0]

    def _accumulated(self, sums: Floats, adds: Mask) -> Floats:
        if self.job.splits.training is None:
            return np.subtract(self.total, sums, out=sums)
        for index in np.flatnonzero(adds):
            sums[index] += sums[index - 1]
        return sums

    def _over(self, row_sets: Sequence[Ints]) -> Floats:
        owned = [(at, piece) for at, rows in enumerate(row_sets) for piece in self._pieces(rows)]
        cells = max((len(rows) for _, rows in owned), default=0) * (self.shape[1] + self.shape[2])
        found = self._map(self._of, [(rows,) for _, rows in owned], cells)
        out = np.zeros((len(row_sets), *self.shape))
        for (owner, _), sums in zip(owned, found, strict=True):
            out[owner] += sums
        return out

    def _of(self, rows: Ints) -> Floats:
        out, n_targets = np.zeros(self.shape), self.targets.shape[1]
        for span, block in self.terms.blocks(rows):
            y = self.targets.take(rows[span], axis=0)
            for sums, weights in zip(out, self.weightings, strict=True):
                left, right = block, y
                if weights is not None:
                    roots = np.sqrt(weights[rows[span], np.newaxis])
                    left, right = block * roots, y * roots
                sums[:, -n_targets:] += np.dot(left.T, right)
                if self.squares:
                    sums[:, :-n_targets] += np.dot(left.T, left)
        return out

    def _pieces(self, rows: Ints) -> list[Ints]:
        """Parts small enough for the threads to share evenly."""
        size = self.terms.block_rows * (8 if self.terms.width < 256 else 1)
        return [rows[start : start + size] for start in range(0, len(rows), size)]

    def _map(
        self, function: Callable[..., Floats], items: Sequence[Any], cells: int
    ) -> Iterator[Floats]:
        """Rows stream through in blocks, so `cells` sizes a chunk's time more than its memory."""
        work = max(64 * int(np.prod(self.shape)), min(8 * cells, CHUNK_BYTES))
        task = partial(_apply, function, items)
        for chunk in run(task, len(items), compiled=True, n_jobs=self.job.n_jobs, item_bytes=work):
            yield from chunk


def _apply(function: Callable[..., Floats], items: Sequence[Any], chunk: range) -> list[Floats]:
    with np.errstate(all="ignore"):  # NaN marks what is in doubt
        return [function(*items[index]) for index in chunk]
