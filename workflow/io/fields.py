"""A measured field as a labelled array: (component, y, x), or (component, point).

Its attribute `notes` has a line for each thing that was left out or had to be assumed.
"""

import re
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from grenander.models.errors import InputError
from grenander.workflow.io import geography, grids, netcdf, rasters
from grenander.workflow.io.paths import IMAGE_FORMS, PathLike, existing_file, suffix_of
from grenander.workflow.io.points import read_points

type FieldLike = PathLike | xr.Dataset | xr.DataArray | pd.DataFrame | ArrayLike

_NO_DATA = r"-?(9{3,}(\.9+)?|3276[678]|65535|214748364[78]|\S+e\+[2-9]\d|\S+e\+\d{3})"
_STRAY = 30  # times as far from the middle as 95% of the points: the rest would share a few cells


def is_grid(field: xr.DataArray) -> bool:
    return "point" not in field.dims


def _from_file(path: Path, variables: Sequence[str], errors: Sequence[str]) -> xr.DataArray:
    with path.open("rb") as file:
        suffix, start = suffix_of(path), file.read(4)
    if suffix in (".npy", ".npz"):
        return grids.from_numpy_file(path, variables, errors)
    if IMAGE_FORMS.get(suffix) == "tiff" or start in rasters.SURFER_DRIVERS:
        return grids.from_dataset(rasters.read_raster(path), variables, errors, path)
    if suffix in IMAGE_FORMS:
        raise InputError(f"{path} is a picture. Save a field as TIFF or NumPy, or see tear fit.")
    if start[:3] in netcdf.FIRST_BYTES or suffix in (".nc", ".grd"):
        with netcdf.opened_netcdf(path) as dataset:
            return grids.from_dataset(dataset, variables, errors, path)
    return read_points(path, variables, errors)


def _from_source(source: FieldLike, variables: list[str], errors: list[str]) -> xr.DataArray:
    if isinstance(source, PathLike):
        field = _from_file(existing_file(source), variables, errors)
        field.encoding["source"] = str(Path(source).absolute())
        return field
    if isinstance(source, pd.DataFrame):
        return read_points(source, variables, errors)
    if isinstance(source, xr.Dataset):
        field = grids.from_dataset(source, variables, errors, "The dataset")
    elif isinstance(source, xr.DataArray):
        field = grids.from_data_array(source, variables)
    else:
        try:
            array = xr.DataArray(source if np.ma.isMA(source) else np.asarray(source), name="field")
        except ValueError as error:
            raise InputError("The field must have one shape throughout.") from error
        field = grids.stacked([array])
    return field.copy()  # the caller's array stays as it is


def _without_no_data(name: str, values: np.ndarray) -> list[str]:
    """Values such as −9999 that stand apart from all others become NaN. Returns a note on each."""
    notes: list[str] = []
    while True:
        low, high = np.fmin.reduce(values, axis=None), np.fmax.reduce(values, axis=None)
        if not np.isfinite([low, high]).all():
            raise InputError(f"The field {name} has infinite values, or only missing ones.")
        if low == high:
            raise InputError(f"The field {name} is constant.")
        for extreme in (value for value in (low, high) if re.fullmatch(_NO_DATA, f"{value:.10g}")):
            others = values[(values != extreme) & ~np.isnan(values)]
            if 0 < np.ptp(others) < np.abs(others - extreme).min():
                break
        else:
            return notes
        notes.append(
            f"In {name}, {np.sum(values == extreme)} values of {extreme:g} were taken to mean no"
            " data, and left out."
        )
        values[values == extreme] = np.nan


