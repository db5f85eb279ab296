"""A map that a fit or a registration wrote, applied to another image."""

import json
from pathlib import Path

import numpy as np

from grenander.models.errors import InputError
from grenander.workflow.anatomy.labels import Interpolator, LabelInterpolator, read_label_map
from grenander.workflow.io.arrays import read_array
from grenander.workflow.io.nifti import read_nifti_vectors
from grenander.workflow.io.output import SUMMARY, check_writable, written_together
from grenander.workflow.io.paths import IMAGE_FORMS, PathLike, existing_file, reading, suffix_of
from grenander.workflow.io.scan import Scan, apply_affine
from grenander.workflow.io.scans import open_scans, require_sizes, write_scan


def _array_map(path: Path) -> tuple[Scan, np.ndarray]:
    """An array does not hold its grid, which is the template's: the summary beside it does."""
    if not path.stem.endswith("displacement") or not path.with_name(SUMMARY).is_file():
        raise InputError(
            f"{path} is no map. Give a NIfTI map, or a displacement.npy beside its {SUMMARY}."
        )
    with reading(path.with_name(SUMMARY), "a summary"):
        affine = np.array(json.loads(path.with_name(SUMMARY).read_bytes())["affine"], float)
    vectors, axes = read_array(path, "map", mapped=True), len(affine) - 1
    grid = Scan(str(path), "array", vectors.shape[-axes:], affine, lambda: np.zeros(0))
    return grid, vectors.reshape(-1, axes, *grid.shape)


def _indices(scan: Scan, points: np.ndarray) -> np.ndarray:
    """A NIfTI map points into three dimensions, also where the scan is a slice."""
    if scan.stored is None:
        return scan.to_indices(points)
    shape, affine = scan.stored
    return apply_affine(np.linalg.inv(affine), points)[np.flatnonzero(np.array(shape) > 1)]


def _applied(grid: Scan, vectors: np.ndarray, scan: Scan, *, labels: bool) -> np.ndarray:
    extend, planes = scan.form != "nifti", []
    if labels:
        labels_at = LabelInterpolator(read_label_map(scan), extend=extend)
    else:
        values_at = Interpolator(scan.read(), extend=extend)
    indices = np.indices((1, *grid.shape[1:]))
    for row in range(grid.shape[0]):  # a plane at a time keeps memory flat
        indices[0] = row
        sources = _indices(scan, grid.to_world(indices) + vectors[:, row : row + 1])
        planes.append(labels_at(sources)[None] if labels else values_at(sources))
    found = np.concatenate(planes, axis=1)
    return found[0] if len(found) == 1 else np.moveaxis(found, 0, -1)


def apply_map(
    saved_map: PathLike,
    image: PathLike,
    *,
    labels: bool = False,
    out: PathLike | None = None,
    overwrite: bool = False,
) -> np.ndarray:
    """Another image of a registered scan, on the grid of its map.

    Args:
        saved_map: a `displacement` file of `atlas fit` or `atlas register`. A NIfTI `inverse` takes
            an image from the template to the scan instead.
        image: its file; for a stack of maps, a stack of as many images.
        labels: whether it is a label map, whose values are never blended.
        out: a file to write it to: NIfTI for a NIfTI map, and otherwise .npy.
    """
    path, scans = existing_file(saved_map), open_scans(image, "labels" if labels else "images")
    is_nifti = IMAGE_FORMS.get(suffix_of(path)) == "nifti"
    outs, inputs = [] if out is None else [Path(out)], [path, Path(image)]
    if outs and suffix_of(outs[0]) not in ((".nii", ".nii.gz") if is_nifti else (".npy",)):
        raise InputError(f"The name {out} must end in {'.nii.gz' if is_nifti else '.npy'}.")
    check_writable(outs, overwrite=overwrite, inputs=inputs)
    require_sizes(scans)
    with reading(path, "a map"):
        grid, maps = read_nifti_vectors(path) if is_nifti else _array_map(path)
    is_alike = is_nifti or len(scans[0].shape) == len(grid.shape)
    if len(scans) != len(maps) or is_nifti != (scans[0].form == "nifti") or not is_alike:
        raise InputError(f"{image} is not the kind, or the number, of images that {path} maps.")
    pairs = zip(maps, scans, strict=True)
    found = np.array([_applied(grid, vectors, scan, labels=labels) for vectors, scan in pairs])
    found = found if scans[0].form == "array" else found[0]
    if outs:
        with written_together(outs, overwrite=overwrite, inputs=inputs) as (file,):
            write_scan(file, found, grid)
    return found
