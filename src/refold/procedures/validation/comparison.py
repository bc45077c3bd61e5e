"""Several models on the same splits, each compared with a baseline."""

from dataclasses import replace
from typing import Any

import numpy as np

from refold.data.errors import shown
from refold.data.types import Floats
from refold.inference.interval import Interval
from refold.inference.multiplicity import adjusted_pvalues
from refold.models.adapter.copies import seeded
from refold.models.adapter.many_fits import Failure
from refold.procedures.validation.assessment import apparent_scores, assessment_fields
from refold.procedures.validation.cautions import (
    constant_note,
    fault_notes,
    flattery_note,
    memorising_note,
    wins_by_memorising,
)
from refold.procedures.validation.kinds import KINDS
from refold.procedures.validation.validation import Validation
from refold.results.comparison import Comparison
from refold.results.result import one_or_many
from refold.scoring.score_intervals import difference, estimate_of
from refold.scoring.scores import Score


def compare_models(
    models: dict[str, Any], baseline: str | None, validation: Validation
) -> Comparison:
    """A model that fails is reported, unless it is the baseline. That defaults to the first fit."""
    validation.check_directed()
    validation = whole = validation.for_intervals()
    scores: dict[str, list[Score]] = {}
    failures: dict[str, Failure] = {}
    paths, notes = [], []
    for name, given in models.items():
        model = seeded(given, validation.seed)
        if params := whole.data.params:
            its_params = params.for_part(name, models, bare=params.values)
            validation = replace(whole, data=replace(whole.data, params=its_params))
        outcome = validation.run([model])
        scored = validation.final_scores(outcome, model)
        if isinstance(scored, Failure):
            failures[name] = scored
        else:
            scores[name] = scored
        paths.append(f"{name}: {outcome.path}")
        notes += [f"{name}: {note}" for note in outcome.notes]
    baseline = next(iter(scores or failures)) if baseline is None else baseline
    if baseline in failures:
        raise failures[baseline].as_error(shown(baseline))

    # Four numbers for each model and metric, which are NaN if the model failed.
    others, level = [name for name in models if name != baseline], validation.level
    estimates, differences, missing = [], [], [(np.nan,) * 4] * len(validation.metrics)
    for name in models:
        pairs = list(zip(scores.get(name, ()), scores[baseline], strict=False))
        estimates.append([estimate_of(score, level) for score, _ in pairs] or missing)
        if name != baseline:
            differences.append([difference(*pair, level) for pair in pairs] or missing)
    gap, low, high, pvalue = np.moveaxis(np.array(differences), -1, 0)
    adjusted = np.apply_along_axis(adjusted_pvalues, 0, pvalue, "holm")

    deciding = {name: by_metric[0] for name, by_metric in scores.items()}
    if wins_by_memorising(deciding.values()):
        out_of_bag = replace(validation, kind=KINDS["oob"])
        deciding = {name: out_of_bag.score(score.prediction) for name, score in deciding.items()}
        notes.append(memorising_note("model"))
    best = min(deciding, key=lambda name: deciding[name].loss)
    notes += [f"{name}: {note}" for name in scores for note in fault_notes(scores[name][0])]
    notes += [f"{name} failed, and cannot win. {why.reason}" for name, why in failures.items()]
    notes += [f"{n}: {note}" for n in others if n in scores for note in flattery_note(scores[n][0])]
    if validation.labels is not None:
        notes += constant_note(scores[best][0], best)
    apparent = [apparent_scores(validation, scores.get(name)) for name in models]
    return Comparison(
        **assessment_fields(validation, estimates, f"{len(models)} models"),
        apparent=None if apparent[0] is None else np.array(apparent),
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
        notes=(*validation.notes(scores[baseline], of_fits=False), *notes),
    )


def _squeezed(values: Floats) -> Any:
    """An array of (pairs, metrics), without the axes that have one entry."""
    return one_or_many(values[0] if len(values) == 1 else values)
