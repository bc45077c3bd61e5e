"""Every form in which users hold predictions gives the right score, or a clear refusal."""

from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import special
from sklearn import metrics

import refold
from refold import InputError

evaluate = partial(refold.evaluate, n_resamples=49, rng=0)
R, N = np.random.default_rng(0), 120
Y = R.integers(2, size=N)
P, Q = (special.expit(R.normal(size=N) + shift * (Y - 0.5)) for shift in (2, 1))
AUCS = [metrics.roc_auc_score(Y, each) for each in (P, Q)]
TABLE = {"y": Y, "p": P, "q": Q}
CODES = R.integers(3, size=N)
PETS = np.array(["cat", "dog", "fox"])
CHANCES = special.softmax(R.normal(size=(N, 3)) + np.eye(3)[CODES], axis=1)
LOG_LOSS = metrics.log_loss(CODES, CHANCES)


@pytest.mark.parametrize("container", [dict, pd.DataFrame, pl.DataFrame, pa.table])
def test_tables(container):
    table = container(TABLE | {"label": np.where(Y, "yes", "no").tolist()})
    np.testing.assert_allclose(evaluate(table, "label", ["p", "q"]).estimate, AUCS)
    np.testing.assert_allclose(evaluate(container(TABLE), "y").estimate, AUCS)
    np.testing.assert_allclose(evaluate(table, Y, {"p": table["p"], "q": Q}).estimate, AUCS)


@pytest.mark.parametrize(
    ("predictions", "models"),
    [
        (P, ("prediction",)),
        (P.tolist(), ("prediction",)),
        (P[:, np.newaxis], ("prediction",)),
        (pd.Series(P, name="p"), ("p",)),
        (np.c_[1 - P, P], ("prediction",)),
        (np.c_[1 - P, P].tolist(), ("prediction",)),
        (pd.Series(list(np.c_[1 - P, P]), name="cells"), ("cells",)),
        (pl.Series("cells", np.c_[1 - P, P].tolist()), ("cells",)),
        (pl.Series("cells", np.c_[1 - P, P]), ("cells",)),
        (pd.DataFrame({1: P, 0: 1 - P}), ("prediction",)),
        ({"logits": np.c_[Q, Q + special.logit(P)]}, ("logits",)),
        ([P, Q], ("model 1", "model 2")),
        (pd.DataFrame({"p": P, "q": Q}), ("p", "q")),
    ],
)
def test_arrays_with_no_table(predictions, models):
    result = evaluate(None, Y, predictions)
    assert result.models == models
    np.testing.assert_allclose(result.estimate, AUCS[: len(models)])


@pytest.mark.parametrize("labels", [(0, 1), (False, True), (-1, 1), (1.0, 2.0), ("ham", "spam")])
def test_two_labels_of_any_type(labels):
    y, guess = np.array(labels)[Y], np.array(labels)[(P > 0.5) * 1]
    forms = {"labels": guess, "flags": P > 0.5, "chances": P}
    recall = metrics.recall_score(Y, P > 0.5)
    np.testing.assert_allclose(evaluate(None, y, forms, metric="recall").estimate, recall)
    # The numbers that are given are always those of the positive class.
    forms = {"labels": guess, "chances": 1 - P, "matrix": np.c_[1 - P, P]}
    result = evaluate(None, y, forms, metric="recall", positive=labels[0])
    np.testing.assert_allclose(result.estimate, metrics.recall_score(Y, P > 0.5, pos_label=0))
    result = evaluate(None, y, 1 - P, metric=["auc", "log_loss"], positive=labels[0])
    np.testing.assert_allclose(result.estimate, [AUCS[0], metrics.log_loss(Y, P)])


def test_numbers_that_spell_the_classes_are_classes():
    guess = P > 0.5
    result = evaluate(None, np.array(["1", "2"])[Y], 1 + guess)
    assert result.names == ("accuracy",) and result.estimate == pytest.approx(np.mean(guess == Y))
    result = evaluate(None, Y.astype(str), 1 * guess, metric="recall", positive="0")
    assert result.estimate == pytest.approx(metrics.recall_score(Y, guess, pos_label=0))


def test_values_of_the_class_that_is_not_positive_get_a_note():
    y, models = np.where(Y, "ill", "well"), {"p": P, "flag": P > 0.5, "same": np.full(N, 0.3)}
    notes = " ".join(evaluate(None, y, models | {"of_well": 1 - P}).notes)
    assert "values of 'p', 'flag' are clearly lower" in notes and "positive='ill'" in notes
    assert "lower" not in " ".join(evaluate(None, y, models, positive="ill").notes)
    # Classes and a column for each class say for themselves which is which.
    wrong = {"labels": np.where(P > 0.5, "well", "ill"), "matrix": np.c_[1 - P, P]}
    assert "lower" not in " ".join(evaluate(None, y, wrong).notes)


def test_a_list_may_mix_names_and_arrays():
    result = evaluate(TABLE, "y", ["p", Q])
    assert result.models == ("p", "model 2")
    np.testing.assert_allclose(result.estimate, AUCS)
    assert evaluate(TABLE, PETS[Y], PETS[Y].tolist()).estimate == 1


def test_a_threshold_makes_accuracy_the_default():
    assert evaluate(None, Y, P, threshold=0.3).estimate == pytest.approx(np.mean((P > 0.3) == Y))


def test_the_higher_ordered_category_is_positive():
    y = pd.Categorical(np.where(Y, "high", "low"), ["low", "high"], ordered=True)
    assert evaluate(None, y, P).estimate == pytest.approx(AUCS[0])


