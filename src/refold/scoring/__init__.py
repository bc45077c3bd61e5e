"""Scores of held-out predictions, with their standard errors and intervals."""
