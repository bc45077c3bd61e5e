"""Candidates' held-out predictions: by the shortcuts that serve them, and else by refitting."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from refold.data.errors import InputError
from refold.data.messages import keyword
from refold.models.adapter.many_fits import Failure
from refold.procedures.validation.refit import Attempt
from refold.shortcuts.contract import Declined, Job, Shortcut
from refold.shortcuts.grids import Served, serve
from refold.shortcuts.registry import gcv_residuals

if TYPE_CHECKING:
    from refold.procedures.validation.validation import Validation


class Outcome(NamedTuple):
    """Each candidate's held-out predictions, and which computation gave them."""

    predictions: Sequence[Attempt]
    path: str
    notes: tuple[str, ...] = ()
    # Of each candidate that was not refitted: its shortcut, and its place in that one's job.
    served: Mapping[int, tuple[Shortcut, int]] = {}
    has_reference: bool = False  # whether the fits were asked about the reference rows


def held_out_outcome(validation: "Validation", job: Job, refits: bool) -> Outcome:
    """The predictions that shortcuts give, with `refits` of the other candidates or failures."""
    parts, refusal = _served(validation, job)
    found: dict[int, Attempt] = {}
    served, count = {}, len(job.candidates)
    for candidates, shortcut, outputs in parts:
        read = validation.read(outputs, shortcut.ranks_by_odds)
        for place, faults in shortcut.faults.items():
            read[place] = replace(read[place], faults=faults)
        found.update(zip(candidates, read, strict=True))
        served.update({each: (shortcut, place) for place, each in enumerate(candidates)})
    path = " and ".join(dict.fromkeys(part.shortcut.name for part in parts))
    notes = [note for part in parts for note in part.shortcut.notes]
    if refusal is not None:
        rest = [each for each in range(count) if each not in served]
        path += f" for {len(served):,} of {count:,} candidates, then " if served else ""
        found |= dict.fromkeys(rest, Failure(refusal))
        if refits:
            refit = validation.refit(job.only(rest))
            found.update(zip(rest, refit.predict(), strict=True))
            path += refit.path(refusal)
        notes += refusal.notes
    predictions = [found[each] for each in range(count)]
    return Outcome(
        predictions, path, tuple(dict.fromkeys(notes)), served, job.reference is not None
    )


def _served(validation: "Validation", job: Job) -> tuple[list[Served], Declined | None]:
    needs = {metric.needs for metric in validation.metrics}
    if "model" in needs:
        return [], Declined("the scorer needs each fitted model")
    if "decisions" in needs:
        return [], Declined("the metric needs each fitted model's decision function")
    if validation.keep - {"probabilities"}:
        return [], Declined("each split's fit is asked for")
    return serve(job, validation.target)


def gcv_outcome(validation: "Validation", job: Job) -> Outcome:
    """The predictions whose errors are those of generalised cross-validation."""
    try:
        residuals = gcv_residuals(job)
    except Declined as reason:
        raise InputError(
            f"{keyword('cv', 'gcv')} needs a linear smoother such as Linear or "
            f"SmoothingSpline, but {reason}. Use {keyword('cv', 'loo')} or a number of folds."
        ) from None
    return Outcome(validation.read(validation.target - residuals), "GCV from one fit")
