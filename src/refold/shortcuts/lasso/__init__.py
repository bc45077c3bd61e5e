"""Lasso, ElasticNet, and LogisticRegression with an L1 or elastic-net penalty.

`grid` reads the candidates, and `features` gives each split's rows as they reach the model. Those
become `training` terms, on which `squares` or `logistic` follows the path of penalties with the one
`solver`. The `routes` do that for every split. `shortcut` refits whatever is in doubt, and the
candidates that `convergence` finds would stop short of the optimum. For a regressor, `replay` takes
the place of scikit-learn's fits in both that check and those refits.

`resamples` is the bootstrap of a regressor's coefficients.
"""
