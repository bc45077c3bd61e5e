"""Notes on a score that may not be what it seems, as when a constant does as well."""

import warnings
from collections.abc import Iterable, Sequence
from numbers import Integral

import numpy as np

from refold.data.errors import InputError, is_real_number, shown
from refold.data.messages import keyword
from refold.data.types import Array
from refold.inference.variance import influence_error
from refold.procedures.validation.candidates import Params
from refold.results.display import number
from refold.scoring.heldout import Prediction
from refold.scoring.score_intervals import standard_error
from refold.scoring.scorers import UserMetric
from refold.scoring.scores import Score
from refold.shortcuts.iterative import RAN_OUT, SEPARATES

_FEWEST_VALUES = 3  # with two, every choice is at an edge
_FAULTS = {
    SEPARATES: "The training rows separate in {}, so some coefficients have no finite estimate "
    "there, and those fits predict some rows with false certainty. Use fewer terms, or a penalty.",
    RAN_OUT: "The model's solver did not converge in {}, so the score is that of unfinished fits. "
    "Scale the features, or raise max_iter.",
}


def score_notes(score: Score) -> list[str]:
    """Notes on a metric that is taken in each split, and not on all the rows at once."""
    name, n_splits, notes = score.metric.name, score.truth.n_splits, []
    if score.undefined_share:
        notes.append(
            f"{name} is undefined in {np.isnan(score.fold_values).sum():,} of {n_splits:,} splits, "
            "and is averaged over the others."
        )
    if score.metric.needs == "model" and n_splits == 1:
        notes.append(
            f"The scorer {name} gives one number for one split, and so no interval. For one, use a "
            "named metric or a function of the predictions."
        )
    pooled = score.across_splits
    if pooled and abs(pooled.value - score.value) > standard_error(score):
        fault, units = "so largely within groups", "groups"
        if not score.is_within_groups:
            fault, units = "few positive rows flatter it", "rows"
        notes.append(
            f"{name} is taken in each split, and {fault}. Across all the {units} it is "
            f"{number(pooled.value, pooled.value)}, and the interval allows for both. Fewer folds "
            f"would each hold more {units}."
        )
    return [*notes, *flattery_note(score)]


def fault_notes(score: Score) -> list[str]:
    """Notes that count the splits whose fits have no maximum likelihood, or did not reach it."""
    faults, n_splits = score.prediction.faults, score.truth.n_splits
    splits = f"of {n_splits:,} split{'s' * (n_splits > 1)}"
    return [_FAULTS[each].format(f"{faults.count(each):,} {splits}") for each in sorted({*faults})]


def _is_flattered(score: Score) -> bool:
    """Whether the correction for optimism seems to fall short by more than a standard error."""
    falls_short = score.shortfall > 0 and score.metric.directed
    return bool(falls_short and score.shortfall * score.steepness > standard_error(score))


def wins_by_memorising(scores: Iterable[Score]) -> bool:
    """Whether the best of these scores leads only as its correction for optimism falls short."""
    best, least_cautious = None, np.inf
    for score in scores:  # one at a time, as a grid's scores may not fit in memory together
        best = score if best is None or score.loss < best.loss else best
        least_cautious = min(least_cautious, score.loss + score.shortfall)
    return best is not None and best.loss + best.shortfall > least_cautious and _is_flattered(best)


def memorising_note(kind: str) -> str:
    """The note for a choice that goes by the rows out of the bag. `kind` is what is chosen."""
    return (
        f"The {kind} with the best score corrected for optimism fits its training rows so closely "
        f"that the correction falls short. So the best {kind} is chosen on the rows that each "
        f"sample left out, as with {keyword('cv', 'oob')}."
    )


def flattery_note(score: Score) -> tuple[str, ...]:
    """A note, if the correction for optimism falls short."""
    if not _is_flattered(score):
        return ()
    value = float(score.metric.shown(score.loss + score.shortfall))
    return (
        "The model fits its training rows so closely that the correction for optimism falls short. "
        f"The rows that its fits did not see suggest {score.metric.name} of about "
        f"{number(value, value)}, and the interval allows for that. Use {keyword('cv', 10)}.",
    )


def constant_note(score: Score, subject: str) -> tuple[str, ...]:
    """A note, if the score beats that of a constant by less than a standard error."""
    metric, truth, classes = score.metric, score.truth, score.truth.classes
    reads_classes = classes is not None and metric.needs == "values"
    if not metric.directed or (isinstance(metric, UserMetric) and not reads_classes):
        return ()
    if classes is None:
        means = [truth.mean(target) for target in np.atleast_2d(truth.y.T)]
        what, constant = "the mean", Prediction(np.broadcast_to(means, truth.y.shape))
    else:
        shares: Array = np.bincount(truth.y, truth.shares, len(classes))
        chances = np.broadcast_to(shares, (len(truth.y), len(shares)))
        constant = Prediction(np.broadcast_to(shares.argmax(), len(truth.y)), chances, chances)
        what = shown(classes[shares.argmax()]) if reads_classes else "the classes' shares"
    try:
        with warnings.catch_warnings(action="ignore"):
            trivial = Score.of(metric, truth, constant)
    except InputError:
        return ()
    gain, naive_error = trivial.loss - score.loss, score.naive_loss_error
    if not gain <= 3 * naive_error and not np.isnan(naive_error):
        return ()  # plainly better, so the paired error is not worth its cost
    paired = [score.influence(each) - trivial.influence(each) for each in metric.clusterings(truth)]
    if not gain <= influence_error(paired) + 1e-12 * abs(trivial.loss):
        return ()
    note = (
        f"{subject} does not clearly beat always predicting {what}, whose {metric.name} is "
        f"{number(trivial.value, trivial.value)}."
    )
    if classes is not None and reads_classes and metric.per_row:
        finer = f'{keyword("metric", "log_loss")} or "auc"'
        note += f" With uneven classes, {finer} tells models apart better."
    return (note,)


def edge_notes(combinations: Sequence[Params], winner: Params, floors: bool) -> list[str]:
    """A note for each number that was picked at an end of its range.

    Nothing lies below a penalty of 0 or a count of 1, so those count only if `floors` is set.
    """
    notes = []
    for name, chosen in winner.items():
        tried = [params[name] for params in combinations if name in params]
        values = {value for value in tried if is_real_number(value)}
        if not is_real_number(chosen) or len(values) < _FEWEST_VALUES:
            continue
        # Counts look like 1, 2, 3, and not like powers of ten.
        are_counts = all(isinstance(value, Integral) for value in values) and sorted(values)[1] < 10
        is_floor = chosen == 0 or (chosen == 1 and are_counts)
        # None stands for no limit, as in max_depth.
        is_ceiling = chosen == np.inf or any(value is None for value in tried)
        is_lowest = chosen == min(values) and (floors or not is_floor)
        if is_lowest or (chosen == max(values) and not is_ceiling):
            notes.append(
                f"{name}={number(chosen)} is at the edge of the grid, the "
                f"{'lowest' if is_lowest else 'highest'} value tried. If it can go further, a "
                "wider grid may do better."
            )
    return notes
