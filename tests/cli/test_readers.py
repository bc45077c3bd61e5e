"""Files as people save them give the clean file's columns, or a message that names the cell."""

import gzip
import io
import json
import sys
from datetime import date, datetime

import duckdb
import numpy as np
import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from refold import InputError
from refold.cli.options import FileOptions
from refold.cli.readers import columns, records, table, text
from refold.cli.readers.wanted import Need, WantedColumns

WANTED = {"city": Need.LABEL, "day": Need.TIME, "amount": Need.NUMBER}
CLEAN = "city,day,amount\nZürich,2024-01-15,1234.5\nOslo,2024-02-03,-20.25\nZürich,2024-03-04,7\n"
COLUMNS = {
    "city": ["Zürich", "Oslo", "Zürich"],
    "day": [datetime(2024, 1, 15), datetime(2024, 2, 3), datetime(2024, 3, 4)],
    "amount": [1234.5, -20.25, 7.0],
}
ROWS = list(zip(*COLUMNS.values(), strict=True))
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    """The columns of a file with this content, as lists."""
    path = tmp_path_factory.mktemp("reading") / "it's [a] file*"

    def read(content, wanted=WANTED, rest=None, **options):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        found = table.read(str(path), WantedColumns(wanted, rest, FileOptions(**options)))
        return {name: values.tolist() for name, values in found.columns.items()}

    return read


@pytest.fixture(scope="module")
def column(read):
    """The values of a column with these cells."""

    def column(cells, kind=Need.NUMBER, delimiter=",", **options):
        lines = [f"tag{delimiter}x", *(f'row{delimiter}"{cell}"' for cell in cells)]
        return read("\n".join(lines), {"x": kind}, **options)["x"]

    return column


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(content := io.BytesIO())
    return content.getvalue()


RECORDS = [{"city": city, "day": str(day), "amount": amount} for city, day, amount in ROWS]
FORMS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "space after commas": CLEAN.replace(",", ", "),
    "decimal commas": SEMICOLONS,
    "thousands points": SEMICOLONS.replace("1234", "1.234"),
    "thousands spaces": SEMICOLONS.replace("1234", "1\u202f234"),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"'),
    "brackets": CLEAN.replace("-20.25", "(20.25)"),
    "typographic minus": CLEAN.replace("-20", "−20"),
    "windows": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "old mac": CLEAN.replace("\n", "\r"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "utf-16 with no mark": CLEAN.encode("utf-16-be"),
    "western": CLEAN.encode("cp1252"),
    "separate accents": CLEAN.replace("ü", "u\u0308"),
    "header case and spaces": CLEAN.replace("city,day,amount", " City ,DAY,Amount "),
    "title": "Sales, by city\n\n" + CLEAN,
    "padded title": "Sales;;\n;;\n" + SEMICOLONS,
    "title that is a column's name": "amount\n" + CLEAN,
    "separator line": "sep=;\n" + SEMICOLONS,
    "blank rows": CLEAN.replace("\nOslo", "\n\n,,\n  \nOslo") + ",,\n",
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "gzip": gzip.compress(CLEAN.encode()),
    "json lines": "\n".join(map(json.dumps, RECORDS)),
    "json array": json.dumps(RECORDS, indent=2),
    "json in a code fence": f"```json\n{json.dumps(RECORDS, indent=2)}\n```\n",
    "json lines under comments": "# Sales\n// by city\n" + "\n".join(map(json.dumps, RECORDS)),
    "excel": workbook(data=[list(COLUMNS), *ROWS]),
    "excel after notes": workbook(
        empty=[], notes=[["Read me"]], data=[["Sales"], [], list(COLUMNS), *ROWS]
    ),
}


@pytest.mark.parametrize("content", FORMS.values(), ids=FORMS)
def test_every_form_gives_the_same_columns(read, content):
    assert read(content) == COLUMNS
    unnamed = read(content, {}, Need.NUMBER_OR_NOTHING)
    assert list(unnamed.values()) == [COLUMNS["amount"]]


