"""`evaluate`: how good are these predictions, and whose are best?"""

from collections.abc import Mapping
from itertools import combinations
from typing import Any, Literal, get_args

from refold.api.verb import verb
from refold.data.choices import Adjustment, IntervalMethod, NanPolicy
from refold.data.errors import InputError, as_given, flag, one_of, suggestion
from refold.data.messages import keyword
from refold.data.types import ColumnLike, MetricLike
from refold.engine.streams import Seed, resolve_seed
from refold.inference.rank_intervals import Pair
from refold.procedures.estimation.bootstrap import BootstrapOptions
from refold.procedures.evaluation.leaderboard import default_resamples, leaderboard
from refold.procedures.evaluation.saved import read_saved
from refold.procedures.evaluation.scoreboard import scoreboard
from refold.results.leaderboard import Leaderboard
from refold.schemes.blocks import Blocks, BlockScheme
from refold.schemes.bootstrap import Independent


@verb
def evaluate(
    data: Any = None,
    y: ColumnLike = None,
    predictions: Any = None,
    *,
    metric: MetricLike = None,
    baseline: str | None = None,
    pairwise: bool = False,
    groups: ColumnLike = None,
    strata: ColumnLike = None,
    time: ColumnLike = None,
    weights: ColumnLike = None,
    segments: ColumnLike = None,
    positive: Any = None,
    threshold: float | None = None,
    greater_is_better: bool | None = None,
    adjust: Adjustment | None = None,
    block: int | Literal["auto"] | Blocks | None = None,
    n_resamples: int | None = None,
    confidence_level: float = 0.95,
    method: IntervalMethod = "auto",
    nan_policy: NanPolicy = "raise",
    rng: Seed = None,
    n_jobs: int | None = None,
) -> Leaderboard:
    """Score predictions that already exist, with intervals, and rank the models that made them.

    Parameters
    ----------
    data : frame or dict of columns, optional
        The table whose columns the other arguments name. None if they are all arrays.
    y : column name or array, optional
        The true classes or amounts. None if `predictions` holds each model's own score on each
        row, such as 1 for a right answer, or a rating.
    predictions : column name, array, list or dict of them, optional
        One model's predictions, or several models'. They are amounts, classes, or the positive
        class's probabilities or scores. In a dict, a model may have a column for each class: a
        matrix, a frame or a list of names. By default, every column that has no other role.
    metric : str, callable, list or dict, optional
        What to score by, as in `cross_validate`. The first of several decides which model is best.
        The default is "mse" for amounts, "accuracy" for classes, "auc" for the probabilities or
        scores of two classes, and "log_loss" for the probabilities of more. With no `y` it is
        "mean", and may be any statistic of a column x.
    baseline : str, optional
        The name of the model that the others are compared with. By default it is the first.
    pairwise : bool, default False
        Whether to compare every pair of models, and not each with the baseline.
    groups : column name, array or list of them, optional
        The units that were sampled, such as patients or topics, which are drawn whole.
    strata : column name, array or list of them, optional
        Draws are made within each stratum, which keeps its size.
    time : column name or array, optional
        The order of a series, from which blocks of consecutive times are drawn.
    weights : column name or array, optional
        Sampling weights. Multiplying them all by a constant changes nothing.
    segments : column name, array or list of them, optional
        Subgroups, within each of which the models are scored, compared and ranked.
    positive : label, optional
        The class whose probabilities or scores are given, and which metrics such as "recall" are
        about. By default it is the later of two.
    threshold : float, optional
        For a metric that needs classes, the value above which the positive one is predicted. It is
        0.5 for probabilities, and must be given for other scores. Giving it makes "accuracy" the
        default metric.
    greater_is_better : bool, optional
        Whether higher values are better, for a function of your own. With no `y`, they are unless
        this is False.
    adjust : {"maxT", "holm", "bh"}, optional
        How `pvalue_adjusted` allows for all the differences in the result; by default, Holm's way.
        "maxT" also makes their intervals simultaneous.
    block : int, "auto" or Blocks, optional
        The length of the blocks, or their length and kind. `time` alone implies "auto".
    n_resamples : int, optional
        The number of resamples. By default it is 9,999, or 999 for a metric that is a Python
        function and for more than 100,000 rows or groups.
    confidence_level : float, default 0.95
        The level of the confidence intervals.
    method : {"auto", "percentile", "basic", "normal", "bca", "studentized"}, default "auto"
        The kind of interval, as in `bootstrap`.
    nan_policy : {"raise", "omit"}, default "raise"
        Whether to refuse missing values, or to drop their rows for all the models alike.
    rng : int or numpy.random.Generator, optional
        The seed. By default a fresh one is drawn, which the result records as `seed`.
    n_jobs : int, optional
        The number of workers, or -1 for all cores. It never changes the result.

    Returns
    -------
    Leaderboard
        Each model's score and possible ranks, and the differences with intervals and p-values.

    Raises
    ------
    InputError
        If the data or an option cannot be used, or a metric needs what a model does not give.

    See Also
    --------
    compare : Fit models and compare them, by cross-validation.
    bootstrap : An interval for any statistic.

    Notes
    -----
    The rows or groups are resampled as in `bootstrap`, and every model is scored on the same
    draws. So differences are paired, and for the AUC they agree with DeLong's test [1]_. The
    intervals are for these very models on new data: they leave out the luck of their training.

    A model's best possible rank is 1 plus the number of models that clearly beat it, by intervals
    that hold for all pairs at once [2]_. Its worst is found likewise.

    References
    ----------
    .. [1] DeLong, E. R., DeLong, D. M. and Clarke-Pearson, D. L. (1988). Comparing the areas under
       two or more correlated receiver operating characteristic curves. Biometrics 44.
    .. [2] Mogstad, M., Romano, J. P., Shaikh, A. M. and Wilhelm, D. (2024). Inference for ranks
       with applications to mobility across neighbourhoods and academic achievement across
       countries. Review of Economic Studies 91.

    Examples
    --------
    >>> import refold
    >>> debts = refold.load_example("default")
    >>> result = refold.evaluate(debts, "default", ["income", "balance"], metric="auc", rng=0)
    >>> result.best, result.estimate.round(2).tolist(), result.pvalue < 0.05
    ('balance', [0.47, 0.95], True)
    """
    seed = resolve_seed(rng)
    roles = {"groups": groups, "strata": strata, "time": time}
    roles |= {"weights": weights, "segments": segments}
    saved = read_saved(data, y, predictions, roles, nan_policy, seed)
    pairs = _pairs(list(saved.models), baseline, flag("pairwise", pairwise), adjust)
    board = scoreboard(saved, pairs, metric, positive, threshold, greater_is_better)
    count = default_resamples(board, saved.design) if n_resamples is None else n_resamples
    scheme = (
        BlockScheme if block is not None or (time is not None and groups is None) else Independent
    )
    options = BootstrapOptions(scheme, block, count, confidence_level, method, seed, n_jobs)
    is_collection = isinstance(predictions, Mapping) or (
        isinstance(predictions, list | tuple) and len(predictions) == 1
    )
    return leaderboard(board, saved.design, options, pairwise, adjust or "holm", is_collection)


def _pairs(models: list[str], baseline: Any, pairwise: bool, adjust: str | None) -> list[Pair]:
    """The positions of the models that are compared."""
    if adjust is not None:
        one_of("adjust", adjust, get_args(Adjustment))
    comparing = {"baseline": baseline, "pairwise": pairwise or None, "adjust": adjust}
    for name, value in comparing.items():
        if value is not None and len(models) == 1:
            raise InputError(f"{as_given(name, value)} needs two models or more. Leave it out.")
    if pairwise and baseline is not None:
        raise InputError(
            f"{keyword('pairwise', True)} compares every pair, so {keyword('baseline')} has no "
            "effect. Leave out one of them."
        )
    if pairwise:
        return [(one, base) for base, one in combinations(range(len(models)), 2)]
    if baseline is not None and str(baseline) not in models:
        remedy = suggestion(baseline, models)
        raise InputError(f"{as_given('baseline', baseline)} is not one of the models. {remedy}")
    base = 0 if baseline is None else models.index(str(baseline))
    return [(one, base) for one in range(len(models)) if one != base]
