"""Curves in and out: delimited text, GMT's multi-segment text, and GeoJSON."""

import json
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import shapely
import xarray as xr
from numpy.typing import ArrayLike

from grenander.models.curves import as_polyline, cut_numbers
from grenander.models.errors import InputError
from grenander.workflow import tables
from grenander.workflow.cutset.field import is_grid
from grenander.workflow.cutset.frame import Frame
from grenander.workflow.cutset.points import X_NAMES, Y_NAMES
from grenander.workflow.files import PathLike

CurvesLike = PathLike | ArrayLike | Sequence[ArrayLike]


def _lines(geometry: Any) -> Iterator[np.ndarray]:
    if hasattr(geometry, "geoms"):
        for part in geometry.geoms:
            yield from _lines(part)
    elif isinstance(geometry, shapely.Polygon):
        yield from _lines(geometry.boundary)
    elif isinstance(geometry, shapely.LineString) and not geometry.is_empty:
        yield shapely.get_coordinates(geometry)


def _read_geojson(path: PathLike, text: str) -> list[np.ndarray]:
    try:
        content = json.loads(text)
        features = content["features"] if content["type"] == "FeatureCollection" else [content]
        shapes = [one.get("geometry", one) for one in features]
        curves = [line for one in shapes if one for line in _lines(shapely.geometry.shape(one))]
    except (
        ValueError,
        KeyError,
        TypeError,
        AttributeError,
        IndexError,
        RecursionError,
        shapely.errors.ShapelyError,
    ) as error:
        raise InputError(f"{path} cannot be read as GeoJSON: {error}") from error
    if not curves:
        raise InputError(f"{path} holds no lines or polygons.")
    return list(map(as_polyline, curves))


def read_curves(path: PathLike) -> list[np.ndarray]:
    """Polylines, (n, 2) arrays of x, y. A column `curve`, or a line `>`, tells several apart."""
    lines = tables.read_lines(path)
    if lines[0][1].lstrip().startswith("{") or Path(path).suffix.lower() in (".json", ".geojson"):
        return _read_geojson(path, "\n".join(line for _, line in lines))
    breaks = [number for number, line in lines if line.lstrip(' "').startswith(">")]
    skipped = set(breaks)
    headings, rows = tables.read_table(
        path, X_NAMES, Y_NAMES, least=2, lines=[one for one in lines if one[0] not in skipped]
    )
    if (
        not headings
        and {len(row.cells) for row in rows} != {2}
        and not (breaks and min(len(row.cells) for row in rows) > 1)
    ):
        raise InputError(
            f"{path} needs a header with the columns x and y, or just two columns of numbers."
        )
    columns = (
        [tables.column(path, headings, names) for names in (X_NAMES, Y_NAMES)]
        if headings
        else [0, 1]
    )
    points = tables.numbers(path, rows, columns)
    names = [row.cells[headings.index("curve")] if "curve" in headings else "" for row in rows]
    if "curve" in headings and "" in names:
        raise InputError(f"{path}, line {rows[names.index('')].line}: the column curve is empty.")
    keys = zip(names, np.searchsorted(breaks, [row.line for row in rows]), strict=True)
    curves = [
        np.array([point for _, point in members])
        for _, members in groupby(zip(keys, points, strict=True), key=lambda pair: pair[0])
    ]
    curves = [one for one in curves if len(one) > 1 or not breaks]  # maps hold stray points
    if not curves or min(map(len, curves)) < 2:
        raise InputError(f"{path}: a curve needs two points or more, in consecutive rows.")
    return curves


def as_curves(source: CurvesLike) -> list[np.ndarray]:
    if isinstance(source, PathLike):
        return read_curves(source)
    if isinstance(source, shapely.Geometry):
        return list(map(as_polyline, _lines(source)))
    if isinstance(source, list | tuple) and all(isinstance(one, PathLike) for one in source):
        return [curve for path in source for curve in read_curves(path)]
    several = isinstance(source, list | tuple) and np.ndim(source[0]) == 2
    return [as_polyline(curve) for curve in (source if several else [source])]  # type: ignore[union-attr,arg-type]


def require_reach(field: xr.DataArray, curves: Sequence[np.ndarray], subject: str) -> None:
    """Curves that all miss the field are in other coordinates, or in the wrong file."""
    low, high = (
        np.array([limit(field[axis].values) for axis in "xy"]) for limit in (np.min, np.max)
    )
    frame = Frame.of(field) if is_grid(field) else Frame(low, (high - low) / 255, (256, 256))
    if not any(len(cut_numbers(frame.shape, [frame.to_lattice(one)])) for one in curves):
        extent = f"x from {low[0]:g} to {high[0]:g}, y from {low[1]:g} to {high[1]:g}"
        raise InputError(f"{subject} misses the field ({extent}), or parts no two of its pixels.")


def write_csv(path: Path, curves: Sequence[np.ndarray]) -> None:
    rows = [(x, y, index) for index, curve in enumerate(curves) for x, y in curve]
    pd.DataFrame(rows, columns=["x", "y", "curve"]).to_csv(path, index=False)


def write_geojson(path: Path, curves: Sequence[np.ndarray]) -> None:
    features = [
        {
            "type": "Feature",
            "properties": {"arc": index},
            "geometry": {"type": "LineString", "coordinates": curve.tolist()},
        }
        for index, curve in enumerate(curves)
    ]
    path.write_text(
        json.dumps({"type": "FeatureCollection", "features": features}), encoding="utf-8"
    )


def curves_group(curves: Sequence[np.ndarray]) -> xr.Dataset:
    which = np.repeat(np.arange(len(curves)), [len(curve) for curve in curves]).astype(int)
    points = np.concatenate([np.zeros((0, 2)), *curves])
    return xr.Dataset(
        {"points": (("point", "axis"), points), "curve": ("point", which)}, {"axis": ["x", "y"]}
    )


def curves_in(group: xr.Dataset) -> list[np.ndarray]:
    which = group["curve"].values
    return [group["points"].values[which == index] for index in np.unique(which)]
