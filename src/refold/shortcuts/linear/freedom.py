"""The degrees of freedom of a least-squares fit, for the models that no shortcut served."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from sklearn.dummy import DummyRegressor
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.pipeline import Pipeline

from refold.data.containers import is_sparse
from refold.models.adapter.fitting import fit_clone
from refold.models.adapter.parts import active_steps
from refold.models.linear import Linear
from refold.shortcuts.contract import Declined, Job
from refold.shortcuts.linear.shortcut import LinearShortcut

_SETTINGS: dict[type, tuple[str, ...]] = {  # those that shape the fit, whatever solves for it
    Linear: ("alpha", "degree", "scale"),
    LinearRegression: ("fit_intercept",),
    Ridge: ("alpha", "fit_intercept"),
}
_MOST_CELLS = 2**23  # of sparse features that are made dense: 64 MB


def degrees_of_freedom(job: Job) -> float:
    """The trace of the hat matrix of the job's one model on all rows, or 0 if it has none.

    It is what the linear shortcut reports, also for a subclass, any solver and any pipeline.
    """
    *leading, last = _steps(job.candidates[0])
    kind = next((kind for kind in _SETTINGS if isinstance(last, kind)), None)
    if kind is None:
        return 0.0
    plain = kind(**{name: getattr(last, name) for name in _SETTINGS[kind] if hasattr(last, name)})
    with suppress(Declined, ValueError):
        X = job.data.X
        if leading:
            steps = [(str(at), step) for at, step in enumerate([*leading, DummyRegressor()])]
            X = fit_clone(Pipeline(steps), job.data, 0)[:-1].transform(X)
        if is_sparse(X) and X.shape[0] * X.shape[1] <= _MOST_CELLS:
            X = X.toarray()
        evaluator = LinearShortcut(replace(job, candidates=[plain], data=replace(job.data, X=X)))
        if (found := evaluator.n_coefficients()) is not None:
            return float(found[0])
    return 0.0


def _steps(model: Any) -> list[Any]:
    if not isinstance(model, Pipeline):
        return [model]
    *leading, last = active_steps(model)
    return [*leading, *_steps(last)]
