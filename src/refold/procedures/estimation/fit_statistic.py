"""The outputs of a model's fit as a statistic, with what the model says of each one."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import numpy as np

from refold.data.containers import is_table
from refold.data.errors import InputError
from refold.data.labels import distinct
from refold.data.types import Container, Floats, Ints
from refold.engine.blas import one_blas_thread
from refold.engine.streams import Stream
from refold.inference.coefficient import exact_critical, with_noisier_leaders
from refold.inference.curve import Curve, nearest_turn
from refold.inference.interval import student
from refold.inference.interval_inputs import IntervalInputs
from refold.inference.traits import Traits
from refold.inference.variance import effective_count
from refold.inference.wild import WildTest
from refold.models.adapter.parts import is_classifier
from refold.models.coefficients.restricted import MOST_PRODUCTS, UnitScores
from refold.models.coefficients.whitened import ScoreLaw
from refold.models.columns import read_columns
from refold.models.glm.absorb import FixedEffects
from refold.procedures.estimation.completed import Completed
from refold.procedures.estimation.expressions import ExpressionReadout, ResampledExpressions
from refold.procedures.estimation.full_fit import FullFit, Refitting
from refold.procedures.estimation.wild import wild_tests
from refold.schemes.bootstrap import Wild
from refold.schemes.jackknife import jackknife_scheme
from refold.schemes.scheme import Scheme
from refold.schemes.units import Units
from refold.shortcuts.contract import Declined, ResampleJob, ResampleShortcut
from refold.shortcuts.registry import find_resample_shortcut
from refold.statistics.callables import UNDEFINED
from refold.statistics.statistic import BoundStatistic, Evaluation

# This bounds the cost. If every column varies in this many units, Student's t on their number is
# within 16% of the normal, and `nudged_units` is not worth its fits.
_RARE = 10
# From this many effective units, the mean leverage stands for each one's. Student's t is then
# within 0.1% of the normal, so the exact law is not worth its cost.
_VERY_MANY_UNITS = 2000
_MOST_CURVES = 200  # outputs; each curve costs 200 calls of the statistic, which gives them all
_NUDGED_BINS = 100  # enough for a few units to stand out, at two fits each
_NOISE_FITS = 10  # each gives a variance from all the rows, so a few are enough


def _resampled_fits(fit: FullFit, units: Units) -> ResampleShortcut:
    """The quickest way to the outputs of each resample's fit."""
    readout, read = fit.readout, None if fit.is_coefficients else fit.read
    job = ResampleJob(fit.model, fit.data, units, readout, read)

    def one_by_one() -> ResampleShortcut:
        try:
            return Completed(find_resample_shortcut(job), fit)
        except Declined as reason:
            fit.notes += [note for note in reason.notes if note not in fit.notes]
            return Refitting(fit, str(reason))

    if isinstance(readout, ExpressionReadout):
        with suppress(Declined):
            found = find_resample_shortcut(replace(job, readout=readout.of_coefficients, read=None))
            return Completed(ResampledExpressions(readout.expressions, found, one_by_one), fit)
    return one_by_one()


