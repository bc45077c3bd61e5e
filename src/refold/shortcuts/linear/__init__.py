"""Linear, LinearRegression and Ridge, bare or behind a scaler and polynomial features.

`evaluator` reads the candidates (`recipes`), builds their `terms`, and sorts them into `families`
that share a factorisation. Then `tall` or `wide` predicts what it can promise, leaving NaN
elsewhere, and `evaluator` refits those few splits.
"""
