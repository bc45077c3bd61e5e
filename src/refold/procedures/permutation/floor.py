"""The one rule for when a test's p-value is never less than that of Student's t or the F.

Shuffling mixes the samples and evens out the groups' effects. So when only the statistic is equal,
a t or F whose error rests on few units can have longer tails than the shuffles show. Its textbook
p-value allows for that, and taking the larger of two p-values can only lower the level.

Without it, these cells of the study reject over 6.5% of true nulls: "groups, median", "groups,
trimmed mean", "few groups, F of medians" and "within few groups, F of means".
"""

from collections.abc import Sequence

from refold.procedures.permutation.blocking import Blocking
from refold.procedures.permutation.expressions import is_linear
from refold.statistics.layout import is_smooth
from refold.statistics.syntax import Node, aggregates_in

# In every sample. From here the 5% limit of Student's t is within 1.3% of the normal one.
_MANY_GROUPS = 100


def needs_floor(blocking: Blocking, trees: Sequence[Node]) -> bool:
    """Whether a t or F with known degrees of freedom gets the floor. A function has no `trees`.

    It does, except in the cases below. In those the shuffles alone keep the level (see the table
    for `permutation_test` in docs/coverage-tables.md), and a floor would only cost power.
    """
    scheme, design, units = blocking.scheme, blocking.design, blocking.scheme.units
    if scheme.exact and units.are_rows and not (scheme.clusters and blocking.has_replicates):
        return False  # every arrangement of single rows is tried, and the test is left exact
    if design.by is None:  # a shuffled column needs it only for an error between groups
        return design.groups is not None
    if not trees:
        return True
    has_quantile = any(call.aggregate.is_order_statistic for call in aggregates_in(*trees))
    if units.are_rows and scheme.clusters is None and has_quantile:
        return False  # the error from order statistics is already calibrated
    is_t, are_smooth = len(units.sample_sizes) == 2, all(map(is_smooth, trees))
    if blocking.has_clusters:
        are_means = all(map(is_linear, trees))
        if is_t:  # not for a difference of means, nor for any statistic of matched pairs
            return blocking.has_replicates and not are_means
        return not (are_means and design.time)  # not for the F of rotated means
    if units.are_rows:  # of independent rows, only for the t of ranks or of a trimmed mean
        return is_t and not are_smooth
    # Whole groups: not for a smooth statistic of many, or of two samples with as many in each.
    sizes = units.sample_sizes
    are_enough = sizes.min() >= _MANY_GROUPS or (is_t and sizes[0] == sizes[1])
    return not (are_smooth and scheme.n_blocks == 1 and are_enough)
