"""The robust t or F of a regression's tested columns, in each arrangement of the residuals.

With a robust error the test keeps its level when only the coefficients are 0, and the residuals are
not exchangeable (DiCiccio and Romano, 2017).
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from refold.data.types import Array, Floats, Ints
from refold.engine.compile import inlined_kernel, kernel, summing_kernel
from refold.engine.run import passes
from refold.procedures.permutation.regression.many_directions import (
    f_of_covariances,
    has_many_directions,
)
from refold.procedures.permutation.regression.projection import Projection
from refold.schemes.permutation import Relabelling
from refold.schemes.picks import Picks, next_batch
from refold.statistics.many_means import ONE_PRODUCT, ByOutputs, Prepare
from refold.statistics.moments import ROUNDING

MOST_INVERTED = 30  # directions; the cost of Wald's F grows with their square
_LEAST_BATCH = 16  # fits that share each pass over the basis
_BATCH_VALUES = 2**15  # moved residuals; with their fitted values, they stay in the cache
_FACTOR_BATCH = 2**21, 256  # the most moved residuals and fits that share a factor's products
_LONG_JOB = 2**26  # moved residuals; so many take a quarter of a second
_AT_ONCE = 800  # moved vectors in one product: enough for full speed, and near the cache's size
_NOTHING = 1e-20  # a smaller square is rounding, since the residuals have a mean square of 1


class RobustStatistic:
    """A projection's statistic, for residuals given as (outcomes, rows).

    It is a t for a lone column, and otherwise an F. Without `studentize`, it is the coefficient or
    the mean square, in the outcomes' `units`.
    """

    def __init__(
        self, projection: Projection, residuals: Floats, units: Floats, studentize: bool
    ) -> None:
        self.projection, self.residuals, self.units = projection, residuals, units
        self.studentize, self.is_signed = studentize, projection.length > 0
        clusters, rank = projection.layout.clusters, projection.rank
        self.n_clusters = clusters.n_levels if clusters else residuals.shape[1]
        # As for Hotelling's F of samples: inverting the variance spends a degree of freedom on each
        # direction. Where that is half of them, the F divides by the mean variance instead.
        self.is_inverted = rank == 1 or (rank <= MOST_INVERTED and self.n_clusters - 1 > 2 * rank)

    def plain(self, coefficients: Floats, units: Floats) -> Floats:
        """The coefficient or mean square, from those of the directions, along the last axis."""
        if self.is_signed:
            return coefficients[..., 0] * units / self.projection.length
        return np.square(coefficients[..., : self.projection.rank]).mean(axis=-1) * units**2

    def bind(self, scheme: Relabelling) -> ByOutputs:
        layout, (n_outcomes, n_rows) = self.projection.layout, self.residuals.shape
        n_vectors = 2 * len(self.projection.basis)
        is_t_of_rows = self.studentize and self.is_signed and layout.clusters is None
        # Whichever are fewer are moved: the outcomes, or the vectors that they are multiplied by.
        if is_t_of_rows and n_outcomes > n_vectors:
            item_bytes = 8 * (n_vectors * n_rows + n_outcomes)
            return ByOutputs.of(self._moving_the_model(scheme), n_outcomes, item_bytes, ONE_PRODUCT)
        path, passing_bytes = "compiled (residuals projected for each shuffle)", 24 * n_rows
        prepare = self._moving_the_outcomes(scheme)
        bound = ByOutputs.of(prepare, n_outcomes, passing_bytes + 8 * n_outcomes, path)
        most = None if n_outcomes == 1 else bound.max_chunk
        return replace(bound, max_chunk=most, passing_bytes=passing_bytes)

    def _moving_the_outcomes(self, scheme: Relabelling) -> Prepare:
        layout, n_rows = self.projection.layout, self.residuals.shape[1]
        clusters, groups, of_row = layout.clusters, layout.moving_groups, scheme.units.of_row
        assert of_row is not None
        order = clusters.order if clusters else np.arange(n_rows)  # each cluster's rows together
        bounds = clusters.bounds if clusters else np.zeros(0, int)
        basis = self.projection.basis.take(order, axis=1)
        leave_out = self.projection.leave_out.take(order, axis=1)
        parts, places, mean_places = self.residuals, of_row[order], np.zeros(0, int)
        if groups:
            means = np.add.reduceat(parts[:, groups.order], groups.bounds[:-1], axis=1)
            means /= groups.sizes
            parts = np.hstack([parts - means[:, groups.codes], means])
            mean_places = of_row[n_rows + groups.codes[order]]
        by_unit = np.empty(parts.shape)
        by_unit[:, of_row] = parts
        places, mean_places = places.astype(np.uint32), mean_places.astype(np.uint32)

        moving, is_long = (by_unit, places, mean_places), scheme.count * by_unit.size > _LONG_JOB
        model = basis, leave_out, bounds, self.studentize, self.is_signed, self.is_inverted

        def values_of(chunk: range, outputs: Ints) -> Floats:
            work = n_rows * len(outputs) * (8 + len(basis) // 2)
            if is_long:
                parts = scheme.picks_for_kernel(chunk, work)
                found = [_fit_each(picks, outputs, moving, model) for picks in parts]
            else:  # the same steps from Python, since compiling them as one takes seconds
                drawn = map(scheme.picks, passes(chunk, 24 * n_rows))
                found = [_fit_batch.function(picks, outputs, moving, model) for picks in drawn]
            values = np.hstack(found)
            if self.studentize:
                return values
            return self.plain(values[..., np.newaxis], self.units[outputs, np.newaxis])

        if self.studentize and self.is_inverted and has_many_directions(self.projection):
            return lambda chunk: partial(self._of_many_directions, scheme, moving, model, chunk)
        return lambda chunk: partial(values_of, chunk)

    def _of_many_directions(
        self, scheme: Relabelling, moving: tuple, model: tuple, chunk: range, outputs: Ints
    ) -> Floats:
        """What `_fit_batch` gives, which is left only the fits whose covariances cannot tell."""
        (most_values, most_fits), (parts, places, of_means) = _FACTOR_BATCH, moving
        size = max(min(most_values // len(places), most_fits), _LEAST_BATCH)
        values = np.empty((len(outputs), len(chunk)))
        for start in range(0, len(chunk), size):
            picks = scheme.picks(chunk[start : start + size])
            for output, found in zip(outputs[:, np.newaxis], values[:, start:], strict=True):
                moved = _moved(parts, output, picks, places, of_means, 0, len(picks))
                found[: len(picks)] = f_of_covariances(moved, self.projection, _NOTHING)
                if len(unclear := np.flatnonzero(np.isnan(found[: len(picks)]))):
                    found[unclear] = _fit_batch.function(picks[unclear], output, moving, model)[0]
        return values

    def _moving_the_model(self, scheme: Relabelling) -> Prepare:
        """The t of single rows, from products of the outcomes with vectors that they all share.

        For weights w, basis U and c = U'e, the variance Σ w (e - Uc)² is w'e² + c'D'e, where
        D = U U' diag(w) U - 2 diag(w) U.
        """
        projection, of_row = self.projection, scheme.units.of_row
        weights = np.square(projection.leave_out)
        # A constant direction comes last. Residuals have none of it, in whatever order.
        basis = projection.basis if projection.layout.absorbed else projection.basis[:-1]
        weighted = basis * weights
        vectors = np.vstack([basis, (weighted @ basis.T) @ basis - 2 * weighted, weights])
        by_place, by_unit = np.empty(vectors.shape), np.empty((2, *self.residuals.shape))
        by_place[:, of_row], by_unit[0][:, of_row] = vectors, self.residuals
        np.square(by_unit[0], out=by_unit[1])
        step, each = max(_AT_ONCE // len(vectors), 1), np.arange(len(vectors))
        units = np.arange(scheme.units.count, dtype=np.uint32)

        def values_of(moved: list[Floats], count: int, outputs: Ints) -> Floats:
            residuals, squares = by_unit.take(outputs, axis=1)
            values = np.empty((len(outputs), count))
            for start, some in zip(range(0, count, step), moved, strict=True):
                linear = residuals @ some[:-1].reshape(-1, some.shape[2]).T
                _t_of_products(linear, squares @ some[-1].T, values, start)
            return values

        def prepare(chunk: range) -> Callable[[Ints], Floats]:
            places, moved = scheme.moved(scheme.picks(chunk), units), []
            for some in np.split(places, range(step, len(chunk), step)):
                flat = _moved(by_place, each, some, units, units[:0], 0, len(each) * len(some))
                moved.append(flat.reshape(len(each), len(some), -1))
            return partial(values_of, moved, len(chunk))

        return prepare


@kernel
def _fit_each(picks: Picks, outputs: Ints, moving: tuple, model: tuple) -> Floats:
    """`_fit_batch` for one batch of the picks after another, with no return to Python."""
    values, done = np.empty((len(outputs), picks.n_replicates)), 0
    size = -(-max(_BATCH_VALUES // len(moving[1]), _LEAST_BATCH) // len(outputs))
    while done < picks.n_replicates:
        found = _fit_batch(next_batch(picks, done, size), outputs, moving, model)
        for output in range(len(outputs)):
            for arrangement in range(found.shape[1]):
                values[output, done + arrangement] = found[output, arrangement]
        done += found.shape[1]
    return values


@inlined_kernel
def _fit_batch(picks: Array, outputs: Ints, moving: tuple, model: tuple) -> Floats:
    """The statistics, as (outputs, arrangements), or else what `_effects` gives."""
    parts, places, of_means = moving
    basis, leave_out, bounds, studentize, is_signed, is_inverted = model
    values = np.empty(len(outputs) * len(picks))
    size = max(_BATCH_VALUES // len(places), _LEAST_BATCH)
    for start in range(0, len(values), size):
        found = values[start : start + size]
        moved = _moved(parts, outputs, picks, places, of_means, start, start + len(found))
        coefficients = np.dot(moved, basis.T)  # @ would hold the GIL, as the result is small
        if studentize:
            fitted = coefficients @ basis
            _wald(moved, fitted, coefficients, leave_out, bounds, is_signed, is_inverted, found)
        else:
            _effects(coefficients, len(leave_out), is_signed, found)
    return values.reshape(len(outputs), len(picks))


@kernel
def _effects(coefficients: Floats, rank: int, is_signed: bool, values: Floats) -> None:
    """Fill `values` with each fit's one tested coefficient, or the root mean square of several."""
    for fit in range(len(values)):
        squares = 0.0
        for direction in range(rank):
            squares += coefficients[fit, direction] ** 2
        values[fit] = coefficients[fit, 0] if is_signed else np.sqrt(squares / rank)


