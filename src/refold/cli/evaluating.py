"""A file's columns as the truth and the saved predictions of `refold evaluate`."""

from collections.abc import Sequence
from typing import Any

from refold.cli.inputs import OMIT, label, load, refuse_missing
from refold.cli.invocation import Invocation
from refold.cli.options import items
from refold.cli.readers.names import as_arguments, flattened
from refold.cli.readers.wanted import Need, WantedColumns
from refold.data.errors import InputError, shown


def evaluation_inputs(
    invocation: Invocation,
    target: str | None,
    predictions: Sequence[str],
    positive: str | None,
    **other_roles: Sequence[str] | str | None,
) -> dict[str, Any]:
    """Read the columns, and return the verb's arguments."""
    if invocation.is_folder:
        raise InputError(f"{shown(invocation.file)} is a folder. Give evaluate one file.")
    models = _models(predictions)
    # With a target, predictions may be its classes. With none, they are each row's score.
    need, rest = (Need.VALUE, Need.VALUE) if target else (Need.NUMBER, Need.NUMBER_OR_NOTHING)
    needs = {target: Need.VALUE} if target else {}
    for columns in models.values():
        needs |= dict.fromkeys(columns, Need.NUMBER if len(columns) > 1 else need)
    roles = invocation.roles(**other_roles)
    wanted = WantedColumns(needs, None if models else rest, invocation.reading, roles)
    sheet = load(invocation, wanted)
    if not models:
        taken = {target, *flattened(*sheet.roles.values())}
        models = {name: [name] for name in sheet.columns if name not in taken}
    if not models:
        raise InputError("No column is left to score. Name some with --predictions.")
    if invocation.design.nan_policy == "raise":
        refuse_missing(sheet, sheet.columns, f"Fill it in, or {OMIT}.")
    keywords = {"data": sheet.columns, "y": target, **invocation.keywords}
    keywords["predictions"] = {k: each if each[1:] else each[0] for k, each in models.items()}
    if target is None:
        invocation.refuse("without --target", positive=positive)
    elif positive is not None:
        keywords["positive"] = label("--positive", positive, sheet.columns[target])
    return keywords | as_arguments(sheet.roles)


def _models(predictions: Sequence[str]) -> dict[str, list[str]]:
    """Each model's columns: `a,b` is two models, and `name=a,b` is one with two columns."""
    found = []
    for text in predictions:
        name, is_named, columns = text.partition("=")
        if is_named and '"' not in name and "," not in name and items([columns]):
            found.append((name.strip(), items([columns])))
        else:
            found += [(column, [column]) for column in items([text])]
    names = [name for name, _ in found]
    for name in names:
        if names.count(name) > 1:
            raise InputError(f"--predictions names {shown(name)} twice. Give each model once.")
    return dict(found)
