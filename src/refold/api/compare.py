"""Which of these models is better?"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from refold.data.choices import CVName, NanPolicy
from refold.data.errors import InputError, fraction, shown, suggestion
from refold.data.types import ColumnLike, Container, FloatOrArray, MetricLike, SplitsLike
from refold.engine.streams import Seed
from refold.inference.interval import Interval
from refold.inference.pvalues import holm
from refold.models.adapter.fitting import seeded
from refold.models.adapter.many_fits import Failure
from refold.partitioned.cross_validation import validation_for
from refold.plots.scores import plot_differences
from refold.procedures.validation.assessment import Assessment, assessed, estimates, span
from refold.procedures.validation.cautions import constant_note
from refold.procedures.validation.checks import check_strata
from refold.results.display import Report, number, percent
from refold.results.result import one_or_many
from refold.scoring.scores import difference

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Comparison(Assessment):
    """The result of `compare`.

    Scores follow `models`. Differences and p-values follow `pairs`, and are floats for one pair.
    Several metrics add a last axis that follows `names`. A model that failed has NaN.

    Attributes
    ----------
    models : tuple of str
        The names of the models.
    names : tuple of str
        The name of each metric.
    estimate : array
        Each model's cross-validated score.
    standard_error : array
        The standard error of each score.
    confidence_interval : Interval
        The limits of each score.
    confidence_level : float
        The level of each interval, with no allowance for the others.
    scheme : str
        The splits, in words.
    best : str
        The model with the best score by the first metric.
    baseline : str
        The model that the others are compared with.
    pairs : tuple of str
        The name of each comparison: another model less the baseline.
    difference : float or array
        The difference between the scores of each pair.
    difference_interval : Interval
        The limits of each difference.
    pvalue : float or array
        The p-value for no difference.
    pvalue_adjusted : float or array
        Holm's adjustment of it, over the pairs.
    failures : dict of str to str
        For each model that failed, the reason.
    seed : int
        The seed that repeats the result.
    path : str
        Which computation ran, such as a shortcut or refitting.
    notes : tuple of str
        What you should know before relying on the result.

    Examples
    --------
    >>> import refold
    >>> cars = refold.load_example("auto")[["mpg", "horsepower"]]
    >>> models = {"mean": refold.Linear(degree=0), "line": refold.Linear()}
    >>> result = refold.compare(models, cars, "mpg", rng=0)
    >>> result.pairs, result.pvalue < 0.05
    (('line - mean',), True)
    """

    models: tuple[str, ...]
    best: str
    baseline: str
    pairs: tuple[str, ...]
    difference: FloatOrArray
    difference_interval: Interval
    pvalue: FloatOrArray
    pvalue_adjusted: FloatOrArray
    failures: Mapping[str, str]

    def _columns(self) -> Mapping[str, Any]:
        low, high = self.difference_interval
        of_pairs = {
            "difference": self.difference,
            "difference_low": low,
            "difference_high": high,
            "pvalue": self.pvalue,
            "pvalue_adjusted": self.pvalue_adjusted,
        }
        place, width = self.models.index(self.baseline), len(self.names)
        return {
            "model": np.repeat(self.models, width),
            "metric": np.tile(self.names, len(self.models)),
            **self._flat(),
            **{
                name: np.insert(np.reshape(values, (-1, width)), place, np.nan, axis=0).ravel()
                for name, values in of_pairs.items()
            },
        }

    def _report(self) -> Report:
        c, several = self._columns(), len(self.names) > 1
        estimate, _, interval = (
            (heading, np.where(np.isnan(c["estimate"]), "failed", cells))
            for heading, cells in self._printed().items()
        )
        lows, highs = c["difference_low"], c["difference_high"]
        of_pairs = {
            "difference": map(number, c["difference"], (highs - lows) / 4),
            "its interval": map(span, lows, highs, (highs - lows) / 4),
            "adjusted p" if len(self.pairs) > 1 else "p": map(
                "{:.2g}".format, c["pvalue_adjusted"]
            ),
        }
        table = {"model": c["model"]} | ({"metric": c["metric"]} if several else {})
        table |= dict([estimate if several else (self.names[0], estimate[1]), interval])
        for heading, cells in of_pairs.items():
            table[heading] = np.where(np.isnan(c["difference"]), "", list(cells))
        return Report(self._title, table, self._sentence())

    def _sentence(self) -> str:
        pvalues = np.reshape(self.pvalue_adjusted, (len(self.pairs), -1))[:, 0]
        others = [model for model in self.models if model != self.baseline]
        clear = [m for m, p in zip(others, pvalues, strict=True) if p < 1 - self.confidence_level]
        if np.isnan(pvalues).all():
            return f"Only {self.best} could be fitted, so there is nothing to compare."
        verdict = f"{', '.join(clear) or 'no model'} differ{'s' * (len(clear) < 2)}"
        caveat = f", allowing for {len(others)} comparisons (each interval is for its own alone)"
        return (
            f"{self.best} has the best {self.names[0]}; {verdict} from {self.baseline} by more "
            f"than chance would explain{caveat * (len(others) > 1)}."
        )

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw each model's difference from the baseline by the first metric, with its interval.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default, on a new figure.

        Returns
        -------
        matplotlib.axes.Axes
            The axes that were drawn on.
        """
        gaps, lows, highs = (
            np.reshape(values, (len(self.pairs), -1))[:, 0]
            for values in (self.difference, *self.difference_interval)
        )
        others = [model for model in self.models if model != self.baseline]
        level = percent(self.confidence_level)
        what = f"{self.names[0]} less that of {self.baseline}, with {level} interval"
        return plot_differences(others, gaps, lows, highs, what, self._title, ax)


