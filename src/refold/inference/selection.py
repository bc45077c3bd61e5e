"""Picking a candidate by its score, and what the picking does to that score."""

import numpy as np

from refold.data.types import Floats, Ints
from refold.engine.streams import Stream

BINS = 250  # the held-out rows are summed into this many, which are resampled
_DRAWS = 400
_ROUNDING = 1e-12


def pick(losses: Floats, slack: Floats, preference: Ints) -> Ints:
    """For each row of `losses`, the most preferred candidate within the best one's `slack`."""
    least = losses.min(axis=-1, keepdims=True)
    allowed = least + slack[losses.argmin(axis=-1, keepdims=True)] + _ROUNDING * abs(least)
    return preference[(losses[..., preference] <= allowed).argmax(axis=-1)]


def optimism(
    losses: Floats, influence: Floats, shares: Floats, slack: Floats, preference: Ints, seed: int
) -> float:
    """How much worse than its loss the winner is likely to be, for having been picked.

    Bins are resampled; the pick is made in the bag and scored out of it (Tsamardinos and others,
    2018). `influence` is (bins, candidates), and `shares` are the bins' parts of the weight.
    """
    n_bins = len(shares)
    drawn = Stream(seed, "selection").generator().integers(n_bins, size=(_DRAWS, n_bins))
    drawn += n_bins * np.arange(_DRAWS)[:, np.newaxis]
    counts = np.bincount(drawn.ravel(), minlength=drawn.size).reshape(drawn.shape).astype(float)
    counts = counts[(counts @ shares > 0) & ((counts == 0) @ shares > 0)]
    if not len(counts):
        return 0.0
    inside, outside = (
        losses + bag @ influence / (bag @ shares)[:, np.newaxis] for bag in (counts, counts == 0)
    )
    picked = outside[np.arange(len(outside)), pick(inside, slack, preference)]
    # The winner's own mean out of the bag is its loss, so subtracting it removes only noise.
    return max(float(np.mean(picked - outside[:, pick(losses, slack, preference)])), 0.0)
