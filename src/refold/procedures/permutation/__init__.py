"""Permutation tests: a null hypothesis gives a scheme and a statistic, and one function counts.

`planning` picks the null hypothesis for each statistic that was asked for. Each module of `nulls`
is one hypothesis, and returns a `contract.Test`. `running` chooses the tails and allows for
several outputs, and `counting.count_test` turns any test into its result.

A new null hypothesis is one more module in `nulls`, and one more branch in `planning`.
"""
