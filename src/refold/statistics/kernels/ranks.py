"""The compiled loops of the aggregates of ranks.

The rows are sorted once. A replicate is then the running total of its counts in that order, in
which any rank is found by bisection. Counts are whole, unless they were multiplied by weights.
"""

import math

import numpy as np

from refold.data.types import Array, Floats
from refold.engine.compile import kernel, summing_kernel

# A quantile's error is read from the value this many standard errors of its rank away, which is a
# limit of the usual 95% interval (Woodruff, 1952).
_REACH = 1.96
_DEALT_AT_ONCE = 4096


@kernel
def _accumulate(counts: Array, units: Array, running: Array) -> int:
    """Set `running[j]` to the replicate's count of the first j sorted rows, and return all."""
    total, after = 0, running[1:]
    for j in range(len(units)):
        total += counts[units[j]]
        after[j] = total
    return total


@kernel
def _room_to_accumulate(counts: Array, n_rows: int) -> Array:
    """Zeros for `_accumulate` to fill: integers or floats, as the counts are."""
    return np.full(n_rows + 1, np.int64(0) * counts[0, 0])


@kernel
def _first_past(running: Array, rank: float) -> int:
    """The sorted row that holds this rank, counting ranks from 0."""
    low, high = 0, len(running) - 2  # with np.searchsorted, a small sample takes a tenth longer
    while low < high:
        middle = (low + high) // 2
        if running[middle + 1] > rank:
            high = middle
        else:
            low = middle + 1
    return low


@summing_kernel
def _weighted_excess(running: Array, values: Floats, anchor: float) -> float:
    """The sum of the values less `anchor`, each times its count."""
    total = 0.0
    for j in range(len(values)):
        total += (running[j + 1] - running[j]) * (values[j] - anchor)
    return total


@kernel
def _window_mean(running: Array, values: Floats, start: float, width: float) -> float:
    """The mean of the sorted values from rank `start` on, over `width` ranks."""
    first, last = _first_past(running, start), _first_past(running, start + width - 1e-6)
    # Measured from the first value, so that equal values average to exactly themselves.
    excess = _weighted_excess(running[first:], values[first:last], values[first])
    excess += (start - (running[last] - width)) * (values[last] - values[first])
    return values[first] + excess / width


@kernel
def _window(n: float, trimmed: bool, level: float) -> tuple[float, float]:
    """The first rank and the width of a trimmed mean's or a quantile's window on n rows."""
    start = float(int(n * level)) if trimmed else (n - 1) * level
    return start, n - 2 * start if trimmed else 1.0


@kernel
def windows(counts: Array, units: Array, values: Floats, trimmed: bool, level: float) -> Floats:
    """Each quantile or trimmed mean, as (outputs, replicates)."""
    means = np.empty((len(values), len(counts)))
    running = np.zeros(values.shape[1] + 1, np.int64)
    for output in range(len(values)):
        for replicate in range(len(counts)):
            n = _accumulate(counts[replicate], units[output], running)
            start, width = _window(n, trimmed, level)
            mean = _window_mean(running, values[output], start, width)
            means[output, replicate] = mean if n else np.nan
    return means


@kernel
def weighted_windows(
    counts: Floats, units: Array, values: Floats, trimmed: bool, level: float
) -> Floats:
    """Like `windows`, by shares of the total weight, which is about 1 for each row.

    A quantile is the value at which the running weight passes its level or, if that is reached
    exactly, halfway to the next value (Hyndman and Fan's second definition).
    """
    means, running = np.empty((len(values), len(counts))), np.zeros(values.shape[1] + 1)
    for output, ordered in enumerate(values):
        for replicate in range(len(counts)):
            total = _accumulate(counts[replicate], units[output], running)
            start = min(level, 1 - 2e-16) * total
            if trimmed:
                mean = _window_mean(running, ordered, start, total - 2 * start)
            else:
                slack = 1e-12 * min(level, 1 - level) * total  # for the rounding of the sums
                low = ordered[_first_past(running, start - slack)]
                mean = low + (ordered[_first_past(running, start + slack)] - low) / 2
            means[output, replicate] = mean if total else np.nan
    return means


@kernel
def _score(value: float, trimmed: bool, low: float, high: float) -> float:
    """In proportion to a row's influence: its winsorized value (Yuen, 1974), or its side."""
    if trimmed:
        return min(max(value, low), high) - low
    return 0.5 * (value > high) - 0.5 * (value < low)


@summing_kernel
def _score_moments(
    running: Floats, values: Floats, trimmed: bool, low: float, high: float
) -> tuple[float, float]:
    """The weighted mean of the scores and, for a quantile, the variance of their weighted sum."""
    total = variance = 0.0
    for j in range(len(values)):
        total += (running[j + 1] - running[j]) * _score(values[j], trimmed, low, high)
    mean = total / running[-1]
    for j in range(0 if trimmed else len(values)):
        centred = _score(values[j], trimmed, low, high) - mean
        variance += ((running[j + 1] - running[j]) * centred) ** 2
    return mean, variance


