"""How samples are weighted when labels move only within blocks, and how errors are added up.

A block is a stratum, a series, or a group whose labels vary. A cell is a set of a block's units
that have one label. A cluster is a set of cells whose errors may be related.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from refold.data.design import Design
from refold.data.errors import InputError
from refold.data.labels import Labels, encode
from refold.data.messages import keyword
from refold.data.types import Floats, Ints, Mask
from refold.inference.studentized import SampleEstimates
from refold.schemes.permutation import Relabelling, relabelling, rotations
from refold.statistics.kernels.ranks import add_by
from refold.statistics.linearised import Cells, Influences

ONE_GROUP_NOTE = "Labels vary in only one group, so the test speaks of that group alone."
# After centring within blocks of m units, a variance taken row by row has a bias of order 1 / m,
# and one taken between B blocks has only B - 1 degrees of freedom (Stock and Watson, 2008). The
# second is used where m is under 10 and B is not.
_SMALL_BLOCK = 10


def are_small_blocks(n_units: int, n_blocks: int) -> bool:
    """Whether centring ties each block's units so closely that errors go between blocks."""
    return n_units < _SMALL_BLOCK * n_blocks and n_blocks >= _SMALL_BLOCK


def label_scheme(design: Design, labels: Labels, seed: int, n_resamples: int) -> Relabelling:
    """How labels are rearranged: rotated along a series, and otherwise shuffled."""
    scheme = (rotations if design.is_series else relabelling)(design, labels, seed, n_resamples)
    if scheme.n_arrangements == 1 or labels.n_levels == 1:
        raise InputError(
            "No label can move: there is only one in every stratum or group, or in all the data. "
            f"Leave out {keyword('strata')}, or test a column that varies within them."
        )
    return scheme


class Parts(NamedTuple):
    """A part is all of one block's units that are in one sample: one cell, except in a series."""

    of_cell: Ints
    blocks: Ints
    samples: Ints
    sizes: Ints


