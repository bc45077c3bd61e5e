"""Pictures of held-out scores: by split, by parameter and by the number of bags."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from refold.data.errors import is_real_number
from refold.data.types import Array, Floats, Ints
from refold.plots.canvas import CHOSEN, DATA, MUTED, Axes, axes, label, whole_ticks
from refold.plots.intervals import (
    MOST_LINES,
    IntervalSet,
    LinePanel,
    draw_lines,
    draw_rows,
    extra_width_for,
    height_for,
    name_rows,
)
from refold.plots.order import positions_of
from refold.plots.panels import Panels
from refold.plots.scale import edges_around, mark_off_scale, scale_x, unflattened

_MOST_POINTS, _MOST_ROWS, _MOST_UNSCORED = 5000, 15, 3


class Periods(NamedTuple):
    """The stretch of time that each split of a backtest tests."""

    times: Array  # the distinct ones, rising
    first: Ints  # positions among them
    last: Ints


def plot_folds(
    scores: Floats,
    overall: IntervalSet,
    periods: Periods | None,
    by_lead: LinePanel | None,
    title: str,
    ax: Axes | None,
) -> Axes:
    """Draw each split's score, and the estimate as a line in its interval; and any leads below."""
    panels = Panels(ax, 1, [3.6]) if by_lead is None else Panels(ax, 2, [2.7, 2.5])
    ax, splits = panels.axes[0], np.arange(len(scores))[:: len(scores) // _MOST_POINTS + 1]
    dots: Any = {"color": DATA, "markersize": 6 if len(splits) <= 50 else 2.5}
    if periods is not None:
        _draw_periods(ax, scores[splits], periods, splits, dots)
    else:
        ax.plot(splits + 1, scores[splits], "o", label="each split", **dots)
        whole_ticks(ax.xaxis)
        ax.set_xlabel("split")
    ax.axhline(overall.estimates[0], color=CHOSEN, label="estimate")
    if np.isfinite(overall.limits).all():
        band: Any = {"color": CHOSEN, "alpha": 0.15, "linewidth": 0, "label": overall.caption}
        ax.axhspan(*overall.limits[:, 0], **band)
    ax.set_ylabel(label(overall.quantity, 30))
    if by_lead is not None:
        draw_lines(panels.axes[1], by_lead, list(by_lead.lines))
    return panels.finish(title)


def _draw_periods(ax: Axes, scores: Floats, periods: Periods, splits: Ints, dots: Any) -> None:
    """Draw each split's score in the middle of the times that it tests, with a bar across them."""
    times = positions_of(periods.times)
    is_measured = times is not None and (times[1:] > times[:-1]).all()
    x: Any = times if is_measured else np.arange(len(periods.times))
    if x.dtype.kind == "M":
        x = x.astype("M8[us]")  # in a coarse unit, the middle would be rounded
    first, last = x[periods.first[splits]], x[periods.last[splits]]
    ax.plot(first + (last - first) / 2, scores, "o", label="each split", **dots)
    ax.hlines(scores, first, last, color=DATA, linewidth=1)
    if is_measured:
        scale_x(ax, x[periods.first.min() :], may_be_log=False)
    else:
        ticks = np.unique(np.linspace(first.min(), last.max(), 6).round().astype(int))
        ax.set_xticks(ticks, [label(time, 10) for time in periods.times[ticks]])
    ax.set_xlabel(f"{'dates' if x.dtype.kind == 'M' else 'times'} that were tested")


def plot_tuning(
    parameters: Mapping[str, Sequence[Any]],
    scores: Floats,
    errors: Floats,
    best_and_chosen: tuple[int, int],
    dropped: Collection[int],
    metric: str,
    title: str,
    ax: Axes | None,
) -> Axes:
    """Draw curves along the numeric parameter with most values or, failing that, a ranked list."""
    best, chosen = best_and_chosen
    texts = {name: [_text(value) for value in values] for name, values in parameters.items()}
    varying = [name for name in texts if len(set(texts[name])) > 1] or list(texts)
    numeric = [name for name in varying if all(map(is_real_number, parameters[name]))]
    across = max(numeric, key=lambda name: len(set(texts[name])), default=None)

    def settings(names: Sequence[str]) -> list[str]:
        """Each candidate's values of these parameters, as text."""
        cells = [
            [f"{name.rpartition('__')[2]}={text}" if text else "" for text in texts[name]]
            for name in names
        ]
        return [", ".join(column[i] for column in cells if column[i]) for i in range(len(scores))]

    lines = np.array(settings([name for name in varying if name != across]))
    mark: Any = {"color": CHOSEN, "markersize": 13, "fillstyle": "none", "markeredgewidth": 2}
    band: Any = {"color": MUTED, "alpha": 0.2, "linewidth": 0, "label": "best ± 1 s.e."}
    near_best = scores[best] - errors[best], scores[best] + errors[best]
    limits = np.array([scores - errors, scores + errors])
    is_dropped = np.isin(np.arange(len(scores)), list(dropped))
    unscored = {"dropped": is_dropped, "failed": np.isnan(scores) & ~is_dropped}
    if across is None or len(set(lines)) > MOST_LINES:
        order = np.argsort(abs(scores - scores[best]), kind="stable").tolist()
        kept = [each for each in order if not np.isnan(scores[each])][:_MOST_ROWS]
        examples = [np.flatnonzero(these)[:_MOST_UNSCORED] for these in unscored.values()]
        rows = list(dict.fromkeys([*kept, chosen, *np.concatenate(examples).tolist()]))
        every = settings(varying)
        names = [every[row] for row in rows]
        panels = Panels(ax, 1, [height_for(names)], extra_width_for(names))
        (ax,), span = (
            panels.axes,
            unflattened(scores[rows], limits[:, rows], scores[[best, chosen]]),
        )
        draw_rows(ax, IntervalSet(metric, scores[rows], limits[:, rows], "± 1 s.e.", span=span))
        figures = ["failed" if np.isnan(score) else f"{score:.4g}" for score in scores]
        name_rows(ax, names, ["dropped" if row in dropped else figures[row] for row in rows])
        ax.axvspan(*near_best, **band)
        ax.plot(scores[chosen], rows.index(chosen), "o", label="chosen", **mark)
        counts = [f"{it.sum():,} {why}" for why, it in unscored.items() if it.any()]
        part = "; ".join([f"the best {len(kept)} of {len(scores):,}", *counts])
        ax.set_xlabel(label(f"{metric} ({part})" if len(rows) < len(scores) else metric))
        return panels.finish(title)

    panels, x = Panels(ax, 1, [3.8]), np.array(parameters[across], dtype=float)
    (ax,) = panels.axes
    low, high = edges_around(unflattened(scores, limits, scores[[best, chosen]]))
    # Candidates with no score get a strip for each line, below the scores.
    strips = list(dict.fromkeys(lines[np.isnan(scores)]))
    step = (high - low) * 0.04
    ax.set_ylim(low - step * len(strips), high)
    if strips:
        ax.set_yticks([tick for tick in ax.get_yticks() if low <= tick <= high])
        ax.axhline(low + 0.2 * step, color=MUTED, linewidth=0.5)
    for number, line in enumerate(dict.fromkeys(lines)):
        on = np.flatnonzero(lines == line)[np.argsort(x[lines == line])]
        colour = f"C{number}" if line else DATA
        style: Any = {"label": label(line, 40), "color": colour, "markersize": 4}
        ax.plot(x[on], scores[on], "o-", **style)
        ax.vlines(x[on], *limits[:, on], color=colour, linewidth=0.7, zorder=1.5)
        mark_off_scale(ax, x[on], scores[on], colour)
        for (why, these), marker in zip(unscored.items(), "x+", strict=True):
            if len(left := x[on][these[on]]):
                level = low - step * (strips.index(line) + 0.4)
                ax.plot(left, np.full(len(left), level), marker, color=colour, label=why)
    ax.axhspan(*near_best, **band)
    ax.plot(x[chosen], scores[chosen], "o", label="chosen", **mark)
    scale_x(ax, x)
    ax.set(xlabel=label(across), ylabel=label(metric, 40))
    return panels.finish(title)


def _text(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def plot_curve(errors: Floats, metric: str, ax: Axes | None) -> Axes:
    """Draw the error of the first 1, 2, ... models, and mark that of them all."""
    ax = axes(ax)
    ax.plot(np.arange(1, len(errors) + 1), errors, color=DATA)
    ax.plot(len(errors), errors[-1], "o", color=CHOSEN)
    ax.axhline(errors[-1], color=CHOSEN, linewidth=1, linestyle="--", alpha=0.6)
    whole_ticks(ax.xaxis)
    ax.set(xlabel="number of models", ylabel=label(f"out-of-bag {metric}", 40))
    ax.set_title(label(f"Out-of-bag {metric} of {len(errors):,} models: {errors[-1]:.4g}"))
    return ax
