"""The lasso shortcut: one path of penalties for each split, and refits for what is in doubt."""

from dataclasses import replace
from typing import Any

import numpy as np

from refold.data.dataset import Dataset
from refold.data.types import Array, Floats, Mask
from refold.engine.blas import one_blas_thread
from refold.models.adapter.inputs import record_features
from refold.models.adapter.many_fits import fresh_copy
from refold.shortcuts.contract import Declined, Job, Shortcut, steps_of
from refold.shortcuts.iterative import STOPS_SHORT
from refold.shortcuts.lasso.convergence import QUICK_FIT, Screening
from refold.shortcuts.lasso.features import Features
from refold.shortcuts.lasso.grid import PenaltyGrid
from refold.shortcuts.lasso.routes import RowsRoute, SumsRoute
from refold.shortcuts.lasso.squares import is_tall
from refold.shortcuts.lasso.training import PathFits
from refold.shortcuts.refits import Refitted

_FEWEST_FITS = 3  # since the check of the model's solver takes one
# Solving exactly can take columns³ steps, and a refit a few passes of rows × columns.
_MANY_COLUMNS, _ROWS_PER_COLUMN = 250, 20


class LassoShortcut(Shortcut):
    """Held-out predictions at the optimum of each penalty, if the model's solver gets there."""

    checks_first_target = True

    def __init__(self, job: Job) -> None:
        self.job, self._grid = job, (grid := PenaltyGrid.of(job.candidates))
        if len(job.splits) * len(job.candidates) < _FEWEST_FITS:
            raise Declined("there are too few fits to share any work")
        features = Features(job, grid)
        if features.is_plain and len(job.candidates) == 1:
            n_rows, n_columns = features.columns.numeric.shape
            if _MANY_COLUMNS < n_columns < n_rows < _ROWS_PER_COLUMN * n_columns:
                raise Declined("it is faster for one penalty on so many columns")
        by_sums = features.is_plain and grid.has_free_intercept and not grid.is_logistic
        by_sums = by_sums and is_tall(job.splits.n_rows, len(features.columns.names), grid)
        self._route = (SumsRoute if by_sums else RowsRoute)(job, grid, features)
        self.name = f"lasso shortcut ({self._route.name})"

    def predict(self, targets: Array) -> Floats:
        job, classes = self.job, self._route.classes
        targets = np.asarray(targets, dtype=np.float64) if classes is None else targets
        shape = len(targets), len(job.candidates), len(job.splits.test_rows)
        out = np.empty(shape if classes is None else (*shape, len(classes)))
        with np.errstate(all="ignore"), one_blas_thread():
            findings = self._route.fill(targets, out)
        screening = self._route.screening
        assert screening is not None
        firsts = out[:, :, job.splits.bounds[:-1]].reshape(*shape[:2], len(job.splits), -1)
        doubts, refitted = ~np.isfinite(firsts).all(axis=-1), Refitted()
        if tried := list(screening.on_trial):
            self._hold_trials(screening, targets, out, refitted)
        doubts |= screening.is_short[:, np.newaxis]
        doubts[0, tried] = False  # those refits are made already
        self._refit(doubts, screening.is_short, targets, out, refitted)
        if screening.vouches_for_none:
            self.name = f"lasso shortcut (replayed, since {STOPS_SHORT})"
        self._last = findings, refitted
        self.notes, self.faults = screening.notes, refitted.faults
        return out

    def predict_reference(self, candidate: int) -> Floats:
        (findings, refitted), reference = self._last, self.job.reference
        assert reference is not None
        return refitted.amend(findings.of_reference(candidate), candidate, reference.splits)

    def fitted(self, candidate: int) -> Any:
        job, grid, features = self.job, self._grid, self._route.features
        screening = self._route.screening
        if not features.is_plain or job.is_single_precision or screening is None:
            return super().fitted(candidate)
        values, paths = features.columns.numeric, [p for p in grid.paths if candidate in p.members]
        whole = self._last[0].whole
        if values.size <= QUICK_FIT or screening.is_short[candidate] or not paths:
            if not screening.can_replay(candidate):
                raise Declined("a real fit is quick, or is not the optimum")
            with np.errstate(all="ignore"), one_blas_thread():
                problem = whole or self._route.whole_problem()
                replay = problem.finished(grid.models[candidate])
            fits, ending = problem.fits_of([replay.coefficients]), (replay.n_sweeps, *replay.gap)
            return _adopted(job.candidates[candidate], job.data, fits, None, ending)
        grid = replace(grid, paths=[paths[0].up_to(candidate)])
        with np.errstate(all="ignore"), one_blas_thread():
            fits = self._route.fit_all(grid, whole).only(candidate)
        if fits.in_doubt[0]:
            raise Declined("the coefficients may not be unique")
        return _adopted(job.candidates[candidate], job.data, fits, self._route.classes)

    def _refit(
        self, marks: Mask, are_slow: Mask, targets: Array, out: Floats, refitted: Refitted
    ) -> None:
        """Refit each marked (target, candidate, split), by replays for the slow candidates."""
        screening, reference = self._route.screening, self.job.reference
        assert screening is not None
        slow = np.flatnonzero(are_slow & marks.any(axis=(0, 2))).tolist()
        if chosen := list(filter(screening.can_replay, slow)):
            found = np.empty((len(marks), len(chosen), out.shape[2]))
            with np.errstate(all="ignore"), one_blas_thread():
                findings = self._route.replaying(chosen).fill(targets[: len(marks)], found)
            out[: len(marks), chosen], marks = found, marks.copy()
            marks[:, chosen] = False
            splits = reference.splits.tolist() if reference else []
            for place, candidate in enumerate(chosen if splits else ()):
                tables = zip(splits, findings.of_reference(place), strict=True)
                refitted.tables |= {(candidate, split): table for split, table in tables}
        self._route.refits.fill(marks, targets, out, refitted)

    def _hold_trials(
        self, screening: Screening, targets: Floats, out: Floats, refitted: Refitted
    ) -> None:
        """Refit the candidates that are on trial to the first target, and have them judged."""
        splits, weights, optima = self.job.splits, self.job.data.design.weights, out[0].copy()
        optima[screening.is_short] = np.nan  # these will have their refits' scores
        marks = np.zeros((1, len(optima), len(splits)), dtype=bool)
        marks[0, list(screening.on_trial)] = True
        self._refit(marks, marks[0, :, 0], targets, out, refitted)
        rows = splits.test_rows
        weights = np.ones(len(rows)) if weights is None else weights[rows]
        for candidate in list(screening.on_trial):
            screening.judge(candidate, out[0, candidate], optima, targets[0, rows], weights)


