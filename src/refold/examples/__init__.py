"""Small data sets to try things on. SOURCES.md gives their credit and licence."""

from pathlib import Path
from typing import TYPE_CHECKING, get_args

from refold.data.choices import ExampleName
from refold.data.errors import one_of

if TYPE_CHECKING:
    import pandas


def example_path(name: str) -> Path:
    return Path(__file__).with_name(one_of("example", name, get_args(ExampleName)) + ".csv")


def load_example(name: ExampleName) -> "pandas.DataFrame":
    """Load one of the small data sets of An Introduction to Statistical Learning.

    Parameters
    ----------
    name : {"auto", "default", "hitters", "portfolio", "wage"}
        The book's [1]_ data on the fuel economy of cars, defaults on credit cards (simulated),
        baseball players' salaries, the returns of two assets (simulated), or workers' ages and
        wages.

    Returns
    -------
    pandas.DataFrame
        A new copy of the data.

    References
    ----------
    .. [1] James, G., Witten, D., Hastie, T., Tibshirani, R. and Taylor, J. (2023). An Introduction
       to Statistical Learning, with Applications in Python.

    Examples
    --------
    >>> import refold
    >>> refold.load_example("portfolio").shape
    (100, 2)
    """
    import pandas

    return pandas.read_csv(example_path(name))
