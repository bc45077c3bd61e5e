"""A command's FILE or folder as the data of its verb, and a report of what was read."""

import re
import shlex
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from refold.cli import grid
from refold.cli.invocation import Invocation
from refold.cli.options import StatisticOptions, given, items
from refold.cli.output import say
from refold.cli.readers import names
from refold.cli.readers.sheet import Sheet
from refold.cli.readers.table import read
from refold.cli.readers.wanted import Need, WantedColumns
from refold.data.containers import as_array, take
from refold.data.design import resolve_design
from refold.data.errors import InputError, shown, suggestion
from refold.data.kinds import Kind, is_missing, kind_of
from refold.data.labels import encode_time
from refold.data.types import Container
from refold.data.values import missing_rows
from refold.statistics.syntax import Unnamed, columns_in, conditions_in, names_in, parse

OMIT = "drop such rows with --nan-policy omit"
_QUOTED_DATE = r"'(\d{4}[-/.]\d\d?[-/.]\d|\d\d?[-/.]\d\d?[-/.]\d{4})[^']*'"


def load(invocation: Invocation, wanted: WantedColumns) -> Sheet:
    """Read FILE, in the rows that --where keeps."""
    wanted, select = replace(wanted, looks_for_ids=invocation.looks_for_ids), None
    if conditions := invocation.reading.where:
        from refold.cli.row_filter import filtered

        wanted = replace(wanted, tested=_needs(conditions, (), are_conditions=True))
        select = partial(filtered, invocation)
    invocation.sheet = reported(invocation.file, read(invocation.file, wanted, select))
    return invocation.sheet


def reported(file: str, sheet: Sheet) -> Sheet:
    """Say how a file was understood, and pass its sheet on."""
    remarks = f" ({'; '.join(dict.fromkeys(sheet.remarks))})" if sheet.remarks else ""
    rows = "row" if sheet.n_read == 1 else "rows"
    say(f"Read {sheet.n_read:,} {rows} from {'standard input' if file == '-' else file}{remarks}.")
    for selection in sheet.selections:
        say(selection)
    times = names.flattened(sheet.roles.get("time", []))
    for name, values in sheet.columns.items():
        if name in times or sheet.wanted.needs.get(name) is Need.TIME:
            _say_span(name, values)
    return sheet


def open_folder(
    invocation: Invocation, columns: Collection[str], roles: names.TypedRoles
) -> tuple[Any, dict[str, Any]]:
    """A folder of Parquet files, with these columns or else all, and the roles as arguments."""
    file, command = invocation.file, invocation.command
    if command in ("permute", "subset", "bag"):
        raise InputError(f"{shown(file)} is a folder. Give {command} one file.")
    invocation.refuse("for a folder", **vars(invocation.reading))
    from refold.partitioned.frames import open_partitioned
    from refold.partitioned.ids import repeated_id_in_parts

    frame = open_partitioned(Path(file))
    header = list(frame.columns)
    if not columns:
        return Path(file), names.as_arguments(names.find_roles(roles, header))
    for_roles = names.flattened(*names.split_roles(roles, header).values())
    typed_as = {header[names.find(name, header)]: name for name in [*for_roles, *columns]}
    if invocation.looks_for_ids:  # the verb looks at the columns that it is given
        invocation.id_in_folder = repeated_id_in_parts(frame, *typed_as)
    frame = frame[list(typed_as)].rename(columns=typed_as)
    return frame, names.as_arguments(names.find_roles(roles, typed_as.values()))


def refuse_missing(sheet: Sheet, columns: Iterable[str], remedy: str) -> None:
    """Refuse a missing value as the verbs would, but with the remedies that suit a file."""
    for name in columns:
        what, values = f"Column {shown(name)}", sheet.columns[name]
        missing = missing_rows(what, values)
        if missing is None:
            continue
        row, n_others = int(missing.argmax()), int(missing.sum()) - 1
        if kind_of(what, values) is Kind.TEXT and not sheet.is_typed:
            remedy += f" If it is a label, such as NA, say --text {shlex.quote(name)}."
        if row == 0 and not n_others and not sheet.is_typed:
            remedy += f" If it is a row of units, say {sheet.wanted.skip_option(sheet.line_of(0))}."
        others = f", and {n_others:,} more below" if n_others else ""
        raise InputError(f"A value is missing in {sheet.place(row, name)}{others}. {remedy}")


