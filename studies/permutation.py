"""How often the default permutation test rejects a true null at 5%, beside the plain test of
means, which is what SciPy's documentation shows. Coverage here is the share not rejected.
Power is the share rejected once the first sample is moved, up or down, by 2.5 standard errors."""

from functools import partial

import numpy as np

import refold

RESAMPLES = 399
EFFECT = 2.5  # in standard errors; a z test would find it 71% of the time
DRAWS = {
    "normal": lambda r, n: r.normal(size=n),
    "t(3)": lambda r, n: r.standard_t(3, n) / 3**0.5,
    "exponential": lambda r, n: r.exponential(size=n) - 1,
}


def two_samples(draw, sizes, spread, run):
    r = np.random.default_rng([*sizes, run])
    first, second = spread * draw(r, sizes[0]), draw(r, sizes[1])
    shift = (-1) ** run * EFFECT * np.sqrt(spread**2 / sizes[0] + 1 / sizes[1])
    test = partial(refold.permutation_test, n_resamples=RESAMPLES, rng=run)
    return [
        test((first + effect, second), studentize=studentize).pvalue
        for effect in (0, shift)
        for studentize in (True, False)
    ]


def many_columns(shared, run):
    """The least p-value of 200 columns with no effect, adjusted and not."""
    r = np.random.default_rng(run)
    data = [r.normal(size=(n, 200)) + shared * r.normal(size=(n, 1)) for n in (12, 18)]
    found = refold.permutation_test(tuple(data), adjust="maxT", n_resamples=RESAMPLES, rng=run)
    return found.pvalue_adjusted.min(), found.pvalue.min()


def summary(simulate, runs):
    """`simulate` gives both tests' p-values under the null and then, if it can, under an effect."""
    kept = np.mean([np.greater(simulate(run), 0.05) for run in range(runs)], axis=0)
    found = {"coverage": kept[0], "peer_coverage": kept[1]}
    return found | ({"power": 1 - kept[2], "peer_power": 1 - kept[3]} if len(kept) > 2 else {})


CELLS = {
    f"test, {name}, {sizes[0]} + {sizes[1]}, sd ratio {spread:g}": partial(
        summary, partial(two_samples, draw, sizes, spread)
    )
    for name, draw in DRAWS.items()
    for sizes, spread in [((8, 20), 1), ((20, 20), 3), ((20, 60), 3), ((20, 60), 1 / 3)]
}
for name, shared in {"independent": 0, "correlated": 1.5}.items():
    CELLS[f"max-T, 200 {name} columns"] = partial(summary, partial(many_columns, shared))
