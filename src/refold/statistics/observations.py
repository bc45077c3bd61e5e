"""The data of a bootstrap or test, in whichever form it came, as row-aligned parts and a design."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NoReturn, get_args

import numpy as np

from refold.data.choices import Contrast
from refold.data.containers import accept, column_names, is_table, joined, n_rows, same_rows, take
from refold.data.design import Design, resolve_design
from refold.data.errors import InputError, flag, listed, one_of, shown, suggestion
from refold.data.roles import named_columns, reserved_columns
from refold.data.types import ColumnLike, Container, Ints
from refold.data.values import complete_rows
from refold.statistics.columns import find_columns
from refold.statistics.statistic import Contrasts


@dataclass(frozen=True, eq=False)
class Observations:
    """`parts` has one entry, unless the data was a tuple of paired samples.

    Unpaired samples of a tuple are joined end to end, with `design.by` to tell them apart.
    """

    parts: tuple[Container, ...]
    design: Design
    from_tuple: bool = False
    named: Mapping[str, tuple[Hashable, ...]] | None = None  # the columns that have a role
    kept: Ints | None = None  # rows of `parts` that nan_policy left; None for all
    notes: tuple[str, ...] = ()

    @property
    def reserved(self) -> set[Hashable]:
        return {name for names in (self.named or {}).values() for name in names}

    def complete(self, values: Container) -> Container:
        """A part, or one of its columns, without the rows that were dropped."""
        return values if self.kept is None else take(values, self.kept)

    def of_samples(self, samples: tuple[int, ...]) -> "Observations":
        """Only the rows of these levels of `by`."""
        assert self.design.by is not None
        rows = np.sort(np.concatenate([self.design.by.rows(own) for own in samples]))
        kept = rows if self.kept is None else self.kept[rows]
        return replace(self, design=self.design.take(rows), kept=kept)

    def comparison(self, contrast: str, baseline: Any) -> Contrasts:
        one_of("contrast", contrast, get_args(Contrast))
        by = self.design.by
        levels = list(range(len(self.parts)) if by is None else by.levels)
        if len(levels) == 1:
            if by is not None:
                self._refuse(f"by has only the value {listed(levels)}: nothing to compare.")
            if baseline is not None or contrast != "difference":
                raise InputError("contrast and baseline compare samples. Name them with by.")
            return Contrasts()
        names = [str(level) for level in levels]
        if baseline is None:
            base = int(self.from_tuple and len(levels) == 2)  # a pair means first minus second
        elif str(baseline) in names:
            base = names.index(str(baseline))
        elif np.isscalar(baseline) and baseline in levels:
            base = levels.index(baseline)
        else:
            self._refuse(
                f"baseline={shown(baseline)} is not a sample. {suggestion(baseline, names)}"
            )
        shown_as = [f"data[{name}]" for name in names] if self.from_tuple else names
        return Contrasts(tuple(shown_as), contrast, base)

    def _refuse(self, message: str) -> NoReturn:
        """The notes say how many rows were dropped, which may be why a sample is absent."""
        raise InputError(" ".join([message, *self.notes]))

    def for_function(self, comparison: Contrasts, n_statistics: int, baseline: Any) -> Contrasts:
        """A function of a tuple gets all the samples at once, and compares them itself."""
        if n_statistics > 1 or comparison.contrast != "difference" or baseline is not None:
            raise InputError(
                "A function of a tuple is given every sample, so it cannot be combined with "
                "contrast, baseline or other statistics. Compute and return them all inside it."
            )
        return Contrasts()


def is_samples(data: Any) -> bool:
    return len(parts_of(data)) > 1


def parts_of(data: Any) -> tuple[Any, ...]:
    """The samples of a tuple, even of one. Other data, such as a tuple of numbers, is one part."""
    is_wrapped = isinstance(data, tuple) and len(data) > 0 and not np.isscalar(data[0])
    return data if is_wrapped else (data,)


def check_paired(paired: bool | None, observations: Observations) -> None:
    """Outside a tuple, `paired` changes nothing, so it must at least be true of the data."""
    design = observations.design
    if paired is None or observations.from_tuple:
        return
    if design.by is None:
        if paired and (is_table(observations.parts[0]) or np.ndim(observations.parts[0]) == 2):
            return
        raise InputError(
            f"paired={paired} has no effect on this data, whose rows always stay together. Leave "
            "it out, or give the samples as a tuple."
        )
    shared = design.groups is not None and design.by.of_each(design.groups) is None
    if paired and not (shared or design.strata):
        raise InputError("paired=True with by needs to know the pairs. Name them with groups.")
    if shared and not paired:
        raise InputError(
            "paired=False has no effect: groups that are in several samples stay together. Leave "
            "out paired, or give each sample's groups their own labels."
        )


def observe(
    data: Any,
    columns: list[Hashable] | None,
    *,
    paired: bool | None,
    nan_policy: str,
    **roles: ColumnLike,
) -> Observations:
    """Only the `columns` that the statistic uses must be complete; None means all of them."""
    if paired is not None:
        flag("paired", paired)
    if not is_samples(data):
        return _aligned({"data": accept("data", *parts_of(data))}, columns, nan_policy, roles)
    if roles.get("by") is not None:
        raise InputError("by cannot be used with a tuple, whose parts are already the samples.")
    parts = {f"data[{number}]": accept(f"data[{number}]", part) for number, part in enumerate(data)}
    if paired:
        same_rows(parts)
        return replace(_aligned(parts, columns, nan_policy, roles), from_tuple=True)
    for what, part in parts.items():  # checked apart, so that messages count each sample's rows
        complete_rows(columns_to_check(what, part, columns, roles), nan_policy)
    roles = {
        role: joined([accept(role, part) for part in value]) if is_samples(value) else value
        for role, value in roles.items()
    }
    roles["by"] = np.repeat(np.arange(len(parts)), [n_rows(part) for part in parts.values()])
    pooled = _aligned({"data": joined(list(parts.values()))}, columns, nan_policy, roles)
    return replace(pooled, from_tuple=True)


def _aligned(
    parts: Mapping[str, Container],
    columns: list[Hashable] | None,
    nan_policy: str,
    roles: Mapping[str, ColumnLike],
) -> Observations:
    first, used = next(iter(parts.values())), dict[str, Container]()
    for what, part in parts.items():
        used |= columns_to_check(what, part, columns, roles)
    design, kept, notes = resolve_design(first, used, roles, nan_policy)
    return Observations(
        tuple(parts.values()), design, False, named_columns(first, roles), kept, notes
    )


def columns_to_check(
    what: str, part: Container, columns: list[Hashable] | None, roles: Mapping[str, ColumnLike]
) -> dict[str, Container]:
    """The columns that must be complete, under the names that messages use."""
    if not is_table(part):
        if columns is None or len(getattr(part, "shape", ())) != 2:
            return {what: part}
    elif columns is None:
        return {f"{what} (column {shown(name)})": part[name] for name in column_names(part)}
    used = {}
    for found in find_columns(part, columns, reserved_columns(part, roles)).values():
        if len(found.names) == 1:
            used[f"{what} (column {shown(found.names[0])})"] = found.values
        elif not np.isfinite(found.values if found.values.dtype.kind == "f" else np.nan).all():
            names = (f"{what} (column {shown(name)})" for name in found.names)
            used |= zip(names, found.values.T, strict=True)
    return used
