"""The rounding error of a test's data, relative to the changes that an arrangement can make."""

import numpy as np

from refold.data.containers import as_array, column_names, is_table
from refold.data.kinds import is_numeric
from refold.data.types import Floats, Ints
from refold.data.values import numbers
from refold.inference.ties import relative_rounding, rounding
from refold.statistics.evaluated import Evaluated
from refold.statistics.observations import Observations
from refold.statistics.syntax import Node, aggregates_in


def rounding_of_expressions(
    trees: list[Node], evaluated: Evaluated, anchors: Ints | None
) -> Floats:
    """For each output, the worst among the arguments of its aggregates."""
    of_argument = {
        node: relative_rounding(values, evaluated.rounding(node), anchors)
        for node, values in evaluated.arguments.items()
    }
    worst = []
    for tree in trees:
        used = [of_argument[node] for call in aggregates_in(tree) for node in call.arguments]
        worst.append(np.max(np.broadcast_arrays(*used), axis=0))
    return np.concatenate(worst)


def rounding_of_data(observations: Observations, anchors: Ints | None) -> Floats:
    """The worst among all the numeric columns, since a function may use any."""
    worst = 0.0
    for part in map(observations.complete, observations.parts):
        if is_table(part):
            columns = [
                part[name] for name in column_names(part) if name not in observations.reserved
            ]
        else:
            columns = [as_array("data", part)]
        for column in filter(is_numeric, columns):
            values = numbers("data", column).reshape(observations.design.n_rows, -1).T
            worst = max(worst, relative_rounding(values, rounding(values), anchors).max())
    return np.array([worst])


def rounding_of_differences(observations: Observations) -> Floats:
    """For a function of one sample, or of the differences between two."""
    parts = [observations.complete(part) for part in observations.parts]
    if len(parts) == 1 or is_table(parts[0]):
        return rounding_of_data(observations, None)
    one, other = (numbers("data", part).reshape(len(part), -1).T for part in parts)
    differences = np.subtract(one, other, dtype=float)
    return relative_rounding(differences, rounding(one) + rounding(other), None).max(keepdims=True)
