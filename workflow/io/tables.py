"""Tables as people save them. Each reader finds its header, and pandas reads what lies below."""

import io
import re
import reprlib
import warnings
from collections.abc import Callable, Sequence
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from grenander.models.errors import InputError
from grenander.workflow.io.paths import PathLike
from grenander.workflow.io.text import (
    MISSING,
    Line,
    as_number,
    opening,
    read_sheets,
    split,
    top_of_long_file,
)

COMMENT = r'[ \t"]*(?:%|#(?!N/A|[A-Z/0]+[!?]))'  # but not a spreadsheet's #VALUE!
SEGMENT = r'[ \t"]*>'  # GMT's
_SPELLINGS = [spelled for word in MISSING for spelled in (word, word.upper())] + ["NaN", "None"]
_SUMMARIES = ("total", "sum", "mean", "average")
_GROUPING = r"(?<=\d)[ \u00a0\u202f'’](?=\d{3}\b)"  # marks of thousands that are in no doubt
_THOUSANDS = r"[-+]?[1-9]\d{{0,2}}(?:[{group}]\d{{3}})+(?:[{decimal}]\d*)?"
_BY_COMMAS = _THOUSANDS.format(group=",", decimal=".")
_BY_POINTS = _THOUSANDS.format(group=".", decimal=",")


class Layout(NamedTuple):
    separator: str  # " " stands for any run of spaces and tabs
    headings: list[str]  # as they are written; there may be none
    first_line: int  # below the header
    skipped: str = COMMENT  # a pattern for the start of lines that are no rows
    notes: tuple[str, ...] = ()  # on what had to be assumed


type LayoutFinder = Callable[[str, Sequence[Line]], Layout]


class Table(NamedTuple):
    source: str
    layout: Layout
    cells: pd.DataFrame  # by line number and column number
    skipped_lines: Sequence[Line] = ()  # empty ones too
    decimal: str | None = None  # the mark, if the first rows have shown it

    @classmethod
    def of(cls, frame: pd.DataFrame) -> Table:
        cells = frame.set_axis(range(frame.shape[1]), axis=1).reset_index(drop=True)
        return cls("The table", Layout("", list(map(str, frame)), 0), cells)

    def place(self, row: int) -> str:
        """For a message."""
        return f"{self.source}, {'line' if self.layout.separator else 'row'} {row}"

    def holds_numbers(self, column: int) -> bool:
        cells = self.cells[column]
        if cells.dtype.kind in "iuf":
            return bool(cells.notna().any())
        texts = (re.sub(_GROUPING, "", str(cell)) for cell in cells.dropna().head(1000))
        grouped = f"{_BY_COMMAS}|{_BY_POINTS}"
        return any(as_number(text) is not None or re.fullmatch(grouped, text) for text in texts)

    def numbers(self, columns: Sequence[int]) -> np.ndarray:
        """(column, row). A cell that is empty or says NA is NaN."""
        values, texts = np.empty((len(columns), len(self.cells))), {}
        for index, column in enumerate(columns):
            cells = self.cells[column].reset_index(drop=True)
            if cells.dtype.kind not in "iuf":  # a long column may be numbers in part
                is_number = (
                    cells.astype(object).map(lambda cell: isinstance(cell, Real)).astype(bool)
                )
                texts[index] = cells[~is_number].dropna().astype(str).str.strip()
                cells = cells.astype(object).where(is_number)
            values[index] = cells.to_numpy(float)
        if texts:
            has_fractions = (np.nan_to_num(values, posinf=0, neginf=0) % 1).any()
            by_commas = self.decimal == "," and self.layout.separator != ","
            found = self._parsed(pd.concat(texts), bool(has_fractions and not by_commas))
            values[*map(found.index.get_level_values, (0, 1))] = found
        if (is_infinite := np.isinf(values).any(axis=0)).any():
            raise InputError(
                f"{self.place(self.cells.index[is_infinite][0])}: a value is infinite."
            )
        return values

    def _parsed(self, texts: pd.Series, others_have_points: bool) -> pd.Series:
        """Cells that pandas left as text, by (column, row)."""
        if self.layout.separator == " ":
            self._refuse(texts[texts == ""], "cells are lacking. Write NaN for a missing value")
        texts = texts[~texts.str.lower().isin(MISSING)]
        plain = texts.str.replace("−", "-").str.replace(_GROUPING, "", regex=True)
        plain = self._with_decimal_points(plain, others_have_points)
        values = pd.to_numeric(plain, errors="coerce")
        self._refuse(texts[values.isna()], "{} is not a number")
        return values

    def _with_decimal_points(self, texts: pd.Series, others_have_points: bool) -> pd.Series:
        commas = texts[texts.str.fullmatch(r"[-+\d.,eE]*\d,\d[-+\d.,eE]*")]
        points = texts[texts.str.contains(r"\d\.\d")]
        if commas.empty and self.decimal != ",":
            return texts
        if commas.str.fullmatch(_BY_COMMAS).all() and self.decimal != ",":
            if commas.str.contains(r"\.|,.*,").any():
                return texts.str.replace(",", "")
            # Semicolons go with decimal commas, and a fixed number of decimals is common.
            if self.layout.separator != ";" or len(commas) < len(self.cells) * _columns_in(commas):
                self._refuse(commas, "the comma in {} may mark thousands or decimals. Use none")
        is_grouped = points.str.fullmatch(_BY_POINTS).all() and points.str.contains(",").any()
        if is_grouped and not others_have_points:
            return texts.str.replace(".", "").str.replace(",", ".")
        if len(points) or others_have_points:
            self._refuse(commas, "{} has a comma, but other numbers a decimal point")
            self._refuse(points, "{} has a point, but other numbers a decimal comma")
        return texts.str.replace(",", ".")

    def _refuse(self, texts: pd.Series, fault: str) -> None:
        if len(texts):
            (_, row), text = min(texts.items(), key=lambda cell: cell[0][1])
            place = self.place(self.cells.index[row])
            raise InputError(f"{place}: {fault.format(reprlib.repr(text))}.")