def _say_span(name: str, times: Container) -> None:
    """Say the first and last time, which show at a glance whether dates were read rightly."""
    what = f"Column {shown(name)}"
    if (missing := missing_rows(what, times)) is not None:
        if missing.all():
            return
        times = take(times, np.flatnonzero(~missing))
    if isinstance(times, np.ndarray) and times.dtype != object:  # spares sorting them all
        times = np.array([times.min(), times.max()])
    first, last = encode_time(what, times).levels[[0, -1]]
    say(f"{what} runs from {first} to {last}.")


def label(option: str, text: str, values: Container) -> Any:
    """The value in the column that the text stands for."""
    distinct = dict.fromkeys(as_array(option, values).tolist())
    levels = [level for level in distinct if not is_missing(level)]
    found = [level for level in levels if str(level) == text]
    value, plain = grid.value(text), text.casefold()
    found += [level for level in levels if level == value]
    found += [level for level in levels if str(level).removesuffix(" 00:00:00").casefold() == plain]
    if found:
        return found[0]
    raise InputError(f"{option} {shown(text)} is not in the column. {suggestion(text, levels)}")


def statistic_inputs(
    invocation: Invocation, options: StatisticOptions, **other_roles: Sequence[str] | str | None
) -> dict[str, Any]:
    """Read the columns that the statistics need, and return the verb's arguments."""
    expressions = options.stat or ["mean"]
    roles = invocation.roles(by=options.by, segments=options.segments, **other_roles)
    needs = _needs(expressions, items(options.columns))
    trees = list(map(parse, expressions))
    used = [name for tree in trees for name in names_in(tree)]
    is_bare = any(isinstance(name, Unnamed) for name in used)
    if not is_bare:
        invocation.refuse("when --stat names its columns", columns=options.columns)
    statistic = expressions if len(expressions) > 1 else expressions[0]
    keywords = {"statistic": statistic, **given(baseline=options.baseline), **invocation.keywords}
    # count() names no column, so without a role it takes the others to know the rows.
    needs_all = not options.columns if is_bare else not (used or roles)
    if invocation.is_folder:
        data, named = open_folder(invocation, () if needs_all else needs, roles)
        return {"data": data, **keywords, **named}
    rest = Need.NUMBER_OR_NOTHING if needs_all else None
    sheet = load(invocation, WantedColumns(needs, rest, invocation.reading, roles))
    named = names.as_arguments(sheet.roles)
    # Rows with no weight, or excluded, or only counted, may lack values. The verb sees to those.
    may_lack = "weights" in roles or conditions_in(*trees) or not used
    if invocation.design.nan_policy == "raise" and not may_lack:
        refuse_missing(sheet, sheet.columns, f"Fill it in, or {OMIT}.")
    if options.baseline is not None and "by" in named:
        by = resolve_design(sheet.columns, {}, {"by": named["by"]}, "omit")[0].by
        assert by is not None
        keywords["baseline"] = label("--baseline", options.baseline, by.levels)
    return {"data": sheet.columns, **keywords, **named}


def _needs(
    expressions: Sequence[str], columns: Sequence[str], are_conditions: bool = False
) -> dict[str, Need]:
    """How to read each column, judging by what the expressions do with it."""
    needs = dict.fromkeys(columns, Need.NUMBER)
    for expression in expressions:
        for name, is_number in columns_in(expression, are_conditions).items():
            if is_number:
                needs[name] = Need.NUMBER
            elif _is_compared_with_date(name, expression):
                needs[name] = Need.TIME
            else:  # beside quoted text, 007 must not be read as 7
                needs.setdefault(name, Need.LABEL if "'" in expression else Need.VALUE)
    return needs


def _is_compared_with_date(name: str, expression: str) -> bool:
    column, sign = rf'"?{re.escape(name)}"?', r"\s*[<>=!]=?\s*"
    either_way = rf"(?<!\w){column}{sign}{_QUOTED_DATE}|{_QUOTED_DATE}{sign}{column}(?!\w)"
    return re.search(either_way, expression) is not None
