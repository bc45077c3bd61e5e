"""The subcommands about a statistic, a coefficient or saved predictions."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal

import refold
from refold.cli import options
from refold.cli.options import Names, block_of, flag, given, items, option
from refold.data import choices

if TYPE_CHECKING:
    from refold.cli.invocation import Invocation


def bootstrap(
    invocation: "Invocation",
    statistic: options.StatisticOptions,
    contrast: Literal[choices.Contrast, "none"] | None = option(
        "How --by compares samples; by their difference if unsaid. none gives each alone.",
        case_sensitive=False,
    ),
    pairwise: bool = flag("--pairwise", "Compare every pair of samples."),
    alternative: choices.Sidedness | None = option(
        "greater gives only a lower limit, and less only an upper one."
    ),
    adjust: choices.Adjustment | None = option(
        "Allow for the number of rows; maxT also makes the intervals simultaneous.",
        case_sensitive=False,
    ),
    time: str | None = options.TIME,
    block: str | None = options.BLOCK,
    block_kind: choices.BlockKind | None = options.BLOCK_KIND,
    method: choices.IntervalMethod | None = option(
        "Kind of interval; by default the one that suits the statistic.", case_sensitive=False
    ),
    confidence_level: float | None = options.LEVEL,
    n_resamples: int | None = options.RESAMPLES,
    jackknife: bool = flag("--jackknife", "Leave out each row or group in turn, and draw nothing."),
    target: str | None = option("Bootstrap the coefficients of a model of this column.", "COL"),
    features: Names = option("With --target: its features; all if unsaid.", "A,B"),
    model: Names = option("With --target: linear, logistic or lda.", "NAME"),
    settings: Names = option("With --target: a parameter of the model.", "NAME=VALUE", "--set"),
    formula: Names = options.FORMULA,
    family: choices.Family | None = options.FAMILY,
    offset: str | None = options.OFFSET,
    weights: str | None = option("Column of sampling weights.", "COL"),
    covariates: Names = option(
        "With --by: columns to adjust for, such as last month's value.", "A,B"
    ),
    resample: choices.Resampling | None = option("For a model: what to draw; pairs if unsaid."),
) -> Any:
    """How sure is this number? Its standard error and interval.

    \b
    Examples:
      refold bootstrap example:auto --stat "quantile(mpg, 0.9)"
      refold bootstrap example:hitters --stat "mean(Salary)" --by DivisionW --contrast relative
      refold bootstrap example:auto --target mpg --features horsepower,weight
      refold bootstrap example:auto --formula "log(mpg) ~ weight + horsepower | year" -B 999
    """
    from refold.cli.inputs import statistic_inputs

    level, blocks = given(confidence_level=confidence_level), block_of(block, block_kind)
    draws = given(n_resamples=n_resamples, method=method, block=blocks, **level)
    testing = given(alternative=alternative, adjust=adjust)
    regression: dict[str, Any] = {"formula": formula, "family": family, "offset": offset}
    if target is not None or formula:
        from refold.cli.model_inputs import model_inputs

        beside = "with --formula" if formula else "with --target"
        invocation.refuse(beside, **vars(replace(statistic, stat=None)))
        invocation.refuse(beside, contrast=contrast, pairwise=pairwise)
        invocation.refuse(beside, jackknife=jackknife, covariates=covariates)
        linear = "linear", "logistic", "lda", "lasso", "elastic-net"
        if model and model[0].partition(":")[0].lower() not in linear:
            raise refold.InputError(f"--model must have coefficients: {', '.join(linear)}.")
        variables = options.VariableOptions(target, features)
        modelling = options.ModelOptions(model, settings, **regression)
        inputs = model_inputs(invocation, variables, modelling, time=time, weights=weights)
        draws |= given(resample=resample, statistic=statistic.stat, **testing)
        return refold.bootstrap_model(inputs.candidate.model, **inputs.keywords, **draws)
    invocation.refuse("without --target", features=features, model=model, settings=settings)
    invocation.refuse("without --target or --formula", resample=resample, **regression)
    if statistic.by is None:
        invocation.refuse("without --by", contrast=contrast, pairwise=pairwise)
    keywords = (
        statistic_inputs(invocation, statistic, time=time, weights=weights, covariates=covariates)
        | testing
    )
    keywords["contrast"] = None if contrast == "none" else contrast or "difference"
    keywords["pairwise"] = pairwise
    if not jackknife:
        return refold.bootstrap(**keywords, **draws)
    invocation.refuse("with --jackknife", block=blocks, method=method, n_resamples=n_resamples)
    return refold.jackknife(**keywords, **level)


def permute(
    invocation: "Invocation",
    statistic: options.StatisticOptions,
    pairwise: bool = flag("--pairwise", "Test every pair of samples."),
    covariates: Names = option("With --by or --shuffle: columns to adjust for.", "A,B"),
    formula: str | None = option(
        'In place of --stat: test each term of a regression, such as "y ~ arm*sex + age".',
        "FORMULA",
    ),
    shuffle: str | None = option("Test whether this column is independent of the others.", "COL"),
    time: str | None = option("Column that orders rows which depend on their neighbours.", "COL"),
    paired: bool = flag(
        "--paired", "Test the difference of two --columns; or with --by, of pairs in --groups."
    ),
    alternative: choices.Alternative = option(
        "Which tail counts against the null.", default="two-sided"
    ),
    studentize: bool = option(
        "Divide by the standard error.", None, "--studentize/--no-studentize", default=True
    ),
    adjust: choices.Adjustment | None = option(
        "Adjust the p-values for testing many columns.", case_sensitive=False
    ),
    n_resamples: int | None = options.RESAMPLES,
) -> Any:
    """Could it be chance? A permutation test.

    With --by it exchanges the samples' labels, with --shuffle it shuffles one column, and with
    neither it flips signs. With --baseline, each other sample gets a test of its own.

    \b
    Examples:
      refold permute example:hitters --stat "mean(Salary)" --by DivisionW
      refold permute example:auto --stat "corr(mpg, acceleration)" --shuffle mpg
      refold permute example:hitters --by LeagueN --adjust maxT
      refold permute example:hitters --stat "mean(Salary)" --by DivisionW --covariates Years,Hits
      refold permute example:auto --formula "mpg ~ weight * C(origin)" -B 999
    """
    from refold.cli.inputs import statistic_inputs
    from refold.statistics.named import is_formula

    pair, names = items(statistic.columns), statistic.stat or ["mean"]
    testing = given(alternative=alternative, adjust=adjust, n_resamples=n_resamples)
    if formula is None and any(map(is_formula, names)):
        if len(names) > 1:
            raise refold.InputError(
                'Give a formula alone. It may have several outcomes: "a+b ~ x".'
            )
        formula, statistic = names[0], replace(statistic, stat=None)
    if formula is not None:
        from refold.cli.formulas import formula_test_inputs

        if not is_formula(formula):
            raise refold.InputError('--formula has no ~. Put the outcome before one: "y ~ x".')
        unused = vars(replace(statistic, segments=None)) | {"pairwise": pairwise, "paired": paired}
        invocation.refuse("with a formula", **unused, covariates=covariates, shuffle=shuffle)
        roles = invocation.roles(segments=statistic.segments, time=time)
        keywords = formula_test_inputs(invocation, formula, roles)
        return refold.permutation_test(**keywords, **testing, studentize=studentize)
    if paired and pair and statistic.by is None:
        if len(pair) != 2 or not all(map(str.isidentifier, names)):
            raise refold.InputError(
                "--paired takes two --columns and a bare --stat, such as median. "
                'Or leave out --columns, and write --stat "mean(after - before)".'
            )
        stats = [f'{name}("{pair[0]}" - "{pair[1]}")' for name in names]
        statistic = replace(statistic, stat=stats, columns=None)
    keywords = statistic_inputs(
        invocation, statistic, shuffle=shuffle, time=time, covariates=covariates
    )
    keywords |= given(paired=paired or None, pairwise=pairwise)
    return refold.permutation_test(**keywords, **testing, studentize=studentize)


def evaluate(
    invocation: "Invocation",
    target: str | None = option(
        "Column of true values. Without it, each model's column holds its score on each row.", "COL"
    ),
    predictions: Names = option(
        "Columns of predictions, one for each model; all if unsaid. For a model with a column "
        "for each class, write NAME=A,B,C. Repeat for several.",
        "A,B",
    ),
    metric: Names = option(
        "For numbers: {regression}. For classes: {classification}. With no --target, a statistic "
        "of x, such as median. By default, one that suits the predictions. Repeat for several.",
        "NAME",
    ),
    positive: str | None = option("The class whose probabilities are given.", "LABEL"),
    threshold: float | None = option(
        "Predict the positive class above this; 0.5 for probabilities if unsaid.", "VALUE"
    ),
    lower_is_better: bool = flag("--lower-is-better", "With no --target: low scores are good."),
    baseline: str | None = option("The model that the others are compared with.", "NAME"),
    pairwise: bool = flag("--pairwise", "Compare every pair of models."),
    adjust: choices.Adjustment | None = option(
        "How p-values allow for all the differences; holm if unsaid.", case_sensitive=False
    ),
    segments: Names = option("Columns of subgroups, in each of which to score the models.", "A,B"),
    weights: str | None = options.WEIGHTS,
    time: str | None = options.TIME,
    block: str | None = options.BLOCK,
    block_kind: choices.BlockKind | None = options.BLOCK_KIND,
    method: choices.IntervalMethod | None = option(
        "Kind of interval; by default the one that suits the metric.", case_sensitive=False
    ),
    confidence_level: float | None = options.LEVEL,
    n_resamples: int | None = option(
        "Number of resamples; if unsaid 9,999, or 999 on large data.", "N", "--n-resamples", "-B"
    ),
    plot_kind: choices.CurveKind | None = options.PLOT_KIND,
) -> Any:
    """How good are these predictions? Their scores, differences and ranks.

    It fits nothing: the predictions are columns of the file.

    \b
    Examples:
      refold evaluate example:default --target default --predictions income,balance -B 999
      refold evaluate example:portfolio --predictions X,Y --metric median
    """
    from refold.cli.evaluating import evaluation_inputs

    invocation.plot_as(plot_kind)
    if target is not None:
        invocation.refuse("with --target", lower_is_better=lower_is_better)
    roles = {"segments": segments, "weights": weights, "time": time}
    keywords = evaluation_inputs(invocation, target, predictions or (), positive, **roles)
    # An expression may have commas of its own.
    metrics = [name for text in metric or () for name in ([text] if "(" in text else items([text]))]
    keywords |= given(metric=metrics or None, threshold=threshold, baseline=baseline, adjust=adjust)
    keywords |= given(block=block_of(block, block_kind), method=method, n_resamples=n_resamples)
    higher = False if lower_is_better else None
    keywords |= given(greater_is_better=higher, confidence_level=confidence_level)
    return refold.evaluate(**keywords, pairwise=pairwise)
