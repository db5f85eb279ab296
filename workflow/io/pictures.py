"""PNG, JPEG, BMP and TIFF pictures through GDAL, as their viewers show them."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np

from grenander.workflow.io import rasters
from grenander.workflow.io.scan import Scan

_DRIVERS = ("PNG", "JPEG", "BMP", "GTiff")  # whichever fits: a suffix may be wrong


def grey(pixels: np.ndarray) -> np.ndarray:
    """From (…, sample) with one to four samples. What is transparent is missing."""
    count = pixels.shape[-1]
    colours = pixels[..., : 1 if count < 3 else 3]
    level = colours.mean(axis=-1) if (colours != colours[..., :1]).any() else colours[..., 0]
    hidden = (pixels[..., -1] == 0) & (count % 2 == 0)
    return np.where(hidden, np.nan, level) if hidden.any() else level


def colour_codes(pixels: np.ndarray) -> np.ndarray:
    """A label for each colour of (…, sample): 0xRRGGBB, or the level if all are grey."""
    count = pixels.shape[-1]
    colours = pixels[..., : 1 if count < 3 else 3]
    if count % 2 == 0:
        colours = colours * (pixels[..., -1:] > 0)
    if (colours == colours[..., :1]).all():
        return colours[..., 0]
    bytes_each = colours >> 8 * (colours.itemsize - 1)
    return bytes_each.astype(np.uint32) @ np.uint32([2**16, 2**8, 1])


def _pixels(picture: Any, *, labels: bool) -> np.ndarray:
    """(y, x, sample). A label map's indices are its labels."""
    pixels = np.moveaxis(picture.read(), 0, -1)
    if picture.colorinterp[0].name != "palette" or labels or pixels.itemsize > 1:
        return pixels
    return np.array(list(picture.colormap(1).values()), np.uint8)[pixels[..., 0]]


def open_picture(path: Path, *, labels: bool = False) -> Scan:
    def opened() -> Any:
        return rasters.opened(path, _DRIVERS, "a picture", APPLY_ORIENTATION="YES")

    def read() -> np.ndarray:
        with opened() as picture:
            pixels = _pixels(picture, labels=labels)
        return (colour_codes(pixels) if labels else grey(pixels))[None]

    with opened() as picture:
        return Scan(str(path), "png", picture.shape, np.eye(3), read)


def write_png(path: Path, labels: np.ndarray) -> None:
    """Labels of over 16 bits are `colour_codes`."""
    import rasterio

    bands = labels[None]
    if labels.itemsize > 2:
        bands = (labels >> np.reshape([16, 8, 0], (3, 1, 1)) & 255).astype(np.uint8)
    with warnings.catch_warnings(action="ignore"), rasterio.MemoryFile() as memory:
        with memory.open("PNG", *bands.shape[::-1], dtype=bands.dtype) as picture:
            picture.write(bands)
        path.write_bytes(memory.read())
