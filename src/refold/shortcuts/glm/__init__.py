"""Many fits of one generalised linear model at once, for splits and for resamples alike.

A split or a resample is a weight for each row. `problem` reads what a model minimises, `objective`
gives the gradients of a batch of fits in two matrix products, and `stepping` moves them all to
their optima, by the steps of `descent`. `uniqueness` finds the fits whose rows do not determine
one, as when they separate.
`folds` and `resamples` are the two shortcuts, and they leave any fit in doubt to the model itself.
"""
