"""A measured field as a labelled array, and the way from its coordinates to lattice indices."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from grenander.models.errors import InputError
from grenander.workflow.files import PathLike, existing_file, finite_numbers, read_array

MIN_SIDE, MAX_SIDE = 8, 2048
_X_NAMES = ("x", "lon", "longitude", "easting")
_Y_NAMES = ("y", "lat", "latitude", "northing")

FieldLike = PathLike | xr.Dataset | xr.DataArray | ArrayLike


def _pick(dataset: xr.Dataset, variables: Sequence[str], source: str) -> list[xr.DataArray]:
    grids = {str(name): array.squeeze(drop=True) for name, array in dataset.data_vars.items()}
    choices = [name for name, array in grids.items() if array.ndim == 2]
    if not variables and len(choices) != 1:
        listed = (
            f"the fields {', '.join(choices)}; choose with --variable"
            if choices
            else "no field with two axes"
        )
        raise InputError(f"{source} holds {listed}.")
    for name in variables:
        if name not in grids:
            raise InputError(
                f"{source} has no variable {name!r}; its fields are {', '.join(choices)}."
            )
    return [grids[name] for name in variables or choices]


def _axis(array: xr.DataArray, dimension: str) -> xr.Variable:
    name = f"The coordinate {dimension}"
    values = finite_numbers(array[dimension].values, name).astype(float)
    even = np.linspace(values[0], values[-1], len(values))
    if values[0] == values[-1] or np.abs(values - even).max() > 0.1 * abs(even[1] - even[0]):
        raise InputError(f"{name} is not evenly spaced. Resample the field on a regular grid.")
    return xr.Variable("x", values, {"units": str(array[dimension].attrs.get("units", ""))})


def _stack(arrays: list[xr.DataArray]) -> xr.DataArray:
    first = arrays[0]
    for array in arrays:
        if array.ndim != 2 or not MIN_SIDE <= min(array.shape) <= max(array.shape) <= MAX_SIDE:
            raise InputError(
                f"A field has two axes of {MIN_SIDE} to {MAX_SIDE} pixels, not shape {array.shape}."
            )
        if dict(array.sizes) != dict(first.sizes):
            raise InputError(f"{first.name} and {array.name} are not on the same grid.")
    rows, columns = map(str, first.dims)
    if rows.lower() in _X_NAMES or columns.lower() in _Y_NAMES:
        rows, columns = columns, rows
    values = [
        finite_numbers(array.transpose(rows, columns), f"The field {array.name}")
        for array in arrays
    ]
    for array, grid in zip(arrays, values, strict=True):
        if grid.min() == grid.max():
            raise InputError(f"The field {array.name} is constant.")
    y, x = _axis(first, rows), _axis(first, columns)
    return xr.DataArray(
        np.stack(values).astype(float),
        dims=("component", "y", "x"),
        coords={
            "component": [str(array.name) for array in arrays],
            "y": ("y", y.values, y.attrs),
            "x": x,
        },
        attrs={"units": str(first.attrs.get("units", ""))},
    )


def read_field(source: FieldLike, variables: Sequence[str] | str = ()) -> xr.DataArray:
    """A (component, y, x) array, from a netCDF or NumPy file, an xarray object or a bare array."""
    variables = [variables] if isinstance(variables, str) else list(dict.fromkeys(variables))
    if isinstance(source, xr.Dataset):
        return _stack(_pick(source, variables, "The dataset"))
    if isinstance(source, xr.DataArray):
        if "component" in source.dims:
            parts = [
                source.sel(component=name, drop=True).rename(name)
                for name in source["component"].values
            ]
            return _stack(
                _pick(xr.merge(parts), variables or [str(part.name) for part in parts], "The array")
            )
        return _stack([source.squeeze(drop=True).rename(source.name or "field")])
    if not isinstance(source, PathLike):
        return _stack([xr.DataArray(finite_numbers(source, "The field"), name="field")])
    path = existing_file(Path(source))
    if path.suffix.lower() in (".npy", ".npz"):
        if len(variables) > 1 and path.suffix.lower() == ".npy":
            raise InputError(f"{path} holds one field, not {len(variables)} variables.")
        names: Sequence[str | None] = variables or [None]
        return _stack(
            [xr.DataArray(read_array(path, name), name=name or "field") for name in names]
        )
    try:
        dataset = xr.open_dataset(path, decode_times=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"{path} cannot be read as netCDF; fields come as netCDF, .npy or .npz."
        ) from error
    with dataset:
        return _stack(_pick(dataset, variables, str(path)))


def spacing(field: xr.DataArray) -> np.ndarray:
    """Signed steps along x and y."""
    return np.array(
        [np.diff(field[axis].values[[0, -1]])[0] / (field.sizes[axis] - 1) for axis in "xy"]
    )


def to_indices(field: xr.DataArray, curve: np.ndarray) -> np.ndarray:
    """A curve in the field's coordinates, as columns and rows."""
    indices = (curve - [field["x"].values[0], field["y"].values[0]]) / spacing(field)
    # A file's rounding must not move a point off the border, or to the other side of a site.
    return np.where(np.abs(indices - indices.round()) < 2e-3, indices.round(), indices)


def block_means(field: xr.DataArray, size: int) -> xr.DataArray:
    """Averages over size × size pixels. Rows and columns left over come off both ends."""
    kept = {}
    for axis in "yx":
        spare = field.sizes[axis] % size
        kept[axis] = slice(spare // 2, field.sizes[axis] - (spare - spare // 2))
    return field.isel(kept).coarsen(y=size, x=size).reduce(np.mean, keep_attrs=True)
