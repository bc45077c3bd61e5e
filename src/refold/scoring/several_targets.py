"""A named metric of several targets, which is its plain mean over them, as in scikit-learn."""

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace

import numpy as np

from refold.data.types import Floats
from refold.scoring.heldout import Prediction, Truth
from refold.scoring.metrics import Metric, NamedMetric


@dataclass(frozen=True, kw_only=True)
class MeanOverTargets(Metric):
    """Each row has one term for all its targets, so intervals allow for their correlation."""

    of_one: Metric

    def terms(self, truth: Truth, prediction: Prediction) -> Floats:
        terms = [self.of_one.terms(*pair) for pair in _each_target(truth, prediction)]
        if self.form != "root":
            return np.mean(terms, axis=0)
        # The score is the mean of the roots, R. These terms are the linearisation of the loss, R².
        roots = np.sqrt([truth.mean(each) for each in terms])
        return roots.mean() * np.mean(terms / np.where(roots > 0, roots, 1)[:, np.newaxis], axis=0)

    def fold_losses(self, truth: Truth, prediction: Prediction, terms: Floats) -> Floats:
        pairs, metric = _each_target(truth, prediction), self.of_one
        losses = [metric.fold_losses(*pair, metric.terms(*pair)) for pair in pairs]
        return np.sqrt(losses).mean(axis=0) ** 2 if self.form == "root" else np.mean(losses, axis=0)


def over_targets(metric: Metric) -> Metric:
    """The metric for several targets. A user's function or scorer is given them all at once."""
    if not isinstance(metric, NamedMetric):
        return metric
    properties = {each.name: getattr(metric, each.name) for each in fields(Metric)}
    return MeanOverTargets(**properties, of_one=metric)


def _each_target(truth: Truth, prediction: Prediction) -> Iterator[tuple[Truth, Prediction]]:
    for y, values in zip(truth.y.T, prediction.values.T, strict=True):
        yield replace(truth, y=y), Prediction(values)
