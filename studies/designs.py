"""Simulated ways of collecting data, for the matrix of every verb against every design.

Each design lays out its rows, and can draw any number of columns that are standard normal in
every row but depend on each other as the design says.
"""

from dataclasses import dataclass, field

import numpy as np
from scipy import signal


@dataclass
class Layout:
    roles: dict  # what refold is told
    size: int
    shared: list = field(default_factory=list)  # labels of rows that share a random effect
    memory: float = 0.0  # the AR(1) coefficient along the rows
    weights: np.ndarray | None = None

    def normal(self, r):
        own = r.normal(size=self.size + 100)
        own = signal.lfilter([np.sqrt(1 - self.memory**2)], [1, -self.memory], own)[100:]
        effects = [0.8 * r.normal(size=labels.max() + 1)[labels] for labels in self.shared]
        return (own + sum(effects)) / np.sqrt(1 + 0.64 * len(effects))

    @property
    def stratum_effect(self):
        """Fixed, and the same in every run."""
        return np.sin(1.0 + 2 * self.roles.get("strata", np.zeros(self.size)))


def _groups(r, count, typical=8):
    return np.repeat(np.arange(count), r.integers(typical // 2, typical * 3 // 2 + 1, count))


def rows(r):
    return Layout({}, 100)


def groups(r, count=32, typical=8):
    labels = _groups(r, count, typical)
    return Layout({"groups": labels}, len(labels), [labels])


def few_groups(r):
    return groups(r, 10, 20)


def small_strata(r, size=2):
    return Layout({"strata": np.arange(80) // size}, 80)


def time(r):
    return Layout({"time": np.arange(240)}, 240, memory=0.65)


def crossed_groups(r):
    firm, year = np.divmod(np.arange(24 * 16), 16)
    return Layout({"groups": [firm, year]}, len(firm), [firm, year])


def with_strata(design, size):
    def stratified(r):
        layout = design(r)
        units = layout.shared[0] if layout.shared else np.arange(layout.size)
        layout.roles["strata"] = units // size
        return layout

    return stratified


def with_weights(design):
    def weighted(r):
        layout = design(r)
        layout.weights = r.lognormal(0, 0.5, layout.size)
        return layout

    return weighted


def with_time(design):
    def timed(r):
        layout = design(r)
        layout.roles["time"] = np.arange(layout.size) % 8
        return layout

    return timed


DESIGNS = {
    "rows": rows,
    "groups": groups,
    "few groups": few_groups,
    "small strata": small_strata,
    "time": time,
    "crossed groups": crossed_groups,
    "groups + small strata": with_strata(groups, 2),
    "few groups + small strata": with_strata(few_groups, 5),
    "time + strata": with_strata(time, 120),
    "crossed groups + small strata": with_strata(crossed_groups, 3),
    "groups + time": with_time(groups),
}
# These verbs take weights inside the statistic, as in sum(w * x) / sum(w).
WEIGHTED = {"weights": with_weights(rows)} | {
    f"{name} + weights": with_weights(DESIGNS[name])
    for name in ("groups", "few groups", "small strata", "time", "crossed groups")
}
