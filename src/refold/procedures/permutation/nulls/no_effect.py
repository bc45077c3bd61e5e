"""The null hypothesis that some columns add nothing to a regression, so its residuals can move."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from refold.data.errors import InputError, listed
from refold.data.messages import keyword
from refold.data.types import Array, Floats
from refold.inference.ties import relative_rounding
from refold.procedures.permutation.contract import Settings, Test, TestStatistic
from refold.procedures.permutation.regression.layout import RegressionLayout, Regressor
from refold.procedures.permutation.regression.projection import Projection, project
from refold.procedures.permutation.regression.spreads import allowing_for_spreads
from refold.procedures.permutation.regression.wald import RobustStatistic
from refold.results.permutation import StatisticKind

_BASIS_ROUNDING = 1e-12  # arrangements that tie on paper differ by the rounding of the basis, too


class Untestable(InputError):
    """The tested columns add nothing to the others, or nothing whose error can be measured."""


def no_effect_test(
    outcomes: Array,
    names: tuple[str, ...],
    rounding: Floats,
    tested: Regressor,
    others: Sequence[Regressor],
    layout: RegressionLayout,
    settings: Settings,
    *,
    what: str,
    as_correlation: bool = False,
    samples: Sequence[Regressor] = (),
) -> Test:
    """Test `what`, the tested columns, for each of the outcomes, given as (outcomes, rows).

    `rounding` is how far storing each outcome may have moved it. The estimate is the coefficient of
    a lone column or, `as_correlation`, its partial correlation; for several columns it is NaN.
    The spread may differ between the rows with different `samples`, by default the tested columns.
    """
    studentize = settings.studentize
    projection = project(tested, others, layout, studentize)
    notes = layout.notes + _checked_rank(projection, what)
    residuals, units = projection.residuals(outcomes)
    if not units.any():
        raise Untestable(
            f"Even without {what}, the other columns predict {listed(names)} exactly, so "
            "nothing is left to test. Leave out any that is made from the outcome."
        )
    if not units.all():
        exact = listed([names[output] for output in np.flatnonzero(units == 0)])
        notes += (f"Constant, or predicted exactly by the other columns, so given p = 1: {exact}.",)
    relative = relative_rounding(residuals, rounding / np.where(units > 0, units, 1), None)
    if as_correlation:
        units = np.full(len(units), projection.length / np.sqrt(residuals.shape[1]))

    robust = RobustStatistic(projection, residuals, units, studentize)
    kind: StatisticKind = "F" if studentize else "mean square"
    estimate = np.full(len(names), np.nan)
    if robust.is_signed:
        kind = "t" if studentize else "estimate"
        estimate = robust.plain(residuals @ projection.basis[:1].T, units)
    statistic = TestStatistic(robust.bind, kind, estimate, studentize, robust.is_signed)
    statistic = replace(statistic, n_directions=projection.rank if studentize else 0)
    relative += _BASIS_ROUNDING
    test = Test(what, "has no effect", layout.scheme, statistic, names, relative, notes)
    test = replace(test, arrangements=layout.arrangements)
    if not (studentize and robust.is_inverted):
        return test
    # With nothing to adjust for, shuffling the rows' residuals is shuffling the rows.
    is_exact = not (others or layout.effects or layout.clusters)
    return allowing_for_spreads(
        test, projection, residuals, samples or [tested], settings.adjust, is_exact=is_exact
    )


def _checked_rank(projection: Projection, what: str) -> tuple[str, ...]:
    """Refuse columns of which nothing can be tested, and say if only a part can."""
    unit = "row" if projection.layout.clusters is None else "group"
    if projection.rank and projection.n_unmeasured:
        return (
            f"The part of {what} that rests on a single {unit} has no error, and is not tested.",
        )
    if projection.n_unmeasured:
        raise Untestable(
            f"The effect of {what} rests on a single {unit}, so its error cannot be measured. "
            f"Adjust for less or, if spreads are equal, use {keyword('studentize', False)}."
        )
    if not projection.rank:
        raise Untestable(
            f"The other columns, strata or fixed effects predict {what} exactly, so their effects "
            "cannot be told apart. Leave out those that do."
        )
    return ()
