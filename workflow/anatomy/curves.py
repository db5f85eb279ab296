"""Curves in a table: a row each, under a header that gives the places of the values."""

import numpy as np
import pandas as pd

from grenander.models.errors import InputError
from grenander.workflow import tables
from grenander.workflow.files import PathLike

_SUMMARIES = ("total", "sum", "mean", "average")


def _places(cells: list[str]) -> dict[int, float]:
    """By column. Others, such as a subject's name, are left out."""
    numbers = enumerate(map(tables.as_number, cells))
    return {index: number for index, number in numbers if number is not None}


def _header(path: PathLike, lines: list[tuple[int, str]]) -> tuple[int, str, list[str]]:
    """The first line that is mostly numbers, by its index; its separator, and its cells."""
    for index, (number, line) in enumerate(lines[:50]):
        for separator in tables.SEPARATORS[:-1] + " ,":
            cells = tables.split(line.lstrip("# "), separator)
            places = _places(cells)
            if len(places) <= max(2, len(cells) // 2) or cells[min(places)].endswith(","):
                continue
            for column, cell in enumerate(cells):
                numeric = min(places) < column < max(places) or any(map(str.isdigit, cell))
                if numeric and column not in places:
                    raise InputError(f"{path}, line {number}: {cell!r} is not a number.")
            return index, separator, cells
    raise InputError(f"{path} needs a header of the values' places, and a row for each curve.")


def _from_text(path: PathLike) -> tuple[np.ndarray, dict[int, float]]:
    lines = tables.read_lines(path)
    start, separator, header = _header(path, lines)
    below = [(number, line) for number, line in lines[start + 1 :] if not tables.is_comment(line)]
    rows = [tables.Row(number, tables.split(line, separator)) for number, line in below]
    rows, places = tables.under_header(path, header, rows), _places(header)
    for row in rows:
        empty = all(row.cells[column].lower() in tables.MISSING for column in places)
        if empty or row.cells[0].lower() in _SUMMARIES:
            raise InputError(f"{path}, line {row.line}: {row.cells[0]!r} is no curve. Remove it.")
    for column, cell in enumerate(header):  # an unnamed column of whole numbers is an index
        values = (tables.as_number(row.cells[column]) or 0 for row in rows)
        if cell.lower() in (*tables.MISSING, "inf", "infinity") and any(one % 1 for one in values):
            raise InputError(f"{path}: column {column + 1} has values, but no place in the header.")
    return np.reshape(
        tables.numbers(path, rows, list(places), gaps=True), (-1, len(places))
    ), places


def read_curve_table(source: PathLike | pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """(curve, place) values, where an empty cell is NaN; and the places, which rise."""
    if isinstance(source, pd.DataFrame):
        label, places = "The table", _places(list(map(str, source)))
        try:
            values = source.iloc[:, list(places)].to_numpy(float, na_value=np.nan)
        except (TypeError, ValueError) as error:
            raise InputError(f"The table must hold numbers: {error}") from error
    else:
        label, (values, places) = str(source), _from_text(source)
    positions = np.array(list(places.values()))
    if not ((np.diff(positions) > 0).all() or (np.diff(positions) < 0).all()):
        raise InputError(f"{label} needs a header of the values' places, such as ages, in order.")
    return values[:, positions.argsort()], np.sort(positions)
