"""Predictions for each row, as tables."""

from pathlib import Path
from typing import Any

import pandas

from refold.cli.output import save_frame


def save_held_out(result: Any, observed: Any, path: Path) -> None:
    columns = {"observed": observed, "prediction": result.predictions}
    if result.probabilities is not None:
        columns |= _by_class(result.classes, result.probabilities)
    save_frame(pandas.DataFrame(columns), path)


def _by_class(classes: Any, probabilities: Any) -> dict[str, Any]:
    return {f"probability of {c}": p for c, p in zip(classes, probabilities.T, strict=True)}
