"""The steps of the bootstrap, permutation tests, cross-validation, tuning and bagging."""
