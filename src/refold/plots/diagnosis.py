"""The picture of a learning curve."""

from dataclasses import replace

from refold.data.types import Floats, Ints
from refold.plots.canvas import MUTED, Axes
from refold.plots.intervals import IntervalSet, LinePanel, draw_lines
from refold.plots.panels import Panels
from refold.plots.scale import finite, unflattened


def plot_learning(
    sizes: Ints, held_out: IntervalSet, training: Floats, across: str, title: str, ax: Axes | None
) -> Axes:
    """Draw the held-out score in its band, and the training score."""
    panels = Panels(ax, 1, [3.6])
    (ax,), anchors = panels.axes, finite(finite(held_out.estimates)[-1:], training)
    held_out = replace(held_out, span=unflattened(held_out.estimates, held_out.limits, anchors))
    draw_lines(ax, LinePanel(across, {"held out": (sizes, held_out)}), ["held out"])
    ax.plot(sizes, training, ".--", color=MUTED, label="training rows")
    return panels.finish(title)
