"""A measured field as a labelled array: (component, y, x), or (component, point)."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from grenander.models.curves import MAX_SIDE
from grenander.models.errors import InputError
from grenander.workflow.cutset.points import (
    X_NAMES,
    Y_NAMES,
    chosen_variables,
    is_longitude,
    read_points,
)
from grenander.workflow.files import (
    PathLike,
    array_names,
    existing_file,
    finite_numbers,
    read_array,
)

MIN_SIDE = 8
_NETCDF_STARTS = (b"CDF", b"\x89HD")

type FieldLike = PathLike | xr.Dataset | xr.DataArray | pd.DataFrame | ArrayLike


def _axis(array: xr.DataArray, dimension: str, name: str) -> tuple:
    subject = f"The coordinate {dimension}"
    values = finite_numbers(array[dimension].values, subject).astype(float)
    even = np.linspace(values[0], values[-1], len(values))
    if values[0] == values[-1] or np.abs(values - even).max() > 0.1 * abs(even[1] - even[0]):
        raise InputError(f"{subject} is not evenly spaced. Give the values as a table of points.")
    return name, values, {"units": str(array[dimension].attrs.get("units", ""))}


def _stack(arrays: list[xr.DataArray], errors: Sequence[xr.DataArray] = ()) -> xr.DataArray:
    first = arrays[0]
    for array in (*arrays, *errors):
        if array.ndim != 2 or not MIN_SIDE <= min(array.shape) <= max(array.shape) <= MAX_SIDE:
            raise InputError(
                f"A field has two axes of {MIN_SIDE} to {MAX_SIDE} pixels, not shape {array.shape}."
            )
        if dict(array.sizes) != dict(first.sizes):
            raise InputError(f"{first.name} and {array.name} are not on the same grid.")
        if array.dtype.kind not in "biuf":
            raise InputError(f"The field {array.name} must hold real numbers, not {array.dtype}.")
    rows, columns = map(str, first.dims)
    if rows.lower() in X_NAMES or columns.lower() in Y_NAMES:
        rows, columns = columns, rows
    values = np.array([one.transpose(rows, columns) for one in (*arrays, *errors)], float)
    coords = {
        "component": [str(array.name) for array in arrays],
        "y": _axis(first, rows, "y"),
        "x": _axis(first, columns, "x"),
    }
    dims, (values, spreads) = ("component", "y", "x"), np.split(values, [len(arrays)])
    if errors:
        if not (np.isfinite(spreads) & (spreads >= 0))[~np.isnan(values)].all():
            raise InputError("A value's error is missing or negative.")
        coords["error"] = dims, spreads
    along_x = first[columns].attrs
    names = columns, along_x.get("long_name"), along_x.get("standard_name")
    geographic = any(map(is_longitude, names)) or str(along_x.get("units")).startswith("degree")
    attrs = {"units": str(first.attrs.get("units", "")), "geographic": int(geographic)}
    if first.dims != ("dim_0", "dim_1"):
        attrs |= {"axes": f"{rows}\n{columns}", "transposed": int(rows != first.dims[0])}
    return xr.DataArray(values, coords, dims, attrs=attrs)


def _from_dataset(
    dataset: xr.Dataset, variables: Sequence[str], errors: Sequence[str], source: object
) -> xr.DataArray:
    grids = {str(name): array.squeeze(drop=True) for name, array in dataset.data_vars.items()}
    choices = [name for name, array in grids.items() if array.ndim == 2 or name in variables]
    names = chosen_variables([one for one in choices if one not in errors], variables, source)
    if errors and len(errors) != len(names):
        raise InputError(f"Give one --error for each of {', '.join(names)}, in that order.")
    spreads = [grids[chosen_variables(choices, [one], source)[0]] for one in errors]
    return _stack([grids[name] for name in names], spreads)


def _from_file(path: Path, variables: Sequence[str], errors: Sequence[str]) -> xr.DataArray:
    suffix = path.suffix.lower()
    if suffix == ".npy":
        if len(variables) > 1 or errors:
            raise InputError(
                f"{path} holds one field, not {len(variables) + len(errors)} variables."
            )
        return _stack([xr.DataArray(read_array(path), name=[*variables, "field"][0])])
    if suffix == ".npz":
        if len(choices := array_names(path)) == 1 and not errors:
            return _stack([xr.DataArray(read_array(path), name=[*variables, "field"][0])])
        names = chosen_variables([one for one in choices if one not in errors], variables, path)
        dataset = xr.Dataset(
            {name: xr.DataArray(read_array(path, name)) for name in (*names, *errors)}
        )
        return _from_dataset(dataset, names, errors, path)
    if suffix in (".tif", ".tiff"):
        from grenander.workflow.cutset.geotiff import read_geotiff

        return _from_dataset(read_geotiff(path), variables, errors, path)
    if suffix in (".png", ".jpg", ".jpeg"):
        raise InputError(f"{path} is a picture. Save a field as TIFF or NumPy, or see tear fit.")
    with path.open("rb") as file:
        if file.read(3) not in _NETCDF_STARTS and suffix not in (".nc", ".grd"):
            return read_points(path, variables, errors)
    try:
        dataset = xr.open_dataset(path, decode_times=False)
    except (OSError, ValueError) as error:
        raise InputError(f"{path} cannot be read as netCDF.") from error
    with dataset:
        return _from_dataset(dataset, variables, errors, path)


def _from_array(array: xr.DataArray, variables: Sequence[str]) -> xr.DataArray:
    if "component" not in array.dims:
        return _stack([array.squeeze(drop=True).rename(array.name or "field")])
    names = list(map(str, array["component"].values))
    array = array.assign_coords(component=names).sel(
        component=chosen_variables(names, variables or names, "The array")
    )
    if "geographic" in array.attrs:  # what `read_field` returned
        return array
    return _stack(
        [
            one.drop_vars("component").rename(one["component"].item())
            for one in array.transpose("component", ...)
        ]
    )


def read_field(
    source: FieldLike,
    variables: Sequence[str] | str = (),
    errors: Sequence[str] | str = (),
    *,
    geographic: bool = False,
) -> xr.DataArray:
    """A (component, y, x) or (component, point) array. A missing value is NaN.

    Args:
        source: a netCDF, GMT, GeoTIFF or NumPy grid, or a table of points; an xarray object, a
            DataFrame of points, or a bare (row, column) array.
        variables: which to use. Several share the curves. By default the only one, or a pair such
            as `ux` and `uy`.
        errors: for each variable, the one that holds its standard errors.
        geographic: x and y are longitude and latitude, though the source does not say so.
    """
    variables, errors = (
        [one] if isinstance(one, str) else list(one) for one in (variables, errors)
    )
    if isinstance(source, xr.Dataset):
        field = _from_dataset(source, variables, errors, "The dataset")
    elif isinstance(source, xr.DataArray):
        field = _from_array(source, variables)
    elif isinstance(source, pd.DataFrame):
        field = read_points(source, variables, errors)
    elif isinstance(source, PathLike):
        field = _from_file(existing_file(source), variables, errors)
    else:
        try:
            array = xr.DataArray(source if np.ma.isMA(source) else np.asarray(source), name="field")
        except ValueError as error:
            raise InputError("The field must have one shape throughout.") from error
        field = _stack([array])
    for name, values in zip(field["component"].values, field.values, strict=True):
        if np.isinf(values).any() or np.isnan(values).all():
            raise InputError(f"The field {name} has infinite values, or only missing ones.")
        if np.nanmin(values) == np.nanmax(values):
            raise InputError(f"The field {name} is constant.")
    if geographic and np.abs(field["y"]).max() > 90:
        raise InputError("y is beyond ±90, so it is no latitude.")
    on_earth = (geographic or field.attrs["geographic"]) and np.abs(field["y"]).max() <= 90
    return field.assign_attrs(geographic=int(on_earth))


def is_grid(field: xr.DataArray) -> bool:
    return "point" not in field.dims


def in_own_axes(grid: xr.Dataset, measured: xr.DataArray) -> xr.Dataset:
    """With the names and the order that the input's axes had."""
    grid = grid.squeeze("component", drop=True) if grid.sizes["component"] == 1 else grid
    grid = grid.transpose(..., "x", "y") if measured.attrs.get("transposed") else grid
    return grid.rename(dict(zip("yx", measured.attrs.get("axes", "y\nx").split("\n"), strict=True)))
