"""Nearest neighbours: one query at the largest k serves every k and every target."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, compress
from numbers import Integral
from typing import Any

import numpy as np
from scipy.spatial import KDTree
from sklearn import preprocessing
from sklearn.base import clone, is_classifier
from sklearn.impute import SimpleImputer
from sklearn.neighbors import NearestNeighbors
from sklearn.utils import check_array

from refold.data.containers import take
from refold.data.types import Array, Floats, Ints, Mask
from refold.engine.run import CHUNK_BYTES
from refold.schemes.splits import Reference
from refold.shortcuts.contract import Declined, Job, Memo, Shortcut, checked_steps, steps_of

Query = Callable[[Floats], tuple[Floats, Ints]]  # from points to their distances and neighbours
Places = Ints | slice  # among all the held-out predictions

_UNSUPERVISED_STEPS = {
    preprocessing.StandardScaler,
    preprocessing.MinMaxScaler,
    preprocessing.MaxAbsScaler,
    preprocessing.RobustScaler,
    preprocessing.Normalizer,
    SimpleImputer,
}
_POWERS = {"minkowski": None, "euclidean": 2, "l2": 2, "manhattan": 1, "l1": 1, "chebyshev": np.inf}
_SEARCH_SETTINGS = ("algorithm", "leaf_size", "metric", "p")
_SMALL_TEST = 16  # rows; up to here one query on all rows is cheaper than one for each split
_BRUTE_ROWS = 20_000
_MOST_BLOCKS = 32  # of queries; each may ask again about a point that many rows share
# Among ties the model's choice depends on its whole tree, so only a new tree for each split can
# follow it. That is quadratic for leave-one-out, and is given up once both of these are passed.
_FOLLOWED_ROWS, _FOLLOWED_SPLITS = 1_000, 100
_SHARED_TIES = (
    "Many rows have neighbours that tie. The model's own search on all the rows picked among "
    "them, and a refit without the held-out rows might pick others that are equally near."
)


@dataclass(frozen=True, eq=False)
class Neighbours:
    """The nearest training rows, in order, of the held-out predictions at `places`."""

    candidates: dict[int, int]  # each one's k
    places: Places
    rows: Ints
    weights: Floats | None  # of their votes, unless all are equal

    def vote(self, values: Floats, out: Floats) -> None:
        """Write each candidate's weighted mean of its neighbours' values."""
        sums, totals = np.zeros((len(self.rows), *values.shape[1:])), np.zeros(())
        for k in range(1, max(self.candidates.values()) + 1):
            votes = values.take(self.rows[:, k - 1], axis=0)
            weight = 1.0 if self.weights is None else self.weights[:, k - 1, None, None]
            sums += votes if self.weights is None else votes * weight
            totals = totals + weight
            for candidate in (each for each, its_k in self.candidates.items() if its_k == k):
                out[candidate, self.places] = sums / totals


class NeighboursShortcut(Shortcut):
    """Held-out predictions from each row's neighbours, which are found once for all targets."""

    name = "neighbours shortcut (one query for every k)"

    def __init__(self, job: Job) -> None:
        if job.data.design.weights is not None:
            raise Declined("nearest neighbours take no row weights")
        self.job, self._classifies = job, is_classifier(steps_of(job.candidates[0])[-1])
        job.columns()  # declines what is not a table of numbers
        alike: dict[str, dict[int, int]] = defaultdict(dict)
        for index, candidate in enumerate(job.candidates):
            alike[_search_key(candidate)][index] = int(steps_of(candidate)[-1].n_neighbors)
        try:
            self._searches = searches = [_NeighbourSearch(job, ks) for ks in alike.values()]
            self._found = [found for search in searches for found in search.run()]
        except ValueError as error:
            raise Declined("a split cannot be fitted") from error
        self.notes = (_SHARED_TIES,) if any(search.shares_ties for search in searches) else ()

    def predict(self, targets: Array) -> Floats:
        self._last = targets[:1]
        return self._votes(
            self._found, targets, len(self.job.candidates), self.job.splits.bounds[-1]
        )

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


