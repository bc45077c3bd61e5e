"""Test statistics that compare samples.

`from_sums` is the quick route, for samples that are compared as wholes. Within blocks, or for
ranks, `from_influences` (expressions) and `from_pieces` (functions) estimate each sample's value
and error, and `comparison` makes a difference, t or F of those.
"""
