"""Standard error and bias from leaving out one unit at a time."""

from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from refold.data.errors import InputError, fraction, shown
from refold.data.limits import STORED_VALUES
from refold.data.types import ColumnLike
from refold.engine.streams import Seed, Stream, resolve_seed
from refold.inference.direct import direct_limits
from refold.inference.influence import Influence
from refold.inference.interval import student
from refold.methods.estimation.estimates import Estimates, as_interval
from refold.methods.estimation.resampled import Measured
from refold.methods.estimation.sampled import described, sampled
from refold.methods.result import one_or_many
from refold.schemes.bootstrap import Independent
from refold.schemes.scheme import Scheme

_MOST_PASSES = 10_000  # over the data, for a statistic that is not of sums
_BINS = 1000


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class JackknifeResult(Estimates):
    """`replicates[j]` is the statistic without row, or group, j. The interval is Student's, or
    for a share Wilson's.
    """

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
    measured, units, notes = start.measured, start.measured.units, start.notes
    natures = [measured.statistic.nature(output) for output in range(len(measured.names))]
    for name, nature in zip(measured.names, natures, strict=True):
        if nature.quantiles:
            _refuse_rough(name)
    most = STORED_VALUES // len(measured.names) if measured.statistic.smooth else _MOST_PASSES
    values, influences, path = measured.leave_out(most if units.count <= most else _BINS)
    if not np.isfinite(values).all():
        raise InputError(
            f"The statistic {shown(measured.names[np.isfinite(values).all(axis=1).argmin()])} is "
            f"undefined once one of the {units.noun} is left out. Get more data."
        )
    _check_smooth(measured, influences)
    rows, limits = [], []
    for output, (own, nature) in enumerate(zip(influences, natures, strict=True)):
        estimate, offset = measured.observed.values[output, 0], measured.observed.offsets[output]
        rows.append((estimate + offset, own.standard_error, own.bias(estimate), own.acceleration))
        arm = student(own.degrees_of_freedom(units.cell_sizes), tail) * own.standard_error
        found = None
        if nature.direct and nature.direct[0].sufficient and (nature.independent or own.is_flat):
            found = direct_limits(nature, tail)
        limits.append(
            np.clip(found or (estimate - arm + offset, estimate + arm + offset), *nature.bounds)
        )
    binned = values.shape[1] < units.count
    if not binned and units.noun == "rows" and units.of_row is not None:
        values = values[:, units.of_row]
    if binned:
        notes += (f"Left out {values.shape[1]:,} random bins of {units.noun}, to bound the time.",)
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
        notes=notes,
        _subject=start.subject,
        _title=f"Jackknife of {described(Scheme(units))}",
    )


def _refuse_rough(name: str) -> NoReturn:
    raise InputError(
        f"The jackknife cannot measure the error of {shown(name)}: like any median or quantile, it "
        "hardly moves when one row is left out. Use the bootstrap."
    )


def _check_smooth(measured: Measured, influences: list[Influence]) -> None:
    """A function that takes few values may be a share or a quantile. A small bootstrap tells."""
    if measured.statistic.smooth or measured.units.count < 10:
        return
    few = [output for output, own in enumerate(influences) if len(np.unique(own.left_out)) <= 4]
    if few:
        scheme = Independent(measured.units, Stream(0, "check"))
        drawn = measured.statistic.bind(scheme).collect(400, measured.n_jobs).values
        for output in few:
            spread, error = np.nanstd(drawn[output]), influences[output].standard_error
            if abs(error - spread) > 0.25 * spread + 1e-12 * abs(drawn[output, 0]):
                _refuse_rough(measured.names[output])
