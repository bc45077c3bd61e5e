"""Small data sets to try things on. SOURCES.md gives their credit and licence."""

from pathlib import Path
from typing import TYPE_CHECKING

from refold.data.errors import one_of

if TYPE_CHECKING:
    import pandas


def example_path(name: str) -> Path:
    files = {path.stem: path for path in sorted(Path(__file__).parent.glob("*.csv"))}
    return files[one_of("example", name, files)]


def load_example(name: str) -> "pandas.DataFrame":
    """One of the textbook's data sets: "auto", "default", "hitters", "portfolio" or "wage"."""
    import pandas

    return pandas.read_csv(example_path(name))
