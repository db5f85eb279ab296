"""Values on a scan's grid, written in the format that the file's name asks for."""

from pathlib import Path

import numpy as np

from grenander.workflow.anatomy.scans import Scan, millimetre_affine, suffix_of, world_axes

_RAS_TO_LPS = np.array([-1, -1, 1])


def _write_nifti(
    path: Path, values: np.ndarray, grid: Scan, *, vectors: bool, signed: bool
) -> None:
    import nibabel

    axes = list(range(len(grid.shape)))
    affine, rows, shape = np.eye(4), axes, grid.shape
    affine[np.ix_([*axes, 3], [*axes, 3])] = grid.affine
    if grid.header is not None:
        affine, shape = millimetre_affine(grid.header), grid.header.get_data_shape()[:3]
        rows = world_axes(affine, shape)[0]
    if vectors:  # ITK's layout, whose components point left, back and up
        values = np.moveaxis(values, 0, -1) * np.float32(_RAS_TO_LPS[rows] ** signed)
        shape = (*(*shape, 1, 1, 1)[:4], len(rows))
    image = nibabel.Nifti1Image(values.reshape(shape), affine, dtype=values.dtype)
    image.set_qform(affine, "aligned")
    image.header.set_xyzt_units("mm")
    image.header.set_intent("vector" if vectors else "none")
    nibabel.save(image, path)


def write_volume(path: Path, values: np.ndarray, grid: Scan, *, signed: bool = True) -> None:
    """Vectors are (axis, *shape). Standard deviations are not `signed`."""
    if (suffix := suffix_of(path)) == ".nii.gz":
        values = values.astype(np.uint8) if values.dtype == bool else values
        _write_nifti(path, values, grid, vectors=values.ndim > len(grid.shape), signed=signed)
    elif suffix == ".png":
        from PIL import Image

        Image.fromarray(values).save(path)
    elif suffix == ".tif":
        import tifffile

        tifffile.imwrite(path, values, photometric="minisblack")
    else:
        np.save(path, values)
