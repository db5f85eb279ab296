"""A scan whose header has been read, and whose values can be asked for."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

MIN_SIDE, MAX_SIDE = 5, 2048
_MILLIMETRES = {"m": 1e3, "cm": 10.0, "mm": 1.0, "um": 1e-3, "nm": 1e-6, "inch": 25.4}


def apply_affine(affine: np.ndarray, points: np.ndarray) -> np.ndarray:
    matrix: np.ndarray = affine[:-1, :-1]
    shift: np.ndarray = affine[:-1, -1].reshape(-1, *[1] * (points.ndim - 1))
    return np.tensordot(matrix, points, 1) + shift


def unit_ratio(unit: str, other: str) -> float | None:
    """How many of the `other` make one `unit`, if that is known."""
    if unit == other:
        return 1.0
    if unit in _MILLIMETRES and other in _MILLIMETRES:
        return _MILLIMETRES[unit] / _MILLIMETRES[other]
    return None


class Scan(NamedTuple):
    name: str
    form: str  # "array", or one of `IMAGE_FORMS`
    shape: tuple[int, ...]
    affine: np.ndarray  # from indices to the world; for a volume in NIfTI, to RAS millimetres
    read: Callable[[], np.ndarray]  # (channel, *shape), in the type that it was stored in
    positions: np.ndarray | None = None  # of an uneven curve, in place of `affine`
    stack: np.ndarray | None = None  # that it is a part of
    unit: str = ""  # of the world, if ImageJ calibrated it
    stored: tuple[tuple[int, ...], np.ndarray] | None = None  # NIfTI's own shape and affine
    plane: np.ndarray | None = None  # the affine from a NIfTI slice's world to RAS millimetres

    def to_world(self, indices: np.ndarray) -> np.ndarray:
        """(axis, …) points."""
        if self.positions is not None:
            return np.interp(indices, np.arange(len(self.positions)), self.positions)
        return apply_affine(self.affine, indices)

    def to_indices(self, points: np.ndarray) -> np.ndarray:
        if self.positions is not None:
            return np.interp(points, self.positions, np.arange(len(self.positions)))
        return apply_affine(np.linalg.inv(self.affine), points)

    def bounds(self) -> np.ndarray:
        """The least and the greatest (axis,) coordinates of its voxels."""
        corners = np.indices((2,) * len(self.shape)).reshape(len(self.shape), -1)
        points = self.to_world((corners.T * np.subtract(self.shape, 1)).T)
        return np.stack([points.min(axis=1), points.max(axis=1)])
