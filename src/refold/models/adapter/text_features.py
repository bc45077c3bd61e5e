"""Errors that name the remedy when text meets a model that cannot take it as it is."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sklearn.feature_extraction.text import CountVectorizer, HashingVectorizer

from refold.data.containers import column_names, is_sparse, is_table
from refold.data.errors import InputError, listed
from refold.data.kinds import is_numeric
from refold.data.messages import keyword
from refold.data.types import Container
from refold.models.adapter.parts import first_step


@contextmanager
def naming_text(model: Any, X: Container) -> Iterator[None]:
    """Around a fit of the model to X, turn an error that text caused into one that says so."""
    is_search = hasattr(model, "param_grid")  # which passes X on
    first = first_step(model.estimator if is_search else model)
    if isinstance(first, CountVectorizer | HashingVectorizer) and len(getattr(X, "shape", ())) == 2:
        # It would take the names of a frame's columns for the texts.
        name = next(iter(_text_columns(X)), "text")
        raise InputError(
            f"{type(first).__name__} takes one column of texts, but X is a table. Give "
            f"X=data[{name!r}], or let the pipeline pick the column, with "
            f"make_column_transformer(({type(first).__name__}(), {name!r})) as its first step."
        )
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        # Estimators do not declare reliably whether they take text, but each library's error for
        # a value that is not a number speaks of floats. So does that for a parameter out of range.
        cause = " ".join(str(error).split()).lower()
        if "float" not in cause or "' parameter of" in cause or not _has_text(X):
            raise
        where = f" in {listed(_text_columns(X))}" if is_table(X) else ""
        raise InputError(
            f"{keyword('X')} has values that are not numbers{where}, which {type(first).__name__} "
            "cannot take. Leave them out, or encode them in a pipeline, as with "
            'make_column_transformer((OneHotEncoder(handle_unknown="ignore"), columns), '
            'remainder="passthrough").'
        ) from error


def _text_columns(X: Container) -> list[Any]:
    return [name for name in column_names(X) if not is_numeric(X[name])] if is_table(X) else []


def _has_text(X: Container) -> bool:
    return bool(_text_columns(X)) if is_table(X) else not (is_sparse(X) or is_numeric(X))
