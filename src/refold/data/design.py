"""The design: which rows belong together, in what order, and with what weight."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from refold.data.containers import column, column_names, is_table, n_rows, same_rows, take
from refold.data.errors import InputError, in_column, shown
from refold.data.kinds import Kind, kind_of
from refold.data.labels import Labels, encode, encode_time, spelled_level
from refold.data.messages import keyword, row_numbers
from refold.data.records import record
from refold.data.roles import named_columns, part_columns, role_column
from refold.data.times import instants_of
from refold.data.types import Array, ColumnLike, Container, Floats, Ints
from refold.data.values import complete_rows, numbers


@record
class Design:
    """The structure of the rows, and the answers that procedures need about it.

    Rows stay in the input's order. The codes of `time` rise with time.
    """

    n_rows: int
    groups: Labels | None = None
    strata: Labels | None = None
    time: Labels | None = None
    by: Labels | None = None  # the samples that are compared
    weights: Floats | None = None
    crossed: Labels | None = None  # a second grouping that crosses `groups`, as years cross firms
    segments: Labels | None = None  # within each of which the analysis is repeated
    covariates: tuple[Floats | Labels, ...] = ()  # numbers or categories to adjust for
    segment_column: Hashable = None  # the name of `segments`, if it is one column of the data

    @property
    def units(self) -> Labels | None:
        """What a resample draws whole: groups, or else times. None means single rows."""
        return self.groups or self.time

    @property
    def n_units(self) -> int:
        return self.n_rows if self.units is None else self.units.n_levels

    @property
    def unit_name(self) -> str:
        """What to call `units`, in the plural."""
        return "groups" if self.groups else "times" if self.time else "rows"

    @property
    def held_out_units(self) -> Labels | None:
        """What a split holds out whole: times, or else groups. None means single rows."""
        return self.time or self.groups

    @property
    def groupings(self) -> list[Labels]:
        """No grouping, one, or two that cross. The one with more groups comes first."""
        return [labels for labels in (self.groups, self.crossed) if labels]

    @property
    def has_dependent_rows(self) -> bool:
        """Whether groups or time tie rows together."""
        return self.units is not None

    @property
    def is_series(self) -> bool:
        """Whether the rows are ordered in time, in one series or in several."""
        return self.time is not None

    @property
    def is_panel(self) -> bool:
        """Whether groups are followed through time."""
        return self.groups is not None and self.time is not None

    @property
    def is_crossed(self) -> bool:
        return self.crossed is not None

    def one_way(self) -> list["Design"]:
        """This design or, for crossed groups, three: by the first, the second, and both combined.

        A variance under crossed groups is the first design's, plus the second's, less the third's
        (Cameron, Gelbach and Miller, 2011). Strata stay with the groupings that lie inside them.
        """
        if self.groups is None or self.crossed is None:
            return [self]
        designs = []
        for groups in (self.groups, self.crossed, self.groups.crossed(self.crossed)):
            strata = self.strata if self.strata and self.strata.of_each(groups) else None
            designs.append(replace(self, groups=groups, strata=strata, crossed=None))
        if self.strata and not (designs[0].strata or designs[1].strata):
            raise InputError(
                "Both kinds of groups have rows in several strata, so neither can be drawn within "
                "them. Use strata that are constant within one kind of group, or leave strata out."
            )
        return designs

    def as_arguments(self) -> dict[str, Any]:
        """Those of `groups`, `strata` and `time` that are set, as refold's verbs take them."""
        roles = {"groups": self.groups, "strata": self.strata, "time": self.time}
        arguments: dict[str, Any] = {role: labels.codes for role, labels in roles.items() if labels}
        if self.time is not None:
            arguments["time"] = self.time_values
        if self.is_crossed:
            arguments["groups"] = [labels.codes for labels in self.groupings]
        return arguments

    @property
    def time_values(self) -> Array:
        """Each row's time: a date where it is one, so that durations can be measured, or a rank."""
        assert self.time is not None
        instants = instants_of(self.time.levels)
        is_rising = instants is not None and (instants[1:] > instants[:-1]).all()
        return instants[self.time.codes] if instants is not None and is_rising else self.time.codes

    def to_rows(self, per_unit: Array) -> Array:
        """For each row, the value of its unit."""
        return per_unit if self.units is None else per_unit[self.units.codes]

    def take(self, rows: Ints) -> "Design":
        """The design of these rows."""
        roles = {role: value for role, value in vars(self).items() if isinstance(value, Labels)}
        taken = {role: labels.take(rows) for role, labels in roles.items()}
        weights = None if self.weights is None else self.weights[rows]
        covariates = tuple(values.take(rows) for values in self.covariates)
        return replace(self, n_rows=len(rows), weights=weights, covariates=covariates, **taken)


def refuse_time_with_groups(design: Design) -> None:
    """Refuse a panel in a verb that keeps groups whole, where their order changes nothing."""
    if design.is_panel:
        raise InputError(
            f"{keyword('time')} has no effect beside {keyword('groups')}: a group stays whole, "
            "whatever the order of its rows. If the groups share shocks in time, as firms share "
            f"years, give both as {keyword('groups', ['firm', 'year'])}. Otherwise leave out "
            f"{keyword('time')}."
        )