class FitStatistic:
    """The outputs of a fit as a `Statistic`, so that they are bootstrapped like any other."""

    notes = ()

    def __init__(self, fit: FullFit, units: Units, scheme: type[Scheme]) -> None:
        self.fit, self.units, self.names = fit, units, fit.names
        self.unit_of_row = units.as_labels().codes
        self.fits = _resampled_fits(fit, units)
        self.smooth = self.fits.smooth
        self.outputs = [FitOutput(self, number, scheme) for number in range(len(self.names))]

    def traits(self, output: int) -> Traits:
        return Traits("coefficient", model=self.outputs[output])

    def bind(self, scheme: Scheme, *, errors: bool = False, alone: bool = True) -> BoundStatistic:
        """The outputs under a scheme. A jackknife gives the index of any with a curve."""
        bound = self.fits.bind(scheme)
        if not scheme.is_jackknife:
            return bound
        curves = {output.number: output.curve for output in self.outputs if output.curve}
        diverges = self.fit.divergence != 0

        def of_indices(chunk: range) -> Evaluation:
            found = bound.evaluate(chunk)
            found.values[diverges] = np.nan
            for number, curve in curves.items():
                found.values[number] = self.fit.estimate[number] + curve.index(found.values[number])
            return found

        return replace(bound, evaluate=of_indices) if curves or diverges.any() else bound

    def impose_nulls(self, scheme: Wild, count: int, n_jobs: int | None) -> None:
        """Give the wild test to each output of a least-squares fit that has an index."""
        fit, units = self.fit, self.units.as_labels()
        assert fit.readout is not None
        whitened = fit.readout.whitened
        if not self.units.are_rows and units.n_levels * len(whitened.rows) ** 2 > MOST_PRODUCTS:
            return
        with one_blas_thread():
            sums = UnitScores(whitened, fit.residuals, units, fit.effects)
            for output in self.outputs:
                output.imposes_null = output.has_index and output.has_direction
            scores = {it: sums.restricted(it.direction) for it in self.outputs if it.imposes_null}
            tested = {it: (found, it.null_index) for it, found in scores.items() if found}
            tests = wild_tests(list(tested.values()), scheme, count, n_jobs)
        for output, test in zip(tested, tests, strict=True):
            output.wild_test = test

    @cached_property
    def score_law(self) -> ScoreLaw:
        assert self.fit.readout is not None
        return ScoreLaw(self.fit.readout.whitened, self.unit_of_row)

    @cached_property
    def residual_share(self) -> float:
        """The share of the noise that is left in the residuals: 1 - p / n for least squares."""
        fit, n = self.fit, len(self.unit_of_row)
        if fit.readout:
            absorbed = FixedEffects(fit.effects).rank if fit.effects else 0
            return max(n - len(fit.readout.whitened.rows) - absorbed, 1) / n
        # Otherwise it is measured, by fitting targets whose noise is known.
        generator, left = Stream(fit.seed, "noise").generator(), []
        residuals = fit.residuals
        for _ in range(_NOISE_FITS):
            y = fit.predictions + residuals * generator.choice([-1, 1], n)
            try:
                left.append(np.var(y - np.ravel(fit.to_targets(y).predict(fit.data.X))))
            except UNDEFINED:
                left.append(residuals.var())
        return float(np.clip(np.mean(left) / residuals.var(), 1 / n, 1))

    @cached_property
    def nudged_units(self) -> Floats:
        """How many units each output rests on, where no coefficient tells.

        If some column varies in only a few units, each unit's targets are moved in turn, to see
        how far the outputs follow.
        """
        fit, y = self.fit, self.fit.data.y
        least = _fewest_varying(fit.data.X, self.unit_of_row)
        if least >= _RARE:
            return np.full(len(self.names), np.inf)
        ends = np.unique(y)[[0, -1]] if is_classifier(fit.model) else np.array([y, y + y.std()])
        scheme = jackknife_scheme(self.units, _NUDGED_BINS, fit.seed)
        changes = np.zeros((scheme.count, len(self.names)))
        for number, change in enumerate(changes):
            moved = scheme.bin_of_unit[self.unit_of_row] == number
            try:
                low, high = (fit.read(fit.to_targets(np.where(moved, end, y))) for end in ends)
            except UNDEFINED:
                continue
            change[:] = np.where(np.isfinite(high - low), high - low, 0)
        return np.maximum([effective_count(of_output**2) for of_output in changes.T], least)


def _fewest_varying(X: Container, unit_of_row: Ints) -> float:
    """The fewest units that share a column's variation, or a level; 1 if X is not a plain table."""
    if not (is_table(X) or isinstance(X, np.ndarray)):
        return 1.0
    try:
        columns = read_columns(X, check=False)
    except InputError:
        return 1.0
    counts = [np.inf]
    for x in np.ma.masked_invalid(columns.numeric).T:
        counts.append(effective_count(np.bincount(unit_of_row, (x - x.mean()).filled(0) ** 2)))
    for labels in columns.text.values():
        pairs = distinct(unit_of_row * labels.n_levels + labels.codes)
        counts.append(np.bincount(pairs % labels.n_levels).min())
    return float(min(counts))


