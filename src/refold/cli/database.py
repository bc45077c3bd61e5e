"""DuckDB, kept off the network and away from its own reading of paths and names."""

import glob
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import duckdb


@contextmanager
def connect() -> Iterator[duckdb.DuckDBPyConnection]:
    settings = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    try:
        with duckdb.connect(config={**settings, "temp_directory": ""}) as database:
            database.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
            yield database
    except RuntimeError as error:
        if "interrupted" in str(error):  # how DuckDB reports Ctrl-C
            raise KeyboardInterrupt from None
        raise


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def one_file(path: Path) -> str:
    """A literal for this file alone: never a pattern or an address."""
    return literal(glob.escape(str(path.absolute())))
