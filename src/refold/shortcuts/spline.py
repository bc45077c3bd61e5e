"""Leave-one-out and GCV of a smoothing spline, from one pass over the knots."""

import numpy as np

from refold.data.types import Array, Floats
from refold.models.columns import read_columns
from refold.models.spline.estimator import SmoothingSpline, checked_lam
from refold.models.spline.knots import Knots
from refold.shortcuts.contract import Declined, Job, Shortcut


class SplineShortcut(Shortcut):
    """Predicts each row from the other knots' fit and from the other rows at its own knot."""

    name = "spline leave-one-out"

    def __init__(self, job: Job) -> None:
        if job.splits.training is not None or len(job.splits) != len(job.splits.test_rows):
            raise Declined("a spline has a closed form for leave-one-out only")
        knots, lams = _knots_and_lams(job)
        self.job, self.knots, self.rows = job, knots, job.splits.test_rows
        self.lams = [lam for lam in lams if isinstance(lam, float)]
        if len(self.lams) < len(lams):
            raise Declined("lam is chosen again without each row")
        others = knots.others_at_knot(job.data.y)[0]
        shares_knot = np.diff(knots.bounds)[knots.of_row] > 1
        if (shares_knot & (others < 1e-6 * knots.row_weights)).any():
            raise Declined("one row has nearly all the weight at its x")

    def predict(self, targets: Array) -> Floats:
        at = self.knots.of_row[self.rows]
        predictions = np.empty((len(targets), len(self.lams), len(at)))
        for y, out in zip(targets, predictions, strict=True):
            weight, total = (each[self.rows] for each in self.knots.others_at_knot(y))
            for candidate, lam in enumerate(self.lams):
                fit = self.knots.fit(y, lam)
                precision = fit.precisions[at] + weight
                out[candidate] = (fit.weighted_predictions[at] + total) / precision
        self._held_out = predictions[0]
        return predictions

    def predict_reference(self, candidate: int) -> Floats:
        """The fit without a row is that with its held-out prediction in place of its target."""
        reference, y, lam = self.job.reference, self.job.data.y, self.lams[candidate]
        assert reference is not None
        left_out, count = self.rows[reference.splits], len(reference.splits)
        errors = y[left_out] - self._held_out[candidate, reference.splits]
        hat = self.knots.hat(np.concatenate([left_out, reference.rows]), lam)[count:, :count]
        fitted = self.knots.fit(y, lam).curve.values[self.knots.of_row[reference.rows]]
        return fitted - (hat * errors).T


def gcv_residuals(job: Job) -> Floats:
    """Each candidate's residuals, over one minus the mean leverage."""
    (knots, lams), y = _knots_and_lams(job), job.data.y.astype(np.float64)
    if not (knots.weights > 0).all() and not all(isinstance(lam, float) for lam in lams):
        raise Declined("lam is chosen, and some rows have no weight")
    weight, total = knots.others_at_knot(y)
    residuals = []
    for lam in lams:
        fit = knots.fit(y, lam if isinstance(lam, float) else knots.best_lam(y, lam))
        # Written without the row's own y in the fit, so that it holds as lam nears 0.
        precision = fit.precisions[knots.of_row] + weight
        misses = precision * y - fit.weighted_predictions[knots.of_row] - total
        residuals.append(misses / (precision + knots.row_weights) * knots.n_rows / fit.residual_df)
    return np.array(residuals)


def _knots_and_lams(job: Job) -> tuple[Knots, list[float | str]]:
    if any(type(model) is not SmoothingSpline for model in job.candidates):
        raise Declined("the spline is inside a pipeline")
    columns, weights = read_columns(job.data.X), job.data.design.weights
    if columns.text or len(columns.names) > 1:
        raise Declined("a spline has a closed form for one numeric column only")
    knots = Knots(columns.numeric[:, 0], np.ones(len(job.data.y)) if weights is None else weights)
    if np.count_nonzero(knots.weights) < 3:
        raise Declined("x has fewer than three distinct values")
    return knots, [checked_lam(model.lam) for model in job.candidates]