def _placed(field: xr.DataArray, crs: Any, *, geographic: bool) -> xr.DataArray:
    """With its reference system, and in one piece across the date line."""
    are_latitudes = bool((np.abs(field["y"]) <= 90).all())
    if described := crs or field.attrs.get("crs"):
        system = geography.as_crs(described)
        field, geographic = field.assign_attrs(crs=system.to_wkt()), system.is_geographic
    elif not geographic:
        geographic = field.attrs["geographic"] and are_latitudes
    if geographic and not are_latitudes:
        raise InputError("y is beyond ±90, so it is no latitude.")
    if geographic:
        longitudes = geography.together(field["x"].values)
        field = field.assign_coords(x=(field["x"].dims, longitudes, field["x"].attrs))
    return field.assign_attrs(geographic=int(geographic))


def _in_order(grid: xr.DataArray) -> xr.DataArray:
    for axis in "xy":
        if not (index := grid.indexes[axis]).is_unique:
            raise InputError(f"The coordinate {axis} holds {index[index.duplicated()][0]:g} twice.")
        if not (index.is_monotonic_increasing or index.is_monotonic_decreasing):
            grid = grid.sortby(axis)
    return grid


def _require_an_area(field: xr.DataArray) -> None:
    coordinates = {axis: field[axis].values for axis in "xy"}
    limits = {axis: (values.min(), values.max()) for axis, values in coordinates.items()}
    if any(low == high for low, high in limits.values()):
        raise InputError("The points lie along a line; a field needs an area.")
    stride = max(map(len, coordinates.values())) // 10_000 + 1
    centres = {axis: np.median(values[::stride]) for axis, values in coordinates.items()}
    reach = max(
        np.quantile(np.abs(values[::stride] - centres[axis]), 0.95, method="lower")
        for axis, values in coordinates.items()
    )
    for axis, centre in centres.items():
        farthest = max(limits[axis], key=lambda value: abs(value - centre))
        if abs(farthest - centre) > _STRAY * reach > 0:
            raise InputError(
                f"A point at {axis} = {farthest:g} lies far from the others, which are within"
                f" {reach:g} of {centre:g}. Correct it, or remove it."
            )


def measured_field(
    source: FieldLike,
    variables: Sequence[str] | str,
    errors: Sequence[str] | str,
    crs: Any,
    *,
    geographic: bool,
) -> xr.DataArray:
    """`read_field` without its warnings, for a result that will give them as cautions."""
    variables = [variables] if isinstance(variables, str) else list(variables)
    errors = [errors] if isinstance(errors, str) else list(errors)
    field = _from_source(source, variables, errors)
    if not field.size:
        raise InputError("The table has no values that have coordinates.")
    notes = field.attrs.pop("notes", "").splitlines()
    for name, values in zip(field["component"].values, field.values, strict=True):
        notes += _without_no_data(name, values)
    field = _placed(field, crs, geographic=geographic)
    field = _in_order(field) if is_grid(field) else field
    _require_an_area(field)
    return field.assign_attrs(notes="\n".join(notes)) if notes else field


def read_field(
    source: FieldLike,
    variables: Sequence[str] | str = (),
    errors: Sequence[str] | str = (),
    *,
    geographic: bool = False,
    crs: Any = None,
) -> xr.DataArray:
    """A (component, y, x) or (component, point) array. A missing value is NaN.

    Its attribute `crs` is the reference system as WKT, if it has one. What was left out or had to
    be assumed gives a warning, and stands in the attribute `notes`.

    Args:
        source: a netCDF, GMT, GeoTIFF, Surfer or NumPy grid, or a table or workbook of points; an
            xarray object, a DataFrame of points, or a bare (row, column) array.
        variables: which to use. Several share the curves. By default the only one, or a pair such
            as `ux` and `uy`.
        errors: for each variable, the one that holds its standard errors.
        geographic: x and y are longitude and latitude, though the source does not say so.
        crs: the reference system that x and y are in, such as "EPSG:32611", in place of the
            source's own.
    """
    field = measured_field(source, variables, errors, crs, geographic=geographic)
    for note in field.attrs.get("notes", "").splitlines():
        warnings.warn(note, stacklevel=2)
    return field
