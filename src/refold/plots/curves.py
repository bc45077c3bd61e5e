"""Pictures of a classifier's ROC, precision-recall and calibration curves."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from refold.data.choices import CurveKind
from refold.data.types import Floats
from refold.plots.canvas import DATA, MUTED, Axes, axes, label


class _Style(NamedTuple):
    across: str
    up: str
    line: Mapping[str, object]
    diagonal: str | None  # what the line y = x stands for


_STYLES: dict[CurveKind, _Style] = {
    "roc": _Style("false positive rate", "true positive rate", {}, "chance"),
    # The area under these steps is the average precision.
    "precision_recall": _Style("recall", "precision", {"drawstyle": "steps-pre"}, None),
    "calibration": _Style(
        "predicted probability", "observed share", {"marker": "o", "markersize": 4}, "perfect"
    ),
}


def plot_banded(
    kind: CurveKind, curves: Mapping[str, Sequence[Floats]], level: str, title: str, ax: Axes | None
) -> Axes:
    """Draw each named curve, given as its x and y, and then its band's x, low and high."""
    ax, style = axes(ax, height=5), _STYLES[kind]
    # Curves that are added to the user's own take the next colours.
    colour = {"color": DATA} if len(curves) == 1 and not ax.lines else {}
    for name, (x, y, band_x, low, high) in curves.items():
        (line,) = ax.plot(x, y, label=label(name, 28), **style.line, **colour)  # type: ignore[arg-type]
        ax.fill_between(band_x, low, high, color=line.get_color(), alpha=0.18, linewidth=0)
    if style.diagonal and style.diagonal not in ax.get_legend_handles_labels()[1]:
        ax.axline((0, 0), slope=1, color=MUTED, linestyle="--", zorder=0, label=style.diagonal)
    ax.set(xlabel=style.across, ylabel=style.up)
    if kind != "calibration":  # whose points all lie near 0 if the class is rare
        ax.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    ax.set_title(label(title, 75, 3), loc="left", fontsize=10)
    legend = {"title": f"with {level} bands,\npoint by point", "title_fontsize": 9, "fontsize": 9}
    ax.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1), **legend)
    return ax
