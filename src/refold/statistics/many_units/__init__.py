"""Sums over very many units, at a cost that grows with units plus resamples, not their product.

The most influential units are drawn exactly. The sum of the rest, the *remainder*, comes from the
normal law with its exact mean and covariance. `screen.py` passes over the units. `split.py`
decides which are which, and refuses unless a bound on the error is below the Monte Carlo error.
`law.py` draws the remainder, and the other files join the two parts under each scheme.

A unit's *terms* are 1, its features and the products of their `pairs`, as (terms, units). The
products give the standard error within each replicate.
"""
