"""Cross-validating several models on the same splits, and testing each against a baseline."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from refold.data.errors import shown
from refold.data.types import Floats
from refold.inference.interval import Interval
from refold.inference.pvalues import holm
from refold.models.adapter.copies import seeded
from refold.models.adapter.many_fits import Failure
from refold.procedures.validation.assessment import assessment_fields
from refold.procedures.validation.cautions import constant_note
from refold.procedures.validation.validation import Validation
from refold.results.comparison import Comparison
from refold.results.result import one_or_many
from refold.scoring.score_intervals import difference, estimate_of
from refold.scoring.scores import Score


def compare_models(
    models: Mapping[str, Any], baseline: str | None, validation: Validation, level: float
) -> Comparison:
    """A model that fails is reported, unless it is the baseline. That defaults to the first fit."""
    validation.check_directed()
    scores: dict[str, list[Score]] = {}
    failures: dict[str, Failure] = {}
    paths, notes = [], []
    for name, given in models.items():
        model = seeded(given, validation.seed)
        outcome = validation.run([model])
        scored = validation.scores(outcome.predictions[0])
        if isinstance(scored, Failure):
            failures[name] = scored
        else:
            scores[name] = validation.with_coefficients(scored, model, outcome)
        paths.append(f"{name}: {outcome.path}")
        notes += [f"{name}: {note}" for note in outcome.notes]
    if baseline is None:
        baseline = next(iter(scores or failures))
    if baseline in failures:
        raise failures[baseline].as_error(shown(baseline))

    # A `ScoreEstimate` and a `Difference` for each model and metric, or NaN if the model failed.
    others = [name for name in models if name != baseline]
    estimates = np.full((len(models), len(validation.metrics), 4), np.nan)
    differences = np.full_like(estimates[1:], np.nan)
    for name, model_scores in scores.items():
        estimates[list(models).index(name)] = [estimate_of(score, level) for score in model_scores]
        if name != baseline:
            pairs = zip(model_scores, scores[baseline], strict=True)
            differences[others.index(name)] = [difference(*pair, level) for pair in pairs]
    gap, low, high, pvalue = np.moveaxis(differences, -1, 0)
    adjusted, is_tested = pvalue.copy(), [name in scores for name in others]
    if any(is_tested):
        adjusted[is_tested] = np.apply_along_axis(holm, 0, pvalue[is_tested])

    best = min(scores, key=lambda name: scores[name][0].loss)
    notes += [f"{name} failed, and cannot win. {why}" for name, why in failures.items()]
    if validation.labels is not None:
        notes += constant_note(scores[best][0], best)
    return Comparison(
        **assessment_fields(validation, estimates, level, f"{len(models)} models"),
        models=tuple(models),
        best=best,
        baseline=baseline,
        pairs=tuple(f"{name} - {baseline}" for name in others),
        difference=_squeezed(gap),
        difference_interval=Interval(_squeezed(low), _squeezed(high)),
        pvalue=_squeezed(pvalue),
        pvalue_adjusted=_squeezed(adjusted),
        failures={name: str(why) for name, why in failures.items()},
        path="; ".join(paths),
        notes=(*validation.notes(scores[baseline]), *notes),
    )


def _squeezed(values: Floats) -> Any:
    """An array of (pairs, metrics), without the axes that have one entry."""
    return one_or_many(values[0] if len(values) == 1 else values)
