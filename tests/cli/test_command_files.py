"""Files that could mislead the command: it reads them rightly, or stops and says what to do."""

import json
import re
import shlex
from decimal import Decimal
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import refold
from refold.cli.app import main


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Run a command on data.csv, whose lines are given with " / " between them, or on "data"."""
    monkeypatch.chdir(tmp_path)

    def run(lines, options="", stat="mean(v)", command="bootstrap -B 99"):
        if lines is not None:
            Path("data").write_text(lines.replace(" / ", "\n") + "\n", encoding="utf-8")
        words = [*command.split(), "data", "--json", "--seed", "1", *shlex.split(options)]
        with pytest.raises(SystemExit) as stopped:
            main(words + ["--stat", stat] * bool(stat))
        out, err = capsys.readouterr()
        assert stopped.value.code in (0, 2), err
        estimate = None if stopped.value.code else json.loads(out)["estimate"]
        return SimpleNamespace(estimate=estimate, err=err)

    return run


def hint(message):
    return re.search(r"--skip [\d:,]*\d", message)[0]


YEARS = "year,shop,v / 2024,a,10 / 2024,b,50 / {} / 2025,a,15 / 2025,b,25 / {}"
SHOPS = "shop,v / a,10 / b,50 / c,15 / d,25"
SUMMARIES = {
    "subtotals": YEARS.format("2024,Total,60", "2025,Total,40"),
    "named by year": YEARS.format("2024,Total 2024,60", "2025,Total 2025,40"),
    "in the first column": YEARS.format("2024 Total,,60", "2025 Total,,40"),
    "with a grand total": YEARS.format("2024,Sum,60", "2025,Sum,40 / ,Grand total,100"),
    "unlabelled": YEARS.format("2024,,60", "2025,,40"),
    "averages": YEARS.format("2024,Avg,30", "2025,Avg,20"),
    "maxima": YEARS.format("2024,Max,50", "2025,Max,25"),
    "above": "year,shop,v / 2024,All,60 / 2024,a,10 / 2024,b,50 / 2025,All,40 / 2025,a,15 / "
    "2025,b,25",
    "sorted by shop": "year,shop,v / 2024,a,10 / 2025,a,15 / 2024,Total,60 / 2025,Total,40 / "
    "2024,w,50 / 2025,w,25",
    "rounded": "id,shop,v / 1,a,10.4 / 2,b,49.9 / 3,Total sales,60 / 4,c,14.7 / 5,d,25",
    "several at the foot": SHOPS + " / Min,10 / Max,50 / Avg,25 / Std dev,17.8",
    "maximum in the middle": "shop,v / a,10 / b,50 / Max,50 / c,15 / d,25",
    "weighted mean": SHOPS + " / Total 2024,31.7",
    "losses": "shop,v / a,-10 / b,-50 / c,5 / Sum,-55 / d,155",
    "subtotal of a rate": "id,shop,v / 1,a,10 / 1,b,50 / 1,Subtotal,41 / 2,c,15 / 2,d,25",
    "in a phrase": YEARS.format("2024,All shops,60", "2025,Shop average,20"),
    "in bold": YEARS.format("2024,**Total**,60", "2025,Total_2025,40"),
    "in any language": YEARS.format("2024,Yhteensä,60", "2025,Yhteensä,40"),
    "label on the right": "v,shop / 10,a / 50,b / 15,c / 25,d / 100,TOTAL",
}


@pytest.mark.parametrize("lines", SUMMARIES.values(), ids=SUMMARIES)
def test_summary_rows_stop_the_command_and_its_hint_removes_them_all(run, lines):
    stopped = run(lines)
    assert stopped.estimate is None and "--no-totals" in stopped.err
    assert run(lines, hint(stopped.err)).estimate == pytest.approx(25)
    assert run(lines, "--no-totals").estimate is not None


ORDINARY = {
    "a shop called Max": YEARS.format("2024,Max,70", "2025,Max,20"),
    "Max is last and largest": SHOPS + " / Max,80",
    "Max has a common top score": "name,v / Al,5 / Bo,3 / Max,5 / Cy,4 / Di,5 / Ed,1",
    "Min has one of two values": "name,v / Al,1 / Bo,0 / Cy,1 / Min,0",
    "a shop called Total Wine": "shop,v / a,10 / b,50 / Total Wine,31 / c,15",
    "a kind called Total": "id,knee,v / 1,Partial,4 / 2,Total,7 / 3,Total,9 / 4,Partial,5 / "
    "5,Partial,8 / 6,Total,6",
    "a rating called Average": "rating,v / Good,3 / Average,7 / Poor,5 / Average,9 / Good,1",
    "a row that equals a sum": "shop,v / a,10 / b,50 / c,60 / d,25",
    "a last row that equals a sum": "shop,v / a,100 / b,200 / c,300.5 / d,600.5",
    "a label that is missing": "shop,v / a,10 / b,50 / ,35 / d,25",
    "three decimals": "shop,v / a,1.200 / b,3.400 / c,12.000",
    "three decimals at most": "shop,v / a,1.234 / b,3.456 / c,900",
    "three decimals alone": "v / 1.200 / 3.400 / 12.000",
    "three decimals and a small one": "shop\tv / a\t1.200 / b\t0.400 / c\t12.000",
    "blank lines between groups": "shop,v / a,1 / a,2 /  / b,3 / b,5 /  / c,4",
    "a film called Total Recall": "title,v / Alien,10 / Heat,12 / Up,3 / Total Recall,8",
    "a film called Mean Girls": "title,v / Alien,10 / Heat,12 / Up,3 / Mean Girls,2",
    "a firm called Total": "firm,v / Shell,10 / BP,12 / Total,7 / Eni,3 / Exxon,8",
    "a disease called ALL": "kind,v / AML,3 / AML,7 / AML,4 / AML,7 / AML,1 / ALL,2 / ALL,9",
    "small counts that end in their sum": "v / 1 / 1 / 1 / 1 / 1 / 2 / 7",
    "few values that end in their sum": "v / 1.5 / 2.5 / 1 / 5",
    "doses that repeat": "v / 10 / 20 / 30 / 10 / 20 / 30",
    "values in pairs": "v / 15 / 15 / 27 / 27 / 31 / 31",
    "centred values": "v / -1.25 / 3.5 / -4.75 / 1.5 / 2.25 / -0.5 / -0.75 / 0",
    "free text": "id,note,v / 1,fine,10 / 2,the mean one,20 / 3,good,30 / 4,,20",
    "a score that is the mean": "note,v / poor,1 / all good,3 / great,5 / ok,2 / fine,4",
    "a rare first row": "city,land,v / Rome,Italy,1 / Nice,France,2 / Nice,France,4",
}


@pytest.mark.parametrize("lines", ORDINARY.values(), ids=ORDINARY)
def test_ordinary_file_raises_no_alarm(run, lines):
    printed = run(lines)
    expected = pd.read_csv("data", sep="\t" if "\t" in lines else ",").v.mean()
    assert printed.estimate == pytest.approx(expected), printed.err


@pytest.mark.parametrize(
    "lines",
    [
        "a\tv / x\t1.200 / x\t3.400 / x\t900 / x\t12.000",
        "a,v / x,1.200 / x,3.400 / x,900 / x,12.000",
        "v / 1.200 / 3.400 / 900 / 12.000",
        "part\tv / 1.1\t1.200 / 1.2\t3.400 / 2.1\t900 / 2.2\t12.000",
        "a,v / x,1.200 € / x,3.400 € / x,900 € / x,12.000 €",
    ],
)
def test_points_that_may_separate_thousands_are_asked_about(run, lines):
    assert re.search("'1.200.*line 2.*--decimal", run(lines).err)
    assert run(lines, "--decimal ,").estimate == pytest.approx(4375)
    assert run(lines, "--decimal .").estimate == pytest.approx(229.15)


def series(times):
    return " / ".join(["t,v", *(f"{time},{row % 3}" for row, time in enumerate(times))])


DAYS = pd.date_range("2023-10-20", periods=30)


@pytest.mark.parametrize(
    ("form", "order"),
    [
        ("%y/%m/%d", "ymd"),
        ("%y.%m.%d", "ymd"),
        ("%d%m%y", "dmy"),
        ("%m%d%y", "mdy"),
        ("%y-%b-%d", "ymd"),
    ],
)
def test_dates_with_short_years_are_asked_about(run, form, order):
    lines = series(DAYS.strftime(form))
    assert re.search("line 2.*--dates", run(lines, "--time t").err)
    assert "from 2023-10-20 to 2023-11-18." in run(lines, f"--time t --dates {order}").err


@pytest.mark.parametrize(
    ("times", "options", "span"),
    [
        (DAYS.strftime("%d/%m/%y"), "", "2023-10-20 to 2023-11-18"),
        (DAYS.strftime("%Y%m%d"), "", "20231020 to 20231118"),
        (DAYS.strftime("%d-%b-%y"), "", "2023-10-20 to 2023-11-18"),
        (["2024-01-29", "30/01/24", "31/01/24"], "", "2024-01-29 to 2024-01-31"),
        (["Nov-23", "Dec-23", "Jan-24"], "", "2023-11-01 to 2024-01-01"),
        (["1123", "1223", "0124"], "", "2023-11-01 to 2024-01-01"),
        (["07/23", "10/23", "01/24"], "", "2023-07-01 to 2024-01-01"),
        (["Nov-23", "Dec-23", "Feb-24"], "--dates mdy", "2023-11-01 to 2024-02-01"),
        (range(202301, 202313), "", "202301 to 202312"),
        (range(45200, 45230), "", "45200 to 45229"),
        (range(100001, 100031), "", "100001 to 100030"),
        (2020 + np.arange(12) / 4, "", "2020.0 to 2022.75"),
        ([f"2024.{month:02}" for month in range(1, 13)], "", "2024.01 to 2024.12"),
        ([f"2024.{month}" for month in range(1, 13)], "--dates ymd", "2024-01-01 to 2024-12-01"),
        (range(110101, 110131), "--numbers t", "110101 to 110130"),
    ],
)
def test_first_and_last_time_are_printed(run, times, options, span):
    assert f"Column 't' runs from {span}." in run(series(times), f"--time t {options}").err


@pytest.mark.parametrize(
    "times",
    [[f"2024.{month}" for month in range(1, 13)], DAYS.strftime("%d.%m"), DAYS.strftime("%b-%d")],
)
def test_parts_of_dates_are_not_guessed_at(run, times):
    printed = run(series(times), "--time t")
    assert printed.estimate is None and "--dates" in printed.err


@pytest.mark.parametrize(
    ("clock", "utc"),
    [
        ("10:30:00 UTC+03:00", "07:30"),
        ("10:30 GMT-5", "15:30"),
        ("10:30 AM EST", "15:30"),
        ("10:30 UTC", "10:30"),
        ("10:30 IST", None),
        ("10:30+99:00", None),
    ],
)
def test_zones_are_read_the_same_on_any_machine(run, clock, utc):
    lines = series(f"2024-01-0{day} {clock}" for day in (1, 2, 3))
    printed = run(lines, stat=f"sum(t == '2024-01-02 {utc or '10:30'}')")
    assert printed.estimate == (utc and pytest.approx(1))
    assert utc or "its zone is unclear" in printed.err


def test_two_columns_of_dates_are_compared_as_dates(run):
    lines = "a,b / 12/31/2023,01/15/2024 / 01/31/2024,02/13/2024 / 03/20/2024,01/14/2025"
    assert run(lines, stat="mean(a < b)").estimate == 1


def test_parquet_names_keep_their_letter_case(run):
    pq.write_table(pa.table({"x": [1.0, 2, 3], "X": [10.0, 20, 60]}), "data")
    assert run(None, stat="mean(X) - mean(x)").estimate == pytest.approx(28)


def test_parquet_column_with_no_values_is_left_out(run):
    pq.write_table(pa.table({"v": [1.0, 2, 6], "empty": [None] * 3}), "data")
    assert run(None, stat="mean").estimate == pytest.approx(3)


SIZES = ["high"] * 4 + ["low"] * 3 + ["medium"] * 3
ORDER = ["low", "medium", "high"]


@pytest.mark.parametrize(
    ("frame", "stat", "expected"),
    [
        (pd.DataFrame({"v": pd.Categorical(SIZES, ORDER, True)}), "mean(v >= 'medium')", 0.7),
        (pl.DataFrame({"v": pl.Series(SIZES, dtype=pl.Enum(ORDER))}), "mean(v >= 'medium')", 0.7),
        (pd.DataFrame({"v": pd.Categorical(SIZES)}), "mean(v >= 'medium')", None),
        (pd.DataFrame({"v": [Decimal("0.3"), Decimal("1.5"), None]}), "mean(v == 0.3)", 0.5),
        (pd.DataFrame({"v": np.float32([0.1, 0.1, 0.2, 0.3])}), "mean(v <= 0.1)", 0.5),
        (pd.DataFrame({"v": ["NA", "US", "US", "us"]}), "mean(v == 'NA')", 0.25),
        (pd.DataFrame({"v": ["1.5", "2.5", None]}), "mean(v)", 2),
        (
            pd.DataFrame(
                {"v": pd.date_range("2024-01-01 22:00", periods=4, freq="h", tz="Asia/Tokyo")}
            ),
            "mean(v < '2024-01-02')",
            0.5,
        ),
    ],
)
def test_parquet_columns_keep_their_meaning(run, frame, stat, expected):
    (frame.write_parquet if isinstance(frame, pl.DataFrame) else frame.to_parquet)("data")
    printed = run(None, "--nan-policy omit", stat)
    assert printed.estimate == (expected and pytest.approx(expected)), printed.err


@pytest.mark.parametrize("save", ["to_csv", "to_parquet"])
@pytest.mark.parametrize("model", ["linear", "tree"])
def test_codes_are_categories(run, save, model):
    codes = np.tile(["02134", "10001", "60614", "94110"], 10)
    frame = pd.DataFrame({"zip": codes, "y": np.tile([1.0, 9, 2, 7], 10)})
    getattr(frame, save)("data", index=False)
    printed = run(None, f"--target y --model {model}", None, "cv")
    assert "zip (4 categories)" in printed.err and printed.estimate == pytest.approx(0, abs=1e-9)
    as_numbers = refold.cross_validate(refold.Linear(), codes.astype(int), frame.y, rng=1)
    printed = run(None, "--target y --numbers zip", None, "cv")
    assert printed.estimate == pytest.approx(as_numbers.estimate)


@pytest.mark.parametrize(
    "second",
    [
        "Costs / shop,v / a,1 / b,2",
        "Costs, / shop,v / a,1 / b,2",
        "Costs /  / item,price,v / a,1,1 / b,2,2 / c,3,3 / d,4,4 / e,5,5 / f,6,6 / g,7,7",
        "Costs / shop,2024 / a,1",
        "item,price / a,1 / b,2",
    ],
)
def test_second_table_stops_the_command_with_its_range(run, second):
    lines = f"{SHOPS} /  / {second}"
    skip = hint(run(lines).err)
    assert skip == f"--skip 7:{lines.count(' / ') + 1}"
    assert run(lines, skip).estimate == pytest.approx(25)


@pytest.mark.parametrize(
    "lines",
    [
        "id,Seen,Fan / ,Response,Response / 1,Yes,No / 2,No,No / 3,Yes,Yes / 4,Yes,No",
        "id,Seen / Your ID,Have you seen it? / 1,Yes / 2,No / 3,Yes / 4,Yes",
        "id,Seen / ,Response / 1,Yes / 2,No / 3,Yes / 4,Yes",
        "Seen,Fan / Response,Response / Yes,No / No,No / Yes,Yes / Yes,No",
        "id,age,Seen / ID,Your age?,Seen it? / 1,30,Yes / 2,41,No / 3,25,Yes / 4,52,Yes",
    ],
)
def test_second_header_is_not_a_respondent(run, lines):
    stat = "mean(Seen == 'Yes')"
    assert re.search("line 2.*--skip 2", run(lines, stat=stat).err)
    assert run(lines, "--skip 2", stat).estimate == pytest.approx(0.75)
    assert run(lines, "--header 1", stat).estimate == pytest.approx(0.6)


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        ("500.00K / 1.25M / 2.00B", [5e5, 1.25e6, 2e9]),
        ("950 / 1.2k / 15k", [950, 1200, 15_000]),
        ("$1.5bn / $800m / -$20m", [1.5e9, 8e8, -2e7]),
        ("300K / 310K / 350K", [300, 310, 350]),
        ("12 / 14 / 12B", None),
        ("12 / 14 / 5m", None),
        ("500K / 1M / 2B", [5e5, 1e6, 2e9]),
        ("500m / 1200m / 2k", None),
        ("500B / 12K / 2M", None),
    ],
)
def test_letters_for_thousands_and_millions(run, cells, values):
    printed = run(f"v / {cells}")
    assert printed.estimate == (values and pytest.approx(np.mean(values)))
    assert "--missing" not in printed.err


@pytest.mark.parametrize("error", ["#DIV/0!", "#REF!"])
@pytest.mark.parametrize("stat", ["mean(v)", "mean(v == 'a')"])
def test_errors_in_a_workbook_are_named(run, error, stat):
    book = openpyxl.Workbook()
    for row, value in enumerate(["v", 1, error, "#N/A", 5], start=3):
        book.active.cell(row, 2, value)
        book.active.cell(row, 3, "note")
    book.save("data")
    printed = run(None, "--nan-policy omit", stat)
    assert f"'{error}' in row 5, column 'v', is a spreadsheet's error" in printed.err
    assert run(None, f"--nan-policy omit --missing {shlex.quote(error)}").estimate == 3


@pytest.mark.parametrize(
    "lines", ["a,b / No,No / Yes,Yes / Yes,Yes", "a,b,c / No,No,Yes / Yes,Yes,No / Yes,Maybe,No"]
)
def test_first_respondent_may_answer_unlike_the_others(run, lines):
    assert run(lines, stat="mean(a == 'Yes')").estimate == pytest.approx(2 / 3)


@pytest.mark.parametrize("delimiter", " \t,")
def test_row_names_that_r_writes_without_a_header(run, delimiter):
    lines = ['"v" "w"', '"1" 1.5 10', '"2" 3 20', '"3" 4.5 60']
    lines = " / ".join(line.replace(" ", delimiter) for line in lines)
    assert run(lines).estimate == pytest.approx(3)
    assert run(lines, stat="mean").estimate == pytest.approx([3, 30])


def test_decimal_commas_between_commas_are_not_row_names(run):
    assert "line 2 has 3" in run("shop,v / a,1,5 / b,2,5 / c,3,5").err


def test_sums_in_two_columns_show_a_total_with_any_label(run):
    lines = "shop,v,w / a,10,7 / b,50,21 / c,15,9 / Everything,75,37"
    assert hint(run(lines, stat="mean").err) == "--skip 5"


@pytest.mark.parametrize("option", ["", "--criterion dbic"])
def test_subset_with_weights_takes_the_criterion_for_them(tmp_path, capsys, option):
    frame = pd.DataFrame(np.random.default_rng(0).uniform(1, 9, (30, 4)), columns=list("yabw"))
    frame.to_csv(path := tmp_path / "data.csv", index=False)
    with pytest.raises(SystemExit):
        main(["subset", str(path), "--target", "y", "--weights", "w", *option.split()])
    assert "design-based BIC" in capsys.readouterr().out
