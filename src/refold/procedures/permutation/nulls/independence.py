"""The null hypothesis that one column is independent of the rest, so that it can be shuffled."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from refold.data.containers import as_array, column_names, is_table, like, take, with_column
from refold.data.design import Design
from refold.data.errors import InputError, shown
from refold.data.kinds import is_numeric
from refold.data.labels import Labels, encode
from refold.data.messages import keyword
from refold.data.types import Container, Floats
from refold.procedures.permutation import contract, pilots
from refold.procedures.permutation.blocking import (
    ONE_GROUP_NOTE,
    Blocking,
    are_small_blocks,
    label_scheme,
)
from refold.procedures.permutation.contract import Settings, Test, TestStatistic, on_data
from refold.procedures.permutation.expressions import is_magnitude, slope_numerator
from refold.procedures.permutation.floor import needs_floor
from refold.results.permutation import StatisticKind
from refold.schemes.permutation import Relabelling
from refold.statistics.arguments import Shuffled
from refold.statistics.callables import Called
from refold.statistics.contrasts import Contrasts
from refold.statistics.evaluated import Evaluated, evaluate_rows
from refold.statistics.formula import has_influences
from refold.statistics.many_means import t_of_cosine
from refold.statistics.named import trees_in
from refold.statistics.observations import Observations
from refold.statistics.pairing import CROSS_PRODUCTS, Reshuffled, SumsOfProducts, is_cross_product
from refold.statistics.syntax import Node


def independence_test(observations: Observations, settings: Settings) -> Test:
    """Test one function, or expressions of one form, with `observations.shuffle` shuffled."""
    design, shuffle = observations.design, observations.shuffle
    trees = trees_in(observations.statistics)
    parts = [observations.complete(part) for part in observations.parts]
    scheme = _scheme(design, _shuffled_column(parts, shuffle), settings)
    blocking = Blocking(scheme, design)
    within = f" within {blocking.noun}" if scheme.n_blocks > 1 else ""
    studentize, notes = settings.studentize, scheme.notes
    if studentize and scheme.clusters and scheme.clusters.n_levels < 2:
        studentize, notes = False, (*notes, ONE_GROUP_NOTE)

    if trees:
        evaluated = evaluate_rows(observations)
        _check_others_vary(evaluated, shuffle, scheme, within)
        statistic = _of_expressions(trees, evaluated, shuffle, blocking, studentize)
        names, notes = evaluated.names, evaluated.notes + notes
        rounding = contract.rounding_of_expressions(trees, evaluated, scheme.anchors)
    else:
        called = _called(observations, parts, scheme)
        only_tail = partial(_only_tail, observations, parts, scheme)
        statistic = replace(TestStatistic.of_effect(called, scheme, False), only_tail=only_tail)
        names, rounding = called.names, contract.rounding_of_data(observations, scheme.anchors)

    if within:
        notes += pilots.notes_on_confounding(statistic, scheme)
    claim = f"is independent of the rest{within}"
    if statistic.is_studentized:
        claim = f"is unrelated to the rest{within}, by this measure"
    if statistic.is_within_blocks:
        names = tuple(name + within for name in names)
    return Test(f"column {shown(shuffle)}", claim, scheme, statistic, names, rounding, notes)


def _scheme(design: Design, values: Container, settings: Settings) -> Relabelling:
    cells = as_array("shuffle", values)
    if cells.ndim == 2:  # the rows of a part with several columns move whole
        values = np.unique(cells, axis=0, return_inverse=True)[1].ravel()
    scheme = label_scheme(design, encode("shuffle", values), settings.seed, settings.n_resamples)
    if scheme.clusters is None and are_small_blocks(scheme.units.count, scheme.n_blocks):
        return replace(scheme, clusters=encode("strata", scheme.block_of_unit[scheme.units.of_row]))
    return scheme


def _shuffled_column(parts: list[Container], shuffle: Any) -> Container:
    if len(parts) > 1:
        return parts[shuffle]
    return parts[0][shuffle] if is_table(parts[0]) else parts[0][:, shuffle]


def _check_others_vary(
    evaluated: Evaluated, shuffle: Any, scheme: Relabelling, within: str
) -> None:
    """A shuffle within blocks cannot show a relation with what is constant in each."""
    others = [cells for name, cells in evaluated.rowwise.cells.items() if name != shuffle]
    columns = (cells.codes[np.newaxis] if isinstance(cells, Labels) else cells for cells in others)
    if within and all((values == values[:, scheme.anchors]).all() for values in columns):
        raise InputError(
            f"{shown(shuffle)} is shuffled{within}, where the other columns do not vary. Shuffle "
            "a column that is constant within groups, which then move whole, and leave out "
            f"{keyword('strata')}."
        )


def _of_expressions(
    trees: list[Node], evaluated: Evaluated, shuffle: Any, blocking: Blocking, studentize: bool
) -> TestStatistic:
    """The statistic from sums of products where that can be done, and else evaluated afresh."""
    scheme, studentize = blocking.scheme, studentize and all(map(has_influences, trees))
    n_clusters = scheme.clusters.n_levels if scheme.clusters and studentize else 0
    freedom = (lambda: (n_clusters - 1,)) if n_clusters and needs_floor(blocking, trees) else None
    kind: StatisticKind = "t" if studentize else "estimate"
    statistic = partial(TestStatistic, is_studentized=studentize, floor_freedom=freedom)
    is_of_every_column = len(evaluated.names) > len(trees)
    tested = list(map(slope_numerator, trees)) if studentize and not is_of_every_column else trees
    general = Reshuffled(trees, evaluated.rowwise, shuffle, scheme)

    are_products = all(is_cross_product(tree, shuffle) for tree in tested)
    if are_products and (scheme.units.are_rows or studentize):
        products = SumsOfProducts(tested, evaluated.arguments, shuffle, scheme)
        bind = partial(products.bind, studentize=studentize)
        estimate = on_data(products.bind if tested == trees else general.bind, scheme)
        to_t: Any = partial(_t_between_clusters, n_clusters) if n_clusters else np.asarray
        found = statistic(bind, kind, estimate, is_within_blocks=True, to_reported=to_t)
        return replace(found, is_centred=studentize or products.are_centred)
    if is_of_every_column:
        raise InputError(
            f"Only {', '.join(CROSS_PRODUCTS)} can be taken of every column at once. Name the "
            "columns in a list of statistics."
        )
    tail = "greater" if all(map(is_magnitude, trees)) else None
    pilot = None if tail else scheme.at_random(pilots.PILOT_STREAM)
    afresh = general.studentized(pilot, pilots.PILOT_SIZE) if studentize else general.bind
    found = statistic(afresh, kind, on_data(general.bind, scheme), only_tail=lambda: tail)
    return replace(found, is_within_blocks=general.is_within_blocks)


def _t_between_clusters(n_clusters: int, ratios: Floats) -> Floats:
    """The t of the clusters' sums, from their total over the root of their sum of squares."""
    return t_of_cosine(ratios / n_clusters**0.5, n_clusters)


