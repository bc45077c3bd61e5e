"""Steps that differ only in size, and reading the smaller ones from a fit of the largest.

This needs real fits, so the general path uses it, just as it shares the leading steps of pipelines.
It takes each ladder from the top. If the largest fails, or cannot stand for the smaller ones, the
next is fitted in its turn.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from refold.data.types import Array, Container
from refold.models.adapter.copies import settings_key
from refold.shortcuts.prefixes.libraries import METHODS, PrefixFamily, prefix_family


class Rung(NamedTuple):
    """One step's place on a ladder: a set of steps that get the same data, and differ in size."""

    family: PrefixFamily
    ladder: Hashable
    size: int
    sizes: set[int]  # of the whole ladder


def find_rungs(
    pipelines: Sequence[Sequence[Any]], needs_real_fits: bool
) -> tuple[list[list[Rung | None]], set[str]]:
    """The rung of each step that has one, and the reasons why others that differ in size have none.

    Steps get the same data if the very same objects come before them.
    """
    ladders: dict[Hashable, set[int]] = defaultdict(set)
    rungs: list[list[Rung | None]] = [[None] * len(steps) for steps in pipelines]
    if needs_real_fits:
        return rungs, set()
    found, obstacles = [], set()
    for steps, places in zip(pipelines, rungs, strict=True):
        for depth, step in enumerate(steps):
            kind: type = type(step)
            family, is_last = prefix_family(kind), depth == len(steps) - 1
            if family and (family.read if is_last else family.cut) and (size := family.size(step)):
                settings = settings_key(step, family.size_names), family.regime(size)
                ladder = (*map(id, steps[:depth]), settings)
                ladders[ladder].add(size)
                found.append((places, depth, step, Rung(family, ladder, size, ladders[ladder])))
    for places, depth, step, rung in found:
        if len(rung.sizes) > 1 and (obstacle := rung.family.obstacle(step)):
            obstacles.add(obstacle)
        elif len(rung.sizes) > 1 or rung.family.reads_quicker(step):
            places[depth] = rung
    return rungs, obstacles


@dataclass(eq=False)
class LargestFit:
    """A fitted step that stands for those below it on its ladder."""

    rung: Rung
    fitted: Any
    transformed: Container = None  # the training rows, if it is a transformer
    _outputs: dict[tuple[str, int], Any] = field(default_factory=dict)

    def serves(self, rung: Rung | None) -> bool:
        return rung is not None and rung.ladder == self.rung.ladder and rung.size <= self.rung.size

    def transformer(self, size: int, X: Container) -> tuple[Any, Container]:
        """The transformer of this size, and what it makes of the training rows X."""
        assert self.rung.family.cut is not None
        return self.rung.family.cut(self.fitted, size, X, self.transformed)

    def output(self, method: str, size: int, X: Container) -> Array:
        """What the method gives at this size. One pass over X serves all the sizes."""
        family, fitted = self.rung.family, self.fitted
        if method == "predict" and family.predicts_likeliest and hasattr(fitted, "classes_"):
            return fitted.classes_[np.argmax(self.output("predict_proba", size, X), axis=1)]
        if (method, id(X)) not in self._outputs:
            assert family.read is not None
            sizes = sorted(each for each in self.rung.sizes if each <= self.rung.size)
            by_size = dict(zip(sizes, family.read(fitted, method, X, sizes), strict=True))
            self._outputs[method, id(X)] = by_size, X  # keeping X keeps its id from being reused
        return self._outputs[method, id(X)][0][size]


@dataclass(frozen=True, eq=False)
class SmallerFit:
    """Predicts as the model of one size would, and has just the methods that it would have."""

    largest: LargestFit
    size: int

    def __getattr__(self, name: str) -> Any:
        if name not in (*METHODS, "classes_"):
            raise AttributeError(name)
        found = getattr(self.largest.fitted, name)
        return partial(self.largest.output, name, self.size) if name in METHODS else found