@kernel
def _cluster_variance(
    running: Floats, values: Floats, quantile: float, mean: float, clusters: Array, sums: Floats
) -> float:
    """The variance of the weighted sum of a quantile's scores, between clusters. `sums` stays 0."""
    variance = 0.0
    for j in range(len(clusters)):
        side = _score(values[j], np.bool_(False), quantile, quantile)
        sums[clusters[j]] += (running[j + 1] - running[j]) * (side - mean)
    for cluster in clusters:
        variance += sums[cluster] ** 2
        sums[cluster] = 0.0
    return variance


@kernel
def _rise_per_rank(
    running: Floats, values: Floats, level: float, variance: float, side: float
) -> float:
    """The slope of the sorted values against their ranks, near a quantile.

    It is measured out to the limit of the quantile's usual interval: the upper one if `side` is
    positive, the lower if it is negative, and both if it is 0.
    """
    n = round(running[-1], 9)
    start = (n - 1) * level
    reach = _REACH * math.sqrt(max(variance, n * level * (1 - level)))
    low, high = max(start - reach * (side <= 0), 0.0), min(start + reach * (side >= 0), n - 1)
    rise = _window_mean(running, values, high, 1.0) - _window_mean(running, values, low, 1.0)
    return rise / (high - low) if high > low else 0.0


@kernel
def window_influences(
    division: tuple, unsorted: tuple, units: Array, values: Floats, trimmed: bool, level: float
) -> tuple[Floats, Floats]:
    """The result of `Window.with_influences`, from the fields of a `Division`.

    `unsorted` has the rows' units and values in their first order, which is quicker to go through.

    One pass deals the sorted rows out to their samples, so the time does not grow with those. A
    quantile's error is read on the side that faces the other samples, or a lone sample's 0. Its t
    then passes 1.96 just when the interval from order statistics leaves that point out, for a
    population of any shape. Samples that share clusters use both sides, so that what they share
    cancels.
    """
    (cells, samples, weights, n_samples, clusters), (unit_of_row, of_rows) = division, unsorted
    n_outputs, n_rows = values.shape
    means = np.empty((n_outputs, len(cells), n_samples))
    influences = np.empty((n_outputs, *cells.shape))
    sums = np.zeros(clusters.max() + 1 if len(clusters) else 0)
    are_shared = len(sums) < len(clusters)
    is_seen = np.zeros(len(sums), np.bool_)
    for unit in unit_of_row[: n_rows if len(clusters) else 0]:
        is_seen[np.uint64(clusters[unit])] = True
    rows_share_clusters = 0 < is_seen.sum() < n_rows
    dealt_units = np.empty(n_rows if rows_share_clusters else 0, np.uint32)
    running = np.zeros(n_rows + n_samples + 1)
    spare = np.empty(n_rows if n_rows > cells.shape[1] else 0)
    starts, filled = np.zeros(n_samples + 2, np.int64), np.empty(n_samples + 1, np.uint64)
    cell_of_row = np.empty(_DEALT_AT_ONCE, np.uint32)
    rules = np.zeros((n_samples + 1, 4))  # each sample's limits of `_score`, its mean and a factor
    for replicate in range(len(cells)):
        cell_of = cells[replicate]
        filled[:] = 0
        for unit in unit_of_row:
            filled[samples[cell_of[unit]]] += np.uint64(1)
        for sample in range(n_samples + 1):
            starts[sample + 1] = starts[sample] + np.int64(filled[sample])
        for output in range(len(values)):
            found, influence = means[output, replicate], influences[output, replicate]
            dealt = spare if len(spare) else influence  # whose room is free until the end
            for sample in range(n_samples + 1):
                filled[sample] = starts[sample]
            for begin in range(0, n_rows, _DEALT_AT_ONCE):
                some, ordered = units[output, begin:][:_DEALT_AT_ONCE], values[output, begin:]
                for j in range(len(some)):  # apart, so that no look-up waits for the dealing
                    cell_of_row[j] = cell_of[some[j]]
                for j in range(len(some)):
                    dealt_to = samples[cell_of_row[j]]
                    place = filled[dealt_to]
                    filled[dealt_to] = after = place + np.uint64(1)
                    dealt[place], running[after + dealt_to] = ordered[j], weights[cell_of_row[j]]
                    if rows_share_clusters:
                        dealt_units[place] = some[j]
            for sample in range(n_samples):
                first, stop = starts[sample], starts[sample + 1]
                ranks = running[first + sample : stop + sample + 1]
                ranks[0] = total = 0.0
                for j in range(len(ranks)):
                    ranks[j] = total = total + ranks[j]
                start, width = _window(round(total, 9), trimmed, level)
                found[sample] = np.nan  # if a condition has left the sample no row
                if stop > first:
                    found[sample] = _window_mean(ranks, dealt[first:stop], start, width)
            faced = found.mean() if n_samples > 1 else 0.0
            for sample in range(n_samples):
                first, stop = starts[sample], starts[sample + 1]
                if stop == first:
                    continue
                ranks, ordered = running[first + sample : stop + sample + 1], dealt[first:stop]
                low = high = found[sample]
                n = round(ranks[-1], 9)
                start, width = _window(n, trimmed, level)
                if trimmed:
                    low = ordered[_first_past(ranks, start + 0.5)]
                    high = ordered[_first_past(ranks, n - start - 0.5)]
                mean, variance = _score_moments(ranks, ordered, trimmed, low, high)
                factor = 1 / width
                if not trimmed:
                    if rows_share_clusters:
                        members = clusters[dealt_units[first:stop]]
                        between = _cluster_variance(ranks, ordered, low, mean, members, sums)
                        variance = max(variance, between)
                    side = 0.0 if are_shared else faced - low
                    factor = _rise_per_rank(ranks, ordered, level, variance, side)
                rule = rules[sample]
                rule[0], rule[1], rule[2], rule[3] = low, high, mean, factor
            influence[:] = 0.0
            for row in range(n_rows):
                unit = unit_of_row[row]
                its = samples[cell_of[unit]]
                score = _score(of_rows[output, row], trimmed, rules[its, 0], rules[its, 1])
                influence[unit] += rules[its, 3] * (score - rules[its, 2])
    return means, influences


