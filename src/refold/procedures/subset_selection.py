"""Searching for the subset of each size, and choosing among the sizes."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from numbers import Real
from typing import Any, get_args

import numpy as np

from refold.data.choices import Criterion, SubsetCVName, SubsetSearch
from refold.data.containers import is_sparse
from refold.data.dataset import Dataset
from refold.data.design import Design
from refold.data.errors import InputError, as_given, listed, one_of, shown, whole_number
from refold.data.features import feature_positions
from refold.data.messages import keyword
from refold.data.size import DataSize
from refold.data.types import ColumnLike, Container, Floats, Ints, Mask
from refold.engine.blas import one_blas_thread
from refold.engine.run import check_n_jobs
from refold.models.adapter.fitting import dataset_for
from refold.models.adapter.many_fits import fit_many
from refold.models.columns import Columns, read_columns
from refold.models.linear import Linear, SelectedLinear, as_table
from refold.models.subset.kernels import TIE, BestBySize
from refold.models.subset.regression import ReducedRegression
from refold.models.subset.search import SubsetFinder
from refold.procedures.validation.options import ValidationOptions, check_strata
from refold.procedures.validation.validation import Validation
from refold.results.subsets import CRITERIA, SubsetResult
from refold.schemes.forward import later_half

MAX_SECONDS = 30.0
_FOLDS = 10


@dataclass(frozen=True)
class SubsetSelection:
    """One call of `best_subset`, with its settings checked. `max_seconds` runs from its making."""

    criterion: Criterion
    search: SubsetSearch
    max_size: int | None
    max_seconds: float
    cv: Any
    seed: int
    n_jobs: int | None
    include: Any = None  # the variables of every subset, as the user gave them
    inner: bool = False  # it runs inside a fit: only the choice is wanted, and folds may be fewer
    started: float = field(default_factory=time.time)

    def __post_init__(self) -> None:
        one_of("criterion", self.criterion, get_args(Criterion))
        one_of("search", self.search, get_args(SubsetSearch))
        check_n_jobs(self.n_jobs)
        if self.max_size is not None:
            whole_number("max_size", self.max_size, 0)
        if not (isinstance(self.max_seconds, Real) and self.max_seconds > 0):
            given = as_given("max_seconds", self.max_seconds)
            raise InputError(f"{given} is not allowed. Give a number above 0.")
        if isinstance(self.cv, str):
            one_of("cv", self.cv, get_args(SubsetCVName))
        if self.max_seconds != MAX_SECONDS and self.search != "exhaustive":
            raise InputError(
                f"{keyword('max_seconds')} has no effect on a {self.search} search, which always "
                f"ends. Leave it out, or limit the search with {keyword('max_size')}."
            )
        if self.cv is not None and self.criterion not in ("auto", "cv"):
            raise self._unused("cv")

    def _unused(self, argument: str) -> InputError:
        name = CRITERIA["bic" if self.criterion == "auto" else self.criterion]
        return InputError(
            f"{keyword(argument)} has no effect on {name}, which is a formula for independent "
            f"rows. Use {keyword('criterion', 'cv')}, or leave out {keyword(argument)}."
        )

    def run(
        self, X: Container, y: ColumnLike, nan_policy: str = "raise", **roles: ColumnLike
    ) -> SubsetResult:
        """Select the variables. `roles` are the groups, strata, time and weights."""
        data = dataset_for([Linear()], X, y, nan_policy=nan_policy, **roles)
        if is_sparse(data.X):
            raise InputError(
                f"{keyword('X')} is sparse, and centring would fill it in. Give X.toarray()."
            )
        if not self.inner:  # an inner loop is given the roles whether or not it needs them
            self._check_roles(data.design, roles)
        is_auto = self.criterion == "auto"
        criterion, data = _automatic_criterion(data) if is_auto else (self.criterion, data)
        validation = None
        if criterion == "cv":
            cv, inner = _FOLDS if self.cv is None else self.cv, self.inner or is_auto
            options = ValidationOptions(cv=cv, rng=self.seed, nan_policy=nan_policy, **roles)
            validation = Validation.of([Linear()], X, y, replace(options, inner=inner))
            # The first splits have too few rows to judge a large model.
            if is_auto and data.design.is_series:
                validation = replace(validation, splits=later_half(validation.splits))
        return replace(self, criterion=criterion)._select(data, validation)

    def _check_roles(self, design: Design, roles: dict[str, ColumnLike]) -> None:
        """Refuse the arguments that the criterion would ignore."""
        if self.criterion == "cv" or (self.criterion == "auto" and design.has_dependent_rows):
            check_strata(roles.get("strata"), self.cv)
            return
        given = {"cv": self.cv, **roles}
        for argument in ("cv", "groups", "time", "strata"):
            if given.get(argument) is not None:
                raise self._unused(argument)

    def _select(self, data: Dataset, validation: Validation | None) -> SubsetResult:
        """Search all the rows, and choose a size by the criterion or on the validation's splits."""
        columns = read_columns(as_table(data.X), check=False)
        regression = ReducedRegression.of(columns, data.y, data.design.weights)
        included = self._included(columns.names, data)
        self._check_enough_rows(regression, included)
        best, every_size = self._search(regression, included)

        sizes = np.flatnonzero(np.isfinite(best.scores))
        table, scores = regression.criteria(best.rss[sizes], best.ranks[sizes]), best.scores[sizes]
        if self.criterion != "dbic":
            del table["dbic"]
        if validation:
            table["cv"] = self._cross_validate(validation, columns, included, sizes)
            scores = np.maximum(table["cv"], regression.floor * table["cv"][0])
        chosen = int((scores <= scores.min() * (1 + TIE)).argmax())  # a tie goes to the smallest

        members = np.tile(included, (len(sizes), 1))
        members[:, regression.variables] = best.members[sizes]
        variables = tuple(tuple(compress(columns.names, row)) for row in members.tolist())
        working = regression.coefficients(best.members[sizes[[chosen]]])[0]
        model = SelectedLinear.of(data.X, members[chosen], regression.basis, working)
        exhaustive = self.search == "exhaustive"
        notes = *data.notes, *_notes(regression, included, exhaustive and not every_size)
        return SubsetResult(
            selected=variables[chosen],
            criterion=self.criterion,
            search=self.search,
            intercept=float(model.intercept_),
            coefficients=dict(zip(model.terms_, model.coef_.tolist(), strict=True)),
            model=model,
            size=sizes + np.count_nonzero(included),
            **table,
            variables=variables,
            exact=every_size | (sizes == 0) | ((sizes == sizes[chosen]) & exhaustive),
            seed=self.seed,
            path="branch and bound" if exhaustive else f"{self.search} stepwise",
            notes=notes + (validation.splits.notes if validation else ()),
            _size=DataSize.of(data.design),
            _scope=validation.title if validation else f"{regression.n_rows:,} rows{data.left_out}",
        )

    def _included(self, names: Sequence[str], data: Dataset) -> Mask:
        """For each column, whether every subset must have it."""
        included = np.zeros(len(names), bool)
        if self.include is not None:
            included[feature_positions("include", self.include, data)] = True
        if self.max_size is not None and self.max_size < included.sum():
            raise InputError(
                f"{keyword('include')} names {included.sum():,} variables, which count towards "
                f"{keyword('max_size', self.max_size)}. Raise it, or include fewer."
            )
        return included

    def _search(self, regression: ReducedRegression, included: Mask) -> tuple[BestBySize, bool]:
        """The subset for each number of variables beside the included ones, and whether every one
        is proved the best."""
        is_included = included[regression.variables]
        others = regression.given(is_included)
        most = None if self.max_size is None else self.max_size - int(included.sum())
        best, every_size = self._search_freely(others, most)
        members = np.tile(is_included, (len(best.members), 1))
        members[:, ~is_included] = best.members
        return best._replace(members=members, ranks=best.ranks + others.rank_given), every_size

    def _search_freely(
        self, regression: ReducedRegression, max_size: int | None
    ) -> tuple[BestBySize, bool]:
        by_cv = self.criterion == "cv"
        criterion, deadline = "aic" if by_cv else self.criterion, self.started + self.max_seconds
        search = SubsetFinder(regression, criterion, max_size, deadline)
        with one_blas_thread():
            best = search.stepwise(backward=self.search == "backward")
            if self.search != "exhaustive":
                return best, False
            search.prove(best, every_size=by_cv)
            return best, by_cv or (not self.inner and search.try_every_size(best))

    def _cross_validate(
        self, validation: Validation, columns: Columns, included: Mask, sizes: Ints
    ) -> Floats:
        """The error of each size. A split that cannot reach a size uses the nearest below."""
        splits, y, weights = validation.splits, validation.target, validation.data.design.weights

        def held_out(split: int) -> Floats:
            rows = splits.train(split)
            train_weights = None if weights is None else weights[rows]
            regression = ReducedRegression.of(columns.take(rows), y[rows], train_weights)
            best = self._search(regression, included)[0]
            reached = np.flatnonzero(np.isfinite(best.scores))
            nearest = reached[np.searchsorted(reached, sizes, side="right") - 1]
            working = regression.coefficients(best.members[nearest])
            terms = regression.basis.expand(columns.take(splits.test(split)))
            return working[:, 1:] @ terms.T + working[:, :1]

        # Not on threads, which Ctrl-C would have to wait for.
        by_split = fit_many(held_out, len(splits), n_jobs=self.n_jobs, label="Searching")
        predictions = validation.read(np.hstack(list(by_split)))
        return np.array([validation.score(prediction).value for prediction in predictions])

    def _check_enough_rows(self, regression: ReducedRegression, included: Mask) -> None:
        """Refuse data in which the criterion cannot tell one subset from another."""
        n, p = regression.n_rows, regression.n_columns
        if n < 3:
            raise InputError(
                f"{keyword('X')} has {n} sample{'s' * (n > 1)}, too few to choose. Give 3 or more."
            )
        if included.any() and regression.given(included[regression.variables]).rank_given >= n - 1:
            raise InputError(
                f"The variables in {keyword('include')} fit all {n:,} rows exactly, which leaves "
                "nothing to choose by. Include fewer."
            )
        if not regression.is_saturated or self.criterion == "cv":
            return
        for position, indicators in regression.basis.text.items():
            if len(indicators.levels) == n:
                name = shown(regression.basis.columns[position])
                raise InputError(f"The column {name} has a level for each row. Leave it out.")
        if self.criterion == "cp" or self.max_size is None or self.max_size >= regression.rank:
            size = keyword("max_size")
            other = f"a {size} with AIC or BIC" if self.criterion == "cp" else f"a small {size}"
            raise InputError(
                f"{p:,} columns fit any {n:,} rows exactly, so {CRITERIA[self.criterion]} cannot "
                f"tell signal from noise. Use {keyword('criterion', 'cv')} with "
                f"{keyword('search', 'forward')}, or {other}."
            )


