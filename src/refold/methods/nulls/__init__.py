"""One module for each null hypothesis. Each turns data and a statistic into a `Test`."""
