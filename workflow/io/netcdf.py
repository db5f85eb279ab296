"""netCDF by the CF conventions, where xarray leaves them to us; and GMT's older layout."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from grenander.models.errors import InputError
from grenander.workflow.io.arrays import require_size
from grenander.workflow.io.geography import crs_of
from grenander.workflow.io.headings import is_axis, is_longitude
from grenander.workflow.io.paths import reading

FIRST_BYTES = (b"CDF", b"\x89HD")
_DEGREES = {"x": r"degrees?_?e(ast)?", "y": r"degrees?_?n(orth)?"}


def _from_gmt3(dataset: xr.Dataset) -> xr.Dataset:
    """Its values lie in one row, from the north-west corner on."""
    width, height = dataset["dimension"].values.tolist()
    is_centred, coords = dataset["z"].attrs.get("node_offset", 0), {}
    for axis, count in (("x", width), ("y", height)):
        low, high = (limits := dataset[f"{axis}_range"]).values
        margin = (high - low) / count / 2 if is_centred else 0
        coords[axis] = axis, np.linspace(low + margin, high - margin, count), limits.attrs
    values = dataset["z"].values.reshape(height, width)[::-1]
    return xr.Dataset({"z": (("y", "x"), values)}, coords)


@contextmanager
def opened_netcdf(path: Path) -> Iterator[xr.Dataset]:
    """Values are read when they are asked for."""
    with (
        reading(path, "netCDF"),
        xr.open_dataset(path, decode_times=False, decode_timedelta=False) as dataset,
    ):
        if {"x_range", "y_range", "dimension", "z"} <= set(dataset.variables):
            require_size(path, dataset["z"].shape)
            yield _from_gmt3(dataset)
        else:
            yield dataset


def _named_by(array: xr.DataArray, attribute: str) -> str:
    """xarray moves these attributes to the encoding if it is asked to decode them."""
    return str((array.attrs | array.encoding).get(attribute, ""))


def fields_in(dataset: xr.Dataset) -> dict[str, xr.DataArray]:
    """Without the bounds of cells, and without axes of length one."""
    bounds = {_named_by(dataset[name], "bounds") for name in dataset.variables}
    names = [name for name in dataset.data_vars if name not in bounds]
    return {str(name): dataset[name].squeeze(drop=True) for name in names}


def grid_mapping(array: xr.DataArray, holder: xr.Dataset | xr.DataArray) -> str:
    """The array's reference system as WKT, or nothing."""
    if described := array.attrs.get("crs") or holder.attrs.get("crs"):
        return str(described)
    name = _named_by(array, "grid_mapping").partition(":")[0] or "spatial_ref"
    if name not in (holder.variables if isinstance(holder, xr.Dataset) else holder.coords):
        return ""
    import pyproj

    try:
        return pyproj.CRS.from_cf(holder[name].attrs).to_wkt()
    except (pyproj.exceptions.CRSError, KeyError) as error:
        raise InputError(f"The grid mapping {name} is not understood: {error}") from error


def runs_along(coordinate: xr.DataArray, axis: str) -> bool:
    """Whether it says that it is x, or y."""
    attrs = {name: str(value).lower() for name, value in coordinate.attrs.items()}
    if "axis" in attrs:
        return attrs["axis"] == axis
    standard_name = attrs.get("standard_name", "").removeprefix("projection_").removeprefix("grid_")
    is_named = any(is_axis(name, axis) for name in (coordinate.name, standard_name))
    return is_named or bool(re.fullmatch(_DEGREES[axis], attrs.get("units", "")))


def holds_longitudes(coordinate: xr.DataArray) -> bool:
    attrs = coordinate.attrs
    names = coordinate.name, attrs.get("long_name"), attrs.get("standard_name")
    return any(map(is_longitude, names)) or str(attrs.get("units")).startswith("degree")


def valid_values(array: xr.DataArray) -> np.ndarray:
    """As floats, with NaN outside the valid range, and where the file was never written."""
    values, attrs, encoding = np.asarray(array, float), array.attrs, array.encoding
    stored = np.dtype(encoding.get("dtype", array.dtype))
    scale, offset = encoding.get("scale_factor", 1), encoding.get("add_offset", 0)
    low, high = attrs.get("valid_range", [attrs.get("valid_min"), attrs.get("valid_max")])

    def like(limit: Any) -> np.ndarray:
        """The values in a limit's own terms: it is packed if it has the type that is stored."""
        if stored.kind == "f":
            return (values - offset) / scale if np.asarray(limit).dtype == stored else values
        return (
            np.round((values - offset) / scale) if np.asarray(limit).dtype.kind != "f" else values
        )

    is_invalid = []
    if low is not None:
        is_invalid.append(like(low) < low)
    if high is not None:
        is_invalid.append(like(high) > high)
    if "source" in encoding and "_FillValue" not in encoding and stored.itemsize > 1:
        from h5netcdf.legacyapi import default_fillvals

        fill = stored.type(default_fillvals[stored.str[1:]])
        is_invalid.append(like(fill) == fill)
    return np.where(np.any(is_invalid, axis=0), np.nan, values) if is_invalid else values


def in_own_axes(grid: xr.Dataset, measured: xr.DataArray) -> xr.Dataset:
    """With the names and the order of the input's axes, and its reference system as CF has it."""
    grid = grid.squeeze("component", drop=True) if grid.sizes["component"] == 1 else grid.copy()
    described = {"X": {"axis": "X"}, "Y": {"axis": "Y"}}
    if crs := crs_of(measured):
        described |= {axis["axis"]: axis for axis in crs.cs_to_cf()}
        grid = grid.map(
            lambda array: array.assign_attrs(grid_mapping="spatial_ref"), keep_attrs=True
        )
        grid = grid.assign_coords(spatial_ref=((), 0, crs.to_cf()))
    for axis in "xy":
        attrs = grid[axis].attrs | described[axis.upper()]
        grid = grid.assign_coords({axis: (axis, grid[axis].values, attrs)})
        grid[axis].encoding["_FillValue"] = None
    if measured.attrs.get("transposed"):
        grid = grid.transpose(..., "x", "y")
    names = measured.attrs.get("axes", "y\nx").replace("/", "_").split("\n")
    return grid.rename(dict(zip("yx", names, strict=True))).assign_attrs(Conventions="CF-1.8")


def write_netcdf(path: Path, data: xr.DataTree | xr.Dataset | xr.DataArray, **options: Any) -> None:
    path.write_bytes(data.to_netcdf(engine="h5netcdf", **options))
