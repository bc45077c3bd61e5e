"""--where: the rows of a file that meet some conditions, written in the expression language.

The other columns are read only in those rows, just as if the file had no others.
"""

from dataclasses import replace

import numpy as np

from refold.cli.invocation import Invocation
from refold.cli.readers.columns import ColumnReader
from refold.cli.readers.sheet import Sheet
from refold.data.containers import take
from refold.data.errors import InputError, listed, shown
from refold.data.messages import tagged
from refold.data.types import Ints
from refold.data.values import complete_rows
from refold.statistics.columns import Found
from refold.statistics.gaps import Columns, with_gaps_filled
from refold.statistics.rowwise import Rowwise
from refold.statistics.syntax import Call, Constant, names_in, parse_condition, restricted


def filtered(invocation: Invocation, sheet: Sheet) -> Sheet:
    """The rows that meet all the conditions. Each is asked only of those that met the earlier."""
    for condition in invocation.reading.where or ():
        invocation.sheet = sheet  # whose lines a message names
        try:
            rows, notes = _meeting(condition, invocation.design.nan_policy, sheet)
        except InputError as error:
            raise InputError(f"--where {shown(condition)}: {tagged(error)}") from None
        if not len(rows):
            remedy = " ".join(notes) or "Check its values and signs."
            raise InputError(f"No row meets --where {shown(condition)}. {remedy}")
        sheet.selections.append(
            " ".join([f"Kept {len(rows):,} of {sheet.n_rows:,} rows, where {condition}.", *notes])
        )
        sheet = sheet.only(rows)
    if names := sheet.drop_selectors():
        sheet.selections.append(f"Left out {listed(names)}, which only served to choose the rows.")
    return sheet


def _meeting(condition: str, nan_policy: str, sheet: Sheet) -> tuple[Ints, list[str]]:
    """The rows that meet one condition, and notes."""
    tree, tested = parse_condition(condition), sheet.of_conditions()
    columns: Columns = {}
    for name in map(str, names_in(tree)):
        columns[name] = Found(f"Column {shown(name)}", ColumnReader(name, tested).values(), (name,))
    # As in a count of these rows, a cell may be missing where the rest of the condition decides.
    columns = with_gaps_filled(columns, [restricted(Call("sum", (Constant(1),)), tree)])
    kept, notes = complete_rows({each.what: each.values for each in columns.values()}, nan_policy)
    rows = np.arange(sheet.n_rows) if kept is None else kept
    judged = {name: replace(each, values=take(each.values, rows)) for name, each in columns.items()}
    rowwise = Rowwise(judged, len(rows), kept, whole=True)
    return rows[rowwise.is_true(tree)[0]], [*notes, *rowwise.notes]
