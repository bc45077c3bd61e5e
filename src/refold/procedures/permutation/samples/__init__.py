"""Test statistics that compare samples.

Within blocks, or for ranks, `routes` (for expressions) and `pieces` (for functions) estimate each
sample's value and error, and `comparison` makes a difference, t or F of those.
"""
