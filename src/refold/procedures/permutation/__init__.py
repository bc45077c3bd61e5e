"""Permutation tests: a null hypothesis gives a scheme and a statistic, and one function counts.

Each module of `nulls` is one hypothesis, and returns a `contract.Test`. `table` picks one for each
statistic, pair and segment, and `terms` makes one for each term of a formula. `procedure` chooses
the tails and allows for several outputs.
`counting.count_test` turns any test into its result. A new hypothesis is one more module, and one
more branch in `table`.
"""
