"""A file's columns as the data of `bootstrap`, `jackknife` and `permutation_test`."""

import re
from collections.abc import Sequence
from typing import Any

from refold.cli.arguments import given, label
from refold.cli.invocation import Invocation
from refold.cli.loading import OMIT, load, open_folder, refuse_missing
from refold.cli.options import StatisticOptions, items
from refold.cli.readers.names import as_arguments
from refold.cli.readers.wanted import Need, WantedColumns
from refold.data.design import resolve_design
from refold.statistics.syntax import columns_in

_QUOTED_DATE = r"'(\d{4}[-/.]\d\d?[-/.]\d|\d\d?[-/.]\d\d?[-/.]\d{4})[^']*'"


def statistic_inputs(
    invocation: Invocation, options: StatisticOptions, **other_roles: str | None
) -> dict[str, Any]:
    """Read the columns that the statistics need, and return the verb's arguments."""
    expressions, roles = options.stat or ["mean"], invocation.roles(by=options.by, **other_roles)
    needs = _needs(expressions, items(options.columns))
    is_bare = not all(map(columns_in, expressions))
    if not is_bare:
        invocation.refuse("when --stat names its columns", columns=options.columns)
    statistic = expressions if len(expressions) > 1 else expressions[0]
    keywords = {"statistic": statistic, **given(baseline=options.baseline), **invocation.keywords}
    needs_all = is_bare and not options.columns
    if invocation.is_folder:
        data, named = open_folder(invocation, () if needs_all else needs, roles)
        return {"data": data, **keywords, **named}
    rest = Need.NUMBER_OR_NOTHING if needs_all else None
    sheet = load(invocation.file, WantedColumns(needs, rest, invocation.reading, roles))
    invocation.sheet, named = sheet, as_arguments(sheet.roles)
    if invocation.design.nan_policy == "raise":
        refuse_missing(sheet, sheet.columns, f"Fill it in, or {OMIT}.")
    if options.baseline is not None and "by" in named:
        by = resolve_design(sheet.columns, {}, {"by": named["by"]}, "omit")[0].by
        assert by is not None
        keywords["baseline"] = label("--baseline", options.baseline, by.levels)
    return {"data": sheet.columns, **keywords, **named}


def _needs(expressions: Sequence[str], columns: Sequence[str]) -> dict[str, Need]:
    """How to read each column, judging by what the expressions do with it."""
    needs = dict.fromkeys(columns, Need.NUMBER)
    for expression in expressions:
        for name, is_number in columns_in(expression).items():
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
