"""LAPACK's banded Cholesky routines, called so that other threads can run.

`scipy.linalg.lapack` holds the interpreter's lock; its twin for Cython, through ctypes, does not.
A band is (row, lag) in C order, which LAPACK reads as the lower triangle.
"""

import ctypes
from collections.abc import Callable

import numpy as np
from scipy import LowLevelCallable
from scipy.linalg import cython_lapack

_address = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _routine(name: str) -> Callable[..., int]:
    exported = LowLevelCallable.from_cython(cython_lapack, name)
    address = _address(exported.function, exported.signature.encode())

    def call(*arguments: int | np.ndarray) -> int:
        arrays = [np.array(one, np.int32) if isinstance(one, int) else one for one in arguments]
        arrays.append(status := np.zeros((), np.int32))
        function = ctypes.CFUNCTYPE(None, ctypes.c_char_p, *[ctypes.c_void_p] * len(arrays))
        function(address)(b"L", *(one.ctypes.data for one in arrays))
        return int(status)

    return call


_factorise, _solve = _routine("dpbtrf"), _routine("dpbtrs")


def factorise(band: np.ndarray) -> bool:
    """In place. False if the matrix is not positive definite."""
    assert band.flags.c_contiguous and band.dtype == float
    return not _factorise(len(band), band.shape[1] - 1, band, band.shape[1])


def solve(factor: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """For each of `rows` as the right-hand side."""
    (count, size), solved = rows.shape, np.array(rows, float, order="C")
    _solve(size, factor.shape[1] - 1, count, factor, factor.shape[1], solved, size)
    return solved
