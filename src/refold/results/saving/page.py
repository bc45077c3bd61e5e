"""A result as one web page, which has no script and asks for no other file."""

import base64
import html
from collections.abc import Iterable, Mapping, Sequence
from io import BytesIO
from typing import TYPE_CHECKING, Any

from refold.data.kinds import is_missing
from refold.plots.canvas import off_screen
from refold.results.display import (
    MOST_ROWS,
    Report,
    are_numbers,
    cell_text,
    number,
    percent,
    printable,
    shown_columns,
)
from refold.results.result import Result

if TYPE_CHECKING:
    import pandas

MOST_PAGE_ROWS = 10_000  # about 2 MB, which a browser lays out at once and an email can carry
_DPI = 192  # twice a browser's, so that the picture is sharp on a dense screen
_FRAME_TITLES = {"table": "The whole table", "samples": "Each sample on its own"}
_RECORD_LABELS = {
    "version": "Version of refold",
    "method": "Method",
    "confidence_level": "Confidence level",
    "seed": "Seed",
    "n_rows": "Rows",
    "n_groups": "Groups",
    "n_crossed_groups": "Groups that cross them",
    "n_resamples": "Resamples",
    "path": "Computation",
}
# The browser is told to load nothing but the picture that the page holds.
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_STYLE = """
body { margin: 0; background: #f4f6f8; color: #1f2933; font: 16px/1.5 system-ui, sans-serif }
main { max-width: 62rem; margin: 2rem auto; padding: 2rem 2.5rem; background: #fff;
  border: 1px solid #e1e5ea; border-radius: 8px; overflow-wrap: break-word }
h1 { margin: 0; font-size: 1.5rem; line-height: 1.25 }
h2, summary { margin: 2rem 0 .5rem; font-size: 1.05rem; font-weight: 600 }
summary { cursor: pointer }
.aside { margin: .35rem 0; color: #52606d; font-size: .92rem }
.finding { margin: 1.5rem 0; padding: .8rem 1.1rem; background: #eef4fa;
  border-left: 4px solid #3b6ea5; font-size: 1.1rem }
.table { margin: 1.25rem 0; overflow-x: auto }
table { border-collapse: collapse; font-size: .9rem; font-variant-numeric: tabular-nums }
th, td { padding: .3rem .7rem; border-bottom: 1px solid #e1e5ea; text-align: left }
thead th { border-bottom: 2px solid #9aa5b1; vertical-align: bottom }
tbody th { color: #52606d; font-weight: 400 }
.number { text-align: right }
td.number, details td { white-space: nowrap }
img { display: block; max-width: 100%; height: auto; margin: 1.75rem 0 }
ul { margin: 0; padding: .6rem 1rem .6rem 2rem; background: #fff8e6;
  border-left: 4px solid #e0a526 }
@media (max-width: 40rem) { main { margin: 0; padding: 1rem; border: 0 } }
@media print { body { background: none } main { margin: 0; padding: 0; border: 0 } }
"""


def as_page(
    result: Result, frames: Mapping[str, "pandas.DataFrame"], record: Mapping[str, Any]
) -> str:
    """The heading, finding, tables, picture, notes and record."""
    report = result._report()
    heading, _, details = report.title.partition("; ")
    parts = [_element("h1", heading), _element("p", details, "aside") if details else ""]
    parts.append(_element("p", report.sentence, "finding"))
    parts += [_table(shown_columns(table)) for table in report.tables]
    is_cut = any(len(cells) > MOST_ROWS for table in report.tables for cells in table.values())
    if is_cut:
        more = f"These are the first {MOST_ROWS} rows. The whole table is at the end of the page."
        parts.append(_element("p", more, "aside"))
    parts.append(_picture(result, report))
    if result.notes:
        notes = "".join(_element("li", note) for note in result.notes)
        parts.append(f"<h2>Notes</h2><ul>{notes}</ul>")
    parts.append(f"<h2>How it was made</h2>{_record(record)}")
    parts += [_whole(_FRAME_TITLES[name], frame, is_cut) for name, frame in frames.items()]
    head = [
        '<meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        _element("title", heading),
        f"<style>{_STYLE}</style>",
    ]
    lines = "<!DOCTYPE html>", '<html lang="en"><head>', *head, "</head><body><main>", *parts
    return "\n".join([*lines, "</main></body></html>\n"])


def _escaped(text: str) -> str:
    return html.escape(printable(text))


def _element(tag: str, text: str, style: str = "") -> str:
    """An element that holds text. Whatever a user may have written goes through here."""
    opening = f'{tag} class="{style}"' if style else tag
    return f"<{opening}>{_escaped(text)}</{tag}>"


def _table(columns: Sequence[Sequence[str]]) -> str:
    """A table of these columns, each of which starts with its heading."""
    styles = ["number" if are_numbers(cells[1:]) else "" for cells in columns]

    def row(tag: str, cells: Iterable[str]) -> str:
        return f"<tr>{''.join(map(_element, [tag] * len(styles), cells, styles))}</tr>\n"

    headings, *rows = zip(*columns, strict=True)
    body = "".join(row("td", cells) for cells in rows)
    return _scrolling(f"<thead>{row('th', headings)}</thead><tbody>{body}</tbody>")


def _scrolling(content: str) -> str:
    return f'<div class="table"><table>{content}</table></div>'


def _whole(title: str, frame: "pandas.DataFrame", is_open: bool) -> str:
    """Every column of a frame, in a section that folds away."""
    first, rest = frame.head(MOST_PAGE_ROWS), ""
    table = _table([[str(name), *map(_cell, cells)] for name, cells in first.items()])
    if len(first) < len(frame):
        cut = f"These are the first {len(first):,} rows. A .csv or .parquet file has them all."
        rest = _element("p", cut, "aside")
    summary = _element("summary", f"{title} ({len(frame):,} row{'s' * (len(frame) != 1)})")
    return f"<details{' open' * is_open}>{summary}{rest}{table}</details>"


def _cell(value: Any) -> str:
    if not isinstance(value, list | tuple) and is_missing(value):
        return ""
    return number(value) if isinstance(value, float) else cell_text(value)


def _picture(result: Result, report: Report) -> str:
    content, figure = BytesIO(), off_screen(result.plot)
    figure.savefig(content, format="png", dpi=_DPI, facecolor="white")
    source = f"data:image/png;base64,{base64.b64encode(content.getvalue()).decode()}"
    width, description = round(figure.get_figwidth() * 96), f"A picture of: {report.title}"
    return f'<img width="{width}" alt="{_escaped(description)}" src="{source}">'


def _record(record: Mapping[str, Any]) -> str:
    def worded(key: str, value: Any) -> str:
        if value is None:
            return "none"
        if key == "confidence_level":
            return percent(value)
        return f"{value:,}" if key.startswith("n_") else str(value)

    rows = (
        f"<tr>{_element('th', _RECORD_LABELS[key])}{_element('td', worded(key, value))}</tr>\n"
        for key, value in record.items()
    )
    return _scrolling(f"<tbody>{''.join(rows)}</tbody>")