def _once_each(query: Query, points: Floats) -> tuple[Floats, Ints]:
    """Ask about each distinct point once, since a search visits all the rows that tie with it."""
    if len(np.unique(points[:, 0])) == len(points):
        return query(points)
    order = np.lexsort(points.T)
    is_new = np.r_[True, (points[order[1:]] != points[order[:-1]]).any(axis=1)]
    distinct = np.empty(len(points), dtype=np.intp)
    distinct[order] = np.cumsum(is_new) - 1
    distances, rows = query(points[order[is_new]])
    return distances[distinct], rows[distinct]


def _search_key(candidate: Any) -> str:
    """A key that is equal for candidates that differ only in k. It declines unusual settings."""
    *leading, model = checked_steps(candidate, _UNSUPERVISED_STEPS)
    if model.metric not in list(_POWERS) or model.metric_params:
        raise Declined("the metric is not a plain Minkowski distance")
    if model.weights not in ("uniform", "distance"):
        raise Declined("the neighbours' weights are not uniform or by distance")
    if not isinstance(model.n_neighbors, Integral) or model.n_neighbors < 1:
        raise Declined("n_neighbors is not a whole number from 1 up")
    settings = [getattr(model, name) for name in ("weights", *_SEARCH_SETTINGS)]
    return repr(([(type(step), vars(step)) for step in leading], settings))


