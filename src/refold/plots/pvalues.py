"""The picture of several tests: which of them pass, before and after adjustment."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from refold.data.types import Array, Floats, Ints
from refold.plots.canvas import CHOSEN, DATA, MUTED, Axes, label
from refold.plots.intervals import MOST_ROWS, N_NAMED, extra_width_for, height_for, name_rows
from refold.plots.order import Run
from refold.plots.panels import Panels
from refold.plots.scale import finite, scale_x, set_scale

_LEVEL = 0.05


class PvalueSet(NamedTuple):
    """The p-values of several outputs."""

    names: Sequence[str]
    plain: Floats
    adjusted: Floats | None
    adjustment: str | None
    ranking: Ints  # from the strongest finding to the weakest

    @property
    def final(self) -> Floats:
        return self.plain if self.adjusted is None else self.adjusted


def plot_findings(found: PvalueSet, run: Run | None, ax: Axes | None) -> Axes:
    """Draw a row for each test or, for very many, all of them above rows for the strongest.

    `run` gives the outputs' positions, if they have an order.
    """
    count = len(found.names)
    is_long = count > MOST_ROWS
    shown = found.ranking[: N_NAMED // 2 if run else N_NAMED] if is_long else np.arange(count)
    names = [found.names[output] for output in shown.tolist()]
    heights = [2.8] * is_long + [height_for(names)]
    panels = Panels(ax, len(heights), heights, extra_width_for(names))
    pvalues = finite(found.plain, _LEVEL / 5)
    edges = max(pvalues[pvalues > 0].min(), 1e-30) / 1.6, 1.3
    quantity = "p-value, on a log scale"
    if is_long:
        top, x = panels.axes[0], run.positions if run else np.arange(count) + 1
        _draw_pvalues(top, found, np.arange(count), x, "y", edges)
        scale_x(top, x)
        top.set(xlabel=label(run.across if run else "each output, in the order given"))
        top.set_ylabel(quantity)
        quantity += f" (the strongest {len(shown)} of {count:,})"
    rows = panels.axes[-1]
    _draw_pvalues(rows, found, shown, np.arange(len(shown)), "x", edges)
    figures = ["not tested" if np.isnan(it) else f"p = {it:.2g}" for it in found.final[shown]]
    name_rows(rows, names, figures)
    rows.set_xlabel(quantity)
    n_before, n_after = (np.count_nonzero(it <= _LEVEL) for it in (found.plain, found.final))
    title = f"{n_after:,} of {np.count_nonzero(~np.isnan(found.plain)):,} have p of 0.05 or less"
    if found.adjusted is None:
        return panels.finish(f"{title}, with no adjustment")
    return panels.finish(f"{title} after adjustment ({found.adjustment}), and {n_before:,} before")


def _draw_pvalues(
    ax: Axes, found: PvalueSet, outputs: Ints, along: Array, which: Any, edges: tuple[float, float]
) -> None:
    """Draw these outputs' p-values on the axis `which`, with the smallest farthest out."""
    plain, final = (np.maximum(it[outputs], edges[0] * 1.3) for it in (found.plain, found.final))
    is_across, passes = which == "x", final <= _LEVEL

    def dots(pvalues: Floats, these: Array, **style: Any) -> None:
        if these.any():
            pair = pvalues[these], along[these]
            ax.plot(*pair[:: 1 if is_across else -1], "o", ms=6 if is_across else 3, **style)

    set_scale(ax, which, "log", edges)
    (ax.xaxis if is_across else ax.yaxis).set_inverted(True)
    kind = "p"
    if found.adjusted is not None:
        kind = "adjusted p"
        if is_across:
            ax.hlines(along, plain, final, color=MUTED, linewidth=0.8)
        dots(plain, ~np.isnan(plain), color=MUTED, mfc="white", label="before adjustment")
    dots(final, final > _LEVEL, color=DATA, label=f"{kind} > 0.05")
    dots(final, passes, color=CHOSEN, label=f"{kind} ≤ 0.05")
    line = ax.axvline if is_across else ax.axhline
    line(_LEVEL, color="black", linewidth=0.7, linestyle="--", label="0.05")
