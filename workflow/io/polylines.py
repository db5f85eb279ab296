"""Curves from tables, GMT's multi-segment text and vector files, in a field's coordinates."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import shapely
import xarray as xr
from numpy.typing import ArrayLike

from grenander.models.curves import as_polyline
from grenander.models.errors import InputError
from grenander.workflow.io import geography
from grenander.workflow.io.headings import axis_columns, heading, is_longitude
from grenander.workflow.io.paths import PathLike, existing_file
from grenander.workflow.io.tables import SEGMENT, Table, read_table
from grenander.workflow.io.text import unpadded
from grenander.workflow.io.vectors import Layer, is_vector_file, lines_of, read_layers
from grenander.workflow.io.xy_tables import curves_layout

CurvesLike = PathLike | ArrayLike | Sequence[ArrayLike]

_CURVE_NAMES = r"(curve|arc|crack|fault|line|segment|part|path|group)[ _]?(id|name|no|number)?"
_CURVE_OR_VERTEX_NAMES = ("id", "fid", "name", "label")


def _named_starts(table: Table) -> np.ndarray:
    """The rows where a column that tells curves apart changes."""
    starts = np.zeros(len(table.cells), bool)
    for column, name in enumerate(map(heading, table.layout.headings)):
        cells = table.cells[column]
        if not (re.fullmatch(_CURVE_NAMES, name) or name in _CURVE_OR_VERTEX_NAMES):
            continue
        if name != "curve" and cells.dropna().is_unique:  # they name the vertices
            continue
        if cells.isna().any():
            raise InputError(f"{table.place(cells.isna().idxmax())}: the column {name} is empty.")
        starts |= (cells != cells.shift()).to_numpy()
    return starts


def _starts_after(table: Table, lines: Sequence[int]) -> np.ndarray:
    """The rows that follow these lines."""
    return np.diff(np.searchsorted(lines, table.cells.index), prepend=0) > 0


def _starts_after_gaps(table: Table, points: np.ndarray) -> np.ndarray:
    """An empty line ends a curve in gnuplot's text. In a spreadsheet it may mean nothing."""
    empty = [line.number for line in table.skipped_lines if not unpadded(line.text)]
    starts = _starts_after(table, empty)
    starts[0] = False
    if np.diff(np.flatnonzero([*starts, True]), prepend=0).min() < 2:
        return np.zeros_like(starts)
    if table.layout.separator == " ":
        return starts
    steps = np.linalg.norm(np.diff(points, axis=0, prepend=points[:1]), axis=1)
    if (is_doubtful := starts & (steps > steps[~starts].max())).any():
        raise InputError(
            f"{table.place(table.cells.index[is_doubtful][0])}: the curve jumps after an empty row."
            " Add a column curve to tell two apart, or remove that row to join them."
        )
    return np.zeros_like(starts)


def _from_table(path: Path) -> Layer:
    table = read_table(path, curves_layout)
    headings = table.layout.headings
    marks = [line.number for line in table.skipped_lines if re.match(SEGMENT, line.text)]
    if not (headings or marks) and any(map(table.holds_numbers, table.cells.columns[2:])):
        raise InputError(
            f"{path} needs a header with the columns x and y, or just two columns of numbers."
        )
    columns = axis_columns(table.source, headings) if headings else [0, 1]
    points = table.numbers(columns).T
    is_break = np.isnan(points).all(axis=1)  # as GMT and MATLAB write them
    marks = sorted([*marks, *table.cells.index[is_break]])
    table, points = table._replace(cells=table.cells[~is_break]), points[~is_break]
    if (is_faulty := np.isnan(points).any(axis=1)).any():
        raise InputError(f"{table.place(table.cells.index[is_faulty][0])}: x or y is missing.")
    curves = []
    if len(points):
        starts = _named_starts(table) | _starts_after(table, marks)
        starts = starts if starts.any() else _starts_after_gaps(table, points)
        curves = np.split(points, np.flatnonzero(starts[1:]) + 1)
        curves = [
            curve for curve in curves if len(curve) > 1 or not marks
        ]  # maps hold stray points
    if not curves or min(map(len, curves)) < 2:
        raise InputError(f"{path}: a curve needs two points or more, in consecutive rows.")
    return Layer(
        curves, geography.WGS84 if headings and is_longitude(headings[columns[0]]) else None
    )


def on_field(field: xr.DataArray | None, layer: Layer) -> list[np.ndarray]:
    """The layer's curves in the field's reference system, if both have one."""
    curves = list(map(as_polyline, layer.curves))
    if not curves or field is None or not (target := geography.crs_of(field)):
        return curves
    # GeoJSON is in degrees by definition, but many programs write a map's own metres into it.
    if layer.crs and not (
        geography.as_crs(layer.crs).is_geographic
        and any(np.abs(curve[:, 1]).max() > 90 for curve in curves)
    ):
        curves = geography.transformed(curves, layer.crs, target) or curves
        curves = [curve for curve in curves if np.isfinite(curve).all()]
        if not curves:
            raise InputError(f"The curves lie beyond the reach of {target.name}.")
    if target.is_geographic:
        middle = geography.middle_longitude(field)
        return [geography.unbroken(curve, middle) for curve in curves]
    return curves


def read_curves(path: PathLike, field: xr.DataArray | None = None) -> list[np.ndarray]:
    """Polylines, (n, 2) arrays of x, y, from a table, GMT's text or a vector file.

    Given a `field` from `read_field`, they are transformed to its reference system.
    """
    path = existing_file(path)
    layers = read_layers(path) if is_vector_file(path) else [_from_table(path)]
    return [curve for layer in layers for curve in on_field(field, layer)]


def as_curves(source: CurvesLike, field: xr.DataArray | None = None) -> list[np.ndarray]:
    if isinstance(source, PathLike):
        return read_curves(source, field)
    if isinstance(source, shapely.Geometry):
        return on_field(field, Layer(list(lines_of(source))))
    if isinstance(source, list | tuple) and all(isinstance(path, PathLike) for path in source):
        return [curve for path in source for curve in read_curves(path, field)]
    several = isinstance(source, list | tuple) and np.ndim(source[0]) == 2
    return on_field(field, Layer(list(source) if several else [source]))  # type: ignore[arg-type,list-item]


def write_csv(path: Path, curves: Sequence[np.ndarray]) -> None:
    rows = [(x, y, index) for index, curve in enumerate(curves) for x, y in curve]
    pd.DataFrame(rows, columns=["x", "y", "curve"]).to_csv(path, index=False)
