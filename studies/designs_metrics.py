"""Whether the intervals of metrics and shapes, and the bands of curves, cover under each design."""

from functools import cache, partial

import numpy as np
import pandas as pd
from scipy import special
from sklearn import metrics
from sklearn.linear_model import LogisticRegression

import refold
from refold.data.design import resolve_design
from refold.scoring.curves import banded_curve
from refold.scoring.heldout import Truth
from studies import designs
from studies.bootstrap import RESAMPLES
from studies.outcome import Outcome

POPULATION_ROWS = 10**6


def rows(count):
    return lambda r: designs.Layout({}, count)


# Each has its layout, and the value of a standard normal above which a row is positive.
DESIGNS = {
    "60 rows": (rows(60), 0.25),
    "300 rows": (rows(300), 0.25),
    "500 rows, 5% positive": (rows(500), 1.645),
    "groups": (designs.groups, 0.25),
    "time": (designs.time, 0.25),
    "crossed groups": (designs.crossed_groups, 0.25),
    "groups + weights": (designs.with_weights(designs.groups), 0.25),
}


def slope(truth, p):
    return LogisticRegression(C=np.inf).fit(np.c_[special.logit(p)], truth).coef_.item()


# The columns of each, and its value according to another library.
STATISTICS = {
    "average_precision": ("y p", metrics.average_precision_score),
    "specificity": ("y guess", partial(metrics.recall_score, pos_label=False)),
    "balanced_accuracy": ("y guess", metrics.balanced_accuracy_score),
    "mcc": ("y guess", metrics.matthews_corrcoef),
    "kappa": ("y guess", metrics.cohen_kappa_score),
    "kappa, 3 classes": ("kind called", metrics.cohen_kappa_score),
    "calibration_slope": ("y p", slope),
    "mape": ("price forecast", metrics.mean_absolute_percentage_error),
    "skew": ("price", lambda x: pd.Series(x).skew()),
    "kurtosis": ("price", lambda x: pd.Series(x).kurt()),
}
CURVES = ("roc", "precision_recall", "calibration")
CORRELATION = 0.75  # of a score and the truth behind it


def columns(x, noise, cut):
    z = CORRELATION * x + np.sqrt(1 - CORRELATION**2) * noise
    return {
        "x": x,
        "y": z > cut,
        "p": special.expit(1.5 * (x - cut)),
        "guess": x > cut,
        "kind": np.digitize(z, [-0.5, cut]),
        "called": np.digitize(x, [-0.5, cut]),
        "price": np.exp(0.15 * z),
        "forecast": np.exp(0.1 * x),
    }


def simulated(design, run):
    r, (layout, cut) = np.random.default_rng([31, run]), DESIGNS[design]
    layout = layout(r)
    roles = layout.roles | ({} if layout.weights is None else {"weights": layout.weights})
    return columns(layout.normal(r), layout.normal(r), cut), roles


@cache
def population(cut):
    return columns(*np.random.default_rng(0).normal(size=(2, POPULATION_ROWS)), cut)


@cache
def true_value(kind, cut):
    names, function = STATISTICS[kind]
    return function(*(population(cut)[name] for name in names.split()))


def of_statistic(design, kind, run):
    data, roles = simulated(design, run)
    expression = f"{kind.partition(',')[0]}({STATISTICS[kind][0].replace(' ', ', ')})"
    found = refold.bootstrap(data, expression, n_resamples=RESAMPLES, rng=run, n_jobs=1, **roles)
    truth = true_value(kind, DESIGNS[design][1])
    return Outcome.of_interval(found.estimate, found.confidence_interval, truth)


@cache
def true_curve(kind, cut):
    y, p = population(cut)["y"], population(cut)["p"]
    if kind == "roc":
        return metrics.roc_curve(y, p)[:2]
    if kind == "precision_recall":
        return [values[::-1] for values in metrics.precision_recall_curve(y, p)[1::-1]]
    order = np.argsort(p)
    return p[order], y[order].cumsum()


def of_band(design, kind, run):
    """The share of the band's points at which it holds the population's curve."""
    (data, roles), cut = simulated(design, run), DESIGNS[design][1]
    y, resolved = data["y"] * 1, resolve_design(data, {}, roles, "raise")[0]
    rows = np.arange(len(y))
    truth = Truth(y, rows, np.array([0, len(y)]), resolved.weights, resolved, run, np.arange(2))
    curve, (x, height) = banded_curve(kind, truth, 1, data["p"], 0.95), true_curve(kind, cut)
    if kind == "calibration":  # the population's share between each bin's edges
        edges = np.quantile(data["p"], np.linspace(0, 1, len(curve.band_x) + 1))
        places = x.searchsorted(edges).clip(max=len(x) - 1)
        expected = np.diff(height[places]) / np.diff(places)
    else:
        expected = np.interp(curve.band_x, x, height)
    return Outcome(np.mean((curve.low <= expected) & (expected <= curve.high)))


CELLS = {
    **{
        ("metrics", d, kind): partial(of_statistic, d, kind) for d in DESIGNS for kind in STATISTICS
    },
    **{("bands", d, kind): partial(of_band, d, kind) for d in DESIGNS for kind in CURVES},
}
