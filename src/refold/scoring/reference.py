"""The reference rows, which several splits' models all predict, to show how the fits differ."""

import math

import numpy as np

from refold.data.design import Design
from refold.data.labels import Labels
from refold.data.types import Array, Ints
from refold.engine.lazy import altered
from refold.engine.streams import Stream
from refold.schemes.splits import Reference, Splits
from refold.scoring.heldout import Truth

# These bound the cost. A variance from 512 normal values is off by about √(2 / 512), or 6%.
MOST_ROWS, _MOST_PREDICTIONS, FEWEST_SPLITS = 512, 5000, 10
MOST_OF_GROUP = 16  # rows, so that one large group does not fill a split's part


def choose_reference(splits: Splits, design: Design, seed: int) -> Reference | None:
    """Some of the splits, and rows that they test. One split has no other to be set against."""
    if len(splits) == 1:
        return None
    chosen = reference_splits(splits)
    quota = MOST_ROWS // len(chosen)
    if splits.sizes[chosen].sum() <= MOST_ROWS:
        rows = splits.test_rows[splits.places(chosen)]
    else:
        generator = Stream(seed, "reference").generator()
        groups = None if design.is_series else design.groups
        parts = [_sample(splits.test(split), quota, groups, generator) for split in chosen]
        rows = np.concatenate(parts)
    rows.sort()
    rows = rows[np.diff(rows, prepend=-1) > 0]  # np.unique takes several times as long
    return Reference(chosen, rows, *splits.roles(chosen, rows))


def reference_splits(splits: Splits) -> Ints:
    """The first splits, which keeps repeats whole; or evenly spaced ones, if one repeat is many."""
    affordable = math.isqrt(_MOST_PREDICTIONS * len(splits) // len(splits.test_rows))
    count = min(max(affordable, FEWEST_SPLITS), len(splits))
    in_one_repeat = min(int(splits.bounds.searchsorted(splits.n_rows)), len(splits))
    return np.arange(count) * max(in_one_repeat, count) // count


def with_reference(truth: Truth, reference: Reference, y: Array, design: Design) -> Truth:
    """The truth, with that of the reference rows. They are rows of this target and design."""
    n_splits, n_rows = reference.tested.shape
    rows = reference.rows[np.newaxis].repeat(n_splits, axis=0).ravel()
    weights = None if design.weights is None else design.weights[rows]
    bounds = n_rows * np.arange(n_splits + 1)
    table = Truth(y[rows], rows, bounds, weights, design, truth.seed, truth.classes, truth.positive)
    trained, tested = reference.trained, reference.tested
    return altered(truth, reference=table, reference_trained=trained, reference_tested=tested)


def _sample(rows: Ints, count: int, groups: Labels | None, generator: np.random.Generator) -> Ints:
    """At most `count` of the rows, at random. Those of one group come together."""
    if len(rows) <= count:
        return rows
    drawn = generator.choice(rows, count, replace=False)
    if groups is None:
        return drawn
    turns = np.full(groups.n_levels, count)
    turns[groups.codes[drawn[::-1]]] = np.arange(count)[::-1]  # when each was first drawn
    rows = rows[turns[groups.codes[rows]] < count]
    # Thinning them saves a long sort, and leaves the average group four times what is taken.
    rows = generator.choice(rows, min(len(rows), 4 * MOST_OF_GROUP * count), replace=False)
    rows = rows[np.argsort(turns[groups.codes[rows]], kind="stable")]
    return rows[place_in_run(groups.codes[rows]) < MOST_OF_GROUP][:count]


def place_in_run(keys: Array) -> Ints:
    """For each key, how many equal ones come directly before it."""
    places = np.arange(len(keys))
    return places - np.maximum.accumulate(places * (keys != np.roll(keys, 1)))
