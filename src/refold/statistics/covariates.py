"""Comparing samples as if their covariates were balanced (CUPED; Deng and others, 2013).

Each summed feature is regressed on the covariates, with one slope for all the samples. A sample's
sum is then that of its own residuals, plus its share of the fitted part of all the samples. That
part is 0 in the data but not in a resample, since the covariates' mean is itself an estimate. It
cancels from a difference of means, and keeps the intervals of ratios and of single samples honest.
"""

from dataclasses import replace
from typing import Any, NoReturn, cast

import numpy as np

from refold.data.design import Design
from refold.data.errors import InputError, shown
from refold.data.labels import Labels
from refold.data.limits import INDICATORS, within_limit
from refold.data.messages import keyword
from refold.data.types import Array, Floats, Ints
from refold.inference.traits import Traits
from refold.schemes.units import Units
from refold.statistics.compiled import Compiled
from refold.statistics.evaluated import evaluate_rows
from refold.statistics.formula import Formula
from refold.statistics.layout import is_smooth
from refold.statistics.observations import Observations
from refold.statistics.sums import Totals
from refold.statistics.syntax import Node
from refold.statistics.value import Value

_COVARIATES = keyword("covariates")
# A direction with less than this share of a covariate's variance is rounding, which is about 1e-16.
_NEGLIGIBLE = 1e-10


def check_adjustable(observations: Observations) -> None:
    """Refuse `covariates` where there is nothing that they could adjust."""
    if observations.design.by is None:
        raise InputError(
            f"{_COVARIATES} even out chance differences between samples, and there are none here. "
            f"Name the samples with {keyword('by')}, or leave {_COVARIATES} out."
        )
    for statistic in observations.statistics:
        if callable(statistic.definition) or not is_smooth(statistic.definition):
            raise InputError(
                f"{_COVARIATES} adjust sums, and so means, ratios, variances and correlations, but "
                f"{shown(statistic.label)} is no smooth expression of sums. Take it in a call of "
                f"its own, without {_COVARIATES}."
            )


class Regression:
    """The regression on the covariates within the samples, among whatever was assigned to them."""

    def __init__(self, design: Design) -> None:
        assert design.by is not None
        wholes = filter(None, [design.crossed, design.groups, design.time])
        # None stands for single rows.
        self.assigned = next((whole for whole in wholes if design.by.of_each(whole)), None)
        self.samples = cast(
            Labels, design.by.of_each(self.assigned) if self.assigned else design.by
        )
        self.count = len(self.samples.codes)
        overall = self._standardised(design)
        within = overall - self._sample_means(overall)
        variances, directions = np.linalg.eigh(within @ within.T)
        varies = variances > _NEGLIGIBLE
        if np.linalg.matrix_rank(overall @ overall.T, _NEGLIGIBLE, hermitian=True) > varies.sum():
            self._refuse("tell the samples apart, so their effect cannot be told from the samples'")
        self.rank = int(varies.sum())
        self.freedom = self.count - self.samples.n_levels - self.rank
        if self.freedom < self.rank:  # the noise of the slopes would more than double the variance
            noun = design.unit_name if self.assigned else "rows"
            self._refuse(f"have {self.rank:,} columns, too many for {len(overall.T):,} {noun}")
        whitening = (directions[:, varies] / np.sqrt(variances[varies])).T
        self.overall, self.within = whitening @ overall, whitening @ within
        leverages = np.square(self.within).sum(axis=0)
        # The slopes' errors times the samples' imbalance multiply the variance by this on average
        # (Cox and McCullagh, 1982). Without it, the cells of 20 and 48 rows cover 92 to 93%.
        imbalance = 1 + self.rank / max(self.freedom - 1, 1)
        self.growth = np.sqrt(imbalance) / (1 - leverages) - 1

    def _refuse(self, fault: str) -> NoReturn:
        raise InputError(f"The {_COVARIATES} {fault}. Leave some out, or merge rare categories.")

    def _means(self, values: Floats) -> Floats:
        """The mean of the rows of each thing assigned."""
        assigned = self.assigned
        return np.bincount(assigned.codes, values) / assigned.sizes if assigned else values

    def _spread(self, totals: Floats) -> Floats:
        """The total of each thing assigned, shared equally among its rows."""
        assigned = self.assigned
        return (totals / assigned.sizes).take(assigned.codes) if assigned else totals

    def _sample_means(self, values: Floats) -> Floats:
        """For each row of values, the mean of each one's sample."""
        samples = self.samples
        sums = np.add.reduceat(values.take(samples.order, axis=-1), samples.bounds[:-1], axis=-1)
        return (sums / samples.sizes).take(samples.codes, axis=-1)

    def _standardised(self, design: Design) -> Floats:
        """The covariates that vary, as (columns, assigned), each with a sum of 0 and a length of 1.

        Sampling weights multiply them, as they do the features.
        """
        count = self.count
        width = sum(getattr(values, "n_levels", 1) for values in design.covariates)
        remedy = "Merge rare categories, or leave some out."
        within_limit(f"The size of the {_COVARIATES}", width * count, INDICATORS, remedy)
        weights = np.ones(count) if design.weights is None else self._means(design.weights)
        weights, columns = weights / weights.max(), []
        for covariate in design.covariates:
            parts: Any = [covariate]
            if isinstance(covariate, Labels):
                parts = (covariate.codes == level for level in range(1, covariate.n_levels))
            for part in parts:
                means = self._means((part - float(part[0])) / (np.ptp(part + 0.0) or 1))
                if np.ptp(means) > _NEGLIGIBLE:
                    centred = weights * (means - np.average(means, weights=weights))
                    columns.append(centred / np.linalg.norm(centred))
        return np.reshape(columns, (len(columns), count))

    def split(self, values: Floats) -> tuple[Floats, Floats]:
        """One feature of the rows as what is left, and what is fitted.

        The slopes are not fitted again in each resample. In their place each residual grows to what
        it would be had they been fitted without it, as for HC3 (MacKinnon and White, 1985),
        and by what their error adds.
        """
        sums: Array = np.bincount(self.assigned.codes, values) if self.assigned else values
        grown = sums - self._sample_means(sums)
        slopes = self.within @ grown
        grown -= np.dot(slopes, self.within)
        grown *= self.growth
        grown -= self._sample_means(grown)
        fitted, left = self._spread(np.dot(slopes, self.overall)), self._spread(grown)
        left += values
        left -= fitted
        return left, fitted


