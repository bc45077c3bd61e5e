"""As many terms as rows, or more: work with the rows' inner products."""

from functools import partial

import numpy as np

from refold.data.types import Floats, Ints
from refold.engine.run import run
from refold.models.least_squares import centre
from refold.shortcuts.common import Memo
from refold.shortcuts.contract import Declined, Job
from refold.shortcuts.linear.families import Family
from refold.shortcuts.linear.inverse import Inverse, invert


class Wide:
    name = "inner products of rows"

    def __init__(self, job: Job, families: list[Family]) -> None:
        self.job, self.families, self.terms = job, families, families[0].terms
        size, weights = job.splits.n_rows, job.data.design.weights
        self.weights = np.ones(size) if weights is None else weights
        # Then the inverse on all rows serves every split.
        self._is_fixed = job.splits.training is None and bool(self.weights.all())
        self._is_fixed &= not any(family.recipe.adapts for family in families)
        self.whole: list[Inverse] = []  # for each family, on all rows
        self._folds = Memo(8 * len(job.splits) * len(families) * size**2)

    def fill(self, targets: Floats, out: Floats) -> None:
        """Write held-out predictions for `targets`, which is (rows, targets)."""
        if any(family.recipe.recentres for family in self.families):
            raise Declined("there are more polynomial terms than rows, centred in each fold")
        splits = self.job.splits
        if self._is_fixed:
            self._settle()
            sides = targets * np.sqrt(self.weights)[:, np.newaxis]
            duals = [inverse.solve(sides) for inverse in self.whole]
            task = partial(self._from_whole, targets, duals)
            work = 16 * int(splits.sizes.max()) * (splits.n_rows + out[..., 0].size)
        else:
            task, work = partial(self._from_folds, targets), 24 * self.terms.values.size
        for chunk in run(task, len(splits), compiled=True, n_jobs=self.job.n_jobs, item_bytes=work):
            for split, members, predictions in chunk:
                out[:, members, splits.span(split)] = predictions

    def gcv_residuals(self, target: Floats) -> Floats:
        """Alpha cancels between residuals and n - df, so 0 gives the limit of ridge."""
        if not self.weights.all():
            raise Declined("some weights are 0, and there are more terms than rows")
        self._settle()
        out, roots = np.empty((len(self.job.candidates), len(target))), np.sqrt(self.weights)
        for family, inverse in zip(self.families, self.whole, strict=True):
            trace = inverse.gains @ np.square(inverse.axes).sum(axis=0)
            duals = inverse.solve((target * roots)[:, np.newaxis])[0]
            out[family.members] = duals / roots * len(target) / trace[:, np.newaxis]
        return out

    def _settle(self) -> None:
        rows = np.arange(len(self.weights))
        self.whole = self.whole or [inverse for inverse, _ in self._invert(rows, rows[:0])]

    def _from_whole(
        self, targets: Floats, duals: list[Floats], chunk: range
    ) -> list[tuple[int, Ints, Floats]]:
        """With M the inverse on all rows, the held-out residuals of S are M_SS⁻¹ (M y)_S."""
        found = []
        for split in chunk:
            rows = self.job.splits.test(split)
            for family, inverse, dual in zip(self.families, self.whole, duals, strict=True):
                blocks = inverse.blocks(inverse.axes[np.newaxis, rows])[:, 0]
                solved = np.linalg.solve(blocks, dual[..., rows].transpose(1, 2, 0))
                residuals = solved.transpose(2, 0, 1) / np.sqrt(self.weights[rows])
                found.append((split, family.members, targets[rows].T[:, np.newaxis] - residuals))
        return found

    def _from_folds(self, targets: Floats, chunk: range) -> list[tuple[int, Ints, Floats]]:
        found = []
        for split in chunk:
            train, test = self.job.splits.train(split), self.job.splits.test(split)
            weights = self.weights[train]
            means = weights @ targets[train] / weights.sum()
            sides = (targets[train] - means) * np.sqrt(weights)[:, np.newaxis]
            inverses = self._folds.get(split, self._invert, train, test)
            for family, (inverse, cross) in zip(self.families, inverses, strict=True):
                predictions = inverse.solve(sides) @ cross + means[:, np.newaxis, np.newaxis]
                found.append((split, family.members, predictions))
        return found

    def _invert(self, train: Ints, test: Ints) -> list[tuple[Inverse, Floats]]:
        """Each family's inverse on the training rows, and their inner products with the test's."""
        kernels, found = {}, []
        constant = np.sqrt(self.weights[train] / self.weights[train].sum())
        for family in self.families:
            if family.recipe not in kernels:
                kernels[family.recipe] = self._kernels(family, train, test)
            kernel, cross = kernels[family.recipe]
            # Centring emptied the constant's axis: fill it to invert, and then take it out.
            level = kernel.diagonal().mean()
            filled = kernel + np.outer(constant, constant * level)
            filled[np.diag_indices_from(filled)] += level * (constant == 0)
            inverse = invert(filled, np.ones(len(train)), family.alphas, filled.diagonal())
            axes = inverse.axes - np.outer(constant, constant @ inverse.axes)
            inverse = Inverse(axes, inverse.gains, inverse.slack)
            if family.recipe.tolerance:
                bound = kernel.trace() * np.square(axes).sum()
                inverse = inverse.limited(0.5 / max(family.recipe.tolerance, 1e-10) ** 2 / bound)
            found.append((inverse, cross))
        return found

    def _kernels(self, family: Family, train: Ints, test: Ints) -> tuple[Floats, Floats]:
        recipe, weights = family.recipe, self.weights[train]
        values, factors = self.terms.values, self.terms.units[family.used[1:]]
        if len(family.used) < self.terms.width:
            values = values.take(family.used[1:] - 1, axis=1)
        rows, shares = values[train], weights / weights.sum()
        held_out = values[test] - centre(rows, shares)
        if recipe.scaling != "none":
            spread = rows
            if recipe.products != "own" and self.job.data.design.weights is not None:
                spread, shares = rows - rows.mean(axis=0), np.full(len(rows), 1 / len(rows))
            deviations = np.sqrt(np.einsum("i,ij,ij->j", shares, spread, spread))
            factors = 1 / np.where(deviations > 0, deviations, 1)
            if recipe.scaling == "columns":
                monomials = self.terms.monomials[1 : len(family.used)]
                factors = np.array([factors[list(monomial)].prod() for monomial in monomials])
        if (factors != 1).any():
            rows *= factors
        roots = np.sqrt(weights)[:, np.newaxis]
        return roots * (rows @ rows.T) * roots.T, roots * (rows @ (held_out * factors).T)
