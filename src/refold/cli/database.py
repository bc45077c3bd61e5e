"""DuckDB, kept off the network and away from its own reading of paths and names."""

import glob
from pathlib import Path

import duckdb


def connect() -> duckdb.DuckDBPyConnection:
    settings = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    database = duckdb.connect(config={**settings, "temp_directory": ""})
    database.execute("SET enable_progress_bar = false")
    return database


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def one_file(path: Path) -> str:
    """A literal for this file alone: never a pattern or an address."""
    return literal(glob.escape(str(path.absolute())))
