"""What the cells of one column mean: numbers, labels or times. What is unclear is refused."""

import re
import shlex
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from refold.cli.files import dates
from refold.cli.files.numbers import (
    MARKS,
    MISSING,
    MISSING_NUMBER,
    UNCLEAR,
    are_plain,
    plain_numbers,
    written,
)
from refold.cli.files.request import Kind
from refold.cli.files.sheet import Sheet, Spelled
from refold.cli.options import Reading
from refold.data.errors import InputError, shown
from refold.data.types import Array

_TRUTH = {"false": 0, "true": 1}
_YES_NO = {"no": 0, "yes": 1}
_MOST_CATEGORIES = 50  # more are identifiers
_CODE = re.compile(r"0\d+|\d+[eE]\d+|\+\d+")  # digits that a number would not keep


@dataclass
class Column:
    name: str
    sheet: Sheet
    options: Reading
    remarks: list[str] = field(default_factory=list)

    def values(self) -> Array | None:
        """Missing cells are NaN, NaT or None. A column that is left out is None."""
        cells, kind = self.sheet.columns[self.name]
        if isinstance(cells, Spelled):
            values = self._from_text(cells, kind)
        elif cells.dtype.kind != "M" or kind in (Kind.TIME, Kind.LABEL):
            values = cells
        elif kind is Kind.NUMBER_OR_NOTHING:
            values = None
        else:
            raise self._holds_dates()
        return (
            self._checked(values) if values is not None and values.dtype.kind in "iuf" else values
        )

    def _checked(self, values: Array) -> Array:
        markers = (plain_numbers([text]) for text in self.options.missing or ())
        if sentinels := [marker for marker in markers if marker is not None]:
            values = with_missing(values, np.isin(values, sentinels))
        if values.dtype.kind != "f":
            return values
        if np.isinf(values).any():
            place = self.sheet.place(int(np.isinf(values).argmax()), self.name)
            raise InputError(f"The value in {place} is infinite. Correct it.")
        # 12.0 is 12, however the file was saved.
        is_whole = _are_whole(values[:100]) and _are_whole(values)
        return values.astype(np.int64) if is_whole else values

    def _from_text(self, cells: Spelled, kind: Kind) -> Array | None:
        given = {"", *(self.options.missing or ())}
        texts = [text for text in dict.fromkeys(cells.texts) if text not in given]
        present = [text for text in texts if text.lower() not in MISSING_NUMBER]
        if kind is Kind.TEXT:
            return _spread(cells, texts, np.array(texts, dtype=object))
        truths = _TRUTH | _YES_NO if kind in (Kind.NUMBER, Kind.NUMBER_OR_NOTHING) else {}
        if all(text.lower() in truths for text in present):
            return _spread(cells, present, np.array([truths[t.lower()] for t in present], int))
        if kind is Kind.LABEL:
            return self._labels(cells, texts, present)
        if kind is Kind.TIME and (
            (usual := dates.written_out(present)) or not _mostly_numbers(cells, present)
        ):
            return _spread(cells, present, self._times(present, usual or present))
        if kind is Kind.NUMBER or _mostly_numbers(cells, present):
            return _spread(cells, present, self._numbers(present))
        if kind is Kind.NUMBER_OR_NOTHING:
            return None
        if all(map(dates.looks_like_date, present)):
            raise self._holds_dates()
        return self._words(cells, texts)

    def _holds_dates(self) -> InputError:
        return InputError(
            f"Column {shown(self.name)} holds dates. Order the rows by it with "
            f"{self._option('--time')}, leave it out with {self._option('--drop')}, or "
            f"read it as categories with {self._option('--text')}."
        )

    def _labels(self, cells: Spelled, texts: Sequence[str], present: Sequence[str]) -> Array:
        """Numbers sort better than their spellings, but must not merge two labels."""
        if not any(map(_CODE.fullmatch, present)) and are_plain(present, ".,"):
            with suppress(InputError):
                numbers = self._numbers(present)
                if len(set(numbers.tolist())) == len({re.sub(r"\.0+$", "", t) for t in present}):
                    return _spread(cells, present, numbers)
        return self._words(cells, texts)

    def _words(self, cells: Spelled, texts: Sequence[str]) -> Array:
        words = [text for text in texts if text.lower() not in MISSING]
        if "NA" in texts and any(re.fullmatch("[A-Z]{2}", word) for word in words):
            raise self._refusal(
                ["NA"],
                "could be a code or a missing value",
                f"Say which with {self._option('--text')} or --missing NA.",
            )
        if all(word.lower() in _TRUTH for word in words):
            return _spread(cells, words, np.array([word.lower() == "true" for word in words]))
        self._check_case(words)
        return _spread(cells, words, np.array(words, dtype=object))

    def _check_case(self, words: Sequence[str]) -> None:
        """Male and male must not silently be two categories. Codes, such as Aa and AA, may be."""
        spelling: dict[str, str] = {}
        for word in sorted(words) if len(words) <= _MOST_CATEGORIES else ():
            if len(word) > 2 and (other := spelling.setdefault(word.casefold(), word)) != word:
                remedy = f"Spell them alike, or keep them apart with {self._option('--text')}."
                raise self._refusal([word], f"differs from {shown(other)} only in case", remedy)

    def _numbers(self, texts: Sequence[str]) -> Array:
        point_is_safe = (self.options.decimal or self.sheet.marks.get(".")) == "."
        if point_is_safe and (numbers := plain_numbers(texts)) is not None:
            return numbers
        parts = {text: number for text in texts if (number := written(text))}
        unit = Counter(number.unit for number in parts.values()).most_common(1)
        parts = {text: number for text, number in parts.items() if number.unit == unit[0][0]}
        marks = [self.options.decimal] if self.options.decimal else list(MARKS)
        read = {m: {t: plain for t, n in parts.items() if (plain := n.plain(m))} for m in marks}
        marks = [mark for mark in marks if len(read[mark]) == max(map(len, read.values()))]
        mark = self.sheet.marks.get(",", ".") if len(marks) > 1 else marks[0]
        if len(read[mark]) < len(texts):
            raise self._not_a_number(text for text in texts if text not in read[mark])
        if not self.options.decimal:
            unclear = {t: n.digits[-4] for t, n in parts.items() if UNCLEAR.fullmatch(n.digits)}
            self._check_mark(unclear, mark, is_proven=len(marks) == 1)
        if unit[0][0]:
            self.remarks.append(f"{shown(self.name)} is in {unit[0][0]}")
        if mark == "," and any("," in text for text in texts):
            self.remarks.append("decimal commas")
        return np.asarray(plain_numbers([read[mark][text] for text in texts]))

    def _check_mark(self, unclear: dict[str, str], mark: str, is_proven: bool) -> None:
        """One mistyped 12,5 must not turn every 1.234 in the column into thousands."""
        for text, separator in unclear.items():
            if self.sheet.marks.get(separator) != mark and not (is_proven and separator == mark):
                raise self._refusal(
                    [text],
                    "could have a decimal mark or a thousands separator",
                    'Give the file\'s decimal mark, with --decimal "." or --decimal ",".',
                )

    def _not_a_number(self, texts: Iterable[str]) -> InputError:
        cells, kind = self.sheet.columns[self.name]
        assert isinstance(cells, Spelled)
        row = cells.first_row(texts)
        text = cells.texts[cells.codes[row]]
        remedies = ["Correct it"]
        if len(text) < 30 and text.isprintable():
            remedies.append(f"count it as missing with --missing {shlex.quote(text)}")
        remedies.append(f"leave the row out with --skip {self.sheet.line_of(row)}")
        if kind is Kind.VALUE:
            remedies.append(f"read the column as categories with {self._option('--text')}")
        if kind is Kind.NUMBER_OR_NOTHING:
            remedies.append(f"leave the column out with {self._option('--drop')}")
        remedy = f"{', '.join(remedies[:-1])}, or {remedies[-1]}."
        fault = "is not written like the other numbers" if written(text) else "is not a number"
        return self._refusal([text], fault, remedy)

    def _times(self, texts: Sequence[str], usual: Sequence[str]) -> Array:
        orders, unclear = ([self.options.dates], "") if self.options.dates else dates.orders(usual)
        if unclear:
            options = " or ".join(f"--dates {order}" for order in orders)
            text = texts[usual.index(unclear)]
            raise self._refusal([text], "could be more than one day", f"Say {options}.")
        times = [dates.moment(text, orders[0]) for text in usual]
        if None in times:
            wrong = [text for text, time in zip(texts, times, strict=True) if time is None]
            remedy = "Write it as 2024-01-31, or give the order of its parts with --dates."
            raise self._refusal(wrong, "is not a date", remedy)
        return np.array(times, dtype="datetime64[us]")

    def _refusal(self, texts: Sequence[str], fault: str, remedy: str) -> InputError:
        cells, _ = self.sheet.columns[self.name]
        assert isinstance(cells, Spelled)
        row = cells.first_row(texts)
        text, place = cells.texts[cells.codes[row]], self.sheet.place(row, self.name)
        return InputError(f"{shown(text)} in {place}, {fault}. {remedy}")

    def _option(self, option: str) -> str:
        return f"{option} {shlex.quote(self.name)}"


