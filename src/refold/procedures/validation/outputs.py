"""What the metrics need of a fitted model: its predictions, or its score by a scorer."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from refold.data.dataset import Dataset
from refold.data.errors import InputError
from refold.data.types import Array, Container, Ints
from refold.models.adapter.predictor import Predictor
from refold.scoring.heldout import Prediction
from refold.scoring.metrics import Metric
from refold.scoring.scorers import UserMetric


@dataclass(frozen=True, eq=False)
class OutputReader:
    """Asks models that were fitted to parts of the data for what these metrics need."""

    data: Dataset
    metrics: Sequence[Metric]
    classes: Array | None
    keeps_probabilities: bool = False  # even if no metric needs them

    @property
    def scores_models(self) -> bool:
        """Whether some metric is a scorer, which is given the model itself."""
        return any(metric.needs == "model" for metric in self.metrics)

    def read(self, model: Any, X: Container, rows: Ints) -> Prediction:
        """All that the metrics need, given features X for these rows of the data."""
        return replace(self.outputs(model, X, len(rows)), scored=self.scored(model, X, rows))

    def outputs(self, model: Any, X: Container, n_rows: int) -> Prediction:
        """Whatever the metrics read of a fitted model's predictions."""
        needs = {metric.needs for metric in self.metrics}
        if "scores" in needs:
            needs.add("probabilities" if hasattr(model, "predict_proba") else "decisions")
        predictor = Predictor(model, self.classes)
        probabilities = predictor.probabilities(X) if "probabilities" in needs else None
        if probabilities is None and self.keeps_probabilities and hasattr(model, "predict_proba"):
            with suppress(Exception):  # no metric needs them, so they need not work
                probabilities = predictor.probabilities(X)
        values = predictor.values_given(X, probabilities)
        if values.shape[1:] != self.data.y.shape[1:]:
            raise InputError(
                f"The model's predictions have the shape {values.shape}, but the target has "
                f"{math.prod(self.data.y.shape[1:])} values for each row."
            )
        if len(values) != n_rows:
            raise InputError(f"The model gave {len(values):,} predictions for {n_rows:,} rows.")
        return Prediction(
            values,
            probabilities=probabilities,
            margins=predictor.margins(X) if "margins" in needs else None,
            decisions=predictor.decisions(X) if "decisions" in needs else None,
        )

    def scored(self, model: Any, X: Container, rows: Ints) -> dict[str, Array]:
        """The loss on these rows by each scorer that needs the model."""
        weights = self.data.design.weights
        weights = None if weights is None else weights[rows]
        return {
            metric.name: np.array([metric.call(model, X, self.data.y[rows], weights=weights)])
            for metric in self.metrics
            if isinstance(metric, UserMetric) and metric.needs == "model"
        }
