"""A text file or a workbook as text, and the lines at its top, which show how to read the rest."""

import csv
import math
import re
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
_OPENING_LINES = 300
_MOST_EMPTY_LINES = 2**18  # that are looked through for those
_TOP = 2**18  # bytes


class Line(NamedTuple):
    number: int
    text: str


def _decoded(path: PathLike, content: bytes) -> str:
    from bs4.dammit import UnicodeDammit

    text = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""
    if "\0" in text:
        raise InputError(f"{path} is not a table of text.")
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def top_of_long_file(path: PathLike) -> str:
    """The first lines of a text file that has far more. Otherwise nothing."""
    size = existing_file(path).stat().st_size
    if suffix_of(path) in WORKBOOKS or not 4 * _TOP < size <= MAX_TABLE_BYTES:
        return ""
    with open(path, "rb") as file:
        return _decoded(path, file.read(_TOP).rpartition(b"\n")[0])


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
        texts = {str(path): _decoded(path, file.read_bytes())}
    if not (texts := {name: text for name, text in texts.items() if opening(name, text)}):
        raise InputError(f"{path} is empty.")
    return texts


def unpadded(line: str) -> str:
    """Without the empty cells and the quotation marks at its ends. Empty if it holds nothing."""
    return line.strip(SEPARATORS + ' "')


def opening(source: str, text: str) -> list[Line]:
    """The first lines that hold anything."""
    lines = []
    for number, match in enumerate(re.finditer(r"(?m)^.*", text), 1):
        if len(line := match[0]) > MAX_LINE:
            raise InputError(f"{source}, line {number}, has over {MAX_LINE:,} characters.")
        if unpadded(line):
            lines.append(Line(number, line))
        if len(lines) == _OPENING_LINES or number > _MOST_EMPTY_LINES:
            break
    return lines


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
