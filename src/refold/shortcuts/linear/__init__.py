"""Linear, LinearRegression and Ridge, bare or behind a scaler and polynomial features.

`shortcut` reads what each candidate does (`pipeline_steps`), builds one matrix of `working` columns
for them all, and puts those that share a factorisation in an `alpha_grid`. Then `tall` or `wide`
predicts what it can promise and leaves NaN elsewhere, and `shortcut` refits those few splits.

`resamples` is the bootstrap of Linear's coefficients, and `freedom` counts degrees of freedom.
"""


def path_name(route: str) -> str:
    """What a result's `path` says when held-out predictions came by this route."""
    return f"linear shortcut ({route})"
