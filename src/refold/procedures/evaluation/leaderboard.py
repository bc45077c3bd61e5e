"""The bootstrap of a scoreboard's statistics, read as scores, differences and ranks."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from refold.data.choices import Adjustment
from refold.data.design import Design
from refold.data.messages import keyword, tagged
from refold.data.size import DataSize
from refold.data.types import Floats, Ints
from refold.inference.interval import Interval, Limits
from refold.inference.interval_inputs import IntervalInputs
from refold.inference.inversion import inverted_pvalue
from refold.inference.methods import bootstrap_interval, limits_by_tail, pivot_replicates
from refold.inference.multiplicity import Family, Output, adjusted_pvalues
from refold.inference.rank_intervals import clear_signs, rank_limits
from refold.procedures.estimation.analysis import described
from refold.procedures.estimation.bootstrap import BootstrapOptions, bootstrap_result, draw
from refold.procedures.estimation.runs import analyse
from refold.procedures.evaluation.scoreboard import Scoreboard
from refold.results.bootstrap import Distributions, each_output
from refold.results.leaderboard import Leaderboard
from refold.schemes.blocks import BlockScheme
from refold.statistics.named import has_function
from refold.statistics.observations import ContrastOptions
from refold.statistics.observe import observe

# Past this many units, 9,999 resamples of an AUC take seconds for each model. With 999, a limit
# varies by under a tenth of a standard error from seed to seed.
_MANY_UNITS = 100_000

Compared = tuple[list[IntervalInputs], list[IntervalInputs]]  # of the models, and of the pairs


def default_resamples(board: Scoreboard, design: Design) -> int:
    """The usual number of resamples, or a tenth of it where each one is costly."""
    return 999 if has_function(board.statistics) or design.n_units > _MANY_UNITS else 9999


def leaderboard(
    board: Scoreboard,
    design: Design,
    options: BootstrapOptions,
    pairwise: bool,
    adjust: Adjustment,
    keeps_models: bool,
) -> Leaderboard:
    """The result. Unless it `keeps_models`, a lone model's values have no axis of models."""
    runs = _drawn(board, design, options)
    drawn = bootstrap_result(runs, options)

    # Arrays are laid out as (segments, models or pairs, metrics).
    n_models, n_metrics = len(board.models), len(board.directions)
    figures = np.array([drawn.estimate, drawn.standard_error, *drawn.confidence_interval])
    figures = figures.reshape(4, -1, n_metrics, n_models + len(board.pairs)).swapaxes(-1, -2)
    (estimate, error, low, high), (gap, _, *gap_limits) = np.split(figures, [n_models], axis=2)
    pvalue, ranks = np.empty_like(gap), np.empty((2, *estimate.shape), int)
    level, method, family = options.confidence_level, options.method, None
    if adjust == "maxT":
        family = Family.of([_pivots(board, runs)])
    for number, (models, pairs) in enumerate(_by_metric(board, runs)):
        segment, metric = divmod(number, n_metrics)
        at = segment, slice(None), metric
        limits_at = (limits_by_tail(inputs, level, method) for inputs in pairs)
        pvalue[at] = [inverted_pvalue(each, 0.0, 1 - level, "two-sided") for each in limits_at]
        joint = []
        if family:
            joint = [bootstrap_interval(it, level, method, family=family).limits for it in pairs]
            gap_limits[0][at], gap_limits[1][at] = zip(*joint, strict=True)
        ranks[:, segment, :, metric] = _ranks(board, metric, (models, pairs), joint, options)
    adjusted = adjusted_pvalues(pvalue.ravel(), adjust, family).reshape(pvalue.shape)

    def shaped(values: Any, keeps_middle: bool = keeps_models) -> Any:
        is_kept = design.segments, keeps_middle or values.shape[1] != 1, n_metrics > 1
        values = values[tuple(slice(None) if kept else 0 for kept in is_kept)]
        return values if values.ndim else values.item()

    units = described([[part.scheme for part in run] for run in runs], bool(design.segments))
    scheme = f"{options.n_resamples:,} resamples of {units}"
    segments = design.segments
    best = [_best(board, of_segment[:, 0]) for of_segment in estimate]
    sizes: Any = design.n_rows if segments is None else segments.sizes
    return Leaderboard(
        models=board.models,
        names=tuple(board.directions),
        segments=None if segments is None else tuple(segments.levels.tolist()),
        n=sizes,
        estimate=shaped(estimate),
        standard_error=shaped(error),
        confidence_interval=Interval(shaped(low), shaped(high)),
        rank_interval=Interval(*map(shaped, ranks)),
        confidence_level=float(level),
        best=best[0] if segments is None else tuple(best),
        baseline=None if pairwise or n_models == 1 else board.models[board.pairs[0][1]],
        pairs=board.pair_names,
        difference=shaped(gap, False),
        difference_interval=Interval(*(shaped(limit, False) for limit in gap_limits)),
        pvalue=shaped(pvalue, False),
        pvalue_adjusted=shaped(adjusted, False),
        adjust=adjust,
        failures={},
        scheme=scheme,
        method=drawn.method,
        n_resamples=drawn.n_resamples,
        seed=options.seed,
        path=drawn.path,
        notes=(*board.notes, *_undirected(board), *map(tagged, drawn.notes)),
        _title=_title(n_models, design, scheme),
        _size=DataSize.of(design),
        _segment_column=design.segment_column,
        _new_data=f"new {design.unit_name}",
        _members=tuple(board.pairs),
        _directions=tuple(board.directions.values()),
        _truth=board.truth,
        _predictions=board.predictions,
    )


