"""Comparing text, categories and times, each in its own order."""

from dataclasses import dataclass
from datetime import time
from functools import cached_property
from typing import Any

import numpy as np

from refold.data.errors import InputError, listed, shown, suggestion
from refold.data.kinds import Kind, is_numeric, kind_of
from refold.data.labels import Labels
from refold.data.storage import categories, is_ordered
from refold.data.times import Times, read_times, sort_keys, sorts_by_spelling
from refold.data.types import Array, Container, Ints


@dataclass(frozen=True, eq=False)
class Operand:
    """One side of a comparison: a column that does not hold numbers, or a quoted text."""

    what: str
    values: Container
    labels: Labels

    @classmethod
    def of_text(cls, text: str) -> "Operand":
        levels = np.array([text], dtype=object)
        return cls("The statistic", levels, Labels(np.zeros(1, np.intp), levels))

    @cached_property
    def kind(self) -> Kind:
        """The kind of its levels, since categories may themselves be dates."""
        return kind_of(self.what, self.labels.levels)

    @cached_property
    def order(self) -> list[Any] | None:
        """All the categories of an ordered column from the lowest up, those with no rows too."""
        return categories(self.values)[1].tolist() if is_ordered(self.values) else None

    @cached_property
    def texts(self) -> Array:
        """Its levels, as text."""
        levels = self.labels.levels
        if isinstance(levels[0], bytes):  # Latin-1 has a character for every byte
            levels = np.array([level.decode("latin-1") for level in levels], dtype=object)
        return levels.astype(np.dtypes.StringDType())

    @cached_property
    def times(self) -> Times:
        """Its levels, read as times."""
        if self.labels.levels.dtype == object:
            return read_times(self.what, self.labels.levels)
        return read_times(self.what, self.values).take(self.labels.examples)

    def lacks(self, text: str) -> bool:
        """Whether no row has the text. One that differs only in case or spaces is a mistake."""
        if self.kind in (Kind.TIME, Kind.DURATION) or (self.texts == text).any():
            return False
        for level in self.texts.tolist():
            if level.strip().lower() == text.strip().lower():
                raise InputError(f"No row has the text {shown(text)}. Did you mean {shown(level)}?")
        return True


def compared_ranks(left: Operand, right: Operand, is_equality: bool) -> list[Ints]:
    """For each side, a number for each of its levels, which compares as the level does."""
    kinds = {left.kind, right.kind}
    if Kind.DURATION in kinds:
        keys = [_durations(side) for side in (left, right)]
    elif Kind.TIME in kinds:
        keys = _times(left, right)
    elif is_equality:
        keys = [left.texts, right.texts]
    elif left.order or right.order:
        keys = _places(left, right)
    elif sorts_by_spelling(np.concatenate([left.texts, right.texts])):
        keys = [left.texts, right.texts]
    else:  # the alphabet is seldom the order that text stands for
        keys = _times(left, right)
    ranks = np.unique(np.concatenate(keys), return_inverse=True)[1]
    return np.split(ranks, [len(keys[0])])


def check_rising(what: str, values: Container) -> None:
    """Refuse ordered categories that are numbers in another order, where < has two meanings."""
    order = categories(values)[1].tolist() if is_ordered(values) else []
    if order and is_numeric(order) and order != sorted(order):
        raise InputError(
            f"{what} has the ordered categories {listed(order)}, which is not the order of "
            "their values. Convert them to numbers, or to ordered categories of text."
        )


def _times(left: Operand, right: Operand) -> list[Array]:
    """Sort keys for two sides of times. One with no zone is read in the zone of the other."""
    for side in (left, right):
        if side.kind is Kind.CATEGORY:
            raise InputError(
                f"{side.what} has labels with no order, such as {shown(side.labels.levels[0])}. "
                "Compare them with == or !=, or convert them to ordered categories."
            )
    if left.times.utc is not None and right.times.utc is not None:
        return [sort_keys(side.times.instants) for side in (left, right)]
    for side, other in ((left, right), (right, left)):
        if side.times.utc is not None and side.values is side.labels.levels:
            raise InputError(
                f"{shown(side.texts[0])} has a time zone, but the other side of the comparison has "
                f"none: {other.what}. Leave the zone out."
            )
    return [sort_keys(side.times.clock) for side in (left, right)]


def _durations(side: Operand) -> Array:
    """Sort keys for durations or times of day, which may be written as text."""
    if side.kind is Kind.DURATION:
        return sort_keys(side.times.clock)
    try:
        clock = np.array([time.fromisoformat(text) for text in side.texts.tolist() if ":" in text])
    except ValueError:
        clock = np.array([])
    if len(clock) < side.labels.n_levels:
        raise InputError(
            f"{side.what} has {shown(side.texts[0])}, which cannot be compared with durations or "
            "times of day. Write it as '09:30', or convert the column to numbers."
        )
    return sort_keys(read_times(side.what, clock).clock)


def _places(left: Operand, right: Operand) -> list[Array]:
    """The place of each level among the ordered categories."""
    orders = [list(map(str, side.order)) for side in (left, right) if side.order]
    order, fewer = max(orders, key=len), min(orders[::-1], key=len)
    place_of = {text: place for place, text in enumerate(order)}
    places = [place_of.get(text, -1) for text in fewer]
    if places != sorted(places) or min(places) < 0:
        raise InputError(
            f"{left.what} has the ordered categories {listed(orders[0])}, but the other column has "
            f"{listed(orders[1])}. Give them the same ones."
        )
    for side in (left, right):
        for text in side.texts.tolist():
            if text not in place_of:
                raise InputError(
                    f"{side.what} has {shown(text)}, which is not one of the ordered categories. "
                    + suggestion(text, order)
                )
    return [np.array([place_of[text] for text in side.texts.tolist()]) for side in (left, right)]
