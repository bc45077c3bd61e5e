"""A file's columns as the features and target of models."""

import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from refold.cli import models
from refold.cli.encoding import Encoding, is_categorical, levels_of
from refold.cli.inputs import given, label, splitter
from refold.cli.invocation import OMIT, Invocation, refuse_missing
from refold.cli.messages import say
from refold.cli.options import Modelling, ValidationOptions, Variables, items
from refold.cli.readers.sheet import Sheet
from refold.cli.readers.wanted import Need
from refold.cli.roles import Roles
from refold.data.containers import as_array
from refold.data.errors import InputError, shown
from refold.data.kinds import Kind, is_missing, is_numeric, kind_of
from refold.data.roles import reserved_columns
from refold.data.types import Array, Container
from refold.data.values import numbers
from refold.models.adapter.fitting import takes_missing

_OF_CLASSES = {"error", "accuracy", "log_loss", "brier", "f1", "auc"}
_MOST_NAMED = 8


@dataclass(frozen=True)
class ModelInputs:
    candidates: Mapping[str, models.Candidate]
    keywords: dict[str, Any]  # X, y, the design, and what every verb takes
    features: Mapping[str, Container]
    encoding: Encoding | None = None

    @property
    def candidate(self) -> models.Candidate:
        if len(self.candidates) > 1:
            raise InputError("--model is given more than once. Give one, or use refold compare.")
        return next(iter(self.candidates.values()))

    @property
    def model(self) -> Any:
        return self.candidate.model


def pose(
    job: Invocation,
    variables: Variables,
    modelling: Modelling,
    validation: ValidationOptions | None = None,
    grid: Iterable[str] | None = None,
    **others: str | None,
) -> ModelInputs:
    """Read the file, and build the models that suit its target."""
    keywords = {"y": variables.target, **job.keywords}
    if validation is not None:
        others |= {"time": validation.time, "weights": validation.weights}
        keywords |= _scoring(job, validation)
    roles = job.roles(**others)
    if roles.typed.get("strata") == ["none"]:
        roles = Roles({role: texts for role, texts in roles.typed.items() if role != "strata"})
        keywords["strata"] = None
    if job.is_folder:
        names = items(variables.features)
        folder, named = job.partitioned([*names, variables.target] if names else (), roles)
        candidates = models.build(modelling, False, grid or ())
        return ModelInputs(candidates, {"X": folder, **keywords, **named}, {})

    families = models.families(modelling)
    table, features = _read(job, variables, roles)
    required = [variables.target, *roles.used(table.columns)]
    target = as_array(variables.target, table.columns[variables.target])
    is_classes = _is_classes(target, families, modelling.task, validation)
    _say_problem(variables.target, target, is_classes, features)
    candidates = models.build(modelling, is_classes, grid or ())
    estimators = [candidate.model for candidate in candidates.values()]
    if job.structure.nan_policy == "raise":
        refuse_missing(table, required, f"Fill it in, or {OMIT}.")
        if not all(map(takes_missing, estimators)):
            impute = " use --impute," * ("impute" in job.options)
            refuse_missing(table, features, f"Fill it in,{impute} or {OMIT}.")
    if validation is not None and validation.positive is not None:
        keywords["positive"] = label("--positive", validation.positive, target)

    has_intercept = not families or any(family.has_intercept for family in families)
    reads_text = all(type(model).__module__.startswith("refold") for model in estimators)
    encoding = None if reads_text else Encoding.of(features, has_intercept, modelling.impute)
    X = features if encoding is None else encoding(features)
    if (modelling.select or 0) > len(X):
        raise InputError(f"--select {modelling.select} is too many. Give {len(X):,} at most.")
    keywords |= roles.keywords(table.columns)
    # A verb takes a column that is named for a role out of the features, so those go as values.
    for role, parts in roles.columns(table.columns).items():
        if not features.keys().isdisjoint(chain.from_iterable(parts)):
            values = [_combined([table.columns[name] for name in part]) for part in parts]
            keywords[role] = values[0] if len(values) == 1 else values
    by_name = reserved_columns(
        table.columns, {role: keywords[role] for role in ("y", *roles.typed)}
    )
    X = X | {name: table.columns[name] for name in required if name in by_name}
    return ModelInputs(candidates, {"X": X, **keywords}, features, encoding)


