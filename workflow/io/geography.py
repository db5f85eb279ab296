"""Reference systems, which a field holds as WKT in `attrs["crs"]`; and longitudes, which wrap."""

from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from grenander.models.errors import InputError

if TYPE_CHECKING:
    from pyproj import CRS

WGS84 = "EPSG:4326"


def as_crs(description: Any) -> "CRS":
    import pyproj

    try:
        return pyproj.CRS.from_user_input(description).to_2d()
    except pyproj.exceptions.CRSError as error:
        raise InputError(f"{description!r} is no reference system, such as EPSG:32611.") from error


def crs_of(field: xr.DataArray) -> "CRS | None":
    """Longitudes and latitudes are in WGS84 unless they say otherwise."""
    if description := field.attrs.get("crs") or (field.attrs.get("geographic") and WGS84):
        return as_crs(description)
    return None


def together(longitudes: np.ndarray) -> np.ndarray:
    """Changed by whole turns, if that brings them closer: 179 and −179 become 179 and 181."""
    if not 180 < np.ptp(longitudes) < 360:
        return longitudes
    ordered = np.sort(longitudes % 360)
    gaps = np.diff(ordered, append=ordered[0] + 360)
    # Points all round the globe have no gap that is worth moving the seam to.
    if gaps.max() <= 2 * (360 - np.ptp(longitudes)) or gaps.max() < 10:
        return longitudes
    west = ordered[(gaps.argmax() + 1) % len(ordered)]
    if west > 180:
        west -= 360
    return longitudes - 360 * np.floor((longitudes - west + 1e-9) / 360)


def near_longitude(longitudes: np.ndarray, middle: float) -> np.ndarray:
    return longitudes - 360 * np.round((longitudes - middle) / 360)


def middle_longitude(field: xr.DataArray) -> float:
    return float(field["x"].min() + field["x"].max()) / 2


def unbroken(curve: np.ndarray, middle: float) -> np.ndarray:
    """A polyline of longitudes and latitudes, in one piece near this longitude."""
    longitudes = np.unwrap(curve[:, 0], period=360)
    shift = near_longitude(longitudes.mean(), middle) - longitudes.mean()
    return np.c_[longitudes + 360 * round(shift / 360), curve[:, 1]]


def transformed(curves: list[np.ndarray], source: Any, target: Any) -> list[np.ndarray] | None:
    """None where nothing relates the two, as for a specimen's own axes or another planet."""
    import pyproj

    try:
        transformer = pyproj.Transformer.from_crs(source, target, always_xy=True)
    except pyproj.exceptions.ProjError:
        return None
    return [np.column_stack(transformer.transform(*curve.T)) for curve in curves]
