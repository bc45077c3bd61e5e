"""Counting the arrangements that are as extreme as the data, and the result that follows."""

from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from refold.data.errors import listed
from refold.data.types import Floats, Ints
from refold.inference.interval import Interval
from refold.inference.pvalues import Tail, pvalue, pvalue_interval, step_down
from refold.procedures.permutation.contract import Test
from refold.results.permutation import PermutationResult
from refold.results.result import one_or_many
from refold.statistics.many_means import OUTPUTS_AT_ONCE, ByOutputs
from refold.statistics.many_units.split import FEWEST_UNITS
from refold.statistics.statistic import BoundStatistic


def count_test(
    test: Test, tails: list[Tail], n_jobs: int | None, floor: Any = 0.0, max_t: bool = False
) -> PermutationResult:
    """Run a test in one tail or, given two, double the smaller.

    No p-value is less than `floor`. With `max_t`, the result has step-down adjusted p-values too.
    """
    scheme, statistic, observed = test.scheme, test.statistic, tails[0].observed
    is_large = scheme.units.count >= FEWEST_UNITS  # a copy of the scheme loses what it has cached
    bound = statistic.bind(replace(scheme, n_wanted=scheme.count) if is_large else scheme)
    counts, null = _count(bound, tails, scheme.count, n_jobs, test.stop_after)
    extreme, n_tried, notes = counts[:, 0].min(axis=0), len(null), list(test.notes)

    pvalues = pvalue(extreme, n_tried, scheme.exact)
    if n_tried < scheme.count:
        # Stopping at the h-th extreme one, at draw L, gives p = h / L (Besag and Clifford, 1991).
        pvalues = extreme / n_tried
        notes.append(f"Stopped early, when {extreme[0]} of {n_tried:,} shuffles had done as well.")
    limits = pvalue_interval(extreme, n_tried, scheme.exact)
    pvalues, low, high = np.minimum(len(tails) * np.array([pvalues, *limits]), 1.0)
    if (floor > high).any():
        notes.append(
            "Shuffles can understate this p-value, so the larger one from the t or F table is "
            "given."
        )
    pvalues, low, high = np.maximum([pvalues, low, high], floor)
    if undefined := [test.names[output] for output in np.flatnonzero(np.isnan(observed)).tolist()]:
        notes.append(f"Undefined on the data, so given p = 1: {listed(undefined)}.")
    if n_undefined := np.isnan(null).sum():
        notes.append(f"Undefined in {n_undefined:,} arrangements, which count as extreme.")

    adjusted = None
    if max_t:  # no output does better than a more extreme one (Westfall and Young, 1993)
        of_maxima = pvalue(counts[0, 1], n_tried, scheme.exact)
        adjusted = one_or_many(step_down(np.maximum(of_maxima, pvalues), tails[0].order[::-1]))
    smallest = 1 / (scheme.count + 1)
    if scheme.exact:
        smallest = min(tail.smallest_pvalue(null) for tail in tails)
    return PermutationResult(
        names=test.names,
        estimate=one_or_many(statistic.estimate),
        statistic=one_or_many(test.reported),
        pvalue=one_or_many(pvalues),
        pvalue_adjusted=adjusted,
        pvalue_interval=Interval(one_or_many(low), one_or_many(high)),
        min_pvalue=min(len(tails) * smallest, 1.0),
        null_distribution=statistic.to_reported(null),
        exact=scheme.exact,
        n_resamples=n_tried,
        alternative="doubled" if len(tails) == 2 else tails[0].side,
        hypothesis=f"{test.subject} {test.claim}",
        seed=scheme.stream.seed,
        path=bound.path,
        notes=tuple(notes),
        _kind=statistic.kind,
        _shared_name=test.shared_name,
        _arrangements=test.arrangements or scheme.description,
    )


def _count(
    bound: BoundStatistic, tails: list[Tail], count: int, n_jobs: int | None, stop_after: int | None
) -> tuple[Ints, Floats]:
    """Each tail's counts (see `Tail.count`), and the null distribution.

    Of several outputs, only the most extreme value in each arrangement is kept.
    """
    counts, kept = np.zeros((len(tails), 2, len(tails[0].order)), np.int64), []
    chunks = bound.map_chunks(partial(_count_chunk, bound, tails), count, n_jobs)
    with closing(chunks):
        for chunk_counts, null in chunks:
            counts += chunk_counts
            kept.append(null)
            if stop_after is not None and counts[0, 0, 0] >= stop_after:
                # Cut at the very arrangement, so that the result does not depend on the chunks.
                null = np.concatenate(kept)
                last = np.flatnonzero(tails[0].is_reached_by(null))[stop_after - 1]
                return np.minimum(counts, stop_after), null[: last + 1]
    return counts, np.concatenate(kept)


def _count_chunk(bound: BoundStatistic, tails: list[Tail], chunk: range) -> tuple[Ints, Floats]:
    if isinstance(bound, ByOutputs):
        values_of, at_once = bound.prepare(chunk), bound.at_once
    else:
        values_of, at_once = bound.evaluate(chunk).values.__getitem__, OUTPUTS_AT_ONCE
    order = tails[0].order  # it matters only to max-T, which has a single tail
    counts = np.zeros((len(tails), 2, len(order)), np.int64)
    maxima = np.full((len(tails), len(chunk)), -np.inf)
    for outputs in np.split(order, range(at_once, len(order), at_once)):
        null = values_of(outputs)
        for tail, tail_counts, tail_maxima in zip(tails, counts, maxima, strict=True):
            tail.count(null, outputs, tail_counts, tail_maxima)
    return counts, null[0] if len(order) == 1 else maxima.max(axis=0)
