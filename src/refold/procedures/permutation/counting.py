"""From a test to its p-values: choosing the tail, and counting the arrangements that reach it."""

from dataclasses import replace
from functools import partial

import numpy as np

from refold.data.errors import InputError, listed
from refold.data.types import Floats, Ints
from refold.engine.run import run
from refold.inference.interval import Interval
from refold.inference.pvalues import Tail, pvalue, pvalue_interval
from refold.inference.studentized import textbook_pvalue
from refold.inference.ties import tie_tolerance
from refold.procedures.permutation.pilots import NULL_PILOT, random_few
from refold.procedures.permutation.test import Test, finished, observed
from refold.results.permutation import PermutationResult
from refold.results.result import one_or_many
from refold.statistics.many_means import InParts
from refold.statistics.statistic import BoundStatistic

_PILOT = 16  # arrangements that show the size of the statistic
_RAISED = "Shuffles can understate this p-value, so the larger one from the t or F table is given."
_PART = 256  # outputs that are counted while they are still in the cache


def chosen_side(test: Test, alternative: str, adjust: str | None) -> str:
    if test.form in ("F", "mean square"):
        if alternative not in ("two-sided", "greater"):
            raise InputError(
                f'alternative="{alternative}" does not apply to more than two samples: only a '
                "large F speaks against the null. Leave it out, or name a baseline."
            )
        return "greater"
    if adjust == "maxT" and alternative == "doubled":
        raise InputError('adjust="maxT" compares absolute values. Use alternative="absolute".')
    if alternative != "two-sided":
        return alternative
    is_absolute = adjust == "maxT" or (test.form == "t" and test.centred)
    return test.own_tail() or ("absolute" if is_absolute else "doubled")


def for_maximum(test: Test, centre: bool, rescale: bool, among_others: bool) -> Test:
    """Max-T compares outputs with each other, so their nulls must have one centre and spread."""
    centre = centre and not test.centred
    rescale = rescale and (among_others or not test.studentized)
    if not (centre or rescale):
        return test
    pilot = np.ma.masked_invalid(_pilot(test, NULL_PILOT))
    centres, spreads = pilot.mean(axis=1).filled(0), pilot.std(axis=1).filled(0)
    rescale = rescale and (
        among_others or spreads.max() > 1.5 * spreads[spreads > 0].min(initial=np.inf)
    )
    # Three standard errors of the pilot's mean: a null that does lie about 0 is left exact.
    is_off = rescale | (centre & (np.abs(centres) > 3 * spreads / NULL_PILOT**0.5))
    if not is_off.any():
        return test
    centres = np.where(is_off, centres, 0)[:, np.newaxis]
    spreads = np.where(rescale & (spreads > 0), spreads, 1)[:, np.newaxis]
    return replace(
        test,
        bind=lambda own: finished(test.bind(own), lambda found: (found.values - centres) / spreads),
        shown=np.asarray,
        reported=test.statistic(observed(test.bind(test.scheme.observed))),
        notes=(*test.notes, "Max-T measures each output from the centre of its own null."),
    )


def _pilot(test: Test, count: int) -> Floats:
    return test.bind(random_few(test.scheme)).evaluate_all(count, n_jobs=1).values


