"""Single pictures, as grey values in which NaN is missing."""

from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from grenander.models.curves import MAX_SIDE
from grenander.models.errors import InputError
from grenander.workflow.anatomy.scans import FORMS, grey, open_file
from grenander.workflow.files import PathLike, existing_file, read_array, real_numbers

MIN_SIDE = 12
_FORMS = {suffix: form for suffix, form in FORMS.items() if form != "nifti"}
_FORMS |= dict.fromkeys((".jpg", ".jpeg", ".bmp"), "png")  # Pillow reads them all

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
    elif (suffix := existing_file(source).suffix.lower()) in (".npy", ".npz"):
        values = read_array(source, mapped=True)
    elif suffix in _FORMS:
        _require_shape(name, (scan := open_file(Path(source), forms=_FORMS)).shape)
        values = scan.read()[0]
    else:
        raise InputError(f"{source} is no PNG, TIFF, JPEG, BMP or NumPy file.")
    values = real_numbers(values, name)
    coloured = values.ndim == 3 and values.shape[-1] <= 4
    _require_shape(name, values.shape[:2] if coloured else values.shape)
    picture = np.array(grey(values)[0] if coloured else values, float)
    if np.isinf(picture).any():
        raise InputError(f"{name} has infinite values.")
    if np.isfinite(picture).sum() < MIN_SIDE**2 / 2 or np.nanmin(picture) == np.nanmax(picture):
        raise InputError(f"{name} is blank, or nearly all missing.")
    return picture
