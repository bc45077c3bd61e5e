"""Standard error and bias from leaving out one unit at a time."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from refold.data.errors import InputError, fraction, shown
from refold.data.limits import STORED_VALUES
from refold.data.types import ColumnLike
from refold.engine.streams import Seed, resolve_seed
from refold.inference.automatic import student
from refold.inference.direct import UNBOUNDED, direct_limits
from refold.methods.estimation.estimates import Estimates, as_interval, grouped_notes
from refold.methods.estimation.sampled import described, sampled
from refold.methods.result import one_or_many
from refold.schemes.scheme import Scheme

_MOST_PASSES = 10_000  # over the data, for a statistic that is not of sums
_BINS = 1000


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class JackknifeResult(Estimates):
    """`replicates[j]` is the statistic without row, or group, j. The interval is Student's."""

    acceleration: Any


def jackknife(
    data: Any,
    statistic: Any = "mean",
    *,
    by: ColumnLike = None,
    contrast: str = "difference",
    baseline: Any = None,
    paired: bool | None = None,
    groups: ColumnLike = None,
    strata: ColumnLike = None,
    confidence_level: float = 0.95,
    nan_policy: str = "raise",
    rng: Seed = None,
    n_jobs: int | None = None,
) -> JackknifeResult:
    """The jackknife's standard error and bias. The arguments are those of `bootstrap`.

    Statistics of sums take time linear in the rows. Any other, on more than 10,000 rows or groups,
    leaves out each of 1,000 random bins instead.
    """
    tail, seed = (1 - fraction("confidence_level", confidence_level)) / 2, resolve_seed(rng)
    start = sampled(
        data,
        statistic,
        contrast=contrast,
        baseline=baseline,
        paired=paired,
        nan_policy=nan_policy,
        seed=seed,
        n_jobs=n_jobs,
        by=by,
        groups=groups,
        strata=strata,
    )
    measured, units, notes = start.measured, start.measured.units, dict[str, list[int]]()
    most = STORED_VALUES // len(measured.names) if measured.statistic.smooth else _MOST_PASSES
    values, influences, path = measured.leave_out(most if units.count <= most else _BINS)
    if not np.isfinite(values).all():
        raise InputError(
            f"The statistic {shown(measured.names[np.isfinite(values).all(axis=1).argmin()])} is "
            f"undefined once one of the {units.noun} is left out. Get more data."
        )
    rows, limits = [], []
    for output, own in enumerate(influences):
        estimate, offset = measured.observed.values[output, 0], measured.observed.offsets[output]
        rows.append((estimate + offset, own.standard_error, own.bias(estimate), own.acceleration))
        arm = student(own.degrees_of_freedom(units.cell_sizes), tail) * own.standard_error
        nature = measured.statistic.nature(output)
        if nature.quantiles:
            note = "The jackknife's standard error is not valid for quantiles. Use the bootstrap."
            notes.setdefault(note, []).append(output)
            limits.append(
                (nature.independent and nature.direct and direct_limits(nature, tail)) or UNBOUNDED
            )
        else:
            limits.append((estimate - arm + offset, estimate + arm + offset))
    binned = values.shape[1] < units.count
    if not binned and units.noun == "rows" and units.of_row is not None:
        values = values[:, units.of_row]
    if binned:
        note = f"Left out {values.shape[1]:,} random bins of {units.noun}, to bound the time."
        notes[note] = list(range(len(values)))
    estimate, error, bias, acceleration = map(one_or_many, np.array(rows).T)
    return JackknifeResult(
        names=measured.names,
        estimate=estimate,
        standard_error=error,
        bias=bias,
        acceleration=acceleration,
        confidence_interval=as_interval(limits),
        confidence_level=float(confidence_level),
        n_undefined=one_or_many(np.zeros(len(values), int)),
        replicates=one_or_many(values.T + measured.observed.offsets),
        seed=seed,
        path=path,
        notes=(*start.notes, *grouped_notes(measured.names, notes)),
        _subject=start.subject,
        _title=f"Jackknife of {described(Scheme(units))}",
    )
