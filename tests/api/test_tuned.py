"""`Tuned` keeps scikit-learn's conventions, and reads containers as the verbs do."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.linear_model import Lasso, LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from refold import Bagging, InputError, Tuned, cross_validate

x, noise = np.random.default_rng(0).normal(size=(2, 30))
y = 2 * x + noise


def tuned():
    return Tuned(Lasso(), {"alpha": [0.01, 100]}, cv=3, random_state=0)


@pytest.mark.parametrize("container", [dict, pd.DataFrame, pl.DataFrame, pa.table])
def test_it_predicts_from_the_table_that_it_was_fitted_to(container):
    table, expected = container({"x": x, "y": y}), Lasso(0.01).fit(np.c_[x], y).predict(np.c_[x])
    assert tuned().fit(table, "y").predict(table) == pytest.approx(expected)


def test_masked_cells_are_missing():
    masked = np.ma.masked_greater(np.c_[x], 1)
    with pytest.raises(ValueError, match="NaN"):
        tuned().fit(masked, y)
    with pytest.raises(ValueError, match="y has a missing value"):
        tuned().fit(np.c_[x], np.ma.masked_greater(y, 1))
    with pytest.raises(ValueError, match="NaN"):
        tuned().fit(np.c_[x], y).predict(masked)


def test_a_masked_column_of_targets_is_missing():
    with pytest.warns(UserWarning), pytest.raises(InputError, match="missing"):
        Bagging(Lasso(), 3).fit(np.c_[x], np.ma.masked_greater(np.c_[y], 1))


def test_the_higher_of_ordered_classes_is_positive():
    risk = pd.Categorical(np.where(y > 1, "high", "low"), ["low", "high"], ordered=True)
    search = Tuned(LogisticRegression(), {"C": [0.01, 1]}, metric="recall", cv=3, random_state=0)
    assert search.fit(np.c_[x], risk).result_.scores[0] == 0  # it never predicts "high"


@pytest.mark.parametrize("wrap", [lambda m: m, make_pipeline, lambda m: Bagging(m, 2, None, 0)])
def test_an_inner_search_has_the_positive_class_of_the_outer_loop(wrap):
    risk = pd.Categorical(np.where(y > 1, "high", "low"), ["low", "high"], ordered=True)
    seen = set()

    def spy(y, y_pred, pos_label):
        seen.add(pos_label)
        return 0.0

    search = Tuned(LogisticRegression(), {"C": [1, 2]}, metric=spy, greater_is_better=True, cv=2)
    cross_validate(wrap(search), np.c_[x], risk, cv=2, rng=0)
    assert seen == {"high"}


@parametrize_with_checks(
    [Tuned(Ridge(), {"alpha": [1, 2]}, cv=2), Tuned(LogisticRegression(), {"C": [1]}, cv=2)]
)
def test_tuned_passes_the_estimator_checks(estimator, check):
    check(estimator)
