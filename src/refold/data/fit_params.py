"""The argument `params`: keywords for a model's `fit`, of which some have a value for each row."""

from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from refold.data.containers import accept, column, n_rows, take
from refold.data.design import checked_weights
from refold.data.errors import InputError, as_given, shown
from refold.data.messages import keyword
from refold.data.types import Container, Ints

# The boosting libraries' names for a starting prediction, which a model does not remember.
OFFSETS = ("init_score", "base_margin", "baseline")
# These always have a value for each row, so a column's name may stand for them.
_OF_ROWS = ("sample_weight", *OFFSETS)
_ROLES = ("groups", "strata", "time", "weights")


@dataclass(frozen=True, eq=False)
class FitParams:
    """Keywords for `fit`. In a pipeline, a name may start with a step's, as in "step__name"."""

    values: Mapping[str, Any] = field(default_factory=dict)
    per_row: frozenset[str] = frozenset()  # the names of the values that are split with the rows
    columns: tuple[Hashable, ...] = ()  # those of X that were named as values

    def __bool__(self) -> bool:
        return bool(self.values)

    @classmethod
    def of(cls, X: Container, params: Any) -> "FitParams":
        """The user's `params`. As in scikit-learn, an array as long as X is split with it."""
        if params is None:
            return NO_PARAMS
        if isinstance(params, cls):  # from a loop around this one, which took its columns out of X
            return replace(params, columns=())
        if not (isinstance(params, Mapping) and all(isinstance(name, str) for name in params)):
            example = '{"sample_weight": weights}'
            raise InputError(f"{as_given('params', params)} is not a dict such as {example}.")
        values, per_row, named = dict(params), set(), named_params(params)
        for name, value in params.items():
            if _bare(name) in _ROLES:
                raise InputError(
                    f"{_argument(name)} would reach only the fits. Give {keyword(_bare(name))} "
                    "itself, which the splits and the score respect too."
                )
            is_of_rows = _bare(name) in _OF_ROWS and value is not None
            if name in named:
                value = column(X, value, _argument(name))
            if is_of_rows or _length(value) == n_rows(X):
                values[name] = accept(_argument(name), value)
                per_row.add(name)
        return cls(values, frozenset(per_row), tuple(named.values()))

    @property
    def weights(self) -> list[str]:
        """The names of those that weight the rows."""
        return [name for name in self.per_row if _bare(name) == "sample_weight"]

    def check_weights(self, kept: Ints | None) -> None:
        """Refuse negative weights, which some models fit to without a word."""
        for name in self.weights:
            checked_weights(_argument(name), self.values[name], kept)

    @property
    def notes(self) -> tuple[str, ...]:
        return tuple(
            f"{_argument(name)} is given to fit alone, so the predictions leave it out."
            for name in sorted(self.per_row)
            if _bare(name) in OFFSETS
        )

    def of_rows(self, complete: bool = False) -> dict[str, Container]:
        """The values for each row, as messages name them; or those that must be `complete`."""
        names = [name for name in sorted(self.per_row) if _bare(name) in _OF_ROWS or not complete]
        return {_argument(name): self.values[name] for name in names}

    def take(self, rows: Ints, names: Collection[str] | None = None) -> "FitParams":
        """The keywords for a fit to these rows. Only the `names` move, if those are given."""
        names = self.per_row if names is None else names
        if not names:
            return self
        taken = {name: take(self.values[name], rows) for name in names}
        return replace(self, values={**self.values, **taken})

    def for_part(self, part: str, parts: Collection[str], bare: Collection[str]) -> "FitParams":
        """The keywords of one of several `parts`, such as a pipeline's steps.

        Those are the ones with its name in front and, of those with no part's name, the `bare`.
        """
        names = {name: name for name in bare if name.partition("__")[0] not in parts}
        for name in self.values:
            if name.startswith(f"{part}__"):
                names[name.removeprefix(f"{part}__")] = name
        per_row = frozenset(short for short, name in names.items() if name in self.per_row)
        return FitParams({short: self.values[name] for short, name in names.items()}, per_row)


NO_PARAMS = FitParams()


def named_params(params: Any) -> dict[str, str]:
    """Those of the user's `params` that are given as the name of a column."""
    given = params.items() if isinstance(params, Mapping) else ()
    return {name: it for name, it in given if isinstance(it, str) and _bare(str(name)) in _OF_ROWS}


def _bare(name: str) -> str:
    return name.rpartition("__")[2]


def _argument(name: str) -> str:
    return keyword("params", name, text=f"params[{shown(name)}]")


def _length(value: Any) -> int | None:
    """The number of rows of an array, series, frame or list."""
    if shape := getattr(value, "shape", ()):
        return shape[0]
    is_sized = hasattr(value, "__len__") and not isinstance(value, str | bytes | Mapping | set)
    return len(value) if is_sized and not hasattr(value, "shape") else None
