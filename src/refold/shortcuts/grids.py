"""Serving a grid whole if one shortcut can, and otherwise in parts."""

from collections import defaultdict
from collections.abc import Hashable
from functools import cache
from typing import NamedTuple

from refold.data.types import Array, Floats
from refold.models.adapter.copies import settings_key
from refold.shortcuts.contract import Declined, Job, Shortcut, steps_of
from refold.shortcuts.registry import run_shortcut, varied_together


class Served(NamedTuple):
    """Some of a job's candidates, the shortcut that serves them, and its predictions."""

    candidates: list[int]
    shortcut: Shortcut
    outputs: Floats


def serve(job: Job, target: Array) -> tuple[list[Served], Declined | None]:
    """What the shortcuts can predict of the target and, if any candidate is left, why."""
    try:
        return [Served(list(range(len(job.candidates))), *run_shortcut(job, target))], None
    except Declined as refusal:
        parts, first = _parts(job), refusal
    if len(parts) == 1:
        return [], first
    served, refusals = [], []
    for part in parts:
        try:
            served.append(Served(part, *run_shortcut(job.only(part), target)))
        except Declined as refusal:
            refusals.append(refusal)
    if not served:
        return [], first
    return served, refusals[0] if refusals else None


def _parts(job: Job) -> list[list[int]]:
    """Sets of candidates that differ only in what one shortcut can vary."""
    alike: dict[Hashable, list[int]] = defaultdict(list)
    varied_in = cache(varied_together)
    for index, candidate in enumerate(job.candidates):
        steps = steps_of(candidate)
        kind: type = type(steps[-1] if steps else None)
        varied = varied_in(kind)
        key = None if varied is None else tuple(settings_key(step, varied) for step in steps)
        alike[key].append(index)
    return list(alike.values())