def _adopted(
    candidate: Any, data: Dataset, fits: PathFits, classes: Array | None, ending: tuple = (0, 0.0)
) -> Any:
    """A copy of the candidate with these coefficients.

    `ending` has a regressor's sweeps and duality gap: by default, as if it had started from them.
    """
    fitted, X = fresh_copy(candidate), data.X
    *scalers, model = steps_of(fitted)
    n_columns = len(fits.terms.gains) - 1
    shift, unit = np.zeros(n_columns), np.ones(n_columns)  # the model is given (X - shift) / unit
    for place, scaler in enumerate(scalers, start=1):
        # Only a later step needs all the rows.
        X = scaler.fit_transform(X) if place < len(scalers) else scaler.fit(X).transform(X[:1])
        shift = shift + unit * scaler.mean_ if scaler.with_mean else shift
        unit = unit * scaler.scale_ if scaler.with_std else unit
    record_features(model, X)
    (found,) = fits.about(shift)
    intercepts, slopes = found[:, 0], found[:, 1:] * unit
    if classes is None:
        model.intercept_, model.coef_ = intercepts[0], slopes[0]
        model.n_iter_, model.dual_gap_ = ending
    else:
        # saga's intercepts of several classes add up to 0.
        model.intercept_ = intercepts - intercepts.mean() * (len(intercepts) > 1)
        model.coef_, model.classes_, model.n_iter_ = slopes, classes, np.zeros(1, np.int32)
    return fitted
