"""What every result can do: print, convert, plot and save."""

import os
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from itertools import compress, repeat
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from refold.data.keywords import our_attribute
from refold.data.messages import Message
from refold.data.size import NOT_YET_KNOWN, DataSize
from refold.results.display import Report, as_html, as_text

if TYPE_CHECKING:
    import pandas
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Result(ABC):
    """The base of every result, which prints, plots, saves and converts to a frame or a dict.

    Results cannot be changed, and neither can their arrays.

    Attributes
    ----------
    seed : int
        The seed that repeats the result.
    path : str
        Which computation ran, such as a shortcut or refitting.
    notes : tuple of str
        What you should know before relying on the result.

    Notes
    -----
    Subclasses are dataclasses with the same options. Fields that start with `_` are private.

    Examples
    --------
    >>> import refold
    >>> result = refold.jackknife([2, 4, 6, 8], "mean", rng=7)
    >>> isinstance(result, refold.Result), result.seed
    (True, 7)
    """

    seed: int
    path: str
    notes: tuple[str, ...] = ()
    _size: DataSize = NOT_YET_KNOWN  # a procedure that sees only part of the data leaves it
    _on_request: ClassVar[tuple[str, ...]] = ()  # the attributes that are computed when first read
    _not_in_dict: ClassVar[tuple[str, ...]] = ()  # those that no seed repeats, or JSON cannot hold

    def __post_init__(self) -> None:
        frozen(vars(self))

    if not TYPE_CHECKING:  # or a type checker would accept every attribute

        def __getattr__(self, name: str) -> Any:
            ours = our_attribute(name)
            if ours and ours.removesuffix("()") in dir(self):
                raise AttributeError(f"{type(self).__name__} has no {name!r}. Use its {ours}.")
            return object.__getattribute__(self, name)  # raises Python's own error

    @property
    def _method(self) -> str:
        """The method in a few words, for saved files. By default it is `method`, or `scheme`."""
        return getattr(self, "method", None) or vars(self)["scheme"]

    @property
    def _level(self) -> float | None:
        """The level of the result's intervals, if it has any."""
        return getattr(self, "confidence_level", None)

    @abstractmethod
    def _columns(self) -> Mapping[str, Sequence[Any] | np.ndarray]:
        """The columns of `to_frame()`."""

    @abstractmethod
    def _report(self) -> Report:
        """What is printed."""

    @abstractmethod
    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the result.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default, on a new figure.

        Returns
        -------
        matplotlib.axes.Axes
            The axes that were drawn on.
        """

    def to_frame(self) -> "pandas.DataFrame":
        """Convert the result to a table.

        Returns
        -------
        pandas.DataFrame
            A row for each output, model, candidate or size, or for bagging each row of the data.

        Examples
        --------
        >>> import refold
        >>> list(refold.jackknife([2, 4, 6, 8], "mean").to_frame())
        ['name', 'estimate', 'standard_error', 'bias', 'low', 'high']
        """
        import pandas

        return pandas.DataFrame(self._columns())

    def to_dict(self) -> dict[str, Any]:
        """Convert the attributes to plain values, fit for JSON.

        Returns
        -------
        dict
            The value of each attribute by name. Infinite and undefined numbers are None.

        Examples
        --------
        >>> import refold
        >>> refold.jackknife([2, 4, 6, 8], "mean").to_dict()["estimate"]
        5.0
        """
        names = [*(field.name for field in fields(self)), *self._on_request]
        public = [
            name for name in names if not name.startswith("_") and name not in self._not_in_dict
        ]
        # Long arrays go last, so that the answer heads a JSON file.
        public.sort(key=lambda name: getattr(getattr(self, name), "size", 0) > 100)
        return {name: plain(getattr(self, name)) for name in public}

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write the result to a file, in the format that the file's ending names.

        Parameters
        ----------
        path : str or Path
            The file, which is replaced if it exists. ".csv" and ".parquet" hold the table of
            `to_frame`, and ".json" the values of `to_dict`. ".xlsx" has the table, the finding and
            the notes. ".html" is one self-contained page, with the picture too. The last three
            record the version, method, level, seed, and numbers of rows and groups.

        Returns
        -------
        Path
            The file that was written, with any ~ replaced by the home folder.

        Raises
        ------
        InputError
            If the ending is not one of these, the folder does not exist, or the table is too long
            for Excel. A file is written whole or not at all.

        Examples
        --------
        >>> import refold, tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     refold.jackknife([2, 4, 6, 8], "mean").save(f"{folder}/mean.html").name
        'mean.html'
        """
        from refold.results.saving.formats import save_result

        return save_result(self, path)

    def summary(self, notes: bool = True) -> str:
        """Give the text that printing the result shows.

        Parameters
        ----------
        notes : bool, default True
            Whether to include the notes.

        Returns
        -------
        str
            A heading, a table and a sentence that states the finding.
        """
        return as_text(self._report(), self._footer(), self.notes if notes else ())

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        return as_html(self._report(), self._footer(), self.notes)

    def _footer(self) -> str:
        return f"path: {self.path}; seed: {self.seed}"


def frozen(fields: dict[str, Any]) -> dict[str, Any]:
    """A result's fields, with the arrays made read-only and the notes' tags resolved, in place."""
    if "notes" in fields:
        fields["notes"] = tuple(map(Message, fields["notes"]))
    holders = map(isinstance, fields.values(), repeat((np.ndarray, tuple)))
    for value in compress(fields.values(), holders):
        if isinstance(value, np.ndarray):
            value.setflags(write=False)
        elif value and not isinstance(value[0], (str, int, dict)):
            for array in value:
                if isinstance(array, np.ndarray):
                    array.setflags(write=False)
    return fields


def plain(value: Any) -> Any:
    """The value in the types that JSON has."""
    if isinstance(value, np.ndarray | np.generic):
        if value.dtype.kind in "biu" or (value.dtype.kind == "f" and np.isfinite(value).all()):
            return value.tolist()
        return plain(value.astype(str).tolist() if value.dtype.kind in "mM" else value.tolist())
    if isinstance(value, float):
        return value if np.isfinite(value) else None
    if isinstance(value, Result):
        return value.to_dict()
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return value if isinstance(value, int | None) else str(value)


def full_name(subject: str, name: str) -> str:
    """An output's name, with the statistic in front where the name is only a contrast."""
    return f"{subject}: {name}" if subject else name


def float_or_array(values: Sequence[float]) -> Any:
    """The value of a lone output, or an array of those of several."""
    return float(values[0]) if len(values) == 1 else np.array(values, float)


def as_list(values: Any) -> list[Any]:
    """The reverse: a list with an item for each output."""
    return values.tolist() if isinstance(values, np.ndarray) else [values]


def one_or_many(values: np.ndarray) -> Any:
    """The values without their last axis, of outputs or metrics, if it has only one entry."""
    if values.shape[-1] != 1:
        return values
    return values[0].item() if values.ndim == 1 else values[..., 0]