def _notes(regression: ReducedRegression, included: Mask, is_partly_proved: bool) -> Iterator[str]:
    names, is_constant = np.array(regression.basis.columns), np.ones(len(included), bool)
    is_constant[regression.variables] = False
    if left_out := names[is_constant & ~included].tolist():
        yield f"Left out as constant: {listed(left_out)}."
    if idle := names[is_constant & included].tolist():
        yield f"Included, but constant and so of no effect: {listed(idle)}."
    if regression.rank < regression.n_columns and not regression.is_saturated:
        yield (
            f"The {regression.n_columns:,} columns have rank {regression.rank:,}, "
            "so other subsets may fit just as well as those shown."
        )
    if is_partly_proved:
        yield "The selected subset is proved the best; other sizes show the best found."


def _automatic_criterion(data: Dataset) -> tuple[Criterion, Dataset]:
    """The criterion that "auto" stands for, and the data to apply it to."""
    weights = data.design.weights  # as given, before copies add to them
    data = _without_copies(data)
    if data.design.has_dependent_rows:
        return "cv", data
    is_weighted = weights is not None and np.ptp(weights[weights > 0]) > 0
    return "dbic" if is_weighted else "bic", data


def _without_copies(data: Dataset) -> Dataset:
    """The data with one weighted row for each group, if every group holds copies of one row.

    A bootstrap sample is like that.
    """
    groups = data.design.groups
    if groups is None or data.design.is_series or data.design.is_crossed:
        return data
    columns, firsts = read_columns(as_table(data.X), check=False), groups.order[groups.bounds[:-1]]
    cells = [data.y, columns.numeric, *(labels.codes for labels in columns.text.values())]
    if any((values != values[firsts[groups.codes]]).any() for values in cells):
        return data
    weights = np.bincount(groups.codes, data.design.weights).astype(float)
    return replace(data.take(firsts), design=Design(len(firsts), weights=weights))
