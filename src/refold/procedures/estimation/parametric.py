"""The parametric bootstrap: from data and a function that simulates it to replicates."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import replace
from functools import partial
from inspect import signature
from typing import Any

import numpy as np

from refold.data.errors import InputError, as_given
from refold.data.messages import keyword
from refold.data.roles import Roles
from refold.engine.streams import Stream
from refold.procedures.estimation.bootstrap import BootstrapOptions, Replicates, check_size
from refold.procedures.estimation.runs import analyse
from refold.schemes.simulation import Simulate, Simulation
from refold.statistics.named import Statistics
from refold.statistics.observations import ContrastOptions
from refold.statistics.observe import observe
from refold.statistics.simulated import Simulated

_DRAWS_ROWS = "it says how rows are drawn, and none are. Let the function simulate that structure"
_INSTEAD = dict.fromkeys(["groups", "strata", "time", "block"], _DRAWS_ROWS) | {
    "segments": 'give each segment a statistic of its own, such as "mean(x, where=site == 1)"',
    "covariates": "let the statistic be a function that adjusts for them",
}


def check_simulate(simulate: Any, others: Mapping[str, Any]) -> None:
    """Refuse what is no function, and any of the other arguments that a simulation cannot take."""
    if not (callable(simulate) and _takes_two_arguments(simulate)):
        remedy = "Give a function of the data and a NumPy generator, which returns a new data set."
        raise InputError(f"{as_given('simulate', simulate)} is not allowed. {remedy}")
    for name, remedy in _INSTEAD.items():
        if others[name] is not None:
            raise InputError(
                f"{keyword(name)} cannot be used with {keyword('simulate')}: {remedy}."
            )


def _takes_two_arguments(function: Simulate) -> bool:
    try:
        signature(function).bind(None, None)
    except TypeError:
        return False
    except ValueError:  # a compiled function may have no signature
        pass
    return True


def simulated(
    data: Any,
    simulate: Simulate,
    statistics: Statistics,
    roles: Roles,
    compared: ContrastOptions,
    options: BootstrapOptions,
    **reading: Any,
) -> list[list[Replicates]]:
    """The replicates of each run of statistics, all from the same simulated data sets."""
    data, stream, runs = deepcopy(data), Stream(options.seed, "simulation"), []
    observed = observe(data, statistics, roles, **reading)
    analyses = [
        analysis for (analysis,) in analyse(observed, compared, options.seed, options.n_jobs)
    ]
    check_size(options.n_resamples, sum(len(analysis.names) for analysis in analyses))
    for observations, analysis in zip(observed, analyses, strict=True):
        read = partial(observe, statistics=observations.statistics, roles=roles, **reading)
        samples = [] if analysis.design.by is None else list(analysis.design.by.levels)
        statistic = Simulated(analysis.statistic, read, samples, analysis.contrasts)
        scheme = Simulation(analysis.units, stream, simulate, data)
        bound, notes = statistic.bind(scheme), analysis.notes
        once, again = (bound.evaluate_first().values for _ in range(2))
        if not np.allclose(once, again, rtol=1e-9, atol=0, equal_nan=True):
            notes += (
                "The same seed gave two results, so it will not repeat this one, and workers may "
                f"share their draws. Let {keyword('simulate')} draw only from the rng it is given.",
            )
        # A size that varies is part of the model. One that is always another is seldom meant.
        size, *others = {statistic.read(scheme.data_set(at))[0].design.n_rows for at in range(3)}
        if not others and size != analysis.design.n_rows:
            notes += (
                f"{keyword('simulate')} returns {size:,} rows and the data has "
                f"{analysis.design.n_rows:,}, so the error is that of a study of another size.",
            )
        analysis = replace(analysis, statistic=statistic, notes=notes, joint=0)
        runs.append([Replicates(analysis, options, scheme)])
    return runs
