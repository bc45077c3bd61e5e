"""Picking a candidate by its score, and what the picking does to that score."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from refold.data.types import Floats, Ints
from refold.engine.blas import one_blas_thread

# These two only bound the cost. The held-out rows are summed into bins, which are then resampled:
# a spread from B bins is off by about 1 / √(2B) of itself, which is 6% here.
BINS = 128
_DRAWS = 400  # the mean over this many has a twentieth of the error of one draw
_ROUNDING = 1e-12  # losses that differ by less, relatively, are tied


@dataclass(frozen=True, eq=False)
class PickingRule:
    """Takes the most preferred candidate whose loss is within the best one's tolerance."""

    tolerances: Floats  # of each candidate: its standard error for rule="1se", or else 0
    preference: Ints  # the candidates, the most preferred first

    def pick(self, losses: Floats) -> Ints:
        """The pick for each row of `losses`, which has a column for each candidate."""
        least = losses.min(axis=-1, keepdims=True)
        tolerance = self.tolerances[losses.argmin(axis=-1, keepdims=True)]
        is_near = losses[..., self.preference] <= least + tolerance + _ROUNDING * abs(least)
        return self.preference[is_near.argmax(axis=-1)]


def optimism(losses: Floats, influence: Floats, shares: Floats, rule: PickingRule) -> Floats:
    """By each metric, how much worse than its loss the winner is likely to be for being picked.

    Bins are resampled; the pick is made in the bag, by the first metric, and scored out of it
    (Tsamardinos and others, 2018). `losses` is (metrics, candidates), `influence` is (bins,
    metrics, candidates), and `shares` are the bins' parts of the weight.
    """
    with one_blas_thread():
        sums = _bags(len(shares)) @ np.column_stack([shares, influence.reshape(len(shares), -1)])
    sums = sums[:, (sums[..., 0] > 0).all(axis=0)]
    if not sums.size:
        return np.zeros(len(losses))
    inside, outside = losses + (sums[..., 1:] / sums[..., :1]).reshape(2, -1, *losses.shape)
    picked = outside[np.arange(len(outside)), :, rule.pick(inside[:, 0])]
    # The winner's own mean out of the bag is its loss, so subtracting it removes only noise.
    gains = np.mean(picked - outside[..., rule.pick(losses[0])], axis=0)
    return gains if gains[0] > 0 else np.zeros(len(losses))


@lru_cache(maxsize=8)
def _bags(n_bins: int) -> Floats:
    """How often each draw takes each bin, and whether it leaves it out. Any fixed draws serve."""
    counts = np.random.default_rng(0).multinomial(n_bins, np.full(n_bins, 1 / n_bins), _DRAWS)
    return np.array([counts, counts == 0], dtype=float)
