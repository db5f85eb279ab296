"""Single pictures, as grey values in which NaN is missing."""

from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from grenander.models.curves import MAX_SIDE
from grenander.models.errors import InputError
from grenander.workflow.io.arrays import read_array, real_numbers
from grenander.workflow.io.paths import IMAGE_FORMS, PathLike, existing_file, suffix_of
from grenander.workflow.io.pictures import grey
from grenander.workflow.io.scans import open_file

MIN_SIDE = 12

type PictureLike = PathLike | ArrayLike


def _require_shape(name: str, shape: tuple[int, ...]) -> None:
    if len(shape) != 2 or not MIN_SIDE <= min(shape) <= max(shape) <= MAX_SIDE:
        raise InputError(
            f"{name} has shape {shape}; a picture has two axes of {MIN_SIDE} to {MAX_SIDE} pixels."
        )


def read_picture(source: PictureLike, name: str = "The picture") -> np.ndarray:
    """From PNG, TIFF, JPEG, BMP, NumPy or an array. Colour becomes grey; transparent is missing."""
    name = str(source) if isinstance(source, PathLike) else name
    if not isinstance(source, PathLike):
        values = source.astype(float).filled(np.nan) if np.ma.isMA(source) else source
    elif (suffix := suffix_of(existing_file(source))) in (".npy", ".npz"):
        values = read_array(source, mapped=True)
    elif IMAGE_FORMS.get(suffix) in ("png", "tiff"):
        _require_shape(name, (scan := open_file(Path(source))).shape)
        values = scan.read().mean(axis=0)
    else:
        raise InputError(f"{source} is no PNG, TIFF, JPEG, BMP or NumPy file.")
    values = real_numbers(values, name)
    coloured = values.ndim == 3 and values.shape[-1] <= 4
    _require_shape(name, values.shape[:2] if coloured else values.shape)
    picture = np.array(grey(values) if coloured else values, float)
    if np.isinf(picture).any():
        raise InputError(f"{name} has infinite values.")
    if np.isfinite(picture).sum() < MIN_SIDE**2 / 2 or np.nanmin(picture) == np.nanmax(picture):
        raise InputError(f"{name} is blank, or nearly all missing.")
    return picture
