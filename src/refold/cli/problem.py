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
    described = models.descriptions(modelling)
    families = [models.family_of(description) for description in described]
    keywords = {"y": variables.target, **job.keywords}
    if validation is not None:
        roles |= {"time": validation.time, "weights": validation.weights}
        keywords |= _scoring(job, validation)
    named = given(**job.roles, **roles)
    if named.get("strata") == "none":
        keywords["strata"] = named.pop("strata") and None
    if job.is_folder:
        names = items(variables.features)
        folder = job.partitioned(names and [*names, variables.target, *named.values()])
        candidates = models.build(described or ["linear"], modelling, False, grid or ())
        return Problem(candidates, {"X": folder, **keywords, **named}, {})

    table, features = _read(job, variables, named)
    target = table.columns[variables.target]
    is_classes = _is_classes(target, families, modelling, validation)
    if not is_classes and is_text(target):
        raise InputError(
            f"--target {shown(variables.target)} holds classes such as {shown(target[0])}, not "
            "amounts. Use a model and a metric for classes, such as --model logistic."
        )
    described = described or ["logistic" if is_classes else "linear"]
    candidates = models.build(described, modelling, is_classes, grid or ())
    _say_problem(variables.target, is_classes, features)
    if job.structure.nan_policy == "raise":
        table.refuse_missing([variables.target, *named.values()], f"Fill it in, or {OMIT}.")
        if not all(takes_missing(candidate.model) for candidate in candidates.values()):
            remedy = "Fill it in, use --impute," if "impute" in job.options else "Fill it in,"
            table.refuse_missing(features, f"{remedy} or {OMIT}.")
    if validation is not None and validation.positive is not None:
        keywords["positive"] = label("--positive", validation.positive, target)

    is_own = all(type(c.model).__module__.startswith("refold") for c in candidates.values())
    has_intercept = not {"linear", "logistic", "lda"}.isdisjoint(map(models.family_of, described))
    encoding = None if is_own else Encoding.of(features, has_intercept, modelling.impute)
    columns = features if encoding is None else encoding(features)
    if (modelling.select or 0) > len(columns):
        raise InputError(
            f"--select {modelling.select} is too many. There are {len(columns):,} features."
        )
    # A verb takes a column that is named for a role out of the features, so those go as values.
    keywords |= {role: table.columns[n] if n in features else n for role, n in named.items()}
    others = {name: table.columns[name] for name in table.columns if name not in features}
    others = {n: v for n, v in others.items() if n in (variables.target, *named.values())}
    return Problem(candidates, {"X": columns | others, **keywords}, features, encoding)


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
    target: Array, families: Sequence[str], modelling: Modelling, validation: Validation | None
) -> bool:
    """What the options say or imply and, failing that, what the target looks like."""
    if modelling.task:
        return modelling.task == "classification"
    for family in map(models.FAMILIES.__getitem__, families):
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


def _say_problem(target: str, is_classes: bool, features: Mapping[str, Array]) -> None:
    texts = {name: len(set(v.tolist()) - {None}) for name, v in features.items() if is_text(v)}
    names = [f"{name} ({texts[name]:,} categories)" if name in texts else name for name in features]
    if len(names) > _MOST_NAMED:
        names.sort(key=lambda name: name in features)  # categories are the likelier surprise
        names[_MOST_NAMED - 1 :] = [f"and {len(names) - _MOST_NAMED + 1:,} more"]
    say(f"Predicting {'the class of ' * is_classes}{target} from {', '.join(names)}.")