@kernel
def _moved(
    parts: Floats, outputs: Ints, picks: Array, places: Array, of_means: Array, first: int, end: int
) -> Floats:
    """Each output's values in each arrangement, numbered in that order, from `first` to `end`.

    A row gets the part that is picked for its place, plus that for its group's mean, if any.
    """
    moved = np.empty((end - first, len(places)))
    for fit in range(first, end):
        output, arrangement = divmod(fit, len(picks))
        values, picked, residuals = parts[outputs[output]], picks[arrangement], moved[fit - first]
        for row in range(len(places)):
            residuals[row] = values[picked[places[row]]]
        for row in range(len(of_means)):
            residuals[row] += values[picked[of_means[row]]]
    return moved


@summing_kernel
def _wald(
    moved: Floats,
    fitted: Floats,
    coefficients: Floats,
    leave_out: Floats,
    bounds: Ints,
    is_signed: bool,
    is_inverted: bool,
    values: Floats,
) -> None:
    """Fill `values` with each fit's t or F. Clusters lie between `bounds`, if there are any."""
    rank, n_rows = leave_out.shape
    n_units = len(bounds) - 1 if len(bounds) else n_rows
    moves, effects, variances = np.empty((rank, n_units)), np.empty(rank), np.empty(rank)
    for fit in range(len(values)):
        explained = total = ratios = 0.0
        for one in range(rank):
            if len(bounds):
                for unit in range(n_units):
                    move = 0.0
                    for row in range(np.uint64(bounds[unit]), np.uint64(bounds[unit + 1])):
                        move += leave_out[one, row] * (moved[fit, row] - fitted[fit, row])
                    moves[one, unit] = move
            else:
                for row in range(n_rows):
                    moves[one, row] = leave_out[one, row] * (moved[fit, row] - fitted[fit, row])
            # Gram-Schmidt makes each direction's error independent of the earlier ones'.
            effect = coefficients[fit, one]
            for other in range(one if is_inverted else 0):
                if variances[other] > _NOTHING:
                    slope = 0.0
                    for unit in range(n_units):
                        slope += moves[one, unit] * moves[other, unit]
                    slope /= variances[other]
                    for unit in range(n_units):
                        moves[one, unit] -= slope * moves[other, unit]
                    effect -= slope * effects[other]
            variance = 0.0
            for unit in range(n_units):
                variance += moves[one, unit] * moves[one, unit]
            variance = variance if variance > _NOTHING else 0.0
            effects[one], variances[one] = effect, variance
            total += variance
            if effect * effect > _NOTHING:
                explained += effect * effect
                ratios += effect * effect / variance
        if is_signed:
            values[fit] = np.sqrt(ratios) if effects[0] >= 0 else -np.sqrt(ratios)
        else:
            values[fit] = ratios / rank if is_inverted or explained == 0 else explained / total


@summing_kernel
def _t_of_products(linear: Floats, squares: Floats, values: Floats, start: int) -> None:
    """Fill `values` from arrangement `start` on. `linear` has c and then D'e, in each of them."""
    count = squares.shape[1]
    half, variances = linear.shape[1] // 2, np.empty(count)
    for output in range(len(linear)):
        products, plain, found = linear[output], squares[output], values[output, start:]
        for fit in range(count):
            variances[fit] = plain[fit]
        for first in range(0, half, count):
            left, right = products[first:], products[half + first :]
            for fit in range(count):
                variances[fit] += left[fit] * right[fit]
        for fit in range(count):
            variance = variances[fit] if variances[fit] > ROUNDING * plain[fit] else 0.0
            effect = products[fit]
            found[fit] = effect / np.sqrt(variance) if effect * effect > _NOTHING else 0.0
