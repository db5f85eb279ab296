"""A GeoTIFF's bands, at the coordinates of their pixels' centres."""

import math
import zlib
from pathlib import Path

import numpy as np
import tifffile
import xarray as xr

from grenander.models.errors import InputError
from grenander.workflow.files import MAX_ARRAY_VALUES, missing_codec

_GEOGRAPHIC, _PIXEL_IS_POINT, _GDAL_NODATA = 2, 2, 42113


def _coordinates(keys: dict, shape: tuple[int, ...], path: Path) -> dict[str, np.ndarray]:
    if "ModelTransformation" in keys:
        matrix = np.reshape(keys["ModelTransformation"], (4, 4))
        if matrix[0, 1] or matrix[1, 0]:
            raise InputError(f"{path} is rotated. Warp it to north up.")
        step, corner = np.diag(matrix)[:2], matrix[:2, 3]
    elif "ModelPixelScale" in keys and "ModelTiepoint" in keys:
        step, tie = (
            np.multiply(keys["ModelPixelScale"][:2], [1, -1]),
            np.ravel(keys["ModelTiepoint"]),
        )
        corner = tie[3:5] - tie[:2] * step
    else:
        return {}
    centre = 0.5 * (keys.get("GTRasterTypeGeoKey") != _PIXEL_IS_POINT)
    return {
        axis: corner[i] + step[i] * (np.arange(shape[-1 - i]) + centre)
        for i, axis in enumerate("xy")
    }


def read_geotiff(path: Path) -> xr.Dataset:
    """One band is called `field`; several go by their numbers, from 1."""
    try:
        with tifffile.TiffFile(path) as file:
            series, page = file.series[0], file.pages.first
            if math.prod(series.shape) > MAX_ARRAY_VALUES:
                raise InputError(
                    f"{path} has shape {series.shape}; the limit is {MAX_ARRAY_VALUES:,} values."
                )
            values = np.moveaxis(
                series.asarray(), [series.axes.index(one) for one in "YX"], [-2, -1]
            )
            tags = {
                name: page.tags.valueof(f"{name}Tag")
                for name in ("ModelPixelScale", "ModelTiepoint", "ModelTransformation")
            }
            keys = {name: one for name, one in tags.items() if one is not None} | (
                file.geotiff_metadata or {}
            )
            blank = float(page.tags.valueof(_GDAL_NODATA, "nan"))
    except InputError:
        raise
    except (ValueError, KeyError, IndexError, ImportError, RuntimeError, zlib.error) as error:
        raise InputError(
            f"{path} cannot be read as TIFF: {error}.{missing_codec(error)}"
        ) from error
    bands = np.where(values == blank, np.nan, values).reshape(-1, *values.shape[-2:])
    names = ["field"] if len(bands) == 1 else map(str, range(1, len(bands) + 1))
    dataset = xr.Dataset(
        dict(zip(names, ((("y", "x"), one) for one in bands), strict=True)),
        _coordinates(keys, bands.shape, path),
    )
    if keys.get("GTModelTypeGeoKey") == _GEOGRAPHIC and "x" in dataset.coords:
        dataset["x"].attrs["units"], dataset["y"].attrs["units"] = "degrees_east", "degrees_north"
    return dataset