def _mostly_numbers(cells: Spelled, present: Sequence[str]) -> bool:
    """Whether half of the spellings, or half of the rows, are numbers."""
    sample = present[:: len(present) // 200 + 1]
    if 2 * sum(map(bool, map(written, sample))) >= len(sample):
        return True
    rows = [cells.texts[code] for code in cells.codes[:: len(cells.codes) // 200 + 1]]
    rows = [text for text in rows if text.lower() not in MISSING_NUMBER]
    return 2 * sum(map(bool, map(written, rows))) > len(rows)


def _are_whole(values: Array) -> bool:
    return bool(((values == np.rint(values)) & (np.abs(values) < 2**53)).all())


def _spread(cells: Spelled, texts: Sequence[str], meanings: Array) -> Array:
    """Each row's meaning. A cell that is not among `texts` is missing."""
    if texts == cells.texts:
        return meanings[cells.codes]
    code_of = {text: code for code, text in enumerate(texts)}
    codes = np.array([code_of.get(text, -1) for text in cells.texts])[cells.codes]
    return with_missing(np.append(meanings, np.zeros(1, meanings.dtype))[codes], codes < 0)


def with_missing(values: Array, missing: Array) -> Array:
    if not missing.any():
        return values
    if values.dtype.kind in "iub":  # integers have no NaN, and large ones do not fit in a float
        values = values.astype(
            object if np.abs(values[~missing]).max(initial=0) >= 2**53 else float
        )
    values = values.copy()
    values[missing] = None
    return values
