"""The linear shortcut: algebra wherever it is sure of the answer, and refits for the rest."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import sklearn
from sklearn.base import clone
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import validate_data

from refold.data.containers import take
from refold.data.errors import listed
from refold.data.labels import Labels
from refold.data.types import Array, Floats, Ints, Mask
from refold.engine.blas import one_blas_thread
from refold.engine.run import run
from refold.models.linear import Linear, unseen_note
from refold.schemes.splits import Splits
from refold.shortcuts.common import columns_of, is_single_precision, steps_of
from refold.shortcuts.contract import Declined, Job, Shortcut
from refold.shortcuts.linear import path_name
from refold.shortcuts.linear.families import sort_into_families
from refold.shortcuts.linear.inverse import MOST_INFLATION
from refold.shortcuts.linear.levels import refits_are_faster
from refold.shortcuts.linear.pipeline_steps import read_recipe
from refold.shortcuts.linear.tall import Tall
from refold.shortcuts.linear.terms import build_terms
from refold.shortcuts.linear.wide import Wide

_SINGLE_PRECISION_INFLATION = 1e3  # for each term; past it, float32 changes the model's answer
_OWN_LIMITS = {
    LinearRegression: "LinearRegression may drop singular values below its tol on these features, "
    "and then does not give the least-squares fit",
    Ridge: "Ridge solves ill-conditioned equations on these features, and loses accuracy",
}


class LinearShortcut(Shortcut):
    def __init__(self, job: Job) -> None:
        self.job = job
        if job.data.y.dtype.kind not in "biuf":
            raise Declined("the target is not numeric")
        read = [read_recipe(candidate) for candidate in job.candidates]
        self._recipes = [recipe for recipe, _ in read]
        self._unpenalised = np.array([alpha == 0 for _, alpha in read])
        self._columns = columns_of(job.data.X, text=self._recipes[0].products == "own")
        if refits_are_faster(self._columns, job):
            raise Declined("it is faster with so many levels", tuple(self._unseen()[1]))
        with one_blas_thread():
            terms = build_terms(self._columns, self._recipes, job)
        route = Wide if terms.width >= job.splits.n_rows else Tall
        self._route = route(job, sort_into_families(terms, read))
        self.name = path_name(self._route.name)

    def predict(self, targets: Array) -> Floats:
        centred, offsets = self._centred(targets)
        out = np.empty((len(targets), len(self._recipes), len(self.job.splits.test_rows)))
        with np.errstate(all="ignore"), one_blas_thread():
            self._route.fill(centred, out)
        strays = self._straying(too_many=np.all)
        out += offsets[:, np.newaxis, np.newaxis]
        self._refit(self._doubts(out[0], strays), targets, out)
        return out

    def n_coefficients(self) -> Floats | None:
        if not isinstance(self._route, Tall):
            return None
        if not self._route.whole:  # nothing has been predicted, so the fit to all rows is due
            with np.errstate(all="ignore"), one_blas_thread():
                self._route.gcv_residuals(self._centred(self.job.data.y[np.newaxis])[0])
        return np.nan_to_num(self._route.traces())

    def gcv_residuals(self) -> Floats:
        with np.errstate(all="ignore"):
            residuals = self._route.gcv_residuals(self._centred(self.job.data.y[np.newaxis])[0])
        self._straying(too_many=np.any)
        if not np.isfinite(residuals).all():
            raise Declined("the fit leaves no degrees of freedom that can be counted")
        return residuals

    def fitted(self, candidate: int) -> Any:
        model, terms = clone(self.job.candidates[candidate]), self._route.terms
        degree = self._recipes[candidate].degree
        is_plain = type(model) in (Linear, Ridge) and terms.mixing is None and degree > 0
        target, offset = self._centred(self.job.data.y[np.newaxis])
        fit = self._route.fit(target, candidate) if is_plain else None
        if fit is None or terms.basis is None or not np.isfinite(fit).all():
            return super().fitted(candidate)
        working = fit[terms.degrees <= degree]
        working[0] += offset[0]
        validate_data(model, self.job.data.X, skip_check_array=True)
        if type(model) is Linear:
            return model.adopt(terms.basis.up_to(degree), working)
        reported = terms.basis.reported(working)
        model.intercept_, model.coef_, model.n_iter_ = reported[0], reported[1:], None
        model.solver_ = "cholesky" if model.solver == "auto" else model.solver
        return model

    def _centred(self, targets: Array) -> tuple[Floats, Floats]:
        """The targets as columns less their means, and those means."""
        targets = np.asarray(targets, dtype=np.float64)
        offsets = np.average(targets, axis=1, weights=self.job.data.design.weights)
        offsets *= self._recipes[0].intercept
        return np.subtract(targets.T, offsets, order="C"), offsets

    def _straying(self, too_many: Callable[[Mask], Any]) -> Mask:
        """The candidates that scikit-learn fits inexactly, so that only it can say how."""
        model, route = self._recipes[0].model, self._route
        strays = np.zeros(len(self._recipes), dtype=bool)
        if model is Linear or not route.whole:
            return strays
        slack = np.empty(len(strays))
        for family, inverse in zip(route.families, route.whole, strict=True):
            slack[family.members] = inverse.slack
        strays = ~(slack >= 1)
        if too_many(strays):
            raise Declined(_OWN_LIMITS[model], (_stray_note(model),))
        most = _SINGLE_PRECISION_INFLATION * route.terms.width
        if not slack.min() > MOST_INFLATION / most and is_single_precision(self.job.data.X):
            raise Declined("the features are float32 and ill-conditioned")
        return strays

    def _unseen(self) -> tuple[Mask, list[str]]:
        """The splits whose training rows lack a level, and notes on those that they test."""
        splits, weights = self.job.splits, self.job.data.design.weights
        unseen, notes = np.zeros(len(splits), dtype=bool), []
        for position, labels in self._columns.text.items():
            lacking, levels = _untrained_levels(labels, splits, weights)
            unseen |= lacking
            if len(levels):
                notes.append(unseen_note(self._columns.names[position], levels))
        return unseen, notes

    def _doubts(self, predictions: Floats, strays: Mask) -> Mask:
        """Which (candidate, split) to refit. It writes the notes, since it knows why."""
        splits, (unseen, notes) = self.job.splits, self._unseen()
        doubts = np.zeros((len(predictions), len(splits)), dtype=bool)
        if not np.isfinite(predictions.sum()):
            doubts = np.logical_or.reduceat(~np.isfinite(predictions), splits.bounds[:-1], axis=1)
        singular = np.flatnonzero(doubts[self._unpenalised & ~strays].any(axis=0) & ~unseen)
        if isinstance(self._route, Tall) and len(singular):
            notes.append(self._not_estimable(singular))
        if strays.any():
            note = _stray_note(self._recipes[0].model)
            notes.append(f"Refitted {strays.sum():,} of {len(strays):,} candidates. {note}")
        self.notes = tuple(notes)
        return doubts | unseen

    def _not_estimable(self, singular: Ints) -> str:
        splits, kept = self.job.splits, self.job.data.kept
        what, which = "split", singular
        if splits.training is None and splits.sizes[singular].max() == 1:
            what, which = "row", np.unique(splits.test_rows[splits.bounds[singular]])
            which = which if kept is None else kept[which]
        return (
            f"The prediction for held-out {what}{'s' * (len(which) > 1)} {listed(which, most=5)} "
            "(counting from 0) is not estimable, or barely: the training rows leave a coefficient "
            "undetermined. The fit with the smallest coefficients was used."
        )

    def _refit(self, doubts: Mask, targets: Array, out: Floats) -> None:
        pairs = np.argwhere(doubts)
        if len(pairs):
            task = partial(_refit_pairs, self.job, targets, pairs)
            results = run(task, len(pairs), compiled=False, n_jobs=self.job.n_jobs)
            refits = (each for chunk in results for each in chunk)
            for (candidate, split), predictions in zip(pairs, refits, strict=True):
                out[:, candidate, self.job.splits.span(split)] = predictions


def gcv_residuals(job: Job) -> Floats:
    return LinearShortcut(job).gcv_residuals()


def _stray_note(model: type) -> str:
    return f"{_OWN_LIMITS[model]}. refold.Linear gives the exact fit."


def _refit_pairs(job: Job, targets: Array, pairs: Ints, chunk: range) -> list[Floats]:
    """These models fit all the targets at once."""
    found, X, weights = [], job.data.X, job.data.design.weights
    for candidate, split in pairs[chunk.start : chunk.stop]:
        train, test = job.splits.train(split), job.splits.test(split)
        steps = enumerate(steps_of(job.candidates[candidate]))
        model = Pipeline([(str(index), clone(step)) for index, step in steps])
        options = {} if weights is None else {f"{len(model) - 1}__sample_weight": weights[train]}
        try:
            with sklearn.config_context(enable_metadata_routing=False):
                model.fit(take(X, train), targets[:, train].T, **options)
            found.append(model.predict(take(X, test)).reshape(len(test), -1).T)
        except ValueError as error:
            raise Declined("a split cannot be fitted") from error
    return found


def _untrained_levels(labels: Labels, splits: Splits, weights: Floats | None) -> tuple[Mask, Array]:
    """The splits whose training rows lack a level, and those of the levels that they test."""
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
