"""Searching for the best subset of the variables of a linear model."""
