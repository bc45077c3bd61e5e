"""`refold bootstrap` and `refold permute`."""

from typing import TYPE_CHECKING, Annotated, Any, Literal

import refold
from refold.cli.options import (
    Block,
    BlockKind,
    Level,
    Modelling,
    Names,
    Resamples,
    Statistic,
    Time,
    Variables,
    flag,
    option,
    shown_option,
)

if TYPE_CHECKING:
    from refold.cli.job import Job


def bootstrap(
    job: "Job",
    statistic: Statistic,
    contrast: Annotated[
        Literal["difference", "ratio", "relative"] | None,
        option("How --by compares samples; by their difference if unsaid."),
    ] = None,
    time: Time = None,
    block: Block = None,
    block_kind: BlockKind = None,
    method: Annotated[
        Literal["auto", "percentile", "basic", "normal", "bca", "studentized"],
        shown_option("Kind of interval."),
    ] = "auto",
    confidence_level: Level = 0.95,
    n_resamples: Resamples = 9999,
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
    resample: Annotated[
        Literal["pairs", "residual", "wild"] | None,
        option("With --target: what to draw; pairs if unsaid."),
    ] = None,
) -> Any:
    """How sure is this number? Its standard error and interval.

    \b
    Examples:
      refold bootstrap example:auto --stat "quantile(mpg, 0.9)"
      refold bootstrap example:hitters --stat "mean(Salary)" --by DivisionW --contrast relative
      refold bootstrap example:auto --target mpg --features horsepower,weight
    """
    from refold.cli import inputs

    draws = {"n_resamples": n_resamples, "method": method, "confidence_level": confidence_level}
    draws |= inputs.given(block=inputs.blocks(block, block_kind))
    if target is not None:
        job.refuse("with --target", **vars(statistic), contrast=contrast, jackknife=jackknife)
        from refold.cli.problem import pose

        problem = pose(job, Variables(target, features), Modelling(model, settings), time=time)
        draws |= inputs.given(resample=resample)
        return refold.bootstrap_model(problem.model, **problem.keywords, **draws)
    job.refuse("without --target", features=features, model=model, settings=settings)
    job.refuse("without --target", resample=resample)
    if statistic.by is None:
        job.refuse("without --by", contrast=contrast)
    keywords = inputs.for_statistic(job, statistic, time=time) | inputs.given(contrast=contrast)
    if not jackknife:
        return refold.bootstrap(**keywords, **draws)
    job.refuse("with --jackknife", time=time, block=block, block_kind=block_kind)
    return refold.jackknife(**keywords, confidence_level=confidence_level)


def permute(
    job: "Job",
    statistic: Statistic,
    shuffle: Annotated[
        str | None, option("Test whether this column is independent of the others.", "COL")
    ] = None,
    paired: Annotated[
        bool, flag("--paired", "Test the difference of two columns, row by row.")
    ] = False,
    alternative: Annotated[
        Literal["two-sided", "absolute", "doubled", "less", "greater"],
        shown_option("Which tail counts against the null."),
    ] = "two-sided",
    studentize: Annotated[
        bool,
        shown_option("Divide by the standard error.", None, "--studentize/--no-studentize"),
    ] = True,
    adjust: Annotated[
        Literal["maxT", "holm", "bh"] | None,
        option("Adjust the p-values for testing many columns.", case_sensitive=False),
    ] = None,
    n_resamples: Resamples = 9999,
) -> Any:
    """Could it be chance? A permutation test.

    With --by it exchanges the samples' labels, with --shuffle it shuffles one column, and with
    neither it flips signs.

    \b
    Examples:
      refold permute example:hitters --stat "mean(Salary)" --by DivisionW
      refold permute example:auto --stat "corr(mpg, acceleration)" --shuffle mpg
      refold permute example:hitters --by LeagueN --adjust maxT
    """
    from refold.cli import inputs

    return refold.permutation_test(
        **inputs.for_statistic(job, statistic, shuffle=shuffle),
        paired=paired or None,
        alternative=alternative,
        studentize=studentize,
        adjust=adjust,
        n_resamples=n_resamples,
    )
