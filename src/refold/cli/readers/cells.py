"""Columns of text in Arrow's memory, where a cell costs little more than its characters.

`pa.array` and `to_numpy` import pandas, which takes longer than reading most files. So values
enter and leave Arrow through its buffers.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from refold.data.types import Array


def strings(texts: Sequence[str]) -> pa.Array:
    """The texts as an Arrow array."""
    joined = "".join(texts)
    encoded = texts if joined.isascii() else (text.encode(errors="replace") for text in texts)
    offsets = np.fromiter(accumulate(map(len, encoded), initial=0), np.int32)
    content = pa.py_buffer(joined.encode(errors="replace"))
    return pa.StringArray.from_buffers(len(texts), pa.py_buffer(offsets), content)


def respelled(chunk: pa.Array, respell: Callable[[str], str]) -> pa.Array:
    """The cells with `respell` applied, once to each distinct text, in the order of the rows."""
    encoded = chunk.dictionary_encode()
    return strings([*map(respell, encoded.dictionary.to_pylist())]).take(encoded.indices)


def rows_where(mask: pa.Array) -> Array:
    """The positions at which an Arrow array of booleans is true."""
    return np.from_dlpack(pc.indices_nonzero(mask)).astype(np.intp)


def taken(chunks: Iterable[pa.Array], rows: Array) -> list[pa.Array]:
    """These rows of a column, which rise, in chunks of which none is empty."""
    found, start = [], 0
    for chunk in chunks:
        first, stop = rows.searchsorted([start, start + len(chunk)])
        if first < stop:
            places = pa.py_buffer((rows[first:stop] - start).astype(np.int64))
            found.append(
                chunk.take(pa.Array.from_buffers(pa.int64(), stop - first, [None, places]))
            )
        start += len(chunk)
    return found


@dataclass(frozen=True)
class TextCells:
    """The cells of one column, as text."""

    arrow: pa.ChunkedArray  # with a chunk for each block of the file

    def converted(self, convert: Callable[[pa.Array], pa.Array], dtype: str) -> Array:
        """One array, filled a chunk at a time. Nulls become NaN, NaT or None."""
        values, start = np.empty(len(self.arrow), dtype), 0
        for chunk in map(convert, self.arrow.chunks):
            stop = start + len(chunk)
            values[start:stop] = np.frombuffer(chunk.buffers()[1], dtype, len(chunk))
            start = stop
        if self.arrow.null_count:
            values = values.astype(object) if values.dtype.kind == "i" else values  # it has no NaN
            values[rows_where(self.arrow.is_null())] = None
        return values

    def without(self, any_case: Iterable[str], exactly: Iterable[str]) -> "TextCells":
        """The cells with these spellings made null. Their text is shared, and not copied."""
        lowered, given, chunks = strings([*any_case]), strings([*exactly]), []
        for chunk in self.arrow.chunks:
            is_absent = pc.or_(pc.is_in(pc.ascii_lower(chunk), lowered), pc.is_in(chunk, given))
            # An array's first buffer says which cells are valid, in the form of a mask's values.
            buffers = [pc.invert(is_absent).buffers()[1], *chunk.buffers()[1:]]
            chunks.append(pa.Array.from_buffers(chunk.type, len(chunk), buffers))
        return TextCells(pa.chunked_array(chunks))

    def spellings(self) -> Iterator[str]:
        """Every text that occurs, perhaps more than once, without holding them all."""
        for chunk in self.arrow.chunks:
            yield from chunk.unique().drop_null().to_pylist()

    def find(self, pattern: str, matches: bool = True) -> str | None:
        """The first text that has the pattern in it, or the first that has not."""
        for chunk in self.arrow.chunks:
            found = pc.match_substring_regex(chunk, pattern)
            if len(rows := rows_where(found if matches else pc.invert(found))):
                return chunk[rows[0]].as_py()
        return None

    def all_match(self, pattern: str) -> bool:
        return self.find(f"^(?:{pattern})$", matches=False) is None

    def row_of(self, text: str) -> int:
        return int(rows_where(pc.is_in(self.arrow, strings([text])))[0])
