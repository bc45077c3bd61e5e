"""What `cv --by-horizon` prints and saves."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pandas

from refold.data.types import Array
from refold.results.assessment import printed_columns
from refold.results.display import Report, Table
from refold.results.result import Result, plain
from refold.results.validation import CrossValidation


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ByHorizon(Result):
    """A backtest's result, followed by its score at each lead."""

    _whole: CrossValidation
    _table: pandas.DataFrame

    @classmethod
    def of(cls, whole: CrossValidation) -> "ByHorizon":
        shared: Any = {"seed": whole.seed, "path": whole.path, "notes": whole.notes}
        shared["_size"] = whole._size
        return cls(_whole=whole, _table=whole.by_horizon(), **shared)

    @property
    def _method(self) -> str:
        return self._whole._method

    @property
    def _level(self) -> float | None:
        return self._whole._level

    def _columns(self) -> Mapping[str, Array]:
        return {name: column.to_numpy() for name, column in self._table.items()}

    def _report(self) -> Report:
        whole, columns = self._whole._report(), self._columns()
        labels = {name: columns[name] for name in ("horizon", "metric")}
        table: Table = {**labels, **printed_columns(self._whole, columns), "n": columns["n"]}
        return whole._replace(table=table, above=whole.table)

    def to_dict(self) -> dict[str, Any]:
        return self._whole.to_dict() | {"by_horizon": plain(self._table.to_dict("records"))}

    def plot(self, ax: Any = None, **options: Any) -> Any:
        return self._whole.plot(ax, **options) if options else self._whole._plot_splits(ax, True)