def tested(
    test: Test, side: str, step_down: bool, seed: int, n_jobs: int | None
) -> PermutationResult:
    """With `step_down`, the result has p-values adjusted by max-T."""
    scheme = test.scheme
    statistic = observed(test.bind(scheme.observed))
    if np.isnan(statistic).all():
        raise InputError(
            "The statistic is undefined on the data itself, so there is nothing to test. Look for "
            "constant data, a missing class or a division by 0."
        )
    is_ratio = test.form != "plain"
    tolerance = tie_tolerance(
        statistic, _pilot(test, _PILOT), test.coarse, scheme.units.count, is_ratio
    )
    sides = ("greater", "less") if side == "doubled" else (side,)
    tails = [Tail.beyond(own, statistic, tolerance) for own in sides]
    evaluator = test.bind(scheme)
    counts, null = _count(evaluator, tails, scheme.count, n_jobs)

    out_of, extreme = (scheme.count, scheme.exact), counts[:, 0].min(axis=0)
    found = pvalue(extreme, *out_of), *pvalue_interval(extreme, *out_of)
    pvalues, low, high = np.minimum(len(tails) * np.array(found), 1.0)
    floor = _floor(test, side)
    raised = floor > high
    pvalues, low, high = np.maximum([pvalues, low, high], floor)
    adjusted = None
    if step_down:
        adjusted = tails[0].step_down(np.maximum(pvalue(counts[0, 1], *out_of), pvalues))
    rarest = max(1 / (scheme.count + 1), 1 / scheme.n_arrangements)
    if scheme.exact:
        rarest = min(tail.rarest(null, tolerance.max(), len(statistic) > 1) for tail in tails)
    return PermutationResult(
        names=test.names,
        estimate=one_or_many(test.estimate),
        statistic=one_or_many(test.statistic(statistic)),
        pvalue=one_or_many(pvalues),
        pvalue_adjusted=None if adjusted is None else one_or_many(adjusted),
        pvalue_interval=Interval(one_or_many(low), one_or_many(high)),
        min_pvalue=min(len(tails) * rarest, 1.0),
        null_distribution=test.shown(null),
        exact=scheme.exact,
        n_resamples=scheme.count,
        alternative=side,
        hypothesis=test.hypothesis,
        seed=seed,
        path=evaluator.path,
        notes=test.notes
        + (_RAISED,) * bool(raised.any())
        + _on_confounding(test)
        + _on_undefined(test.names, statistic, null),
        _form=test.form,
        _studentized=test.studentized,
        _subject=test.subject,
        _moved=scheme.description,
    )


def _floor(test: Test, side: str) -> Floats:
    """Shuffles mix the samples and even out the groups' effects, so a t that rests on few units
    can have longer tails than theirs. Its textbook p-value allows for that.

    Where single rows can be rearranged in every way, the test is left exact.
    """
    if test.parts:
        return np.concatenate([_floor(own, side) for own in test.parts])
    scheme = test.scheme
    has_groups = not scheme.units.are_rows or (
        scheme.has_clusters and scheme.units.cell_sizes.max() > 1
    )
    if not test.freedom or (scheme.exact and not has_groups):
        return np.zeros(len(test.names))
    return textbook_pvalue(test.statistic(observed(test.bind(scheme.observed))), side, test.freedom)


def _on_confounding(test: Test) -> tuple[str, ...]:
    if not test.is_confounded or test.form != "plain":
        return ()
    centres = listed(float(f"{own:.4g}") for own in np.nanmean(_pilot(test, NULL_PILOT), axis=1))
    return (f"The strata or groups alone give about {centres}; the test measures from there.",)


def _on_undefined(names: tuple[str, ...], statistic: Floats, null: Floats) -> tuple[str, ...]:
    outputs, count = (
        [names[own] for own in np.flatnonzero(np.isnan(statistic)).tolist()],
        np.isnan(null).sum(),
    )
    notes = {
        f"Undefined on the data, so given p = 1: {listed(outputs)}.": bool(outputs),
        f"Undefined in {count:,} arrangements, which count as extreme.": count > 0,
    }
    return tuple(filter(notes.get, notes))


def _count(
    evaluator: BoundStatistic, tails: list[Tail], count: int, n_jobs: int | None
) -> tuple[Ints, Floats]:
    """Each tail's counts, and the null distribution: for several outputs, only its maxima."""
    task = partial(_count_chunk, evaluator, tails)
    total, kept = np.zeros((len(tails), 2, len(tails[0].order)), np.int64), []
    for counts, null in run(
        task, count, compiled=evaluator.compiled, n_jobs=n_jobs, item_bytes=evaluator.item_bytes
    ):
        total += counts
        kept.append(null)
    return total, np.concatenate(kept)


def _count_chunk(evaluator: BoundStatistic, tails: list[Tail], chunk: range) -> tuple[Ints, Floats]:
    """Only a lone tail's step-down counts are used, so its order serves for all."""
    order = tails[0].order
    if isinstance(evaluator, InParts):
        values_of = evaluator.prepare(chunk)
    else:
        values_of = evaluator.evaluate(chunk).values.__getitem__
    counts = np.zeros((len(tails), 2, len(order)), np.int64)
    maxima = np.full((len(tails), len(chunk)), -np.inf)
    for outputs in np.split(order, range(_PART, len(order), _PART)):
        null = values_of(outputs)
        for tail, own_counts, own_maxima in zip(tails, counts, maxima, strict=True):
            tail.count(null, outputs, own_counts, own_maxima)
    return counts, null[0] if len(order) == 1 else maxima.max(axis=0)