def _drawn(board: Scoreboard, design: Design, options: BootstrapOptions) -> Distributions:
    """The replicates of every statistic. The design is resolved already, and is put in as it is."""
    roles = {"weights": design.weights}
    (observed,) = observe(board.table, board.statistics, roles, nan_policy="raise")
    observed = replace(observed, design=replace(design, weights=observed.design.weights))
    in_blocks = options.scheme is BlockScheme
    runs = analyse([observed], ContrastOptions(), options.seed, options.n_jobs, in_blocks)
    return draw(runs, options)


def _ranks(
    board: Scoreboard, metric: int, inputs: Compared, joint: list[Limits], options: BootstrapOptions
) -> tuple[Ints, Ints]:
    """The ranks by one metric. If every pair has `joint` limits, the ranks agree with those."""
    (models, pairs), direction = inputs, list(board.directions.values())[metric]
    if len(joint) == math.comb(len(models), 2):
        clear = [float(low > 0) - float(high < 0) for low, high in joint]
        signs = dict(zip(board.pairs, clear, strict=True))
    else:
        known = dict(zip(board.pairs, pairs, strict=True))
        signs = clear_signs(models, known, options.confidence_level, options.method)
    return rank_limits({pair: sign * direction for pair, sign in signs.items()}, len(models))


def _title(n_models: int, design: Design, scheme: str) -> str:
    rows = f" on {design.n_rows:,} rows" if design.has_dependent_rows or design.segments else ""
    weighted = "" if design.weights is None else ", with weights"
    return f"{n_models:,} model{'s' * (n_models > 1)}{rows}{weighted}: {scheme}"


def _by_metric(board: Scoreboard, runs: Distributions) -> Iterator[Compared]:
    """The inputs for each metric in turn, in one segment after another."""
    outputs = each_output(runs)
    while models := list(islice(outputs, len(board.models))):
        yield models, list(islice(outputs, len(board.pairs)))


def _pivots(board: Scoreboard, runs: Distributions) -> Iterator[Output]:
    """What shows how the differences depend on each other."""
    return (pivot_replicates(inputs) for _, pairs in _by_metric(board, runs) for inputs in pairs)


def _best(board: Scoreboard, scores: Floats) -> str | None:
    """The first of the models with the best score, if that can be told."""
    direction = next(iter(board.directions.values()))
    if np.isnan(scores).all() or not (direction or len(scores) == 1):
        return None
    return board.models[np.nanargmax(direction * scores)]


def _undirected(board: Scoreboard) -> list[str]:
    functions = {each.label for each in board.statistics if callable(each.definition)}
    return [
        f"Neither higher nor lower {name} is known to be better, so it ranks no models."
        + f" Say which with {keyword('greater_is_better')}." * (name in functions)
        for name, direction in board.directions.items()
        if not direction and len(board.models) > 1
    ]
