"""The linear shortcut: algebra wherever it is sure of the answer, and refits for the rest."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.linear_model import LinearRegression, Ridge

from refold.data.containers import take
from refold.data.labels import Labels
from refold.data.messages import numbered, row_numbers
from refold.data.types import Array, Floats, Ints, Mask
from refold.engine.blas import one_blas_thread
from refold.engine.run import map_in_parts
from refold.models.adapter.inputs import record_features
from refold.models.adapter.many_fits import Failure, Refitter, fit_many, fresh_copy
from refold.models.columns import is_id
from refold.models.families import family_of
from refold.models.linear import has_many_levels, unseen_note
from refold.shortcuts.contract import Declined, Job, Shortcut
from refold.shortcuts.linear.alpha_grid import sort_into_grids
from refold.shortcuts.linear.inverse import MOST_INFLATION
from refold.shortcuts.linear.pipeline_steps import read_steps
from refold.shortcuts.linear.tall import TallRoute
from refold.shortcuts.linear.wide import WideRoute
from refold.shortcuts.linear.working import working_columns

_SINGLE_PRECISION_INFLATION = 1e3  # for each term; past it, float32 changes the model's answer
# For each row, cross-products take about levels² / 15 ns, and a refit of Linear about 300 ns.
_SQUARED_LEVELS_PER_FIT = 4500
_USE_LINEAR = "refold.Linear gives the exact fit."
_WHY_INEXACT = {
    LinearRegression: "LinearRegression may drop singular values below its tol on these features, "
    "and then does not give the least-squares fit",
    Ridge: "Ridge solves ill-conditioned equations on these features, and loses accuracy",
}


class LinearShortcut(Shortcut):
    """Held-out predictions of least squares and ridge, from a few factorisations."""

    keeps_every_target = True
    _when_singular = "The fit with the smallest coefficients was used."

    def __init__(self, job: Job) -> None:
        self.job = job
        if job.data.y.dtype.kind not in "biuf":
            raise Declined("the target is not numeric")
        self._steps, alphas = zip(*map(read_steps, job.candidates), strict=True)
        self._alphas = np.array(alphas)
        self._columns = job.columns(text=self._steps[0].products == "powers")
        if self._refits_are_faster():
            raise Declined("it is faster with so many levels", tuple(self._unseen_levels(job)[1]))
        with one_blas_thread():
            working = working_columns(self._columns, list(self._steps), job)
        route = WideRoute if working.width >= job.splits.n_rows else TallRoute
        self._route = route(job, sort_into_grids(working, self._steps, self._alphas))
        self._refitted: dict[tuple[int, int], Floats] = {}  # reference rows, by candidate and split
        self.name = f"linear shortcut ({self._route.name})"

    def _refits_are_faster(self) -> bool:
        """Whether text has so many levels that refitting wins, as Linear forms no indicators."""
        job, text = self.job, self._columns.text.values()
        n_levels, n_fits = [each.n_levels for each in text], len(job.splits) * len(job.candidates)
        is_slow = sum(n_levels) ** 2 > _SQUARED_LEVELS_PER_FIT * n_fits
        # A column that names the rows stays here, to be refused for all rows and not in a split.
        return is_slow and has_many_levels(len(job.data.y), n_levels) and not any(map(is_id, text))

    def predict(self, targets: Array) -> Floats:
        centred, offsets = self._centred(targets)
        out = np.empty((len(targets), len(self._steps), len(self.job.splits.test_rows)))
        with np.errstate(all="ignore"), one_blas_thread():
            self._route.fill(centred, out)
        inexact = self._inexact(too_many=np.ndarray.all)

        def shift(part: slice) -> bool:
            out[:, part] += offsets[:, np.newaxis, np.newaxis]
            return math.isfinite(out[0, part].sum())

        are_finite = map_in_parts(shift, out.shape[1], out[:, 0].nbytes)
        self._refit(self._in_doubt(out[0], all(are_finite), inexact), targets, out)
        self._first = targets[0], offsets[0]
        self._last = (out[0], offsets) if self.job.reference else None
        return out

    def predict_reference(self, candidate: int) -> Floats:
        reference = self.job.reference
        assert reference is not None and self._last is not None
        held_out, (offset, *_) = self._last
        with np.errstate(all="ignore"), one_blas_thread():
            table = self._route.of_reference(reference, candidate, held_out[candidate]) + offset
        for place, split in enumerate(reference.splits.tolist() if self._refitted else ()):
            table[place] = self._refitted.get((candidate, split), table[place])
        if not math.isfinite(table.sum()):
            raise Declined("some reference rows are in doubt")
        return table

    def predict_references(self, candidate: int) -> Floats:
        reference, route = self.job.reference, self._route
        if not (reference and self._last and isinstance(route, TallRoute)) or self._refitted:
            return super().predict_references(candidate)
        offsets = self._last[1]
        with np.errstate(all="ignore"), one_blas_thread():
            tables = route.of_references(reference, candidate, len(offsets))
        if not np.isfinite(tables.sum()):
            raise Declined("some reference rows are in doubt")
        return np.moveaxis(tables, 0, -1) + offsets

    def gcv_residuals(self) -> Floats:
        with np.errstate(all="ignore"):
            residuals = self._route.gcv_residuals(self._centred(self.job.data.y[np.newaxis])[0])
        self._inexact(too_many=np.ndarray.any)
        if not np.isfinite(residuals).all():
            raise Declined("the fit leaves no degrees of freedom that can be counted")
        return residuals

    def fitted(self, candidate: int) -> Any:
        model, working = fresh_copy(self.job.candidates[candidate]), self._route.working
        steps, has_basis = self._steps[candidate], family_of(model).has_basis
        is_plain = (has_basis or type(model) is Ridge) and steps.intercept and steps.degree > 0
        target, offset = self._first
        is_at_hand = is_plain and working.mixing is None and (target == self.job.data.y).all()
        fit = self._route.fit(candidate) if is_at_hand else None
        if fit is None or not np.isfinite(fit).all():
            return super().fitted(candidate)
        coefficients = fit[working.degrees <= steps.degree]
        coefficients[0] += offset
        record_features(model, self.job.data.X, self.job.data.cells)
        if has_basis:
            return model.adopt(working.basis.up_to(steps.degree), coefficients)
        reported = working.basis.reported(coefficients)
        model.intercept_, model.coef_, model.n_iter_ = reported[0], reported[1:], None
        model.solver_ = "cholesky" if model.solver == "auto" else model.solver
        return model

    def _centred(self, targets: Array) -> tuple[Floats, Floats]:
        """The targets as columns less their means, and those means."""
        targets = np.asarray(targets, dtype=np.float64)
        weights = self.job.data.design.weights
        totals = (targets if weights is None else targets * weights).sum(axis=1)
        offsets = totals / (targets.shape[1] if weights is None else weights.sum())
        if not self._steps[0].intercept:
            offsets[:] = 0
        return np.subtract(targets.T, offsets, order="C"), offsets

    def _inexact(self, too_many: Callable[[Mask], Any]) -> Mask:
        """The candidates that scikit-learn fits inexactly, so that only a refit gives its answer.

        It declines if `too_many` says so of them.
        """
        model, route = self._steps[0].model, self._route
        if model not in _WHY_INEXACT or not route.whole:
            return np.zeros(len(self._steps), dtype=bool)
        headroom = route.by_candidate([inverse.headroom for inverse in route.whole])
        inexact = ~(headroom >= 1)
        if too_many(inexact):
            raise Declined(_WHY_INEXACT[model], (f"{_WHY_INEXACT[model]}. {_USE_LINEAR}",))
        most = _SINGLE_PRECISION_INFLATION * route.working.width
        if not headroom.min() > MOST_INFLATION / most and self.job.is_single_precision:
            raise Declined("the features are float32 and ill-conditioned")
        return inexact

    def _labelled(self) -> list[tuple[str, Labels]]:
        """Each column of levels, with its name."""
        return [(self._columns.names[at], labels) for at, labels in self._columns.text.items()]

    def _unseen_levels(self, job: Job) -> tuple[Mask, list[str]]:
        """The splits whose training rows lack a level, and notes on those that they test."""
        unseen, notes = np.zeros(len(job.splits), dtype=bool), []
        for name, labels in self._labelled():
            lacking, levels = _untrained_levels(labels, job)
            unseen |= lacking
            if len(levels):
                notes.append(unseen_note(name, levels))
        return unseen, notes

    def _in_doubt(self, predictions: Floats, are_finite: bool, inexact: Mask) -> Mask:
        """Which (candidate, split) to refit. It also sets the notes that say why."""
        splits, (unseen, notes) = self.job.splits, self._unseen_levels(self.job)
        if are_finite and not (unseen.any() or inexact.any()):
            self.notes = ()
            return np.zeros((0, 0), dtype=bool)
        doubts = np.zeros((len(predictions), len(splits)), dtype=bool)
        if not are_finite:
            doubts = np.logical_or.reduceat(~np.isfinite(predictions), splits.bounds[:-1], axis=1)
        singular = np.flatnonzero(doubts[(self._alphas == 0) & ~inexact].any(axis=0) & ~unseen)
        if isinstance(self._route, TallRoute) and len(singular):
            notes.append(self._not_estimable(singular))
        if inexact.any():
            note = f"{_WHY_INEXACT[self._steps[0].model]}. {_USE_LINEAR}"
            notes.append(f"Refitted {inexact.sum():,} of {len(inexact):,} candidates. {note}")
        self.notes = tuple(notes)
        return doubts | unseen

    def _not_estimable(self, singular: Ints) -> str:
        """The note on the splits whose training rows are singular."""
        splits, kept = self.job.splits, self.job.data.kept
        which = f"{numbered('split', singular.tolist())} (counting from 0)"
        if splits.training is None and splits.sizes[singular].max() == 1:
            rows = np.unique(splits.test_rows[splits.bounds[singular]])
            which = row_numbers(rows if kept is None else kept[rows], say_origin=True)
        return (
            f"The prediction for held-out {which} is not estimable, or barely: the training rows "
            f"leave a coefficient undetermined. {self._when_singular}"
        )

    def _refitters(self) -> list[Refitter]:
        return [Refitter(candidate, seed=0) for candidate in self.job.candidates]

    def _held_out(self, refitter: Refitter, targets: Array, train: Ints, test: Ints) -> Floats:
        """The predictions of a fit to the training rows, as (targets, test rows)."""
        model = refitter.fit(replace(self.job.data, y=targets.T), train)
        return model.predict(take(self.job.data.X, test)).reshape(len(test), -1).T

    def _refit(self, doubts: Mask, targets: Array, out: Floats) -> None:
        """Refit the marked (candidate, split), each to all the targets at once."""
        if not doubts.any():
            return
        pairs, splits, reference = np.argwhere(doubts), self.job.splits, self.job.reference
        refitters = self._refitters()

        def held_out(refitter: Refitter, split: int) -> Floats:
            test = splits.test(split)
            if reference and split in reference:
                test = np.concatenate([test, reference.rows])
            return self._held_out(refitter, targets, splits.train(split), test)

        def fit_one(pair: int) -> Floats | Failure:
            refitter, split = refitters[pairs[pair, 0]], pairs[pair, 1]
            return refitter.attempt(held_out, refitter, split, tolerated=ValueError)

        refits = fit_many(fit_one, len(pairs), n_jobs=self.job.n_jobs)
        for (candidate, split), predictions in zip(pairs, refits, strict=True):
            if isinstance(predictions, Failure):
                raise Declined("a split cannot be fitted") from predictions.error
            size = splits.sizes[split]
            out[:, candidate, splits.span(split)] = predictions[:, :size]
            if predictions.shape[1] > size:
                self._refitted[candidate, split] = predictions[0, size:]


def gcv_residuals(job: Job) -> Floats:
    return LinearShortcut(job).gcv_residuals()


def _untrained_levels(labels: Labels, job: Job) -> tuple[Mask, Array]:
    """The splits whose training rows lack a level, and those of the levels that they test."""
    splits, weights = job.splits, job.data.design.weights
    counted = np.ones(splits.n_rows, dtype=bool) if weights is None else weights > 0
    lacking, tested = np.zeros(len(splits), dtype=bool), np.zeros(labels.n_levels, dtype=bool)
    totals = np.bincount(labels.codes, counted)
    suspects = np.arange(len(splits))
    if splits.training is None:  # a test set can take all of a level only if it is large enough
        rarest = np.minimum.reduceat(totals[labels.codes[splits.test_rows]], splits.bounds[:-1])
        suspects = suspects[rarest <= splits.sizes]
    for split in suspects.tolist():
        train = splits.train(split)
        absent = np.bincount(labels.codes[train], counted[train], labels.n_levels) == 0
        codes = labels.codes[splits.test(split)]
        lacking[split] = absent.any()
        tested[codes[absent[codes]]] = True
    return lacking, labels.levels[tested]
