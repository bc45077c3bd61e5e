"""Finding the nearest training rows of each split, with the model's own choice among ties."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain, compress
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial import KDTree
from sklearn.base import is_classifier
from sklearn.neighbors import NearestNeighbors
from sklearn.utils import check_array

from refold.data.types import Array, Floats, Ints, Mask
from refold.engine.run import CHUNK_BYTES, map_in_parts, run
from refold.engine.workers import T
from refold.models.adapter.many_fits import Refitter, fresh_copy
from refold.schemes.splits import Reference
from refold.shortcuts.contract import KEPT_BYTES, Declined, Job, Memo, steps_of
from refold.shortcuts.neighbours.scan import (
    SCANNED_ROWS,
    TREE_COLUMNS,
    Scan,
    beats_tree,
    longest_square,
    product_noise,
)

Query = Callable[[Floats, int], tuple[Floats, Ints]]  # the distances and rows of points' k nearest
Ks = dict[int, int]  # some candidates, with the k of each
Places = Ints | slice  # among all the held-out predictions

POWERS = {"minkowski": None, "euclidean": 2, "l2": 2, "manhattan": 1, "l1": 1, "chebyshev": np.inf}
SEARCH_SETTINGS = ("algorithm", "leaf_size", "metric", "p")
_SMALL_TEST = 16  # rows; up to here one query on all rows is cheaper than one for each split
_BRUTE_ROWS, _LEAF_ROWS = 20_000, 32
_PROBES = 64  # held-out rows that show whether the folds are mixed
_WORTH_ORDERING = 2**15  # rows; fewer stay in the cache in any order
_MOST_BLOCKS = 32  # of queries; each may ask again about a point that many rows share
_PIECES = 64  # of all the splits' queries: enough for an even load on many threads
_PIECE_WORK = 2**17  # rows times 2 for each column, which is a few milliseconds in a tree
# Among ties the model's choice depends on its whole tree, so only a new tree for each split can
# follow it. That is quadratic for leave-one-out, and is given up once both of these are passed.
_FOLLOWED_ROWS, _FOLLOWED_SPLITS = 1_000, 100


@dataclass(frozen=True, eq=False)
class Neighbours:
    """The nearest training rows, in order, of the held-out predictions at `places`."""

    candidates: Ks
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


class SplitSearch(NamedTuple):
    """One split's training rows, their features, the features to ask about, and how to ask."""

    train: Ints
    known: Floats
    asked: Floats
    query: Query
    noise: float  # how far it may round a distance², which a tree does not


def _rows_of_a_piece(width: int) -> int:
    """The fewest rows whose query is worth handing to a thread."""
    return _PIECE_WORK >> min(width, 10)


def _tree(points: Floats) -> KDTree:
    return KDTree(points, leafsize=_LEAF_ROWS, balanced_tree=False, compact_nodes=False)


def _once_each(query: Query, points: Floats, k: int) -> tuple[Floats, Ints]:
    """Ask about each distinct point once, since a search visits all the rows that tie with it."""
    if len(np.unique(points[:, 0])) == len(points):
        return query(points, k)
    order = np.lexsort(points.T)
    is_new = np.r_[True, (points[order[1:]] != points[order[:-1]]).any(axis=1)]
    distinct = np.empty(len(points), dtype=np.intp)
    distinct[order] = np.cumsum(is_new) - 1
    distances, rows = query(points[order[is_new]], k)
    return distances[distinct], rows[distinct]


