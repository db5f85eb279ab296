"""Fields on a grid, from files and from xarray, as (component, y, x)."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import xarray as xr

from grenander.models.curves import MAX_SIDE
from grenander.models.errors import InputError
from grenander.workflow.io import netcdf
from grenander.workflow.io.arrays import array_names, finite_numbers, read_array, require_size
from grenander.workflow.io.headings import chosen_errors, chosen_variables

MIN_SIDE = 8


def _axis(coordinate: xr.DataArray, name: str) -> tuple:
    values = finite_numbers(coordinate.values, f"The coordinate {coordinate.name}").astype(float)
    return name, values, {"units": str(coordinate.attrs.get("units", ""))}


def stacked(
    arrays: Sequence[xr.DataArray],
    errors: Sequence[xr.DataArray] = (),
    holder: xr.Dataset | xr.DataArray | None = None,
) -> xr.DataArray:
    """`holder` is what they came from, which may know their reference system."""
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
    require_size("The field", (len(arrays) + len(errors), *first.shape))
    rows, columns = map(str, first.dims)
    if netcdf.runs_along(first[rows], "x") or netcdf.runs_along(first[columns], "y"):
        rows, columns = columns, rows

    def values_of(group: Sequence[xr.DataArray]) -> np.ndarray:
        found = [netcdf.valid_values(array.transpose(rows, columns)) for array in group]
        return found[0][None] if len(found) == 1 else np.stack(found)

    dims, values = ("component", "y", "x"), values_of(arrays)
    coords = {
        "component": [str(array.name) for array in arrays],
        "y": _axis(first[rows], "y"),
        "x": _axis(first[columns], "x"),
    }
    if errors:
        sds = values_of(errors)
        if not (np.isfinite(sds) & (sds >= 0))[~np.isnan(values)].all():
            raise InputError("A value's error is missing or negative.")
        coords["error"] = dims, sds
    attrs = {
        "units": str(first.attrs.get("units", "")),
        "geographic": int(netcdf.holds_longitudes(first[columns])),
    }
    if holder is not None and (crs := netcdf.grid_mapping(first, holder)):
        attrs["crs"] = crs
    if first.dims != ("dim_0", "dim_1"):
        attrs |= {"axes": f"{rows}\n{columns}", "transposed": int(rows != first.dims[0])}
    return xr.DataArray(values, coords, dims, attrs=attrs)


def from_dataset(
    dataset: xr.Dataset, variables: Sequence[str], errors: Sequence[str], source: object
) -> xr.DataArray:
    grids = netcdf.fields_in(dataset)
    choices = [name for name, array in grids.items() if array.ndim == 2 or name in variables]
    names = chosen_variables([name for name in choices if name not in errors], variables, source)
    sds = [grids[name] for name in chosen_errors(choices, errors, names, source)]
    return stacked([grids[name] for name in names], sds, dataset)


def from_data_array(array: xr.DataArray, variables: Sequence[str]) -> xr.DataArray:
    if "component" not in array.dims:
        return stacked([array.squeeze(drop=True).rename(array.name or "field")], holder=array)
    names = list(map(str, array["component"].values))
    array = array.assign_coords(component=names)
    array = array.sel(component=chosen_variables(names, variables or names, "The array"))
    if "geographic" in array.attrs:  # what `read_field` returned
        return array
    components = [
        component.drop_vars("component").rename(component["component"].item())
        for component in array.transpose("component", ...)
    ]
    return stacked(components, holder=array)


def from_numpy_file(path: Path, variables: Sequence[str], errors: Sequence[str]) -> xr.DataArray:
    choices = array_names(path) if path.suffix.lower() == ".npz" else ["field"]
    if len(choices) == 1:
        if len(variables) > 1 or errors:
            raise InputError(f"{path} holds one field, not {len(variables) + len(errors)}.")
        return stacked([xr.DataArray(read_array(path), name=[*variables, "field"][0])])
    names = chosen_variables([name for name in choices if name not in errors], variables, path)
    arrays = {name: xr.DataArray(read_array(path, name)) for name in (*names, *errors)}
    return from_dataset(xr.Dataset(arrays), names, errors, path)
