"""The null hypothesis that samples do not differ, so that their labels can be exchanged."""

from dataclasses import replace
from functools import partial

import numpy as np

from refold.data.errors import InputError, listed
from refold.data.limits import INDICATORS
from refold.data.messages import keyword
from refold.data.types import Array, Container, Floats
from refold.inference.studentized import mean_square, one_way_f
from refold.procedures.permutation import contract, pilots
from refold.procedures.permutation.blocking import ONE_GROUP_NOTE, Blocking, label_scheme
from refold.procedures.permutation.comparison import from_influences, from_pieces
from refold.procedures.permutation.contract import Settings, Test, TestStatistic, followed_by
from refold.procedures.permutation.expressions import (
    are_many_means,
    has_total,
    is_linear,
    is_lone_location,
)
from refold.procedures.permutation.floor import needs_floor
from refold.schemes.permutation import Relabelling
from refold.statistics.arguments import Argument, changed
from refold.statistics.build import build
from refold.statistics.callables import Called
from refold.statistics.compiled import Compiled
from refold.statistics.contrasts import Contrasts
from refold.statistics.evaluated import Evaluated, evaluate_rows
from refold.statistics.formula import has_influences
from refold.statistics.many_means import welch_t
from refold.statistics.named import trees_in
from refold.statistics.observations import Observations
from refold.statistics.segments import power_of_size
from refold.statistics.statistic import BoundStatistic, Evaluation, Statistic
from refold.statistics.syntax import Node, aggregates_in

_MOST_NAMED = 6  # samples that a hypothesis lists


def equal_samples_test(observations: Observations, settings: Settings, among_pairs: bool) -> Test:
    """Test one function, or expressions of one form, between the samples of `design.by`.

    `among_pairs` says that the result compares other samples too, so names must say which.
    """
    design, trees = observations.design, trees_in(observations.statistics)
    assert design.by is not None
    options = settings.compared
    contrasts = observations.contrasts(options)
    samples = contrasts.samples
    if design.time and design.by.of_each(design.time.crossed(design.strata)) is None:
        raise InputError(
            "Some times have rows of several samples, so the labels are no series that could be "
            f"rotated. Use the bootstrap, with the same {keyword('by')} and {keyword('time')}."
        )
    scheme = label_scheme(design, design.by, settings.seed, settings.n_resamples)
    blocking = Blocking(scheme, design)
    why_no_error = _why_no_error(blocking) if settings.studentize else ()
    studentize = settings.studentize and not why_no_error

    # Two samples give their difference. More each give their own value, to make an F of.
    outputs = replace(contrasts, contrast=None) if len(samples) > 2 else contrasts
    if trees:
        evaluated = evaluate_rows(observations)
        statistic = _of_expressions(observations, evaluated, blocking, outputs, studentize)
        names, notes = evaluated.names, evaluated.notes + statistic.notes
        rounding = contract.rounding_of_expressions(trees, evaluated, scheme.anchors)
    else:
        if observations.from_tuple:
            contrasts = outputs = observations.for_function(options)
        called = build(observations, scheme.observed, outputs)
        assert isinstance(called, Called)
        statistic = _of_function(called, observations, blocking, studentize)
        names, notes = called.names, ()
        rounding = contract.rounding_of_data(observations, scheme.anchors)

    if statistic.floor_freedom and not needs_floor(blocking, trees):
        statistic = replace(statistic, floor_freedom=None)
    notes += scheme.notes + why_no_error
    if not blocking.is_balanced:
        notes += pilots.notes_on_confounding(statistic, scheme)
    test = Test("", "", scheme, statistic, names, rounding, notes)
    if trees and settings.adjust and statistic.is_studentized:
        test = _allowing_for_spreads(test, trees, evaluated, blocking, settings)
    return about_samples(test, observations, contrasts, blocking, among_pairs, samples)


