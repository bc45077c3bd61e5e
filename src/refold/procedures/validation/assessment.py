"""The fields that all results of cross-validation share."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from refold.inference.interval import Interval
from refold.procedures.validation.validation import Validation
from refold.results.result import one_or_many
from refold.scoring.scores import Score


def apparent_scores(validation: Validation, scores: Sequence[Score] | None) -> Any:
    """The score by each metric of the fit to all the rows, on them, if optimism is measured."""
    if not validation.kind.measures_optimism:
        return None
    found = [score.metric.shown(validation.apparent_loss(score)) for score in scores or ()]
    return one_or_many(np.array(found or [np.nan] * len(validation.metrics)))


def assessment_fields(validation: Validation, estimates: Any, subject: str) -> dict[str, Any]:
    """The fields of `Assessment`, from an estimate for each metric (and perhaps each model)."""
    has_interval = validation.kind.holds_out
    return scheme_fields(validation, subject) | estimate_fields(estimates, has_interval)


def estimate_fields(estimates: Any, has_interval: bool) -> dict[str, Any]:
    """Those that hold the estimates."""
    numbers = np.array(estimates, float)
    value, error, low, high = (one_or_many(numbers[..., each]) for each in range(4))
    return {
        "estimate": value,
        "standard_error": error if has_interval else None,
        "confidence_interval": Interval(low, high) if has_interval else None,
    }


def scheme_fields(validation: Validation, subject: str) -> dict[str, Any]:
    """Those that describe the data, the splits and the metrics."""
    return {
        "names": validation.names,
        "confidence_level": validation.level,
        "scheme": validation.scheme,
        "seed": validation.seed,
        "_title": f"{subject}: {validation.title}",
        "_size": validation.size,
        "_new_data": validation.new_data,
    }
