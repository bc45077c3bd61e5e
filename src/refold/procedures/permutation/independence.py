"""The null that one column is independent of the rest, so that it can be shuffled against them."""

from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from refold.data.containers import as_array, column, is_table, like, with_column
from refold.data.errors import InputError, shown
from refold.data.kinds import is_numeric
from refold.data.labels import Labels, encode
from refold.data.types import Array, Container
from refold.procedures.permutation.blocking import ONE_GROUP, arrangements, blocks_named
from refold.procedures.permutation.pilots import NULL_PILOT, agree, random_few, tried
from refold.procedures.permutation.test import (
    Test,
    coarseness_of_data,
    coarseness_of_expressions,
    finished,
    observed,
    plain,
)
from refold.schemes.permutation import Relabelling
from refold.statistics.arguments import Shuffled
from refold.statistics.callables import Called
from refold.statistics.evaluated import Evaluated, evaluate_rows
from refold.statistics.formula import has_influences
from refold.statistics.many_means import t_of_cosine
from refold.statistics.named import (
    NamedStatistic,
    has_function,
    trees_in,
)
from refold.statistics.observations import Observations
from refold.statistics.pairing import LINEAR, Pairing
from refold.statistics.reshuffled import Reshuffled
from refold.statistics.statistic import Contrasts
from refold.statistics.syntax import (
    Call,
    Constant,
    Node,
    aggregates_in,
    names_in,
)

_SMALL_BLOCK = 10  # units in a block, and also the fewest blocks that show a variance


def independent(
    requests: Sequence[NamedStatistic],
    observations: Observations,
    shuffle: Any,
    *,
    studentize: bool,
    seed: int,
    n_resamples: int,
    several: bool,
) -> Test:
    parts = [observations.complete(part) for part in observations.parts]
    if len(parts) > 1:
        values = parts[shuffle]
    elif is_table(parts[0]):
        values = column(parts[0], shuffle, "shuffle")
    else:
        values = parts[0][:, shuffle]
    design = observations.design
    scheme = arrangements(design, _labels(values), seed, n_resamples)
    if (
        scheme.clusters is None
        and scheme.units.count / _SMALL_BLOCK < scheme.n_blocks >= _SMALL_BLOCK
    ):
        # Centring ties a small block's rows together, so the error is measured between blocks.
        scheme = replace(
            scheme, clusters=encode("strata", scheme.block_of_unit[scheme.units.of_row])
        )
    notes = scheme.notes
    if studentize and scheme.clusters and scheme.clusters.n_levels < 2:
        studentize, notes = False, (*notes, ONE_GROUP)
    within = f" within {blocks_named(design, scheme)}" * (scheme.n_blocks > 1)
    hypothesis = f"column {shown(shuffle)} is independent of the rest{within}"
    test = partial(Test, scheme=scheme, hypothesis=hypothesis, notes=notes)
    if has_function(requests):
        called = _of_function(requests, parts, shuffle, scheme)
        return test(
            bind=lambda own: finished(called.bind(own), plain),
            names=called.names,
            estimate=observed(called.bind(scheme.observed)),
            coarse=coarseness_of_data(observations, scheme.anchors),
            form="plain",
            studentized=False,
            is_confounded=bool(within),
            own_tail=partial(_own_tail, requests, parts, shuffle, values, scheme),
        )

    evaluated, trees = evaluate_rows(observations), trees_in(requests)
    _check_varies(evaluated, shuffle, scheme, within)
    studentize = studentize and all(map(has_influences, trees))
    if studentize:
        hypothesis = f"column {shown(shuffle)} is unrelated to the rest{within}, by this measure"
    test = partial(
        test,
        hypothesis=hypothesis,
        coarse=coarseness_of_expressions(requests, evaluated, scheme.anchors),
        form="t" if studentize else "plain",
        studentized=studentize,
        notes=evaluated.notes + notes,
    )
    freedom = (
        (scheme.clusters.n_levels - 1,) if studentize and design.groups and scheme.clusters else ()
    )
    cores = (
        list(map(_numerator, trees)) if studentize and len(evaluated.names) == len(trees) else trees
    )
    general = Reshuffled(trees, evaluated.rowwise, shuffle, scheme)
    if (scheme.units.are_rows or studentize) and all(_is_linear(core, shuffle) for core in cores):
        pairing = Pairing(cores, evaluated.arguments, shuffle, scheme)
        estimate = (
            pairing.bind(scheme.observed, studentize=False)
            if cores == trees
            else general.bind(scheme.observed)
        )
        count = scheme.clusters.n_levels if scheme.clusters and studentize else 0
        return test(
            bind=partial(pairing.bind, studentize=studentize),
            names=tuple(name + within for name in evaluated.names),
            estimate=observed(estimate),
            freedom=freedom,
            centred=studentize or all(aggregates_in(tree)[0].name != "auc" for tree in trees),
            shown=(lambda values: t_of_cosine(values / count**0.5, count)) if count else np.asarray,
        )
    if len(evaluated.names) > len(trees):
        raise InputError(
            f"Only {', '.join(LINEAR)} can be taken of every column at once. Name the columns in "
            "a list of statistics."
        )
    is_size = all(map(_is_a_size, trees))
    bind = general.bind
    if studentize:
        bind = general.studentized(None if is_size else random_few(scheme), NULL_PILOT)
    return test(
        bind=bind,
        freedom=freedom,
        names=tuple(name + within * general.is_within for name in evaluated.names),
        estimate=observed(general.bind(scheme.observed)),
        is_confounded=bool(within) and not general.is_within,
        own_tail=lambda: "greater" if is_size else None,
    )


