"""A dataclass for the records that every call makes by the dozen."""

from dataclasses import dataclass
from typing import TypeVar, dataclass_transform

T = TypeVar("T")


@dataclass_transform(eq_default=False, frozen_default=True)
def record(cls: type[T]) -> type[T]:
    """Make a dataclass that mypy keeps frozen, and that equals only itself.

    One that is frozen at run time takes several times as long to make.
    """
    return dataclass(eq=False)(cls)
