"""Logistic slopes without the bias that comes of estimating an effect for each of many levels."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import expit, logit

from refold.data.labels import Labels
from refold.data.limits import STORED_VALUES, within_limit
from refold.data.types import Floats, Ints
from refold.models.glm.absorb import FixedEffects
from refold.models.glm.conditional import conditional_binomial
from refold.models.glm.distributions import BINOMIAL, GAUSSIAN
from refold.models.glm.matrix import ModelMatrix
from refold.models.glm.plan import FitPlan, finest
from refold.models.glm.solver import GLMFit, fit_glm, set_aside_levels

_SEPARATED = 1e-7  # a row whose variance is below this has run off, and says nothing
_HALVINGS = 45


def fit_by_plan(
    problem: ModelMatrix, weights: Floats | None, alpha: float, plan: FitPlan
) -> tuple[GLMFit, FitPlan]:
    """The fit by a plan other than maximum likelihood, and the plan with any correction in it."""
    fit = fit_glm(problem, BINOMIAL, weights, alpha, conditioned=plan.conditioned)
    weights = np.ones(len(fit.linear)) if weights is None else weights
    used = weights if fit.is_used is None else weights * fit.is_used
    slopes, effects, linear = fit.coefficients, list(fit.effects), fit.linear
    if plan.corrects:
        if plan.correction is None:
            sources = [e for e in finest(problem.effects) if e != plan.conditioned]
            levels = [problem.effects[number] for number in sources]
            plan = replace(plan, correction=bias_of(problem, linear, weights, alpha, plan, levels))
        assert plan.correction is not None
        absorber, lost = FixedEffects(problem.effects, used), problem.matrix @ plan.correction
        made_up = absorber.solve(lost)
        effects = [of_level + more for of_level, more in zip(effects, made_up, strict=True)]
        slopes, linear = slopes - plan.correction, linear - lost + absorber.of_rows(made_up)
    main = finest(problem.effects)[0] if plan.conditioned is None else plan.conditioned
    moves = _best_moves(problem.effects[main], linear, problem.response, used)
    effects[main], linear = effects[main] + moves, linear + moves[problem.effects[main].codes]
    return replace(fit, coefficients=slopes, effects=effects, linear=linear), plan


def rows_of_trials(counts: Floats) -> Ints:
    """Each row's number, as many times as it is counted."""
    remedy = "Fit the levels that have very many trials apart from the rest."
    within_limit("The number of trials", int(counts.sum()), STORED_VALUES, remedy)
    return np.repeat(np.arange(len(counts)), counts.astype(np.int64))


def _best_moves(labels: Labels, linear: Floats, y: Floats, weights: Floats) -> Floats:
    """What to add to each level's effect, so that it expects as many events as it has."""
    codes, totals = labels.codes, np.bincount(labels.codes, weights)
    events = np.bincount(codes, weights * y)
    is_mixed = totals > 0
    centres = logit(np.divide(events, totals, out=np.full(len(totals), 0.5), where=is_mixed))
    low, high = np.full(len(totals), np.inf), np.full(len(totals), -np.inf)
    np.minimum.at(low, codes, centres[codes] - linear)
    np.maximum.at(high, codes, centres[codes] - linear)
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        excess = np.bincount(codes, weights * (expit(linear + middle[codes]) - y))
        low, high = np.where(excess <= 0, middle, low), np.where(excess >= 0, middle, high)
    moves = (low + high) / 2
    # A level that was set aside stays as far from the average level as it was.
    return np.where(is_mixed, moves, np.average(moves, weights=totals))


def chances_and_curvatures(
    problem: ModelMatrix, linear: Floats, weights: Floats, plan: FitPlan
) -> tuple[Floats, Floats]:
    """Each row's mean in the plan's likelihood, and its curvature, or 0 if it says nothing."""
    y, is_used, law = problem.response, weights > 0, BINOMIAL
    set_aside_levels(problem, BINOMIAL, is_used)
    if plan.conditioned is not None:
        law = conditional_binomial(problem.effects[plan.conditioned], y, is_used)
    chances = law.mean(linear)
    curvatures = law.curvature(y, chances)
    return chances, np.where(is_used & (curvatures > _SEPARATED), curvatures, 0)


def bias_of(
    problem: ModelMatrix,
    linear: Floats,
    weights: Floats,
    alpha: float,
    plan: FitPlan,
    sources: Sequence[Labels],
) -> Floats:
    """The bias of each coefficient that the noise in these levels' effects causes, to first order.

    It is a weighted regression of each row's (chance - ½) × the variance of its effects. That is
    the formula of Cordeiro and McCullagh (1991) with only the levels' part of the leverages, as in
    Fernández-Val and Weidner (2016).
    """
    chances, curvatures = chances_and_curvatures(problem, linear, weights, plan)
    if not curvatures.any():
        return np.zeros(problem.matrix.shape[1])
    parts, variances = weights * chances * (1 - chances) * (curvatures > 0), np.zeros(len(linear))
    for labels in sources:
        totals = np.maximum(np.bincount(labels.codes, parts), 1e-100)
        noise = totals if plan.counts_trials else np.bincount(labels.codes, parts * weights)
        variances += (noise / totals**2)[labels.codes]
    regression = replace(problem, response=variances * (chances - 0.5), offset=None)
    return fit_glm(regression, GAUSSIAN, weights * curvatures, alpha).coefficients
