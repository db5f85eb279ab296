"""Curves in a table: a row each, under a header that gives the places of the values."""

import numpy as np
import pandas as pd

from grenander.models.errors import InputError
from grenander.workflow import tables
from grenander.workflow.atlas.images import MIN_SIDE
from grenander.workflow.files import PathLike


def _places(cells: list[str]) -> dict[int, float]:
    """By column. Others, such as a subject's name, are left out."""
    numbers = enumerate(map(tables.as_number, cells))
    return {index: number for index, number in numbers if number is not None}


def _from_text(path: PathLike) -> tuple[np.ndarray, dict[int, float]]:
    lines = tables.read_lines(path)
    for start, (number, line) in enumerate(lines[:50]):
        for separator in tables.SEPARATORS[:-1] + " ,":
            header = tables.split(line.lstrip("# "), separator)
            if len(places := _places(header)) >= MIN_SIDE and not header[min(places)].endswith(","):
                rows = [
                    tables.Row(at, tables.split(text, separator))
                    for at, text in lines[start + 1 :]
                    if not tables.is_comment(text)
                ]
                rows = tables.under_header(path, header, rows)
                if unread := [
                    one
                    for one in header[min(places) : max(places)]
                    if tables.as_number(one) is None
                ]:
                    raise InputError(f"{path}, line {number}: {unread[0]!r} is not a number.")
                values = tables.numbers(path, rows, list(places), gaps=True)
                return np.reshape(values, (-1, len(places))), places
    raise InputError(
        f"{path} needs a header of {MIN_SIDE} or more numbers, and a row for each curve."
    )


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
