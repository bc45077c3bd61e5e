"""Held-out predictions of a GLM. Splits step together, and each penalty starts from the last."""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from refold.data.dataset import Dataset
from refold.data.errors import InputError
from refold.data.labels import Labels
from refold.data.types import Array, Floats, Ints, Mask
from refold.engine.blas import one_blas_thread
from refold.engine.run import CHUNK_BYTES, map_items, run
from refold.models.adapter.copies import settings_key
from refold.models.families import family_of
from refold.models.formulas.factors import FactorReader
from refold.models.glm.matrix import ModelMatrix
from refold.models.glm.plan import as_effects, dummy_terms, stays_plain
from refold.models.linear import as_table
from refold.shortcuts.contract import (
    Declined,
    Elsewhere,
    Job,
    Memo,
    Shortcut,
    decline_candidates,
    steps_of,
)
from refold.shortcuts.glm.objective import Fits, Objective
from refold.shortcuts.glm.problem import GlmSettings, Problem, read_settings
from refold.shortcuts.glm.stepping import LONG_JOB, Preconditioner, bytes_of_a_fit, minimise
from refold.shortcuts.glm.uniqueness import Curvature, drift
from refold.shortcuts.iterative import STOPS_SHORT, has_converged, real_fit
from refold.shortcuts.linear.formulas import has_one_span
from refold.shortcuts.refits import Refits, Refitted

_WORTH_COMPILING = 2**18  # rows of all the fits; a smaller job ends before a kernel has loaded
_MANY_SPLITS = 32  # from here, it pays to start them all from the fit to all the rows
_FEW_ROWS = 8  # test sets with fewer are predicted all at once, and not one by one
_CHECKED_ROWS = 256
_ROWS_PER_FIT = 120  # the rows' inner products cost as much as a fit for every so many rows
_ROUGH_TOLERANCE = 1e-4  # for a start, or a first look at a real fit
_FEW_STEPS = 5, 15  # before each such look
# Beside so few fits, finding out that the solver stops short would cost a fifth as much again. On
# wide data of eight kinds, it mostly got there with a `_shortfall` of 1, seldom with 3, and never
# with 10.
_FEW_FITS, _HOPELESS = 10, 4
_VARIED = ("C", "alpha")

Anchors = dict[int, tuple[Floats, Preconditioner]]  # for each candidate, the fit to all the rows


@dataclass(frozen=True, eq=False)
class _Found:
    """The predictions of one call, which are filled in batch by batch."""

    y: Floats  # (targets, rows)
    held_out: Floats  # (targets, candidates, places), and then any classes
    watched: Floats  # the first target's linear predictors: (candidates, splits, outputs, rows)
    in_doubt: Mask  # (targets, candidates, splits)


class _Paths(NamedTuple):
    """A batch of fits under each candidate's penalty, from the strongest to the weakest."""

    targets: Ints
    splits: Ints
    points: Floats  # (coefficients, fits, candidates)
    in_doubt: Mask  # (fits, candidates)
    reduced: Problem | None = None  # if the batch has columns of its own