def _columns_in(texts: pd.Series) -> int:
    return texts.index.get_level_values(0).nunique()


def _without_skipped_lines(text: str, layout: Layout) -> tuple[str, list[Line]]:
    """The rows, and the other lines below the header."""
    *above, body = text.split("\n", layout.first_line - 1)
    if len(above) < layout.first_line - 1:
        return "", []
    patterns = [r'[ \t;|,"]*', rf"(?:{layout.skipped})[^\n]*"]
    if len(layout.headings) > 1:  # the header again, on a new page
        patterns += [re.escape(line) for line in above[-2:]]
    body, rows, skipped, number, start = f"\n{body}\n", [], [], layout.first_line - 1, 0
    for match in re.finditer(rf"\n({'|'.join(patterns)})(?=\n)", body):
        rows.append(body[start : match.start()])
        number += rows[-1].count("\n") + 1
        skipped.append(Line(number, match[1]))
        start = match.end()
    return "".join([*rows, body[start:]]), skipped


def _decimal_mark(rows: Sequence[list[str]]) -> str | None:
    cells = [cell for row in rows for cell in row]
    if any("," in cell and re.fullmatch(_BY_POINTS, cell) for cell in cells):
        return ","
    numbers = [cell for cell in cells if as_number(cell) is not None]
    if any("." in cell for cell in numbers):
        return None
    is_clear = any("," in cell and not re.fullmatch(_BY_COMMAS, cell) for cell in numbers)
    return "," if is_clear else None


def _with_pandas(
    source: str, layout: Layout, top: str, file: PathLike | io.BytesIO, **options: Any
) -> Table:
    """The `top` of the rows shows how many cells they have, and their decimal mark."""
    separator, is_spaced = layout.separator, layout.separator == " "
    lines = [line.text for line in opening(source, top)]
    rows = [split(line, separator) for line in lines]
    padded = [line.count(separator) + 1 for line in lines if not is_spaced]
    width, decimal = max([len(layout.headings), *map(len, rows), *padded]), _decimal_mark(rows)
    usual = {
        "sep": r"\s+" if is_spaced else separator,
        "names": range(width),
        "decimal": "," if decimal and separator != "," else ".",
        "na_values": [word for word in _SPELLINGS if word or not is_spaced],
    }
    with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
        cells = pd.read_csv(file, keep_default_na=False, skipinitialspace=True, **usual | options)
    return Table(source, layout, cells, (), decimal)


