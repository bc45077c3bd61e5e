"""Random numbers keyed by (seed, purpose, replicate), so that chunks and workers cannot matter.

Word i of a replicate is SplitMix64's output i (Steele, Lea and Flood, 2014) from that replicate's
key. Being a function of i alone, it vectorises.
"""

import secrets
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from refold.data.errors import InputError, as_given
from refold.data.types import Array, Floats
from refold.engine.compile import kernel
from refold.engine.lazy import unlocked_property

Seed = int | np.random.Generator | np.random.SeedSequence | np.random.RandomState | None
Draw = Callable[[np.random.Generator, int], Array]

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
# 2³² times the chances that a Poisson(1) count is at most 0, 1, ..., 11. Beyond lies under 1e-10.
_POISSON = (np.cumsum(np.cumprod([1, *1 / np.arange(1, 12)])) / np.e * 2**32).astype(np.uint32)
_RUN = 512  # replicates that share a NumPy generator
_BUFFER = 1024  # draws between checks for a rejection; fits the first-level cache


def resolve_seed(rng: Any, argument: str = "rng") -> int:
    """The integer that a result records, and that repeats it. It survives a trip through JSON."""
    if rng is None:
        return secrets.randbits(32)
    if isinstance(rng, int | np.integer) and not isinstance(rng, bool) and rng >= 0:
        return int(rng)
    try:
        return int(np.random.default_rng(rng).integers(2**53))
    except (TypeError, ValueError):
        remedy = "Give a whole number from 0 up, or a numpy.random.Generator."
        raise InputError(f"{as_given(argument, rng)} is not a seed. {remedy}") from None


