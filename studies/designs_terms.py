"""How often `permutation_test` rejects a true null with covariates or a formula, and its power.

The samples differ in age and in batch, which both move the outcome. The smaller sample has the
larger spread, and within groups the effect varies about 0.
"""

from functools import partial

import numpy as np

import refold
from studies import designs_tests
from studies.designs import Layout
from studies.designs_tests import POPULATIONS, labels, varying_effect
from studies.outcome import Outcome

RESAMPLES = 199
N_OUTCOMES = 40  # of the cells of max-T, of which one has the effect


def uneven_groups(r):
    """Twenty groups of 3 to 60 rows."""
    of_row = np.repeat(np.arange(20), np.geomspace(3, 60, 20).round().astype(int))
    return Layout({"groups": of_row}, len(of_row), [of_row])


# Each has a layout, the design whose labels it takes, the ratio of the spreads and the effect.
DESIGNS = {
    "80 rows, sd ratio 3": (lambda r: Layout({}, 80), "rows", 3, 1.8),
    "80 rows, sd ratio 1/3": (lambda r: Layout({}, 80), "rows", 1 / 3, 0.7),
    "30 rows": (lambda r: Layout({}, 30), "rows", 2, 2.5),
    "uneven groups": (uneven_groups, "groups", 2, 2.2),
}
for name, effect in {
    "groups": 1.5,
    "few groups": 2.2,
    "within groups": 0.8,
    "within few groups": 1.0,
    "uneven strata": 1.0,
    "small strata": 1.5,
    "groups + small strata": 1.5,
    "time": 1.2,
}.items():
    DESIGNS[name] = (designs_tests.LAYOUTS[name][0], name, 2, effect)
FORMULA_DESIGNS = ("80 rows, sd ratio 3", "30 rows", "groups", "within groups", "uneven strata")
WITH_COVARIATES = ("mean", "F of means", "corr", "max-T")
OF_FORMULA = ("main effect", "interaction", "F of interaction")


def simulated(design, kind, population, run):
    """The data with no effect, the effect that could be added to it, and the roles."""
    r, shape = np.random.default_rng([run, population == "tuning"]), POPULATIONS[population]
    make, like, ratio, effect = DESIGNS[design]
    layout = make(r)
    arm = labels(layout, like, r, 3 if kind.startswith("F") else 2)
    tested, spread = 1.0 * (arm == 0), np.where(arm == 0, ratio, 1.0)
    age = layout.normal(r) + 0.8 * tested
    batch = np.array(list("abc"))[np.digitize(r.normal(size=layout.size) + tested / 2, [-0.3, 0.6])]
    sex = np.zeros(layout.size)
    for level in np.unique(arm):  # half of each arm, so that no cell is nearly empty
        sex[arm == level] = r.permutation((arm == level).sum()) % 2
    data = {"arm": arm.astype(str), "age": age, "batch": batch, "sex": sex}
    signal = 2 * age + (batch == "b") + layout.stratum_effect
    if kind == "corr":
        dose = layout.normal(r)
        if layout.shared and not designs_tests.LAYOUTS[like][1]:
            dose = r.normal(size=layout.size)[layout.shared[0]]
        data |= {"dose": dose, "age": age + 0.7 * dose}
        tested, signal, spread = dose / 2, signal + 1.4 * dose, np.sqrt(0.6 + 0.4 * dose**2)
    elif "interaction" in kind:
        signal, tested = signal + 2 * tested + sex, 1.5 * tested * (sex - 0.5)
    elif kind == "main effect":
        signal = signal + sex

    def outcome():
        noise = shape(layout.normal(r)) * spread
        return signal + noise + varying_effect(layout, like, r) * (tested - tested.mean())

    data |= {
        f"y{number or ''}": outcome() for number in range(N_OUTCOMES if kind == "max-T" else 1)
    }
    return data, (-1) ** run * effect * tested, layout.roles


def outcome(design, kind, population, run):
    data, effect, roles = simulated(design, kind, population, run)
    data["moved"] = data["y"] + effect
    test = partial(refold.permutation_test, n_resamples=RESAMPLES, rng=run, n_jobs=1, **roles)
    adjusted = partial(test, covariates=["age", "batch"])
    if kind == "max-T":
        del data["sex"], data["y"]
        *nulls, moved = adjusted(data, by="arm", adjust="maxT").pvalue_adjusted
        null = min(nulls)
    elif kind == "corr":
        null, moved = adjusted(data, ["corr(y, dose)", "corr(moved, dose)"], shuffle="dose").pvalue
    elif kind in WITH_COVARIATES:
        null, moved = adjusted(data, ["mean(y)", "mean(moved)"], by="arm").pvalue
    else:
        result = test(data, "y + moved ~ arm*sex + age + batch")
        null, moved = result.pvalue.reshape(2, -1)[:, 0 if kind == "main effect" else -1]
    return Outcome(pvalue=null, detected=moved <= 0.05)


# The sizes of the samples, the first one's spread, and the share of the columns that have it.
MANY_COLUMNS = {
    "20 + 60, sd ratio 3": ((20, 60), 3, 1),
    "20 + 60, sd ratio 3 in a third": ((20, 60), 3, 1 / 3),
    "20 + 60, sd ratio 1": ((20, 60), 1, 1),
    "20 + 20, sd ratio 3": ((20, 20), 3, 1),
    "8 + 16, sd ratio 2": ((8, 16), 2, 1),
}
# Holm and BH can reject nothing among 200 columns with fewer shuffles than these.
ADJUSTED = {
    "max-T": {"adjust": "maxT", "n_resamples": RESAMPLES},
    "max-T of a formula": {"adjust": "maxT", "n_resamples": RESAMPLES},
    "max-T of medians": {"adjust": "maxT", "n_resamples": 39, "statistic": "median"},
    "Holm": {"adjust": "holm", "n_resamples": 3999},
    "BH": {"adjust": "bh", "n_resamples": 3999},
}


def many_columns(design, kind, population, run):
    """Whether any of 200 columns with equal means and medians is found to differ."""
    r, (sizes, ratio, share) = np.random.default_rng([run, 2]), MANY_COLUMNS[design]
    arm = np.repeat([0.0, 1.0], sizes)
    columns = POPULATIONS[population](r.normal(size=(len(arm), 200)))
    columns[arm == 0, : round(200 * share)] *= ratio
    test = partial(refold.permutation_test, rng=run, n_jobs=1, **ADJUSTED[kind])
    if "formula" in kind:
        return Outcome(pvalue=test(np.column_stack([arm, columns]), ". ~ x0").pvalue_adjusted.min())
    return Outcome(pvalue=test(columns, by=arm).pvalue_adjusted.min())


def cells(population):
    tables = {
        "permutation_test with covariates": (outcome, DESIGNS, WITH_COVARIATES),
        "permutation_test of a formula": (outcome, FORMULA_DESIGNS, OF_FORMULA),
        "permutation_test of many columns": (many_columns, MANY_COLUMNS, ADJUSTED),
    }
    return {
        (verb, design, kind): partial(simulate, design, kind, population)
        for verb, (simulate, designs, kinds) in tables.items()
        for design in designs
        for kind in kinds
    }


CELLS, TUNING_CELLS = cells("reported"), cells("tuning")
