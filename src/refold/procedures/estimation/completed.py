"""A shortcut to each resample's fit, completed by real fits of those that it leaves in doubt."""

import threading
from dataclasses import dataclass, replace

import numpy as np

from refold.procedures.estimation.full_fit import FullFit, Refitting
from refold.schemes.scheme import Scheme
from refold.shortcuts.contract import Declined, ResampleShortcut
from refold.statistics.statistic import BoundStatistic, Evaluation

_one_at_a_time = threading.Lock()  # a refit changes the filters of warnings, which threads share


def _refit(general: BoundStatistic, replicate: range) -> Evaluation:
    with _one_at_a_time:  # here and not in a closure, which a process worker would have to pickle
        return general.evaluate(replicate)


@dataclass
class Completed(ResampleShortcut):
    """The general path finds what separates, and counts what fails, so no shortcut has to."""

    shortcut: ResampleShortcut
    fit: FullFit

    def __post_init__(self) -> None:
        self.smooth = self.shortcut.smooth

    def bind(self, scheme: Scheme) -> BoundStatistic:
        try:
            bound = self.shortcut.bind(scheme)
        except Declined as reason:
            return Refitting(self.fit, str(reason)).bind(scheme)
        general = Refitting(self.fit, "the fit is in doubt").bind(scheme)

        def evaluate(chunk: range) -> Evaluation:
            found = bound.evaluate(chunk)
            if found.in_doubt is None or not found.in_doubt.any():
                return found
            failure, n_separated = found.failure, found.n_separated
            for column in np.flatnonzero(found.in_doubt).tolist():
                real = _refit(general, chunk[column : column + 1])
                found.values[:, column] = real.values[:, 0] - found.offsets
                failure, n_separated = real.failure or failure, n_separated + real.n_separated
            return replace(found, failure=failure, n_separated=n_separated, in_doubt=None)

        return replace(bound, evaluate=evaluate)