def test_columns_aligned_with_spaces(read):
    assert read(CLEAN.replace(",", "   ")) == COLUMNS


def test_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(FORMS["gzip"])))
    assert table.read("-", WantedColumns(WANTED)).columns["amount"].tolist() == COLUMNS["amount"]


@pytest.mark.parametrize("encoding", ["cp1252", "cp1251", "shift_jis", "gbk", "utf-32"])
def test_encodings(read, encoding):
    word = {"cp1251": "Москва", "shift_jis": "東京都", "gbk": "北京市"}.get(encoding, "Zürich")
    content = CLEAN.replace("Zürich", word).encode(encoding)
    assert read(content)["amount"] == COLUMNS["amount"]
    assert read(content, encoding=encoding)["city"] == [word, "Oslo", word]


@pytest.mark.parametrize("word", ["Muñoz", "Århus", "Größe", "Crème", "João", "Città", "5 °C"])
@pytest.mark.parametrize("n_rows", [3, 3000])
def test_one_western_name_among_numbers(read, word, n_rows):
    content = "x,name\n" + "1.5,Oslo\n" * n_rows + f"2.5,{word}\n"
    assert read(content.encode("cp1252"), {"name": Need.TEXT})["name"][-1] == word


@pytest.mark.parametrize("word", ["👨\u200d🔧 ✅", "\x1b[31mé", "25 ℃ µm"])
def test_utf_8_is_never_taken_for_another_encoding(read, word):
    assert read(CLEAN.replace("Oslo", word))["city"] == ["Zürich", word, "Zürich"]


def test_parquet_keeps_its_types_and_odd_names(read, tmp_path):
    duckdb.execute(
        f"""COPY (SELECT * FROM (VALUES ('007', DATE '2024-01-15', 1.234, 9007199254740993),
        ('7', DATE '2024-02-03', NULL, 9007199254740992)) v("a ""b", day, x, big))
        TO '{tmp_path}/t.parquet'"""
    )
    wanted = {'a "b': Need.LABEL, "day": Need.TIME, "x": Need.NUMBER, "big": Need.NUMBER}
    found = read((tmp_path / "t.parquet").read_bytes(), wanted)
    np.testing.assert_array_equal(found.pop("x"), [1.234, np.nan])
    assert found == {
        'a "b': ["007", "7"],
        "day": [day.date() for day in COLUMNS["day"][:2]],
        "big": [2**53 + 1, 2**53],
    }


@pytest.mark.parametrize(
    ("content", "values"),
    [
        ("unit price\n1.5\n\n2\n", [1.5, 2]),
        ("unit price\n1,5\n2,25\n3,5\n", [1.5, 2.25, 3.5]),
        ("A title\nunit price\n10\n20", [10, 20]),
        ('unit price\n"1,234.5"\n2', [1234.5, 2]),
    ],
)
def test_one_column(read, content, values):
    assert read(content, {"unit price": Need.NUMBER}) == {"unit price": values}


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1e3", "+.5", "2."], [1000, 0.5, 2]),
        (["$1,200.50", "-$3.25", "($4.00)"], [1200.5, -3.25, -4]),
        (["12 kg", "1.5 kg"], [12, 1.5]),
        (["1'234.5", "5.5-"], [1234.5, -5.5]),
        (["1,23,456.5", "0.5"], [123456.5, 0.5]),
        (["1,234,567", "1,000"], [1234567, 1000]),
        (["0,125", "1,250"], [0.125, 1.25]),
        (["Yes", "no", "TRUE"], [1, 0, 1]),
        (["1700000000000000001", "3"], [1700000000000000001, 3]),
        (["1.5", "NA", "n/a", "", "-", "NULL", "#N/A"], [1.5, *[np.nan] * 6]),
    ],
)
def test_spellings_of_numbers(column, cells, values):
    np.testing.assert_array_equal(column(cells), values)


