"""Banded Cholesky routines, called in place and so that other threads can run.

`scipy.linalg.lapack` holds the interpreter's lock; its twin for Cython, through ctypes, does not.
A band is (row, lag) in C order, which LAPACK reads as the lower triangle.
"""

import ctypes
from collections.abc import Callable
from types import ModuleType

import numpy as np
from scipy import LowLevelCallable
from scipy.linalg import cython_blas, cython_lapack

_address = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_FEW_SETS = 4
_ONE = ctypes.byref(ctypes.c_double(1))


def _routine(module: ModuleType, name: str, arguments: int) -> Callable[..., None]:
    exported = LowLevelCallable.from_cython(module, name)
    address = _address(exported.function, exported.signature.encode())
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * arguments)(address)


def _integers(*values: int) -> list:
    return [ctypes.byref(ctypes.c_int(one)) for one in values]


_factorise = _routine(cython_lapack, "dpbtrf", 6)
_solve_each = _routine(cython_lapack, "dpbtrs", 9)
_divide, _multiply = (_routine(cython_blas, name, 11) for name in ("dtrsm", "dtrmm"))


def factorise(band: np.ndarray) -> bool:
    """In place. False if the matrix is not positive definite."""
    assert band.flags.c_contiguous and band.dtype == float
    rows, width, stride = _integers(len(band), band.shape[1] - 1, band.shape[1])
    _factorise(b"L", rows, width, band.ctypes.data, stride, ctypes.byref(status := ctypes.c_int()))
    return not status.value


def _solve_few(factor: np.ndarray, columns: np.ndarray) -> np.ndarray:
    solved = np.array(columns, float, order="F")
    rows, width, sets, stride, status = _integers(
        len(columns), factor.shape[1] - 1, columns.shape[1], factor.shape[1], 0
    )
    _solve_each(
        b"L", rows, width, sets, factor.ctypes.data, stride, solved.ctypes.data, rows, status
    )
    return solved


def solve(factor: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """For (row, set) right-hand sides. The factor's rows are a multiple of its width.

    It is then a chain of triangular blocks, which take many sets at once; `dpbtrs` takes one.
    """
    width, sets = factor.shape[1] - 1, columns.shape[1]
    if sets <= _FEW_SETS:
        return _solve_few(factor, columns)
    blocks = np.zeros((len(factor) // width, width, sets))
    blocks.reshape(-1, sets)[: len(columns)] = columns
    (count, size), start, scratch = (
        _integers(sets, width),
        factor.ctypes.data,
        np.empty_like(blocks[0]),
    )

    def apply(routine: Callable, side: bytes, turn: bytes, index: int, values: np.ndarray) -> None:
        corner = start + 8 * width * (index * (width + 1) + (side == b"U"))
        routine(b"R", side, turn, b"N", count, size, _ONE, corner, size, values.ctypes.data, count)

    first = int(columns.any(axis=1).argmax()) // width
    for turn, order in ((b"T", range(first, len(blocks))), (b"N", range(len(blocks))[::-1])):
        for index in order:
            if index != order[0]:
                scratch[:] = blocks[index - order.step]
                apply(_multiply, b"U", turn, min(index, index - order.step), scratch)
                blocks[index] -= scratch
            apply(_divide, b"L", turn, index, blocks[index])
    return blocks.reshape(-1, sets)[: len(columns)]
