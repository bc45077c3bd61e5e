"""The test of some columns of a regression, given the others (Freedman and Lane, 1983).

The residuals of the model without those columns are rearranged, and the whole model is fitted to
each arrangement. `layout` says how the design lets them move, `projection` does the algebra that
no arrangement changes, and `wald` computes the robust t or F in each one.
"""
