"""A file's columns as the features and target of models."""

import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import refold
from refold.cli import models
from refold.cli.encoding import Encoding, Features, levels_of
from refold.cli.grid import value
from refold.cli.inputs import OMIT, label, load, open_folder, refuse_missing
from refold.cli.invocation import Invocation
from refold.cli.options import ModelOptions, ScoringOptions, VariableOptions, given, items
from refold.cli.output import say
from refold.cli.penalties import with_penalties
from refold.cli.readers.names import TypedRoles, as_arguments, flattened
from refold.cli.readers.sheet import Sheet
from refold.cli.readers.wanted import Need, WantedColumns
from refold.data.containers import as_array
from refold.data.errors import InputError, shown
from refold.data.kinds import Kind, is_missing, is_numeric, kind_of
from refold.data.types import Array, Container
from refold.data.values import numbers
from refold.models.adapter.fitting import dataset_for, takes_missing
from refold.models.adapter.parts import comes_from, parts
from refold.models.columns import is_categorical
from refold.statistics.aggregates import metric_names

_MOST_NAMED = 8  # features in one line


@dataclass(frozen=True)
class ModelInputs:
    """The models that the options describe, and the data and arguments for their verb."""

    candidates: Mapping[str, models.Candidate]
    keywords: dict[str, Any]  # X, y, the design, and what every verb takes
    features: Features  # as they were read, before any encoding
    encoding: Encoding | None = None

    @property
    def candidate(self) -> models.Candidate:
        """The model of a command that takes just one."""
        if len(self.candidates) > 1:
            option = "--formula" if self.keywords["y"] is None else "--model"
            raise InputError(f"{option} is given more than once. Give one, or use refold compare.")
        return next(iter(self.candidates.values()))

    @property
    def observed(self) -> Any:
        """Each row's target, as any formula transforms it; missing where the row was dropped.

        Several targets come as a dict, by name.
        """
        X, y = self.keywords["X"], self.keywords["y"]
        if y is not None:
            return {name: X[name] for name in y} if isinstance(y, list) else X[y]
        data = dataset_for([self.candidate.model], X, None, nan_policy="omit")
        found = np.full(data.n_given, None)
        found[slice(None) if data.kept is None else data.kept] = data.y
        return found

    def columns_of(self, typed: str) -> list[str]:
        """The models' columns for a feature, typed in any letter case. A text may have several."""
        alike = [name for name in self.features if name.casefold() == typed.casefold()]
        name = alike[0] if len(alike) == 1 else typed
        if self.encoding is not None and name in self.encoding.text:
            return list(self.encoding.text[name].names(name))
        return [name]


