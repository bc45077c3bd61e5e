"""Whether a likelihood has no maximum, and which way its coefficients then run off.

Each row gives a constraint z·w >= 0 on a step w of the coefficients, which holds if the step makes
the row's outcome no less likely. The step *helps* the row if z·w > 0. The data separate if some
step meets every constraint and helps at least one row (Albert and Anderson, 1984). That is a
question of geometry alone, so no solver's tolerance enters.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import nnls

from refold.data.types import Floats
from refold.models.coefficients.whitened import SINGULAR, UNSEEN

_FLAT = 1e-9  # the cosine below which a row counts as lying on the boundary
_MOST_FREE = 50  # directions; past these, few coefficients have a sign, and finding out is slow


@dataclass(frozen=True, eq=False)
class Separation:
    """The steps of the coefficients along which a likelihood rises without end."""

    step: Floats  # helps every row that any step can help, each by at least 1
    free: Floats  # an orthonormal basis, in rows, of the steps that the other rows do not see
    cone: Floats  # the constraints of the rows that are helped, in that basis

    def sign(self, direction: Floats) -> float:
        """Which way a combination of coefficients runs off as the likelihood rises.

        It is 0 if it stays finite, ±1 if it must go to ±infinity, and NaN if the likelihood is as
        high at any value of it.
        """
        part = self.free @ direction
        size = np.linalg.norm(part)
        if size <= UNSEEN * np.linalg.norm(direction):
            return 0.0
        sign = float(np.sign(self.step @ direction))
        if not sign or len(self.free) > _MOST_FREE:
            return np.nan
        # By Farkas's lemma, every step moves it this way only if it is a sum of constraints.
        is_forced = np.linalg.norm(_beyond_cone(self.cone, sign * part / size)) < UNSEEN
        return sign if is_forced else np.nan


def separation(constraints: Floats) -> Separation | None:
    """How the data separate, or None if the likelihood has a maximum. Each z is a row."""
    lengths = np.sqrt(np.einsum("ij,ij->i", constraints, constraints))
    rows = constraints[lengths > 0] / lengths[lengths > 0, np.newaxis]
    helped, step = np.zeros(len(rows), bool), np.zeros(rows.shape[1])
    while not helped.all():
        rest = rows[~helped] if helped.any() else rows
        # If no positive weights make the constraints cancel, the remainder is a step that helps.
        found = -_beyond_cone(rest, -rest.sum(axis=0))
        size = np.linalg.norm(found)
        if size < 1e-7:
            break
        found = found / size
        gains = rows @ found
        newly = ~helped & (gains > 100 * _FLAT)
        if not newly.any():
            break
        # Enough of the earlier step makes up for any harm to the rows that it helped.
        step = found + step * (1 + 2 * (-gains[helped] / (rows[helped] @ step)).max(initial=0))
        helped |= newly
    if not helped.any():
        return None
    sizes, axes = np.linalg.eigh(rows[~helped].T @ rows[~helped])
    free = axes[:, sizes < SINGULAR].T
    step = free.T @ (free @ step)
    least = (constraints[lengths > 0][helped] @ step).min()
    if not least > 0:
        return None  # the step was rounding error
    return Separation(step / least, free, rows[helped] @ free.T)


def _beyond_cone(rows: Floats, target: Floats) -> Floats:
    """The target less the nearest sum of rows with weights of 0 or more.

    Only a few rows matter, so those that would help most are brought in a batch at a time.
    """
    active, left, width = np.empty(0, np.int64), target, len(target)
    noise = 1e-14 * np.linalg.norm(target)
    while (size := np.linalg.norm(left)) > 100 * noise:
        gains = rows @ left
        gains[active] = 0
        useful = np.flatnonzero(gains > max(_FLAT * size, noise))
        if not len(useful):
            break
        if len(useful) > 2 * width:
            useful = useful[np.argpartition(gains[useful], -2 * width)[-2 * width :]]
        active = np.append(active, useful)
        # A trace of ridge keeps huge weights from turning rounding errors into a direction.
        system = np.vstack([rows[active].T, 1e-10 * np.eye(len(active))])
        weights, _ = nnls(
            system, np.append(target, np.zeros(len(active))), maxiter=50 * len(active)
        )
        before, left, active = left, target - weights @ rows[active], active[weights > 0]
        if not np.linalg.norm(left) < size:
            return before
    return left