class _NeighbourSearch:
    """Finds the neighbours for candidates that differ only in k."""

    shares_ties = False  # whether `run` broke some ties once for all the splits

    def __init__(self, job: Job, ks: dict[int, int]) -> None:
        self.job, self.ks, self.most = job, ks, max(ks.values())
        *self.leading, self.model = steps_of(job.candidates[next(iter(ks))])
        self.model._validate_params()
        self.options = {name: getattr(self.model, name) for name in _SEARCH_SETTINGS}
        self.weighs = self.model.weights == "distance"
        # In the type that the model would hold, on which its choice among ties depends.
        self.X = check_array(job.data.X, order="C", ensure_all_finite=False)
        # One search on all rows finds the reference rows' neighbours, unless the splits change the
        # features or hold out most of what is near. Then the splits' own searches are kept.
        self._is_alike = not (self.leading or job.splits.training or job.data.design.groups)
        self._kept = Memo(2 * self.X.nbytes * len(job.reference.splits) if job.reference else 0)

    def run(self) -> list[Neighbours]:
        """The neighbours. Later entries are the model's choices among ties, and take priority."""
        splits, largest = self.job.splits, int(self.job.splits.sizes.max())
        is_small = largest <= _SMALL_TEST and self.most + largest < splits.n_rows
        if is_small and splits.training is None and not self.leading:
            return self._on_all_rows(largest)
        by_split = self.job.on_threads(self._on_split, len(splits), max_chunk=1024 // largest)
        firsts, ties = zip(*by_split, strict=True)
        rows = np.concatenate([first.rows for first in firsts])
        weights = np.concatenate([first.weights for first in firsts]) if self.weighs else None
        return [Neighbours(self.ks, slice(None), rows, weights), *chain(*ties)]

    def _on_split(self, split: int) -> tuple[Neighbours, list[Neighbours]]:
        """The neighbours at the largest k, and corrections for ties."""
        splits, reference = self.job.splits, self.job.reference
        rows = splits.test(split)
        if reference and split in reference and not self._is_alike:
            rows = np.concatenate([rows, reference.rows])
        train, known, asked = self._features(split, rows)
        if self.most > len(train):
            raise Declined("n_neighbors is more than the training rows")
        query, noise = self._query(known, asked, min(self.most + 1, len(train)))
        asked, later = np.split(asked, [splits.sizes[split]])
        if len(later):
            self._kept.get_or_make(split, tuple, (train, known, later, query, noise))
        distances, nearest = _once_each(query, asked)
        first = self._nearest(self.ks, slice(None), train[nearest], distances)
        tied = self._tied(distances, noise)
        return first, self._ties(splits.bounds[split], tied, train, known, asked)

    def of_reference(self, reference: Reference, candidate: int) -> list[Neighbours]:
        """As `run`, for one candidate and the reference rows of each of the reference splits."""
        k, is_wanted = self.ks[candidate], np.array(list(self.ks)) == candidate
        if self._kept:
            kept = [self._kept[split] for split in reference.splits.tolist()]
            answers = [self._ask_again(*each) for each in kept]
            distances, rows, tied = map(np.concatenate, zip(*answers, strict=True))
        elif self.leading or self.job.splits.training:
            raise Declined("the splits' searches were too large to keep")
        else:
            distances, rows, tied = self._ask_all_rows(reference, k)
        found = [self._nearest({candidate: k}, slice(None), rows, distances)]
        tied = (tied & is_wanted).reshape(*reference.tested.shape, -1)
        for place in np.flatnonzero(tied.any(axis=(1, 2))).tolist():
            split = reference.splits[place]
            features = (
                self._kept[split][:3] if self._kept else self._features(split, reference.rows)
            )
            found += self._ties(place * len(reference.rows), tied[place], *features)
        return found

    def _ask_again(
        self, train: Ints, known: Floats, asked: Floats, query: Query, noise: float
    ) -> tuple[Floats, Ints, Mask]:
        """The distances, rows and ties of more points, by one split's search."""
        distances, nearest = _once_each(query, asked)
        return distances, train[nearest], self._tied(distances, noise)

    def _ask_all_rows(self, reference: Reference, k: int) -> tuple[Floats, Ints, Mask]:
        """As `_ask_again` for each split in turn. Too few training rows found count as a tie."""
        splits, asked = self.job.splits, self.X[reference.rows]
        spare = min(splits.sizes.max(), _SMALL_TEST + 3 * k * splits.sizes.max() // splits.n_rows)
        query, noise = self._query(self.X, asked, min(k + 1 + int(spare), splits.n_rows))
        distances, rows = _once_each(query, asked)
        distinct, codes = np.unique(rows, return_inverse=True)
        held_out = splits.roles(reference.splits, distinct)[1][:, codes.reshape(rows.shape)]
        order = np.argsort(held_out, kind="stable")[..., : k + 1]  # the training rows come first
        is_short = np.take_along_axis(held_out, order[..., -1:], axis=2).reshape(-1, 1)
        at = np.arange(len(rows))[:, np.newaxis], order
        distances, rows = (
            distances[at].reshape(len(is_short), -1),
            rows[at].reshape(len(is_short), -1),
        )
        # Where the held-out rows' ties were too many to follow, so are these.
        return (
            distances,
            rows,
            is_short | (self._tied(distances, noise, [k]) & (not self.shares_ties)),
        )

    def _on_all_rows(self, largest: int) -> list[Neighbours]:
        """One search among all the rows, for test sets of up to `largest` rows."""
        splits, found, marks = self.job.splits, [], []
        query, noise = self._query(self.X, self.X, self.most + largest + 1)
        everywhere = np.arange(len(splits.test_rows))
        for places, distances, rows in self._in_training(query, self.most + 1, everywhere):
            found.append(self._nearest(self.ks, places, rows, distances))
            marks.append(self._tied(distances, noise))
        tied = np.concatenate(marks)
        in_split = np.logical_or.reduceat(tied, splits.bounds[:-1])
        shared = (in_split.sum(axis=0) > _FOLLOWED_SPLITS) & (splits.n_rows > _FOLLOWED_ROWS)
        for (candidate, k), is_tied in compress(zip(self.ks.items(), tied.T, strict=True), shared):
            # The model's own search on all rows, with room to drop those that are held out.
            search = NearestNeighbors(n_neighbors=k + largest, **self.options).fit(self.X)
            wanted = np.flatnonzero(is_tied)
            for places, distances, rows in self._in_training(search.kneighbors, k, wanted):
                found.append(self._nearest({candidate: k}, places, rows, distances))
        self.shares_ties = shared.any()
        for split in np.flatnonzero((in_split & ~shared).any(axis=1)).tolist():
            followed = tied[splits.span(split)] & ~shared
            features = self._features(split, splits.test(split))
            found += self._ties(splits.bounds[split], followed, *features)
        return found

    def _in_training(self, query: Query, k: int, places: Ints) -> Iterator[tuple[Array, ...]]:
        """Blocks of held-out places, with the distances and rows of their k nearest in training."""
        splits, largest = self.job.splits, self.job.splits.sizes.max()
        count = min(1 + 16 * (k + largest) * len(places) // CHUNK_BYTES, _MOST_BLOCKS)
        for block in np.array_split(places, min(count, len(places))):
            distances, rows = _once_each(query, self.X[splits.test_rows[block]])
            split = np.searchsorted(splits.bounds, block, side="right") - 1
            held_out = np.zeros(rows.shape, dtype=bool)
            for offset in range(largest):
                place = np.minimum(splits.bounds[split] + offset, splits.bounds[split + 1] - 1)
                held_out |= rows == splits.test_rows[place, np.newaxis]
            kept = ~held_out & (np.cumsum(~held_out, axis=1, dtype=np.int32) <= k)
            yield block, distances[kept].reshape(-1, k), rows[kept].reshape(-1, k)

    def _nearest(self, ks: dict[int, int], at: Places, rows: Ints, distances: Floats) -> Neighbours:
        """What the votes need of a query's answer."""
        most, weights = max(ks.values()), None
        if self.weighs:
            with np.errstate(divide="ignore"):  # rows at distance 0 take all the weight
                weights = np.where(distances[:, :1] == 0, distances == 0, 1 / distances)[:, :most]
        return Neighbours(ks, at, rows[:, :most].astype(np.int32), weights)

    def _features(self, split: int, rows: Ints) -> tuple[Ints, Floats, Floats]:
        """A split's training rows, and its transformed features of those and of `rows`."""
        train = self.job.splits.train(split)
        source = self.job.data.X if self.leading else self.X
        known, asked = take(source, train), take(source, rows)
        for step in map(clone, self.leading):
            known, asked = step.fit_transform(known), step.transform(asked)
        return train, np.asarray(known), np.asarray(asked)

    def _query(self, known: Floats, asked: Floats, k: int) -> tuple[Query, float]:
        """A search for the k nearest rows, and how far rounding may move a squared distance."""
        size, width = known.shape
        known, asked = known.astype(np.float64, copy=False), asked.astype(np.float64, copy=False)
        length = max(np.einsum("ij,ij->i", x, x).max() for x in (known, asked))
        is_brute = self.model.algorithm == "brute" or width > 15 or 2 * self.most + 1 >= size
        # Matrix products beat a tree on few rows of many columns, if no offset swamps them.
        if size <= min(_BRUTE_ROWS, 2 ** (width + 3)) and not is_brute:
            is_brute = length < 1e4 * known[:: 1 + size // 64].var(axis=0).sum()
        if is_brute:
            search = NearestNeighbors(n_neighbors=k, **self.options | {"algorithm": "brute"})
            search.fit(known)
            noise = 1e-15 * (width + 4) * length
            return lambda points: search.kneighbors(points.astype(float)), noise
        tree = KDTree(known, leafsize=16, balanced_tree=False, compact_nodes=False)
        power = _POWERS[self.model.metric] or self.model.p
        return partial(tree.query, k=range(1, k + 1), p=power), 0.0

    def _tied(self, distances: Floats, noise: float, only: list[int] | None = None) -> Mask:
        """For each row and candidate, whether rounding or row order could change the answer.

        `only` has other values of k than the candidates'.
        """
        squares = np.c_[np.square(distances, dtype=float), np.full(len(distances), np.inf)]
        ks = np.array(only or list(self.ks.values()))
        precision = 1e-6 if self.X.dtype == np.float32 else 1e-12
        tied = squares[:, ks] * (1 - precision) - squares[:, ks - 1] <= noise
        return tied | (self.weighs & (squares[:, :1] < 1e7 * noise))

    def _ties(
        self, start: int, tied: Mask, train: Ints, known: Floats, asked: Floats
    ) -> list[Neighbours]:
        """Ask the model's own search, at each k, about the tied rows. Places count from `start`."""
        found, searches = [], {}
        by_candidate = zip(self.ks.items(), tied.T, strict=True)
        for (candidate, k), is_tied in compress(by_candidate, map(np.any, tied.T)):
            is_large = k >= len(known) // 2  # where algorithm="auto" gives up its tree
            if is_large not in searches:
                searches[is_large] = NearestNeighbors(n_neighbors=k, **self.options).fit(known)
            search = searches[is_large]
            if is_brute := search._fit_method == "brute":
                if search.effective_metric_ != "euclidean" and is_classifier(self.model):
                    raise Declined("neighbours are tied, and the model's choice cannot be followed")
                is_tied = np.ones_like(is_tied)  # rounding may depend on the other rows asked
            query = partial(search.kneighbors, n_neighbors=k)
            distances, nearest = query(asked) if is_brute else _once_each(query, asked[is_tied])
            places = start + np.flatnonzero(is_tied)
            found.append(self._nearest({candidate: k}, places, train[nearest], distances))
        return found
