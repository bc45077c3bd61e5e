"""The ways to rearrange the residuals of a regression, for a permutation test of its terms."""

from dataclasses import dataclass

import numpy as np

from refold.data.design import Design
from refold.data.labels import Labels, encode
from refold.schemes.permutation import Permutations, relabelling


@dataclass(frozen=True, eq=False)
class NestedPermutations(Permutations):
    """The groups exchange their means, and the rows of each exchange their distances from it.

    So groups of any sizes can trade places, and one arrangement serves the terms that vary between
    groups and those that vary inside them. The units are the rows, followed by the groups' means.
    """

    groups: Labels

    @property
    def description(self) -> str:
        rows, groups = len(self.groups.codes), self.groups.n_levels
        if np.diff(self.blocks)[:groups].max() == 1:  # no row can move inside its group
            return f"arrangements of {groups:,} groups"
        return f"arrangements of {groups:,} groups and of the {rows:,} rows within them"


def nested_permutations(
    groups: Labels, strata: Labels | None, patterns: Labels, seed: int, n_resamples: int
) -> NestedPermutations:
    """The permutations of the groups within their `strata`, and of the rows within the groups.

    Rows with equal `patterns` are alike to the statistic, so swapping them is no new arrangement.
    """
    alike = np.arange(groups.n_levels)
    if of_groups := patterns.of_each(groups):
        alike = of_groups.crossed(encode("sizes", groups.sizes)).codes
    of_means = groups.n_levels + (strata.codes if strata else np.zeros(groups.n_levels, int))
    blocks = encode("blocks", np.concatenate([groups.codes, of_means]))
    labels = encode("patterns", np.concatenate([patterns.codes, alike]))
    flat = relabelling(Design(len(blocks.codes), strata=blocks), labels, seed, n_resamples)
    return NestedPermutations(flat.units, flat.stream, n_resamples, flat.blocks, None, groups)
