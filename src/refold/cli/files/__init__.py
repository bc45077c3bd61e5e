"""Users' files as columns of values. `table.read` is the way in.

A format gives a `Sheet` of cells, and `columns` decides what the cells mean.
"""
