"""LAPACK's routines on a triangle, called so that other threads can run meanwhile.

SciPy's usual wrappers hold the GIL. Those for Cython are the same code, and ctypes frees it.
"""

import ctypes
from functools import cache
from typing import Any

from scipy.linalg import cython_lapack

from refold.data.types import Floats

_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_address_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


@cache
def _routine(name: str) -> Any:
    capsule = cython_lapack.__pyx_capi__[name]
    signature = _name_of(capsule)
    pointers = [ctypes.c_void_p] * (signature.count(b",") + 1)
    call = ctypes.CFUNCTYPE(None, *pointers)(_address_of(capsule, signature))
    return call, ctypes.c_int if signature.endswith(b", int *)") else ctypes.c_int64


def succeeds(name: str, options: list[bytes], matrix: Floats) -> bool:
    """Run a routine that overwrites a square matrix of float64 in Fortran order."""
    call, integer = _routine(name)
    size, status = ctypes.byref(integer(len(matrix))), integer(0)
    call(*options, size, matrix.ctypes.data, size, ctypes.byref(status))
    return not status.value
