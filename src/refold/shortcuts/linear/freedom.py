"""The degrees of freedom of a least-squares fit, for the models that no shortcut served."""

from dataclasses import replace
from typing import Any

from sklearn.dummy import DummyRegressor
from sklearn.pipeline import Pipeline

from refold.data.containers import is_sparse
from refold.models.adapter.fitting import fit_clone
from refold.shortcuts.contract import Declined, Job
from refold.shortcuts.linear.shortcut import LinearShortcut

_SHAPE_THE_FIT = ("alpha", "degree", "scale", "fit_intercept")  # whichever solver finds it
_MOST_CELLS = 2**23  # of sparse features that are made dense: 64 MB


def degrees_of_freedom(job: Job, steps: list[Any], model_type: type) -> float:
    """What the linear shortcut reports for a plain `model_type` on the transformed features.

    So it also serves a subclass, any solver and any pipeline.
    """
    *leading, last = steps
    plain = model_type()
    for name in _SHAPE_THE_FIT:
        if hasattr(plain, name) and hasattr(last, name):
            setattr(plain, name, getattr(last, name))
    try:
        X = job.data.X
        if leading:
            named = [(str(at), step) for at, step in enumerate([*leading, DummyRegressor()])]
            X = fit_clone(Pipeline(named), job.data, 0)[:-1].transform(X)
        if is_sparse(X) and X.shape[0] * X.shape[1] <= _MOST_CELLS:
            X = X.toarray()
        shortcut = LinearShortcut(replace(job, candidates=[plain], data=replace(job.data, X=X)))
        traces = shortcut.n_coefficients()
    except ValueError as error:
        raise Declined("the model cannot be fitted to all the rows") from error
    if traces is None:
        raise Declined("there are more terms than rows")
    return float(traces[0])