def _allowing_for_spreads(
    test: Test, trees: list[Node], evaluated: Evaluated, blocking: Blocking, settings: Settings
) -> Test:
    """A t or F of means is that of a regression on the samples, so their spreads count alike.

    Trimmed means get the same allowance, and quantiles a larger one.
    """
    # Imported here, since their linear algebra is slow to load.
    from refold.procedures.permutation.regression.layout import layout_of
    from refold.procedures.permutation.regression.projection import project
    from refold.procedures.permutation.regression.spreads import allowing_for_spreads
    from refold.procedures.permutation.regression.wald import MOST_INVERTED

    design, calls = blocking.design, aggregates_in(*trees)
    assert design.by is not None
    rank = design.by.n_levels - 1
    is_welchs = blocking.is_complete and not blocking.has_clusters
    is_one_series = design.is_series and not design.groups
    is_small = rank <= MOST_INVERTED and (rank + 1) * design.n_rows <= INDICATORS
    if not ((is_welchs or is_one_series) and is_small and all(map(is_lone_location, trees))):
        return test
    layout = layout_of(design, [], [design.by], settings)
    stretches = layout.clusters if layout.is_series else None
    projection = project(design.by, [], layout, studentize=not stretches)
    if projection.rank < rank:
        return test
    if stretches:  # this t is no jackknife: it misses a stretch's share of its sample's variance
        cells = stretches.crossed(design.by)
        seen = 1 - cells.sizes[cells.codes] / design.by.sizes[design.by.codes]
        projection = replace(projection, leave_out=projection.leave_out * np.sqrt(seen))
    outcomes = [evaluated.arguments[call.arguments[0]] for call in calls]
    residuals, _ = projection.residuals(np.concatenate(outcomes))
    is_quantile = [call.aggregate.is_order_statistic for call in calls]
    # A few groups seldom show plainly that their spreads differ, yet the smaller sample suffers.
    is_exact = not design.groups or blocking.is_symmetric
    return allowing_for_spreads(
        test,
        projection,
        residuals,
        [design.by],
        settings.adjust,
        is_exact=is_exact,
        is_welchs=is_welchs,
        is_quantile=np.repeat(is_quantile, list(map(len, outcomes))),
    )


def about_samples(
    test: Test,
    observations: Observations,
    contrasts: Contrasts,
    blocking: Blocking,
    among_pairs: bool,
    samples: tuple[str, ...],
) -> Test:
    """The test with its hypothesis in words, and with names that say what is compared."""
    names, statistic = test.names, test.statistic
    what = names[0] if len(names) == 1 and not observations.several else "statistics"
    shared_name, plain_names = "", names
    if len(samples) == 2 and (among_pairs or contrasts.subject(names)):
        names, shared_name = contrasts.labels(names), contrasts.subject(names)
    elif len(samples) == 2 and contrasts.contrast:
        shared_name = " - ".join(samples[sample] for sample in contrasts.members[0])
    suffix = f" within {blocking.noun}" if statistic.is_within_blocks else ""
    names = tuple(name + suffix for name in names)
    subject = f"{', '.join(samples[:-1])} and {samples[-1]}"
    if len(samples) > _MOST_NAMED:
        subject = f"all {len(samples):,} samples"
    claim = f"have the same {what if statistic.is_studentized else 'distribution'}"
    if blocking.scheme.n_blocks > 1:
        claim += f" within {blocking.noun}" + (", on average" if statistic.is_studentized else "")
    test = replace(test, subject=subject, claim=claim, names=names, shared_name=shared_name)
    return replace(test, plain_names=plain_names, suffix=suffix)


def _why_no_error(blocking: Blocking) -> tuple[str, ...]:
    """A note, if the design leaves nothing to measure a standard error by."""
    scheme, design = blocking.scheme, blocking.design
    if scheme.clusters and design.groups and blocking.clusters.n_levels < 2:
        return (ONE_GROUP_NOTE,)
    if scheme.units.sample_sizes.min() < 2:
        assert design.by is not None
        alone = listed(design.by.levels[scheme.units.sample_sizes < 2])
        return (f"A sample of one ({alone}) has no standard error, so the test is plain.",)
    return ()