def compare(
    models: Mapping[str, Any],
    X: Container,
    y: ColumnLike,
    *,
    baseline: str | None = None,
    cv: SplitsLike | CVName = 10,
    metric: MetricLike = None,
    groups: ColumnLike = None,
    strata: ColumnLike = "auto",
    time: ColumnLike = None,
    weights: ColumnLike = None,
    confidence_level: float = 0.95,
    positive: Any = None,
    greater_is_better: bool | None = None,
    n_resamples: int | None = None,
    rng: Seed = None,
    n_jobs: int | None = None,
    nan_policy: NanPolicy = "raise",
) -> Comparison:
    """Cross-validate named models on the same splits, and test each against a baseline.

    Parameters
    ----------
    models : dict of str to estimator
        Two or more scikit-learn estimators or pipelines, by name.
    X : frame, array or sparse matrix
        The features. A column that another argument names is not one of them.
    y : column name or array
        The target.
    baseline : str, optional
        The name of the model that the others are compared with. By default it is the first.
    cv : int, float, str, splitter or list of (train, test), default 10
        The splits, as in `cross_validate`. "gcv" is refused, since it has no interval.
    metric : str, callable, list or dict, optional
        What to score by, as in `cross_validate`. The first of several decides.
    groups : column name, array or list of them, optional
        Units that are never on both sides of a split.
    strata : column name, array, list of them, "auto" or None, default "auto"
        What to share out among the folds. "auto" takes a classifier's classes.
    time : column name or array, optional
        Training precedes testing in each split.
    weights : column name or array, optional
        Weights for the fits and the metric.
    confidence_level : float, default 0.95
        The level of the confidence interval.
    positive : label, optional
        The positive class, for metrics that have one. By default it is the later of two.
    greater_is_better : bool, optional
        Whether higher values are better, for a metric that is a function of your own.
    n_resamples : int, optional
        The number of bootstrap samples (200), if `cv` is "oob", ".632" or ".632+".
    rng : int or numpy.random.Generator, optional
        The seed. By default a fresh one is drawn, which the result records as `seed`.
    n_jobs : int, optional
        The number of workers, or -1 for all cores. It never changes the result.
    nan_policy : {"raise", "omit"}, default "raise"
        Whether to refuse missing values, or to drop their rows.

    Returns
    -------
    Comparison
        Each model's score, and its difference from the baseline with an interval and a p-value.

    Notes
    -----
    Differences are paired by row or group, so two models whose own intervals overlap may still
    clearly differ. As in `cross_validate`, the variance allows for the overlap of the training sets
    [1]_. The adjusted p-values are Holm's [2]_.

    References
    ----------
    .. [1] Nadeau, C. and Bengio, Y. (2003). Inference for the generalization error. Machine
       Learning 52.
    .. [2] Holm, S. (1979). A simple sequentially rejective multiple test procedure. Scandinavian
       Journal of Statistics 6.

    Examples
    --------
    >>> import refold
    >>> cars = refold.load_example("auto")[["mpg", "horsepower"]]
    >>> models = {"line": refold.Linear(), "parabola": refold.Linear(degree=2)}
    >>> result = refold.compare(models, cars, "mpg", cv="loo")
    >>> result.best, round(result.difference, 2)
    ('parabola', -4.98)
    """
    level = fraction("confidence_level", confidence_level)
    if not isinstance(models, Mapping) or not 2 <= len(models) == len(set(map(str, models))):
        raise InputError('models must name two or more, as in {"a": Linear(), "b": Ridge()}.')
    if baseline is not None and baseline not in list(models):
        raise InputError(f"baseline={shown(baseline)} is unknown. {suggestion(baseline, models)}")
    if isinstance(cv, str) and cv == "gcv":
        raise InputError('cv="gcv" gives no intervals to compare by. Use cv="loo".')
    check_strata(strata, cv, list(models.values()))
    validation = validation_for(
        list(models.values()),
        X,
        y,
        cv=cv,
        metric=metric,
        groups=groups,
        strata=strata,
        time=time,
        weights=weights,
        positive=positive,
        greater_is_better=greater_is_better,
        n_resamples=n_resamples,
        rng=rng,
        n_jobs=n_jobs,
        nan_policy=nan_policy,
    )
    validation.check_directed()
    copies = {str(name): seeded(model, validation.seed) for name, model in models.items()}
    outcomes = {name: validation.run([model]) for name, model in copies.items()}
    results = {
        name: validation.scores(outcome.predictions[0]) for name, outcome in outcomes.items()
    }
    failures = {name: found for name, found in results.items() if isinstance(found, Failure)}
    scores = {
        name: validation.with_freedom(found, copies[name], outcomes[name])
        for name, found in results.items()
        if not isinstance(found, Failure)
    }
    base = next(iter(scores or failures)) if baseline is None else str(baseline)
    if base in failures:
        raise failures[base].as_error(shown(base))

    missing = np.full((len(validation.metrics), 4), np.nan)
    table = [[estimates(s, level) for s in scores[m]] if m in scores else missing for m in results]
    others = [name for name in results if name != base]
    gaps = np.array([
        [difference(*pair, level) for pair in zip(scores[name], scores[base], strict=True)]
        if name in scores
        else missing
        for name in others
    ])  # fmt: skip
    gap, low, high, pvalue = np.moveaxis(gaps, -1, 0)
    adjusted, tested = pvalue.copy(), [name in scores for name in others]
    if any(tested):
        adjusted[tested] = np.apply_along_axis(holm, 0, pvalue[tested])
    notes = [f"{name}: {note}" for name, outcome in outcomes.items() for note in outcome.notes]
    notes += [f"{name} failed, and cannot win. {why}" for name, why in failures.items()]
    best = min(scores, key=lambda name: scores[name][0].loss)
    notes += () if validation.labels is None else constant_note(scores[best][0], best)
    return Comparison(
        **assessed(validation, table, level, f"{len(models)} models"),
        models=tuple(results),
        best=best,
        baseline=base,
        pairs=tuple(f"{name} - {base}" for name in others),
        difference=_of_pairs(gap),
        difference_interval=Interval(_of_pairs(low), _of_pairs(high)),
        pvalue=_of_pairs(pvalue),
        pvalue_adjusted=_of_pairs(adjusted),
        failures={name: str(why) for name, why in failures.items()},
        path="; ".join(f"{name}: {outcome.path}" for name, outcome in outcomes.items()),
        notes=(*validation.notes(scores[base]), *notes),
    )


def _of_pairs(values: np.ndarray) -> Any:
    """From (pairs, metrics), without the axes that have one entry."""
    return one_or_many(values[0] if len(values) == 1 else values)
