"""The paths of every split: from its rows, or from cross-products that are taken from the total."""

import math
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.utils.class_weight import compute_class_weight

from refold.data.labels import encode
from refold.data.types import Array, Floats, Ints
from refold.shortcuts.contract import Declined, Job
from refold.shortcuts.lasso.convergence import QUICK_FIT, Screening, Witness
from refold.shortcuts.lasso.features import AskedRows, Features, SplitFeatures
from refold.shortcuts.lasso.grid import Penalties, PenaltyGrid
from refold.shortcuts.lasso.logistic import fit_logistic, probabilities
from refold.shortcuts.lasso.squares import SquaresProblem, problems_of_rows, problems_of_sums
from refold.shortcuts.lasso.training import PathFits, Training
from refold.shortcuts.linear.sums import TrainingSums
from refold.shortcuts.linear.working import plain_columns

_WITNESSES = 2  # the leading splits, in case the first leaves a minimum in doubt
_ROWS_COMPARED = 128  # of a witness's test rows, and again of its training rows
_CHEAP_PATH = 200  # coefficients; a Newton step on so many costs about one of saga's passes
_CHUNKS = 32  # enough for an even load on the threads
_WORTH_A_THREAD = 2**21  # bytes of features, times the fits that are made of them


@dataclass(frozen=True)
class Findings:
    """What a route keeps of its work on the first target."""

    of_reference: Callable[[int], Floats]  # a candidate's predictions
    whole: SquaresProblem | None = None  # on all the rows, if that took no more work


