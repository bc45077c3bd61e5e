"""The votes of the neighbours, and which candidates can share a search for them."""

from collections import defaultdict
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
from sklearn import preprocessing
from sklearn.base import is_classifier
from sklearn.impute import SimpleImputer

from refold.data.types import Array, Floats
from refold.shortcuts.contract import Declined, Job, Shortcut, checked_steps, steps_of
from refold.shortcuts.neighbours.search import (
    POWERS,
    SEARCH_SETTINGS,
    Ks,
    Neighbours,
    NeighbourSearch,
)

_UNSUPERVISED_STEPS = {
    preprocessing.StandardScaler,
    preprocessing.MinMaxScaler,
    preprocessing.MaxAbsScaler,
    preprocessing.RobustScaler,
    preprocessing.Normalizer,
    SimpleImputer,
}
_SHARED_TIES = (
    "Many rows have neighbours that tie. The model's own search on all the rows picked among "
    "them, and a refit without the held-out rows might pick others that are equally near."
)


class NeighboursShortcut(Shortcut):
    """Held-out predictions from each row's neighbours, which are found once for all targets."""

    name = "neighbours shortcut (one query for every k)"

    def __init__(self, job: Job) -> None:
        if job.data.design.weights is not None:
            raise Declined("nearest neighbours take no row weights")
        self.job, self._classifies = job, is_classifier(steps_of(job.candidates[0])[-1])
        job.columns()  # declines what is not a table of numbers
        alike: dict[str, Ks] = defaultdict(dict)
        for index, candidate in enumerate(job.candidates):
            alike[_search_key(candidate)][index] = int(steps_of(candidate)[-1].n_neighbors)
        try:
            self._searches = searches = [NeighbourSearch(job, ks) for ks in alike.values()]
            self._found = [found for search in searches for found in search.run()]
        except ValueError as error:
            raise Declined("a split cannot be fitted") from error
        self.notes = (_SHARED_TIES,) if any(search.shares_ties for search in searches) else ()

    def predict(self, targets: Array) -> Floats:
        job, self._last = self.job, targets[:1].copy()
        return self._votes(self._found, targets, len(job.candidates), len(job.splits.test_rows))

    def predict_reference(self, candidate: int) -> Floats:
        reference, y = self.job.reference, self._last
        assert reference is not None
        search = next(each for each in self._searches if candidate in each.ks)
        try:
            found = search.of_reference(reference, candidate)
        except ValueError as error:
            raise Declined("a reference row cannot be predicted") from error
        alone = [replace(each, candidates={0: search.ks[candidate]}) for each in found]
        votes = self._votes(alone, y, 1, reference.tested.size)[0, 0]
        return votes.reshape(*reference.tested.shape, *votes.shape[1:])

    def _votes(self, neighbours: list[Neighbours], targets: Array, *shape: int) -> Floats:
        """The predictions for each target. `shape` counts the candidates and the places."""
        values = targets.T[..., np.newaxis]
        if self._classifies:
            values = values == np.arange(targets.max() + 1)
        values = np.ascontiguousarray(values, dtype=np.float64)
        out = np.empty((*shape, *values[0].shape))
        for found in neighbours:
            found.vote(values, out)
        out = out.transpose(2, 0, 1, 3)
        return out if self._classifies else out[..., 0]


def _search_key(candidate: Any) -> str:
    """A key that is equal for candidates that differ only in k. It declines unusual settings."""
    *leading, model = checked_steps(candidate, _UNSUPERVISED_STEPS)
    if model.metric not in list(POWERS) or model.metric_params:
        raise Declined("the metric is not a plain Minkowski distance")
    if model.weights not in ("uniform", "distance"):
        raise Declined("the neighbours' weights are not uniform or by distance")
    if not isinstance(model.n_neighbors, Integral) or model.n_neighbors < 1:
        raise Declined("n_neighbors is not a whole number from 1 up")
    settings = [getattr(model, name) for name in ("weights", *SEARCH_SETTINGS)]
    return repr(([(type(step), vars(step)) for step in leading], settings))
