"""A file's columns as the features and target of models."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from refold.cli import models
from refold.cli.encoding import Encoding, is_text
from refold.cli.files.request import Kind, plain_name
from refold.cli.files.table import Table
from refold.cli.inputs import given, label, role_kinds, splitter
from refold.cli.job import OMIT, Job
from refold.cli.messages import say
from refold.cli.options import Modelling, Validation, Variables, items
from refold.data.errors import InputError, shown
from refold.data.types import Array
from refold.models.fitting import takes_missing

_OF_CLASSES = {"error", "accuracy", "log_loss", "brier", "f1", "auc"}
_MOST_NAMED = 8


@dataclass(frozen=True)
class Problem:
    candidates: Mapping[str, models.Candidate]
    keywords: dict[str, Any]  # X, y, the design, and what every verb takes
    features: Mapping[str, Array]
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
    job: Job,
    variables: Variables,
    modelling: Modelling,
    validation: Validation | None = None,
    grid: Iterable[str] | None = None,
    **roles: str | None,
) -> Problem:
    """Read the file, and build the models that suit its target."""
    keywords = {"y": variables.target, **job.keywords}
    if validation is not None:
        roles |= {"time": validation.time, "weights": validation.weights}
        keywords |= _scoring(job, validation)
    named = given(**job.roles, **roles)
    if named.get("strata") == "none":
        del named["strata"]
        keywords["strata"] = None
    required = [variables.target, *named.values()]
    if job.is_folder:
        names = items(variables.features)
        folder = job.partitioned([*names, *required] if names else ())
        candidates = models.build(modelling, False, grid or ())
        return Problem(candidates, {"X": folder, **keywords, **named}, {})

    families = models.families(modelling)
    table, features = _read(job, variables, named)
    target = table.columns[variables.target]
    is_classes = _is_classes(target, families, modelling.task, validation)
    _say_problem(variables.target, target, is_classes, features)
    candidates = models.build(modelling, is_classes, grid or ())
    estimators = [candidate.model for candidate in candidates.values()]
    if job.structure.nan_policy == "raise":
        table.refuse_missing(required, f"Fill it in, or {OMIT}.")
        if not all(map(takes_missing, estimators)):
            impute = " use --impute," * ("impute" in job.options)
            table.refuse_missing(features, f"Fill it in,{impute} or {OMIT}.")
    if validation is not None and validation.positive is not None:
        keywords["positive"] = label("--positive", validation.positive, target)

    has_intercept = not families or any(family.has_intercept for family in families)
    reads_text = all(type(model).__module__.startswith("refold") for model in estimators)
    encoding = None if reads_text else Encoding.of(features, has_intercept, modelling.impute)
    X = features if encoding is None else encoding(features)
    if (modelling.select or 0) > len(X):
        raise InputError(f"--select {modelling.select} is too many. Give {len(X):,} at most.")
    # A verb takes a column that is named for a role out of the features, so those go as values.
    keywords |= {role: table.columns[n] if n in features else n for role, n in named.items()}
    X = X | {name: table.columns[name] for name in required if name not in features}
    return Problem(candidates, {"X": X, **keywords}, features, encoding)


def _scoring(job: Job, options: Validation) -> dict[str, Any]:
    metrics = items(options.metric)
    return given(
        cv=splitter(job, options),
        metric=metrics[0] if len(metrics) == 1 else metrics or None,
        n_resamples=options.n_resamples,
        confidence_level=options.confidence_level,
    )


def _read(
    job: Job, variables: Variables, named: Mapping[str, str]
) -> tuple[Table, dict[str, Array]]:
    names = items(variables.features)
    if plain_name(variables.target) in map(plain_name, names):
        raise InputError(f"--features includes the target, {shown(variables.target)}. Remove it.")
    wanted = role_kinds(named) | dict.fromkeys([variables.target, *names], Kind.VALUE)
    if named.get("time") in names:
        wanted[named["time"]] = Kind.NUMBER
    table = job.read(wanted, None if names else Kind.VALUE)
    features = {name: table.columns[name] for name in names}
    for name, values in table.columns.items():
        if name in wanted:
            continue
        if is_text(values) and len(set(values.tolist())) == len(values) > 2:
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
    validation: Validation | None,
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
    if target.dtype.kind in "bO":
        return True
    present = np.unique(target[target == target])
    return len(present) == 2 and bool((present == present.round()).all())


def _say_problem(
    target: str, values: Array, is_classes: bool, features: Mapping[str, Array]
) -> None:
    if is_text(values) and not is_classes:
        raise InputError(
            f"--target {shown(target)} holds classes such as {shown(next(filter(None, values)))}, "
            "not amounts. Use a model and a metric for classes, such as --model logistic."
        )
    texts = {name: len(set(v.tolist()) - {None}) for name, v in features.items() if is_text(v)}
    names = [f"{name} ({texts[name]:,} categories)" if name in texts else name for name in features]
    if len(names) > _MOST_NAMED:
        names.sort(key=lambda name: name in features)  # categories are the likelier surprise
        names[_MOST_NAMED - 1 :] = [f"and {len(names) - _MOST_NAMED + 1:,} more"]
    say(f"Predicting {'the class of ' * is_classes}{target} from {', '.join(names)}.")
