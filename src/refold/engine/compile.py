"""The one place that sets how kernels are compiled.

A kernel calls other kernels by their bare names, which may be imported. Numba's disk cache misses
if a kernel is passed as an argument, and cannot follow one that is reached through a module.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial, update_wrapper
from typing import Any, cast, get_args, get_origin

from refold.engine.interrupts import interruptible


class Kernel:
    """A loop that Numba compiles, and is imported for, only once it is called."""

    def __init__(self, function: Callable[..., Any], fastmath: set[str]) -> None:
        self.function, self._fastmath = function, fastmath
        returned = function.__annotations__.get("return")
        has_arrays = not {int, float}.issuperset(get_args(returned))
        self._returns_arrays = get_origin(returned) is tuple and has_arrays
        update_wrapper(self, function)

    @cached_property
    def _compiled(self) -> Any:
        with interruptible(wait=True):  # a Numba that is half imported stays broken
            import numba
            from numba.extending import typeof_impl

            from refold.engine.cache import ForgivingCache

        # This lets one kernel call another: Numba sees the compiled function in its place.
        typeof_impl.register(Kernel, lambda callee, _: numba.typeof(callee._compiled))
        # The engine's threads share out the work: parallel=True breaks forks and repeatable sums.
        jit = numba.njit(nogil=True, error_model="numpy", fastmath=self._fastmath)
        compiled: Any = jit(self.function)
        # If no folder is writable, or the source cannot be read, each process compiles it anew.
        with suppress(RuntimeError, OSError):
            # Numba has no public way to choose a cache, and the usual one fails on a damaged file.
            compiled._cache = ForgivingCache(self.function, self._files())
        # LLVM's callbacks swallow a Ctrl-C, and a compilation that is cut short spoils later ones.
        compiled.compile = interruptible(wait=True)(compiled.compile)
        return compiled

    def _files(self) -> set[str]:
        """The source files of this kernel and of all those that it calls, however indirectly."""
        code, known = self.function.__code__, self.function.__globals__
        named = (known.get(name) for name in code.co_names)
        callees = (each for each in named if isinstance(each, Kernel) and each is not self)
        return {code.co_filename}.union(*(callee._files() for callee in callees))

    def __call__(self, *arguments: Any) -> Any:
        if not self._returns_arrays:
            return self._compiled(*arguments)
        # A signal that comes during the loop is handled while Numba builds the result. If that is
        # a tuple of arrays, what the handler raises is lost or wrapped in SystemErrors.
        try:
            with interruptible(wait=True):
                return self._compiled(*arguments)
        except SystemError as error:  # from the handler of another signal, such as a timeout
            cause: BaseException = error
            while isinstance(cause, SystemError) and cause.__cause__:
                cause = cause.__cause__
            raise cause from None

    def __reduce__(self) -> str:
        return self.function.__qualname__


def in_numpy(function: Callable[..., Any]) -> Callable[[Callable[..., Any]], Kernel]:
    """Mark a loop that is compiled for other kernels, while a call from Python goes to `function`.

    A kernel that is written in whole arrays, and calls only such loops, can also run as its plain
    `.function`. Small jobs then need no Numba, and the steps are still written once.
    """
    kind = type("NumPyKernel", (Kernel,), {"__call__": staticmethod(function)})  # a direct call
    return partial(kind, fastmath=set())


def kernel(function: Callable[..., Any]) -> Kernel:
    """Compile a plain loop, with arithmetic in the order written."""
    return Kernel(function, set())


def inlined_kernel(function: Callable[..., Any]) -> Kernel:
    """A few lines that are written into each caller, which spares compiling their callees again."""
    inlined: Any = kernel(function)
    inlined.py_func, inlined.targetoptions = function, {"inline": "always"}  # as Numba reads them
    return cast(Kernel, inlined)


def fusing_kernel(function: Callable[..., Any]) -> Kernel:
    """Compile a loop whose sums keep their order, but where a × b + c may be one operation."""
    return Kernel(function, {"contract"})


def summing_kernel(function: Callable[..., Any]) -> Kernel:
    """Compile a loop whose sums may be reordered so that they vectorise. NaN still propagates."""
    return Kernel(function, {"reassoc", "contract", "nsz"})
