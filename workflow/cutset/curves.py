"""Curves from delimited text."""

import re
from itertools import groupby

import numpy as np

from grenander.models.errors import InputError
from grenander.workflow import tables
from grenander.workflow.files import PathLike

_COMMENT = re.compile(r"\s*#(?!N/A|[A-Z/0]+[!?])")  # but not a spreadsheet's #VALUE!


def _rows_without_header(path: PathLike, lines: list[tuple[int, str]]) -> list[tables.Row]:
    for separator in tables.SEPARATORS[:-1] + " ,":
        rows = [tables.Row(number, tables.split(line, separator)) for number, line in lines]
        if all(
            len(row.cells) == 2 and None not in map(tables.as_number, row.cells) for row in rows
        ):
            return rows
    raise InputError(
        f"{path} needs a header with the columns x and y, or just two columns of numbers."
    )


def read_curves(path: PathLike) -> list[np.ndarray]:
    """Polylines, (n, 2) arrays of x, y. A column `curve` tells several in one file apart."""
    lines = tables.read_lines(path)
    data = [(number, line) for number, line in lines if not _COMMENT.match(line)]
    # A header may itself be a comment, as `numpy.savetxt` writes it.
    opening = [entry for entry in lines if not data or entry[0] < data[0][0]]
    table = tables.rows_under_header(path, data, ["x"], ["y"]) or tables.rows_under_header(
        path, opening[-1:] + data, ["x"], ["y"]
    )
    headings, rows = table or (["x", "y"], _rows_without_header(path, data))
    points = tables.numbers(path, rows, [tables.column(path, headings, [name]) for name in "xy"])
    names = [row.cells[headings.index("curve")] if "curve" in headings else "" for row in rows]
    if "curve" in headings and "" in names:
        raise InputError(f"{path}, line {rows[names.index('')].line}: the column curve is empty.")
    curves = [
        np.array([point for _, point in members])
        for _, members in groupby(zip(names, points, strict=True), key=lambda pair: pair[0])
    ]
    if not curves or min(map(len, curves)) < 2:
        raise InputError(f"{path}: a curve needs two points or more, in consecutive rows.")
    return curves
