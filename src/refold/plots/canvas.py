"""What all pictures share: the axes, the colours, and labels that stay text."""

import textwrap
from collections.abc import Callable
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from refold.data.errors import InputError, shown

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis
    from matplotlib.figure import Figure
else:  # Matplotlib is optional, and slow to import
    Axes = Axis = Figure = Any

DATA, CHOSEN, MUTED = "#3b6ea5", "#d1495b", "#9aa5b1"
_is_off_screen = ContextVar("is_off_screen", default=False)


def off_screen(draw: Callable[[], Axes]) -> Figure:
    """The figure that `draw` makes, kept from pyplot: it needs no display, and no closing."""
    token = _is_off_screen.set(True)
    try:
        return draw().figure  # type: ignore[return-value]
    finally:
        _is_off_screen.reset(token)


def new_figure(width: float, height: float) -> Figure:
    """A figure of this size in inches. Every picture starts from one."""
    if _is_off_screen.get():
        from matplotlib.figure import Figure

        return Figure(figsize=(width, height), layout="constrained")
    from matplotlib import pyplot

    return pyplot.figure(figsize=(width, height), layout="constrained")


def axes(ax: Axes | None, height: float = 4.2, extra_width: float = 0.0) -> Axes:
    """The user's axes, or new ones of this height. Sizes are in inches."""
    if ax is None:
        ax = new_figure(7.2 + extra_width, height).subplots()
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

    axis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))


def label(text: object, width: int = 60, lines: int = 2) -> str:
    """Users' text, wrapped to fit, with nothing that Matplotlib would read as mathematics."""
    words = "".join(letter if letter.isprintable() else " " for letter in str(text))
    whole = textwrap.wrap(words, width, break_on_hyphens=False)
    if len(whole) > lines:  # the end is kept, since long names often differ only there
        end = width // 3
        whole[lines - 1 :] = [f"{whole[lines - 1][: width - end - 1]}…{words[-end:]}"]
    wrapped = "\n".join(whole).replace("$", r"\$")
    return f" {wrapped}" if wrapped.startswith("_") else wrapped  # a legend would leave that out
