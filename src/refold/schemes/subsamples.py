"""Splits whose training sets are cut down to a given size, for a learning curve."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from refold.data.design import Design
from refold.data.labels import Labels
from refold.data.types import Floats, Ints
from refold.engine.streams import Stream
from refold.schemes.folds import classes_of_units
from refold.schemes.splits import Splits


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
        return np.array([len(self._units_of(split)[1]) for split in range(len(self.splits))])

    def of_size(self, size: int) -> Splits:
        """The splits, each training on `size` units. Folds that have only one more stay whole."""
        if size + 1 >= self.counts.max() and size >= self.counts.min():
            return self.splits
        return replace(self.splits, training=self._training(size))

    def _training(self, size: int) -> Callable[[int], Ints]:
        def training(split: int) -> Ints:
            rows, units = self._units_of(split)
            is_kept = np.zeros(self._unit_of_row.max() + 1, dtype=bool)
            is_kept[units[np.argpartition(self._turns(split, units), size - 1)[:size]]] = True
            return rows[is_kept[self._unit_of_row[rows]]]

        return training

    @cached_property
    def _unit_of_row(self) -> Ints:
        units = self.design.held_out_units
        return np.arange(self.design.n_rows) if units is None else units.codes

    def _units_of(self, split: int) -> tuple[Ints, Ints]:
        """A split's training rows, and their distinct units."""
        rows = self.splits.train(split)
        return rows, np.flatnonzero(np.bincount(self._unit_of_row[rows]))

    def _turns(self, split: int, units: Ints) -> Ints | Floats:
        """For each unit, a number that is lower the sooner it joins the training set."""
        if self.design.is_series:
            return -units
        generator = Stream(self.seed, "subsamples").generator(split)
        order = generator.permutation(len(units))
        if self.design.strata is None:
            return order
        # Each class starts at 0 and is spread evenly up to 1, so every size has its share of it.
        classes = self._classes.take(units[order])
        rank = np.argsort(classes.order) - classes.bounds[classes.codes]
        turns = np.empty(len(units))
        turns[order] = rank / classes.sizes[classes.codes] + 1e-12 * generator.random(len(units))
        return turns

    @cached_property
    def _classes(self) -> Labels:
        return classes_of_units(self.design)
