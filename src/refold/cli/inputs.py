"""Options and a file's columns as the arguments of a verb."""

import re
from collections.abc import Mapping
from typing import Any

import refold
from refold.cli import grid
from refold.cli.files.request import Kind, plain_name
from refold.cli.job import OMIT, Job
from refold.cli.options import Statistic, Validation, items
from refold.data.errors import InputError, shown, suggestion
from refold.data.types import Array

_DATE = r"'(\d{4}[-/.]\d\d?[-/.]\d|\d\d?[-/.]\d\d?[-/.]\d{4})[^']*'"
_ROLE_KINDS = {"time": Kind.TIME, "weights": Kind.NUMBER, "shuffle": Kind.VALUE}


def given(**keywords: Any) -> dict[str, Any]:
    """Those that the user set. The verb keeps its own default for the others."""
    return {name: value for name, value in keywords.items() if value is not None}


def role_kinds(roles: Mapping[str, str]) -> dict[str, Kind]:
    """How to read the columns that --groups and its kin name."""
    by_need = sorted(roles, key=lambda role: role in _ROLE_KINDS)
    return {roles[role]: _ROLE_KINDS.get(role, Kind.LABEL) for role in by_need}


def _is_dated(name: str, expression: str) -> bool:
    """Whether the column is compared with a date, and so must be read as dates."""
    column, sign = rf'"?{re.escape(name)}"?', r"\s*[<>=!]=?\s*"
    either_way = rf"(?<!\w){column}{sign}{_DATE}|{_DATE}{sign}{column}(?!\w)"
    return re.search(either_way, expression) is not None


def for_statistic(job: Job, options: Statistic, **roles: str | None) -> dict[str, Any]:
    from refold.statistics.syntax import columns_in

    if options.by is None:
        job.refuse("without --by", baseline=options.baseline)
    expressions = options.stat or ["mean"]
    named = given(**job.roles, by=options.by, **roles)
    wanted = dict.fromkeys(items(options.columns), Kind.NUMBER)
    for expression in expressions:
        for name, is_number in columns_in(expression).items():
            kind = Kind.LABEL if "'" in expression else Kind.VALUE
            kind = Kind.TIME if _is_dated(name, expression) else wanted.get(name, kind)
            wanted[name] = Kind.NUMBER if is_number else kind
    is_bare = not all(map(columns_in, expressions))
    if not is_bare:
        job.refuse("when --stat names its columns", columns=options.columns)
    # A column keeps one name, however its letter case was typed.
    spelling = {plain_name(name): name for name in wanted}
    named = {r: n if n in wanted else spelling.get(plain_name(n), n) for r, n in named.items()}
    wanted |= {name: kind for name, kind in role_kinds(named).items() if name not in wanted}
    statistic = expressions if len(expressions) > 1 else expressions[0]
    keywords = {"statistic": statistic, **named, **job.keywords}
    needs_all = is_bare and not options.columns
    if job.is_folder:
        data = job.partitioned(() if needs_all else wanted)
        return {"data": data, **keywords, **given(baseline=options.baseline)}
    table = job.read(wanted, Kind.NUMBER_OR_NOTHING if needs_all else None)
    if job.structure.nan_policy == "raise":
        table.refuse_missing(table.columns, f"Fill it in, or {OMIT}.")
    if options.baseline is not None:
        keywords["baseline"] = label("--baseline", options.baseline, table.columns[named["by"]])
    return {"data": table.columns, **keywords}


def label(option: str, text: str, values: Array) -> Any:
    """The value in the column that the text stands for."""
    levels = [level for level in dict.fromkeys(values.tolist()) if level == level is not None]
    for is_meant in (
        lambda level: str(level) == text,
        lambda level: level == grid.value(text),
        lambda level: str(level).removesuffix(" 00:00:00").casefold() == text.casefold(),
    ):
        if found := list(filter(is_meant, levels)):
            return found[0]
    raise InputError(f"{option} {shown(text)} is not in the column. {suggestion(text, levels)}")


def blocks(length: str | None, kind: str | None) -> Any:
    if kind is None:
        return length and grid.value(length)
    given: Any = grid.value(length or "auto")  # Blocks checks it
    return refold.Blocks(given, kind=kind)


def splitter(job: Job, options: Validation) -> Any:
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
