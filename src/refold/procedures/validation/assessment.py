"""Filling in the fields that the results of `cross_validate`, `compare` and `tune` share."""

from typing import Any

import numpy as np

from refold.inference.interval import Interval
from refold.procedures.validation.validation import Validation
from refold.results.result import one_or_many


def assessment_fields(
    validation: Validation, estimates: Any, level: float, subject: str
) -> dict[str, Any]:
    """The fields of `Assessment`, from an estimate for each metric (and perhaps each model)."""
    columns = np.moveaxis(np.array(estimates, dtype=float), -1, 0)
    value, error, low, high = map(one_or_many, columns)
    has_interval = validation.kind.holds_out
    return {
        "names": validation.names,
        "estimate": value,
        "standard_error": error if has_interval else None,
        "confidence_interval": Interval(low, high) if has_interval else None,
        "confidence_level": level,
        "scheme": validation.scheme,
        "seed": validation.seed,
        "_title": f"{subject}: {validation.title}",
        "_new_data": validation.new_data,
    }
