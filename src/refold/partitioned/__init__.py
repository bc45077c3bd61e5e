"""K-fold cross-validation of Linear on data larger than memory, in a few reads.

`source` surveys the partitions and puts each row in a random bin, and each bin in a fold.
`duplicates` tells identical rows apart for it. `folds` adds up each fold's cross-products, fits
from them, and then adds up each bin's held-out errors.
"""
