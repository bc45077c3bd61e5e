"""Linear discriminant analysis from class sums, with each fold's total scatter whitened once.

The pooled scatter is the total less that between the classes, so in whitened coordinates its
inverse needs only a matrix of classes × classes for each target.
"""

from functools import cache, partial

import numpy as np
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.preprocessing import StandardScaler

from refold.data.types import Array, Floats
from refold.engine.run import run
from refold.models.least_squares import centre, inverse_root
from refold.shortcuts.common import Memo, columns_of, is_single_precision, name_of, steps_of
from refold.shortcuts.contract import Declined, Evaluator, Job

_MOST_INFLATION = 1e8
_MOST_SINGLE_INFLATION = 1e4
_NEAR_SINGULAR = "the pooled covariance is singular, or nearly, in some split"


class DiscriminantEvaluator(Evaluator):
    name = "LDA shortcut (class sums)"

    def __init__(self, job: Job) -> None:
        self.job, self._tol = job, _common_tolerance(job)
        x = columns_of(job.data.X).numeric
        if x.shape[1] >= len(x):
            raise Declined(_NEAR_SINGULAR)
        self._rows = np.empty((len(x), 1 + x.shape[1]))  # a 1 to count with, then the features
        self._rows[:, 0], self._rows[:, 1:] = 1, x
        centre(self._rows[:, 1:], np.full(len(x), 1 / len(x)))
        self._total = self._rows.T @ self._rows
        most = _MOST_SINGLE_INFLATION if is_single_precision(job.data.X) else _MOST_INFLATION
        self._most = min(most, 1 / max(self._tol, 1e-8) ** 2)
        self._whitenings = Memo(len(job.splits) * self._total.nbytes)

    def predict(self, targets: Array) -> Floats:
        splits, classes = self.job.splits, np.arange(targets.max() + 1)
        members = targets[:, np.newaxis] == classes[:, np.newaxis]  # (targets, classes, rows)
        out = np.empty((*members.shape[:2], len(splits.test_rows)))
        task = partial(self._predict, members, _class_sums(members, self._rows))
        work = 32 * int(splits.sizes.max()) * (out[..., 0].size + len(self._total))
        for chunk in run(task, len(splits), compiled=True, n_jobs=self.job.n_jobs, item_bytes=work):
            for split, probabilities in chunk:
                out[..., splits.span(split)] = probabilities
        shape = (len(targets), len(self.job.candidates), len(splits.test_rows), len(classes))
        return np.broadcast_to(out.swapaxes(1, 2)[:, np.newaxis], shape)

    def _predict(self, members: Array, totals: Floats, chunk: range) -> list[tuple[int, Floats]]:
        found, splits = [], self.job.splits
        for split in chunk:
            test = self._rows[splits.test(split)]
            if splits.training is None:
                sums = totals - _class_sums(members.take(splits.test(split), axis=2), test)
            else:
                train = splits.train(split)
                sums = _class_sums(members.take(train, axis=2), self._rows[train])
            whitening, inflation = self._whitenings.get(split, self._whiten, split, test)
            scores = self._discriminants(
                sums[..., 0], sums @ whitening, inflation, test @ whitening
            )
            scores -= scores.max(axis=1, keepdims=True)
            np.exp(scores, out=scores)
            scores /= scores.sum(axis=1, keepdims=True)
            found.append((split, scores))
        return found

    def _whiten(self, split: int, test: Floats) -> tuple[Floats, float]:
        """The map that centres and whitens the training rows, and how it magnifies errors."""
        if self.job.splits.training is None:
            gram = self._total - test.T @ test
        else:
            train = self._rows[self.job.splits.train(split)]
            gram = train.T @ train
        whitening = inverse_root(gram)[:, 1:]
        inflation = float((np.maximum(self._total, gram).diagonal() @ whitening**2).sum())
        if not inflation < self._most:
            raise Declined(_NEAR_SINGULAR)
        return whitening, inflation

    def _discriminants(
        self, counts: Floats, sums: Floats, inflation: float, test: Floats
    ) -> Floats:
        size, present = counts.sum(axis=1)[:, None, None], np.count_nonzero(counts, axis=1)
        if present.min() < 2:
            raise Declined("some split trains on a single class")
        roots = np.sqrt(np.maximum(counts, 1))[..., np.newaxis]
        sums = np.where(counts[..., np.newaxis] > 0, sums / roots, 0)
        between, axes = np.linalg.eigh(sums @ sums.swapaxes(1, 2))
        if not (1 - between.max()) * self._most > inflation:
            raise Declined(_NEAR_SINGULAR)
        ratios = between / (1 - between)
        kept = ratios > self._tol**2 * ratios[:, -1:]  # as the model drops weak directions
        within = (axes * (kept / (1 - between))[:, np.newaxis]) @ axes.swapaxes(1, 2)
        slopes = (size - _lost_per_class() * present[:, None, None]) * (within @ sums) / roots
        with np.errstate(divide="ignore"):
            intercepts = np.log(counts) - (slopes * sums / roots).sum(axis=2) / 2
        scores = (slopes.reshape(-1, test.shape[1]) @ test.T).reshape(*counts.shape, len(test))
        scores += intercepts[..., np.newaxis]
        return scores


def _class_sums(members: Array, rows: Floats) -> Floats:
    flat = members.reshape(-1, len(rows)).astype(np.float64)
    return (flat @ rows).reshape(*members.shape[:2], -1)


def _common_tolerance(job: Job) -> float:
    if job.data.design.weights is not None:
        raise Declined("LinearDiscriminantAnalysis takes no row weights")
    tolerances = set()
    for *leading, model in map(steps_of, job.candidates):
        for step in leading:
            if type(step) is not StandardScaler:  # which changes nothing here
                raise Declined(f"the pipeline has the step {name_of(step)}")
        settings = (model.shrinkage, model.priors, model.covariance_estimator, model.n_components)
        if model.solver != "svd" or any(setting is not None for setting in settings):
            raise Declined("LinearDiscriminantAnalysis has settings other than its defaults")
        tolerances.add(model.tol)
    if len(tolerances) > 1:
        raise Declined("the candidates differ in tol")
    return float(tolerances.pop())


@cache
def _lost_per_class() -> int:
    """Releases of scikit-learn divide the pooled scatter by n or by n less the classes."""
    model = LinearDiscriminantAnalysis().fit([[-1.0], [1.0], [0.0], [2.0]], [0, 0, 1, 1])
    return int(model.coef_.item() < 0.75)  # 1 if divided by 4, and 0.5 if by 2
