"""Intervals, p-values and selection rules: pure functions of replicates and scores."""