@pytest.mark.parametrize(
    ("y", "predictions", "metric"),
    [
        (Y, P, "auc"),
        (Y, 10 * P, "auc"),
        (Y, {"p": P, "hard": Q > 0.5}, "accuracy"),
        (CODES, CHANCES, "log_loss"),
        (CODES, {"logits": np.log(CHANCES)}, "accuracy"),
        (CODES, CHANCES.argmax(axis=1), "accuracy"),
        (CODES, CODES + P, "mse"),
        (Q, P, "mse"),
        (None, P, "mean"),
    ],
)
def test_default_metric(y, predictions, metric):
    assert evaluate(None, y, predictions).names == (metric,)


def test_scores_become_classes_only_by_a_threshold():
    with pytest.raises(InputError, match="threshold=0"):
        evaluate(None, Y, special.logit(P), metric="f1")
    result = evaluate(None, Y, special.logit(P), metric=["f1", "auc"], threshold=1)
    np.testing.assert_allclose(
        result.estimate, [metrics.f1_score(Y, special.logit(P) > 1), AUCS[0]]
    )


def test_a_threshold_is_taken_in_the_precision_of_the_probabilities():
    result = evaluate(None, Y, P.round(1).astype(np.float32), metric="f1", threshold=0.3)
    assert result.estimate == pytest.approx(metrics.f1_score(Y, P.round(1) > 0.3))


@pytest.mark.parametrize("spelling", ["{}", "p_{}", "{}_prob", "P({})"])
def test_columns_of_classes_are_matched_by_name(spelling):
    table = {spelling.format(PETS[k]): CHANCES[:, k] for k in (2, 0, 1)}
    result = evaluate(table, PETS[CODES], {"names": list(table), "frame": pd.DataFrame(table)})
    np.testing.assert_allclose(result.estimate, LOG_LOSS)


def test_unnamed_columns_follow_the_sorted_classes_whatever_their_categories():
    y = pd.Categorical(PETS[CODES], PETS[::-1])
    assert evaluate(None, y, CHANCES).estimate == pytest.approx(LOG_LOSS)


def test_named_columns_may_have_a_class_that_is_never_true():
    rows = CODES != 1
    y, chances = PETS[CODES[rows]], CHANCES[rows]
    result = evaluate(None, y, pd.DataFrame(chances, columns=PETS), metric=["log_loss", "accuracy"])
    right = np.mean(PETS[chances.argmax(axis=1)] == y)
    np.testing.assert_allclose(result.estimate, [metrics.log_loss(y, chances, labels=PETS), right])
    with pytest.raises(InputError, match="3 columns, but y has 2 classes"):
        evaluate(None, y, chances)


def test_a_label_that_is_never_true_is_wrong():
    y, guess = PETS[CODES], np.where(P > 0.8, "unsure", PETS[CHANCES.argmax(axis=1)])
    result = evaluate(None, y, guess, metric=["accuracy", "f1"])
    expected = [np.mean(y == guess), metrics.f1_score(y, guess, average="macro")]
    np.testing.assert_allclose(result.estimate, expected)
    assert any("'unsure'" in note for note in result.notes)


def test_missing_predictions_cost_every_model_their_rows():
    table = TABLE | {"q": np.where(np.arange(N) < 20, np.nan, Q)}
    with pytest.raises(InputError, match="'q' has a missing value in rows 0, 1"):
        evaluate(table, "y")
    result = evaluate(table, "y", nan_policy="omit")
    np.testing.assert_allclose(
        result.estimate, [metrics.roc_auc_score(Y[20:], x[20:]) for x in (P, Q)]
    )
    assert result.n == 100 and "missing for 'q'" in " ".join(result.notes)


def test_rows_of_no_weight_are_left_out():
    result = evaluate(TABLE, "y", weights=np.arange(N) >= 20)
    assert result.n == 100
    assert result.estimate[0] == pytest.approx(metrics.roc_auc_score(Y[20:], P[20:]))


@pytest.mark.parametrize(
    ("y", "predictions", "metric", "message"),
    [
        (Y, 100 * P, "brier", "values outside 0 to 1"),
        (PETS[Y], PETS[(P > 0.5) * 1], "auc", "only classes"),
        (PETS[Y], np.char.upper(PETS[Y]), None, "has 'CAT'"),
        (PETS[Y], np.where(P > 0.9, "Dog ", PETS[Y]), None, "Spell them alike"),
        (PETS[Y], np.where(P > 0.9, "unsure", PETS[Y]), "f1", "counts them as wrong"),
        (PETS[CODES], CODES, None, "has the classes 'cat'"),
        (CODES, P, "accuracy", "a column of probabilities for each class"),
        (CODES, {"m": 2 * CHANCES}, "log_loss", "do not add up to 1"),
        (Y, np.c_[P, Q], None, "could be models or classes"),
        (P, {"m": CHANCES}, None, "only a classifier"),
        (Y, P[1:], None, "120 rows but predictions has 119"),
        (pd.Series(Y), pd.Series(P)[::-1], None, "indexes"),
        (None, PETS[Y], None, "does not hold numbers"),
        (Y, {"forest": P}, "mape", "'y', 'forest'"),
        (Y, {}, None, "is empty"),
        (Y, None, None, "nothing to score"),
        (Y, "p", None, "no column names"),
    ],
)
def test_refusals(y, predictions, metric, message):
    with pytest.raises(InputError, match=message):
        evaluate(None, y, predictions, metric=metric)