@given(st.lists(st.integers(-(10**11), 10**11), min_size=1, max_size=5), st.sampled_from(".,"))
def test_formatted_money_is_read_back(column, cents, mark):
    cells = [f"{value / 100:,.2f}" for value in cents]
    if mark == ",":
        cells = [cell.translate(str.maketrans(",.", ".,")) for cell in cells]
    assert column(cells, delimiter=";") == [value / 100 for value in cents]


@pytest.mark.parametrize(
    ("cells", "delimiter", "by_point", "by_comma"),
    [(["1,234", "12"], ",", 1234, 1.234), (["1.234", "12"], ";", 1.234, 1234)],
)
def test_unclear_separator_is_asked_about(column, cells, delimiter, by_point, by_comma):
    with pytest.raises(InputError, match=r"'1.234' in line 2, column 'x'.*--decimal"):
        column(cells, delimiter=delimiter)
    assert column(cells, delimiter=delimiter, decimal=".")[0] == by_point
    assert column(cells, delimiter=delimiter, decimal=",")[0] == by_comma


def test_other_columns_settle_the_separator(read):
    assert read("a;x\n0,5;1.234\n1,5;2.000", {"x": Need.NUMBER}) == {"x": [1234, 2000]}
    assert read('a,x\n0.5,"1,234"\n1.5,2', {"x": Need.NUMBER}) == {"x": [1234, 2]}


@pytest.mark.parametrize("delimiter", ",;\t")
def test_one_mistyped_comma_does_not_make_thousands(column, delimiter):
    with pytest.raises(InputError, match="--decimal"):
        column(["1.234", "2.345", "12,5"], delimiter=delimiter)


@pytest.mark.parametrize("stray", ["oops", "about 3", "3 kg", "<5", "1_000", "0x10", "2,5"])
@pytest.mark.parametrize("kind", [Need.NUMBER, Need.VALUE, Need.NUMBER_OR_NOTHING])
def test_stray_cell_never_turns_numbers_into_categories(column, kind, stray):
    with pytest.raises(InputError, match=f"'{stray}' in line 4, column 'x'.*--skip 4"):
        column(["1.5", "2.5", stray], kind)
    assert column(["1.5", "2.5", stray], kind, skip=["4"]) == [1.5, 2.5]
    assert np.isnan(column(["1.5", "2.5", stray], kind, missing=[stray])[2])


def test_numeric_marker_of_missing_values(column):
    np.testing.assert_array_equal(column(["1", "-999.0"], missing=["-999"]), [1, np.nan])


@pytest.mark.parametrize(
    "ids",
    [
        ["007", "7"],
        ["1e5", "100000"],
        ["1.1", "1.10"],
        ["12345678901234567890123", "12345678901234567890124"],
        ["None", "drug"],
    ],
)
def test_labels_that_numbers_would_merge_stay_text(column, ids):
    assert column(ids, Need.LABEL) == ids


def test_numeric_labels_sort_as_numbers_and_stay_exact(column):
    assert column(["10", "9", "9.0"], Need.LABEL) == [10, 9, 9]
    assert column([2**62 + 1, 2**62, ""], Need.LABEL) == [2**62 + 1, 2**62, None]


@pytest.mark.parametrize("odd", ["male", "Male.", "Male\0", "\uff2dale"])
def test_categories_that_are_nearly_one_are_asked_about(column, odd):
    cells = ["Male", "Female", odd]
    with pytest.raises(InputError, match=r"in line 4.*is nearly 'Male'.*--text x"):
        column(cells, Need.VALUE)
    assert column(cells, Need.VALUE, text=["x"]) == cells


@pytest.mark.parametrize("cells", [["AA", "Aa", "aa"], ["1st", "2nd", "3rd"]])
def test_codes_and_ordinals_are_categories(column, cells):
    assert column(cells, Need.VALUE) == cells


