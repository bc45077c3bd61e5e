"""A statistic of simulated data sets, each of which is read just as the user's data was."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

import numpy as np

from refold.data.errors import InputError
from refold.data.messages import keyword, tagged
from refold.inference.traits import Traits
from refold.schemes.scheme import Identity, Scheme
from refold.schemes.simulation import Simulation
from refold.schemes.units import design_units
from refold.statistics.build import build
from refold.statistics.callables import UNDEFINED, Called
from refold.statistics.contrasts import Comparable, Contrasts
from refold.statistics.observations import Observations
from refold.statistics.statistic import BoundStatistic, Evaluation, Statistic, concatenated


@dataclass(frozen=True, eq=False)
class Simulated:
    """The statistic `original`, whose replicates under a `Simulation` come from new data."""

    original: Statistic
    read: Callable[[Any], Sequence[Observations]]  # `observe`, for the same statistics and roles
    samples: Sequence[Any]  # the levels of `by`
    contrasts: Contrasts
    smooth = False  # no replicate has a standard error

    @property
    def names(self) -> tuple[str, ...]:
        return self.original.names

    @property
    def notes(self) -> tuple[str, ...]:
        return self.original.notes

    def compared(self, contrasts: Contrasts) -> "Simulated":
        original = cast(Comparable, self.original).compared(contrasts)
        return replace(self, original=original, contrasts=contrasts)

    def traits(self, output: int) -> Traits:
        """Only the bounds hold under any model. A closed form stays as the last resort."""
        known = self.original.traits(output)
        forms = known.closed_forms if known.family == "smooth" else ()
        return Traits("simulated", known.bounds, forms, known.contrast)

    def bind(self, scheme: Scheme, *, errors: bool = False, alone: bool = True) -> BoundStatistic:
        if not scheme.simulates:
            return self.original.bind(scheme, errors=errors, alone=alone)
        on_data = self.original.bind(Identity(scheme.units)).evaluate_first()
        evaluate = partial(self._evaluate, cast(Simulation, scheme), on_data)
        return BoundStatistic(evaluate, on_data.values.nbytes, "simulated data", compiled=False)

    def _evaluate(self, scheme: Simulation, on_data: Evaluation, chunk: range) -> Evaluation:
        values, failure = np.full((len(on_data.values), len(chunk)), np.nan), None
        n_inverted = 0
        for column, data in enumerate(map(scheme.data_set, chunk)):
            try:
                runs = self.read(data)
            except InputError as error:
                raise _unlike_the_data(tagged(error)) from None
            try:
                found = self._of(runs)
            except UNDEFINED as error:
                failure = f"{type(error).__name__}: {error}"
                continue
            if len(found.values) != len(values):
                raise _unlike_the_data("It gives another number of outputs.")
            values[:, column] = found.values[:, 0] + (found.offsets - on_data.offsets)
            n_inverted = n_inverted + found.n_inverted
        return Evaluation(values, on_data.offsets, None, failure, n_inverted)

    def _of(self, runs: Sequence[Observations]) -> Evaluation:
        """The outputs on one simulated data set."""
        built = []
        for observations in runs:
            by, identity = observations.design.by, Identity(design_units(observations.design))
            if by is not None and list(by.levels) != list(self.samples):
                raise InputError("A simulated data set does not have the samples of the data.")
            statistic = build(observations, identity, self.contrasts)
            built += [(part, identity) for part in getattr(statistic, "parts", [statistic])]
        functions = (
            it for it in getattr(self.original, "parts", [self.original]) if isinstance(it, Called)
        )
        return concatenated(
            [
                part.on_data(next(functions).outputs)
                if isinstance(part, Called)
                else part.bind(identity).evaluate(range(1))
                for part, identity in built
            ]
        )


def _unlike_the_data(fault: str) -> InputError:
    return InputError(
        f"{keyword('simulate')} must return a data set of the same form as the data. {fault}"
    )
