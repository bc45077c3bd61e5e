"""The text of options as the values that the library's arguments take."""

import re
from typing import Any

import refold
from refold.cli import grid
from refold.cli.invocation import Invocation
from refold.cli.options import ScoringOptions, items
from refold.data.choices import BlockKind
from refold.data.containers import as_array
from refold.data.errors import InputError, shown, suggestion
from refold.data.kinds import is_missing
from refold.data.types import Container


def given(**keywords: Any) -> dict[str, Any]:
    """The arguments that the user set. The verb keeps its default for the others."""
    return {name: value for name, value in keywords.items() if value is not None}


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
    """The `block` that --block and --block-kind describe, or None."""
    if kind is None:
        return length and grid.value(length)
    parsed: Any = grid.value(length or "auto")  # Blocks checks it
    return refold.Blocks(parsed, kind=kind)


def scoring_arguments(invocation: Invocation, options: ScoringOptions) -> dict[str, Any]:
    """The arguments of cross-validation that were set and do not depend on the file."""
    metrics = items(options.metric)
    return given(
        cv=_splitter(invocation, options),
        metric=metrics[0] if len(metrics) == 1 else metrics or None,
        n_resamples=options.n_resamples,
        confidence_level=options.confidence_level,
    )


def _splitter(invocation: Invocation, options: ScoringOptions) -> Any:
    """The `cv` that --cv and the options beside it describe, or None for the default."""
    text = "10" if options.cv is None else options.cv.lower()
    text = re.sub(r"^0(?=\.632\+?$)", "", text)  # 0.632 means the rule, and not a fraction
    cv = text if text == ".632" else grid.value(text)
    rolling = given(window=options.window, gap=options.gap)
    sizes = given(repeats=options.repeats, train_size=options.train_size)
    if options.time is None:
        invocation.refuse("without --time", **rolling)
    if isinstance(cv, float):
        invocation.refuse("when a fraction is held out", **rolling)
        return refold.Holdout(cv, **sizes) if sizes else cv
    invocation.refuse("unless --cv is a fraction", train_size=options.train_size)
    if not isinstance(cv, int):
        invocation.refuse(f"with --cv {options.cv}", **rolling, **sizes)
        return text
    if rolling:
        invocation.refuse("with --time", **sizes)
        return refold.Rolling(cv, **rolling)
    if sizes:
        return refold.KFold(cv, **sizes)
    return None if options.cv is None else cv
