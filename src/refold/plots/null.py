"""A null distribution, with what was observed."""

from typing import TYPE_CHECKING

import numpy as np

from refold.data.types import Floats
from refold.plots.canvas import CHOSEN, axes, label
from refold.plots.estimates import histogram, legend

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def null_distribution(
    ax: "Axes | None", name: str, null: Floats, observed: Floats, caption: str
) -> "Axes":
    ax = axes(ax)
    histogram(ax, null, "by chance")
    finite = observed[np.isfinite(observed)]
    height, width = (1, 2) if len(observed) == 1 else (0.08, 1)
    style = {"color": CHOSEN, "linewidth": width, "label": caption}
    ax.vlines(finite, 0, height, transform=ax.get_xaxis_transform(), **style)  # type: ignore[arg-type]
    ax.set(xlabel=label(name), ylabel="arrangements")
    legend(ax)
    return ax