def model_inputs(
    invocation: Invocation,
    variables: VariableOptions,
    modelling: ModelOptions,
    scoring: ScoringOptions | None = None,
    grid: Iterable[str] | None = None,
    **other_roles: str | None,
) -> ModelInputs:
    """Read the file, and build the models that suit its target."""
    keywords = invocation.keywords
    if scoring is not None:
        other_roles |= {"time": scoring.time, "weights": scoring.weights}
        metrics = items(scoring.metric)
        metric = metrics[0] if len(metrics) == 1 else metrics or None
        keywords |= given(cv=_splitter(invocation, scoring), n_resamples=scoring.n_resamples)
        keywords |= given(metric=metric, confidence_level=scoring.confidence_level)
    roles = invocation.roles(**other_roles, sample_weight=_fit_weights(modelling.params))
    if roles.get("strata") == ["none"]:
        del roles["strata"]
        keywords["strata"] = None
    if modelling.is_glm:
        from refold.cli.formulas import formula_candidates

        candidates = formula_candidates(invocation, variables, modelling, grid or ())
        return _formula_inputs(invocation, candidates, keywords, roles, scoring)
    names, target_name = items(variables.features), variables.required_target
    keywords["y"] = target_name
    if invocation.is_folder:
        folder, named = open_folder(invocation, [*names, target_name] if names else (), roles)
        candidates = models.build(modelling, False, grid or ())
        return ModelInputs(candidates, {"X": folder, **keywords, **_with_params(named)}, {})

    chosen = list(map(models.model_name, modelling.descriptions))
    needs = {target_name: Need.VALUE} | dict.fromkeys(names, Need.FEATURE)
    if "," in target_name:  # only the header tells whether that is one name, as it does for a role
        roles["target"], needs = [target_name], dict.fromkeys(names, Need.FEATURE)
    wanted = WantedColumns(needs, None if names else Need.FEATURE, invocation.reading, roles)
    sheet = load(invocation, wanted)
    targets = flattened(sheet.roles.get("target", [[target_name]]))
    keywords["y"], task = (
        (targets, modelling.task or "regression") if targets[1:] else (targets[0], modelling.task)
    )
    features = _features(sheet, targets, names)
    target = as_array(targets[0], sheet.columns[targets[0]])
    is_classes = _is_classes(target, chosen, task, scoring)
    _say_task(" and ".join(targets), target, is_classes, features)
    candidates = models.build(modelling, is_classes, grid or ())
    estimators = [candidate.model for candidate in candidates.values()]
    if invocation.design.nan_policy == "raise":
        required = [*targets, *_for_roles(sheet)]
        refuse_missing(sheet, required, f"Fill it in, or {OMIT}.")
        if not all(map(takes_missing, estimators)):
            impute = " use --impute," if "impute" in invocation.options else ""
            refuse_missing(sheet, features, f"Fill it in,{impute} or {OMIT}.")
    if scoring is not None and scoring.positive is not None:
        keywords["positive"] = label("--positive", scoring.positive, target)

    has_intercept = not chosen or not models.WITH_INTERCEPT.isdisjoint(chosen)
    reads_text = all(comes_from(part, "refold") for model in estimators for part in parts(model))
    encoding = None if reads_text else Encoding.of(features, has_intercept, modelling.impute)
    X = features if encoding is None else encoding(features)
    if (modelling.select or 0) > len(X):
        raise InputError(f"--select {modelling.select} is too many. Give {len(X):,} at most.")
    candidates = {
        name: with_penalties(name, candidate, X, target, can_tune=scoring is not None)
        for name, candidate in candidates.items()
    }
    role_arguments, role_columns = _roles(sheet, features)
    X = X | {name: sheet.columns[name] for name in [*targets, *role_columns]}
    role_arguments.pop("target", None)
    return ModelInputs(
        candidates, {"X": X, **keywords, **_with_params(role_arguments)}, features, encoding
    )


def _formula_inputs(
    invocation: Invocation,
    candidates: Mapping[str, models.Candidate],
    keywords: dict[str, Any],
    roles: TypedRoles,
    scoring: ScoringOptions | None,
) -> ModelInputs:
    """Read the columns of the formulas, which need no encoding and may have other roles too."""
    from refold.cli.formulas import load_for_formulas

    glms = [candidate.model for candidate in candidates.values()]
    sheet = load_for_formulas(invocation, glms, roles)
    formula = glms[0]._parsed([name for name in sheet.columns if name not in _for_roles(sheet)])
    keywords |= {"X": sheet.columns, "y": None, **_with_params(as_arguments(sheet.roles))}
    if scoring is not None and scoring.positive is not None:
        classes = dataset_for(glms, sheet.columns, None, nan_policy="omit").y
        keywords["positive"] = label("--positive", scoring.positive, classes)
    return ModelInputs(
        candidates, keywords, {name: sheet.columns[name] for name in formula.columns}
    )


def _fit_weights(texts: Iterable[str] | None) -> str | None:
    """The column that --params names. The command's models take no other keyword."""
    column = None
    for text in texts or ():
        name, _, found = (part.strip() for part in text.partition("="))
        if name != "sample_weight" or not found or column:
            raise InputError(f"--params has {shown(text)}. Give sample_weight=COL, once.")
        column = found
    return column


def _with_params(roles: Mapping[str, Any]) -> dict[str, Any]:
    """The roles as arguments, where the column of --params was read as one of them."""
    arguments = dict(roles)
    if "sample_weight" in arguments:
        arguments["params"] = {"sample_weight": arguments.pop("sample_weight")}
    return arguments


def _for_roles(sheet: Sheet) -> list[str]:
    return flattened(*sheet.roles.values())


def _roles(sheet: Sheet, features: Features) -> tuple[dict[str, Any], list[str]]:
    """The roles as a verb takes them, and the columns that they name.

    A verb takes a column that is named for a role out of the features. So a role with a column that
    is also a feature goes by its values instead.
    """
    arguments: dict[str, Any] = dict(as_arguments(sheet.roles))
    named = []
    for role, columns in sheet.roles.items():
        if features.keys().isdisjoint(flattened(columns)):
            named += flattened(columns)
        else:
            values = [_combined([sheet.columns[name] for name in part]) for part in columns]
            arguments[role] = values[0] if len(values) == 1 else values
    return arguments, named


