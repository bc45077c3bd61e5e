"""The elastic net where more terms are active than there are rows, solved for its residuals.

With a ridge penalty, the coefficients are soft(terms @ residuals, l1) / l2. The residuals minimise
a convex function that is quadratic wherever the same terms are active. So each Newton step solves
one equation for each row, however many terms there are, and the last step is exact.
"""

from collections.abc import Iterator

import numpy as np
from scipy.linalg.lapack import dposv

from refold.data.types import Floats

_MOST_STEPS, _MOST_HALVINGS = 100, 40


def dual_path(
    terms: Floats, target: Floats, l1s: Floats, l2s: Floats, start: Floats, positive: bool
) -> Iterator[Floats]:
    """Yield the coefficients at each pair of penalties, and stop if one cannot be solved."""

    def excess(pulls: Floats, l1: float) -> Floats:
        return pulls - pulls.clip(-np.inf if positive else -l1, l1)

    def objective(residuals: Floats, pulls: Floats, l1: float, l2: float) -> float:
        beyond = excess(pulls, l1)
        return float(residuals @ (residuals / 2 - target) + beyond @ beyond / (2 * l2))

    residuals = target - start @ terms
    pulls, signs, last_l1 = terms @ residuals, np.zeros(len(terms)), l1s[0]
    # The active terms' sums of outer products, and of their signed values.
    products, signed = np.zeros((len(target), len(target))), np.zeros(len(target))
    for l1, l2 in zip(l1s.tolist(), l2s.tolist(), strict=True):
        if last_l1:  # this starts from the terms that were active before
            residuals, pulls, last_l1 = residuals * (l1 / last_l1), pulls * (l1 / last_l1), l1
        for _ in range(_MOST_STEPS):
            wanted = np.sign(excess(pulls, l1))
            changed = np.flatnonzero(wanted != signs)
            rows, before, signs = terms[changed], signs[changed], wanted
            products += (rows.T * (abs(signs[changed]) - abs(before))) @ rows
            signed += (signs[changed] - before) @ rows
            system = products.copy()
            system.flat[:: len(target) + 1] += l2
            _, proposed, has_failed = dposv(system.T, l2 * target + l1 * signed, overwrite_a=True)
            if has_failed:
                return
            new_pulls = terms @ proposed
            if np.array_equal(np.sign(excess(new_pulls, l1)), signs):
                residuals, pulls = proposed, new_pulls
                break
            now = objective(residuals, pulls, l1, l2)
            for _ in range(_MOST_HALVINGS):
                if objective(proposed, new_pulls, l1, l2) < now:
                    break
                proposed, new_pulls = (proposed + residuals) / 2, (new_pulls + pulls) / 2
            residuals, pulls = proposed, new_pulls
        else:
            return
        yield excess(pulls, l1) / l2
