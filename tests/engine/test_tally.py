"""A warning that many fits give is shown once with its count, under the user's own filters."""

import re
import threading
import warnings

import numpy as np
import pytest
from joblib import parallel_config
from sklearn.base import BaseEstimator, RegressorMixin

import refold
from refold.cli.app import main
from refold.engine.run import run
from refold.engine.tally import WarningTally

X, Y = np.arange(24.0).reshape(12, 2) ** 0.5, np.arange(12.0) % 5


def restless(fits=None):
    """A model that warns in every fit. Its class is local, so that workers are sent all of it."""

    class Restless(RegressorMixin, BaseEstimator):
        def __init__(self, shift=0):
            self.shift = shift

        def fit(self, X, y):
            fits and fits()
            self.coef_, self.intercept_ = np.full(X.shape[1], y.mean()), y.mean()
            warnings.warn(f"Gave up at {y.mean():.3f}. Try {y[0]}.", FutureWarning, stacklevel=1)
            return self

        def predict(self, X):
            return np.full(len(X), self.intercept_ + self.shift)

    return Restless()


VERBS = {
    "cross_validate": lambda model: refold.cross_validate(model, X, Y, cv=3),
    "compare": lambda model: refold.compare({"a": model, "b": model}, X, Y, cv=3),
    "tune": lambda model: refold.tune(model, {"shift": [0, 1]}, X, Y, cv=3),
    "Tuned": lambda model: refold.Tuned(model, {"shift": [0, 1]}, cv=3).fit(X, Y),
    "nested": lambda model: refold.cross_validate(refold.Tuned(model, {"shift": [0]}, cv=2), X, Y),
    "learning_curve": lambda model: refold.learning_curve(model, X, Y, sizes=[4, 6], cv=3),
    "importance": lambda model: refold.importance(model, X, Y, cv=3),
    "bootstrap_model": lambda model: refold.bootstrap_model(model, X, Y, n_resamples=20),
    "test": lambda model: refold.permutation_test_model(model, X, Y, cv=3, n_resamples=5),
    "Bagging": lambda model: refold.Bagging(model, 20).fit(X, Y),
}


def shown_by(work, **rule):
    with warnings.catch_warnings(record=True) as shown:
        warnings.resetwarnings()
        if rule:
            warnings.filterwarnings(**rule)
        work()
    return shown


@pytest.mark.parametrize("verb", VERBS)
def test_every_fit_is_counted_in_one_warning(verb):
    fits = []
    (shown,) = shown_by(lambda: VERBS[verb](restless(lambda: fits.append(1))))
    assert shown.category is FutureWarning and str(shown.message).startswith("Gave up at")
    assert len(fits) > 2 and f"Warned {len(fits)} times" in str(shown.message)


@pytest.mark.parametrize("backend", ["threading", "loky"])
def test_workers_give_the_same_warning_and_obey_the_filters(backend, capfd):
    def work(n_jobs=2, cv=4):
        with parallel_config(backend):
            refold.cross_validate(restless(), X, Y, cv=cv, rng=0, n_jobs=n_jobs)

    (alone,), (shared,) = shown_by(lambda: work(1)), shown_by(work)
    assert str(shared.message) == str(alone.message) and "4 times" in str(alone.message)
    assert shown_by(work, action="ignore", category=FutureWarning) == []
    with pytest.raises((FutureWarning, refold.InputError), match="Gave up"):
        shown_by(lambda: work(cv=0.3), action="error", message="Gave up")
    assert "Gave up" not in capfd.readouterr().err


def test_run_outside_a_verb_shows_a_warning_once():
    def task(chunk):
        warnings.warn("again", stacklevel=1)

    (shown,) = shown_by(lambda: list(run(task, 5, compiled=False, n_jobs=1)))
    assert "5 times" in str(shown.message)


def test_unlike_warnings_stay_apart_and_outlive_an_error():
    def work():
        with pytest.raises(ZeroDivisionError), WarningTally():
            for text in ("one", "two", "one"):
                warnings.warn(text, stacklevel=1)
            raise ZeroDivisionError

    one, two = (str(each.message) for each in shown_by(work))
    assert "2 times" in one and two == "two"


def test_threads_that_end_out_of_order_leave_warnings_working():
    before, entered, may_end = warnings.showwarning, threading.Event(), threading.Event()

    def other():
        with WarningTally():
            entered.set()
            may_end.wait()

    def work():
        with WarningTally():
            (thread := threading.Thread(target=other)).start()
            entered.wait()
        warnings.warn("not the other thread's", stacklevel=1)
        may_end.set()
        thread.join()

    assert len(shown_by(work)) == 1
    assert warnings.showwarning is before and warnings.defaultaction == "default"


def test_command_counts_too(capsys):
    line = "cv example:auto --target origin --model logistic:max_iter=1,solver=sag --cv 3"
    with pytest.raises(SystemExit, match="0"):
        main(line.split())
    warned = [it for it in capsys.readouterr().err.splitlines() if it.startswith("warning:")]
    (warning,) = (it for it in warned if "max_iter" in it)  # old libraries add their own
    assert re.search(r"\(\d+ times\)$", warning)
