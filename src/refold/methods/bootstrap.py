"""How sure is this number?"""

from functools import partial
from typing import Any

from refold.data.containers import is_partitioned
from refold.data.types import ColumnLike
from refold.engine.streams import Seed, resolve_seed
from refold.methods.estimation.combined import Joined, TwoWay
from refold.methods.estimation.estimates import (
    BootstrapResult,
    Source,
    bootstrap_result,
    check_interval,
    check_size,
)
from refold.methods.estimation.resampled import Resampled
from refold.methods.estimation.sampled import Sampled, described_runs, notes_of, sampled
from refold.schemes.blocks import Blocks
from refold.schemes.bootstrap import bootstrap_scheme
from refold.schemes.scheme import Scheme
from refold.statistics.missing import notes_by_name
from refold.statistics.request import requests_in


def bootstrap(
    data: Any,
    statistic: Any = "mean",
    *,
    by: ColumnLike = None,
    contrast: str = "difference",
    baseline: Any = None,
    paired: bool | None = None,
    groups: ColumnLike = None,
    strata: ColumnLike = None,
    time: ColumnLike = None,
    block: int | str | Blocks | None = None,
    n_resamples: int = 9999,
    confidence_level: float = 0.95,
    method: str = "auto",
    nan_policy: str = "raise",
    rng: Seed = None,
    n_jobs: int | None = None,
) -> BootstrapResult:
    """The standard error, bias and confidence interval of a statistic.

    Parameters
    ----------
    data
        A list, array, series or frame, or a tuple of samples.
    statistic
        An expression such as "mean(clicks) / mean(views)", a function, or a list or dict of them.
    by, contrast, baseline
        Compare each sample with the baseline (by default the first), by "difference", "ratio" or
        "relative" change.
    paired
        Whether the samples of a tuple share their rows. Needed if their lengths are equal.
    groups, strata
        Draw whole groups; draw within strata.
    time, block
        Draw blocks of a series: a length, "auto" or `Blocks`. `time` alone implies "auto".
    method
        "auto", or the textbook's "percentile", "basic", "normal", "bca" or "studentized".
    nan_policy
        "raise", or "omit" to drop rows with missing values.
    """
    in_blocks = block is not None or (time is not None and groups is None)
    kind = "partitions" if is_partitioned(data) else "blocks" if in_blocks else "independent"
    check_interval(confidence_level, method, kind)
    check_size(n_resamples, 1)
    seed = resolve_seed(rng)
    result = partial(
        bootstrap_result, confidence_level=confidence_level, method=method, scheme=kind, seed=seed
    )
    if kind == "partitions":
        from refold.methods.estimation.partitioned import partitioned, refuse

        in_memory_only = {"strata": strata, "time": time, "block": block, "paired": paired}
        for name, value in in_memory_only.items():
            if value is not None:
                refuse(name)
        parts = partitioned(
            data,
            requests_in(statistic),
            by=by,
            groups=groups,
            contrast=contrast,
            baseline=baseline,
            n_resamples=int(n_resamples),
            nan_policy=nan_policy,
            seed=seed,
        )
        return result(
            Joined(parts) if len(parts) > 1 else parts[0],
            drawn_from=described_runs([[Scheme(own.units)] for own in parts]),
            notes=notes_by_name([own.names for own in parts], [own.notes for own in parts]),
            subject=parts[0].subject,
        )
    runs = sampled(
        data,
        statistic,
        contrast=contrast,
        baseline=baseline,
        paired=paired,
        nan_policy=nan_policy,
        seed=seed,
        n_jobs=n_jobs,
        blocks=block is not None,
        by=by,
        groups=groups,
        strata=strata,
        time=time,
    )
    check_size(n_resamples, sum(len(run[0].measured.names) for run in runs))

    def resampled(start: Sampled) -> Resampled:
        measured = start.measured
        scheme = bootstrap_scheme(start.design, measured.units, seed, block, measured.series)
        studentizes = method == "studentized" or (method == "auto" and not measured.in_order)
        return Resampled(measured, scheme, int(n_resamples), errors=studentizes)

    drawn = [list(map(resampled, run)) for run in runs]
    sources: list[Source] = [TwoWay(*own) if len(own) > 1 else own[0] for own in drawn]
    return result(
        Joined(sources) if len(sources) > 1 else sources[0],
        drawn_from=described_runs([[own.scheme for own in run] for run in drawn]),
        notes=notes_of(runs),
        subject=runs[0][0].subject,
    )
