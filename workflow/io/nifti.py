"""NIfTI, placed in the world as ITK places it."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from grenander.models.errors import InputError
from grenander.workflow.io.scan import Scan, apply_affine

_RAS_TO_LPS = np.array([-1, -1, 1])
_MILLIMETRES = {"meter": 1e3, "micron": 1e-3}
_SCANNER = 1  # a form's code
_SKEW = 1e-4  # of a cosine


def _nibabel(path: Path) -> Any:
    try:
        import nibabel
    except ImportError as error:
        raise InputError(f"For {path}, run: pip install nibabel") from error
    return nibabel


def _affine(header: Any) -> np.ndarray:
    """ITK prefers the qform, unless the sform is the scanner's. It cannot hold a skewed one."""
    (sform, sform_code), (qform, qform_code) = header.get_sform(True), header.get_qform(True)
    sides = np.abs(header["pixdim"][1:4]).astype(float)
    affine = qform if qform_code else np.diag([*(_RAS_TO_LPS * sides), 1])
    if sform_code:
        lengths = np.linalg.norm(sform[:3, :3], axis=0)
        directions = sform[:3, :3] / np.maximum(lengths, 1e-300)
        is_square = np.abs(directions.T @ directions - np.eye(3)).max() < _SKEW
        if not qform_code or (is_square and sform_code == _SCANNER):
            affine = sform * [*(sides / lengths), 1] if is_square else sform
    unit = _MILLIMETRES.get(header.get_xyzt_units()[0], 1)
    return np.diag([unit, unit, unit, 1]) @ affine


def _plane(affine: np.ndarray, own_axes: list[int]) -> np.ndarray:
    """Of a slice. Its axes are the nearest two of the world's, turned into it, so lengths hold."""
    inside = np.linalg.qr(affine[:3, own_axes])[0]
    nearest = np.sort(np.argsort(-np.linalg.norm(inside, axis=1))[: len(own_axes)])
    left, _, right = np.linalg.svd(inside[nearest].T)
    axes, origin = inside @ left @ right, affine[:3, 3]
    plane = np.eye(4)[:, [*range(len(own_axes)), 3]]
    plane[:3] = np.c_[axes, origin - axes @ axes.T @ origin]
    return plane


def open_nifti(path: Path) -> Scan:
    image = _nibabel(path).load(path)
    if math.prod(image.shape[3:]) > 1:
        raise InputError(f"{path} has shape {image.shape}. Give each volume a file of its own.")
    if not abs(np.linalg.det(affine := _affine(image.header))) > 0:
        raise InputError(f"{path} has a singular affine.")
    own = [axis for axis, side in enumerate(image.shape[:3]) if side > 1]
    shape = tuple(image.shape[axis] for axis in own)

    def read() -> np.ndarray:
        return np.asarray(image.dataobj).reshape(1, *shape)

    scan = Scan(str(path), "nifti", shape, affine, read, stored=(image.shape[:3], affine))
    if len(own) == 3:
        return scan
    plane, flat = _plane(affine, own), np.eye(len(own) + 1)
    flat[:-1] = plane[:3, :-1].T @ affine[:3, [*own, 3]]
    return scan._replace(affine=flat, plane=plane)


def read_nifti_vectors(path: Path) -> tuple[Scan, np.ndarray]:
    """What `write_nifti` wrote with a target: a grid of three axes, and (1, RAS, *grid) moves."""
    image = _nibabel(path).load(path)
    if image.ndim != 5 or image.shape[3] != 1 or image.shape[4] > 3:
        raise InputError(f"{path} is no map: it has shape {image.shape}.")
    shape, affine = image.shape[:3], _affine(image.header)
    vectors = np.zeros((*shape, 3), np.float32)
    vectors[..., : image.shape[4]] = image.dataobj[..., 0, :]
    vectors *= _RAS_TO_LPS
    grid = Scan(str(path), "nifti", shape, affine, lambda: np.zeros(0), stored=(shape, affine))
    return grid, np.moveaxis(vectors, -1, 0)[None]


def _is_axial(grid: Scan) -> bool:
    return grid.plane is None or np.allclose(grid.plane[2, :-1], 0)


def _stored(grid: Scan) -> tuple[tuple[int, ...], np.ndarray]:
    if grid.stored:
        return grid.stored
    axes, affine = [*range(len(grid.shape)), 3], np.eye(4)
    affine[:, axes] = (affine[:, axes] if grid.plane is None else grid.plane) @ grid.affine
    if _is_axial(grid):
        return grid.shape, affine
    normal = np.cross(*affine[:3, :2].T)
    affine[:3, 2] = -normal / np.linalg.norm(normal)
    return (grid.shape[0], 1, grid.shape[1]), affine[:, [0, 2, 1, 3]]


def _in_three_axes(vectors: np.ndarray, grid: Scan, target: Scan, *, signed: bool) -> np.ndarray:
    """Vectors between slices that are not axial, from the plane of one to that of the other."""
    own, other = (
        np.eye(4)[:, [0, 1, 3]] if scan.plane is None else scan.plane for scan in (grid, target)
    )
    if not signed:
        return np.sqrt(np.tensordot(other[:3, :2] ** 2, vectors**2, 1))
    points = grid.to_world(np.indices(grid.shape))
    return apply_affine(other, points + vectors) - apply_affine(own, points)


def write_nifti(
    path: Path, values: np.ndarray, grid: Scan, target: Scan | None = None, *, signed: bool = True
) -> None:
    """With a `target`, the values are (axis, *shape) vectors that point into its world.

    Standard deviations are not `signed`.
    """
    nibabel, (shape, affine) = _nibabel(path), _stored(grid)
    values = values.astype(np.uint8) if values.dtype == bool else values
    if target is not None:  # ITK's layout, whose components point left, back and up
        shape = (*shape, 1, 1)[:3]
        if len(grid.shape) == 2 and not (_is_axial(grid) and _is_axial(target) and shape[2] == 1):
            values = _in_three_axes(values, grid, target, signed=signed)
            if shape[2] == 1:  # ITK would drop that axis of a vector image
                shape, affine = (shape[0], 1, shape[1]), affine[:, [0, 2, 1, 3]]
        signs = _RAS_TO_LPS[: len(values)] if signed else 1
        values, shape = np.float32(np.moveaxis(values, 0, -1) * signs), (*shape, 1, len(values))
    image = nibabel.Nifti1Image(values.reshape(shape), affine, dtype=values.dtype)
    image.set_qform(affine, "aligned")
    if not np.allclose(image.get_qform(), affine, atol=1e-3):
        image.set_qform(None)  # it cannot hold a skew
    image.header.set_xyzt_units("mm")
    image.header.set_intent("none" if target is None else "vector")
    nibabel.save(image, path)