def resolve_design(
    data: Container,
    used: Mapping[str, Container],
    roles: Mapping[str, ColumnLike],
    nan_policy: str,
    drop_weightless: bool = False,
) -> tuple[Design, Ints | None, tuple[str, ...]]:
    """The design, the rows kept (None for all), and notes.

    `used` holds the other columns that must be complete, under the names that messages use.
    """
    given = {role: value for role, value in roles.items() if value is not None}
    parts = {role: part_columns(data, role, value) for role, value in given.items()}
    columns = {what: part[what] for role in parts for part in parts[role] for what in part}
    same_rows({"the data": data, **columns})
    weightless = None
    if drop_weightless and "weights" in given:
        is_zero = numbers(*role_column(data, "weights", given["weights"])) == 0
        # `checked_weights` refuses several columns, or nothing but zeros.
        weightless = is_zero if is_zero.ndim == 1 and is_zero.any() and not is_zero.all() else None
    kept, notes = complete_rows({**used, **columns}, nan_policy, weightless)
    if kept is not None:
        columns = {what: take(values, kept) for what, values in columns.items()}

    def labels_of(role: str) -> list[Labels]:
        read = encode_time if role == "time" else encode
        found = ([read(what, columns[what]) for what in part] for part in parts[role])
        return [reduce(_combination, of_part) for of_part in found]

    fields: dict[str, Any] = {}
    for role, value in given.items():
        if role == "weights":
            what, _ = role_column(data, role, value)
            fields[role] = checked_weights(what, columns[what], kept)
        elif role == "covariates":
            fields[role] = tuple(it for part in parts[role] for it in _covariates(part, columns))
        elif role == "groups":
            fields[role], fields["crossed"] = _outermost(labels_of(role))
        elif role == "segments":
            names = named_columns(data, {role: value}).get(role, ())
            each = [what for part in parts[role] for what in part]
            fields[role], fields["segment_column"] = _segments(each, names, columns)
        else:
            fields[role] = reduce(_combination, labels_of(role))
    return Design(n_rows(data) if kept is None else len(kept), **fields), kept, notes


def _segments(
    each: Sequence[str], names: Sequence[Hashable], columns: Mapping[str, Container]
) -> tuple[Labels, Hashable]:
    """The segments that these columns make, and the column's name if there is just one."""
    name_of = {in_column(keyword("segments"), name): name for name in names}
    if len(each) == 1:
        return encode(each[0], columns[each[0]]), name_of.get(each[0])
    parts = []
    for what in each:
        labels = encode(what, columns[what])
        spelled = [spelled_level(level, name_of.get(what)) for level in labels.levels]
        parts.append(Labels(labels.codes, np.array(spelled, object)))
    return reduce(_combination, parts), None


def _covariates(names: Collection[str], columns: Mapping[str, Container]) -> list[Floats | Labels]:
    """The covariates in one item of the list: its columns of numbers, or its categories."""
    what, *others = names
    if is_table(table := columns[what]):
        each = {in_column(what, name): column(table, name, what) for name in column_names(table)}
        return [covariate for name in each for covariate in _covariates([name], each)]
    kind = kind_of(what, columns[what])
    if others or kind in (Kind.CATEGORY, Kind.ORDERED, Kind.TEXT):
        return [reduce(_combination, (encode(name, columns[name]) for name in names))]
    values = numbers(what, columns[what]).astype(np.float64)
    return list(values.reshape(len(values), -1).T)


def _combination(first: Labels, second: Labels) -> Labels:
    """One label for each pair that occurs, spelled "first:second"."""
    pairs = first.crossed(second)
    left, right = np.divmod(pairs.levels, second.n_levels)
    names = map("{}:{}".format, first.levels[left], second.levels[right])
    return Labels(pairs.codes, np.fromiter(names, object, pairs.n_levels))


def _outermost(groupings: Sequence[Labels]) -> tuple[Labels, Labels | None]:
    """The one or two groupings that lie inside no other. The one with more groups comes first."""
    outer: list[Labels] = []
    for grouping in sorted(groupings, key=lambda labels: labels.n_levels):
        if not any(other.of_each(grouping) for other in outer):
            outer.append(grouping)
    if len(outer) > 2:
        raise InputError(
            f"{keyword('groups')} names {len(outer)} columns that all cross each other, and the "
            "most is two. Keep the two that matter most. If an ID restarts inside another, write "
            '"region:site".'
        )
    return outer[-1], outer[0] if len(outer) == 2 else None


def checked_weights(what: str, values: Container, kept: Ints | None = None) -> Floats:
    """One column of weights, none negative and not all zero. `kept` has the rows' numbers."""
    weights = numbers(what, values).astype(np.float64)
    if weights.ndim != 1:
        raise InputError(f"{what} has the shape {weights.shape}. Give one column.")
    if weights.min() < 0 or weights.max() == 0:
        row = int(weights.argmin())
        cell = f"{shown(weights[row])} in {row_numbers([row if kept is None else kept[row]])}"
        raise InputError(f"{what} has {cell}. Weights cannot be negative, nor all zero.")
    return weights
