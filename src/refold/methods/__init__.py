"""The verbs, each with its result, and the estimators built on them."""
