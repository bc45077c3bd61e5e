"""Out-of-bag predictions and their error, tallied bag by bag."""

import numpy as np

from refold.data.dataset import Dataset
from refold.data.labels import Labels
from refold.data.types import Array, Floats, Ints, Mask
from refold.engine.streams import Stream
from refold.results.bagging import BaggingResult
from refold.schemes.scheme import Scheme
from refold.scoring.jackknife_plus import MOST_ROWS, Calibration
from refold.scoring.metrics import METRICS


class OutOfBag:
    """For each row, the sum of the outputs of the models that left it out."""

    def __init__(self, data: Dataset, labels: Labels | None, seed: int) -> None:
        n, weights = len(data.y), data.design.weights
        self._data, self._labels, self._seed = data, labels, seed
        self._metric = METRICS["mse" if labels is None else "error"]
        self._weights = np.ones(n) if weights is None else weights
        self._losses, self._curve = np.zeros(n), list[float]()
        self.target = data.y if labels is None else labels.codes
        self._sums = np.zeros((n, 1 if labels is None else labels.n_levels))
        self._counts = np.zeros(n, int)
        # A random sample of the rows calibrates the prediction intervals.
        self._sample = Stream(seed, "calibration").generator().permutation(n)[:MOST_ROWS].copy()
        self._sample_out: list[Mask] = []  # for each bag, which of the sample it left out

    def add(self, rows: Ints, outputs: Floats) -> None:
        """Count in one model's outputs for the rows that it left out, and extend the curve."""
        before = self._counts[self._sample]
        self._sums[rows] += outputs
        self._counts[rows] += 1
        self._sample_out.append(self._counts[self._sample] > before)
        self._losses[rows] = self._metric.row_losses(self.target[rows], self._predictions(rows))
        weight = np.sum(self._weights, where=self._counts > 0)
        self._curve.append((self._weights * self._losses).sum() / weight if weight else np.nan)

    def calibration(self) -> Calibration:
        covered, design = self._counts[self._sample] > 0, self._data.design
        rows = self._sample[covered]
        groups = design.crossed or design.groups  # of two kinds, the fewer limit what is known
        return Calibration(
            np.array(self._sample_out)[:, covered],
            np.subtract(self.target[rows], self._predictions(rows), dtype=float),
            None if groups is None else groups.codes[rows],
            None if design.weights is None else design.weights[rows],
            None if design.time is None else design.time.codes[rows],
        )

    def result(self, scheme: Scheme, is_forward: bool) -> BaggingResult:
        data, covered = self._data, np.flatnonzero(self._counts)
        kept = np.arange(data.n_given) if data.kept is None else data.kept
        predictions = self._predictions(covered)
        if self._labels is not None:
            predictions = self._labels.levels[predictions]
        notes, drawn = list(data.notes), scheme.units.noun
        if len(covered) < len(kept):
            which = "were forecast from earlier times" if is_forward else "were ever out of bag"
            notes.append(
                f"The error is over the {len(covered):,} of {len(kept):,} rows that {which}."
            )
        if scheme.block_length:
            drawn = f"blocks of {scheme.block_length:,} {drawn}"
        if data.design.crossed:
            drawn = "both kinds of groups"
        if data.design.strata:
            drawn += " within strata"
        return BaggingResult(
            metric=self._metric.name,
            oob_error=float(self._curve[-1]),
            n_estimators=len(self._curve),
            n_rows=len(kept),
            n_covered=len(covered),
            oob_curve=np.array(self._curve),
            oob_predictions=_placed(predictions, kept[covered], data.n_given),
            seed=self._seed,
            path=f"refitting on draws of {drawn}",
            notes=tuple(notes),
            _y=_placed(data.y, kept, data.n_given),
            _new_data="later times" if is_forward else scheme.units.noun,
            _extent=data.extent,
        )

    def _predictions(self, rows: Ints) -> Array:
        if self._labels is None:
            return self._sums[rows, 0] / self._counts[rows]
        return self._sums[rows].argmax(axis=1)


def _placed(values: Array, rows: Ints, count: int) -> Array:
    """The values at these rows, and NaN at the others."""
    if len(rows) == count:
        return values.copy()
    full = np.full(count, np.nan, float if values.dtype.kind in "iuf" else object)
    full[rows] = values
    return full
