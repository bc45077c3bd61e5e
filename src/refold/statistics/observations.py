"""The checked data of some statistics: their columns and the design, as `observe` returns them."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import field, replace
from typing import Any, NoReturn

import numpy as np

from refold.data.choices import Contrast
from refold.data.containers import take
from refold.data.design import Design
from refold.data.errors import InputError, as_given, flag, listed, one_of, shown, suggestion
from refold.data.limits import within_limit
from refold.data.messages import keyword
from refold.data.records import record
from refold.data.types import Container, Ints
from refold.statistics.columns import Found
from refold.statistics.contrasts import CONTRASTS, ONE_SAMPLE, Contrasts
from refold.statistics.named import Statistics
from refold.statistics.syntax import Node, is_aggregate

_CONTROLS = ("control", "baseline")
_MOST_PAIRS = 50_000  # at 9,999 resamples, their replicates alone fill 4 GB


@record
class ContrastOptions:
    """The arguments that say how samples are compared, checked before any data is read."""

    contrast: Contrast | None = "difference"
    baseline: Any = None
    pairwise: bool = False

    def __post_init__(self) -> None:
        if self.contrast is not None:
            one_of("contrast", self.contrast, CONTRASTS)
        if not flag("pairwise", self.pairwise) and self.contrast is not None:
            return
        alone, pairwise = keyword("contrast", "none", text="contrast=None"), keyword("pairwise")
        if self.baseline is not None:
            why = f"{pairwise} compares every pair" if self.pairwise else f"{alone} compares none"
            raise InputError(f"{keyword('baseline')} has no effect, since {why}. Leave one out.")
        if self.pairwise and self.contrast is None:
            raise InputError(f"{pairwise} compares samples, and {alone} does not. Leave one out.")

    @property
    def are_default(self) -> bool:
        return self.contrast == "difference" and self.baseline is None and not self.pairwise


@record
class Observations:
    """Statistics that use the same rows, with their data and its design.

    Expressions read `columns`, and functions get `parts`, which are in the user's own type. Both
    have one entry, unless the data was a tuple of paired samples. Unpaired samples of a tuple are
    joined end to end, with `design.by` to tell them apart.

    Parts and columns still have all their rows, and `complete` selects those that `design` has.
    """

    statistics: Statistics
    parts: tuple[Container, ...]
    columns: tuple[Mapping[Hashable, Found], ...]
    design: Design
    role_columns: Mapping[str, tuple[Hashable, ...]]  # the columns named for groups, by and so on
    kept: Ints | None  # the rows that nan_policy left; None for all
    notes: tuple[str, ...]
    from_tuple: bool
    shuffle: Hashable  # the name of a table's shuffled column; otherwise its position
    among_others: bool  # whether the result has more statistics than these
    positives: Mapping[Node, Any] = field(default_factory=dict)  # classes, if more rows chose them

    @property
    def several(self) -> bool:
        """Whether the result has more than one statistic, so that labels must say which."""
        return self.among_others or len(self.statistics) > 1

    @property
    def reserved(self) -> set[Hashable]:
        """The columns that belong to the design, and so are not measurements."""
        return {name for names in self.role_columns.values() for name in names}

    def complete(self, values: Container) -> Container:
        """A part, or one of its columns, without the rows that were dropped."""
        return values if self.kept is None else take(values, self.kept)

    def only(self, statistics: Statistics) -> "Observations":
        """The same data, for just some of the statistics."""
        if len(statistics) == len(self.statistics):
            return self
        return replace(self, statistics=statistics, among_others=True)

    def of_samples(self, samples: tuple[int, ...]) -> "Observations":
        """Only the rows of these levels of `by`."""
        assert self.design.by is not None
        rows = np.sort(np.concatenate([self.design.by.rows(sample) for sample in samples]))
        return self.of_rows(rows)

    def of_rows(self, rows: Ints) -> "Observations":
        """Only these rows of the design."""
        kept = rows if self.kept is None else self.kept[rows]
        return replace(self, design=self.design.take(rows), kept=kept)

    def contrasts(self, options: ContrastOptions) -> Contrasts:
        """How the samples are compared."""
        contrast, baseline = options.contrast, options.baseline
        by = self.design.by
        levels = list(range(len(self.parts)) if by is None else by.levels)
        if len(levels) == 1:
            if by is not None:
                only = listed(levels)
                self._refuse(f"{keyword('by')} has only the value {only}: nothing to compare.")
            if not options.are_default:
                both = f"{keyword('contrast')} and {keyword('baseline')}"
                fault = f"{keyword('pairwise')} compares" if options.pairwise else f"{both} compare"
                raise InputError(f"{fault} samples. Name them with {keyword('by')}.")
            return Contrasts(among_others=True) if self.among_others else ONE_SAMPLE
        if contrast == "standardized":
            self._check_means()
        names = [str(level) for level in levels]
        if baseline is None:
            base = int(self.from_tuple and len(levels) == 2)  # a pair means first minus second
        elif str(baseline) in names:
            base = names.index(str(baseline))
        elif np.isscalar(baseline) and baseline in levels:
            base = levels.index(baseline)
        else:
            hint = suggestion(baseline, names)
            self._refuse(f"{as_given('baseline', baseline)} is not a sample. {hint}")
        shown_as = [f"data[{name}]" for name in names] if self.from_tuple else names
        pairwise, control = bool(options.pairwise) and len(levels) > 2, None
        if pairwise:
            remedy = f"Compare each sample with one {keyword('baseline')}, or merge samples."
            within_limit("The number of pairs", math.comb(len(levels), 2), _MOST_PAIRS, remedy)
        elif contrast and baseline is None and not options.pairwise:
            controls = [name for name in names if name.strip().casefold() in _CONTROLS]
            control = controls[0] if controls and names[base] not in controls else None
        values = tuple(shown_as if self.from_tuple else levels)
        compared = tuple(shown_as), contrast, base, self.among_others, pairwise
        return Contrasts(*compared, levels=values, control=control)

    def _check_means(self) -> None:
        """Refuse to standardise what is not the mean of some value of each row."""
        for statistic in self.statistics:
            tree = statistic.definition
            if not (is_aggregate(tree) and tree.aggregate.is_linear) or tree.aggregate.is_total:
                raise InputError(
                    f"{keyword('contrast', 'standardized')} divides a difference of means by the "
                    f"rows' standard deviation, and {shown(statistic.label)} is no mean. Write it "
                    f'as "mean(...)", or use {keyword("contrast", "relative")}.'
                )

    def _refuse(self, message: str) -> NoReturn:
        """Raise with the notes, because dropped rows may be why a sample is absent."""
        raise InputError(" ".join([message, *self.notes]))

    def for_function(self, options: ContrastOptions) -> Contrasts:
        """No contrasts: a function of a tuple gets all the samples, and compares them itself."""
        if self.several or not options.are_default:
            raise InputError(
                "A function of a tuple is given every sample, so it cannot be combined with "
                f"{keyword('contrast')}, {keyword('baseline')}, {keyword('pairwise')} or other "
                "statistics. Compute and return them all inside it."
            )
        return Contrasts()
