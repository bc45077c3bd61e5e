"""What all pictures share: the axes, the colours, and labels that stay text."""

import textwrap
from typing import TYPE_CHECKING, Any

from refold.data.errors import InputError, shown

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis
else:  # Matplotlib is optional, and slow to import
    Axes = Axis = Any

DATA, CHOSEN, MUTED = "#3b6ea5", "#d1495b", "#9aa5b1"


def axes(ax: Axes | None, height: float = 4.2, extra_width: float = 0.0) -> Axes:
    """The user's axes, or new ones of this height. Sizes are in inches."""
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=(7.2 + extra_width, height), layout="constrained")[1]
    elif not hasattr(ax, "spines"):
        raise InputError(
            f"ax must be one Matplotlib Axes, not {shown(ax)}. Leave it out for a new figure, and "
            "give any other argument by its name."
        )
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def whole_ticks(axis: Axis) -> None:
    """Put the ticks of an axis of counts at whole numbers."""
    from matplotlib.ticker import MaxNLocator

    axis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))


def label(text: object, width: int = 60, lines: int = 2) -> str:
    """Users' text, wrapped to fit, with nothing that Matplotlib would read as mathematics."""
    words = "".join(letter if letter.isprintable() else " " for letter in str(text))
    whole = textwrap.wrap(words, width)
    if len(whole) > lines:
        whole[lines - 1 :] = [whole[lines - 1][: width - 1] + "…"]
    return "\n".join(whole).replace("$", r"\$")