def _of_expressions(
    data: Observations, rows: Evaluated, blocking: Blocking, outputs: Contrasts, studentize: bool
) -> TestStatistic:
    """The statistic by the quickest route that suits the expressions and the design."""
    scheme, trees = blocking.scheme, trees_in(data.statistics)
    sizes = scheme.units.sample_sizes
    studentize = studentize and all(map(has_influences, trees))
    has_no_blocks = scheme.n_blocks == 1 and scheme.clusters is None
    if studentize and len(sizes) == 2 and has_no_blocks and are_many_means(trees, rows, scheme):
        (values,) = rows.arguments.values()
        estimate, bind = welch_t(values, scheme, 1 - outputs.baseline)
        return TestStatistic(bind, "t", estimate, is_studentized=True, is_centred=True)
    compiled = build(data, scheme.observed, outputs)
    assert isinstance(compiled, Compiled)
    if len(sizes) == 2 and not studentize:
        # Balanced blocks change only the arrangements of a statistic that has no error.
        sums_suffice = has_no_blocks or blocking.is_balanced
    else:
        # Sums give no error of ranks and no degrees of freedom, and leave totals unscaled.
        needs_scaling = any(power_of_size(tree) != 0 for tree in trees) and np.ptp(sizes) > 0
        needs_freedom = studentize and needs_floor(blocking, trees)
        sums_suffice = has_no_blocks and compiled.smooth and not (needs_scaling or needs_freedom)
    if sums_suffice:
        statistic = _of_whole_samples(compiled, scheme, studentize)
    else:
        statistic = from_influences(compiled, blocking, outputs.baseline, studentize)
    has_mean_zero = all(map(is_linear, trees)) and (studentize or not has_total(trees))
    return replace(statistic, is_centred=has_mean_zero or blocking.is_symmetric)


def _of_whole_samples(statistic: Statistic, scheme: Relabelling, studentize: bool) -> TestStatistic:
    """The difference of two samples or its t. For more, an F or, with no errors, a mean square."""
    sizes = scheme.units.sample_sizes
    if len(sizes) == 2:
        return TestStatistic.of_effect(statistic, scheme, studentize)

    def by_sample(flat: Floats) -> Floats:
        return flat.reshape(-1, len(sizes), flat.shape[1]).swapaxes(1, 2)

    def finish(found: Evaluation) -> Floats:
        if found.errors is None:
            return mean_square(by_sample(found.values), sizes)
        return one_way_f(by_sample(found.values), by_sample(found.errors), sizes, studentize)

    def bind(arrangements: Relabelling) -> BoundStatistic:
        return followed_by(statistic.bind(arrangements, errors=statistic.smooth), finish)

    estimate = contract.on_data(bind, scheme)
    return TestStatistic(bind, "F" if statistic.smooth else "mean square", estimate, studentize)


def _of_function(
    called: Called, observations: Observations, blocking: Blocking, studentize: bool
) -> TestStatistic:
    scheme = blocking.scheme
    if not observations.from_tuple:
        return from_pieces(called, blocking, studentize) or _of_whole_samples(called, scheme, False)
    # A function of a tuple is given all the samples, and compares them itself.
    statistic = from_pieces(called, blocking, False)
    statistic = statistic or TestStatistic.of_effect(called, scheme, False)
    if len(scheme.units.sample_sizes) > 2:
        return replace(statistic, kind="F")  # it is taken to grow with any difference
    return replace(statistic, only_tail=partial(_only_tail, called, observations, scheme))


def _only_tail(called: Called, observations: Observations, scheme: Relabelling) -> str | None:
    """A function of two samples is a distance if it does not care which comes first."""
    by, pooled = observations.design.by, observations.complete(observations.parts[0])
    assert by is not None

    def trials(data: Container, order: tuple[int, int]) -> Floats:
        call = [Argument(data, sample) for sample in order]
        function = Called(called.function, "", [call], Contrasts(), scheme.observed)
        return pilots.trial_values(function, scheme)

    def far_apart(values: Array) -> Array:
        return np.where(by.codes == 0, pilots.shifted(1, values).T, values.T).T

    def falls_with_effect() -> bool:
        return pilots.is_lowered(values, trials(changed(pooled, far_apart, ()), (0, 1)))

    values = trials(pooled, (0, 1))
    return pilots.distance_tail(values, lambda: trials(pooled, (1, 0)), falls_with_effect)
