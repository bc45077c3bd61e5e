"""The bootstrap of sums and K-fold cross-validation of Linear, on data larger than memory.

Both open the data with `frames`, and read each partition with the one `reader`. A read may give
the rows in another order, as it does after a merge, and each file may store a column in another
type. So a row is known by a key made from its values (`fingerprints`), and never by its place.

- `bootstrap` reads twice: a survey, and then `unit_sums` under Poisson weights.
- `cross_validation` reads three times. In a survey, `bins` puts each row in a random bin, with
  `duplicates` to tell identical rows apart. Then `folds` adds up each fold's cross-products and
  fits from them, and last adds up each bin's held-out errors.
"""