@dataclass(frozen=True)
class Stream:
    """The draws for one purpose. Streams with different purposes are independent."""

    seed: int
    purpose: str

    @unlocked_property
    def key(self) -> np.uint64:
        """What the kernels take in place of the stream."""
        return self._sequence().generate_state(1, np.uint64)[0]

    def for_purpose(self, purpose: str) -> "Stream":
        """An independent stream with the same seed."""
        return Stream(self.seed, purpose)

    def _sequence(self, *number: int) -> np.random.SeedSequence:
        spawn_key = zlib.crc32(self.purpose.encode()), *number
        return np.random.SeedSequence(self.seed, spawn_key=spawn_key)

    def generator(self, number: int = 0) -> np.random.Generator:
        """A separate NumPy generator for each `number`, for draws that are not a hot loop."""
        return np.random.default_rng(self._sequence(number))

    def by_generator(self, replicates: range, draw: Draw) -> Array:
        """A row for each replicate, from `draw(generator, rows)`, for laws that NumPy has."""
        rows = []
        for number in range(replicates.start // _RUN, (replicates.stop - 1) // _RUN + 1):
            first = number * _RUN
            drawn = draw(self.generator(number), min(_RUN, replicates.stop - first))
            rows.append(drawn[max(replicates.start - first, 0) :])
        return np.concatenate(rows)

    def integers(self, replicates: range, lows: Array, sizes: Array) -> Array:
        """A row for each replicate, with entry j uniform on `sizes[j]` integers from `lows[j]`.

        `lows`, `sizes` and the result are uint32.
        """
        out = np.empty((len(replicates), len(sizes)), dtype=np.uint32)
        fill_integers(self.key, replicates.start, lows, sizes, out)
        return out

    def uniforms(self, replicates: range, width: int) -> Floats:
        """A row for each replicate, uniform strictly between 0 and 1."""
        out = np.empty((len(replicates), width))
        _fill_uniforms(self.key, replicates.start, out)
        return out

    def poisson(self, replicates: range, keys: Array) -> Floats:
        """Poisson(1) counts as (keys, replicates), set by each uint64 key and not by its place."""
        first = replicates.start - replicates.start % 2
        out = np.empty((len(keys), replicates.stop - first))
        _fill_poisson(self.key, first // 2, keys, out)
        return out[:, replicates.start - first :]


@kernel
def _word(key: np.uint64, index: Any) -> np.uint64:
    """Output `index` of SplitMix64, started from `key`."""
    z = key + (np.uint64(index) + np.uint64(1)) * _GOLDEN
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


@kernel
def fill_integers(key: np.uint64, first: int, lows: Array, sizes: Array, out: Array) -> None:
    """Each 32-bit half of a word is scaled to its range by one multiplication (Lemire, 2019)."""
    words = np.empty(_BUFFER // 2, dtype=np.uint64)
    halves = words.view(np.uint32)
    for replicate in range(out.shape[0]):
        replicate_key = _word(key, first + replicate)
        for start in range(0, out.shape[1], _BUFFER):
            drawn = out[replicate, start : start + _BUFFER]
            low, size = lows[start:], sizes[start:]
            for j in range((len(drawn) + 1) // 2):
                words[j] = _word(replicate_key, start // 2 + j)
            may_be_uneven = False
            for j in range(len(drawn)):
                product = np.uint64(halves[j]) * np.uint64(size[j])
                drawn[j] = low[j] + np.uint32(product >> np.uint64(32))
                may_be_uneven |= bool(np.uint32(product) < size[j])
            for j in range(len(drawn) if may_be_uneven else 0):
                drawn[j] = low[j] + _even_draw(replicate_key, start + j, halves[j], size[j])


@kernel
def fill_across(key: np.uint64, first: int, lows: Array, sizes: Array, out: Array) -> None:
    """The same draws as (places, replicates). Loops along the replicates suit short rows."""
    count = out.shape[1]
    keys, words = np.empty(count, np.uint64), np.empty(count, np.uint64)
    for replicate in range(count):
        keys[replicate] = _word(key, first + replicate)
    for j in range(len(sizes)):
        for replicate in range(0 if j % 2 else count):
            words[replicate] = _word(keys[replicate], j // 2)
        low, size, shift, may_be_uneven = lows[j], sizes[j], np.uint64(32 * (j % 2)), False
        for replicate in range(count):
            product = np.uint64(np.uint32(words[replicate] >> shift)) * np.uint64(size)
            out[j, replicate] = low + np.uint32(product >> np.uint64(32))
            may_be_uneven |= bool(np.uint32(product) < size)
        for replicate in range(count if may_be_uneven else 0):
            half = np.uint32(words[replicate] >> shift)
            out[j, replicate] = low + _even_draw(keys[replicate], j, half, size)


@kernel
def _even_draw(replicate_key: np.uint64, place: int, half: np.uint32, size: np.uint32) -> np.uint32:
    """One draw below `size`, made again for the few products that would leave the range uneven."""
    width = np.uint64(size)
    product, retry = np.uint64(half) * width, _word(~replicate_key, place)
    while np.uint32(product) < width and np.uint32(product) < np.uint64(2**32) % width:
        retry = _word(retry, np.int64(0))  # a bare 0 would have Numba compile `_word` again
        product = (retry >> np.uint64(32)) * width
    return np.uint32(product >> np.uint64(32))


@kernel
def _fill_uniforms(key: np.uint64, first: int, out: Floats) -> None:
    for replicate in range(out.shape[0]):
        replicate_key = _word(key, first + replicate)
        for j in range(out.shape[1]):
            top_bits = np.int64(_word(replicate_key, j) >> np.uint64(12))
            out[replicate, j] = (top_bits + 0.5) * 2.0**-52


@kernel
def _fill_poisson(key: np.uint64, first_word: int, keys: Array, out: Floats) -> None:
    words = np.empty((out.shape[1] + 1) // 2, dtype=np.uint64)
    halves = words.view(np.uint32)
    for unit in range(len(keys)):
        unit_key, counts = _word(key, keys[unit]), out[unit]
        for j in range(len(words)):
            words[j] = _word(unit_key, first_word + j)
        for j in range(len(counts)):
            count = np.int32(0)
            for k in range(12):
                count = np.int32(count + np.int32(halves[j] > _POISSON[k]))
            counts[j] = count
