"""How samples are compared when labels move only within blocks, and how errors are measured."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from refold.data.design import Design
from refold.data.errors import InputError
from refold.data.labels import Labels, encode
from refold.data.types import Floats, Ints, Mask
from refold.inference.studentized import Estimated
from refold.schemes.permutation import Relabelling, relabelling
from refold.schemes.rotation import rotations
from refold.statistics.kernels.ranks import add_by
from refold.statistics.linearised import Cells, Influences

ONE_GROUP = "Labels vary in only one group, so the test speaks of that group alone."


def arrangements(design: Design, labels: Labels, seed: int, n_resamples: int) -> Relabelling:
    """Rotations for a series, and otherwise shuffles."""
    scheme = (rotations if design.time else relabelling)(design, labels, seed, n_resamples)
    if scheme.n_arrangements == 1 or labels.n_levels == 1:
        raise InputError(
            "No label can move: there is only one in every stratum or group, or in all the data. "
            "Leave out strata, or test a column that varies within them."
        )
    return scheme


def blocks_named(design: Design, scheme: Relabelling) -> str:
    """What the user calls the blocks."""
    return "groups" if design.groups and scheme.units.noun == "rows" else "strata"


@dataclass(frozen=True, eq=False)
class Blocking:
    scheme: Relabelling
    design: Design

    @cached_property
    def _parts(self) -> Labels:
        """For each cell, its block and sample. Only a series has several cells in one part."""
        units = self.scheme.units
        return encode("blocks", self.scheme.block_of_cell).crossed(
            encode("by", units.sample_of_cell)
        )

    @cached_property
    def part_sizes(self) -> tuple[Ints, Ints, Ints]:
        """Each part's block, sample and number of units."""
        blocks, samples = np.divmod(self._parts.levels, len(self.scheme.units.sample_sizes))
        return (
            blocks,
            samples,
            np.bincount(self._parts.codes, self.scheme.units.cell_sizes).astype(int),
        )

    @cached_property
    def block_weights(self) -> Floats:
        """How precisely each block compares its samples, as in a regression with fixed effects."""
        blocks, _, sizes = self.part_sizes
        return (np.bincount(blocks) > 1) / np.bincount(blocks, 1 / sizes)

    @cached_property
    def is_balanced(self) -> bool:
        """Whether every block has the samples in the same proportions."""
        (blocks, samples, sizes), units = self.part_sizes, self.scheme.units
        totals = np.bincount(blocks, sizes).astype(int)[blocks]
        return bool((sizes * units.count == totals * units.sample_sizes[samples]).all())

    @property
    def is_symmetric(self) -> bool:
        """Whether samples can swap places, so that a difference is as likely as its negative."""
        is_shuffled = self.design.time is None
        return is_shuffled and self.is_balanced and not np.ptp(self.scheme.units.sample_sizes)

    @property
    def is_complete(self) -> bool:
        """Whether every block that compares samples has them all."""
        return set(np.bincount(self.part_sizes[0])) <= {1, len(self.scheme.units.sample_sizes)}

    @cached_property
    def cells(self) -> Cells:
        """Weights that give every sample the same mixture of blocks, and keep its size."""
        units, (blocks, samples, sizes) = self.scheme.units, self.part_sizes
        weights = np.ones(len(sizes))
        if not self.is_balanced:
            weights = self.block_weights[blocks] / sizes
            compared = np.bincount(samples, sizes * (weights > 0))
            if not compared.all():
                assert self.design.by is not None
                raise InputError(
                    f"The sample {self.design.by.levels[compared.argmin()]} shares none of the "
                    f"{blocks_named(self.design, self.scheme)} with another, so nothing can be "
                    "compared with it. Leave out its rows."
                )
            weights *= (compared / np.bincount(samples, weights * sizes))[samples]
        return Cells(units.cells, units.sample_of_cell, weights[self._parts.codes])

    @cached_property
    def _is_clustered(self) -> Mask:
        """The cells whose error is measured between clusters, and not within the cell.

        A cell of one unit, as in a matched pair, shows no variation. Its whole block is a cluster.
        """
        scheme, used = self.scheme, self.cells.weights > 0
        if scheme.clusters is not None:
            return used
        has_single = np.bincount(scheme.block_of_cell, scheme.units.cell_sizes == 1) > 0
        return used & has_single[scheme.block_of_cell]

    @cached_property
    def clusters(self) -> Labels:
        """The cluster of each cell that is in one."""
        scheme = self.scheme
        of_cells = scheme.of_cells(scheme.clusters) if scheme.clusters else scheme.block_of_cell
        return encode("clusters", of_cells[self._is_clustered])

    @cached_property
    def _strata(self) -> Labels:
        """The stratum of each cluster, where groups were sampled within strata."""
        design, found = self.design, None
        if design.groups and design.strata and self.scheme.clusters:
            of_cells = self.scheme.of_cells(design.strata)[self._is_clustered]
            found = encode("strata", of_cells).of_each(self.clusters)
        if found and found.sizes.min() > 1:
            return found
        return encode("strata", np.zeros(self.clusters.n_levels, int))

    @property
    def sample_freedom(self) -> Floats:
        """The degrees of freedom that each sample has within its cells."""
        within = (self.cells.sizes - 1) * (~self._is_clustered & (self.cells.weights > 0))
        return np.bincount(self.cells.samples, within).astype(np.float64)

    @property
    def freedom(self) -> float:
        """About how many degrees of freedom each comparison's error has."""
        return self.clusters.n_levels - self._strata.n_levels + self.sample_freedom.mean()

    def estimated(self, found: Influences) -> Estimated:
        cells, clustered, shape = self.cells, self._is_clustered, found.values.shape
        factors = ~clustered * cells.sizes / np.maximum(cells.sizes - 1, 1)
        variances = _added(found.scatters * factors, cells.samples, shape[-1])
        errors = np.zeros((*shape[:2], 0, shape[-1]))
        if count := self.clusters.n_levels:
            keys = self.clusters.codes * shape[-1] + cells.samples[clustered]
            totals = found.totals if clustered.all() else found.totals[..., clustered]
            errors = _added(totals, keys, count * shape[-1]).reshape(*shape[:2], count, -1)
            strata = self._strata
            if strata.n_levels > 1:
                means = _added(errors.swapaxes(2, 3), strata.codes, strata.n_levels) / strata.sizes
                errors -= means.swapaxes(2, 3)[:, :, strata.codes]
            errors *= np.sqrt(strata.sizes / np.maximum(strata.sizes - 1, 1))[
                strata.codes, np.newaxis
            ]
        return Estimated(found.values / found.unit, variances, errors)


def _added(amounts: Floats, keys: Ints, count: int) -> Floats:
    """Added up by key, along the last axis."""
    rows = np.ascontiguousarray(amounts).reshape(-1, len(keys))
    return add_by(keys[np.newaxis], rows, count).reshape(*amounts.shape[:-1], count)