class _AdjustedFormula(Formula):
    """A formula whose matrix ends with one more block: the fitted part of each feature."""

    shares: Floats  # each sample's, of all that was assigned

    @property
    def _fitted_block(self) -> int:
        return len(self.contrasts.samples) if self.side_by_side else 1

    def rows_of_tree(self, tree: Node) -> Ints:
        """The rows of one expression's features, in the first block."""
        return np.r_[tuple(self.rows(0, feature) for feature in self.layout.features(tree))]

    def _blocks(self) -> tuple[tuple[int, ...], ...]:
        return tuple((*blocks, self._fitted_block) for blocks in super()._blocks())

    def _sum(self, totals: Totals, sample: int, with_gradient: bool, *feature: Any) -> Value:
        left = super()._sum(totals, sample, with_gradient, *feature)
        if not (feature or self.counts_rows):
            return left
        rows, share = self.layout.in_block(self._fitted_block, feature), self.shares[sample]
        pools = range(len(totals.sums) if with_gradient else 0)
        gradient = left.gradient | {(pool, rows.start): share for pool in pools}
        return Value(left.rest + share * totals.sums[:, rows].sum(axis=0), left.offset, gradient)


class Adjusted(Compiled):
    """Compiled expressions of sums, adjusted for the covariates of the observations."""

    def __init__(self, plain: Compiled, observations: Observations, units: Units) -> None:
        vars(self).update(vars(plain))
        regression, by = Regression(observations.design), observations.design.by
        assert by is not None
        # One scale serves all the samples, since they share a slope.
        arguments, old = evaluate_rows(observations).arguments, plain.formula
        layout = {"side_by_side": old.side_by_side, "units_are_rows": units.are_rows}
        formula = _AdjustedFormula(old.trees, [arguments], old.contrasts, **layout)
        formula.shares = regression.samples.sizes / regression.count
        n_blocks = by.n_levels if old.side_by_side else 1
        blocks = np.zeros((n_blocks + 1, formula.width, units.count))
        places = of_row = units.of_rows(np.arange(observations.design.n_rows))
        if old.side_by_side:  # counted from the start of a feature's row in the first block
            places = of_row + blocks[0].size * by.codes.astype(np.int64)
        spreads = np.zeros((2, formula.width))  # of each feature, and of what is left of it
        for rows, features in formula.row_features(0, arguments):
            for row, feature in enumerate(features, rows.start):
                left, fitted = regression.split(feature)
                spreads[:, row] = np.ptp(feature), np.ptp(left)
                np.add.at(blocks.ravel()[row * units.count :], places, left)
                np.add.at(blocks[-1, row], of_row, fitted)
        for statistic, tree in zip(observations.statistics, old.trees, strict=True):
            before, after = spreads[:, formula.rows_of_tree(tree)].max(axis=1)
            if after < _NEGLIGIBLE * before:  # only rounding would be left to compare
                raise InputError(
                    f"The {_COVARIATES} predict {shown(statistic.label)} exactly, so nothing is "
                    "left to compare. Give only columns from before the samples were treated."
                )
        self.formula, self.features = formula, blocks.reshape(-1, units.count)
        self._freedom = regression.freedom
        if not regression.rank:
            self.notes += (f"The {_COVARIATES} do not vary, so they change nothing.",)

    def traits(self, output: int) -> Traits:
        # A closed form knows nothing of the adjustment, and stays only as the last resort.
        traits = super().traits(output)
        freedom, members = min(traits.most_freedom, self._freedom), self.formula.contrasts.members
        name, which = divmod(output, len(members))
        hits, trials = self._traits.tallies[list(members[which]), :2, name].T
        if (n_rare := np.minimum(hits, trials - hits).min()) >= 0:  # NaN if it is no share
            # A share's variance goes with its count k of the rarer outcome, which is as unsure as
            # a chi-square on 2k degrees of freedom. The cell "180 + 20 rows, share" needs this.
            freedom = min(freedom, 2 * max(float(n_rare), 1))
        return replace(traits, independent=False, most_freedom=freedom)
