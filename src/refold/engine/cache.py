"""Numba's disk cache, made so that a fault in it costs a compilation and nothing else."""

import pickle
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from numba.core.caching import CompileResultCacheImpl, FunctionCache
from numba.core.serialize import dumps


class _Checked(CompileResultCacheImpl):
    """A cache entry with zlib's checksum, since damaged machine code would crash the process."""

    def reduce(self, compiled: Any) -> bytes:
        return zlib.compress(dumps(super().reduce(compiled)), level=0)

    def rebuild(self, context: Any, stored: bytes) -> Any:
        return super().rebuild(context, pickle.loads(zlib.decompress(stored)))


class ForgivingCache(FunctionCache):
    """A kernel's cache, whose index is emptied after a fault so that it points to no bad file.

    Numba notices an edit only in the kernel's own file. Its machine code includes that of the
    kernels it calls, so their `files` are part of each entry's key.
    """

    _impl_class = _Checked

    def __init__(self, function: Callable[..., Any], files: set[str]) -> None:
        super().__init__(function)
        others = sorted(files - {function.__code__.co_filename})
        self._checksums = tuple(zlib.crc32(Path(file).read_bytes()) for file in others)

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        return *super()._index_key(signature, codegen), *self._checksums

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except Exception:  # unpickling damaged bytes can raise anything
            self.flush()
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        try:
            super().save_overload(signature, compiled)
        except Exception:
            self.flush()

    def flush(self) -> None:
        with suppress(OSError):
            super().flush()
