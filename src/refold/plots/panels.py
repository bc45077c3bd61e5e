"""A picture of one or more panels, with one title and one legend."""

from collections.abc import Sequence
from typing import Any

from refold.plots.canvas import Axes, axes, label

_LETTERS_PER_INCH = 13  # of a title or a legend


class Panels:
    """A grid of axes, filled by rows. The first is the user's, if given, and they share its space.

    `heights` has the height of each row of the grid, in inches.
    """

    def __init__(
        self, ax: Axes | None, count: int, heights: Sequence[float], extra_width: float = 0.0
    ) -> None:
        self._is_new = ax is None
        first = axes(ax, sum(heights) + 0.8, extra_width)
        self._figure: Any = first.figure
        self._n_across = -(-count // len(heights))
        self._given_width = first.bbox.width / self._figure.dpi
        self.axes = [first]
        if count == 1:
            return
        shape, place = (len(heights), self._n_across), first.get_subplotspec()
        # A constrained layout makes room for the labels. Any other needs gaps for them.
        layout: Any = {"height_ratios": heights, "wspace": 0.08}
        if not self._figure.get_constrained_layout():
            layout |= {"hspace": 0.5, "wspace": 0.5}
        if place is None:
            sides = "left", "bottom", "right", "top"
            layout |= dict(zip(sides, first.get_position().extents, strict=True))
        divide = place.subgridspec if place and not self._is_new else self._figure.add_gridspec
        grid = divide(*shape, **layout)
        first.set_subplotspec(grid[0])
        self.axes += [axes(self._figure.add_subplot(grid[at])) for at in range(1, count)]

    def starts_row(self, panel: int) -> bool:
        return panel % self._n_across == 0

    def finish(self, title: str = "") -> Axes:
        """Add the title and the legend, and give the first panel."""
        first, entries = self.axes[0], dict[str, Any]()
        for ax in self.axes:
            for handle, text in zip(*ax.get_legend_handles_labels(), strict=True):
                entries.setdefault(text, handle)
        width = self._figure.bbox.width / self._figure.dpi
        room = width if self._is_new else self._given_width
        if self._is_new and self._n_across > 1:
            heading = label(title, int(_LETTERS_PER_INCH * width), 3)
            self._figure.suptitle(heading, x=0.01, ha="left", fontsize=10)
        elif title:
            # Names take the left of the figure, and the title has what they leave.
            names = (text.get_text() for ax in self.axes for text in ax.get_yticklabels())
            taken = max((len(line) for name in names for line in name.split("\n")), default=0)
            letters = max(int(_LETTERS_PER_INCH * (room - 0.6)) - taken, 40)
            first.set_title(label(title, letters, 3), loc="left", fontsize=10)
        legend = list(entries.values()), list(entries)
        if entries and self._is_new:
            widths = [max(map(len, text.split("\n"))) + 6 for text in entries]
            fits = sum(widths) <= _LETTERS_PER_INCH * width
            across = len(entries) if fits else max(int(_LETTERS_PER_INCH * width / max(widths)), 1)
            style: Any = {"ncols": across, "frameon": False, "fontsize": 9}
            self._figure.legend(*legend, loc="outside lower center", **style)
        elif entries:
            style = {"bbox_to_anchor": (0.5, 0), "borderaxespad": 4, "frameon": False, "ncols": 2}
            self.axes[-1].legend(*legend, loc="upper center", fontsize=9, **style)
        return first