class GlmShortcut(Shortcut):
    """The optimum of each candidate on each split, and refits where there may be none."""

    name = "GLM shortcut (all splits stepped together)"

    def __init__(self, job: Job) -> None:
        self.job, splits = job, job.splits
        settings, strengths = zip(*map(read_settings, job.candidates), strict=True)
        keys = {tuple(settings_key(s, _VARIED) for s in steps_of(c)) for c in job.candidates}
        if len(keys) > 1:
            raise Declined("the candidates differ in more than their penalty")
        n_fits = len(job.candidates) * len(splits)
        if n_fits == 1:
            raise Declined("there is only one fit to make")
        if n_fits <= _FEW_FITS and _shortfall(job, settings[0], max(strengths)) > _HOPELESS:
            raise Declined("the model's solver seldom reaches the optimum on so many columns")
        self._strengths, is_large = np.array(strengths), n_fits * splits.n_rows > _WORTH_COMPILING
        self._order = np.argsort(-self._strengths, kind="stable").tolist()  # the easiest first
        with one_blas_thread():
            self._problem, has_levels, absorbed = job.once(_problem_of, job, settings[0], is_large)
            if absorbed:
                _require_plain(absorbed, job)
        # The candidates for which a split may have no optimum, or a coding of its own.
        self._is_weak = settings[0].is_weak(self._strengths, job.data.design.weights) | has_levels
        if has_levels and self._problem.objective.effects and self._strengths.any():
            raise Declined("the penalty depends on the levels in each split")
        n_rows, width = self._problem.objective.rows.shape
        if not self._strengths.all() and width >= n_rows:
            raise Declined("there are more coefficients than rows, and no penalty")
        self._by_split = settings[0].scaling.scales
        sharing = n_fits // len(splits) if self._by_split else n_fits
        self._is_reduced = n_rows < min(width, _ROWS_PER_FIT * max(sharing, 4))
        self._by_split &= self._is_reduced
        self._reduced = Memo(8 * n_rows**2 * (len(splits) if self._by_split else 1))
        # Some splits also predict the reference rows, and then some on which to check a real fit.
        reference, checked = job.reference, np.arange(0, n_rows, 1 + n_rows // _CHECKED_ROWS)
        self._watched_splits = reference.splits if reference else np.arange(min(len(splits), 4))
        self._watched_rows = np.append(reference.rows, checked) if reference else checked
        self._is_checked = settings[0].solver_tolerance is None
        self._curvature: Curvature | None = None

    def predict(self, targets: Array) -> Floats:
        job, objective = self.job, self._problem.objective
        counts = len(targets), len(job.candidates)
        watched = len(self._watched_splits), objective.n_outputs, len(self._watched_rows)
        classes = () if self._problem.classes is None else self._problem.classes.shape
        found = _Found(
            np.ascontiguousarray(targets, float),
            np.empty((*counts, len(job.splits.test_rows), *classes)),
            np.zeros((counts[1], *watched)),
            np.ones((*counts, len(job.splits)), bool),
        )
        real = cache(partial(real_fit, replace(job, data=self._with_target(targets[0]))))
        if not self._is_checked:
            self._require(partial(self._stays_near, found.y[:1], real))
        with np.errstate(all="ignore"), one_blas_thread():
            self._solve(found)
        if found.in_doubt.all():
            raise Declined("the training rows separate, or leave a coefficient undetermined")
        if not self._is_checked:
            self._require(partial(self._reaches_optimum, found, real))
            self._is_checked = True
        out, refitted = found.held_out, Refitted()
        Refits(job, self._problem.classes).fill(found.in_doubt, targets, out, refitted)
        self.faults = refitted.faults
        if counts[0] == 1 and job.reference:
            self._last = found.watched, refitted
        return out

    def predict_reference(self, candidate: int) -> Floats:
        reference, (watched, refitted) = self.job.reference, self._last
        assert reference is not None
        table = self._problem.objective.predictions(watched[candidate, ..., : len(reference.rows)])
        return refitted.amend(table, candidate, reference.splits)

    def _with_target(self, target: Array) -> Dataset:
        classes = self._problem.classes
        return replace(self.job.data, y=target if classes is None else classes[target])

    def _require(self, passes: Callable[[int], bool]) -> None:
        """Decline the candidates that fail a check. A weaker penalty is harder to converge."""
        order = self._order
        if not passes(order[-1]):
            n_passed = 0
            if len(order) > 1 and passes(order[0]):
                n_passed = bisect_left(order, True, 1, len(order) - 1, key=lambda c: not passes(c))
            decline_candidates(np.isin(range(len(order)), order[n_passed:]), STOPS_SHORT)

    def _stays_near(self, y: Floats, real: Callable[..., Any], candidate: int) -> bool:
        """Whether a few more steps leave a real fit about where it is.

        Most fits that stop short fail this, which saves finding their optima for nothing.
        """
        problem, fitted, first = self._problem, real(candidate, 0), np.zeros(1, np.intp)
        if not has_converged(fitted):
            return False
        with np.errstate(all="ignore"), one_blas_thread():
            fit, has_outcomes = problem.fits(self._counts(first), y, first)
            if not has_outcomes[0]:
                return True  # this split says nothing of the others
            fit = replace(fit, ridge=fit.ridge * self._strengths[candidate])
            start, shared = problem.point_of(fitted), Preconditioner(problem.objective)
            moved, rows = start, self._watched_rows
            for limit in _FEW_STEPS:
                moved, is_reached = minimise(shared, fit, moved, _ROUGH_TOLERANCE, limit=limit)
                is_close = problem.agree(*problem.objective.linear(np.hstack([start, moved]), rows))
                if is_reached[0] or not is_close:
                    break
        return is_close

    def _reaches_optimum(self, found: _Found, real: Callable[..., Any], candidate: int) -> bool:
        """Whether a real fit of the candidate, to a split that is not in doubt, is near ours."""
        places = np.flatnonzero(~found.in_doubt[0, candidate, self._watched_splits])
        if not len(places):
            return False
        fitted = real(candidate, int(self._watched_splits[places[0]]))
        problem, optimal = self._problem, found.watched[candidate, places[0]]
        (linear,) = problem.objective.linear(problem.point_of(fitted), self._watched_rows)
        return has_converged(fitted) and problem.agree(linear, optimal)

    def _solve(self, found: _Found) -> None:
        """Fill in the predictions. The fits are numbered by target, and then by split."""
        n_splits, n_targets, problem = len(self.job.splits), len(found.y), self._problem
        batches: Iterator[_Paths]
        if self._by_split:

            def of_split(split: int) -> _Paths:
                reduced = self._reduced.get_or_make(split, self._reduced_for, split)
                numbers = split + n_splits * np.arange(n_targets)
                return self._follow(found.y, reduced, {}, numbers)._replace(reduced=reduced)

            batches = self.job.on_threads(of_split, n_splits, max_chunk=1)
        else:
            if self._is_reduced:
                problem = self._reduced.get_or_make(None, problem.reduced, None)
            elif self._is_weak.any() and not problem.objective.effects:
                self._prepare_curvature(found.y[0])
            is_anchored = n_targets == 1 and n_splits >= _MANY_SPLITS
            # A job of other splits may not have reduced the problem as this one has.
            job = replace(self.job, kept=None) if self._is_reduced else self.job
            anchors = job.once(self._anchors, problem, found.y) if is_anchored else {}
            size = bytes_of_a_fit(problem.objective) + 8 * problem.objective.size * len(self._order)
            follow, count = partial(self._follow, found.y, problem, anchors), n_targets * n_splits
            room = max(CHUNK_BYTES, 2 * problem.objective.rows.nbytes)
            if problem.objective.shares_rows and count < _MANY_SPLITS and count * size <= room:
                batches = iter([follow(range(count))])
            else:
                limits: Any = {"item_bytes": size, "min_chunk": 5, "label": "Fitting"}
                batches = run(follow, count, compiled=True, n_jobs=self.job.n_jobs, **limits)
        for batch in batches:
            found.in_doubt[batch.targets[:, None], self._order, batch.splits[:, None]] = (
                batch.in_doubt
            )
            self._write(found, batch.reduced or problem, batch.points, batch.targets, batch.splits)

    def _prepare_curvature(self, y: Floats) -> None:
        problem = self._problem
        if self._curvature is None:
            arguments = problem.objective, problem.weights, y, problem.start(y)
            self._curvature = self.job.once(Curvature, *arguments)
        if self._curvature.is_collinear and not self._strengths.all():
            raise Declined("the columns are collinear, or nearly")

    def _reduced_for(self, split: int) -> Problem:
        return self._problem.reduced(self._counts(np.array([split]))[0])

    def _counts(self, chosen: Ints) -> Floats:
        """How often each of these splits trains on each row."""
        splits = self.job.splits
        counts = np.ones((len(chosen), splits.n_rows))
        if splits.training is None:
            owners = np.repeat(np.arange(len(chosen)), splits.sizes[chosen])
            counts[owners, splits.test_rows[splits.places(chosen)]] = 0
            return counts
        for row, split in zip(counts, chosen.tolist(), strict=True):
            row[:] = np.bincount(splits.train(split), minlength=splits.n_rows)
        return counts

    def _anchors(self, problem: Problem, y: Floats) -> Anchors:
        fits, _ = problem.fits(np.ones_like(y), y, np.zeros(1, np.intp))
        shared, point, anchors = Preconditioner(problem.objective), problem.start(y[0]), {}
        for candidate in self._order:
            penalised = replace(fits, ridge=fits.ridge * self._strengths[candidate])
            point, _ = minimise(shared, penalised, point, _ROUGH_TOLERANCE)
            anchors[candidate] = point, (shared := shared.settled(point, penalised))
            shared = copy(shared)
        return anchors

    def _follow(
        self, all_y: Floats, problem: Problem, anchors: Anchors, numbers: range | Ints
    ) -> _Paths:
        """Follow some fits from the strongest penalty to the weakest."""
        objective, tolerance = problem.objective, problem.settings.tolerance
        targets, splits = np.divmod(numbers, len(self.job.splits))
        y = all_y[targets[0] : targets[-1] + 1]
        is_long = all_y.size * len(self.job.splits) * len(self._order) > LONG_JOB
        with np.errstate(all="ignore"):
            unit, is_sound = problem.fits(self._counts(splits), y, targets - targets[0])
            is_sound &= _has_every_level(objective, unit)
            chosen, shared = np.flatnonzero(is_sound), Preconditioner(objective)
            points, path, doubts = problem.start(y[0]), [], []
            pull: Floats | None = None
            for candidate in self._order:
                fits = replace(unit, ridge=unit.ridge * self._strengths[candidate])
                if anchors:
                    points, shared, pull = anchors[candidate][0], copy(anchors[candidate][1]), None
                shared.is_long = is_long
                gradients = None if pull is None else (fits.ridge * points - pull)[:, chosen]
                points, is_sure = minimise(shared, fits, points, tolerance, chosen, gradients)
                # At an optimum, the data pull as hard as the penalty does.
                pull = fits.ridge * points if is_sure[chosen].all() else None
                if objective.effects:
                    is_sure &= _stays(objective, drift(shared, fits, points, is_sure))
                elif self._is_weak[candidate]:
                    test = self._curvature  # there is none for more columns than rows
                    is_sure &= test is not None and test.is_curved(fits, points, is_sure)
                doubts.append(~is_sure)
                path.append(points)
        return _Paths(targets, splits, np.stack(path, axis=2), np.column_stack(doubts))

    def _tested(self, chosen: Ints) -> tuple[Ints, Ints, Ints]:
        """For each prediction of these splits: its split's position, its place and its row."""
        splits = self.job.splits
        places = splits.places(chosen)
        return (
            np.repeat(np.arange(len(chosen)), splits.sizes[chosen]),
            places,
            splits.test_rows[places],
        )

    def _write(
        self, found: _Found, problem: Problem, path: Floats, targets: Ints, splits: Ints
    ) -> None:
        """Predict from the points, which are (coefficients, fits, candidates)."""
        objective, order, all_splits = problem.objective, self._order, self.job.splits
        if all_splits.sizes[splits].mean() < _FEW_ROWS:
            owners, places, rows = self._tested(splits)
            for position, candidate in enumerate(order):
                linear = objective.paired(path[..., position], owners, rows)
                found.held_out[targets[owners], candidate, places] = objective.predictions(linear)
        else:

            def write(split: int) -> None:
                alike, rows = np.flatnonzero(splits == split), all_splits.test(split)
                linear = objective.linear(path[:, alike].reshape(len(path), -1), rows)
                linear = linear.reshape(len(alike), len(order), *linear.shape[1:])
                places = targets[alike, None], order, all_splits.span(split)
                found.held_out[places] = objective.predictions(linear)

            work = 16 * int(all_splits.sizes[splits[0]]) * (objective.size + 4 * len(order))
            map_items(write, np.unique(splits).tolist(), work)
        fits = np.flatnonzero((targets == 0) & np.isin(splits, self._watched_splits))
        if len(fits):
            linear = objective.linear(path[:, fits].reshape(len(path), -1), self._watched_rows)
            linear = linear.reshape(len(fits), len(order), *linear.shape[1:])
            found.watched[order, self._watched_splits.searchsorted(splits[fits])[:, None]] = linear


def _problem_of(
    job: Job, settings: GlmSettings, is_large: bool
) -> tuple[Problem, bool, ModelMatrix | None]:
    """The candidates' problem, and whether a formula has made columns of some levels.

    If small levels would change the method of the fit, the matrix that absorbs them comes third.
    """
    model, data, absorbed = job.candidates[0], job.data, None
    if not family_of(model).has_formula:
        return Problem.of(settings, job.columns().numeric, data, is_large), False, None
    if settings.law.is_linear:
        raise Elsewhere("the fit is least squares")
    try:
        reader = FactorReader(as_table(data.X))
        formula = model._parsed(list(reader.keys))
        if not has_one_span(formula, any(each.alpha for each in job.candidates)):
            raise Declined("the formula learns from each split's rows")
        matrix = model._learned_matrix(data.X, data.y, data.design.weights)
    except InputError as error:
        raise Declined("the formula cannot be fitted") from error
    values = {factor: reader.values(factor) for factor in formula.factors}
    if model.estimation not in ("auto", "ml"):
        raise Declined("the fit is not by maximum likelihood")
    if settings.law.is_classifier and model.estimation == "auto":
        is_free = not all(each.alpha for each in job.candidates)
        absorbed = as_effects(matrix, dummy_terms(formula, values) if is_free else {})
    coded = [each for each in values.values() if isinstance(each, Labels)]
    if not all(np.bincount(labels.codes, data.design.weights).all() for labels in coded):
        raise Declined("a level has no weight")
    return Problem.of_formula(settings, matrix, data, is_large), bool(coded), absorbed


def _require_plain(absorbed: ModelMatrix, job: Job) -> None:
    splits = job.splits
    left_out = splits.n_rows if splits.training else splits.sizes.max()
    trains = map(splits.train, range(len(splits)))
    if not stays_plain(absorbed, job.data.design.weights, trains, left_out):
        raise Declined("small fixed effects would bias maximum likelihood")


def _shortfall(job: Job, settings: GlmSettings, strength: float) -> float:
    """In proportion, how far L-BFGS stops from a logistic optimum on more columns than rows.

    The classes separate there, so the residuals end near strength / (a row's squared length), and
    a column's mean gradient near that times its deviation / √rows. This is `tol` over the latter.
    """
    model, n_rows = steps_of(job.candidates[0])[-1], job.splits.n_rows
    is_wide = getattr(job.data.X, "shape", [0])[-1] > n_rows
    is_lbfgs = settings.law.is_classifier and getattr(model, "solver", "") == "lbfgs"
    if not (is_lbfgs and strength and is_wide and job.data.design.weights is None):
        return 0.0
    sample = job.columns().numeric[:: n_rows // 8 + 1]
    variance = 1 if settings.scaling.scales else sample.var(axis=0).mean()
    return model.tol * sample.shape[1] * np.sqrt(n_rows * variance) / strength


def _has_every_level(objective: Objective, fits: Fits) -> Mask | bool:
    """Whether each fit has rows for a finite estimate of every fixed effect."""
    return not objective.effects or (objective.members @ fits.weights.T > 0).all(axis=0)


def _stays(objective: Objective, drifts: Floats) -> Mask:
    """Whether each fit predicts all the rows alike from another start."""
    return np.abs(objective.linear(drifts)[:, 0] - objective.offset).max(axis=1) < 1
