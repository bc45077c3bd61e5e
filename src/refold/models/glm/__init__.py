"""Generalised linear models: their distributions, their design matrix and their fit."""