def _combined(columns: Sequence[Container]) -> Container:
    """A label for each row that tells the columns' combinations apart."""
    if len(columns) == 1:
        return columns[0]
    rows = zip(*(as_array("A column", column).tolist() for column in columns), strict=True)
    return np.fromiter((None if any(map(is_missing, row)) else row for row in rows), object)


def _features(sheet: Sheet, targets: list[str], names: list[str]) -> dict[str, Container]:
    """The columns that --features names, or else all that can serve as features."""
    # Names match in any letter case, so only the header tells whether two are one column.
    position = {name: at for name, (at, _) in sheet.chosen.items()}
    for target in targets:
        if target not in position or position[target] in map(position.get, names):
            raise InputError(f"--features includes the target, {shown(target)}. Remove it.")
    features = {name: sheet.columns[name] for name in names}
    for_roles = _for_roles(sheet)
    for name, values in sheet.columns.items():
        if name in for_roles and name not in sheet.wanted.needs:
            continue
        if kind_of(f"Column {shown(name)}", values) is Kind.TIME:
            quoted = shlex.quote(name)
            raise InputError(
                f"Column {shown(name)} holds dates. Order the rows by it with --time {quoted}, "
                f"leave it out with --drop {quoted}, or read it as categories with --text {quoted}."
            )
        if name in sheet.wanted.needs:
            continue
        if is_categorical(values) and len(set(as_array(name, values).tolist())) == len(values) > 2:
            say(f"Left out {shown(name)}, whose text differs in every row.")
        else:
            features[name] = values
    if not features:
        raise InputError("No column is left to predict from. Name some with --features.")
    return features


def _is_classes(
    target: Array, chosen: Sequence[str], task: str | None, scoring: ScoringOptions | None
) -> bool:
    """Whether to predict classes: as the options say or imply, or else as the target looks."""
    if task:
        return task == "classification"
    for name in chosen:
        if (name in models.REGRESSORS) != (name in models.CLASSIFIERS):
            return name in models.CLASSIFIERS
    if scoring is not None and (scoring.metric or scoring.positive):
        metrics = set(items(scoring.metric))
        if metrics & set(metric_names("classification")) or scoring.positive:
            return True
        if metrics <= set(metric_names("regression")):
            return False
    if target.dtype == bool or not is_numeric(target):
        return True
    amounts = numbers("--target", target).astype(float)
    present = np.unique(amounts[amounts == amounts])
    return len(present) == 2 and bool((present == present.round()).all())


def _say_task(target: str, values: Array, is_classes: bool, features: Features) -> None:
    """Say what is predicted from what, so that a wrong guess shows at once."""
    if is_categorical(values) and not is_classes:
        raise InputError(
            f"--target {shown(target)} holds classes such as {shown(levels_of(values)[0])}, "
            "not amounts. Use a model and a metric for classes, such as --model logistic."
        )
    names = [
        f"{name} ({len(levels_of(column)):,} categories)" if is_categorical(column) else name
        for name, column in features.items()
    ]
    if len(names) > _MOST_NAMED:
        names.sort(key=lambda name: name in features)  # categories are the likelier surprise
        names[_MOST_NAMED - 1 :] = [f"and {len(names) - _MOST_NAMED + 1:,} more"]
    say(f"Predicting {'the class of ' if is_classes else ''}{target} from {', '.join(names)}.")


def _splitter(invocation: Invocation, options: ScoringOptions) -> Any:
    """The `cv` that --cv and the options beside it describe, or None for the default."""
    text = "10" if options.cv is None else options.cv.lower()
    text = re.sub(r"^0(?=\.632\+?$)", "", text)  # 0.632 means the rule, and not a fraction
    cv = text if text == ".632" else value(text)
    spans = given(
        window=options.window, gap=options.gap, horizon=options.horizon, step=options.step
    )
    rolling: dict[str, Any] = {name: value(text) for name, text in spans.items()}
    sizes = given(repeats=options.repeats, train_size=options.train_size)
    if options.time is None:
        invocation.refuse("without --time", **rolling)
    if isinstance(cv, float):
        invocation.refuse("when a fraction is held out", **rolling)
        return refold.Holdout(cv, **sizes) if sizes else cv
    invocation.refuse("unless --cv is a fraction", train_size=options.train_size)
    if not isinstance(cv, int):
        invocation.refuse(f"with --cv {options.cv}", **rolling, **sizes)
        return text
    if rolling:
        invocation.refuse("with --time", **sizes)
        return refold.Rolling(cv, **rolling)
    if sizes:
        return refold.KFold(cv, **sizes)
    return None if options.cv is None else cv
