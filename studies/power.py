"""The power of the default permutation tests, beside that of a textbook test.

The data meet the textbook test's assumptions, so any gap is what refold pays for assuming less.
Each case takes a generator and the size of an effect, and gives the arguments of
`permutation_test` and the textbook's p-value.
"""

from functools import partial

import numpy as np
from scipy import signal, stats

import refold
from studies.permutation import RESAMPLES, summary


def means(sizes, spread, r, effect):
    samples = spread * r.normal(size=sizes[0]) + effect, r.normal(size=sizes[1])
    return {"data": samples}, stats.ttest_ind(*samples, equal_var=spread == 1).pvalue


def trimmed_means(r, effect):
    samples = r.standard_t(3, 20) + effect, r.standard_t(3, 30)
    textbook = stats.ttest_ind(*samples, equal_var=False, trim=0.2).pvalue
    return {"data": samples, "statistic": "trimmed_mean(0.2)"}, textbook


def medians(r, effect):
    samples = r.standard_t(3, 20) + effect, r.standard_t(3, 30)
    textbook = stats.median_test(*samples, correction=False).pvalue
    return {"data": samples, "statistic": "median"}, textbook


def three_means(r, effect):
    samples = tuple(r.normal(size=(3, 12)) + effect * np.array([[0], [0.5], [1]]))
    return {"data": samples}, stats.f_oneway(*samples).pvalue


def one_mean(r, effect):
    x = r.normal(size=12) + effect
    return {"data": x}, stats.ttest_1samp(x, 0).pvalue


def related(statistic, textbook, r, effect):
    x, noise = r.normal(size=(2, 25))
    data = {"x": x, "y": effect * x + noise}
    arguments = {"data": data, "statistic": f"{statistic}(x, y)", "shuffle": "y"}
    return arguments, textbook(*data.values()).pvalue


def area(r, effect):
    y = np.arange(40) < 15
    x = r.normal(size=40) + effect * y
    arguments = {"data": {"x": x, "y": y}, "statistic": "auc(y, x)", "shuffle": "y"}
    return arguments, stats.mannwhitneyu(x[y], x[~y]).pvalue


def treated_groups(count, r, effect):
    is_treated = np.arange(count) % 2
    x = r.normal(size=(count, 8)) + (0.7 * r.normal(size=count) + effect * is_treated)[:, None]
    groups = np.repeat(np.arange(count), 8)
    textbook = stats.ttest_ind(x[1::2].mean(axis=1), x[::2].mean(axis=1)).pvalue
    return {"data": x.ravel(), "by": is_treated[groups], "groups": groups}, textbook


def within_groups(r, effect):
    """Each of 12 groups has 5 rows of each sample, and an effect of its own."""
    x = r.normal(size=(12, 2, 5)) + 0.5 * r.normal(size=(12, 2, 1)) + [[0], [effect]]
    groups, by, _ = np.indices(x.shape).reshape(3, -1)
    textbook = stats.ttest_rel(*x.mean(axis=2).T).pvalue
    return {"data": x.ravel(), "by": by, "groups": groups}, textbook


def two_series(r, effect):
    """The textbook test is told the autocorrelation, and takes it out of both series."""
    x, noise = r.normal(size=(2, 150))
    shocks = np.array([x, effect * x + noise])
    x, y = signal.lfilter([1], [1, -0.5], shocks)
    data = {"x": x, "y": y}
    arguments = {"data": data, "statistic": "corr(x, y)", "shuffle": "y", "time": np.arange(150)}
    return arguments, stats.pearsonr(*shocks).pvalue


def many_columns(r, effect):
    """The effect is in the first of 50 correlated columns, and only its p-value counts."""
    samples = tuple(r.normal(size=(n, 50)) + 1.5 * r.normal(size=(n, 1)) for n in (12, 18))
    samples[0][:, 0] += effect
    textbook = stats.ttest_ind(samples[0][:, 0], samples[1][:, 0]).pvalue
    return {"data": samples, "adjust": "maxT"}, 50 * textbook


def pvalues(case, effect, run):
    found = []
    for size in (0, effect):
        arguments, textbook = case(np.random.default_rng(run), size)
        result = refold.permutation_test(**arguments, n_resamples=RESAMPLES, rng=run, n_jobs=1)
        found += [result.pvalue_adjusted[0] if "adjust" in arguments else result.pvalue, textbook]
    return found


_CASES = {
    "means, 8 + 20; Student's t": (partial(means, (8, 20), 1), 1.0),
    "means, 20 + 60, sd ratio 3; Welch's t": (partial(means, (20, 60), 3), 1.7),
    "trimmed means, t(3), 20 + 30; Yuen's t": (trimmed_means, 0.9),
    "medians, t(3), 20 + 30; Mood's test": (medians, 1.0),
    "three means of 12; F": (three_means, 1.1),
    "one mean of 12; t": (one_mean, 0.75),
    "corr, 25 rows; Pearson's test": (partial(related, "corr", stats.pearsonr), 0.5),
    "spearman, 25 rows; its t": (partial(related, "spearman", stats.spearmanr), 0.5),
    "auc, 15 + 25; Mann-Whitney": (area, 0.8),
    "10 groups; t of their means": (partial(treated_groups, 10), 1.3),
    "32 groups; t of their means": (partial(treated_groups, 32), 0.7),
    "within 12 groups; paired t": (within_groups, 0.7),
    "corr of two AR(0.5) series of 150; Pearson's test of their shocks": (two_series, 0.2),
    "max-T, one of 50 columns; Bonferroni's t": (many_columns, 2.2),
}
CELLS = {
    f"power, {name}": partial(summary, partial(pvalues, *case)) for name, case in _CASES.items()
}
