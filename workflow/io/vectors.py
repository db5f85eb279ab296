"""Lines in vector files, through GDAL: GeoJSON, shapefiles, GeoPackage and KML."""

import io
import re
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import shapely

from grenander.models.errors import InputError
from grenander.workflow.io import geography
from grenander.workflow.io.paths import reading, suffix_of
from grenander.workflow.io.text import MAX_TABLE_BYTES

# GDAL picks a driver by a file's content, and some follow addresses that it holds.
_FIRST_BYTES = {
    ".shp": (b"\0\0\x27\x0a",),
    ".gpkg": (b"SQLite format 3",),
    ".kml": (b"<?xml", b"<kml"),
    ".kmz": (b"PK",),
}
_NO_GEOMETRY = rb'"geometry"\s*:\s*null'


class Layer(NamedTuple):
    curves: list[np.ndarray]
    crs: Any = None


def lines_of(geometry: Any) -> Iterator[np.ndarray]:
    if hasattr(geometry, "geoms"):
        for part in geometry.geoms:
            yield from lines_of(part)
    elif isinstance(geometry, shapely.Polygon):
        yield from lines_of(geometry.boundary)
    elif isinstance(geometry, shapely.LineString) and not geometry.is_empty:
        yield shapely.get_coordinates(geometry)


def _start_of(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(1000).lstrip(b"\xef\xbb\xbf \t\r\n")


def is_vector_file(path: Path) -> bool:
    is_json = suffix_of(path) in (".json", ".geojson") or _start_of(path).startswith(b"{")
    return is_json or suffix_of(path) in _FIRST_BYTES


def read_layers(path: Path) -> list[Layer]:
    import pyogrio

    if path.stat().st_size > MAX_TABLE_BYTES:
        raise InputError(f"{path} is larger than {MAX_TABLE_BYTES:,} bytes, the limit for curves.")
    if (suffix := suffix_of(path)) not in _FIRST_BYTES:
        name, form = f"GeoJSON:{path.absolute()}", "GeoJSON"
    elif _start_of(path).startswith(_FIRST_BYTES[suffix]):
        name, form = str(path.absolute()), f"a {suffix} file"
    else:
        raise InputError(f"{path} is no {suffix} file.")
    layers, lacking = [], 0
    with reading(path, form), warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        for index in range(len(pyogrio.list_layers(name))):
            about, _, shapes, _ = pyogrio.raw.read(name, layer=index, columns=[], force_2d=True)
            shapes = shapely.from_wkb([] if shapes is None else shapes)
            layers.append(
                Layer([line for shape in shapes for line in lines_of(shape)], about["crs"])
            )
            lacking += shapely.is_missing(shapes).sum()
    # GDAL takes a geometry that it cannot read for none.
    if form == "GeoJSON" and lacking > len(re.findall(_NO_GEOMETRY, path.read_bytes())):
        raise InputError(f"{path} has a feature whose geometry cannot be read.")
    if not any(layer.curves for layer in layers):
        raise InputError(f"{path} holds no lines or polygons.")
    return [layer for layer in layers if layer.curves]


def write_geojson(path: Path, curves: Sequence[np.ndarray], crs: Any) -> None:
    """In WGS84, and split at the date line. Without a reference system, as they are."""
    import pyogrio

    on_earth = crs and geography.transformed(list(curves), crs, geography.WGS84)
    options = {"RFC7946": "YES", "COORDINATE_PRECISION": "9"} if on_earth else {}
    curves = [geography.unbroken(curve, 0) for curve in on_earth] if on_earth else curves
    shapes = np.array([shapely.LineString(curve).wkb for curve in curves], object)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # of a lacking `crs`
        pyogrio.raw.write(
            buffer := io.BytesIO(),
            shapes,
            [np.arange(len(curves))],
            ["arc"],
            layer="arcs",
            driver="GeoJSON",
            geometry_type="LineString",
            crs=geography.WGS84 if on_earth else None,
            layer_options=options,
        )
    path.write_bytes(buffer.getvalue())
