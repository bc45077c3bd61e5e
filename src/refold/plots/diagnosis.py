"""The picture of a learning curve."""

import numpy as np

from refold.data.types import Floats, Ints
from refold.plots.canvas import DATA, MUTED, Axes, axes
from refold.plots.scores import labelled, scale_x


def plot_learning(
    sizes: Ints,
    held_out: Floats,
    limits: tuple[Floats, Floats],
    training: Floats,
    level: str,
    labels: tuple[str, str, str],
    ax: Axes | None,
) -> Axes:
    """Draw the held-out score in its band, and the training score. `labels` are x, y and title."""
    ax = axes(ax)
    ax.plot(sizes, held_out, "o-", color=DATA, label="held out")
    low, high = np.where(np.isfinite(limits), limits, np.nan)
    ax.fill_between(sizes, low, high, color=DATA, alpha=0.18, lw=0, label=f"{level} interval")
    ax.plot(sizes, training, "o--", color=MUTED, label="training rows")
    scale_x(ax, sizes.astype(float))
    return labelled(ax, *labels)
