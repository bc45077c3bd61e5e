"""Pilots: a few random arrangements, which show where a null distribution lies and how widely."""

from typing import TypeVar

import numpy as np

from refold.data.errors import listed
from refold.data.types import Floats
from refold.engine.streams import Stream
from refold.procedures.permutation.contract import TestStatistic
from refold.schemes.permutation import Arrangements

A = TypeVar("A", bound=Arrangements)

# The pilot's mean then has a standard error of 1 / √200 = 7% of the null's spread, and its
# standard deviation one of 1 / √400 = 5%.
PILOT_SIZE = 200


def pilot_scheme(scheme: A) -> A:
    """Random arrangements, the same for every seed, even where all could be enumerated."""
    return scheme.at_random(Stream(0, "pilot"))


def pilot_values(statistic: TestStatistic, scheme: Arrangements, count: int) -> Floats:
    """The statistic in a pilot, as (outputs, arrangements)."""
    return statistic.bind(pilot_scheme(scheme)).evaluate_all(count, n_jobs=1).values


def centre_and_spread(statistic: TestStatistic, scheme: Arrangements) -> tuple[Floats, Floats]:
    """The mean and standard deviation of each output's null distribution, where it is finite."""
    values = np.ma.masked_invalid(pilot_values(statistic, scheme, PILOT_SIZE))
    return values.mean(axis=1).filled(0), values.std(axis=1).filled(0)


def notes_on_confounding(statistic: TestStatistic, scheme: Arrangements) -> tuple[str, ...]:
    """For blocks that differ: how far they alone move an estimate that is of all the rows."""
    if statistic.kind != "estimate" or statistic.is_within_blocks:
        return ()
    centres = listed(float(f"{centre:.4g}") for centre in centre_and_spread(statistic, scheme)[0])
    return (f"The strata or groups alone give about {centres}; the test measures from there.",)
