"""Linear, LinearRegression and Ridge, bare or behind a scaler and polynomial features.

`shortcut` reads what each candidate does (`pipeline_steps`), builds one matrix of `working` columns
for them all, and puts those that share a factorisation in an `alpha_grid`. Then a `route`, `tall`
or `wide`, predicts what it can promise and leaves NaN elsewhere, and `shortcut` refits those few
splits.

`resamples` is the bootstrap of least-squares coefficients, for the models in `resampled_models`.
"""
