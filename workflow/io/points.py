"""Scattered readings from a table or a DataFrame."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import xarray as xr

from grenander.models.errors import InputError
from grenander.workflow.io.headings import (
    ERROR_WORDS,
    axis_columns,
    chosen_errors,
    chosen_variables,
    error_headings,
    heading,
    is_longitude,
)
from grenander.workflow.io.paths import PathLike
from grenander.workflow.io.tables import Table, read_table
from grenander.workflow.io.xy_tables import points_layout

_NODEMAP = "index x_undf y_undf z_undf ux uy uz eps_x eps_y eps_xy eps_eqv"
_VELOCITIES = "lon lat east north east_sd north_sd correlation station"  # GMT's order
_NO_VALUES = ("id", "index", "name", "station", "unnamed: 0")


def _usual_headings(table: Table) -> tuple[list[str], list[str]]:
    """Without a header: CrackPy's or GMT's if the numbers fit, or x, y, 3, 4, … And a note."""
    first = table.cells.head(1000).replace("", np.nan).dropna(axis=1, how="all")
    width, known = max(first.columns) + 1, None
    first = first.reindex(columns=range(7)).apply(pd.to_numeric, errors="coerce").to_numpy(float)
    if width == 11 and (first[:, 0] % 1 == 0).all() and (np.diff(first[:, 0]) > 0).all():
        known = "CrackPy's nodemap", _NODEMAP.split()
    if width in (7, 8) and not ((first[:, 4:6] < 0) | (np.abs(first[:, [1, 6]]) > [90, 1])).any():
        known = "GMT's velocities", _VELOCITIES.split()[:width]
    if known:
        return known[1], [
            f"Having no header, the table was read as {known[0]}: {', '.join(known[1])}."
        ]
    return ["x", "y", *map(str, range(3, table.cells.shape[1] + 1))], []


def _error_names(
    source: str, names: Sequence[str], others: Sequence[str], errors: Sequence[str]
) -> tuple[Sequence[str | None], list[str]]:
    """For each variable, the column of its errors, if any. And a note on any that is not used."""
    if errors:
        return chosen_errors(others, errors, names, source), []
    paired = error_headings(others)
    bare = [
        name for name in others if name in ERROR_WORDS and name not in (*paired.values(), *names)
    ]
    found = [paired.get(name) if paired.get(name) not in names else None for name in names]
    if bare and found == [None]:
        return [bare[0]], []
    if bare and None in found:
        return found, [f"The column {bare[0]} was not used. If it holds errors, give --error."]
    return found, []


def read_points(
    source: PathLike | pd.DataFrame, variables: Sequence[str], errors: Sequence[str]
) -> xr.DataArray:
    """(component, point), with the coordinates x, y and `error`."""
    is_frame = isinstance(source, pd.DataFrame)
    table = Table.of(source) if is_frame else read_table(source, points_layout)
    headings, notes = list(map(heading, table.layout.headings)), list(table.layout.notes)
    if not headings and not is_frame:
        headings, layout_notes = _usual_headings(table)
        notes += layout_notes
        numbered = {str(number): name for number, name in enumerate(headings, 1)}
        variables = [numbered.get(name, name) for name in variables]
        errors = [numbered.get(name, name) for name in errors]
    axes = axis_columns(table.source, headings)
    if table.cells.empty:
        raise InputError(f"{table.source} has no values.")
    others = [name for index, name in enumerate(headings) if index not in axes and name]
    spare = {*error_headings(others).values(), *ERROR_WORDS, *map(heading, errors), *_NO_VALUES}
    usable = [
        name for name in others if name not in spare and table.holds_numbers(headings.index(name))
    ]
    names = chosen_variables(others if variables else usable, variables, table.source)
    error_names, error_notes = _error_names(table.source, names, others, errors)
    wanted = [*names, *filter(None, error_names)]
    if repeated := [name for name in wanted if headings.count(name) > 1]:
        raise InputError(f"{table.source} has more than one column for {repeated[0]}.")

    numbers = table.numbers([*axes, *map(headings.index, wanted)])
    (x, y), values, given = numbers[:2], numbers[2:][: len(names)], iter(numbers[2 + len(names) :])
    seen, sds = ~np.isnan(values), np.zeros(values.shape)
    for index, error_name in enumerate(error_names):
        if not error_name:
            continue
        sds[index] = next(given)
        if (is_faulty := seen[index] & ~(sds[index] >= 0)).any():
            place = table.place(table.cells.index[is_faulty][0])
            raise InputError(f"{place}, has a missing or negative error.")
    has_value, is_placed = seen.any(axis=0), ~np.isnan(numbers[:2]).any(axis=0)
    if len(lost := table.cells.index[has_value & ~is_placed]):
        notes.append(
            f"Rows without coordinates were left out: {len(lost)}, from {table.place(lost[0])}."
        )
    coords = {
        "component": names,
        "x": ("point", x),
        "y": ("point", y),
        "error": (("component", "point"), sds),
    }
    attrs = {
        "units": "",
        "geographic": int(is_longitude(headings[axes[0]])),
        "axes": "\n".join(headings[column] for column in axes[::-1]),
        "notes": "\n".join(notes + error_notes),
    }
    points = xr.DataArray(values, coords, ("component", "point"), attrs=attrs)
    return points if (kept := has_value & is_placed).all() else points[:, kept]
