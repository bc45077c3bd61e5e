"""Reading a GLM's response, and refusing values that its family cannot have."""

import numpy as np
from sklearn.utils.validation import column_or_1d

from refold.data import containers
from refold.data.errors import InputError, listed, shown
from refold.data.labels import encode
from refold.data.messages import keyword, row_numbers
from refold.data.types import Array, Container, Floats, Ints
from refold.models.columns import refuse_missing
from refold.models.formulas.factors import FactorReader
from refold.models.formulas.parser import ParsedFormula
from refold.models.glm.distributions import Distribution


def read_target(formula: ParsedFormula, reader: FactorReader, y: Container) -> Array:
    """The values of the formula's left side: from the table, or else those of y."""
    needed, found = set(formula.response_columns), None
    is_in_table = needed <= reader.keys.keys() and not needed <= set(formula.columns)
    if formula.response and (y is None or is_in_table):
        found = containers.as_array("y", reader.cells(formula.response))
    if y is None:
        if found is None:
            raise InputError(f"{keyword('y')} is missing. Give it, or name the response before ~.")
        return found
    given = containers.as_array("y", y)
    given = given if given.ndim == 1 else column_or_1d(given, warn=True)
    containers.same_rows({"X": reader.X, "y": y if hasattr(y, "shape") else given})
    refuse_missing("y", given)
    if formula.response and found is not None and not np.array_equal(found, given):
        raise InputError(
            f"{keyword('y')} differs from the formula's response, {shown(formula.response.name)}. "
            "Leave it out."
        )
    return given


def two_classes(target: Array) -> Array:
    """The classes of a binomial response, in sorted order."""
    classes, family = encode("The response", target).levels, keyword("family", "binomial")
    if classes.dtype.kind == "f" and (classes % 1).any():
        raise InputError(
            f"{family} needs two classes, but the response has continuous values such as "
            f"{shown(classes[classes % 1 != 0][0])}. For shares, give a row for each outcome, with "
            "its count as the weight."
        )
    if len(classes) == 1:
        raise InputError(f"{family} needs two classes, but the response has one class only.")
    if len(classes) > 2:
        raise InputError(
            f"Only binary classification is supported. {family} needs two classes, but the "
            f"response has {listed(classes)}. Choose one, as in I(y == {shown(classes[-1])})."
        )
    return np.sort(classes).astype(target.dtype)


def check_response(response: Floats, distribution: Distribution, kept: Ints | None = None) -> None:
    """Refuse a value that the distribution cannot have. `kept` has the rows' numbers."""
    if not (is_allowed := distribution.allows(response)).all():
        row = int(is_allowed.argmin())
        place = row_numbers([row if kept is None else kept[row]], say_origin=True)
        raise InputError(
            f"{keyword('family', distribution.name)} needs {distribution.needs}, but the response "
            f"has {shown(response[row])} in {place}. Correct it, or choose another family."
        )
