"""What one simulated data set shows of a call, and the summary of many."""

import math
import warnings
from contextlib import suppress
from typing import NamedTuple

import numpy as np

import refold


class Outcome(NamedTuple):
    """For an interval use `of_interval`; for a test of a true null, give `pvalue`.

    Where there is a real effect to find, give `detected`, alone or with either of those.
    """

    covered: float = math.nan  # True or False, or the share of new rows that were covered
    pvalue: float = math.nan
    error_ratio: float = math.nan  # the standard error over its closed form, where there is one
    width: float = math.nan
    error: float = math.nan  # the estimate less the true value
    stretch: float = math.nan  # see `stretch_to_hold`
    detected: float = math.nan  # True or False
    peer_detected: float = math.nan

    @classmethod
    def of_interval(cls, estimate, interval, truth, **more):
        low, high = interval
        sizes = high - low, estimate - truth, float(stretch_to_hold(truth, estimate, low, high))
        more |= zip(("width", "error", "stretch"), sizes, strict=True)
        return cls(low <= truth <= high, **more)


def stretch_to_hold(truth, estimate, low, high):
    """The factor by which an interval must grow about its estimate to just hold the truth."""
    with np.errstate(all="ignore"):
        arm = np.where(truth > estimate, high - estimate, estimate - low)
        return np.where(truth == estimate, 0, np.divide(abs(truth - estimate), np.maximum(arm, 0)))


def sharpness(widths, errors):
    """The median width, over that of the central 95% of the estimate's actual errors.

    At 1, the interval is as narrow as a fixed one that knew the law of the errors. It is NaN where
    there is nothing to compare with, as when many estimates are infinite or none is ever wrong.
    """
    with warnings.catch_warnings(action="ignore"):
        low, high = np.nanquantile(errors, [0.025, 0.975])
        return np.nanmedian(widths) / (high - low) if 0 < high - low < math.inf else math.nan


def rescaled(sharpness, stretches):
    """The sharpness of the same intervals, scaled by the one factor at which they cover 95%.

    Only a simulation can know that factor. What it removes is slack. What is left above 1 is the
    price of estimating the width, and of any bias, from so few units.
    """
    return sharpness * np.quantile(stretches, 0.95, method="higher")


# The cells of scores count their runs from here. Earlier ones were seen as the interval was shaped.
FRESH_RUN = 10_000
STAGE = 400  # runs after which a cell may be settled


def summarise(simulate, runs, stop_early=False):
    """Coverage and sharpness, or rejection at 5%; any power; and the share of runs refused.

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
    return "rejection" not in found or 0.035 + margin <= found["rejection"] <= 0.065 - margin


def _figures(outcomes, runs):
    if not outcomes:
        return {"refused": 1.0}
    seen = Outcome(*np.array(outcomes, float).T)
    given = Outcome(*(not np.isnan(values).all() for values in seen))
    found = {"refused": 1 - len(outcomes) / runs, "runs": runs}
    if given.pvalue:
        found["rejection"] = np.mean(seen.pvalue <= 0.05)
    elif given.covered:
        found["coverage"] = seen.covered.sum() / runs
    if given.width:
        found["sharpness"] = sharpness(seen.width, seen.error)
    if given.stretch:
        found["rescaled"] = rescaled(found["sharpness"], seen.stretch)
    if given.detected:
        found["power"] = np.nansum(seen.detected) / runs
    if given.peer_detected:
        found["peer_power"] = np.nansum(seen.peer_detected) / runs
    if given.error_ratio:
        found["error_ratio"] = np.nanmedian(seen.error_ratio)
    return found
