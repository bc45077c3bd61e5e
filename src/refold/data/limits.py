"""Sizes past which input is refused at once. Each is far above real use."""

from refold.data.errors import InputError

ROWS = 1_000_000_000  # in memory; row numbers are 32-bit
RESAMPLES = 100_000_000
STORED_VALUES = 500_000_000  # replicates × outputs, or candidates × held-out predictions: 4 GB
INDICATORS = 125_000_000  # rows × levels, where each level needs a column of its own: 1 GB
FOLD_PRODUCTS = 50_000_000  # folds × terms², on partitioned data: 400 MB
CANDIDATES = 100_000
EXPRESSION_LENGTH = 10_000
EXPRESSION_DEPTH = 100
FORMULA_LENGTH = 100_000
FORMULA_TERMS = 50_000  # its products, and the columns of its matrix


def within_limit(what: str, size: int, limit: int, remedy: str) -> None:
    """Refuse a size past its limit."""
    if size > limit:
        raise InputError(f"{what} is {size:,}, past the limit of {limit:,}. {remedy}")