class FitOutput:
    """One output of a `FitStatistic`. Its members are described in `ModelOutput`."""

    def __init__(self, statistic: FitStatistic, number: int, scheme: type[Scheme]) -> None:
        self.statistic, self.fit, self.number = statistic, statistic.fit, number
        self.redraws_residuals = scheme.redraws_residuals
        self.has_multipliers = scheme.has_multipliers
        self.divergence = float(self.fit.divergence[number])
        self.index_inputs: IntervalInputs | None = None
        self.imposes_null = False
        self.wild_test: WildTest | None = None
        readout = self.fit.readout  # of use only if this output responds to some coefficient
        self._readout = readout if readout and readout.directions[number].any() else None
        section = self._section()
        self.curve = Curve.of(*section, is_cheap=bool(self.fit.expressions)) if section else None
        self.turn = nearest_turn(*section) if section and not self.curve else None
        is_linear = self._readout.is_linear[number] if self._readout else self.fit.is_coefficients
        self.has_index = bool(is_linear or self.curve)
        # The value of no effect. A function's is not known, unless it just adds up coefficients.
        self.null = 0.0 if is_linear else math.nan
        if self.fit.expressions:
            self.null = float(self.fit.expressions.nulls[number])
        self._critical_laws: dict[bool, tuple[Floats, float]] = {}

    def _section(self) -> tuple[Callable[[Floats], Floats], float] | None:
        """The output as a function of its index, and about one standard error, if it bends."""
        readout = self._readout
        if readout is None or self.divergence or readout.is_linear[self.number]:
            return None
        if np.count_nonzero(~readout.is_linear) > _MOST_CURVES:
            return None
        gradient = readout.directions[self.number].ravel()
        size = float(np.linalg.norm(gradient))
        step, scale = gradient / size / size, size * readout.scale
        return lambda indices: readout.along(np.outer(indices, step))[:, self.number], scale

    @property
    def null_index(self) -> float:
        """The index at which it has its null value."""
        if self.curve and not math.isnan(self.null):
            return float(self.curve.index(np.array([self.null]))[0])
        return float(self.null - self.fit.estimate[self.number])

    @property
    def has_direction(self) -> bool:
        return self._readout is not None

    @property
    def direction(self) -> Floats:
        """Its direction for the class that it depends on most."""
        assert self._readout is not None
        directions = self._readout.directions[self.number]
        return directions[np.abs(directions).max(axis=1).argmax()]

    @cached_property
    def effective_units(self) -> float:
        if self._readout:
            return self._readout.whitened.sharing(self.direction, self.statistic.units.of_row)
        return math.inf if self.has_index else float(self.statistic.nudged_units[self.number])

    @cached_property
    def bias(self) -> float:
        if self._readout is None or (bias := self.fit.bias) is None:
            return 0.0
        return float(self.direction @ bias)

    @cached_property
    def curvature_error(self) -> float | None:
        readout = self._readout
        if readout is None or (covariance := self.fit.covariance) is None:
            return None
        if not (self.has_index and readout.follows_index(self.number)):
            return None
        return math.sqrt(self.direction @ covariance @ self.direction)

    def critical(self, tail: float, of_jackknife: bool = False) -> float:
        statistic, units = self.statistic, self.statistic.units
        if not (of_jackknife or self.has_multipliers):
            share = statistic.residual_share
            return student(units.count * share, tail) / math.sqrt(share)
        if self._readout is None or self.effective_units > _VERY_MANY_UNITS:
            plain = student(min(self.effective_units, units.count) - 1, tail)
            return plain if of_jackknife else plain / statistic.residual_share
        if of_jackknife not in self._critical_laws:  # a p-value asks for many tails
            law = statistic.score_law.spectrum(self.direction, of_jackknife)
            self._critical_laws[of_jackknife] = with_noisier_leaders(*law) if of_jackknife else law
        return exact_critical(*self._critical_laws[of_jackknife], tail)

    def likelihood_limit(self, side: int, tail: float, block_length: int | None) -> float | None:
        likelihood, readout = self.fit.likelihood, self._readout
        if likelihood is None or readout is None:
            return None
        blocks = self.statistic.unit_of_row // (block_length or 1)
        # For a cell with no events, this drop gives Clopper and Pearson's exact limit.
        drop = -math.log(tail) * likelihood.dispersion(blocks)
        point = likelihood.farthest(side * readout.contrast(self.number), drop)
        if point is None:
            return side * math.inf
        value = float(readout.along((point - readout.point)[np.newaxis])[0, self.number])
        return side * math.inf if math.isnan(value) else value
