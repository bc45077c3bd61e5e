"""Pictures of held-out scores: by split, by model, by parameter and by the number of bags."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from refold.data.errors import is_real_number
from refold.data.types import Floats
from refold.plots.canvas import CHOSEN, DATA, MUTED, Axes, axes, label, whole_ticks

_MOST_POINTS, _MOST_LINES, _MOST_ROWS = 5000, 8, 15


def plot_folds(
    scores: Floats,
    estimate: float,
    limits: tuple[float, float] | None,
    level: str,
    metric: str,
    title: str,
    ax: Axes | None,
) -> Axes:
    """Draw each split's score as a point, and the estimate as a line in its interval."""
    ax = axes(ax)
    splits = np.arange(len(scores))[:: len(scores) // _MOST_POINTS + 1]
    if np.isfinite(scores).any():
        size = 6 if len(splits) <= 50 else 2.5
        ax.plot(splits + 1, scores[splits], "o", color=DATA, markersize=size, label="each split")
    ax.axhline(estimate, color=CHOSEN, label="estimate")
    if limits is not None and np.isfinite(limits).all():
        ax.axhspan(*limits, color=CHOSEN, alpha=0.15, linewidth=0, label=f"{level} interval")
    whole_ticks(ax.xaxis)
    ax.xaxis.set_visible(bool(np.isfinite(scores).any()))
    return labelled(ax, "split", metric, title)


def plot_scores(
    names: Sequence[str],
    scores: Floats,
    lows: Floats,
    highs: Floats,
    what: str,
    title: str,
    ax: Axes | None,
) -> Axes:
    """Draw each model's score on a line of its own, with its interval."""
    arms = np.maximum([scores - lows, highs - scores], 0)  # a percentile interval may miss it
    return labelled(_error_bars(names, scores, arms, ax), what, "", title)


def plot_differences(
    names: Sequence[str],
    differences: Floats,
    lows: Floats,
    highs: Floats,
    what: str,
    title: str,
    ax: Axes | None,
) -> Axes:
    """Draw each model's difference from the baseline, with its interval."""
    ax = plot_scores(names, differences, lows, highs, what, title, ax)
    ax.axvline(0, color=MUTED, linestyle="--", zorder=0)
    return ax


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
    edges = scores[best] - errors[best], scores[best] + errors[best]
    if across is None or len(set(lines)) > _MOST_LINES:
        order = np.argsort(abs(scores - scores[best]), kind="stable").tolist()
        nearest = [each for each in order if each not in dropped][:_MOST_ROWS]
        rows = nearest if chosen in nearest else [*nearest, chosen]
        ax = _error_bars(np.array(settings(varying))[rows].tolist(), scores[rows], errors[rows], ax)
        ax.axvspan(*edges, **band)
        ax.plot(scores[chosen], rows.index(chosen), "o", label="chosen", **mark)
        part = f" (the best {len(rows)} of {len(scores):,})" if len(rows) < len(scores) else ""
        return labelled(ax, metric + part, "", title)

    ax, x = axes(ax), np.array(parameters[across], dtype=float)
    for line in dict.fromkeys(lines):
        on = np.flatnonzero(lines == line)[np.argsort(x[lines == line])]
        style: Any = {"label": label(line, 28)} if line else {"color": DATA}
        ax.errorbar(x[on], scores[on], errors[on], fmt="o-", markersize=4, elinewidth=0.7, **style)
    ax.axhspan(*edges, **band)
    ax.plot(x[chosen], scores[chosen], "o", label="chosen", **mark)
    if len(left := x[list(dropped)]):  # they have no score, and so sit along the top
        top: Any = {"transform": ax.get_xaxis_transform(), "color": MUTED, "label": "dropped"}
        ax.plot(left, np.full(len(left), 0.98), "x", **top)
    scale_x(ax, x)
    return labelled(ax, across, metric, title)


def _text(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def scale_x(ax: Axes, x: Floats) -> None:
    """Use a log scale for values that span orders of magnitude, and whole ticks for counts."""
    positive = np.unique(x[(x > 0) & np.isfinite(x)])
    if len(positive) > 2 and positive[-1] > max(5 * np.median(positive), 50 * positive[0]):
        if x.min() > 0:
            ax.set_xscale("log")
        else:
            ax.set_xscale("symlog", linthresh=positive[0])
        ax.xaxis.set_major_formatter("{x:g}")
        ax.tick_params(axis="x", which="minor", labelbottom=False)
    elif (x == x.round()).all():
        whole_ticks(ax.xaxis)


def _error_bars(names: Sequence[str], values: Floats, errors: Any, ax: Axes | None) -> Axes:
    """Draw a line for each name. `errors` reach both ways, or are a pair for below and above."""
    ax = axes(ax, height=1.7 + 0.36 * len(names))
    errors = np.nan_to_num(errors, posinf=0)
    ax.errorbar(values, range(len(names)), xerr=errors, fmt="o", color=DATA, capsize=3)
    failed = [" (failed)" if np.isnan(value) else "" for value in values]
    ticks = [label(name + mark, 42) for name, mark in zip(names, failed, strict=True)]
    ax.set_yticks(range(len(names)), ticks, fontsize=8.5)
    ax.set_ylim(len(names) - 0.4, -0.6)
    return ax


def labelled(ax: Axes, xlabel: str, ylabel: str, title: str) -> Axes:
    ax.set_xlabel(label(xlabel, 55))
    ax.set_ylabel(label(ylabel, 40))
    ax.set_title(label(title, 75 if ylabel else 58, 3), loc="left", fontsize=10)
    if ax.get_legend_handles_labels()[0]:
        ax.legend(fontsize=9, frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    return ax


def plot_curve(errors: Floats, metric: str, ax: Axes | None) -> Axes:
    """Draw the error of the first 1, 2, ... models, and mark that of them all."""
    ax = axes(ax)
    ax.plot(np.arange(1, len(errors) + 1), errors, color=DATA)
    ax.plot(len(errors), errors[-1], "o", color=CHOSEN)
    ax.axhline(errors[-1], color=CHOSEN, linewidth=1, linestyle="--", alpha=0.6)
    whole_ticks(ax.xaxis)
    ax.set(xlabel="number of models", ylabel=f"out-of-bag {metric}")
    ax.set_title(f"Out-of-bag {metric} of {len(errors):,} models: {errors[-1]:.4g}")
    return ax
