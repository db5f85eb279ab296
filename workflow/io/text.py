"""A text file or a workbook as text, and the lines at its top, which show how to read the rest."""

import csv
import math
from itertools import islice
from typing import NamedTuple

import pandas as pd

from grenander.models.errors import InputError
from grenander.workflow.io.paths import PathLike, existing_file, reading, suffix_of

MAX_TABLE_BYTES = 10**9
MAX_WORKBOOK_BYTES = 10**8
MAX_LINE = 100_000  # characters
SEPARATORS = "\t;|,"  # the comma last: it may be a decimal mark
MISSING = {"", "na", "nan", "n/a", "#n/a", "null", "none"}
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_OPENING_LINES, _OPENING_CHARACTERS = 500, 2**20


class Line(NamedTuple):
    number: int
    text: str


def read_sheets(path: PathLike) -> dict[str, str]:
    """The text of each sheet that holds anything, by what a message calls it. Text has one."""
    is_workbook = suffix_of(path) in WORKBOOKS
    limit = MAX_WORKBOOK_BYTES if is_workbook else MAX_TABLE_BYTES
    if (file := existing_file(path)).stat().st_size > limit:
        raise InputError(f"{path} is larger than {limit:,} bytes, the limit for such a table.")
    if is_workbook:
        with reading(path, "a workbook"):
            sheets = pd.read_excel(file, None, header=None, engine="calamine", na_filter=False)
        texts = {
            f"{path}, sheet {name}": cells.to_csv(header=False, index=False, lineterminator="\n")
            for name, cells in sheets.items()
        }
    else:
        from bs4.dammit import UnicodeDammit

        text = UnicodeDammit(file.read_bytes(), user_encodings=["utf-8", "windows-1252"])
        if "\0" in (content := text.unicode_markup or ""):
            raise InputError(f"{path} is not a table of text.")
        if "\r" in content:
            content = content.replace("\r\n", "\n").replace("\r", "\n")
        texts = {str(path): content}
    if not (texts := {name: text for name, text in texts.items() if opening(name, text)}):
        raise InputError(f"{path} is empty.")
    return texts


def filled_lines(text: str) -> list[Line]:
    lines = (Line(number, line) for number, line in enumerate(text.split("\n"), 1))
    return [line for line in lines if line.text.strip(SEPARATORS + ' "')]


def opening(source: str, text: str) -> list[Line]:
    """The first lines that hold anything."""
    lines = filled_lines(text[:_OPENING_CHARACTERS])
    for line in lines:
        if len(line.text) > MAX_LINE:
            raise InputError(f"{source}, line {line.number}, has over {MAX_LINE:,} characters.")
    if len(text) > _OPENING_CHARACTERS:
        lines = lines[:-1]  # it may be cut short
    return list(islice(lines, _OPENING_LINES))


def split(line: str, separator: str) -> list[str]:
    """The cells, without the empty ones that spreadsheets leave at the end."""
    line = line.replace("\t", " ") if separator == " " else line
    cells = next(csv.reader([line.strip(" ")], delimiter=separator, skipinitialspace=True))
    cells = [cell.strip() for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def as_number(cell: str) -> float | None:
    """A finite number, with either decimal mark; otherwise None."""
    try:
        value = float(cell.replace(",", ".").replace("−", "-"))
    except ValueError:
        return None
    return value if math.isfinite(value) and "_" not in cell and cell[-1] != "," else None