def _called(observations: Observations, parts: list[Container], scheme: Relabelling) -> Called:
    """The function of a table with one column shuffled, or of several parts with one shuffled."""
    (statistic,), shuffle = observations.statistics, observations.shuffle
    assert callable(statistic.definition)
    arguments = [Shuffled(part, moves=number == shuffle) for number, part in enumerate(parts)]
    if len(parts) == 1:
        arguments = [Shuffled(parts[0], column=shuffle)]
    return Called(statistic.definition, statistic.label, [arguments], Contrasts(), scheme.observed)


def _only_tail(
    observations: Observations, parts: list[Container], scheme: Relabelling
) -> str | None:
    """A function measures only the strength of a relation if reversing the column leaves it."""

    def trials(parts: list[Container]) -> Floats:
        return pilots.trial_values(_called(observations, parts, scheme), scheme)

    def falls_with_relation() -> bool:
        # Sorting every column relates them all. A distance that looks for a curve may then be low
        # too, but its null has a long upper tail, which a p-value's lacks.
        related = trials([_sorted(part) for part in parts])[:, 0]
        bound = _called(observations, parts, scheme).bind(scheme.at_random(pilots.PILOT_STREAM))
        null = bound.evaluate_first(pilots.PILOT_SIZE).values
        low, middle, high = np.nanquantile(null, [0, 0.5, 1], axis=1)
        return bool(((related <= low) & (middle - related > (high - middle) / 2)).all())

    return pilots.distance_tail(
        trials(parts), lambda: trials(_reversed(parts, observations.shuffle)), falls_with_relation
    )


def _sorted(part: Container) -> Container:
    """The part with each column in its own rising order."""
    if not is_table(part):
        return like(part, np.sort(as_array("data", part), axis=0))
    for name in column_names(part):
        part = with_column(part, name, take(part[name], encode("data", part[name]).order))
    return part


def _reversed(parts: list[Container], shuffle: Any) -> list[Container]:
    """The data with the shuffled column's high and low values swapped."""
    original = _shuffled_column(parts, shuffle)
    labels = encode("shuffle", original)
    levels, codes = labels.levels, labels.codes
    values = levels[::-1][codes]
    if is_numeric(original):
        values = levels[-1] - levels[codes].astype(float) + levels[0]
    if len(parts) == 1:
        return [with_column(parts[0], shuffle, values)]
    return [*parts[:shuffle], like(original, values), *parts[shuffle + 1 :]]
