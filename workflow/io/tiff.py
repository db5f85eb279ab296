"""TIFF as microscopes and ImageJ write it: stacks, channels, and a calibration."""

import io
import re
from pathlib import Path
from typing import Any

import numpy as np

from grenander.models.errors import InputError
from grenander.workflow.io.pictures import colour_codes, grey, open_picture
from grenander.workflow.io.scan import Scan, unit_ratio

_SPELLINGS = {
    "um": r"microns?|micromet(er|re)s?|(µ|μ|\\u00b5|\\u03bc)m",
    "nm": r"nanomet(er|re)s?",
    "mm": r"millimet(er|re)s?",
    "m": r"met(er|re)s?",
    "inch": r"in|inches",
    "": r"pixels?",
}


def _unit(written: object) -> str:
    text = str(written).strip().lower()
    return next((unit for unit, form in _SPELLINGS.items() if re.fullmatch(form, text)), text)


def _voxel(path: Path, calibration: dict[str, Any], resolution: tuple[float, float]) -> np.ndarray:
    """Along z, y and x, in the unit of x."""
    sides = [calibration.get("spacing", 1), 1 / resolution[1], 1 / resolution[0]]
    unit = _unit(calibration["unit"])
    for axis, key in enumerate(("zunit", "yunit")):
        if (ratio := unit_ratio(_unit(calibration.get(key, unit)), unit)) is None:
            raise InputError(f"{path} has axes in {calibration[key]} and in {unit}.")
        sides[axis] *= ratio
    return np.abs(sides)


def open_tiff(path: Path, *, labels: bool = False) -> Scan:
    import tifffile

    with tifffile.TiffFile(path) as file:
        series, calibration = file.series[0], file.imagej_metadata or {}
        axes, resolution = series.axes, file.pages.first.resolution
    if "spacing" in calibration and "Z" not in axes:  # tifffile calls a bare stack channels
        axes = axes.replace("C", "Z")
    shape = tuple(side for side, axis in zip(series.shape, axes, strict=True) if axis not in "CS")

    def read() -> np.ndarray:
        try:
            pixels = tifffile.imread(path)
        except (ValueError, ImportError) as error:
            if "imagecodecs" in str(error):
                raise InputError(f"For {path}, run: pip install imagecodecs") from error
            raise
        if "S" in axes:
            pixels = np.moveaxis(pixels, axes.index("S"), -1)
            pixels = colour_codes(pixels) if labels else grey(pixels)
        return np.moveaxis(pixels, axes.index("C"), 0) if "C" in axes else pixels[None]

    # ImageJ's palette only shows the values, which are what was measured.
    is_one_picture = len(shape) == 2 and not calibration
    own_read = open_picture(path, labels=labels).read if is_one_picture else read
    scan = Scan(str(path), "tiff", shape, np.eye(len(shape) + 1), own_read)
    if "unit" not in calibration:
        return scan
    voxel = _voxel(path, calibration, resolution)[-len(shape) :]
    return scan._replace(affine=np.diag([*voxel, 1.0]), unit=_unit(calibration["unit"]))


def write_tiff(path: Path, labels: np.ndarray, grid: Scan) -> None:
    """With the grid's calibration, as ImageJ has it."""
    import tifffile

    options, voxel = dict[str, Any](), np.diag(grid.affine)[:-1]
    if grid.unit or (voxel != 1).any():
        metadata = {"axes": "ZYX"[-labels.ndim :], "unit": grid.unit or "pixel"}
        metadata |= {"spacing": voxel[0]} if labels.ndim == 3 else {}
        options = {"imagej": True, "metadata": metadata, "resolution": tuple(1 / voxel[::-1][:2])}
        if labels.dtype.char not in "BHhf":  # ImageJ has no other types
            labels = labels.astype(np.uint16 if 0 <= labels.min() <= labels.max() < 2**16 else "f")
    tifffile.imwrite(buffer := io.BytesIO(), labels, photometric="minisblack", **options)
    path.write_bytes(buffer.getbuffer())
