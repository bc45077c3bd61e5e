"""The keywords that every verb about a model shares, as one value."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Self

from refold.data.types import ColumnLike
from refold.engine.streams import Seed


@dataclass(frozen=True, eq=False, kw_only=True)
class ValidationOptions:
    """How to split and score, as the user gave it. `cross_validate` documents each field."""

    cv: Any = 10
    metric: Any = None
    groups: ColumnLike = None
    strata: ColumnLike = "auto"
    time: ColumnLike = None
    weights: ColumnLike = None
    positive: Any = None
    greater_is_better: bool | None = None
    n_bags: int | None = None  # the user's `n_resamples`, where that counts bootstrap samples
    rng: Seed = None
    n_jobs: int | None = None
    nan_policy: str = "raise"

    @classmethod
    def from_arguments(cls, arguments: Mapping[str, Any], **others: Any) -> Self:
        """The options among a verb's arguments, such as its `locals()`, and any `others`."""
        given = {each.name: arguments[each.name] for each in fields(cls) if each.name in arguments}
        return cls(**(given | others))
