"""What every result can do: print, convert and plot."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any

import numpy as np

from refold.methods.display import Report, as_html, as_text

if TYPE_CHECKING:
    import pandas
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Result(ABC):
    """`seed` repeats the result, and `path` says which computation ran.

    Subclasses are dataclasses with the same options. Fields that start with `_` are private.
    """

    seed: int
    path: str
    notes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for value in vars(self).values():
            for array in value if isinstance(value, tuple) else (value,):
                if isinstance(array, np.ndarray):
                    array.flags.writeable = False

    @abstractmethod
    def _columns(self) -> Mapping[str, Sequence[Any] | np.ndarray]:
        """The columns of `to_frame()`."""

    @abstractmethod
    def _report(self) -> Report:
        """What is printed."""

    @abstractmethod
    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the result, on `ax` if given, and return the axes."""

    def to_frame(self) -> "pandas.DataFrame":
        import pandas

        return pandas.DataFrame(self._columns())

    def to_dict(self) -> dict[str, Any]:
        """The attributes as plain values, fit for JSON. Infinite and undefined numbers are None."""
        public = [field.name for field in fields(self) if not field.name.startswith("_")]
        # Long arrays go last, so that the answer heads a JSON file.
        public.sort(key=lambda name: getattr(getattr(self, name), "size", 0) > 100)
        return {name: plain(getattr(self, name)) for name in public}

    def summary(self, notes: bool = True) -> str:
        """The printed form."""
        return as_text(self._report(), self._footer(), self.notes if notes else ())

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        return as_html(self._report(), self._footer(), self.notes)

    def _footer(self) -> str:
        return f"path: {self.path}; seed: {self.seed}"


def plain(value: Any) -> Any:
    """The value in the types that JSON has."""
    if isinstance(value, np.ndarray | np.generic):
        if value.dtype.kind in "biu" or (value.dtype.kind == "f" and np.isfinite(value).all()):
            return value.tolist()
        return plain(value.astype(str).tolist() if value.dtype.kind in "mM" else value.tolist())
    if isinstance(value, float):
        return value if np.isfinite(value) else None
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return value if isinstance(value, str | int | None) else str(value)


def full_name(subject: str, name: str) -> str:
    """An output's name, with the statistic in front where the name is only a contrast."""
    return f"{subject}: {name}" if subject else name


def one_or_many(values: np.ndarray) -> Any:
    """Outputs lie along the last axis, which goes if there is only one."""
    if values.shape[-1] != 1:
        return values
    return values[0].item() if values.ndim == 1 else values[..., 0]
