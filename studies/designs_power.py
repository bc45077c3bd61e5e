"""How often the default tests find a real effect, under every design that they accept.

For `permutation_test`, the effect is 2.5 times the standard deviation of the estimate, which a z
test that knew it would find 71% of the time. For `permutation_test_model`, the population is that
of `designs_models.py` with a weak signal. On independent rows, its peer is the F test.
"""

from functools import cache, partial

import numpy as np
from scipy import stats

import refold
from studies import designs_models
from studies.designs_tests import LAYOUTS, POPULATIONS, SPREAD, labels, varying_effect
from studies.outcome import Outcome
from studies.permutation import RESAMPLES

STATISTICS = {"mean": "mean(x)", "median": "median(x)", "shuffled slope": "cov(x, y) / var(y)"}
DESIGNS = [
    *("rows", "groups", "few groups", "small strata", "time", "groups + small strata"),
    *("time + strata", "uneven strata", "within groups", "within few groups"),
]
# Rows that depend on each other carry less evidence, and so get a stronger signal.
SIGNALS = {
    "independent rows": 0.2,
    "groups": 0.35,
    "few groups": 0.35,
    "small strata": 0.2,
    "time": 0.35,
    "weights": 0.2,
    "groups + time": 0.35,
}


def tested(design, kind, run, effect, n_resamples=RESAMPLES):
    """A test of samples that differ in size and spread, or of a slope, as in `designs_tests.py`."""
    r = np.random.default_rng([run, 2])
    make, is_within = LAYOUTS[design]
    layout = make(r)
    noise = POPULATIONS["reported"](layout.normal(r))
    effect = effect + varying_effect(layout, design, r)
    if kind == "shuffled slope":
        is_of_groups = layout.shared and not is_within
        y = r.normal(size=layout.size)[layout.shared[0]] if is_of_groups else layout.normal(r)
        data, role = {"x": noise + effect * y, "y": y}, {"shuffle": "y"}
    else:
        by = labels(layout, design, r, 2)
        data, role = {"x": np.where(by == 0, SPREAD * noise + effect, noise)}, {"by": by}
    options = {"n_resamples": n_resamples, "rng": run, "n_jobs": 1, **role, **layout.roles}
    return refold.permutation_test(data, STATISTICS[kind], **options)


@cache
def standard_deviation(design, kind):
    """Of the estimate with no effect, from runs that the cell does not use."""
    return np.std([tested(design, kind, 10**6 + run, 0.0, 19).estimate for run in range(400)])


def of_statistic(design, kind, run):
    result = tested(design, kind, run, 2.5 * standard_deviation(design, kind))
    return Outcome(detected=result.pvalue <= 0.05)


def of_model(design, kind, run):
    sample, pvalue = designs_models.model_test(design, kind, run, SIGNALS[design])
    if design != "independent rows":
        return Outcome(detected=pvalue <= 0.05)
    terms, (n, p) = np.column_stack([np.ones(len(sample.X)), sample.X]), sample.X.shape
    unexplained = np.linalg.lstsq(terms, sample.y)[1][0] / (n * sample.y.var())
    textbook = stats.f.sf((1 / unexplained - 1) * (n - p - 1) / p, p, n - p - 1)
    return Outcome(detected=pvalue <= 0.05, peer_detected=textbook <= 0.05)


CELLS = {
    ("power of permutation_test", design, kind): partial(of_statistic, design, kind)
    for design in DESIGNS
    for kind in STATISTICS
} | {
    ("power of permutation_test_model", design, kind): partial(of_model, design, kind)
    for design in SIGNALS
    for kind in ("mean loss", "rate", "auc")
}
