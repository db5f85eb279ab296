"""Delimited text as people save it: any common separator, titles, comments and empty rows."""

import csv
import math
import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from grenander.models.errors import InputError
from grenander.workflow.files import PathLike, existing_file

MAX_TABLE_BYTES = 20_000_000
SEPARATORS = "\t;|,"  # the comma last: it may be a decimal mark


_COMMENT = re.compile(r"\s*#(?!N/A|[A-Z/0]+[!?])")  # but not a spreadsheet's #VALUE!
MISSING = {"", "na", "nan", "n/a", "#n/a", "null", "none"}


class Row(NamedTuple):
    line: int
    cells: list[str]


def read_lines(path: PathLike) -> list[tuple[int, str]]:
    """The numbered lines that hold anything."""
    path = existing_file(path)
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise InputError(f"{path} is larger than {MAX_TABLE_BYTES:,} bytes, the limit for a table.")
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.") from error
    lines = [
        (number, line)
        for number, line in enumerate(text.split("\n"), 1)
        if line.strip(SEPARATORS + ' "')
    ]
    if not lines:
        raise InputError(f"{path} is empty.")
    return lines


def is_comment(line: str) -> bool:
    return bool(_COMMENT.match(line))


def split(line: str, separator: str) -> list[str]:
    """The cells, without the empty ones that spreadsheets leave at the end."""
    line = line.replace("\t", " ") if separator == " " else line
    cells = next(csv.reader([line.strip(" ")], delimiter=separator, skipinitialspace=True))
    cells = [cell.strip() for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def heading(cell: str) -> str:
    """`X (mm)` and `# x [mm]` are both `x`."""
    return cell.lstrip("# ").split("(")[0].split("[")[0].strip().lower()


def under_header(path: PathLike, header: list[str], rows: list[Row]) -> list[Row]:
    """Each with a cell for every heading."""
    rows = [row for row in rows if row.cells != header]  # the header again, on a new page
    for row in rows:
        if len(row.cells) > len(header):
            raise InputError(
                f"{path}, line {row.line}: {len(row.cells)} cells under {len(header)} headings."
            )
    return [Row(row.line, row.cells + [""] * (len(header) - len(row.cells))) for row in rows]


def rows_under_header(
    path: PathLike, lines: list[tuple[int, str]], *wanted: Collection[str]
) -> tuple[list[str], list[Row]] | None:
    """The first line that has a heading from each of `wanted`, and the rows below it."""
    for index, (_, line) in enumerate(lines[:50]):
        for separator in SEPARATORS + " " * (len(wanted) > 1):
            cells = split(line.lstrip("# "), separator)
            headings = [heading(cell) for cell in cells]
            if not all(set(names) & set(headings) for names in wanted):
                continue
            rows = [Row(number, split(text, separator)) for number, text in lines[index + 1 :]]
            return headings, under_header(path, cells, rows)
    return None


def _rows_without_header(path: PathLike, lines: Sequence[tuple[int, str]], least: int) -> list[Row]:
    """From the first line that begins with numbers; what stands above it is a title."""
    for index, (_, line) in enumerate(lines[:50]):
        for separator in SEPARATORS[:-1] + " ,":
            cells = split(line, separator)
            if (
                len(cells) >= least
                and None not in map(as_number, cells[:2])
                and not cells[0].endswith(",")
            ):
                if (
                    index
                    and len(split(lines[index - 1][1], separator)) >= least
                    and separator != " "
                ):
                    raise InputError(
                        f"{path}, line {lines[index - 1][0]}: this is no header with the columns x"
                        " and y, and no row of numbers."
                    )
                return [  # GMT's files mix tabs and spaces
                    Row(number, split(text, separator if separator in text else " "))
                    for number, text in lines[index:]
                ]
    raise InputError(
        f"{path} needs a header with the columns x and y, or {least} columns of numbers that begin"
        " with them."
    )


def _is_units(row: Row) -> bool:
    """Instruments write them under the header."""
    words = [cell for cell in row.cells if cell.lower() not in MISSING]
    return len(words) > 1 and all(re.fullmatch(r"[^\d#]+[23]?[\])]?", cell) for cell in words)


def read_table(
    path: PathLike,
    *wanted: Collection[str],
    least: int,
    lines: Sequence[tuple[int, str]] | None = None,
) -> tuple[list[str], list[Row]]:
    """The headings and rows of a table of numbers. Without a header there are no headings."""
    lines = read_lines(path) if lines is None else lines
    data = [(number, line) for number, line in lines if not is_comment(line)]
    # A header may itself be a comment, as `numpy.savetxt` and CrackPy write it.
    opening = [entry for entry in lines if not data or entry[0] < data[0][0]]
    for candidates in (data, *([entry, *data] for entry in opening[:-4:-1])):
        if table := rows_under_header(path, candidates, *wanted):
            headings, rows = table
            return headings, rows[1:] if rows and _is_units(rows[0]) else rows
    return [], _rows_without_header(path, data, least)


def column(path: PathLike, headings: list[str], names: Collection[str]) -> int:
    found = [index for index, heading in enumerate(headings) if heading in names]
    if len(found) > 1:
        raise InputError(f"{path} has more than one column for {headings[found[0]]}.")
    return found[0]


def as_number(cell: str) -> float | None:
    """A finite number, with either decimal mark; otherwise None."""
    try:
        value = float(cell.replace(",", ".").replace("−", "-"))
    except ValueError:
        return None
    return value if math.isfinite(value) and "_" not in cell else None


def numbers(
    path: PathLike, rows: list[Row], columns: list[int], *, gaps: bool = False
) -> list[list[float]]:
    """With `gaps`, a cell that is empty or says NA is NaN."""
    cells = [(row.line, row.cells[index]) for row in rows for index in columns]
    with_points = any("." in cell for _, cell in cells)
    values = []
    for line, cell in cells:
        if (value := math.nan if gaps and cell.lower() in MISSING else as_number(cell)) is None:
            raise InputError(f"{path}, line {line}: {cell!r} is not a number.")
        if with_points and "," in cell:
            raise InputError(
                f"{path}, line {line}: {cell!r} has a comma, but other numbers a decimal point."
            )
        values.append(value)
    return [values[start : start + len(columns)] for start in range(0, len(values), len(columns))]


def write_table(path: Path, table: pd.DataFrame) -> None:
    """CSV in which no spreadsheet will take a user's text for a formula."""

    def as_text(cell: object) -> object:
        formula = (
            isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) and as_number(cell) is None
        )
        return f"'{cell}" if formula else cell

    table.map(as_text).to_csv(path, index=False, float_format="%.9g")
