"""Options and a file's columns as the arguments of a verb."""

import re
from typing import Any

import refold
from refold.cli import grid
from refold.cli.invocation import OMIT, Invocation, refuse_missing
from refold.cli.options import StatisticOptions, ValidationOptions, items
from refold.cli.readers.wanted import Need
from refold.data.choices import BlockKind
from refold.data.containers import as_array
from refold.data.design import resolve_design
from refold.data.errors import InputError, shown, suggestion
from refold.data.kinds import is_missing
from refold.data.types import Container

_DATE = r"'(\d{4}[-/.]\d\d?[-/.]\d|\d\d?[-/.]\d\d?[-/.]\d{4})[^']*'"


def given(**keywords: Any) -> dict[str, Any]:
    """Those that the user set. The verb keeps its own default for the others."""
    return {name: value for name, value in keywords.items() if value is not None}


def _is_dated(name: str, expression: str) -> bool:
    """Whether the column is compared with a date, and so must be read as dates."""
    column, sign = rf'"?{re.escape(name)}"?', r"\s*[<>=!]=?\s*"
    either_way = rf"(?<!\w){column}{sign}{_DATE}|{_DATE}{sign}{column}(?!\w)"
    return re.search(either_way, expression) is not None


def for_statistic(
    job: Invocation, options: StatisticOptions, **others: str | None
) -> dict[str, Any]:
    from refold.statistics.syntax import columns_in

    expressions, roles = options.stat or ["mean"], job.roles(by=options.by, **others)
    wanted = dict.fromkeys(items(options.columns), Need.NUMBER)
    for expression in expressions:
        for name, is_number in columns_in(expression).items():
            need = Need.LABEL if "'" in expression else Need.VALUE
            need = Need.TIME if _is_dated(name, expression) else wanted.get(name, need)
            wanted[name] = Need.NUMBER if is_number else need
    is_bare = not all(map(columns_in, expressions))
    if not is_bare:
        job.refuse("when --stat names its columns", columns=options.columns)
    statistic = expressions if len(expressions) > 1 else expressions[0]
    keywords = {"statistic": statistic, **given(baseline=options.baseline), **job.keywords}
    needs_all = is_bare and not options.columns
    if job.is_folder:
        data, named = job.partitioned(() if needs_all else wanted, roles)
        return {"data": data, **keywords, **named}
    table = job.read(wanted, Need.NUMBER_OR_NOTHING if needs_all else None, roles)
    if job.structure.nan_policy == "raise":
        refuse_missing(table, table.columns, f"Fill it in, or {OMIT}.")
    named = roles.keywords(table.columns)
    if options.baseline is not None and "by" in named:
        design, _, _ = resolve_design(table.columns, {}, {"by": named["by"]}, "omit")
        assert design.by is not None
        keywords["baseline"] = label("--baseline", options.baseline, design.by.levels)
    return {"data": table.columns, **keywords, **named}


def label(option: str, text: str, values: Container) -> Any:
    """The value in the column that the text stands for."""
    distinct = dict.fromkeys(as_array(option, values).tolist())
    levels = [level for level in distinct if not is_missing(level)]
    for is_meant in (
        lambda level: str(level) == text,
        lambda level: level == grid.value(text),
        lambda level: str(level).removesuffix(" 00:00:00").casefold() == text.casefold(),
    ):
        if found := list(filter(is_meant, levels)):
            return found[0]
    raise InputError(f"{option} {shown(text)} is not in the column. {suggestion(text, levels)}")


def blocks(length: str | None, kind: BlockKind | None) -> Any:
    if kind is None:
        return length and grid.value(length)
    given: Any = grid.value(length or "auto")  # Blocks checks it
    return refold.Blocks(given, kind=kind)


def splitter(job: Invocation, options: ValidationOptions) -> Any:
    """The `cv` that --cv and the options beside it describe, or None for the verb's own."""
    text = "10" if options.cv is None else options.cv.lower()
    text = re.sub(r"^0(?=\.632\+?$)", "", text)  # the rule, and not a fraction
    cv = text if text == ".632" else grid.value(text)
    rolling = given(window=options.window, gap=options.gap)
    sizes = given(repeats=options.repeats, train_size=options.train_size)
    if options.time is None:
        job.refuse("without --time", **rolling)
    if isinstance(cv, float):
        job.refuse("when a fraction is held out", **rolling)
        return refold.Holdout(cv, **sizes) if sizes else cv
    job.refuse("unless --cv is a fraction", train_size=options.train_size)
    if not isinstance(cv, int):
        job.refuse(f"with --cv {options.cv}", **rolling, **sizes)
        return text
    if rolling:
        job.refuse("with --time", **sizes)
        return refold.Rolling(cv, **rolling)
    if sizes:
        return refold.KFold(cv, **sizes)
    return None if options.cv is None else cv