def _scoring(job: Invocation, options: ValidationOptions) -> dict[str, Any]:
    metrics = items(options.metric)
    return given(
        cv=splitter(job, options),
        metric=metrics[0] if len(metrics) == 1 else metrics or None,
        n_resamples=options.n_resamples,
        confidence_level=options.confidence_level,
    )


def _combined(columns: Sequence[Container]) -> Container:
    """A label for each row that tells the columns' combinations apart."""
    if len(columns) == 1:
        return columns[0]
    rows = zip(*(as_array("A column", column).tolist() for column in columns), strict=True)
    return np.fromiter((None if any(map(is_missing, row)) else row for row in rows), object)


def _read(
    job: Invocation, variables: Variables, roles: Roles
) -> tuple[Sheet, dict[str, Container]]:
    names = items(variables.features)
    wanted = {variables.target: Need.VALUE} | dict.fromkeys(names, Need.FEATURE)
    table = job.read(wanted, None if names else Need.FEATURE, roles)
    # Names match in any letter case, so only the header tells whether two are one column.
    position = {name: at for name, (at, _) in table.chosen.items()}
    if position[variables.target] in map(position.get, names):
        raise InputError(f"--features includes the target, {shown(variables.target)}. Remove it.")
    features, taken = {name: table.columns[name] for name in names}, roles.used(table.columns)
    for name, values in table.columns.items():
        if name in taken and name not in wanted:
            continue
        if kind_of(f"Column {shown(name)}", values) is Kind.TIME:
            quoted = shlex.quote(name)
            raise InputError(
                f"Column {shown(name)} holds dates. Order the rows by it with --time {quoted}, "
                f"leave it out with --drop {quoted}, or read it as categories with --text {quoted}."
            )
        if name in wanted:
            continue
        if is_categorical(values) and len(set(as_array(name, values).tolist())) == len(values) > 2:
            say(f"Left out {shown(name)}, whose text differs in every row.")
        else:
            features[name] = values
    if not features:
        raise InputError("No column is left to predict from. Name some with --features.")
    return table, features


def _is_classes(
    target: Array,
    families: Sequence[models.Family],
    task: str | None,
    validation: ValidationOptions | None,
) -> bool:
    """What the options say or imply and, failing that, what the target looks like."""
    if task:
        return task == "classification"
    for family in families:
        if not (family.regressor and family.classifier):
            return family.regressor is None
    if validation is not None and (validation.metric or validation.positive):
        metrics = set(items(validation.metric))
        if metrics & _OF_CLASSES or validation.positive:
            return True
        if metrics <= {"mse", "rmse", "mae", "r2"}:
            return False
    if target.dtype == bool or not is_numeric(target):
        return True
    amounts = numbers("--target", target).astype(float)
    present = np.unique(amounts[amounts == amounts])
    return len(present) == 2 and bool((present == present.round()).all())


def _say_problem(
    target: str, values: Array, is_classes: bool, features: Mapping[str, Container]
) -> None:
    if is_categorical(values) and not is_classes:
        raise InputError(
            f"--target {shown(target)} holds classes such as {shown(levels_of(values)[0])}, "
            "not amounts. Use a model and a metric for classes, such as --model logistic."
        )
    texts = {name: len(levels_of(v)) for name, v in features.items() if is_categorical(v)}
    names = [f"{name} ({texts[name]:,} categories)" if name in texts else name for name in features]
    if len(names) > _MOST_NAMED:
        names.sort(key=lambda name: name in features)  # categories are the likelier surprise
        names[_MOST_NAMED - 1 :] = [f"and {len(names) - _MOST_NAMED + 1:,} more"]
    say(f"Predicting {'the class of ' * is_classes}{target} from {', '.join(names)}.")
