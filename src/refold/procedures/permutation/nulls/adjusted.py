"""`covariates`: equal means, or no correlation, as the test of a column of a regression."""

from dataclasses import replace
from typing import NoReturn

import numpy as np

from refold.data.errors import InputError, shown
from refold.data.labels import Labels, encode
from refold.data.messages import keyword
from refold.procedures.permutation.blocking import Blocking, label_scheme
from refold.procedures.permutation.contract import Settings, Test
from refold.procedures.permutation.nulls.equal_samples import about_samples
from refold.procedures.permutation.nulls.no_effect import no_effect_test
from refold.procedures.permutation.regression.layout import layout_of
from refold.statistics.aggregates import CrossProduct
from refold.statistics.evaluated import evaluate_rows
from refold.statistics.observations import Observations
from refold.statistics.pairing import is_cross_product
from refold.statistics.syntax import Call, is_aggregate, names_in

_COVARIATES = keyword("covariates")


def adjusted_test(observations: Observations, settings: Settings, among_pairs: bool) -> Test:
    """Test expressions of one form, given `design.covariates`."""
    design, calls = observations.design, _checked_calls(observations)
    evaluated, shuffle = evaluate_rows(observations), observations.shuffle
    if design.by is not None:
        labels, contrasts = design.by, observations.contrasts(settings.compared)
        nodes, what = [call.arguments[0] for call in calls], "the samples"
        tested = labels if labels.n_levels > 2 else 1.0 * (labels.codes != contrasts.baseline)
        distinct = tested
    else:
        moving, fixed = (0, 1) if names_in(calls[0].arguments[0]) == [shuffle] else (1, 0)
        nodes, what = [call.arguments[fixed] for call in calls], f"column {shown(shuffle)}"
        tested = evaluated.arguments[calls[0].arguments[moving]][0].astype(np.float64)
        labels = encode("shuffle", tested)
        # Max-T gives one scheme to statistics that transform the column in different ways.
        distinct = np.arange(design.n_rows, dtype=float) if observations.among_others else tested

    # The blocks that the labels would move in, with no covariates, become fixed effects.
    blocking = Blocking(label_scheme(design, labels, settings.seed, 0), design)
    effects = [design.groups] if design.groups and blocking.noun == "groups" else []
    layout = layout_of(design, effects, [distinct, *design.covariates], settings)
    outcomes = [evaluated.arguments[node] for node in nodes]
    test = no_effect_test(
        outcomes[0] if len(outcomes) == 1 else np.concatenate(outcomes),
        evaluated.names,
        np.concatenate(list(map(evaluated.rounding, nodes))),
        tested,
        design.covariates,
        layout,
        settings,
        what=what,
        as_correlation=design.by is None,
    )
    statistic = replace(test.statistic, is_within_blocks=blocking.scheme.n_blocks > 1)
    if statistic.kind in ("F", "mean square"):  # as without covariates, it is its own estimate
        statistic = replace(statistic, estimate=test.reported)
    notes = evaluated.notes + blocking.scheme.notes + test.notes
    columns = (it.codes if isinstance(it, Labels) else it for it in design.covariates)
    anchors = blocking.scheme.anchors
    suffix = f" within {blocking.noun}" if statistic.is_within_blocks else ""
    if all((column == column[anchors]).all() for column in columns):
        notes += (f"The {_COVARIATES} do not vary{suffix}, so there is nothing to adjust for.",)
    test = replace(test, statistic=statistic, notes=notes)
    if design.by is not None:
        test = about_samples(
            test, observations, contrasts, blocking, among_pairs, contrasts.samples
        )
    else:
        names = tuple(name + suffix for name in test.names)
        claim = "is uncorrelated with" if settings.studentize else "is independent of"
        test = replace(test, names=names, claim=f"{claim} the rest{suffix}")
    return replace(test, claim=f"{test.claim}, given the covariates")


def _checked_calls(observations: Observations) -> list[Call]:
    """The statistics, each of which must be a mean with `by`, or Pearson's with `shuffle`."""
    by, shuffle = observations.design.by, observations.shuffle
    if by is None and shuffle is None:
        raise InputError(
            f"{_COVARIATES} adjust a comparison, and there is none here. Name the samples with "
            f"{keyword('by')}, and any pairs with {keyword('groups')}; or name a column to "
            f"{keyword('shuffle')}."
        )
    calls = []
    for statistic in observations.statistics:
        tree = statistic.definition
        if callable(tree) or not is_aggregate(tree) or tree.condition:
            _refuse(statistic.label, by is None)
        is_mean = tree.aggregate.is_linear and not tree.aggregate.is_total
        is_pearsons = tree.aggregate.cross_product == CrossProduct("lengths")
        if not (is_mean if by else is_pearsons and is_cross_product(tree, shuffle)):
            _refuse(statistic.label, by is None)
        calls.append(tree)
    return calls


def _refuse(label: str, is_shuffled: bool) -> NoReturn:
    remedy = "Write it as the mean of a value of each row, such as mean(log(x)) or mean(x > 5)"
    if is_shuffled:
        remedy = 'Use corr, perhaps of logs or of ranks, or a formula such as "y ~ x + age"'
    raise InputError(
        f"{_COVARIATES} adjust by linear regression, which suits a difference of means or "
        f"Pearson's correlation, but not {shown(label)}. {remedy}; or give the covariates, "
        f"cut into categories, as {keyword('strata')}."
    )