class RowsRoute:
    """Makes each split's terms from its training rows."""

    def __init__(self, job: Job, grid: PenaltyGrid, features: Features) -> None:
        self.job, self.grid, self.features = job, grid, features
        self.name = "Newton steps" if grid.is_logistic else "active sets"
        self.refits, self.classes = features.refits, features.refits.classes
        weights = job.data.design.weights
        self._weights = np.ones(job.splits.n_rows) if weights is None else weights
        # Which candidates stop short is found on the first target, and holds for its shuffles.
        self.screening: Screening | None = None
        self._near: PathFits | None = None  # a witness's fits, from which the winner's can start
        # The first witness's target and problem, in which the screening may have begun replays.
        self._screened: tuple[Array, SquaresProblem | None] = np.empty(0), None

    def fill(self, targets: Array, out: Floats) -> Findings:
        """Write the held-out predictions, which are NaN for a split that is in doubt."""
        splits, reference = self.job.splits, self.job.reference
        # Steps that are really fitted may read the target, so each target needs its own features.
        batches = [targets] if self.features.is_plain else list(targets[:, np.newaxis])

        def of_split(split: int, as_witness: bool = True) -> tuple[Floats, Witness | None]:
            asked, train, witness = self.refits.asked(split), splits.train(split), None
            found: list[Floats] = []
            for batch in batches:
                is_witness = as_witness and not found
                rows = np.concatenate([asked, *self._compared(split)]) if is_witness else asked
                features = self.features.of(train, self.refits.as_given(batch[0]), rows)
                with np.errstate(all="ignore"):
                    all_fits, problem = self._fits(features, split, batch)
                    found += [fits.linear(features.asked[: len(asked)]) for fits in all_fits]
                if is_witness:
                    witness = self._witness(split, batch[0], features, all_fits[0], problem)
            linear = np.array(found)
            return linear[:, :, 0] if self.classes is None else probabilities(linear), witness

        size, tables = 8 * math.prod(getattr(self.job.data.X, "shape", ())), []
        most = max(
            len(splits) // _CHUNKS, _WORTH_A_THREAD // (size * len(targets) * out.shape[1] or 1)
        )
        limits = {"item_bytes": size, "max_chunk": most}

        def in_order() -> Iterator[Floats]:
            """The witnesses go first, so that no more work is spent on what must be refitted."""
            first, on_threads = 0, self.job.on_threads
            tasks: list[Callable[[], Any]] = []
            if self.screening is None:
                first = min(_WITNESSES, len(splits))
                outputs, witnesses = zip(*on_threads(of_split, first, **limits), strict=True)
                if self.features.is_plain:
                    self._near = witnesses[0].fits
                    self._screened = targets[0].copy(), witnesses[0].problem
                if self._can_screen_beside(witnesses[0]):
                    tasks.append(partial(self._screening, witnesses))
                else:
                    self._adopt(self._screening(witnesses))
                yield from outputs
            is_beside = bool(tasks)
            tasks += [partial(of_split, split, False) for split in range(first, len(splits))]
            results = on_threads(lambda at: tasks[at](), len(tasks), **limits)
            screening = next(results) if is_beside else None
            yield from (found for found, _ in results)
            if screening:  # only now, so that every split has followed the same paths
                self._adopt(screening)

        for split, found in enumerate(in_order()):
            out[:, :, splits.span(split)] = found[:, :, : splits.sizes[split]]
            if reference and split in reference:
                tables.append(found[0, :, splits.sizes[split] :].copy())
        return Findings(lambda candidate: np.array([table[candidate] for table in tables]))

    def replaying(self, chosen: Sequence[int]) -> Self:
        """This route, once it is screened, for the fits that these candidates' solvers make."""
        route = copy(self)
        route.job, route.grid = self.job.only(chosen), self.grid.replaying(chosen)
        return route

    def fit_all(self, grid: PenaltyGrid, whole: SquaresProblem | None) -> PathFits:
        """The fits to all the rows of plain features, which are in doubt unless they are unique."""
        rows, y = np.arange(self.job.splits.n_rows), self.job.data.y
        if self.classes is None:
            return (whole or self.whole_problem()).fit(grid, asked=None)
        features, codes = self.features.of(rows, y, rows[:0]), encode("y", y).codes
        training = Training.of_rows(
            features, self._shares(rows), np.ones(len(y)), grid, self.features.scaling
        )
        weights, near, (path,) = self._by_class(codes, self._weights), self._near, grid.paths
        if near and not near.in_doubt[path.members[-1]]:  # then the stronger penalties are no help
            grid = replace(grid, paths=[Penalties._make(each[-1:] for each in path)])
        return fit_logistic(training, codes, weights, grid, None, near)

    def whole_problem(self) -> SquaresProblem:
        y = np.asarray(self.job.data.y, dtype=np.float64)
        return self.problems(np.arange(len(y)), y[np.newaxis])[0]

    def problems(self, train: Ints, targets: Floats) -> list[SquaresProblem]:
        """Each target's least squares on these rows of plain features."""
        return self._problems(self.features.of(train, targets[0], train[:0]), train, targets)

    def _problems(self, features: SplitFeatures, train: Ints, y: Floats) -> list[SquaresProblem]:
        shares, scaling = self._shares(train), self.features.scaling
        training = Training.of_rows(features, shares, np.sqrt(shares), self.grid, scaling)
        return problems_of_rows(training, y[:, train], shares, self.grid)

    def _shares(self, train: Ints) -> Floats:
        weights = self._weights[train]
        if not weights.any():
            raise Declined("some split trains on no weight")
        return weights / weights.sum()

    def _fits(
        self, features: SplitFeatures, split: int, targets: Array
    ) -> tuple[list[PathFits], SquaresProblem | None]:
        """Each target's fits to the training rows, and the first one's least squares, if any."""
        grid, scaling, found = self.grid, self.features.scaling, []
        train = self.job.splits.train(split)
        if self.classes is None:
            y, problem = self._screened
            if problem is not None and split == 0 and np.array_equal(targets, [y]):
                return [problem.fit(grid, features.asked)], problem
            problems = self._problems(features, train, targets)
            return [each.fit(grid, features.asked) for each in problems], problems[0]
        n_classes, ones = len(self.classes), np.ones(len(train))
        training = Training.of_rows(features, self._shares(train), ones, grid, scaling)
        for codes in targets[:, train]:
            if codes.min() == codes.max():
                raise Declined("some split trains on a single class")
            weights = self._by_class(codes, self._weights[train])
            if (np.bincount(codes, weights, n_classes) > 0).all():
                fits = fit_logistic(training, codes, weights, grid, features.asked)
                # If every slope stays 0, saga stops after one pass, wherever its intercept is. Over
                # many rows that is near enough; over few, a refit is needed and costs little.
                if grid.is_stochastic and training.matrix.size <= QUICK_FIT:
                    fits.coefficients[~fits.coefficients[..., 1:].any(axis=(1, 2))] = np.nan
                found.append(fits)
            else:
                unknown = np.full((len(grid.models), 1 if n_classes == 2 else n_classes, 1), np.nan)
                found.append(PathFits(training.terms, np.arange(1), unknown))
        return found, None

    def _by_class(self, codes: Ints, weights: Floats) -> Floats:
        """The rows' weights, times the model's class_weight."""
        if (setting := self.grid.model.class_weight) is None:
            return weights
        labels = self.refits.as_given(codes)
        classes, places = np.unique(labels, return_inverse=True)
        try:
            factors = compute_class_weight(
                setting, classes=classes, y=labels, sample_weight=weights
            )
        except (ValueError, TypeError) as error:
            raise Declined("class_weight does not suit the classes") from error
        return weights * factors[places]

    def _can_screen_beside(self, witness: Witness) -> bool:
        """Whether the real fits are slow, and the paths that they might spare are cheap.

        The other splits must not call scikit-learn meanwhile, as it changes the warning filters.
        """
        is_alone = self.features.is_plain and getattr(self.grid.model, "class_weight", 0) is None
        is_cheap = witness.fits.coefficients[0].size <= _CHEAP_PATH
        return is_alone and is_cheap and not witness.is_quick

    def _screening(self, witnesses: Sequence[Witness]) -> Screening:
        are_heavy = getattr(self.grid.model, "class_weight", None) or self._weights.max() > 1
        return Screening(witnesses, bool(are_heavy))

    def _adopt(self, screening: Screening) -> None:
        """Take the candidates that would stop short off their paths."""
        self.screening, self.grid = screening, self.grid.without(screening.is_short)

    def _compared(self, split: int) -> list[Ints]:
        """Evenly spaced test rows and training rows, on which a real fit is compared."""
        both = self.job.splits.test(split), self.job.splits.train(split)
        return [rows[:: 1 + len(rows) // _ROWS_COMPARED] for rows in both]

    def _witness(
        self,
        split: int,
        y: Array,
        features: SplitFeatures,
        fits: PathFits,
        problem: SquaresProblem | None,
    ) -> Witness:
        """The last of the rows that `features` asks for must be the split's compared ones."""
        tested, trained = self._compared(split)
        target = y[np.concatenate([tested, trained])]
        problem = None if features.is_single_precision else problem
        return Witness(self.grid, features, fits, target, len(tested), problem)


class SumsRoute(RowsRoute):
    """Least squares with an intercept, on more rows than plain columns."""

    def __init__(self, job: Job, grid: PenaltyGrid, features: Features) -> None:
        super().__init__(job, grid, features)
        self.name = "cross-products"
        self._working = replace(plain_columns(features.columns, job), has_kernels=True)

    def fill(self, targets: Array, out: Floats) -> Findings:
        job, working, scaling = self.job, self._working, self.features.scaling
        weights, width, values = job.data.design.weights, working.width, working.values
        splits = job.splits
        # A pipeline's scaler is fitted without weights.
        weightings = [weights, None] if weights is not None and scaling.scales else [weights]
        offsets = np.average(targets, axis=1, weights=weights)
        centred = np.subtract(targets.T, offsets, order="C")
        squares = centred**2 * self._weights[:, np.newaxis]
        sums = TrainingSums(job, np.arange(len(splits)), working, centred, weightings, True)
        totals, total_squares = sums.total[..., :width], squares.sum(axis=0)

        def problems_of(found: Floats, squares: Floats) -> list[SquaresProblem] | None:
            """None if the subtraction lost too much, as when a rare level is all held out."""
            training = Training.of_sums(found[..., :width], totals, working.shift, scaling)
            if training is None:
                return None
            sides = found[0, :, 0], found[0, :, width:]
            return problems_of_sums(training, *sides, squares, total_squares, offsets)

        def of_split(split: int, found: Floats) -> tuple[Floats, Witness | None]:
            if splits.training is None:
                trained = total_squares - squares[splits.test(split)].sum(axis=0)
            else:
                trained = squares[splits.train(split)].sum(axis=0)
            problems = problems_of(found, trained) or self.problems(splits.train(split), targets)
            asked, witness = AskedRows(values, self.refits.asked(split)), None
            fits = [each.fit(self.grid, asked) for each in problems]
            if self.screening is None and split < _WITNESSES:
                rows = np.concatenate(self._compared(split))
                features = self.features.of(splits.train(split), targets[0], rows)
                witness = self._witness(split, targets[0], features, fits[0], problems[0])
            return np.array([each.about(working.shift)[:, 0] for each in fits]), witness

        # Paths on cross-products cost little beside refits, so none waits for the screening.
        *leading, whole = sums.of_leading(of_split, lambda: problems_of(sums.total, total_squares))
        solved, witnesses = zip(*leading, strict=True)
        if self.screening is None:
            self._adopt(self._screening(witnesses[:_WITNESSES]))

        def of_reference(candidate: int) -> Floats:
            assert job.reference is not None
            return working.predict(kept.of(job.reference.splits, candidate), job.reference.rows)

        kept = sums.predict(lambda *given: of_split(*given)[0], out, solved)
        return Findings(of_reference, whole[0] if whole else None)