class NeighbourSearch:
    """Finds the neighbours for candidates that differ only in k."""

    shares_ties = False  # whether `run` broke some ties once for all the splits

    def __init__(self, job: Job, ks: Ks) -> None:
        self.job, self.ks, self.most = job, ks, max(ks.values())
        *self.leading, self.model = steps_of(job.candidates[next(iter(ks))])
        self.model._validate_params()
        self._leading = [Refitter(step, seed=0) for step in self.leading]
        self.options = {name: getattr(self.model, name) for name in SEARCH_SETTINGS}
        self.weighs = self.model.weights == "distance"
        # In the type that the model would hold, on which its choice among ties depends.
        self.X = check_array(job.data.X, order="C", ensure_all_finite=False)
        splits = job.splits
        self._largest = int(splits.sizes.max())
        self._is_small = self._largest <= _SMALL_TEST
        # Whether one search on all rows can serve the splits, by skipping the rows that they test.
        # Large test sets must hold each row once at most, and groups would hold all that is near.
        self._can_skip = (
            not (self.leading or splits.training) and self.most + self._largest < splits.n_rows
        )
        if self._can_skip and not self._is_small:
            self._can_skip = not job.data.design.groups and np.bincount(splits.test_rows).max() == 1
        # Otherwise the splits' own searches are kept, to be asked about the reference rows.
        self._kept = Memo(2 * self.X.nbytes * len(job.reference.splits) if job.reference else 0)

    def run(self) -> list[Neighbours]:
        """The neighbours. Later entries are the model's choices among ties, and take priority."""
        splits = self.job.splits
        if self._can_skip and (self._is_small or self._skipping_pays()):
            return self._on_all_rows()
        n_pieces = min(_PIECES // len(splits), self._largest // _rows_of_a_piece(self.X.shape[1]))
        if n_pieces > 1 and not self.leading and len(splits) * self.X.nbytes <= KEPT_BYTES:
            by_split = self._in_pieces(n_pieces)
        else:
            most = 1024 // self._largest
            by_split = list(self.job.on_threads(self._on_split, len(splits), max_chunk=most))
        firsts, ties = zip(*by_split, strict=True)
        rows = np.concatenate([first.rows for first in firsts])
        weights = np.concatenate([first.weights for first in firsts]) if self.weighs else None
        return [Neighbours(self.ks, slice(None), rows, weights), *chain(*ties)]

    def _skipping_pays(self) -> bool:
        """Whether the longer queries of one search cost less than a tree for each split.

        A query's cost goes as k and about doubles with each column. With 3 columns, skipping adds
        about one tree's cost for each neighbour. It fails where the folds are regions of the space.
        On few rows, each search's fixed cost counts for more.
        """
        splits = self.job.splits
        if len(self.X) > SCANNED_ROWS and (self.most + 1) << self.X.shape[1] > len(splits) << 3:
            return False
        probes = np.linspace(0, len(splits.test_rows) - 1, _PROBES).astype(int)
        distances, _ = self._skipping(self._all_rows[0], self.most + 1, *self._held_out(probes))
        return bool(distances[:, -1].all())

    def _on_split(self, split: int) -> tuple[Neighbours, list[Neighbours]]:
        """The neighbours at the largest k, and corrections for ties."""
        search = self._search_of(split)
        return self._with_ties(split, search, *self._ask(search, search.asked))

    def _in_pieces(self, n_pieces: int) -> list[tuple[Neighbours, list[Neighbours]]]:
        """`_on_split` for each of a few splits, with their queries cut up for more threads."""

        def each(task: Callable[[int], T], count: int) -> list[T]:
            options: Any = {"n_jobs": self.job.n_jobs, "max_chunk": 1, "local": True}
            return list(run(lambda chunk: task(chunk.start), count, compiled=True, **options))

        searches = each(self._search_of, len(self.job.splits))
        pieces = [
            (split, points)
            for split, search in enumerate(searches)
            for points in np.array_split(search.asked, n_pieces)
            if len(points)
        ]
        answers = each(lambda at: self._ask(searches[pieces[at][0]], pieces[at][1]), len(pieces))

        def joined(split: int) -> tuple[Neighbours, list[Neighbours]]:
            parts = compress(answers, [owner == split for owner, _ in pieces])
            distances, nearest = map(np.concatenate, zip(*parts, strict=True))
            return self._with_ties(split, searches[split], distances, nearest)

        return each(joined, len(searches))

    def _search_of(self, split: int) -> SplitSearch:
        """The search for a split's test rows. That for any reference rows is kept."""
        splits, reference = self.job.splits, self.job.reference
        rows = splits.test(split)
        if reference and split in reference and not self._can_skip:
            rows = np.concatenate([rows, reference.rows])
        train, known, asked = self._features(split, rows)
        if self.most > len(train):
            raise Declined("n_neighbors is more than the training rows")
        query, noise = self._query(known, asked, train)
        asked, later = np.split(asked, [splits.sizes[split]])
        if len(later):
            self._kept.get_or_make(split, SplitSearch, train, known, later, query, noise)
        return SplitSearch(train, known, asked, query, noise)

    def _ask(self, search: SplitSearch, points: Floats) -> tuple[Floats, Ints]:
        return _once_each(search.query, points, min(self.most + 1, len(search.train)))

    def _with_ties(
        self, split: int, search: SplitSearch, distances: Floats, nearest: Ints
    ) -> tuple[Neighbours, list[Neighbours]]:
        splits, (train, known, asked, _, noise) = self.job.splits, search
        first = self._nearest(self.ks, slice(None), train[nearest], distances)
        tied = self._tied(self.ks, distances, noise)
        return first, self._ties(self.ks, splits.bounds[split], tied, train, known, asked)

    def of_reference(self, reference: Reference, candidate: int) -> list[Neighbours]:
        """As `run`, for one candidate and the reference rows of each reference split in turn."""
        ks, (count, size), found = {candidate: self.ks[candidate]}, reference.tested.shape, []

        def by_own_search(place: int) -> list[Neighbours]:
            train, known, asked, query, noise = self._kept[int(reference.splits[place])]
            distances, nearest = _once_each(query, asked, min(ks[candidate] + 1, len(train)))
            start, tied = place * size, self._tied(ks, distances, noise, may_train=True)
            first = self._nearest(ks, slice(start, start + size), train[nearest], distances)
            return [first, *self._ties(ks, start, tied, train, known, asked)]

        if self._kept:
            return list(chain(*self.job.on_threads(by_own_search, count, max_chunk=1024 // size)))
        if not self._can_skip:
            raise Declined("the splits' searches were too large to keep")
        (query, noise), owners = self._all_rows, np.repeat(reference.splits, size)
        pairs = np.tile(reference.rows, count), owners
        shared = query if noise else partial(self._on_threads, query)
        distances, rows = self._skipping(shared, ks[candidate] + 1, *pairs)
        tied = self._tied(ks, distances, noise, may_train=True).reshape(count, size, 1)
        tied &= not self.shares_ties  # if the held-out rows' were too many to follow, so are these
        found.append(self._nearest(ks, slice(None), rows, distances))
        for place in np.flatnonzero(tied.any(axis=(1, 2))).tolist():
            features = self._features(reference.splits[place], reference.rows)
            found += self._ties(ks, place * size, tied[place], *features)
        return found

    def _on_threads(self, query: Query, points: Floats, k: int) -> tuple[Floats, Ints]:
        """A tree's answer, a piece of the points at a time."""
        work = 4 * CHUNK_BYTES // _rows_of_a_piece(points.shape[1])  # as k is longer, by the spares
        parts = map_in_parts(lambda part: query(points[part], k), len(points), work)
        distances, rows = map(np.concatenate, zip(*parts, strict=True))
        return distances, rows

    @cached_property
    def _all_rows(self) -> tuple[Query, float]:
        return self._query(self.X, self.X)

    def _on_all_rows(self) -> list[Neighbours]:
        """One search among all the rows, and the splits' own only for ties."""
        splits, (query, noise), found, marks = self.job.splits, self._all_rows, [], []
        everywhere = np.arange(len(splits.test_rows))
        for places, distances, rows in self._in_training(query, self.most + 1, everywhere):
            found.append(self._nearest(self.ks, places, rows, distances))
            marks.append(self._tied(self.ks, distances, noise))
        tied = np.concatenate(marks)
        in_split = np.logical_or.reduceat(tied, splits.bounds[:-1])
        may_share = self._is_small and splits.n_rows > _FOLLOWED_ROWS
        shared = (in_split.sum(axis=0) > _FOLLOWED_SPLITS) & may_share
        for (candidate, k), is_tied in compress(zip(self.ks.items(), tied.T, strict=True), shared):
            # The model's own search on all rows, with room to drop those that are held out.
            search = NearestNeighbors(n_neighbors=k + self._largest, **self.options).fit(self.X)
            wanted = np.flatnonzero(is_tied)
            for places, distances, rows in self._in_training(search.kneighbors, k, wanted):
                found.append(self._nearest({candidate: k}, places, rows, distances))
        self.shares_ties = shared.any()
        followed = np.flatnonzero((in_split & ~shared).any(axis=1)).tolist()

        def follow(place: int) -> list[Neighbours]:
            span = splits.span(followed[place])
            features = self._features(followed[place], splits.test_rows[span])
            return self._ties(self.ks, span.start, tied[span] & ~shared, *features)

        return [*found, *chain(*self.job.on_threads(follow, len(followed), max_chunk=1))]

    def _in_training(self, query: Query, k: int, places: Ints) -> Iterator[tuple[Array, ...]]:
        """Blocks of held-out places, with the distances and rows of their k nearest in training."""
        count = 1 + 16 * (k + self._spares(k)[-1]) * len(places) // CHUNK_BYTES
        if not self._is_small:  # for the threads to share
            count = max(count, min(len(places) // 2048, len(self.job.splits)))
        blocks = np.array_split(places, min(count, _MOST_BLOCKS, len(places)))

        def ask(number: int) -> tuple[Array, ...]:
            return blocks[number], *self._skipping(query, k, *self._held_out(blocks[number]))

        return self.job.on_threads(ask, len(blocks), max_chunk=1)

    def _held_out(self, places: Ints) -> tuple[Ints, Ints]:
        """The rows and the splits of some held-out places."""
        splits = self.job.splits
        return splits.test_rows[places], splits.bounds.searchsorted(places, side="right") - 1

    def _spares(self, k: int) -> list[int]:
        """How many more than k rows to ask for: enough for most, and then for nearly all."""
        if self._is_small:
            return [self._largest]
        # With random folds, about this many held-out rows are met, besides the row itself.
        usual = k * self._largest / (self.job.splits.n_rows - self._largest)
        spares = usual + 2 * usual**0.5 + 1, usual + 8 * usual**0.5 + 8
        return [min(int(spare), self._largest) for spare in spares]

    def _skipping(
        self, query: Query, k: int, asked: Ints, owners: Ints, attempt: int = 0
    ) -> tuple[Floats, Ints]:
        """For each asked row, the k nearest rows that its split in `owners` does not test.

        Where too few are found, the distances are 0, which makes a tie for the split's own search.
        """
        spares, (distinct, back) = self._spares(k), np.unique(asked, return_inverse=True)
        distances, rows = _once_each(query, self.X[distinct], k + spares[attempt])
        distances, rows = distances.take(back, axis=0), rows.take(back, axis=0)
        trains = ~self._is_tested(rows, owners)
        seen = np.cumsum(trains, axis=1, dtype=np.int32)
        is_short, kept = seen[:, -1] < k, trains & (seen <= k)
        kept[is_short] = np.arange(rows.shape[1]) < k
        at = np.flatnonzero(kept).reshape(-1, k)
        distances, rows = distances.take(at), rows.take(at)
        distances[is_short] = 0
        if is_short.any() and attempt + 1 < len(spares):
            again = self._skipping(query, k, asked[is_short], owners[is_short], attempt + 1)
            distances[is_short], rows[is_short] = again
        return distances, rows

    def _is_tested(self, rows: Ints, owners: Ints) -> Mask:
        """Whether each split in `owners` tests each of the rows in its line of `rows`."""
        if not self._is_small:
            return self._split_of_row.take(rows) == owners[:, np.newaxis]
        splits, is_tested = self.job.splits, np.zeros(rows.shape, dtype=bool)
        for offset in range(self._largest):
            place = np.minimum(splits.bounds[owners] + offset, splits.bounds[owners + 1] - 1)
            is_tested |= rows == splits.test_rows[place, np.newaxis]
        return is_tested

    @cached_property
    def _split_of_row(self) -> Ints:
        splits = self.job.splits
        numbers = np.full(splits.n_rows, -1)
        numbers[splits.test_rows] = np.repeat(np.arange(len(splits)), splits.sizes)
        return numbers

    def _nearest(self, ks: Ks, at: Places, rows: Ints, distances: Floats) -> Neighbours:
        """What the votes need of a query's answer."""
        most, weights = max(ks.values()), None
        if self.weighs:
            with np.errstate(divide="ignore"):  # rows at distance 0 take all the weight
                weights = np.where(distances[:, :1] == 0, distances == 0, 1 / distances)[:, :most]
        return Neighbours(ks, at, rows[:, :most].astype(np.int32), weights)

    def _features(self, split: int, rows: Ints) -> tuple[Ints, Floats, Floats]:
        """A split's training rows, and its transformed features of those and of `rows`."""
        train = self.job.splits.train(split)
        both = self.X.take(np.concatenate([train, rows]), axis=0)
        for step in self._leading:
            with step.checking_once():
                both = np.asarray(fresh_copy(step.template).fit(both[: len(train)]).transform(both))
        return train, both[: len(train)], both[len(train) :]

    def _query(
        self, known: Floats, asked: Floats, rows: Places = slice(None)
    ) -> tuple[Query, float]:
        """A search of the `known` features of these rows, and how far it may round a distance²."""
        size, width = known.shape
        known, asked = known.astype(np.float64, copy=False), asked.astype(np.float64, copy=False)
        is_brute = (
            self.model.algorithm == "brute" or width > TREE_COLUMNS or 2 * self.most + 1 >= size
        )
        power = POWERS[self.model.metric] or self.model.p
        # Matrix products beat a tree on few rows of many columns, if no offset swamps them.
        is_few = power == 2 and not self.weighs and beats_tree(size, width)
        if is_brute or is_few or size <= min(_BRUTE_ROWS, 2 ** (width + 3)):
            length = longest_square(known, asked)
            if is_brute or length < 1e4 * known[:: 1 + size // 64].var(axis=0).sum():
                noise = product_noise(width, length)
                if length < 1e300 and power in (1, 2, np.inf):
                    scan = Scan(known, power)
                    ask = scan.nearest if self.weighs else partial(scan.in_order, length)
                    return ask, noise * (is_brute or power == 2)
                search = NearestNeighbors(**self.options | {"algorithm": "brute"}).fit(known)
                return lambda points, k: search.kneighbors(points.astype(float), k), noise
        order = self._ranks[rows].argsort() if size >= _WORTH_ORDERING else None
        tree = _tree(known if order is None else known.take(order, axis=0))

        def query(points: Floats, k: int) -> tuple[Floats, Ints]:
            if order is None:
                return tree.query(points, range(1, k + 1), p=power)
            visits = _tree(points).indices
            distances, nearest = tree.query(points.take(visits, axis=0), range(1, k + 1), p=power)
            back = visits.argsort()
            return distances.take(back, axis=0), order[nearest.take(back, axis=0)]

        return query, 0.0

    @cached_property
    def _ranks(self) -> Ints:
        """Each row's place in an order that keeps near rows together, and so in the cache."""
        return _tree(np.where(np.isfinite(self.X), self.X, 0)).indices.argsort()

    def _tied(self, ks: Ks, distances: Floats, noise: float, may_train: bool = False) -> Mask:
        """For each row and candidate, whether rounding or row order could change the answer.

        A row that `may_train` the model finds itself, and that distance is set to exactly 0.
        """
        counts, found = np.array(list(ks.values())), distances.shape[1]
        last, following = (
            np.square(distances.take(at, axis=1, mode="clip"), dtype=float)
            for at in (counts - 1, counts)
        )
        precision = 1e-6 if self.X.dtype == np.float32 else 1e-12
        tied = (following * (1 - precision) - last <= noise) & (counts < found)
        if not (self.weighs and noise):
            return tied
        is_rough = distances < (1e7 * noise) ** 0.5  # too rough for its reciprocal to be a weight
        if may_train:
            distances[distances <= noise**0.5] = 0
            is_rough &= distances > 0
        return tied | is_rough.any(axis=1, keepdims=True)

    def _ties(
        self, ks: Ks, start: int, tied: Mask, train: Ints, known: Floats, asked: Floats
    ) -> list[Neighbours]:
        """Ask the model's own search, at each k, about the tied rows. Places count from `start`."""
        found, searches = [], {}
        by_candidate = zip(ks.items(), tied.T, strict=True)
        for (candidate, k), is_tied in compress(by_candidate, map(np.any, tied.T)):
            is_large = k >= len(known) // 2  # where algorithm="auto" gives up its tree
            if is_large not in searches:
                searches[is_large] = NearestNeighbors(n_neighbors=k, **self.options).fit(known)
            search = searches[is_large]
            if is_brute := search._fit_method == "brute":
                if search.effective_metric_ != "euclidean" and is_classifier(self.model):
                    raise Declined("neighbours are tied, and the model's choice cannot be followed")
                is_tied = np.ones_like(is_tied)  # rounding may depend on the other rows asked
            query = search.kneighbors
            distances, nearest = (
                query(asked, k) if is_brute else _once_each(query, asked[is_tied], k)
            )
            places = start + np.flatnonzero(is_tied)
            found.append(self._nearest({candidate: k}, places, train[nearest], distances))
        return found
