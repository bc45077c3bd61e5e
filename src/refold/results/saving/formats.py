"""A result or a bare table in each format, and the record of how a result was made."""

import json
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

from refold import __version__
from refold.results.display import cell_text
from refold.results.result import Result, plain
from refold.results.saving.files import RESULT_ENDINGS, check_destination, expanded, write_whole

if TYPE_CHECKING:
    import pandas

_FORMULA = re.compile(r"\s*[=+@-]|[\t\r]")
_NUMBER = re.compile(r"[-+]?[\d.]+")


def save_result(result: Result, given: Any) -> Path:
    """Save the result, and return where it went."""
    path = expanded(given)
    check_destination(path, RESULT_ENDINGS)
    match path.suffix.lower():
        case ".json":
            _write_text(as_json(result) + "\n", path)
        case ".html":
            from refold.results.saving.page import as_page

            _write_text(as_page(result, _frames(result), record_of(result)), path)
        case ".xlsx":
            report = result._report()
            about = [("heading", report.title), ("finding", report.sentence)]
            about += [*(("note", note) for note in result.notes), *record_of(result).items()]
            _write_workbook(_frames(result), about, path)
        case _:
            save_table(result.to_frame(), path)
    return path


def record_of(result: Result) -> dict[str, Any]:
    """What a reader needs to judge the result and to repeat it. None is what does not apply."""
    n_rows, n_groups, n_crossed = result._size
    record = {"version": __version__, "method": result._method, "confidence_level": result._level}
    record |= {"seed": result.seed, "n_rows": n_rows, "n_groups": n_groups}
    if n_crossed:
        record["n_crossed_groups"] = n_crossed
    if n_resamples := getattr(result, "n_resamples", None):
        record["n_resamples"] = n_resamples
    return plain(record | {"path": result.path})


def as_json(result: Result) -> str:
    """The record and the result's attributes, side by side in one object."""
    return json.dumps(record_of(result) | result.to_dict())


def _frames(result: Result) -> dict[str, "pandas.DataFrame"]:
    """The result's table and, for a comparison, that of its samples."""
    samples = getattr(result, "samples", None)
    return {"table": result.to_frame()} | ({"samples": samples.to_frame()} if samples else {})


def save_table(frame: "pandas.DataFrame", path: Path) -> None:
    """Save a table alone, at a checked path that has one of `TABLE_ENDINGS`."""
    match path.suffix.lower():
        case ".json":
            _write_text(json.dumps(plain(frame.to_dict("records"))) + "\n", path)
        case ".xlsx":
            _write_workbook({"table": frame}, [], path)
        case ".parquet":
            frame = frame.apply(_of_one_type)
            write_whole(path, lambda draft: frame.to_parquet(draft, index=False))
        case _:
            frame = frame.rename(columns=_inert)
            for name in frame.select_dtypes(exclude=["number", "bool"]):
                frame[name] = frame[name].map(_inert)
            write_whole(path, lambda draft: frame.to_csv(draft, index=False, errors="replace"))


def _of_one_type(column: "pandas.Series") -> "pandas.Series":
    """The column as text, if Parquet has no type for it: a grid may mix numbers and models."""
    import pyarrow

    if column.dtype != object:
        return column
    try:
        # Arrow would turn True beside 0.5 into a number, and give every dict the others' keys.
        kinds = set(map(type, column.dropna()))
        if len(kinds) <= 1 and dict not in kinds:
            pyarrow.array(column, from_pandas=True)
            return column
    except (pyarrow.ArrowException, OverflowError):
        pass
    return column.map(cell_text, na_action="ignore")


def _inert(cell: Any) -> Any:
    """A cell that a spreadsheet will not run as a formula, thanks to a leading apostrophe."""
    if isinstance(cell, list | tuple):
        cell = cell_text(cell)
    is_formula = isinstance(cell, str) and _FORMULA.match(cell) and not _NUMBER.fullmatch(cell)
    return f"'{cell}" if is_formula else cell


def _write_text(text: str, path: Path) -> None:
    write_whole(path, lambda draft: draft.write_text(text, encoding="utf-8"))


def _write_workbook(frames: dict[str, Any], about: list[tuple[str, Any]], path: Path) -> None:
    from refold.results.saving.workbook import as_workbook

    content = as_workbook(frames, about)
    write_whole(path, lambda draft: draft.write_bytes(content))
