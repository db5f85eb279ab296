"""Scattered readings from delimited text or a DataFrame."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import xarray as xr

from grenander.models.errors import InputError
from grenander.workflow import tables
from grenander.workflow.files import PathLike

X_NAMES = ("x", "lon", "longitude", "long", "easting", "x_undf")
Y_NAMES = ("y", "lat", "latitude", "northing", "y_undf")
_VECTORS = (("ux", "uy"), ("u", "v"), ("east", "north"), ("ve", "vn"))
_ERROR_NAMES = ("sd", "se", "std", "sigma", "err", "error")
_NODEMAP = [
    "index",
    "x_undf",
    "y_undf",
    "z_undf",
    "ux",
    "uy",
    "uz",
    "eps_x",
    "eps_y",
    "eps_xy",
    "eps_eqv",
]
_VELOCITIES = ["lon", "lat", "east", "north", "east_sd", "north_sd", "correlation"]  # GMT's order
MAX_POINTS = 1_000_000


def is_longitude(name: object) -> bool:
    return tables.heading(str(name)) in X_NAMES[1:4]


def chosen_variables(choices: Sequence[str], variables: Sequence[str], source: object) -> list[str]:
    """Those asked for, in any letter case; or else the only one, or a vector's two components."""
    known = {tables.heading(name): name for name in choices} | {name: name for name in choices}
    if not choices:
        raise InputError(f"{source} holds no field with two axes, and no column of values.")
    if not variables:
        pairs = [pair for pair in _VECTORS if set(pair) <= set(known)]
        if len(choices) > 1 and len(pairs) != 1:
            raise InputError(
                f"{source} holds the fields {', '.join(choices)}; choose with --variable."
            )
        variables = pairs[0] if pairs else choices
    for name in variables:
        if name not in known and tables.heading(name) not in known:
            raise InputError(
                f"{source} has no variable {name!r}; its fields are {', '.join(choices)}."
            )
    return list(dict.fromkeys(known.get(name) or known[tables.heading(name)] for name in variables))


def _usual_headings(rows: Sequence[tables.Row]) -> list[str]:
    """For a table without a header: CrackPy's or GMT's if the numbers fit, or x, y, 3, 4, …"""
    width = max(len(row.cells) for row in rows)
    first = np.array(
        [
            [tables.as_number(cell) for cell in row.cells[:7]]
            for row in rows[:1000]
            if len(row.cells) == width
        ],
        float,
    )
    if width == len(_NODEMAP) and (first[:, 0] % 1 == 0).all() and (np.diff(first[:, 0]) > 0).all():
        return _NODEMAP
    if width in (7, 8) and not (
        (first[:, 4:6] < 0).any() or (np.abs(first[:, [1, 6]]) > [90, 1]).any()
    ):
        return [*_VELOCITIES, "station"][:width]
    return ["x", "y", *map(str, range(3, width + 1))]


def _holds_no_number(rows: Sequence[tables.Row], column: int) -> bool:
    return bool(rows) and all(tables.as_number(row.cells[column]) is None for row in rows)


def _error_columns(
    headings: Sequence[str], names: Sequence[str], errors: Sequence[str], source: object
) -> list[str | None]:
    if errors:
        if len(errors) != len(names):
            raise InputError(f"Give one --error for each of {', '.join(names)}, in that order.")
        return [chosen_variables(headings, [one], source)[0] for one in errors]
    found = []
    for name in names:
        spellings = [form for word in _ERROR_NAMES for form in (f"{name}_{word}", f"{word}_{name}")]
        spellings += _ERROR_NAMES * (len(names) == 1)
        found.append(next((one for one in spellings if one in headings and one not in names), None))
    return found


def read_points(
    source: PathLike | pd.DataFrame, variables: Sequence[str], errors: Sequence[str]
) -> xr.DataArray:
    """(component, point), with the coordinates x, y and `error`."""
    rows: list[tables.Row]
    if isinstance(source, pd.DataFrame):
        label, rows, headings = "The table", [], [tables.heading(str(name)) for name in source]
        if not all(set(names) & set(headings) for names in (X_NAMES, Y_NAMES)):
            raise InputError("The table needs the columns x and y, or lon and lat.")
    else:
        label, (header, rows) = str(source), tables.read_table(source, X_NAMES, Y_NAMES, least=3)
        headings = header or _usual_headings(rows)
        rows = [
            tables.Row(row.line, row.cells + [""] * (len(headings) - len(row.cells)))
            for row in rows
        ]
        # A column of a table without a header also goes by its number.
        numbered = {str(number): name for number, name in enumerate(headings, 1) if not header}
        variables, errors = (
            [numbered.get(name, name) for name in each] for each in (variables, errors)
        )
    axes = [tables.column(label, headings, names) for names in (X_NAMES, Y_NAMES)]
    others = [name for index, name in enumerate(headings) if index not in axes and name]
    spare = {
        *(name for index, name in enumerate(headings) if _holds_no_number(rows, index)),
        *_error_columns(headings, others, (), label),
        *_ERROR_NAMES,
        *errors,
        "id",
        "index",
        "name",
        "station",
    }
    names = chosen_variables(
        others if variables else [one for one in others if one not in spare], variables, label
    )
    error_names = _error_columns(headings, names, errors, label)
    wanted = axes + [
        tables.column(label, headings, [name]) for name in (*names, *filter(None, error_names))
    ]
    if isinstance(source, pd.DataFrame):
        try:
            table = source.iloc[:, wanted].to_numpy(float, na_value=np.nan).T
        except (TypeError, ValueError) as error:
            raise InputError(f"The table must hold numbers: {error}") from error
    else:
        table = np.reshape(tables.numbers(source, rows, wanted, gaps=True), (-1, len(wanted))).T
    if table.shape[1] > MAX_POINTS:
        raise InputError(f"{label} has {table.shape[1]:,} points; the limit is {MAX_POINTS:,}.")
    (x, y), values, given = table[:2], table[2 : 2 + len(names)], iter(table[2 + len(names) :])
    spreads = np.array([next(given) if name else np.zeros(len(x)) for name in error_names])
    seen = ~np.isnan(values)
    for faulty, fault in (
        ((seen & ~np.isfinite(x + y)).any(axis=0), "has a value but no place"),
        (
            (seen & ~(np.isfinite(spreads) & (spreads >= 0))).any(axis=0),
            "has a missing or negative error",
        ),
    ):
        if faulty.any():
            where = f"line {rows[faulty.argmax()].line}" if rows else f"row {faulty.argmax()}"
            raise InputError(f"{label}, {where}, {fault}.")
    if not (np.ptp(table[:2, seen.any(axis=0)], axis=1) > 0 if seen.any() else np.zeros(1)).all():
        raise InputError(f"{label} has no values, or they lie along a line; a field needs an area.")
    coords = {
        "component": names,
        "x": ("point", x),
        "y": ("point", y),
        "error": (("component", "point"), spreads),
    }
    attrs = {
        "units": "",
        "geographic": int(is_longitude(headings[axes[0]])),
        "axes": "\n".join(headings[one] for one in axes[::-1]),
    }
    return xr.DataArray(values, coords, ("component", "point"), attrs=attrs)[:, seen.any(axis=0)]