@kernel
def below(
    samples: Array, amounts: Floats, order: Array, ties: Array, n_samples: int, share: float
) -> Floats:
    """For each replicate and row, the amount in its sample's rows of lower value, plus this share
    of that in those of equal value."""
    found, running = np.empty(amounts.shape), np.empty(n_samples + 1)
    for replicate in range(len(amounts)):
        sample_of, amount, beneath = samples[replicate], amounts[replicate], found[replicate]
        running[:], first = 0.0, 0
        while first < len(order):
            last = int(np.int64(ties[1, order[first]]))
            for j in range(first, last):
                beneath[order[j]] = running[sample_of[order[j]]] * (1 - share)
            for j in range(first, last):
                running[sample_of[order[j]]] += amount[order[j]]
            for j in range(first, last):
                beneath[order[j]] += running[sample_of[order[j]]] * share
            first = last
    return found


@kernel
def add_by(keys: Array, amounts: Floats, count: int) -> Floats:
    """Each replicate's amounts, added up by key. `keys` has a row for each, or one for all."""
    totals = np.zeros((len(amounts), count))
    for replicate in range(len(amounts)):
        key_of = keys[replicate % len(keys)]
        for row in range(amounts.shape[1]):
            totals[replicate, key_of[row]] += amounts[replicate, row]
    return totals


@kernel
def auc(counts: Array, negatives: Array, positives: Array, ties: Array) -> Floats:
    """Each replicate's AUC. `negatives` and `positives` are the units of each class's sorted rows,
    and `ties` says how many negatives are below each positive, and how many are not above."""
    aucs, running = np.empty(len(counts)), _room_to_accumulate(counts, len(negatives))
    below, not_above = ties[0], ties[1]
    for replicate in range(len(counts)):
        of_unit = counts[replicate]
        n_negative = _accumulate(of_unit, negatives, running)
        n_positive = twice_wins = 0
        for j in range(len(positives)):
            count = of_unit[positives[j]]
            n_positive += count
            twice_wins += count * (running[below[j]] + running[not_above[j]])
        aucs[replicate] = twice_wins / (2.0 * n_positive * n_negative)
    return aucs


@summing_kernel
def spearman(
    counts: Array, units: Array, x_units: Array, y_units: Array, x_ties: Array, y_ties: Array
) -> Floats:
    """Each replicate's correlation of midranks, which are doubled and centred to stay whole."""
    correlations = np.empty(len(counts))
    x_running = _room_to_accumulate(counts, len(units))
    y_running = _room_to_accumulate(counts, len(units))
    for replicate in range(len(counts)):
        of_unit = counts[replicate]
        x_total = _accumulate(of_unit, x_units, x_running)
        y_total = _accumulate(of_unit, y_units, y_running)  # the same, but for rounding
        xx = yy = xy = 0.0
        for row in range(len(units)):
            x = float(x_running[x_ties[0, row]] + x_running[x_ties[1, row]] - x_total)
            y = float(y_running[y_ties[0, row]] + y_running[y_ties[1, row]] - y_total)
            count = of_unit[units[row]]
            xx, yy, xy = xx + count * x * x, yy + count * y * y, xy + count * x * y
        correlations[replicate] = xy / math.sqrt(xx * yy)
    return correlations
