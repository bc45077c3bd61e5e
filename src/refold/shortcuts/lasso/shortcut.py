"""The lasso shortcut: one path of penalties for each split, and refits for what is in doubt."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.utils.validation import validate_data

from refold.data.containers import take
from refold.data.types import Array, Floats, Mask
from refold.engine.blas import one_blas_thread
from refold.models.adapter.many_fits import Failure, Refitter, fit_many, fresh_copy
from refold.models.adapter.predictor import Predictor
from refold.shortcuts.contract import Declined, Job, Shortcut
from refold.shortcuts.iterative import STOPS_SHORT
from refold.shortcuts.lasso.features import Features
from refold.shortcuts.lasso.grid import Penalties, PenaltyGrid
from refold.shortcuts.lasso.routes import QUICK_FIT, Findings, RowsRoute, SumsRoute
from refold.shortcuts.lasso.squares import is_tall

_FEWEST_FITS = 3  # since the check of the model's solver takes one


class LassoShortcut(Shortcut):
    """Held-out predictions at the optimum of each penalty, if the model's solver gets there."""

    def __init__(self, job: Job) -> None:
        self.job, self._grid = job, (grid := PenaltyGrid.of(job.candidates))
        if len(job.splits) * len(job.candidates) < _FEWEST_FITS:
            raise Declined("there are too few fits to share any work")
        features = Features(job, grid)
        by_sums = features.is_plain and grid.has_free_intercept and not grid.is_logistic
        by_sums = by_sums and is_tall(*features.columns.numeric.shape, grid)
        self._route = (SumsRoute if by_sums else RowsRoute)(job, grid, features)
        self.name = f"lasso shortcut ({self._route.name})"
        # Which candidates stop short is found on the first target, and holds for its shuffles.
        self._is_short: Mask | None = None

    def predict(self, targets: Array) -> Floats:
        job, classes = self.job, self._route.classes
        targets = np.asarray(targets, dtype=np.float64) if classes is None else targets
        shape = len(targets), len(job.candidates), len(job.splits.test_rows)
        out = np.empty(shape if classes is None else (*shape, len(classes)))
        with np.errstate(all="ignore"), one_blas_thread():
            findings = self._route.fill(targets, out)
            if self._is_short is None:
                self._is_short = self._stopping_short(findings, targets[0], out[0])
        firsts = out[:, :, job.splits.bounds[:-1]].reshape(*shape[:2], len(job.splits), -1)
        doubts = ~np.isfinite(firsts).all(axis=-1) | self._is_short[:, np.newaxis]
        self._last = replace(findings, witnesses={}), self._refit(doubts, targets, out)
        return out

    def predict_reference(self, candidate: int) -> Floats:
        (findings, refitted), reference = self._last, self.job.reference
        assert reference is not None and findings.of_reference is not None
        table = findings.of_reference(candidate)
        for place, split in enumerate(reference.splits.tolist() if refitted else ()):
            table[place] = refitted.get((candidate, split), table[place])
        return table

    def fitted(self, candidate: int) -> Any:
        job, grid, features = self.job, self._grid, self._route.features
        model = fresh_copy(job.candidates[candidate])
        is_bare = features.is_plain and type(model) is type(grid.model) and not grid.is_logistic
        is_optimal = self._is_short is not None and not self._is_short[candidate]
        if not (is_bare and is_optimal and model.alpha and job.data.y.ndim == 1):
            return super().fitted(candidate)
        n_rows, n_columns = features.columns.numeric.shape
        if n_rows * n_columns <= QUICK_FIT or job.is_single_precision:
            raise Declined("a real fit is quick, or has a precision of its own")
        (path,) = (each for each in grid.paths if candidate in each.members)
        leading_to = slice(path.members.tolist().index(candidate) + 1)
        grid = replace(grid, paths=[Penalties(*(each[leading_to] for each in path))])
        with np.errstate(all="ignore"), one_blas_thread():
            target = np.asarray(job.data.y, dtype=np.float64)[np.newaxis]
            problem = self._last[0].whole or self._route.problems(np.arange(n_rows), target)[0]
            fits = problem.fit(grid, asked=None)
        (found,) = fits.only(candidate).about(np.zeros(n_columns))
        if not np.isfinite(found).all():
            raise Declined("the coefficients may not be unique")
        validate_data(model, job.data.X, skip_check_array=True)
        model.intercept_, model.coef_, model.n_iter_, model.dual_gap_ = found[0], found[1:], 0, 0.0
        return model

    def _stopping_short(self, findings: Findings, target: Array, held_out: Floats) -> Mask:
        """The candidates that only refits can score. It declines if that is all of them."""

        def error(candidate: int) -> float:
            if self._grid.is_logistic:
                return np.inf
            errors = held_out[candidate] - target[self.job.splits.test_rows]
            return float(np.sqrt(np.mean(errors[np.isfinite(errors)] ** 2)))

        witnesses = [findings.witnesses[split] for split in sorted(findings.witnesses)]
        witness = min(witnesses, key=lambda each: each.fits.in_doubt.sum())
        if witness.fits.in_doubt.all():
            raise Declined("the optimum is not unique, or is out of reach")
        is_short = witness.stopping_short(error)
        if is_short.all():
            raise Declined(STOPS_SHORT)
        if count := np.count_nonzero(is_short & ~witness.fits.in_doubt):
            self.notes = (
                f"Refitted the {count:,} of {len(is_short):,} candidates with the weakest "
                f"penalties, where {STOPS_SHORT}. A smaller tol, a larger max_iter or scaled "
                "features may let it finish, and then the search is much faster.",
            )
        return is_short

    def _refit(self, doubts: Mask, targets: Array, out: Floats) -> dict[tuple[int, int], Floats]:
        """Refit the marked (target, candidate, split). Returns any reference rows' predictions."""
        if not doubts.any():
            return {}
        data, splits, classes = self.job.data, self.job.splits, self._route.classes
        items, given = np.argwhere(doubts).tolist(), list(map(self._route.as_given, targets))
        asked = {split: self._route.asked(split) for *_, split in items}
        refitters = [Refitter(candidate, seed=0) for candidate in self.job.candidates]

        def held_out(target: int, candidate: int, split: int) -> Floats:
            model = refitters[candidate].fit(replace(data, y=given[target]), splits.train(split))
            predictor, X = Predictor(model, classes), take(data.X, asked[split])
            return predictor.values(X) if classes is None else predictor.probabilities(X)

        def fit_one(item: int) -> Floats | Failure:
            return refitters[items[item][1]].attempt(held_out, *items[item])

        refits, of_reference = fit_many(fit_one, len(items), n_jobs=self.job.n_jobs), {}
        for (target, candidate, split), found in zip(items, refits, strict=True):
            if isinstance(found, Failure):
                raise Declined("a split cannot be fitted") from found.error
            size = splits.sizes[split]
            out[target, candidate, splits.span(split)] = found[:size]
            if target == 0 and len(found) > size:
                of_reference[candidate, split] = found[size:]
        return of_reference
