"""The options that several commands share, in groups. Nothing heavy loads before `--help`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from typer import Option

import refold
from refold.data import choices


def option(
    help: str, metavar: str | None = None, *names: str, default: Any = None, **more: Any
) -> Any:
    """An option, as the default of a command's parameter or of a group's field.

    With no default, its help says what happens without it. A default of `...` makes it required.
    """
    more |= {"help": help, "metavar": metavar, "show_default": default is not None}
    return field(default=default, metadata={"option": Option(default, *names, **more)})


def flag(name: str, help: str) -> Any:
    """An option that is off unless given, and has no --no- form."""
    return option(help, None, name, default=False)


def given(**keywords: Any) -> dict[str, Any]:
    """The arguments that the user set. The verb keeps its default for the others."""
    return {name: value for name, value in keywords.items() if value is not None}


def items(values: Sequence[str] | None) -> list[str]:
    """The items of an option that is repeated, or separated by commas. Quotes keep a comma."""
    found = (re.findall(r'\s*"([^"]*)"|([^,]+)', value) for value in values or ())
    return [item for pairs in found for quoted, bare in pairs if (item := quoted or bare.strip())]


def block_of(length: str | None, kind: choices.BlockKind | None) -> Any:
    """The `block` that --block and --block-kind describe, or None."""
    from refold.cli import grid

    parsed: Any = length and grid.value(length)  # the verb checks it
    return parsed if kind is None else refold.Blocks(parsed if length else "auto", kind=kind)


Names = list[str] | None
LEVEL = option("Level of the intervals; 0.95 if unsaid.", "LEVEL", "--confidence-level", "--level")
RESAMPLES = option("Number of resamples; 9,999 if unsaid.", "N", "--n-resamples", "-B")
TIME = option("Column that puts the rows in order of time.", "COL")
WEIGHTS = option("Column of row weights.", "COL")
BLOCK = option("Draw blocks of consecutive rows of this length, or auto.", "LENGTH")
BLOCK_KIND = option("Kind of block; circular if unsaid.")
PLOT_KIND = option("For classes: the curve that --plot draws, with its band.")
FORMULA = option(
    'In place of --target and --model: a regression, such as "log(y) ~ a*b + C(site) | year".',
    "FORMULA",
)
FAMILY = option("The distribution in a regression; gaussian if unsaid.", case_sensitive=False)
OFFSET = option('What a regression adds to its linear predictor, such as "log(years)".', "EXPR")
GRID_HELP = (
    "Values to try: degree=1:10, depth=2:10:2, alpha=0,0.1,1 or alpha=log:0.01:100:9. "
    "Repeat for several parameters."
)


@dataclass(frozen=True)
class StatisticOptions:
    """What to compute, and which samples to compare."""

    stat: Names = option(
        'A name such as mean (the default) or an expression such as "sum(a) / sum(b)". '
        "Repeat for several. The names are {aggregates}.",
        "EXPR",
        "--stat",
        "--statistic",
    )
    columns: Names = option("Columns for a bare name; all that hold numbers if unsaid.", "A,B")
    by: Names = option("Columns of the samples to compare.", "A,B")
    baseline: str | None = option("The sample that the others are compared with.", "LABEL")
    segments: Names = option("Repeat the analysis within each level of these columns.", "A,B")


@dataclass(frozen=True)
class DesignOptions:
    """The structure of the rows, which every command takes."""

    groups: Names = option(
        "Column of the sampled unit, such as user. Kept whole. Give firm,year for units that "
        "cross, and region:site for IDs that restart in each region.",
        "A,B",
    )
    strata: Names = option("Columns to draw, split or shuffle within.", "A,B")
    nan_policy: choices.NanPolicy = option(
        "Stop at a missing value, or drop its row.", default="raise"
    )


@dataclass(frozen=True)
class VariableOptions:
    """What to predict, and from what."""

    target: str | None = option("Column to predict; or for amounts several, as A,B.", "COL")
    features: Names = option("Columns to predict from; all if unsaid.", "A,B")

    @property
    def required_target(self) -> str:
        """The target, where no formula names it."""
        if self.target is None:
            from refold.data.errors import InputError

            raise InputError("--target is missing. Name the column to predict.")
        return self.target


@dataclass(frozen=True)
class ModelOptions:
    """Which models to fit, and how to prepare their features."""

    model: Names = option(
        "linear (default for numbers), spline, logistic (default for classes), lasso, elastic-net, "
        "lda, knn, tree, forest or boosting, with any settings of its own: knn:n_neighbors=3.",
        "NAME",
    )
    settings: Names = option("A parameter of the model. Repeat for several.", "NAME=VALUE", "--set")
    task: Literal["regression", "classification"] | None = option(
        "Whether the target's numbers are amounts or classes."
    )
    scale: bool = flag("--scale", "Standardise the features, in each fit.")
    impute: bool = flag("--impute", "Fill missing features with the median, in each fit.")
    select: int | None = option("Keep the K features most related to the target, in each fit.", "K")
    early_stop: bool = flag(
        "--early-stop",
        "Stop boosting by a validation part of each fit's rows; --set patience and test_size.",
    )
    params: Names = option("For the fits alone, and not the score: sample_weight=COL.", "NAME=COL")
    formula: Names = FORMULA
    family: choices.Family | None = FAMILY
    offset: str | None = OFFSET

    @property
    def is_glm(self) -> bool:
        return bool(self.formula or self.family or self.offset)

    @property
    def descriptions(self) -> list[str]:
        """The models as typed, where `linear,knn` is two."""
        typed = ([text] if ":" in text else items([text]) for text in self.model or ())
        return [description for of_one in typed for description in of_one]


@dataclass(frozen=True)
class ScoringOptions:
    """How to split the rows and score the predictions."""

    cv: str | None = option(
        "Folds (10 if unsaid), a fraction to hold out, loo, gcv, oob, .632, .632+ or optimism.",
        "SPLITS",
    )
    repeats: int | None = option("Split afresh this many times.", "N")
    train_size: float | None = option("Fraction to train on, when holding one out.", "FRACTION")
    time: str | None = TIME
    window: str | None = option(
        "With --time, train on this much of the past: a number of times, or a duration such as "
        "12h, 28D, 4W, 3M or 1Y.",
        "LENGTH",
    )
    gap: str | None = option("With --time, skip this much before each test.", "LENGTH")
    horizon: str | None = option("With --time, test this far ahead in each split.", "LENGTH")
    step: str | None = option("With --time, move on this far; the horizon if unsaid.", "LENGTH")
    metric: Names = option(
        "For numbers: {regression}. For classes: {classification}. The first is the default. "
        "Or a scikit-learn scorer. Repeat for several.",
        "NAME",
    )
    positive: str | None = option("The positive class.", "LABEL")
    weights: str | None = WEIGHTS
    n_resamples: int | None = option(
        "Bags for oob, .632 and optimism, repeats of a nested interval, or in importance the "
        "shuffles of each feature.",
        "N",
    )
    confidence_level: float | None = LEVEL


@dataclass(frozen=True)
class RunOptions:
    """Where the work runs and its results go, which every command takes."""

    seed: int | None = option("Repeat a result; fresh if unsaid.", "N")
    n_jobs: int | None = option("Workers; -1 for all cores.", "N")
    scheduler: str | None = option("Run on this Dask cluster.", "ADDRESS")
    json: bool = flag("--json", "Print the result as JSON.")
    output: Path | None = option(
        "Save the result as .html, .xlsx, .csv, .parquet or .json.", "FILE"
    )
    plot: Path | None = option("Save a picture as .png, .svg or .pdf.", "FILE")


@dataclass(frozen=True)
class FileOptions:
    """How to read FILE, which every command takes."""

    where: Names = option(
        "Use only the rows that meet a condition, such as \"age >= 18 and city == 'Oslo'\".",
        "CONDITION",
    )
    drop: Names = option("Columns to leave out.", "A,B")
    text: Names = option("Columns to read as labels, exactly as written.", "A,B")
    numbers: Names = option("Columns to read as numbers, even 007.", "A,B")
    missing: Names = option("One more spelling of a missing value.", "TEXT")
    decimal: Literal[".", ","] | None = option("The decimal mark.")
    dates: Literal["dmy", "mdy", "ymd"] | None = option("The order of day, month and year.")
    delimiter: str | None = option("The separator between cells.", "CHAR")
    encoding: str | None = option("The text's encoding, such as cp1252.", "NAME")
    sheet: str | None = option("The sheet of a workbook.", "NAME")
    header: int | None = option("The line with the names; 0 for none, to get c1, c2, ...", "LINE")
    skip: Names = option("Lines or ranges of lines to leave out.", "2,17:22")
    no_totals: bool = flag("--no-totals", "Rows that look like totals are data.")
