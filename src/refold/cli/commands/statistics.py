"""`refold bootstrap` and `refold permute`."""

from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any

import refold
from refold.cli import options
from refold.cli.options import Names, flag, items, option, shown_option
from refold.data import choices

if TYPE_CHECKING:
    from refold.cli.invocation import Invocation


def bootstrap(
    invocation: "Invocation",
    statistic: options.StatisticOptions,
    contrast: Annotated[
        choices.Contrast | None, option("How --by compares samples; by their difference if unsaid.")
    ] = None,
    time: options.Time = None,
    block: options.Block = None,
    block_kind: options.BlockKind = None,
    method: Annotated[
        choices.IntervalMethod | None,
        option(
            "Kind of interval; by default the one that suits the statistic.", case_sensitive=False
        ),
    ] = None,
    confidence_level: options.Level = None,
    n_resamples: options.Resamples = None,
    jackknife: Annotated[
        bool, flag("--jackknife", "Leave out each row or group in turn, and draw nothing.")
    ] = False,
    target: Annotated[
        str | None, option("Bootstrap the coefficients of a model of this column.", "COL")
    ] = None,
    features: Annotated[Names, option("With --target: its features; all if unsaid.", "A,B")] = None,
    model: Annotated[Names, option("With --target: linear, logistic or lda.", "NAME")] = None,
    settings: Annotated[
        Names, option("With --target: a parameter of the model.", "NAME=VALUE", "--set")
    ] = None,
    weights: Annotated[str | None, option("With --target: column of row weights.", "COL")] = None,
    resample: Annotated[
        choices.Resampling | None, option("With --target: what to draw; pairs if unsaid.")
    ] = None,
) -> Any:
    """How sure is this number? Its standard error and interval.

    \b
    Examples:
      refold bootstrap example:auto --stat "quantile(mpg, 0.9)"
      refold bootstrap example:hitters --stat "mean(Salary)" --by DivisionW --contrast relative
      refold bootstrap example:auto --target mpg --features horsepower,weight
    """
    from refold.cli import arguments
    from refold.cli.statistic_inputs import statistic_inputs

    level = arguments.given(confidence_level=confidence_level)
    blocks = arguments.blocks(block, block_kind)
    draws = arguments.given(n_resamples=n_resamples, method=method, block=blocks, **level)
    if target is not None:
        invocation.refuse(
            "with --target", **vars(statistic), contrast=contrast, jackknife=jackknife
        )
        from refold.cli.model_inputs import model_inputs

        if model and model[0].partition(":")[0].lower() not in ("linear", "logistic", "lda"):
            raise refold.InputError("--model must have coefficients: linear, logistic or lda.")
        variables = options.VariableOptions(target, features)
        modelling = options.ModelOptions(model, settings)
        inputs = model_inputs(invocation, variables, modelling, time=time, weights=weights)
        draws |= arguments.given(resample=resample)
        return refold.bootstrap_model(inputs.model, **inputs.keywords, **draws)
    invocation.refuse("without --target", features=features, model=model, settings=settings)
    invocation.refuse("without --target", resample=resample, weights=weights)
    if statistic.by is None:
        invocation.refuse("without --by", contrast=contrast)
    keywords = statistic_inputs(invocation, statistic, time=time) | arguments.given(
        contrast=contrast
    )
    if not jackknife:
        return refold.bootstrap(**keywords, **draws)
    invocation.refuse("with --jackknife", block=blocks, method=method, n_resamples=n_resamples)
    return refold.jackknife(**keywords, **level)


def permute(
    invocation: "Invocation",
    statistic: options.StatisticOptions,
    shuffle: Annotated[
        str | None, option("Test whether this column is independent of the others.", "COL")
    ] = None,
    time: Annotated[
        str | None, option("Column that orders rows which depend on their neighbours.", "COL")
    ] = None,
    paired: Annotated[
        bool,
        flag(
            "--paired", "Test the difference of two --columns; or with --by, of pairs in --groups."
        ),
    ] = False,
    alternative: Annotated[
        choices.Alternative, shown_option("Which tail counts against the null.")
    ] = "two-sided",
    studentize: Annotated[
        bool, shown_option("Divide by the standard error.", None, "--studentize/--no-studentize")
    ] = True,
    adjust: Annotated[
        choices.Adjustment | None,
        option("Adjust the p-values for testing many columns.", case_sensitive=False),
    ] = None,
    n_resamples: options.Resamples = None,
) -> Any:
    """Could it be chance? A permutation test.

    With --by it exchanges the samples' labels, with --shuffle it shuffles one column, and with
    neither it flips signs. With --baseline, each other sample gets a test of its own.

    \b
    Examples:
      refold permute example:hitters --stat "mean(Salary)" --by DivisionW
      refold permute example:auto --stat "corr(mpg, acceleration)" --shuffle mpg
      refold permute example:hitters --by LeagueN --adjust maxT
    """
    from refold.cli import arguments
    from refold.cli.statistic_inputs import statistic_inputs

    pair, names = items(statistic.columns), statistic.stat or ["mean"]
    if paired and pair and statistic.by is None:
        if len(pair) != 2 or not all(map(str.isidentifier, names)):
            raise refold.InputError(
                "--paired takes two --columns and a bare --stat, such as median. "
                'Or leave out --columns, and write --stat "mean(after - before)".'
            )
        stats = [f'{name}("{pair[0]}" - "{pair[1]}")' for name in names]
        statistic = replace(statistic, stat=stats, columns=None)
    return refold.permutation_test(
        **statistic_inputs(invocation, statistic, shuffle=shuffle, time=time),
        paired=paired or None,
        alternative=alternative,
        studentize=studentize,
        adjust=adjust,
        **arguments.given(n_resamples=n_resamples),
    )