def _read_rows(source: str, text: str, layout: Layout, *, as_text: bool) -> Table:
    body, skipped = _without_skipped_lines(text, layout)
    if layout.separator == "\t" and not (layout.headings or "\t\t" in body or "\n\t" in body):
        layout = layout._replace(separator=" ")  # GMT's files mix tabs and spaces
    skipped_rows = [line.number - layout.first_line for line in skipped]

    def line_numbers(count: int) -> np.ndarray:
        is_row = np.ones(count + len(skipped), bool)
        is_row[[row for row in skipped_rows if row < len(is_row)]] = False
        return layout.first_line + np.flatnonzero(is_row)[:count]

    options: dict[str, Any] = {"dtype": str, "na_values": []} if as_text else {}
    if layout.separator == " " and not layout.headings:
        # A row may run on, as with a station's name.
        options["usecols"] = range(
            max(len(split(line.text, " ")) for line in opening(source, body))
        )
    try:
        table = _with_pandas(source, layout, body, io.BytesIO(body.encode()), **options)
    except pd.errors.ParserError as error:
        if not (found := re.search(r"line (\d+), saw (\d+)", str(error))):
            raise InputError(f"{source} has a quotation mark that is not closed.") from error
        line = line_numbers(int(found[1]) - 1)[-1]
        raise InputError(f"{source}, line {line}: {found[2]} cells are too many.") from error
    table.cells.index = pd.Index(line_numbers(len(table.cells)))
    return table._replace(skipped_lines=skipped)


def _read_in_place(path: PathLike, find_layout: LayoutFinder) -> Table | None:
    """A long file with nothing but rows below its header, which pandas reads on all cores."""
    try:
        if not (top := top_of_long_file(path)):
            return None
        layout = find_layout(str(path), opening(str(path), top))
        table = _with_pandas(
            str(path),
            layout,
            _without_skipped_lines(top, layout)[0],
            Path(path).absolute(),
            skiprows=layout.first_line - 1,
            skip_blank_lines=False,
            compression=None,
        )
    except ValueError:  # the slow way will read it, or name the cause
        return None
    # Any line that is no row shows in the first column.
    checked = table.cells.iloc[:, : 1 if layout.headings else None]
    if any(kind.kind not in "if" for kind in checked.dtypes) or checked[0].isna().any():
        return None
    table.cells.index += layout.first_line
    return table


def _read_sheet(path: PathLike, find_layout: LayoutFinder, *, as_text: bool) -> Table:
    layouts, refusals, sheets = {}, [], read_sheets(path)
    for source, text in sheets.items():
        try:
            layouts[source] = find_layout(source, opening(source, text))
        except InputError as refusal:
            refusals.append(refusal)
    if not layouts:
        raise refusals[0]
    layouts = {source: layout for source, layout in layouts.items() if layout.headings} or layouts
    if len(layouts) > 1:
        raise InputError(f"There are several tables: {'; '.join(layouts)}. Save one on its own.")
    ((source, layout),) = layouts.items()
    return _read_rows(source, sheets[source], layout, as_text=as_text)


def read_table(path: PathLike, find_layout: LayoutFinder, *, as_text: bool = False) -> Table:
    """`find_layout` gets the source's name and its `opening`. Of a workbook, one sheet must fit."""
    table = None if as_text else _read_in_place(path, find_layout)
    table = table or _read_sheet(path, find_layout, as_text=as_text)
    if not as_text and table.cells[0].dtype.kind not in "if":
        for line, name in table.cells[0].tail(len(_SUMMARIES)).items():
            if str(name).strip(" :").lower() in _SUMMARIES:
                raise InputError(f"{table.place(line)}: {name!r} sums up other rows. Remove it.")
    if count := len(table.layout.headings):
        beyond = table.cells.iloc[:, count:]
        beyond = beyond.notna() & (beyond != "")
        if beyond.size and (is_long := beyond.any(axis=1)).any():
            line = is_long.idxmax()
            cells = count + beyond.loc[line].sum()
            raise InputError(f"{table.place(line)}: {cells} cells under {count} headings.")
    return table
