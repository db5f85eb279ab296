"""GeoTIFF and Surfer grids through GDAL: bands at the coordinates of their pixels' centres."""

import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from grenander.models.errors import InputError
from grenander.workflow.io.arrays import require_size
from grenander.workflow.io.paths import reading

SURFER_DRIVERS = {b"DSAA": "GSAG", b"DSBB": "GSBG", b"DSRB": "GS7BG"}  # by the first bytes
_FILTERS = threading.Lock()  # all threads share those of warnings


@contextmanager
def opened(
    path: Path, drivers: Sequence[str], form: str, page: str | None = None, **options: str
) -> Iterator[Any]:
    """By these drivers alone: others would follow addresses that a file holds."""
    import rasterio

    # Without these settings, half a JPEG or PNG file would pass.
    settings = {"GDAL_ERROR_ON_LIBJPEG_WARNING": True, "GDAL_PNG_WHOLE_IMAGE_OPTIM": False}
    unplaced = rasterio.errors.NotGeoreferencedWarning
    with reading(path, form), rasterio.Env(**settings):
        with _FILTERS, warnings.catch_warnings(action="ignore", category=unplaced):
            raster = rasterio.io.DatasetReader(
                page or str(path.absolute()), list(drivers), **options
            )
        with raster:
            require_size(path, (raster.count, *raster.shape))
            yield raster


def _coordinates(raster: Any, path: Path) -> dict[str, np.ndarray]:
    transform = raster.transform
    if transform.b or transform.d or (transform.is_identity and raster.gcps[0]):
        raise InputError(f"{path} is rotated, or placed by control points. Warp it to north up.")
    if transform.is_identity:
        return {}
    return {
        "x": transform.c + transform.a * (np.arange(raster.width) + 0.5),
        "y": transform.f + transform.e * (np.arange(raster.height) + 0.5),
    }


def _band(raster: Any, number: int) -> tuple:
    from rasterio.enums import MaskFlags

    if "complex" in raster.dtypes[number - 1]:
        raise InputError(f"{raster.name} must hold real numbers.")
    values = raster.read(number, out_dtype=float)
    if MaskFlags.all_valid not in raster.mask_flag_enums[number - 1]:
        np.copyto(values, np.nan, where=raster.read_masks(number) == 0)
    scale, offset = raster.scales[number - 1], raster.offsets[number - 1]
    if (scale, offset) != (1, 0):
        values = values * scale + offset
    return ("y", "x"), values, {"units": raster.units[number - 1] or ""}


def read_raster(path: Path) -> xr.Dataset:
    """One band is called `field`. Several, or several pages, go by their numbers, from 1."""
    drivers, bands = ["GTiff", *SURFER_DRIVERS.values()], []
    with opened(path, drivers, "TIFF or a Surfer grid") as raster:
        coords, crs, pages = _coordinates(raster, path), raster.crs, raster.subdatasets
        require_size(path, (len(pages), raster.count, *raster.shape))
    for page in pages or [None]:
        with opened(path, drivers, "TIFF or a Surfer grid", page) as raster:
            kinds = enumerate(raster.colorinterp, 1)
            bands += [_band(raster, number) for number, kind in kinds if kind.name != "alpha"]
    bands = [band for band in bands if band[1].shape == bands[0][1].shape]  # without thumbnails
    names = ["field"] if len(bands) == 1 else map(str, range(1, len(bands) + 1))
    attrs = {"crs": crs.to_wkt(version="WKT2_2019")} if crs else {}
    return xr.Dataset(dict(zip(names, bands, strict=True)), coords, attrs)


def write_geotiff(path: Path, bands: xr.DataArray, crs: Any) -> None:
    """From (component, y, x) on even axes. North is up."""
    import rasterio

    bands = bands.sortby("x").sortby("y", ascending=False)
    (count, height, width), x, y = bands.shape, bands["x"].values, bands["y"].values
    step_x, step_y = (x[-1] - x[0]) / (width - 1), (y[-1] - y[0]) / (height - 1)
    transform = rasterio.Affine(step_x, 0, x[0] - step_x / 2, 0, step_y, y[0] - step_y / 2)
    with rasterio.MemoryFile() as memory:
        with memory.open("GTiff", width, height, count, crs, transform, "float64") as raster:
            raster.write(bands.values)
            raster.descriptions = list(map(str, bands["component"].values))
            raster.units = [bands.attrs.get("units", "")] * count
        path.write_bytes(memory.read())
