"""The options that several commands share, in groups. Nothing heavy loads before `--help`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from refold.data import choices


def option(help: str, metavar: str | None = None, *names: str, **more: Any) -> Any:
    """An option whose help says what happens without it."""
    return Option(*names, help=help, metavar=metavar, show_default=False, **more)


def shown_option(help: str, metavar: str | None = None, *names: str, **more: Any) -> Any:
    """An option whose default is worth showing."""
    return Option(*names, help=help, metavar=metavar, **more)


def flag(name: str, help: str) -> Any:
    """An option that is off unless given, and has no --no- form."""
    return Option(name, help=help)


def items(values: Sequence[str] | None) -> list[str]:
    """The items of an option that is repeated, or separated by commas. Quotes keep a comma."""
    found = (re.findall(r'\s*"([^"]*)"|([^,]+)', value) for value in values or ())
    return [item for pairs in found for quoted, bare in pairs if (item := quoted or bare.strip())]


File = Annotated[
    str,
    Argument(
        metavar="FILE",
        help="CSV, TSV, Excel, Parquet or JSON Lines, gzipped or not; - for standard input; "
        "or example:auto, default, hitters, portfolio or wage.",
    ),
]
Names = list[str] | None
Level = Annotated[
    float | None,
    option("Level of the intervals; 0.95 if unsaid.", "LEVEL", "--confidence-level", "--level"),
]
Resamples = Annotated[
    int | None, option("Number of resamples; 9,999 if unsaid.", "N", "--n-resamples", "-B")
]
Time = Annotated[str | None, option("Column that puts the rows in order of time.", "COL")]
Weights = Annotated[str | None, option("Column of row weights.", "COL")]
Block = Annotated[
    str | None, option("Draw blocks of consecutive rows of this length, or auto.", "LENGTH")
]
BlockKind = Annotated[choices.BlockKind | None, option("Kind of block; circular if unsaid.")]
Metrics = Annotated[
    Names,
    option(
        "For numbers: {regression}. For classes: {classification}. The first is the default. "
        "Or a scikit-learn scorer. Repeat for several.",
        "NAME",
        "--metric",
    ),
]
Grid = Annotated[
    Names,
    option(
        "Values to try: degree=1:10, depth=2:10:2, alpha=0,0.1,1 or alpha=log:0.01:100:9. "
        "Repeat for several parameters.",
        "NAME=VALUES",
        "--grid",
    ),
]


@dataclass(frozen=True)
class StatisticOptions:
    """What to compute, and which samples to compare."""

    stat: Annotated[
        Names,
        option(
            'A name such as mean (the default) or an expression such as "sum(a) / sum(b)". '
            "Repeat for several. The names are {aggregates}.",
            "EXPR",
            "--stat",
            "--statistic",
        ),
    ] = None
    columns: Annotated[
        Names, option("Columns for a bare name; all that hold numbers if unsaid.", "A,B")
    ] = None
    by: Annotated[Names, option("Columns of the samples to compare.", "A,B")] = None
    baseline: Annotated[
        str | None, option("The sample that the others are compared with.", "LABEL")
    ] = None


@dataclass(frozen=True)
class DesignOptions:
    """The structure of the rows, which every command takes."""

    groups: Annotated[
        Names,
        option(
            "Column of the sampled unit, such as user. Kept whole. Give firm,year for units that "
            "cross, and region:site for IDs that restart in each region.",
            "A,B",
        ),
    ] = None
    strata: Annotated[Names, option("Columns to draw, split or shuffle within.", "A,B")] = None
    nan_policy: Annotated[
        choices.NanPolicy, shown_option("Stop at a missing value, or drop its row.")
    ] = "raise"


@dataclass(frozen=True)
class VariableOptions:
    """What to predict, and from what."""

    target: Annotated[str, option("Column to predict.", "COL")]
    features: Annotated[Names, option("Columns to predict from; all if unsaid.", "A,B")] = None


@dataclass(frozen=True)
class ModelOptions:
    """Which models to fit, and how to prepare their features."""

    model: Annotated[
        Names,
        option(
            "linear (default for numbers), spline, logistic (default for classes), lda, knn, tree, "
            "forest or boosting, with any settings of its own: knn:n_neighbors=3.",
            "NAME",
        ),
    ] = None
    settings: Annotated[
        Names, option("A parameter of the model. Repeat for several.", "NAME=VALUE", "--set")
    ] = None
    task: Annotated[
        Literal["regression", "classification"] | None,
        option("Whether the target's numbers are amounts or classes."),
    ] = None
    scale: Annotated[bool, flag("--scale", "Standardise the features, in each fit.")] = False
    impute: Annotated[
        bool, flag("--impute", "Fill missing features with the median, in each fit.")
    ] = False
    select: Annotated[
        int | None, option("Keep the K features most related to the target, in each fit.", "K")
    ] = None


@dataclass(frozen=True)
class ScoringOptions:
    """How to split the rows and score the predictions."""

    cv: Annotated[
        str | None,
        option(
            "Folds (10 if unsaid), a fraction to hold out, loo, gcv, oob, .632 or .632+.", "SPLITS"
        ),
    ] = None
    repeats: Annotated[int | None, option("Split afresh this many times.", "N")] = None
    train_size: Annotated[
        float | None, option("Fraction to train on, when holding one out.", "FRACTION")
    ] = None
    time: Time = None
    window: Annotated[int | None, option("With --time, train on the last N times only.", "N")] = (
        None
    )
    gap: Annotated[int | None, option("With --time, skip N times before each test.", "N")] = None
    metric: Metrics = None
    positive: Annotated[str | None, option("The positive class.", "LABEL")] = None
    weights: Weights = None
    n_resamples: Annotated[
        int | None, option("Bags for oob and .632, or repeats of a nested interval.", "N")
    ] = None
    confidence_level: Level = None


@dataclass(frozen=True)
class RunOptions:
    """Where the work runs and its results go, which every command takes."""

    seed: Annotated[int | None, option("Repeat a result; fresh if unsaid.", "N")] = None
    n_jobs: Annotated[int | None, option("Workers; -1 for all cores.", "N")] = None
    scheduler: Annotated[str | None, option("Run on this Dask cluster.", "ADDRESS")] = None
    json: Annotated[bool, flag("--json", "Print the result as JSON.")] = False
    output: Annotated[
        Path | None, option("Save the result as .csv, .json or .parquet.", "FILE")
    ] = None
    plot: Annotated[Path | None, option("Save a picture as .png, .svg or .pdf.", "FILE")] = None


@dataclass(frozen=True)
class FileOptions:
    """How to read FILE, which every command takes."""

    drop: Annotated[Names, option("Columns to leave out.", "A,B")] = None
    text: Annotated[Names, option("Columns to read as labels, exactly as written.", "A,B")] = None
    numbers: Annotated[Names, option("Columns to read as numbers, even 007.", "A,B")] = None
    missing: Annotated[Names, option("One more spelling of a missing value.", "TEXT")] = None
    decimal: Annotated[Literal[".", ","] | None, option("The decimal mark.")] = None
    dates: Annotated[
        Literal["dmy", "mdy", "ymd"] | None, option("The order of day, month and year.")
    ] = None
    delimiter: Annotated[str | None, option("The separator between cells.", "CHAR")] = None
    encoding: Annotated[str | None, option("The text's encoding, such as cp1252.", "NAME")] = None
    sheet: Annotated[str | None, option("The sheet of a workbook.", "NAME")] = None
    header: Annotated[
        int | None, option("The line with the names; 0 for none, to get c1, c2, ...", "LINE")
    ] = None
    skip: Annotated[Names, option("Lines or ranges of lines to leave out.", "2,17:22")] = None
    no_totals: Annotated[bool, flag("--no-totals", "Rows that look like totals are data.")] = False
