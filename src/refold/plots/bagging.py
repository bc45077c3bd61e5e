"""Out-of-bag error against the number of models."""

from typing import TYPE_CHECKING

import numpy as np

from refold.data.types import Floats
from refold.plots.canvas import CHOSEN, DATA, axes, whole_ticks

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def plot_curve(errors: Floats, metric: str, ax: "Axes | None") -> "Axes":
    """Draw the error of the first 1, 2, ... models, and mark that of them all."""
    ax = axes(ax)
    ax.plot(np.arange(1, len(errors) + 1), errors, color=DATA)
    ax.plot(len(errors), errors[-1], "o", color=CHOSEN)
    ax.axhline(errors[-1], color=CHOSEN, linewidth=1, linestyle="--", alpha=0.6)
    whole_ticks(ax.xaxis)
    ax.set(xlabel="number of models", ylabel=f"out-of-bag {metric}")
    ax.set_title(f"Out-of-bag {metric} of {len(errors):,} models: {errors[-1]:.4g}")
    return ax
