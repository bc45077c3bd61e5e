"""Which rows a test of expressions with `where=` rearranges.

If all the aggregates share one condition, the test is that of the rows which meet it. So it is not
disturbed by how many those are in each sample, nor by what the others hold. Otherwise every row
moves, and each aggregate picks its own in each arrangement.
"""

from dataclasses import replace

import numpy as np

from refold.data.errors import InputError, listed
from refold.data.messages import keyword
from refold.statistics.evaluated import evaluate_rows
from refold.statistics.named import trees_in
from refold.statistics.observations import Observations
from refold.statistics.syntax import Node, aggregates_in, conditions_in, names_in, unrestricted
from refold.statistics.weighting import check_conditions, needing_rows


def on_rows_that_count(observations: Observations) -> Observations:
    """The observations to test. Their statistics have one form, and the same conditions."""
    trees, by = trees_in(observations.statistics), observations.design.by
    if not (conditions := conditions_in(*trees)):
        return observations
    evaluated = evaluate_rows(observations)
    arguments, positives = evaluated.arguments, evaluated.rowwise.positives
    rows_of_samples = [slice(None)] if by is None else map(by.rows, range(by.n_levels))
    samples = [{each: arguments[each][:, rows] for each in conditions} for rows in rows_of_samples]
    check_conditions(observations.statistics, samples, [""] if by is None else by.levels.tolist())

    rows = np.flatnonzero(arguments[conditions[0]])
    if len(rows) and _tests_its_own_rows(trees[0], observations):
        statistics = [
            replace(statistic, definition=unrestricted(tree))
            for statistic, tree in zip(observations.statistics, trees, strict=True)
        ]
        design, kept = observations.design.take(rows), observations.kept
        kept = rows if kept is None else kept[rows]
        return replace(
            observations, statistics=statistics, design=design, kept=kept, positives=positives
        )
    columns, shuffle = observations.columns[0], observations.shuffle
    if shuffle is not None:
        are_moved = any(shuffle in names_in(condition) for condition in conditions)
        used = dict.fromkeys(name for tree in trees for name in names_in(tree))
        gaps = [name for name in (used if are_moved else [shuffle]) if columns[name].is_filled]
        if gaps:
            raise InputError(
                f"{keyword('shuffle')} moves values between all the rows here, so those that the "
                f"conditions exclude need a value of {listed(gaps)} too. Give every aggregate the "
                f"same condition, or compare samples with {keyword('by')}."
            )
    return observations


def _tests_its_own_rows(tree: Node, observations: Observations) -> bool:
    """Whether the expression has one condition, and the other rows are no part of the question."""
    calls, shuffle = aggregates_in(tree), observations.shuffle
    if len({call.condition for call in calls}) > 1 or len(observations.parts) > 1:
        return False
    if shuffle is not None:  # mean(x, where=y > 0) relates x and y only through its condition
        used = (names_in(unrestricted(call)) for call in calls)
        return any(shuffle in names and len(names) > 1 for names in used)
    # Totals compare samples by how many rows meet the condition, too.
    return observations.design.by is None or len(needing_rows(tree)) == len(calls)
