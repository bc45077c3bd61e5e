"""What one simulated data set shows of a call, and the summary of many."""

import math
from typing import NamedTuple

import numpy as np

import refold


class Outcome(NamedTuple):
    """For an interval give `covered`; for a test of a true null, `pvalue`."""

    covered: float = math.nan  # True or False, or the share of new rows that were covered
    pvalue: float = math.nan
    error_ratio: float = math.nan  # the standard error over its closed form, where there is one


def summarise(simulate, runs):
    """The coverage or the rate of rejection at 5%, and the share of runs that were refused."""
    outcomes = []
    for run in range(runs):
        try:
            outcomes.append(simulate(run))
        except refold.InputError:
            if run == 19 and not outcomes:  # the design is refused, whatever the data
                break
    if not outcomes:
        return {"refused": 1.0}
    covered, pvalues, ratios = np.array(outcomes, float).T
    found = {"refused": 1 - len(outcomes) / runs}
    if np.isnan(pvalues).all():
        found["coverage"] = covered.sum() / runs
    else:
        found["rejection"] = np.mean(pvalues <= 0.05)
    if not np.isnan(ratios).all():
        found["error_ratio"] = np.nanmedian(ratios)
    return found
