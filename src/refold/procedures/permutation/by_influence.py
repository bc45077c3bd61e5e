"""Tests of expressions whose errors come from each unit's influence: ranks, blocks and groups."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from refold.data.types import Floats
from refold.inference.studentized import (
    Estimated,
    f_of_surprise,
    f_surprise,
    mean_square,
    one_way_f,
    welch_f_freedom,
)
from refold.procedures.permutation.blocking import Blocking
from refold.procedures.permutation.pilots import NULL_PILOT, random_few
from refold.procedures.permutation.test import Test, is_linear, observed
from refold.schemes.permutation import Arrangements, Relabelling
from refold.statistics.compiled import Compiled
from refold.statistics.linearised import Influences, Linearised
from refold.statistics.statistic import BoundStatistic, Evaluation
from refold.statistics.syntax import aggregates_in


def influence_evaluator(
    linearised: Linearised, finish: Callable[[Influences], Floats], scheme: Arrangements
) -> BoundStatistic:
    def evaluate(chunk: range) -> Evaluation:
        with np.errstate(all="ignore"):
            values = finish(linearised(scheme.picks(chunk)))
        return Evaluation(values, np.zeros(len(values)))

    return BoundStatistic(evaluate, 4 * linearised.item_bytes, "compiled (each unit's influence)")


def by_influence(compiled: Compiled, blocking: Blocking, baseline: int, studentize: bool) -> Test:
    scheme, sizes = blocking.scheme, blocking.cells.sample_sizes
    linearised = Linearised(compiled, blocking.cells, scheme.cluster_of_unit)

    def bind(finish: Callable[[Influences], Floats]) -> Callable[[Arrangements], BoundStatistic]:
        return partial(influence_evaluator, linearised, finish)

    test = partial(Test, scheme=scheme, names=compiled.names, studentized=studentize)
    if len(sizes) == 2:
        signs = np.array([1.0, -1.0] if baseline else [-1.0, 1.0])
        difference = bind(lambda found: found.values @ signs)
        estimate, notes = observed(difference(scheme.observed)), tuple[str, ...]()
        if blocking.is_balanced:
            scaled, estimate = estimate, observed(compiled.bind(scheme.observed))
            if not np.allclose(scaled, estimate, rtol=1e-6, atol=0) and np.ptp(sizes):
                calls = aggregates_in(*compiled.formula.trees)
                notes = (_UNEQUAL_TOTALS,) * any(call.aggregate.is_total for call in calls)
        if not studentize:
            return test(bind=difference, estimate=estimate, form="plain")
        t = bind(lambda found: blocking.estimated(found).t(signs))
        freedom = _floor_of_t(compiled, blocking, bind)
        return test(bind=t, estimate=estimate, form="t", notes=notes, freedom=freedom)

    centred = _centring(linearised, blocking)
    has_single_cells = blocking.cells.sizes.max() == 1
    if not (studentize or (has_single_cells and compiled.smooth)):
        spread = bind(lambda found: mean_square(centred(found).values, sizes))
        return test(bind=spread, estimate=observed(spread(scheme.observed)), form="mean square")

    def estimated(finish: Callable[[Estimated], Floats], own: Arrangements) -> BoundStatistic:
        return bind(lambda found: finish(blocking.estimated(centred(found))))(own)

    if blocking.clusters.n_levels:
        found = between_clusters(test, estimated, blocking, blocking.freedom, studentize)
        are_rotated_means = blocking.design.time and all(map(is_linear, compiled.formula.trees))
        is_safe = are_rotated_means or _has_own_law(compiled, scheme)
        return replace(found, freedom=()) if is_safe else found
    welch = partial(
        estimated, lambda own: one_way_f(own.values, np.sqrt(own.variances), sizes, True)
    )
    test = partial(test, bind=welch, estimate=observed(welch(scheme.observed)), form="F")
    if scheme.units.are_rows:
        return test()
    of_error = estimated(lambda own: welch_f_freedom(own.variances, sizes), scheme.observed)
    return test(freedom=(len(sizes) - 1, observed(of_error)))


def _has_own_law(compiled: Compiled, scheme: Relabelling) -> bool:
    """The t of a quantile of independent rows is already calibrated, by its order statistics."""
    return (
        scheme.units.are_rows
        and scheme.clusters is None
        and any(
            call.aggregate.is_order_statistic for call in aggregates_in(*compiled.formula.trees)
        )
    )


def _floor_of_t(
    compiled: Compiled, blocking: Blocking, bind: Callable[..., Any]
) -> tuple[Any, ...]:
    """The degrees of freedom of the t, where the study's cells need its p-value as a floor."""
    scheme = blocking.scheme
    if _has_own_law(compiled, scheme):
        return ()
    if blocking.clusters.n_levels:
        # A difference of means keeps its level, and so does any statistic of swapped pairs.
        is_safe = all(map(is_linear, compiled.formula.trees)) or blocking.cells.sizes.max() == 1
        return () if is_safe else (blocking.freedom,)
    if scheme.units.are_rows and compiled.smooth:
        return ()
    welch = bind(lambda found: blocking.estimated(found).welch_freedom(blocking.sample_freedom))
    return (observed(welch(scheme.observed)),)


_UNEQUAL_TOTALS = (
    "The samples differ in size, so their totals differ by chance too. The t measures how far the "
    "estimate lies from what the sizes alone would give."
)


def between_clusters(
    test: Callable[..., Test],
    bind: Callable[[Callable[[Estimated], Floats], Arrangements], BoundStatistic],
    blocking: Blocking,
    per_freedom: float,
    studentize: bool,
) -> Test:
    """The test of several samples that share clusters. `bind` takes a finish and a scheme."""
    scheme, n_contrasts = blocking.scheme, len(blocking.cells.sample_sizes) - 1
    # Single rows get the usual F of blocks, and Hotelling's has little power with few clusters.
    if studentize and blocking.cells.sizes.max() > 1 and per_freedom > 2 * n_contrasts:
        wald = partial(bind, lambda own: own.hotelling(per_freedom))
        freedom = (n_contrasts, per_freedom - n_contrasts + 1)
        return test(bind=wald, estimate=observed(wald(scheme.observed)), form="F", freedom=freedom)
    ratio = partial(bind, lambda own: own.anova_type()[0])
    estimate = observed(ratio(scheme.observed))
    if not studentize:
        return test(bind=ratio, estimate=estimate, form="F")
    first = observed(bind(lambda own: own.anova_type()[1], scheme.observed))[0]
    per_freedom = max(per_freedom, 1)
    return test(
        bind=partial(bind, lambda own: f_surprise(*own.anova_type(), per_freedom=per_freedom)),
        shown=partial(f_of_surprise, freedom=first, per_freedom=per_freedom),
        reported=estimate,
        estimate=estimate,
        form="F",
    )


def _centring(linearised: Linearised, blocking: Blocking) -> Callable[[Influences], Influences]:
    """Where blocks lack some samples, each is measured from what its own blocks would give."""
    if blocking.is_complete:
        return lambda found: found
    pilot = random_few(blocking.scheme)
    found = (linearised(pilot.picks(range(own, own + 1))) for own in range(NULL_PILOT))
    values, totals = np.zeros(()), np.zeros(())
    for own in found:
        values = values + np.nan_to_num(own.values) / NULL_PILOT
        totals = totals + np.nan_to_num(own.totals * own.unit) / NULL_PILOT
    return lambda own: replace(
        own, values=own.values - values, totals=own.totals - totals / own.unit
    )
