"""What all pictures share: the axes, the colours, and labels that stay text."""

import textwrap
from typing import TYPE_CHECKING

import numpy as np

from refold.data.types import Floats

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis

DATA, CHOSEN, MUTED = "#3b6ea5", "#d1495b", "#9aa5b1"


def axes(ax: "Axes | None", height: float = 4.2) -> "Axes":
    """The user's axes, or new ones of this height in inches."""
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=(7.2, height), layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def whole_ticks(axis: "Axis") -> None:
    """Put the ticks of an axis of counts at whole numbers."""
    from matplotlib.ticker import MaxNLocator

    axis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))


def legend_above(ax: "Axes") -> None:
    ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, frameon=False, borderaxespad=0.2)


def label(text: object, width: int = 60, lines: int = 2) -> str:
    """Users' text, wrapped to fit, with nothing that Matplotlib would read as mathematics."""
    words = "".join(letter if letter.isprintable() else " " for letter in str(text))
    whole = textwrap.wrap(words, width)
    if len(whole) > lines:
        whole[lines - 1 :] = [whole[lines - 1][: width - 1] + "…"]
    return "\n".join(whole).replace("$", r"\$")


def histogram(ax: "Axes", values: Floats, caption: str) -> None:
    """Draw a histogram without far outliers, or a line for each of a few distinct values."""
    values = values[np.isfinite(values)]
    if not len(values):
        return
    low, high = np.quantile(values, [0.001, 0.999])
    values = values[(values >= 2 * low - high) & (values <= 2 * high - low)]
    steps = np.round((values - low) / ((high - low) or 1), 9)
    _, first, counts = np.unique(steps, return_index=True, return_counts=True)
    if len(counts) <= min(60, len(values) / 2):
        ax.vlines(values[first], 0, counts, color=DATA, linewidth=4, label=caption)
        ax.set_ylim(bottom=0)
    else:
        ax.hist(values, bins=min(50, 5 + len(values) // 10), color=DATA, label=caption)
