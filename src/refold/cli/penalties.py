"""The penalties that the command tries for a lasso or an elastic net, unless it is given some."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from refold.cli.encoding import Features
from refold.cli.grid import Value
from refold.cli.models import Candidate
from refold.data.errors import InputError, is_real_number
from refold.data.labels import encode
from refold.data.types import Array, Floats
from refold.data.values import missing_rows, numbers

_COUNT = 30
# The weakest penalty as a share of the strongest. With more columns than rows, a weaker one only
# comes nearer to fitting every row exactly.
_TALL_RANGE, _WIDE_RANGE = 1e-3, 1e-2


def with_penalties(
    description: str, candidate: Candidate, X: Features, target: Array, can_tune: bool
) -> Candidate:
    """The candidate, with a grid for its penalty if it needs one."""
    if (name := candidate.unset_penalty) is None:
        return candidate
    if not can_tune:
        raise InputError(
            f"--model {description} needs a penalty here. Give one with --set {name}=VALUE; "
            "refold tune finds the best."
        )
    steps = dict(getattr(candidate.model, "steps", [("model", candidate.model)]))
    given = candidate.grid.get("l1_ratio", [steps["model"].l1_ratio])
    ratios = [ratio for ratio in given if is_real_number(ratio)] or [1]  # a fit refuses the others
    values = _default_penalties(X, target, ratios, name == "C", "scale" in steps)
    return replace(candidate, grid=candidate.grid | {name: values})


def _default_penalties(
    X: Features, target: Array, ratios: Sequence[Any], is_classes: bool, is_scaled: bool
) -> list[Value]:
    """Values of alpha, or of C for classes, from the strongest that any column could overcome.

    A column enters once its covariance with the target passes the penalty's L1 part.
    """
    missing = missing_rows("y", target)
    rows = slice(None) if missing is None else ~missing
    if is_classes:
        labels = encode("y", target[rows])
        outputs = (labels.codes == np.arange(labels.n_levels)[:, np.newaxis]).astype(float)
    else:
        outputs = numbers("y", target[rows])[np.newaxis]
    columns = _centred(np.array([numbers(name, X[name])[rows] for name in X]))
    if is_scaled:
        deviations = columns.std(axis=1, keepdims=True)
        columns /= np.where(deviations > 0, deviations, 1)
    n_columns, n_rows = columns.shape
    covariance = np.abs(columns @ _centred(outputs).T).max() / n_rows or 1.0
    # A ridge penalty never leaves a column out, so it starts where it leaves very little of each.
    shares = np.clip(ratios, 0.01, 1)
    scale = covariance / shares.max()
    if shares.min() < 1 and (variances := columns.var(axis=1)).any():
        # The ridge part counts against the columns' variances, whatever the target's units.
        scale = min(scale, np.median(variances[variances > 0]) / (1 - shares.min()))
    weakest = scale * (_TALL_RANGE if n_rows > n_columns else _WIDE_RANGE)
    alphas = np.geomspace(covariance / shares.min(), weakest, _COUNT)
    return [float(f"{each:.3g}") for each in (1 / (n_rows * alphas) if is_classes else alphas)]


def _centred(columns: Floats) -> Floats:
    """Each column less its mean, with 0 where it is missing."""
    counts = np.maximum((~np.isnan(columns)).sum(axis=1, keepdims=True), 1)
    return np.nan_to_num(columns - np.nansum(columns, axis=1, keepdims=True) / counts)
