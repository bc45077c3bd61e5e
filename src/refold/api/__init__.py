"""The documented verbs and estimators: their signatures, docstrings and checks."""