def test_na_among_codes_is_asked_about(column):
    with pytest.raises(InputError, match=r"'NA' in line 3.*--text x or --missing NA"):
        column(["US", "NA"], Need.LABEL)
    assert column(["US", "NA"], Need.LABEL, text=["x"]) == ["US", "NA"]
    assert column(["US", "NA"], Need.LABEL, missing=["NA"]) == ["US", None]
    assert column(["male", "NA"], Need.LABEL) == ["male", None]


@pytest.mark.parametrize(
    "form", ["%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%Y/%m/%d", "%d %b %Y", "%B %d, %Y", "%d-%b-%y"]
)
def test_spellings_of_dates(column, form):
    times = [datetime(2024, 2, 3, 14, 5), datetime(2023, 1, 15, 9, 30)]
    assert column([time.strftime(f"{form} %I:%M %p") for time in times], Need.TIME) == times


@pytest.mark.parametrize(
    "cells",
    [
        ["10.2023", "1.2024"],
        ["Q4 2023", "Q1 2024"],
        ["2023Q4", "2024-Q1"],
        ["2023年10月1日", "2024年1月1日"],
        ["01102023", "1012024"],
        ["01 10 2023", "01 01 2024"],
    ],
)
def test_short_forms_of_dates(column, cells):
    assert column(cells, Need.TIME, dates="dmy") == [datetime(2023, 10, 1), datetime(2024, 1, 1)]


def test_day_and_month_are_asked_about(column):
    cells = ["01/01/2024", "02/03/2024"]
    with pytest.raises(InputError, match=r"'02/03/2024' in line 3.*--dates dmy or --dates mdy"):
        column(cells, Need.TIME)
    assert column(cells, Need.TIME, dates="dmy")[1].date() == date(2024, 3, 2)
    assert column(cells, Need.TIME, dates="mdy")[1].date() == date(2024, 2, 3)


@pytest.mark.parametrize(
    "cells", [["13/01/2024", "14/01/2024", "01/13/2024"], ["2024-01-01", "2024-01-02", "Jan-24"]]
)
def test_date_that_does_not_fit_is_refused(column, cells):
    with pytest.raises(InputError, match="line 4, column 'x', is not a date"):
        column(cells, Need.TIME)


def test_zones_keep_the_order_of_time(column):
    early, late = column(["2024-10-27T02:30+02:00", "2024-10-27T02:15+01:00"], Need.TIME)
    assert early < late


