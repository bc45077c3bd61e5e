"""Serving a grid whole if one shortcut can, and otherwise in parts."""

from collections import defaultdict
from collections.abc import Hashable
from functools import cache
from typing import NamedTuple

import numpy as np

from refold.data.types import Array, Floats
from refold.models.adapter.copies import settings_key
from refold.shortcuts.contract import Declined, DeclinedSome, Job, Shortcut, steps_of
from refold.shortcuts.registry import run_shortcut, varied_together


class Served(NamedTuple):
    """Some of a job's candidates, the shortcut that serves them, and its predictions."""

    candidates: list[int]
    shortcut: Shortcut
    outputs: Floats


def serve(job: Job, target: Array) -> tuple[list[Served], Declined | None]:
    """What the shortcuts can predict of the target and, if any candidate is left, why."""
    served: list[Served] = []
    refusals: list[Declined] = []
    waiting = [list(range(len(job.candidates)))]
    for chosen in waiting:  # a set that is declined adds smaller ones to the list
        part = job if len(chosen) == len(job.candidates) else job.only(chosen)
        try:
            served.append(Served(chosen, *run_shortcut(part, target)))
        except DeclinedSome as refusal:
            refusals.append(refusal.with_traceback(None))
            rest = np.delete(chosen, refusal.candidates).tolist()
            waiting += [rest] if rest else []
        except Declined as refusal:
            if len(parts := _parts(part)) > 1:
                waiting += [[chosen[each] for each in places] for places in parts]
            else:
                refusals.append(refusal.with_traceback(None))  # whose frames hold its arrays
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
