"""What one column's text spells: numbers, labels or times. What is unclear is refused."""

import re
import shlex
import unicodedata
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from statistics import mode

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from refold.cli.readers import dates, numbers
from refold.cli.readers.cells import TextCells, respelled, rows_where
from refold.cli.readers.numbers import MISSING, MISSING_NUMBER, bare, written
from refold.cli.readers.sheet import Sheet
from refold.cli.readers.wanted import Need
from refold.data.containers import accept
from refold.data.errors import InputError, shown
from refold.data.kinds import is_numeric
from refold.data.types import Array, Container
from refold.data.values import numbers as as_numbers

_MOST_LEVELS = 50  # more are identifiers, and not categories
_SAMPLE_ROWS = 200
_EXACT = 2**53  # floats hold every integer below this
_CODE = r"^(0\d+|\d+[eE]\d+|\+\d+)$"  # digits that a number would not keep
_NO_CODE = r"\d[.,:/]\d|\d-\d\d?-|^#[^N]"  # decimals, dates and errors do not stand among codes
_SPREADSHEET_ERROR = r"^(#(DIV/0!|REF!|VALUE!|NAME\?|NUM!|NULL!|SPILL!|CALC!|####+)|Err:\d{3})$"


class ColumnReader:
    """Reads one column. It takes the cells out of the sheet, so that they are freed afterwards."""

    def __init__(self, name: str, sheet: Sheet):
        self.name, self.need, self.sheet = name, sheet.chosen[name][1], sheet
        self.cells = TextCells(pa.chunked_array(sheet.chunks.pop(name)))
        self.options = sheet.wanted.options
        self.markers = ["", *(self.options.missing or ())]  # spellings of a missing value

    @cached_property
    def present(self) -> TextCells:
        """The cells, with null for whatever means missing among numbers and dates."""
        return self.cells.without(MISSING_NUMBER, self.markers)

    def values(self) -> Container | None:
        """The values, with NaN, NaT or None for missing cells; or None to leave the column out."""
        values = self._from_type() if self.sheet.is_typed else self._from_text()
        if not isinstance(values, np.ndarray) or values.dtype.kind not in "iuf":
            return values
        numeric = [float(text) for text in self.markers if re.fullmatch(r"-?\d+(\.\d*)?", text)]
        if numeric and (is_marker := np.isin(values, numeric)).any():  # -999 is also -999.0
            values = np.where(is_marker, np.nan, values)
        if np.isinf(values).any():
            place = self.sheet.place(int(np.isinf(values).argmax()), self.name)
            raise InputError(f"The value in {place} is infinite. Correct it.")
        if self.need is self.sheet.wanted.rest and np.isnan(values).all():
            return None
        return values.astype(np.int64) if _are_whole(values) else values  # 12.0 is 12 in any file

    def _from_type(self) -> Container | None:
        """The values of a column that has a type. Its text is read only for numbers or times."""
        arrow, need = self.cells.arrow, self.need
        is_spelled = "string" in str(arrow.type) and "ordered=1" not in str(arrow.type)
        if need is Need.TEXT or (is_spelled and need in (Need.NUMBER, Need.TIME)):
            self.cells = TextCells(pc.fill_null(arrow.cast("string"), ""))
            return self._from_text()
        if arrow.type in ("int32", "int64", "float", "double") and not arrow.null_count:
            return np.concatenate(list(map(np.from_dlpack, arrow.chunks)))  # without pandas
        if is_numeric(series := accept(f"Column {shown(self.name)}", arrow)):
            return series if need is Need.LABEL else as_numbers(self.name, series)
        return None if need is Need.NUMBER_OR_NOTHING else series

    def _from_text(self) -> Array | None:
        """The values that the text spells, as the first kind that fits and that the need allows."""
        need = self.need
        if need is Need.TEXT or (need is Need.FEATURE and self._holds_codes()):
            return self._words()
        if need not in (Need.LABEL, Need.TIME) and self._bare is not None:
            return self._bare
        if error := self.present.find(_SPREADSHEET_ERROR):
            raise self._not_a_number(error, "is a spreadsheet's error")
        if (truths := self._truths()) is not None:
            return truths
        if need is Need.LABEL:
            return self._labels()
        if need is Need.TIME and (respell := self._date_form()):
            return self._times(respell)
        if need is Need.NUMBER or self._mostly_numbers():
            return self._numbers()
        if need is Need.NUMBER_OR_NOTHING:
            return None
        return self._times(str) if self.present.all_match(dates.DATE) else self._words()

    def _read(self, respell: Callable[[str], str], dtype: str) -> Array:
        """The values, by way of a function that gives each text the spelling that Arrow reads."""
        target = pa.from_numpy_dtype(np.dtype(dtype))
        return self.present.converted(lambda chunk: respelled(chunk, respell).cast(target), dtype)

    def _truths(self) -> Array | None:
        """True and false. Yes and no stay words, unless numbers are needed."""
        is_amount = self.need in (Need.NUMBER, Need.NUMBER_OR_NOTHING)
        if not self.present.all_match("(?i)true|false|yes|no" if is_amount else "(?i)true|false"):
            return None
        values = self._read(lambda text: "1" if text.lower() in ("true", "yes") else "0", "float64")
        return values if is_amount or self.present.arrow.null_count else values.astype(bool)

    def _holds_codes(self) -> bool:
        """Whether the cells are codes such as 02134, whose leading zeros matter."""
        return not self.cells.find(_NO_CODE) and bool(self.cells.find(r"^0\d+$"))

    def _labels(self) -> Array:
        """Labels: numbers, which sort better, unless that would merge 1.1 with 1.10."""
        if not self.present.all_match(r"[-+\d.,eE]+") or self.present.find(_CODE):
            return self._words()
        try:
            values = self._numbers()
        except InputError:
            return self._words()
        if self.present.all_match(r"-?\d{1,18}"):  # 64 bits keep these apart
            return values
        spellings = {re.sub(r"\.0+$", "", text) for text in self.present.spellings()}
        n_distinct = len(np.unique(values[rows_where(self.present.arrow.is_valid())]))
        return values if n_distinct == len(spellings) else self._words()

    def _words(self) -> Array:
        """The cells as text, with None for those that are missing."""
        distinct = self.cells.arrow.unique()
        texts = distinct.to_pylist()
        words = [unicodedata.normalize("NFC", text).replace("\xa0", " ") for text in texts]
        missing = () if self.need is Need.TEXT else MISSING
        absent = {*self.markers, *(word for word in words if word.lower() in missing)}
        levels = [None if word in absent else word for word in words]
        if self.need is not Need.TEXT:
            self._refuse_unclear_labels(texts, levels)
        codes = TextCells(pc.index_in(self.cells.arrow, distinct)).converted(lambda c: c, "int32")
        return np.array(levels, dtype=object)[codes]

    def _refuse_unclear_labels(self, texts: list[str], levels: list[str | None]) -> None:
        as_text = f"--text {shlex.quote(self.name)}"
        is_na_unsaid = "NA" in texts and "NA" not in self.markers
        if is_na_unsaid and any(re.fullmatch("[A-Z]{2}", level or "") for level in levels):
            remedy = f"Say which with {as_text} or --missing NA."
            raise self._refusal("NA", "could be a code or a missing value", remedy)
        if len(levels) > _MOST_LEVELS:
            return
        # Male, male and "Male." must not silently be three categories. Aa and AA may be two codes.
        spelling: dict[str, str] = {}
        for word in sorted(filter(None, levels)):
            key = " ".join(unicodedata.normalize("NFKC", word).casefold().split()).rstrip(".\0")
            if len(key) > 2 and (other := spelling.setdefault(key, word)) != word:
                remedy = f"Spell them alike, or keep them apart with {as_text}."
                raise self._refusal(texts[levels.index(word)], f"is nearly {shown(other)}", remedy)

    @cached_property
    def _sample(self) -> list[str]:
        """The texts of evenly spaced rows."""
        present = self.present.arrow
        step = (len(present) - present.null_count) // _SAMPLE_ROWS + 1
        chunks = map(pc.drop_null, present.chunks)
        return [str(chunk[at]) for chunk in chunks for at in range(0, len(chunk), step)]

    def _mostly_numbers(self) -> bool:
        """Whether half of the spellings, or half of the rows, are numbers."""
        both = (self._sample, set(self._sample))
        return any(2 * sum(map(bool, map(written, texts))) >= len(texts) for texts in both)

    @cached_property
    def _bare(self) -> Array | None:
        """The usual case, in one pass: bare numbers, whose decimal mark is not in doubt."""
        mark: str | None = self.options.decimal
        if not mark and len(self.sheet.marks) == 1 and self.sheet.marks.total() > 1:
            [mark] = self.sheet.marks
        # Where a point is not usual, `decimal_mark` must judge a column with no proof of its own.
        is_doubtful = mark == "." and not (self.options.decimal or self.sheet.point_is_usual)
        if not mark and self.cells.find("[.,]"):
            return None
        if is_doubtful and not self.cells.find(numbers.SHOWS["."]) and self.cells.find("[.]"):
            return None
        convert = partial(bare, mark=mark or ".")
        with suppress(pa.ArrowInvalid):  # most columns have no missing cells to look for
            return self._exact(self.cells.converted(convert, "float64"), str)
        with suppress(pa.ArrowInvalid):
            return self._exact(self.present.converted(convert, "float64"), str)
        return None

    def _numbers(self) -> Array:
        """Numbers in any one spelling, with separators, a currency or a unit."""
        if self._bare is not None:
            return self._bare
        is_scaled = numbers.are_scaled(self.present)
        sample = filter(None, (written(text, is_scaled) for text in self._sample))
        unit = mode([number.unit for number in sample] or [""])
        in_file, point_is_usual = self.sheet.marks, self.sheet.point_is_usual
        mark, doubt = numbers.decimal_mark(self.present, unit, in_file, point_is_usual)
        if doubt and not self.options.decimal:
            remedy = 'Give the file\'s decimal mark, with --decimal "." or --decimal ",".'
            raise self._refusal(doubt, "could have a decimal mark or thousands", remedy)
        mark = self.options.decimal or mark

        def respell(text: str) -> str:
            if not (number := written(text, is_scaled)):
                raise self._not_a_number(text, "is not a number")
            if number.unit != unit or not (plain := number.plain(mark)):
                raise self._not_a_number(text, "is not written like the other numbers")
            return plain

        def convert(chunk: pa.Array) -> pa.Array:
            # Only a chunk that has an odd cell is read in Python.
            if not unit:
                with suppress(pa.ArrowInvalid):
                    return bare(chunk, mark)
            return respelled(chunk, respell).cast("float64")

        if unit:
            self.sheet.remarks.append(f"{shown(self.name)} is in {unit}")
        if is_scaled:
            self.sheet.remarks.append(f"K, M and B in {shown(self.name)} multiply")
        return self._exact(self.present.converted(convert, "float64"), respell)

    def _exact(self, values: Array, respell: Callable[[str], str]) -> Array:
        """Integers where floats would round them."""
        if (values >= _EXACT).any() or (values <= -_EXACT).any():
            with suppress(pa.ArrowInvalid):
                return self._read(respell, "int64")
        return values

    def _date_form(self) -> dates.Respell | None:
        """What gives each date its usual spelling, or None if the times are numbers."""
        if respell := dates.short_form(self.present):
            return respell
        if not (respell := dates.doubtful_form(self.present, self.options.dates)):
            return None if self._mostly_numbers() else str
        if self.options.dates:
            return respell
        if not written(self._sample[0]):
            remedy = "Say --dates mdy if it is a month, or else write the year in full."
            raise self._refusal(self._sample[0], "could be a day or a month", remedy)
        remedy = f"Say --dates dmy, mdy or ymd, or else --numbers {shlex.quote(self.name)}."
        raise self._refusal(self._sample[0], "could be a date or a number", remedy)

    def _times(self, usual: dates.Respell) -> Array:
        """Dates and times, in UTC if they have a zone."""
        with suppress(pa.ArrowInvalid):  # Arrow reads ISO dates
            zone = "UTC" if self.present.find(r":\d\d.*(Z|[-+]\d\d:?\d*)$") else None
            return self.present.converted(lambda c: c.cast(pa.timestamp("us", zone)), "M8[us]")
        order = self.options.dates or self._date_order(usual)
        first = dates.moment(usual(self._sample[0]), order)
        is_zoned = bool(first and first.tzinfo)

        def respell(text: str) -> str:
            if not (time := dates.moment(usual(text), order)):
                remedy = "Write it as 2024-01-31 14:30+01:00, or give its order with --dates."
                raise self._refusal(text, "is not a date, or its zone is unclear", remedy)
            if bool(time.tzinfo) != is_zoned:
                raise self._refusal(text, "is unlike the first time", "Give all a zone, or none.")
            return str(time.replace(tzinfo=None))

        return self._read(respell, "M8[us]")

    def _date_order(self, usual: dates.Respell) -> str:
        orders, unclear = dates.orders(self.present.spellings(), usual)
        if unclear and self.need is not Need.FEATURE:  # a feature of dates is refused in any order
            options = " or ".join(f"--dates {order}" for order in orders)
            raise self._refusal(unclear, "could be more than one day", f"Say {options}.")
        return orders[0]

    def _not_a_number(self, text: str, fault: str) -> InputError:
        name, line = shlex.quote(self.name), self.sheet.line_of(self.cells.row_of(text))
        remedies = ["Correct it", f"leave the row out with {self.sheet.wanted.skip_option(line)}"]
        if len(text) < 30 and text.isprintable() and not written(text):
            remedies.insert(1, f"count it as missing with --missing {shlex.quote(text)}")
        if self.need in (Need.VALUE, Need.FEATURE):
            remedies.append(f"read the column as categories with --text {name}")
        if self.need is Need.NUMBER_OR_NOTHING:
            remedies.append(f"leave the column out with --drop {name}")
        return self._refusal(text, fault, f"{', '.join(remedies[:-1])}, or {remedies[-1]}.")

    def _refusal(self, text: str, fault: str, remedy: str) -> InputError:
        place = self.sheet.place(self.cells.row_of(text), self.name)
        return InputError(f"{shown(text)} in {place}, {fault}. {remedy}")


def _are_whole(values: Array) -> bool:
    parts = (values[:100], values)  # the first few usually settle it
    return all(((part == np.rint(part)) & (np.abs(part) < _EXACT)).all() for part in parts)
