"""What `cv` and `bag` can tell of each row: its splits, and its prediction."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas

from refold.cli.encoding import levels_of
from refold.cli.inputs import refuse_missing, reported
from refold.cli.invocation import Invocation
from refold.cli.model_inputs import ModelInputs
from refold.cli.output import save_frame, save_picture
from refold.cli.readers.numbers import MISSING
from refold.cli.readers.sheet import Sheet
from refold.cli.readers.table import read
from refold.cli.readers.wanted import Need, WantedColumns
from refold.data.errors import InputError, fraction, listed, shown
from refold.data.messages import tagged
from refold.data.types import Array
from refold.models.adapter.fitting import takes_missing
from refold.models.columns import is_categorical
from refold.plots.splits import plot_splits
from refold.procedures.validation.options import ValidationOptions
from refold.procedures.validation.validation import Validation
from refold.results.display import Report, percent
from refold.results.result import Result, plain


def save_held_out(result: Any, observed: Any, sheet: Sheet | None, path: Path) -> None:
    """Save each row's target beside its held-out prediction, and after --where its line too."""
    columns = {"observed": observed, "prediction": result.predictions}
    if isinstance(observed, Mapping):  # several targets
        columns = {}
        for name, predictions in zip(observed, result.predictions.T, strict=True):
            columns |= {f"observed {name}": observed[name], f"prediction of {name}": predictions}
    if sheet is not None and sheet.kept is not None:
        columns = {sheet.unit: list(map(sheet.line_of, range(sheet.n_rows))), **columns}
    if result.probabilities is not None:
        columns |= _by_class(result.classes, result.probabilities)
    save_frame(pandas.DataFrame(columns), path)


def save_splits(model: Any, keywords: Mapping[str, Any], seed: int, path: Path) -> None:
    """Save a picture of a result's splits, which its seed makes again."""
    n_bags = keywords.get("n_resamples")
    options = ValidationOptions.from_arguments(keywords, rng=seed, n_bags=n_bags)
    validation = Validation.of([model], keywords["X"], keywords["y"], options)
    splits, design = validation.splits, validation.data.design
    by, labels = ("time", design.time) if design.time else ("group", design.groups)
    by, order = (by, labels.order) if labels else ("", np.arange(design.n_rows))
    rows = splits.train, splits.test, len(splits), order
    save_picture(lambda: plot_splits(*rows, by, validation.title, None, design.time), path)


def _by_class(classes: Array, probabilities: Array) -> dict[str, Array]:
    return dict(zip((f"probability of {name}" for name in classes), probabilities.T, strict=True))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Predicted(Result):
    """A bagged model's result, followed by its predictions."""

    _fit: Result
    _table: Mapping[str, Array]
    _meaning: str
    _interval_level: float | None

    @property
    def _method(self) -> str:
        return self._fit._method

    @property
    def _level(self) -> float | None:
        return self._interval_level

    def _footer(self) -> str:
        return f"{super()._footer()}; --output saves every row"

    def _columns(self) -> Mapping[str, Array]:
        return self._table

    def _report(self) -> Report:
        fit, rows = self._fit._report(), np.arange(len(self._table["prediction"])) + 1
        sentence = f"{fit.sentence} {self._meaning}".strip()
        return Report(fit.title, {"row": rows, **self._table}, sentence)

    def to_dict(self) -> dict[str, Any]:
        table = dict(self._table)
        added = {"notes": self.notes, "predictions": table.pop("prediction"), **table}
        return self._fit.to_dict() | plain(added)

    def plot(self, ax: Any = None) -> Any:
        return self._fit.plot(ax)


def read_new_rows(invocation: Invocation, file: str, inputs: ModelInputs) -> tuple[Any, list[str]]:
    """The features of --predict, read and encoded as they were in training, and notes on them."""
    labelled = {name: values for name, values in inputs.features.items() if is_categorical(values)}
    needs = {name: Need.TEXT if name in labelled else Need.NUMBER for name in inputs.features}
    # It is saved in the same way as FILE, but has other lines and columns.
    cleared: Any = dict.fromkeys(("where", "drop", "text", "numbers", "sheet", "header", "skip"))
    options, notes = replace(invocation.reading, **cleared), []
    try:
        sheet = reported(file, read(file, WantedColumns(needs, None, options)))
        for name, trained_on in labelled.items():
            cells, levels = sheet.columns[name], set(levels_of(trained_on))
            cells[[cell not in levels and str(cell).lower() in MISSING for cell in cells]] = None
            if unseen := sorted(set(cells.tolist()) - levels - {None}):
                notes.append(f"The model never saw {listed(unseen, 5)} in {shown(name)}.")
        if not takes_missing(inputs.candidate.model):
            refuse_missing(sheet, needs, "Fill it in, or use --impute.")
    except InputError as error:
        raise InputError(f"--predict {shown(file)}: {error}") from None
    columns = inputs.encoding(sheet.columns) if inputs.encoding else sheet.columns
    return pandas.DataFrame(columns), notes


def predicted(bagging: Any, X: pandas.DataFrame, notes: list[str], level: float) -> Predicted:
    """The bagged model's result, with its predictions for new rows."""
    fit, level = bagging.result_, fraction("confidence_level", level)
    table, meaning = {"prediction": bagging.predict(X)}, ""
    if hasattr(bagging, "classes_"):
        table |= _by_class(bagging.classes_, bagging.predict_proba(X))
    else:
        try:
            table["low"], table["high"] = bagging.predict_interval(X, level)
            meaning = f"About {percent(level)} of new values lie from low to high."
        except InputError as error:
            notes = [*notes, f"There are no prediction intervals. {tagged(error)}"]
    of_fit = {"seed": fit.seed, "path": fit.path, "notes": (*fit.notes, *notes)}
    of_fit |= {"_size": fit._size, "_interval_level": level if "low" in table else None}
    return Predicted(_fit=fit, _table=table, _meaning=meaning, **of_fit)
