"""What one simulated data set shows of a call, and the summary of many."""

import math
from contextlib import suppress
from typing import NamedTuple

import numpy as np

import refold


class Outcome(NamedTuple):
    """For an interval give `covered`; for a test of a true null, `pvalue`."""

    covered: float = math.nan  # True or False, or the share of new rows that were covered
    pvalue: float = math.nan
    error_ratio: float = math.nan  # the standard error over its closed form, where there is one


STAGE = 400  # runs after which a cell may be settled


def summarise(simulate, runs, stop_early=False):
    """The coverage or the rate of rejection at 5%, and the share of runs that were refused.

    With `stop_early`, a cell ends at the first stage after which it is inside its target by a
    standard error of simulation. Doubtful cells get all the runs.
    """
    outcomes = []
    for done in range(1, runs + 1):
        with suppress(refold.InputError):
            outcomes.append(simulate(done - 1))
        if done == 20 and not outcomes:  # the design is refused, whatever the data
            break
        if stop_early and done % STAGE == 0 and meets(_figures(outcomes, done), done):
            break
    return _figures(outcomes, done)


def meets(found, runs=math.inf):
    """Whether a cell meets its target, by a standard error of this many runs."""
    margin = math.sqrt(0.05 * 0.95 / runs) - 1e-9
    if "coverage" in found:
        return found["coverage"] >= 0.93 + margin
    return 0.035 + margin <= found["rejection"] <= 0.065 - margin


def _figures(outcomes, runs):
    if not outcomes:
        return {"refused": 1.0}
    covered, pvalues, ratios = np.array(outcomes, float).T
    found = {"refused": 1 - len(outcomes) / runs, "runs": runs}
    if np.isnan(pvalues).all():
        found["coverage"] = covered.sum() / runs
    else:
        found["rejection"] = np.mean(pvalues <= 0.05)
    if not np.isnan(ratios).all():
        found["error_ratio"] = np.nanmedian(ratios)
    return found