@pytest.mark.parametrize(
    ("content", "message", "remedy"),
    [
        (CLEAN + "Total,,1221.25\n", "line 5 is labelled 'Total'.*--skip 5", {"skip": ["5"]}),
        (CLEAN + "Median,,7\n", "line 5 is labelled 'Median'", {"skip": ["5"]}),
        ("net amount,x\n1,2\n3,4\n", "no column 'city'.*'net amount', 'x'", None),
        (CLEAN.replace("t\n", "t\n,,EUR\n"), "'EUR' in line 2.*--skip 2", {"skip": ["2"]}),
        (CLEAN + "Oslo,2024-04-01,1,5\n", "3 cells, but line 5 has 4", {"skip": ["5"]}),
        (CLEAN + "Source: us\n", "3 cells, but line 5 has 1", {"skip": ["5"]}),
        (CLEAN + '"Oslo,2024-04-01,1\n', "quotation mark in line 5", None),
        ("city,day,amount,Amount,amount\na,b,1,2,3", "Columns 3, 5 share the name", None),
        (CLEAN.replace("amount", "amuont"), "no column 'amount'. Did you mean 'amuont'", None),
        (CLEAN + "Oslo,2024-04-01,inf\n", "line 5, column 'amount' is infinite", None),
        (CLEAN + "Oslo,2024-04-01,1e999\n", "line 5, column 'amount' is infinite", None),
        (FORMS["json lines"] + '\n{"city": ', "Line 4 is not valid JSON", {"skip": ["4"]}),
        (FORMS["gzip"][:-12], "gzip file is damaged", None),
        (FORMS["excel"][:-50], "cannot be read as a workbook", None),
        (b"PAR1\x15 and no more", "cannot be read as Parquet", None),
        (
            workbook(a=[list(COLUMNS), *ROWS[:2]], b=[list(COLUMNS), *ROWS]),
            "sheets 'a', 'b'.*--sheet",
            {"sheet": "B"},
        ),
        ("city,day,amount\n", "no rows", None),
        ("", "empty", None),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_faulty_file_names_the_place_and_the_remedy(read, content, message, remedy):
    with pytest.raises(InputError, match=message):
        read(content)
    if remedy:
        assert read(content, **remedy) == COLUMNS


@pytest.mark.parametrize("cells", [[3, 1, 4, 1, 5, 9, 2, 25], [1.5, 2.25, 4.5, 8.25]])
def test_unlabelled_total_is_noticed(read, cells):
    content, wanted = "\n".join(["x", *map(str, cells)]), {"x": Need.NUMBER}
    with pytest.raises(InputError, match=f"line {len(cells) + 1} is the sum"):
        read(content, wanted)
    assert read(content, wanted, no_totals=True) == {"x": cells}


def test_total_with_an_unknown_label_is_noticed(read):
    content = "shop,x\n" + "".join(f"s{x},{x}\n" for x in range(20, 30)) + "Yhteensä,245\n"
    with pytest.raises(InputError, match="line 12 is the sum"):
        read(content, {"x": Need.NUMBER})


def test_average_as_a_category_is_no_total(read):
    content = "rating,x\nAverage,1\nGood,5\nAverage,2\n"
    assert read(content, {"x": Need.NUMBER}) == {"x": [1, 5, 2]}


def test_missing_header_is_asked_about(read):
    with pytest.raises(InputError, match="--header 0"):
        read("1.5,2\n3,4\n", {}, Need.NUMBER_OR_NOTHING)
    assert read("1.5,2\n3,4\n", {}, Need.VALUE, header=0) == {"c1": [1.5, 3], "c2": [2, 4]}


def test_row_numbers_saved_by_a_data_frame_are_not_data(read):
    assert read(",a,b\n0,5,x\n1,6,y\n", {}, Need.VALUE) == {"a": [5, 6], "b": ["x", "y"]}


@given(st.text('ab1.,;-"\n\r\t {}[]:e\x00é', max_size=40) | st.binary(max_size=20))
def test_any_content_gives_columns_or_an_input_error(read, content):
    try:
        columns = read(content, {}, Need.VALUE)
    except InputError:
        return
    assert len({len(values) for values in columns.values()}) == 1


MANY = "user,day,amount\n" + "".join(
    f"u{row % 7},2024-01-{row % 28 + 1:02},{row * 0.37:.2f}\n" for row in range(400)
)
LONG_FILES = {
    "clean": MANY,
    "windows": "\ufeff" + MANY.replace("\n", "\r\n"),
    "title": "A title\n\n" + MANY.replace("t\n", "t\n\n"),
    "title on two lines": '"A\ntitle"\n' + MANY,
    "decimal commas": MANY.replace(",", ";").replace(".", ","),
    "missing": MANY + "\nu1,,NA\n,2024-02-01,\n",
    "quoted": MANY.replace("u3", '"u ""3"", too"') + '" u1",2024-02-01," 1e3"\n',
    "cells of several lines": MANY.replace("9\nu3", '9\n"u\n\n3\n"'),
    "spaces around cells": MANY.replace("u3,", " u3\t,").replace("u4,", "u4\xa0,"),
    "space before a quote": MANY + ' "u1", 2024-02-01, "1"\n',
    "text after a quote": MANY + '"u"1,2024-02-01,1\n',
    "open quote": MANY + '"u1,2024-02-01,1\n"u2",2024-02-01,1\n',
    "ids": MANY.replace("\nu", "\n") + "9,2024-02-01,1\n",
    "late code": MANY.replace("\nu", "\n") + "007,2024-02-01,1\n",
    "blank rows": MANY + ",,\n , ,\nu1,2024-02-01,1\n,,",
    "utf-16": MANY.replace("\n", "\r\n").encode("utf-16-le"),
    "months": MANY.replace("2024-01-", "1.20"),
    "late short date": MANY + "u1,31/01/24,1\n",
    "late long date": MANY + "u1,31/01/2024,1\n",
    "late zone": MANY + "u1,2024-02-01T10:00+02:00,1\n",
    "thousands": MANY + 'u1,2024-02-01,"1,234.5"\n',
    "long integer": MANY.replace(".", "") + "u1,2024-02-01,1700000000000000001\n",
    "stray": MANY + "u1,2024-02-01,oops\n",
    "subtotal": MANY + "Subtotal,,5\nu1,2024-02-01,1\n",
    "short": MANY + "u1,2024-02-01\n",
    "long": MANY + "u1,2024-02-01,1,5\n",
    "second table": MANY + "\nMore,,\n" + MANY,
    "header again": MANY + MANY,
}


@pytest.mark.parametrize("content", LONG_FILES.values(), ids=LONG_FILES)
def test_neither_the_blocks_nor_the_quick_split_change_what_is_read(content, tmp_path, monkeypatch):
    path = tmp_path / "long.csv"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    wanted = WantedColumns({"user": Need.LABEL, "day": Need.TIME}, Need.VALUE)

    def outcome(block, split):
        monkeypatch.setattr(text, "BLOCK", block)
        monkeypatch.setattr(text, "_split", split)
        try:
            sheet = table.read(str(path), wanted)
        except InputError as error:
            return str(error)
        lines = list(map(sheet.line_of, range(sheet.n_rows)))
        return repr({name: values.tolist() for name, values in sheet.columns.items()}), lines

    blocks, quick = [], text._split
    expected = outcome(10**6, lambda *_: None)
    for size in (100, 10**6):
        assert outcome(size, lambda *a: blocks.append(quick(*a)) or blocks[-1]) == expected
    assert sum(block is not None for block in blocks) > 50


def test_one_odd_cell_does_not_make_python_objects_of_all_the_rest(read):
    n_rows = 400_000
    content = "id,x\n" + "".join(f"{row},{row}.25\n" for row in range(n_rows)) + 'a,"1,200.5"\n'
    spelled, written = [], columns.written
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text, "BLOCK", 2**16)
        patch.setattr(columns, "written", lambda *a: spelled.append(None) or written(*a))
        values = read(content, {"x": Need.NUMBER})["x"]
    assert values[-2:] == [n_rows - 0.75, 1200.5] and len(spelled) < n_rows / 50


@pytest.mark.parametrize(("word", "encoding"), [("Zürich", "cp1252"), ("東京", "utf-8")])
def test_encoding_is_found_far_down_a_file(read, word, encoding):
    for padding in ("", "1"):  # one of them cuts a letter in two where the detector stops
        content = f"x,city\n{padding}" + "1,Oslo\n" * 310_000 + f"2,{word * 20}\n" * 20_000
        assert read(content.encode(encoding), {"city": Need.TEXT})["city"][-1] == word * 20


@pytest.mark.parametrize("block", [50, records.BLOCK])
def test_json_key_that_first_comes_late(read, monkeypatch, block):
    monkeypatch.setattr(records, "BLOCK", block)
    content = '{"a": 1}\n' * 300 + '{"a": 2, "b": 5}\n'
    for found in (read(content, {}, Need.VALUE), read(content, {"b": Need.NUMBER})):
        np.testing.assert_array_equal(found["b"][-2:], [np.nan, 5])


def test_limits_are_enforced(read, monkeypatch):
    with pytest.raises(InputError, match=r"quotation mark in line 2.*10,000,000 characters"):
        read('city,day,amount\n"' + "Oslo,2024-04-01,1\n" * 600_000 + '",2024-04-01,1\n')
    monkeypatch.setattr(records, "ARRAY_BYTES", 100)
    with pytest.raises(InputError, match=r"past the limit of 100\. Save it as JSON Lines"):
        read(FORMS["json array"])
