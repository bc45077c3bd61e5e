"""Looking for a repeated ID in partitioned data, at the cost of one column of one partition."""

from collections.abc import Hashable
from typing import Any

from refold.data.ids import id_names, repeated_id
from refold.data.types import ColumnLike
from refold.partitioned.frames import open_partitioned, role_names


def repeated_id_in_parts(source: Any, *roles: ColumnLike) -> Hashable:
    """The first column with no role that looks like an ID, and repeats in the first partition."""
    frame = open_partitioned(source)
    with_roles = {name for value in roles for name in role_names(frame, "a role", value)}
    names = [name for name in id_names(frame.columns) if name not in with_roles]
    return repeated_id(frame[names].partitions[0].compute(), {}) if names else None
