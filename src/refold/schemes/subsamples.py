"""Splits whose training sets are cut down to a given size, for a learning curve."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from refold.data.design import Design
from refold.data.labels import Labels
from refold.data.types import Ints
from refold.engine.streams import Stream
from refold.schemes.folds import classes_of_units
from refold.schemes.splits import Splits
from refold.schemes.units import inverse


@dataclass(frozen=True, eq=False)
class Subsamples:
    """The training sets of some splits, at any size. A smaller one lies inside a larger one.

    A size counts the units that splits hold out whole: rows, groups or times. Of times, the latest
    are kept. Each split draws its own rows or groups, so that no one draw decides the score.
    """

    splits: Splits
    design: Design
    seed: int

    @property
    def unit_name(self) -> str:
        return "times" if self.design.is_series else self.design.unit_name

    @cached_property
    def counts(self) -> Ints:
        """The number of units that each split has to train on."""
        return np.array([int(turns.max()) + 1 for turns in self._row_turns])

    def of_size(self, size: int) -> Splits:
        """The splits, each training on `size` units. Folds that have only one more stay whole."""
        if size + 1 >= self.counts.max() and size >= self.counts.min():
            return self.splits
        return replace(self.splits, training=partial(self._rows, size))

    def _rows(self, size: int, split: int) -> Ints:
        return self.splits.train(split)[self._row_turns[split] < size]

    @cached_property
    def _row_turns(self) -> list[Ints]:
        """For each split's training rows, how many units join the training set before theirs."""
        units = self.design.held_out_units
        unit_of_row = np.arange(self.design.n_rows) if units is None else units.codes
        row_turns = []
        for split in range(len(self.splits)):
            trained = unit_of_row[self.splits.train(split)]
            present = np.flatnonzero(np.bincount(trained))
            turn_of_unit = np.empty(present[-1] + 1, dtype=np.int32)
            turn_of_unit[present] = self._turns(split, present)
            row_turns.append(turn_of_unit[trained])
        return row_turns

    def _turns(self, split: int, units: Ints) -> Ints:
        """For each of these rising units, its place in the order of joining the training set."""
        if self.design.is_series:
            return np.arange(len(units))[::-1]
        generator = Stream(self.seed, "subsamples").generator(split)
        order = generator.permutation(len(units))
        if self.design.strata is None:
            return order
        # Each class starts at 0 and is spread evenly up to 1, so every size has its share of it.
        classes = self._classes.take(units[order])
        rank = inverse(classes.order) - classes.bounds[classes.codes]
        shares = rank / classes.sizes[classes.codes] + 1e-12 * generator.random(len(units))
        return inverse(order[shares.argsort()])

    @cached_property
    def _classes(self) -> Labels:
        return classes_of_units(self.design)
