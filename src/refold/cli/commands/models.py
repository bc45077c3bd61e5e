"""`refold cv`, `tune`, `compare`, `subset` and `bag`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import refold
from refold.cli import options
from refold.cli.options import Names, flag, option, shown_option
from refold.data import choices

if TYPE_CHECKING:
    from refold.cli.invocation import Invocation


def cv(
    invocation: "Invocation",
    variables: options.VariableOptions,
    modelling: options.ModelOptions,
    scoring: options.ScoringOptions,
    grid: options.Grid = None,
    interval: Annotated[
        choices.CVInterval | None, option("nested is slower, and for this very fit.")
    ] = None,
    permutations: Annotated[
        int | None, option("Test the score against this many shuffles of the target.", "N")
    ] = None,
    no_stop_early: Annotated[
        bool, flag("--no-stop-early", "Go on shuffling when there is plainly no effect.")
    ] = False,
    plot_splits: Annotated[
        Path | None, option("Save a picture of each split's rows.", "FILE")
    ] = None,
    predictions: Annotated[
        Path | None, option("Save each row's held-out prediction.", "FILE")
    ] = None,
) -> Any:
    """How good is my model? Its cross-validated score, with an interval.

    With --grid, the parameters are tuned inside each fold.

    \b
    Examples:
      refold cv example:auto --target mpg --features horsepower --set degree=2 --cv loo
      refold cv example:default --target default --model lda --metric auc --permutations 99
    """
    from refold.cli import arguments, predicting
    from refold.cli.model_inputs import model_inputs

    invocation.check_outputs({"--predictions": predictions, "--plot-splits": plot_splits})
    if str(scoring.cv).lower() == "gcv" or invocation.is_folder:
        invocation.refuse(
            "with --cv gcv or a folder, which keep none",
            predictions=predictions,
            plot_splits=plot_splits,
        )
    if permutations is None:
        invocation.refuse("without --permutations", no_stop_early=no_stop_early)
    else:
        invocation.refuse(
            "with --permutations",
            interval=interval,
            predictions=predictions,
            plot_splits=plot_splits,
            n_resamples=scoring.n_resamples,
            confidence_level=scoring.confidence_level,
        )
        invocation.options["n_resamples"] = "--permutations"
    inputs = model_inputs(invocation, variables, modelling, scoring, grid)
    model = inputs.candidate.tuned(inputs.keywords)
    if permutations is not None:
        return refold.permutation_test_model(
            model, **inputs.keywords, n_resamples=permutations, stop_early=not no_stop_early
        )
    result = refold.cross_validate(model, **inputs.keywords, **arguments.given(interval=interval))
    if predictions:
        predicting.save_held_out(result, inputs.keywords["X"][variables.target], predictions)
    if plot_splits:
        predicting.save_splits(model, inputs.keywords, result.seed, plot_splits)
    return result


def tune(
    invocation: "Invocation",
    variables: options.VariableOptions,
    grid: options.Grid,
    modelling: options.ModelOptions,
    scoring: options.ScoringOptions,
    rule: Annotated[
        choices.TuningRule, shown_option("1se picks the simplest within a standard error.")
    ] = "best",
    simpler: Annotated[
        Names, option("For 1se, which way a parameter is simpler.", "NAME=low|high")
    ] = None,
    n_candidates: Annotated[int | None, option("Try only this many, at random.", "N")] = None,
) -> Any:
    """Which parameters should I pick? A search, and the winner's honest score.

    \b
    Examples:
      refold tune example:auto --target mpg --features horsepower --grid degree=1:10 --rule 1se
      refold tune example:hitters --target Salary --scale --grid alpha=log:0.01:1000:11
    """
    from refold.cli.model_inputs import model_inputs

    inputs = model_inputs(invocation, variables, modelling, scoring, grid)
    return refold.tune(
        inputs.model,
        inputs.candidate.grid,
        **inputs.keywords,
        rule=rule,
        simpler=inputs.candidate.simpler(simpler or (), rule),
        n_candidates=n_candidates,
    )


def compare(
    invocation: "Invocation",
    variables: options.VariableOptions,
    modelling: options.ModelOptions,
    scoring: options.ScoringOptions,
    grid: options.Grid = None,
    baseline: Annotated[
        str | None, option("The model that the others are compared with.", "NAME")
    ] = None,
) -> Any:
    """Which model should I pick? Their differences on the same splits.

    --set and --grid go to each model that has the parameter. A grid is tuned inside each fold.

    \b
    Examples:
      refold compare example:default --target default --model logistic --model knn --scale
      refold compare example:auto --target mpg --model linear --model linear:degree=2
    """
    from refold.cli import models
    from refold.cli.model_inputs import model_inputs

    if len(models.descriptions(modelling)) < 2:
        raise refold.InputError("Give --model at least twice, as in --model linear --model knn.")
    inputs = model_inputs(invocation, variables, modelling, scoring, grid)
    named = {
        name: candidate.tuned(inputs.keywords) for name, candidate in inputs.candidates.items()
    }
    return refold.compare(named, **inputs.keywords, baseline=baseline)


def subset(
    invocation: "Invocation",
    variables: options.VariableOptions,
    criterion: Annotated[
        choices.Criterion,
        shown_option(
            "What picks the size; auto is bic, dbic if weights differ, or cv with groups or time.",
            case_sensitive=False,
        ),
    ] = "auto",
    search: Annotated[
        choices.SubsetSearch, shown_option("Only exhaustive is exact.")
    ] = "exhaustive",
    max_size: Annotated[int | None, option("Keep at most this many features.", "N")] = None,
    max_seconds: Annotated[float | None, option("Give up an exact search after this.", "N")] = None,
    cv: Annotated[str | None, option("When cv picks the size: folds, or loo.", "SPLITS")] = None,
    time: options.Time = None,
    weights: options.Weights = None,
) -> Any:
    """Which features should I keep? The best linear model of each size.

    \b
    Examples:
      refold subset example:hitters --target Salary
      refold subset example:hitters --target Salary --criterion cv --search forward
    """
    from refold.cli import arguments, grid
    from refold.cli.model_inputs import model_inputs

    inputs = model_inputs(
        invocation, variables, options.ModelOptions(["linear"]), time=time, weights=weights
    )
    return refold.best_subset(
        **inputs.keywords,
        **arguments.given(cv=cv and grid.value(cv), max_seconds=max_seconds),
        criterion=criterion,
        search=search,
        max_size=max_size,
    )


def bag(
    invocation: "Invocation",
    variables: options.VariableOptions,
    modelling: options.ModelOptions,
    n_estimators: Annotated[int, shown_option("Number of models to average.", "N")] = 200,
    time: options.Time = None,
    block: options.Block = None,
    block_kind: options.BlockKind = None,
    weights: options.Weights = None,
    predict: Annotated[
        str | None, option("Predict this file's rows; --output then saves them.", "NEW_FILE")
    ] = None,
    confidence_level: options.Level = None,
) -> Any:
    """Average a model over bootstrap samples, and score it on the rows left out.

    The model is a tree unless --model says otherwise.

    \b
    Examples:
      refold bag example:hitters --target Salary --model tree
      refold bag example:auto --target mpg --predict example:auto --output predicted.csv
    """
    from refold.cli import arguments, predicting
    from refold.cli.model_inputs import model_inputs

    invocation.check_outputs({}, predict)
    if predict is None:
        invocation.refuse("without --predict", confidence_level=confidence_level)
    level = 0.95 if confidence_level is None else confidence_level
    modelling = replace(modelling, model=modelling.model or ["tree"])
    inputs = model_inputs(invocation, variables, modelling, time=time, weights=weights)
    new = None if predict is None else predicting.NewRows.read(invocation, predict, inputs)
    data = dict(inputs.keywords)
    bagging = refold.Bagging(
        inputs.model,
        n_estimators,
        block=arguments.blocks(block, block_kind),
        random_state=data.pop("rng"),
        n_jobs=data.pop("n_jobs"),
        nan_policy=data.pop("nan_policy"),
    ).fit(**data)
    return bagging.result_ if new is None else new.predicted(bagging, level)