def _check_varies(
    evaluated: Evaluated, shuffle: Hashable, scheme: Relabelling, within: str
) -> None:
    """A shuffle within blocks cannot show a relation with what is constant in each."""
    others = {name: own for name, own in evaluated.rowwise.cells.items() if name != shuffle}
    columns = (own.codes[np.newaxis] if isinstance(own, Labels) else own for own in others.values())
    if within and all((own == own[:, scheme.anchors]).all() for own in columns):
        raise InputError(
            f"{shown(shuffle)} is shuffled{within}, where the other columns do not vary. Shuffle "
            "a column that is constant within groups, which then move whole, and leave out strata."
        )


def _numerator(tree: Node) -> Node:
    """A slope is tested by its covariance, since dividing by a variance changes only the units."""
    if not (isinstance(tree, Call) and tree.name == "/"):
        return tree
    top, bottom = (getattr(own, "name", None) for own in tree.arguments)
    return tree.arguments[0] if (top, bottom) == ("cov", "var") else tree


def _is_a_size(node: Node) -> bool:
    """Whether it is an absolute value or a square, or is made of such."""
    if not isinstance(node, Call):
        return True
    if node.name == "**":
        return node.arguments[1] in (Constant(2), Constant(4)) or _is_a_size(node.arguments[0])
    if node.name == "abs" or (node.name == "*" and len(set(node.arguments)) == 1):
        return True
    return node.name in ("+", "*", "sqrt") and all(map(_is_a_size, node.arguments))


def _own_tail(
    requests: Sequence[NamedStatistic],
    parts: list[Container],
    shuffle: Any,
    values: Container,
    scheme: Relabelling,
) -> str | None:
    """A function measures only the strength of a relation if turning the column round leaves it."""
    with suppress(Exception):  # on data that it was never meant for, it may fail in any way
        labels = encode("shuffle", values)
        turned = labels.levels[::-1][labels.codes]
        if is_numeric(values):
            turned = (
                labels.levels[-1] - labels.levels[labels.codes].astype(float) + labels.levels[0]
            )
        others = list(parts)
        if len(parts) == 1:
            others[0] = with_column(parts[0], shuffle, turned)
        else:
            others[shuffle] = like(values, turned)
        if agree(
            *(
                tried(_of_function(requests, own, shuffle, scheme), scheme)
                for own in (parts, others)
            )
        ):
            return "greater"
    return None


def _labels(values: Container) -> Labels:
    cells: Array = as_array("shuffle", values)
    if cells.ndim == 2:  # whole rows of one part move together
        values = np.unique(cells, axis=0, return_inverse=True)[1].ravel()
    return encode("shuffle", values)


def _is_linear(tree: Node, shuffle: Hashable) -> bool:
    if not isinstance(tree, Call) or tree.name not in LINEAR:
        return False
    sides = [names_in(argument) for argument in tree.arguments]
    return [shuffle] in sides and any(shuffle not in side for side in sides)


def _of_function(
    requests: Sequence[NamedStatistic], parts: list[Container], shuffle: Any, scheme: Relabelling
) -> Called:
    function = requests[0].definition
    assert callable(function)
    arguments = [Shuffled(part, moves=number == shuffle) for number, part in enumerate(parts)]
    if len(parts) == 1:
        arguments = [Shuffled(parts[0], column=shuffle)]
    return Called(function, requests[0].label, [arguments], Contrasts(), scheme.observed)
