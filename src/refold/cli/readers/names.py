"""Matching the names that a user typed with those in a file's header.

Options such as --groups take lists, `a,b`, and combinations, `a:b`. A column's name may itself have
a comma or a colon, so only the header tells how to split them.
"""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence

from refold.cli.options import items
from refold.data.errors import InputError, listed, shown, suggestion

TypedRoles = Mapping[str, Sequence[str]]  # the text of --groups, --strata and so on, by role
RoleColumns = dict[str, list[list[str]]]  # each role's columns, with `a:b,c` as [[a, b], [c]]


def plain_name(name: str) -> str:
    """A name without the letter case and spacing that people do not keep to."""
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFKC", name).casefold())


def find(name: str, header: Sequence[str]) -> int:
    """The position of the column with exactly this name or, failing that, with its plain form."""
    found = [at for at, other in enumerate(header) if other == name]
    if not found:
        plain = plain_name(name)
        found = [at for at, other in enumerate(header) if other and plain_name(other) == plain]
    if not found:
        names = [other for other in header if other]
        raise InputError(f"There is no column {shown(name)}. {suggestion(name, names)}")
    if len(found) > 1:
        numbers = listed(at + 1 for at in found)
        raise InputError(f"Columns {numbers} share the name {shown(name)}. Rename all but one.")
    return found[0]


def split_roles(roles: TypedRoles, header: Iterable[str]) -> RoleColumns:
    """Each role's columns, spelled as they were typed."""
    known = set(map(plain_name, header))
    found: RoleColumns = {role: [] for role in roles}
    for role, texts in roles.items():
        for text in texts:
            for item in [text] if plain_name(text) in known else items([text]):
                is_one = plain_name(item) in known
                found[role].append([item] if is_one else list(map(str.strip, item.split(":"))))
    return found


def find_roles(roles: TypedRoles, names: Iterable[str]) -> RoleColumns:
    """Each role's columns, spelled as they are among `names`."""
    header = list(names)
    return {
        role: [[header[find(name, header)] for name in part] for part in parts]
        for role, parts in split_roles(roles, header).items()
    }


def flattened(*roles: list[list[str]]) -> list[str]:
    """The names of the columns of some roles, in one list."""
    return [name for parts in roles for part in parts for name in part]


def as_arguments(roles: RoleColumns) -> dict[str, str | list[str]]:
    """The roles as a verb takes them."""
    joined = {role: list(map(":".join, parts)) for role, parts in roles.items()}
    return {role: parts[0] if len(parts) == 1 else parts for role, parts in joined.items()}
