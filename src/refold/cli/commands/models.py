"""The subcommands that score, pick and average models."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import refold
from refold.cli import options
from refold.cli.options import Names, block_of, flag, given, items, option
from refold.data import choices

if TYPE_CHECKING:
    from refold.cli.invocation import Invocation


def cv(
    invocation: "Invocation",
    variables: options.VariableOptions,
    modelling: options.ModelOptions,
    scoring: options.ScoringOptions,
    grid: Names = option(options.GRID_HELP, "NAME=VALUES"),
    keep: Literal["train_scores"] | None = option("Also score each fit on its training rows."),
    interval: choices.CVInterval | None = option("nested is slower, and for this very fit."),
    permutations: int | None = option(
        "Test the score against this many shuffles of the target.", "N"
    ),
    no_stop_early: bool = flag(
        "--no-stop-early", "Go on shuffling when there is plainly no effect."
    ),
    plot_kind: choices.CurveKind | None = options.PLOT_KIND,
    plot_splits: Path | None = option("Save a picture of each split's rows.", "FILE"),
    predictions: Path | None = option("Save each row's held-out prediction.", "FILE"),
    by_horizon: bool = flag("--by-horizon", "With --time, give the score at each lead."),
) -> Any:
    """How good is my model? Its cross-validated score, with an interval.

    With --grid, the parameters are tuned inside each fold.

    \b
    Examples:
      refold cv example:auto --target mpg --features horsepower --set degree=2 --cv loo
      refold cv example:default --target default --model lda --metric auc --permutations 99
    """
    from refold.cli import predicting
    from refold.cli.by_horizon import ByHorizon
    from refold.cli.model_inputs import model_inputs

    files = {"predictions": predictions, "plot_splits": plot_splits}
    invocation.check_outputs(**files)
    invocation.plot_as(plot_kind)
    if str(scoring.cv).lower() == "gcv" or invocation.is_folder:
        invocation.refuse(
            "with --cv gcv or a folder, which keep none", plot_kind=plot_kind, **files
        )
    if scoring.time is None:
        invocation.refuse("without --time", by_horizon=by_horizon)
    if permutations is None:
        invocation.refuse("without --permutations", no_stop_early=no_stop_early)
    else:
        sizes = given(n_resamples=scoring.n_resamples, confidence_level=scoring.confidence_level)
        invocation.refuse("with --permutations", interval=interval, plot_kind=plot_kind, keep=keep)
        invocation.refuse("with --permutations", **files, **sizes, by_horizon=by_horizon)
        invocation.options["n_resamples"] = "--permutations"
    inputs = model_inputs(invocation, variables, modelling, scoring, grid)
    model = inputs.candidate.tuned(inputs.keywords)
    if permutations is not None:
        shuffles = given(n_resamples=permutations, stop_early=not no_stop_early)
        return refold.permutation_test_model(model, **inputs.keywords, **shuffles)
    result = refold.cross_validate(model, **inputs.keywords, **given(interval=interval, keep=keep))
    if predictions:
        predicting.save_held_out(result, inputs.observed, invocation.sheet, predictions)
    if plot_splits:
        predicting.save_splits(model, inputs.keywords, result.seed, plot_splits)
    return ByHorizon.of(result) if by_horizon else result


def tune(
    invocation: "Invocation",
    variables: options.VariableOptions,
    modelling: options.ModelOptions,
    scoring: options.ScoringOptions,
    grid: Names = option(options.GRID_HELP, "NAME=VALUES"),
    rule: choices.TuningRule = option(
        "1se picks the simplest within a standard error.", default="best"
    ),
    search: choices.TuningSearch = option(
        "race drops those that are clearly beaten after some folds.", default="all"
    ),
    simpler: Names = option("For 1se, which way a parameter is simpler.", "NAME=low|high"),
    n_candidates: int | None = option("Try only this many, at random.", "N"),
) -> Any:
    """Which parameters should I pick? A search, and the winner's honest score.

    \b
    Examples:
      refold tune example:auto --target mpg --features horsepower --grid degree=1:10 --rule 1se
      refold tune example:hitters --target Salary --scale --grid alpha=log:0.01:1000:11
      refold tune example:hitters --target Salary --model lasso --scale
    """
    from refold.cli.grid import settings
    from refold.cli.model_inputs import model_inputs

    inputs = model_inputs(invocation, variables, modelling, scoring, grid)
    candidate, directions = inputs.candidate, settings(simpler or (), "--simpler") or None
    if not candidate.grid:
        raise refold.InputError("Say what to try with --grid, as in --grid degree=1:10.")
    picking = given(rule=rule, search=search, simpler=directions, n_candidates=n_candidates)
    return refold.tune(candidate.model, candidate.grid, **inputs.keywords, **picking)


def compare(
    invocation: "Invocation",
    variables: options.VariableOptions,
    modelling: options.ModelOptions,
    scoring: options.ScoringOptions,
    grid: Names = option(options.GRID_HELP, "NAME=VALUES"),
    baseline: str | None = option("The model that the others are compared with.", "NAME"),
) -> Any:
    """Which model should I pick? Their differences on the same splits.

    --set and --grid go to each model that has the parameter. A grid is tuned inside each fold.

    \b
    Examples:
      refold compare example:default --target default --model logistic --model knn --scale
      refold compare example:auto --target mpg --model linear --model linear:degree=2
      refold compare example:auto --formula "mpg ~ weight" --formula "mpg ~ poly(weight, 2)"
    """
    from refold.cli.model_inputs import model_inputs

    if len(modelling.formula or modelling.descriptions) < 2:
        raise refold.InputError(
            "Give --model at least twice, as in --model linear --model knn; or --formula twice."
        )
    inputs = model_inputs(invocation, variables, modelling, scoring, grid)
    named = {name: model.tuned(inputs.keywords) for name, model in inputs.candidates.items()}
    return refold.compare(named, **inputs.keywords, baseline=baseline)


def subset(
    invocation: "Invocation",
    variables: options.VariableOptions,
    criterion: choices.Criterion = option(
        "What picks the size; auto is bic, dbic if weights differ, or cv with groups or time.",
        default="auto",
        case_sensitive=False,
    ),
    search: choices.SubsetSearch = option("Only exhaustive is exact.", default="exhaustive"),
    max_size: int | None = option("Keep at most this many features.", "N"),
    include: Names = option("Features that every subset must have.", "A,B"),
    max_seconds: float | None = option("Give up an exact search after this.", "N"),
    cv: str | None = option("When cv picks the size: folds, or loo.", "SPLITS"),
    time: str | None = options.TIME,
    weights: str | None = options.WEIGHTS,
) -> Any:
    """Which features should I keep? The best linear model of each size.

    \b
    Examples:
      refold subset example:hitters --target Salary
      refold subset example:hitters --target Salary --criterion cv --search forward
    """
    from refold.cli import grid
    from refold.cli.model_inputs import model_inputs

    linear = options.ModelOptions(["linear"])
    inputs = model_inputs(invocation, variables, linear, time=time, weights=weights)
    limits = given(cv=cv and grid.value(cv), max_size=max_size, max_seconds=max_seconds)
    if include:
        limits["include"] = [name for typed in items(include) for name in inputs.columns_of(typed)]
    return refold.best_subset(**inputs.keywords, **limits, criterion=criterion, search=search)


def bag(
    invocation: "Invocation",
    variables: options.VariableOptions,
    modelling: options.ModelOptions,
    n_estimators: int = option("Number of models to average.", "N", default=200),
    time: str | None = options.TIME,
    block: str | None = options.BLOCK,
    block_kind: choices.BlockKind | None = options.BLOCK_KIND,
    weights: str | None = options.WEIGHTS,
    predict: str | None = option("Predict this file's rows; --output then saves them.", "NEW_FILE"),
    confidence_level: float | None = options.LEVEL,
) -> Any:
    """Average a model over bootstrap samples, and score it on the rows left out.

    The model is a tree unless --model says otherwise.

    \b
    Examples:
      refold bag example:hitters --target Salary --model tree
      refold bag example:auto --target mpg --predict example:auto --output predicted.csv
    """
    from refold.cli import predicting
    from refold.cli.model_inputs import model_inputs

    invocation.check_outputs(predict)
    if predict is None:
        invocation.refuse("without --predict", confidence_level=confidence_level)
    level = 0.95 if confidence_level is None else confidence_level
    if not modelling.is_glm:
        modelling = replace(modelling, model=modelling.model or ["tree"])
    inputs = model_inputs(invocation, variables, modelling, time=time, weights=weights)
    new = None if predict is None else predicting.read_new_rows(invocation, predict, inputs)
    data, blocks = dict(inputs.keywords), block_of(block, block_kind)
    running = {name: data.pop(name) for name in ("n_jobs", "nan_policy")}
    running["random_state"] = data.pop("rng")
    bagging = refold.Bagging(inputs.candidate.model, n_estimators, block=blocks, **running)
    bagging.fit(**data)
    return bagging.result_ if new is None else predicting.predicted(bagging, *new, level)
