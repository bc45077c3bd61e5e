"""The columns that --groups and its kin name: lists such as `a,b`, and combinations, `a:b`."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain

from refold.cli.options import items
from refold.cli.readers.wanted import Need, find, plain_name

_NEEDS = {"time": Need.TIME, "weights": Need.NUMBER, "shuffle": Need.VALUE}


@dataclass(frozen=True)
class Roles:
    """Each role's options as they were typed. Only a file's header tells how to split them."""

    typed: Mapping[str, Sequence[str]]

    @classmethod
    def of(cls, **roles: Sequence[str] | str | None) -> "Roles":
        return cls({role: [v] if isinstance(v, str) else v for role, v in roles.items() if v})

    def parts(self, role: str, header: Iterable[str]) -> list[list[str]]:
        """`a:b,c` is [[a, b], [c]], except that a column's own name may have a comma or a colon."""
        known = set(map(plain_name, header))
        listed = chain.from_iterable(
            [text] if plain_name(text) in known else items([text]) for text in self.typed[role]
        )
        return [
            [item] if plain_name(item) in known else [name.strip() for name in item.split(":")]
            for item in listed
        ]

    @property
    def possible_names(self) -> list[str]:
        """Every name by which a header could be recognised."""
        texts = list(chain.from_iterable(self.typed.values()))
        names = (name for role in self.typed for part in self.parts(role, ()) for name in part)
        return [*texts, *items(texts), *names]

    def needs(self, header: Sequence[str]) -> dict[str, Need]:
        """How to read each column. One that has two roles is read for the stricter."""
        return {
            name: _NEEDS.get(role, Need.LABEL)
            for role in sorted(self.typed, key=lambda role: role in _NEEDS)
            for part in self.parts(role, header)
            for name in part
        }

    def columns(self, names: Iterable[str]) -> dict[str, list[list[str]]]:
        """Each role's parts, spelled as the columns that were read are."""
        header = list(names)
        return {
            role: [
                [header[find(name, header)] for name in part] for part in self.parts(role, header)
            ]
            for role in self.typed
        }

    def used(self, names: Iterable[str]) -> list[str]:
        """The columns that have a role, among those that were read."""
        return [name for parts in self.columns(names).values() for part in parts for name in part]

    def keywords(self, names: Iterable[str]) -> dict[str, str | list[str]]:
        """The roles as a verb takes them."""
        joined = {role: list(map(":".join, parts)) for role, parts in self.columns(names).items()}
        return {role: parts[0] if len(parts) == 1 else parts for role, parts in joined.items()}
