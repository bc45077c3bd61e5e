"""A null distribution, with what was observed."""

from typing import TYPE_CHECKING, Any

import numpy as np

from refold.data.types import Floats
from refold.plots.canvas import CHOSEN, axes, histogram, label, legend_above

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def null_distribution(
    ax: "Axes | None", name: str, null: Floats, observed: Floats, caption: str
) -> "Axes":
    """Draw the values by chance, with a line at one observed value or a tick at each of many."""
    ax = axes(ax)
    histogram(ax, null, "by chance")
    finite = observed[np.isfinite(observed)]
    height, width = (1, 2) if len(observed) == 1 else (0.08, 1)
    style: Any = {"color": CHOSEN, "linewidth": width, "label": caption}
    ax.vlines(finite, 0, height, transform=ax.get_xaxis_transform(), **style)
    ax.set(xlabel=label(name), ylabel="arrangements")
    legend_above(ax)
    return ax
