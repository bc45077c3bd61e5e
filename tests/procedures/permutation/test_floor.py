"""Which tests are never given a smaller p-value than that of Student's t or the F."""

import numpy as np
import pytest
from scipy import stats

from refold import permutation_test
from refold.procedures.permutation import procedure

ROWS = np.arange(96)
DATA = dict(zip("xy", np.random.default_rng(0).normal(size=(2, 96)), strict=True))
GROUPS = ROWS // 4
DESIGNS = {
    "rows": {"by": ROWS % 3 == 0},
    "three samples": {"by": ROWS % 3},
    "few rows": {"by": ROWS[:10] % 2},
    "groups": {"by": GROUPS % 3 == 0, "groups": GROUPS},
    "equal groups": {"by": GROUPS % 2, "groups": GROUPS},
    "three samples of groups": {"by": GROUPS % 3, "groups": GROUPS},
    "within groups": {"by": ROWS % 2, "groups": GROUPS},
    "three samples within groups": {"by": ROWS % 3, "groups": ROWS // 6},
    "pairs": {"by": ROWS % 2, "groups": ROWS // 2},
    "three samples in time": {"by": ROWS // 2 % 3, "time": ROWS},
    "shuffled": {"shuffle": "y"},
    "shuffled in time": {"shuffle": "y", "time": ROWS},
    "shuffled within groups": {"shuffle": "y", "groups": GROUPS},
    "signs": {"groups": GROUPS},
}


@pytest.mark.parametrize(
    ("design", "statistic", "has_floor"),
    [
        ("rows", "mean(x)", False),
        ("rows", "median(x)", False),
        ("rows", "trimmed_mean(x, 0.2)", True),
        ("three samples", "trimmed_mean(x, 0.2)", False),
        ("few rows", "trimmed_mean(x, 0.2)", False),
        ("groups", "mean(x)", True),
        ("equal groups", "mean(x)", False),
        ("equal groups", "median(x)", True),
        ("three samples of groups", "mean(x)", True),
        ("within groups", "mean(x)", False),
        ("within groups", "std(x)", True),
        ("within groups", lambda data: data["x"].mean(), True),
        ("three samples within groups", "mean(x)", True),
        ("pairs", "std(x)", False),
        ("three samples in time", "mean(x)", False),
        ("three samples in time", "std(x)", True),
        ("shuffled", "corr(x, y)", False),
        ("shuffled in time", "corr(x, y)", False),
        ("shuffled within groups", "corr(x, y)", True),
        ("signs", "mean(x)", False),
    ],
)
def test_the_rule(design, statistic, has_floor, monkeypatch):
    monkeypatch.setattr(procedure, "textbook_pvalue", lambda *_: np.array([2.0]))  # above any count
    options = DESIGNS[design]
    data = {name: values[: len(options.get("by", ROWS))] for name, values in DATA.items()}
    count = 999 if design == "few rows" else 19
    result = permutation_test(data, statistic, n_resamples=count, rng=0, **options)
    assert (result.pvalue == 2) == has_floor


def test_the_floor_of_whole_groups_is_welchs_p_value():
    groups = np.arange(36) // 3
    by = groups < 3
    x = DATA["x"][:36] * np.where(by, 5, 0.1) + 6 * by
    means = x.reshape(12, 3).mean(axis=1)
    welch = stats.ttest_ind(means[:3], means[3:], equal_var=False).pvalue
    result = permutation_test(x, by=by, groups=groups)
    assert np.mean(np.abs(result.null_distribution) >= abs(result.statistic) - 1e-9) < welch
    assert result.pvalue == pytest.approx(welch) and "t or F table" in result.notes[0]
