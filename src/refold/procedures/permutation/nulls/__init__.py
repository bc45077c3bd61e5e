"""The null hypotheses. Each module turns one of them into a `Test`."""
