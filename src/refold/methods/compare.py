"""Which of these models is better?"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from refold.data.errors import InputError, fraction, shown, suggestion
from refold.data.types import ColumnLike, Container
from refold.engine.streams import Seed
from refold.inference.interval import Interval
from refold.inference.pvalues import holm
from refold.inference.scores import difference
from refold.methods.display import Report, number, percent
from refold.methods.result import one_or_many
from refold.methods.validation.assessment import Assessment, assessed, estimates, span
from refold.methods.validation.cautions import constant_note
from refold.methods.validation.checks import check_strata
from refold.methods.validation.partitioned import trial_for
from refold.methods.validation.refit import Failure
from refold.models.fitting import seeded
from refold.plots.scores import plot_differences

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Comparison(Assessment):
    """`estimate` follows `models`; the differences and p-values follow `pairs`.

    Each pair is another model less the baseline, and one pair gives floats. `pvalue_adjusted` is
    Holm's, over the pairs. A model that failed has NaN. The first metric decides `best`.
    """

    models: tuple[str, ...]
    best: str
    baseline: str
    pairs: tuple[str, ...]
    difference: Any
    difference_interval: Interval
    pvalue: Any
    pvalue_adjusted: Any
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
        """Each model's difference from the baseline by the first metric, with its interval."""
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
    cv: Any = 10,
    metric: Any = None,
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
    nan_policy: str = "raise",
) -> Comparison:
    """Cross-validate named models on the same splits, and test each against the `baseline`.

    The baseline is by default the first. The other options are those of `cross_validate`.
    """
    level = fraction("confidence_level", confidence_level)
    if not isinstance(models, Mapping) or not 2 <= len(models) == len(set(map(str, models))):
        raise InputError('models must name two or more, as in {"a": Linear(), "b": Ridge()}.')
    if baseline is not None and baseline not in list(models):
        raise InputError(f"baseline={shown(baseline)} is unknown. {suggestion(baseline, models)}")
    if isinstance(cv, str) and cv == "gcv":
        raise InputError('cv="gcv" gives no intervals to compare by. Use cv="loo".')
    check_strata(strata, cv, list(models.values()))
    trial = trial_for(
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
    trial.check_directed()
    copies = {str(name): seeded(model, trial.seed) for name, model in models.items()}
    outcomes = {name: trial.run([model]) for name, model in copies.items()}
    results = {name: trial.scores(outcome.predictions[0]) for name, outcome in outcomes.items()}
    failures = {name: found for name, found in results.items() if isinstance(found, Failure)}
    scores = {
        name: trial.with_freedom(found, copies[name], outcomes[name])
        for name, found in results.items()
        if not isinstance(found, Failure)
    }
    base = next(iter(scores or failures)) if baseline is None else str(baseline)
    if base in failures:
        raise failures[base].of(shown(base))

    missing = np.full((len(trial.metrics), 4), np.nan)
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
    notes += () if trial.labels is None else constant_note(scores[best][0], best)
    return Comparison(
        **assessed(trial, table, level, f"{len(models)} models"),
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
        notes=(*trial.notes(scores[base]), *notes),
    )


def _of_pairs(values: np.ndarray) -> Any:
    """From (pairs, metrics), without the axes that have one entry."""
    return one_or_many(values[0] if len(values) == 1 else values)
