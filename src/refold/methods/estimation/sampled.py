"""From a user's data and statistic to what the bootstrap and the jackknife both start from."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from refold.data.design import Design
from refold.data.errors import InputError
from refold.data.types import ColumnLike
from refold.engine.run import check_n_jobs
from refold.methods.estimation.estimates import check_defined
from refold.methods.estimation.resampled import Measured
from refold.schemes.blocks import BlockScheme
from refold.schemes.scheme import Scheme
from refold.schemes.units import Units, design_units
from refold.statistics.observations import is_samples, observe
from refold.statistics.request import as_table, build, columns_used, requests_in

_MOST_ALONE = 0.05  # the share of units that may have a stratum to themselves


@dataclass(frozen=True)
class Sampled:
    measured: Measured
    design: Design
    notes: tuple[str, ...]
    subject: str


def sampled(
    data: Any,
    statistic: Any,
    *,
    contrast: str,
    baseline: Any,
    paired: bool | None,
    nan_policy: str,
    seed: int,
    n_jobs: int | None,
    blocks: bool = False,
    **roles: ColumnLike,
) -> Sampled:
    check_n_jobs(n_jobs)
    requests = requests_in(statistic)
    if is_samples(data):
        _check_pairing(data, paired)
        data = as_table(data, requests) if paired else data
    elif paired and roles["by"] is not None and roles["groups"] is None:
        raise InputError("paired=True with by needs to know the pairs. Name them with groups.")
    observations = observe(
        data, columns_used(requests), paired=paired, nan_policy=nan_policy, **roles
    )
    design, comparison = observations.design, observations.comparison(contrast, baseline)
    if observations.from_tuple and any(callable(request.what) for request in requests):
        comparison = observations.for_function(comparison, len(requests))
    units = design_units(design)
    notes = check_units(units, design)
    built = build(requests, observations, Scheme(units), comparison)
    in_order = blocks or units.noun == "times"
    measured = Measured(built, units, comparison.labels(built.names), seed, n_jobs, in_order)
    check_defined(measured.names, measured.observed)
    return Sampled(
        measured,
        design,
        (*observations.notes, *built.notes, *notes),
        comparison.subject(built.names),
    )


def _check_pairing(data: tuple[Any, ...], paired: bool | None) -> None:
    lengths = {
        np.shape(part)[:1] if hasattr(part, "shape") else (len(part),)
        for part in data
        if hasattr(part, "__len__")
    }
    if paired is None and len(lengths) == 1:
        raise InputError(
            "The samples have equal lengths, so they may be paired. Say paired=True if row i of "
            "each belongs to the same subject, or paired=False if they are independent."
        )


def check_units(units: Units, design: Design) -> tuple[str, ...]:
    """A unit alone in its cell is in every resample, so its variation goes unseen."""
    one = units.noun[:-1]
    smallest = units.sample_sizes.min()
    if design.by is not None and len(units.sample_sizes) == 1 and units.of_row is not None:
        pairs = design.by.crossed(design.groups or design.time).levels
        smallest = np.bincount(pairs // units.count).min()
    if smallest < 2:
        where = "A sample of by" if design.by is not None else "The data"
        raise InputError(
            f"{where} has only one {one}, which shows no variation. Give at least two."
        )
    alone = np.bincount(units.sample_of_cell, units.cell_sizes == 1)
    if (alone > _MOST_ALONE * units.sample_sizes).any():
        raise InputError(
            f"{alone.sum():,.0f} of the strata have only one {one}, so their variation cannot be "
            "measured. Merge small strata, or leave strata out."
        )
    if alone.any():
        return (f"{alone.sum():,.0f} of the strata have only one {one}, and add no variation.",)
    if design.strata is not None and len(units.cell_sizes) < design.strata.n_levels:
        return ("The strata share their times, so each time is drawn for all of them at once.",)
    return ()


def described(scheme: Scheme) -> str:
    units = scheme.units
    cells, samples = len(units.cell_sizes), len(units.sample_sizes)
    text = f"{units.count:,} {units.noun}" + f" within {cells:,} strata" * (cells > samples)
    if isinstance(scheme, BlockScheme):
        text += f" in {scheme.kind} blocks of {scheme.length:,}"
    return text