@dataclass(frozen=True, eq=False)
class Blocking:
    """The blocks of a scheme, as the design gave rise to them."""

    scheme: Relabelling
    design: Design

    @property
    def noun(self) -> str:
        """What the user calls the blocks."""
        return "groups" if self.design.groups and not self.scheme.units.are_groups else "strata"

    @property
    def has_replicates(self) -> bool:
        """Whether any cell has more than one unit."""
        return bool(self.scheme.units.cell_sizes.max() > 1)

    @cached_property
    def parts(self) -> Parts:
        units = self.scheme.units
        block = encode("blocks", self.scheme.block_of_cell)
        part = block.crossed(encode("by", units.sample_of_cell))
        blocks, samples = np.divmod(part.levels, len(units.sample_sizes))
        sizes = np.bincount(part.codes, units.cell_sizes).astype(int)
        return Parts(part.codes, blocks, samples, sizes)

    @cached_property
    def block_weights(self) -> Floats:
        """How precisely each block compares its samples, as in a regression with fixed effects."""
        blocks = self.parts.blocks
        return (np.bincount(blocks) > 1) / np.bincount(blocks, 1 / self.parts.sizes)

    @cached_property
    def is_balanced(self) -> bool:
        """Whether every block has the samples in the same proportions."""
        parts, units = self.parts, self.scheme.units
        block_sizes = np.bincount(parts.blocks, parts.sizes).astype(int)[parts.blocks]
        sample_sizes = units.sample_sizes[parts.samples]
        return bool((parts.sizes * units.count == block_sizes * sample_sizes).all())

    @property
    def is_symmetric(self) -> bool:
        """Whether samples can swap places, so that a difference is as likely as its negative."""
        is_shuffled = not self.scheme.rotates
        return is_shuffled and self.is_balanced and not np.ptp(self.scheme.units.sample_sizes)

    @cached_property
    def is_complete(self) -> bool:
        """Whether every block that compares samples has them all."""
        return set(np.bincount(self.parts.blocks)) <= {1, len(self.scheme.units.sample_sizes)}

    @cached_property
    def cells(self) -> Cells:
        """Weights that give every sample the same mixture of blocks, and keep its size."""
        units, parts = self.scheme.units, self.parts
        weights = np.ones(len(parts.sizes))
        if not self.is_balanced:
            weights = self.block_weights[parts.blocks] / parts.sizes
            compared = np.bincount(parts.samples, parts.sizes * (weights > 0))
            if not compared.all():
                assert self.design.by is not None
                raise InputError(
                    f"The sample {self.design.by.levels[compared.argmin()]} shares none of the "
                    f"{self.noun} with another, so nothing can be compared with it. Leave out its "
                    "rows."
                )
            weights *= (compared / np.bincount(parts.samples, weights * parts.sizes))[parts.samples]
        return Cells(units.cells, units.sample_of_cell, weights[parts.of_cell])

    @property
    def has_clusters(self) -> bool:
        """Whether any of the error is measured between clusters."""
        if self.scheme.clusters is None and self.scheme.units.cell_sizes.min() > 1:
            return False
        return bool(self._is_clustered.any())

    @cached_property
    def _is_clustered(self) -> Mask:
        """The cells whose error is measured between clusters, and not within the cell.

        A cell of one unit, as in a matched pair, shows no variation. Its whole block is a cluster.
        """
        scheme, is_used = self.scheme, self.cells.weights > 0
        if scheme.clusters is not None:
            return is_used
        has_single = np.bincount(scheme.block_of_cell, scheme.units.cell_sizes == 1) > 0
        return is_used & has_single[scheme.block_of_cell]

    @cached_property
    def clusters(self) -> Labels:
        """The cluster of each cell that is in one."""
        scheme = self.scheme
        of_cells = scheme.of_cells(scheme.clusters) if scheme.clusters else scheme.block_of_cell
        return encode("clusters", of_cells[self._is_clustered])

    @cached_property
    def _cluster_strata(self) -> Labels:
        """The stratum of each cluster, if groups were sampled within strata of two or more."""
        design = self.design
        if design.groups and design.strata and self.scheme.clusters:
            of_cells = self.scheme.of_cells(design.strata)[self._is_clustered]
            strata = encode("strata", of_cells).of_each(self.clusters)
            if strata and strata.sizes.min() > 1:
                return strata
        return encode("strata", np.zeros(self.clusters.n_levels, int))

    @property
    def sample_freedom(self) -> Floats:
        """The degrees of freedom that each sample has within its cells."""
        within = (self.cells.sizes - 1) * (~self._is_clustered & (self.cells.weights > 0))
        return np.bincount(self.cells.samples, within).astype(np.float64)

    @property
    def comparison_freedom(self) -> float:
        """About how many degrees of freedom a comparison's error has, by the design alone."""
        return self.clusters.n_levels - self._cluster_strata.n_levels + self.sample_freedom.mean()

    @cached_property
    def centre_weights(self) -> Floats:
        """The weight of each cell's units in the mean of each sample's blocks: (cells, samples)."""
        cells, block = self.cells, self.scheme.block_of_cell
        shares = np.zeros((self.scheme.n_blocks, len(cells.sample_sizes)))
        np.add.at(shares, (block, cells.samples), cells.weights * cells.sizes)
        return (shares / cells.sample_sizes / np.bincount(block, cells.sizes)[:, np.newaxis])[block]

    def estimates(self, influences: Influences) -> SampleEstimates:
        """Each sample's value and error, from the influences within and between the cells."""
        cells, is_clustered = self.cells, self._is_clustered
        *leading, n_samples = influences.values.shape
        unbiasing = ~is_clustered * cells.sizes / np.maximum(cells.sizes - 1, 1)
        within = influences.scatters * unbiasing
        variances = _add_by(within, cells.samples, n_samples)
        errors = np.zeros((*leading, 0, n_samples))
        if n_clusters := self.clusters.n_levels:
            keys = self.clusters.codes * n_samples + cells.samples[is_clustered]
            totals = self._within_series(influences.totals).compress(is_clustered, axis=-1)
            errors = _add_by(totals, keys, n_clusters * n_samples).reshape(*leading, n_clusters, -1)
            strata = self._cluster_strata
            if strata.n_levels > 1:
                means = _add_by(errors.swapaxes(2, 3), strata.codes, strata.n_levels) / strata.sizes
                errors -= means.swapaxes(2, 3)[:, :, strata.codes]
            unbiasing = strata.sizes / np.maximum(strata.sizes - 1, 1)
            errors *= np.sqrt(unbiasing)[strata.codes, np.newaxis]
        if not (self.is_complete or is_clustered.all()):
            # Each sample is measured from the mean of its blocks. So a cell's error raises its own
            # sample and, through that mean, lowers every sample of its block.
            weight = np.where(cells.weights, cells.weights / cells.sample_sizes[cells.samples], 1)
            loadings = (
                np.eye(n_samples)[cells.samples] - self.centre_weights / weight[:, np.newaxis]
            )
            shared = np.sqrt(within)[..., np.newaxis] * loadings
            variances, errors = np.zeros(variances.shape), np.concatenate([errors, shared], axis=2)
        return SampleEstimates(influences.values, variances, errors, influences.scale)

    def _within_series(self, totals: Floats) -> Floats:
        """The cells' influences, less the level of their series if there are several.

        A sample's stretches hold different mixtures of the series. Their levels would pass for
        error and drown the sample's own spread, so that the t would not be robust.
        """
        scheme, cells, block = self.scheme, self.cells, self.scheme.block_of_cell
        if not (scheme.rotates and scheme.n_blocks > 1 and self.is_complete):
            return totals
        shares = cells.weights * cells.sizes / cells.sample_sizes[cells.samples]
        sums = _add_by(totals * cells.sizes / np.where(shares, shares, 1), block, scheme.n_blocks)
        levels = (sums / np.bincount(block, cells.sizes))[..., block]
        return totals - shares * (levels - (levels @ shares / shares.sum())[..., np.newaxis])


def _add_by(amounts: Floats, keys: Ints, count: int) -> Floats:
    """The amounts added up by key, along the last axis."""
    rows = np.ascontiguousarray(amounts).reshape(-1, len(keys))
    return add_by(keys[np.newaxis], rows, count).reshape(*amounts.shape[:-1], count)
