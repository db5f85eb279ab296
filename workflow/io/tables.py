"""Tables as people save them. Each reader finds its header, and pandas reads what lies below."""

import io
import re
import reprlib
import warnings
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from grenander.models.errors import InputError
from grenander.workflow.io.paths import PathLike
from grenander.workflow.io.text import MISSING, Line, as_number, opening, read_sheets, split

COMMENT = r'[ \t"]*(?:%|#(?!N/A|[A-Z/0]+[!?]))'  # but not a spreadsheet's #VALUE!
SEGMENT = r'[ \t"]*>'  # GMT's
_SPELLINGS = [spelled for word in MISSING for spelled in (word, word.upper())] + ["NaN", "None"]
_THOUSANDS = r"[-+]?[1-9]\d{{0,2}}(?:[{group}]\d{{3}})+(?:[{decimal}]\d*)?"
_BY_COMMAS = _THOUSANDS.format(group=",", decimal=".")
_BY_POINTS = _THOUSANDS.format(group=".", decimal=",")


class Layout(NamedTuple):
    separator: str  # " " stands for any run of spaces and tabs
    headings: list[str]  # as they are written; there may be none
    first_line: int  # below the header
    skipped: str = COMMENT  # a pattern for the start of lines that are no rows
    notes: tuple[str, ...] = ()  # on what had to be assumed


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
        texts = map(str, cells.dropna().head(1000))
        return any(as_number(text) is not None or re.fullmatch(_BY_COMMAS, text) for text in texts)

    def numbers(self, columns: Sequence[int]) -> np.ndarray:
        """(column, row). A cell that is empty or says NA is NaN."""
        values, texts = np.full((len(columns), len(self.cells)), np.nan), {}
        for index, column in enumerate(columns):
            cells = self.cells[column].reset_index(drop=True)
            if cells.dtype.kind not in "iuf":
                is_number = cells.astype(object).map(type).isin([int, float])
                texts[index] = cells[~is_number].dropna().astype(str).str.strip()
                cells = cells.astype(object).where(is_number)
            values[index] = cells.to_numpy(float, na_value=np.nan)
        if texts:
            found = self._parsed(pd.concat(texts), np.nan_to_num(values, posinf=0, neginf=0) % 1)
            values[*map(found.index.get_level_values, (0, 1))] = found
        if (is_infinite := np.isinf(values).any(axis=0)).any():
            raise InputError(
                f"{self.place(self.cells.index[is_infinite][0])}: a value is infinite."
            )
        return values

    def _parsed(self, texts: pd.Series, other_fractions: np.ndarray) -> pd.Series:
        """Cells that pandas left as text, by (column, row)."""
        if self.layout.separator == " ":
            self._refuse(texts[texts == ""], "cells are lacking. Write NaN for a missing value")
        texts = texts[~texts.str.lower().isin(MISSING)]
        plain = self._with_decimal_points(texts.str.replace("−", "-"), other_fractions.any())
        values = pd.to_numeric(plain, errors="coerce")
        self._refuse(texts[values.isna()], "{} is not a number")
        return values

    def _with_decimal_points(self, texts: pd.Series, others_have_fractions: bool) -> pd.Series:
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
        if points.str.fullmatch(_BY_POINTS).all() and points.str.contains(",").any():
            return texts.str.replace(".", "").str.replace(",", ".")
        if len(points) or (others_have_fractions and self.decimal != ","):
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


def _without_skipped_lines(text: str, layout: Layout) -> tuple[bytes, list[Line]]:
    """The rows, and the other lines below the header."""
    *above, body = text.split("\n", layout.first_line - 1)
    if len(above) < layout.first_line - 1:
        return b"", []
    patterns = [r'[ \t;|,"]*', rf"(?:{layout.skipped})[^\n]*"]
    if len(layout.headings) > 1:  # the header again, on a new page
        patterns += [re.escape(line) for line in above[-2:]]
    body, rows, skipped, number, start = f"\n{body}\n", [], [], layout.first_line - 1, 0
    for match in re.finditer(rf"\n({'|'.join(patterns)})(?=\n)", body):
        rows.append(body[start : match.start()])
        number += rows[-1].count("\n") + 1
        skipped.append(Line(number, match[1]))
        start = match.end()
    return "".join([*rows, body[start:]]).encode(), skipped


def _decimal_mark(rows: Sequence[list[str]]) -> str | None:
    numbers = [cell for row in rows for cell in row if as_number(cell) is not None]
    if any("." in cell for cell in numbers):
        return None
    is_clear = any("," in cell and not re.fullmatch(_BY_COMMAS, cell) for cell in numbers)
    return "," if is_clear else None


def _read_rows(source: str, text: str, layout: Layout, *, as_text: bool) -> Table:
    body, skipped = _without_skipped_lines(text, layout)
    if layout.separator == "\t" and not (layout.headings or b"\t\t" in body or b"\n\t" in body):
        layout = layout._replace(separator=" ")  # GMT's files mix tabs and spaces
    separator, is_spaced = layout.separator, layout.separator == " "
    first = [line.text for line in opening(source, body[: 2**20 + 4].decode(errors="ignore"))]
    rows = [split(line, separator) for line in first]
    padded = [line.count(separator) + 1 for line in first if not is_spaced]
    width, decimal = max([len(layout.headings), *map(len, rows), *padded]), _decimal_mark(rows)
    skipped_rows = [line.number - layout.first_line for line in skipped]

    def line_numbers(count: int) -> np.ndarray:
        is_row = np.ones(max([count + len(skipped), *skipped_rows]) + 1, bool)
        is_row[skipped_rows] = False
        return layout.first_line + np.flatnonzero(is_row)[:count]

    try:
        with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
            cells = pd.read_csv(
                io.BytesIO(body),
                sep=r"\s+" if is_spaced else separator,
                names=range(width),
                usecols=range(width) if is_spaced and not layout.headings else None,
                decimal="," if decimal and separator != "," else ".",
                dtype=str if as_text else None,
                na_values=[] if as_text else [one for one in _SPELLINGS if one or not is_spaced],
                keep_default_na=False,
                skipinitialspace=True,
            )
    except pd.errors.ParserError as error:
        if not (found := re.search(r"line (\d+), saw (\d+)", str(error))):
            raise InputError(f"{source} has a quotation mark that is not closed.") from error
        line = line_numbers(int(found[1]) - 1)[-1]
        raise InputError(f"{source}, line {line}: {found[2]} cells are too many.") from error
    cells.index = pd.Index(line_numbers(len(cells)))
    if count := len(layout.headings):
        beyond = cells.iloc[:, count:]
        if (is_long := (beyond.notna() & (beyond != "")).any(axis=1)).any():
            line = is_long.idxmax()
            found_cells = count + int((beyond.loc[line].fillna("") != "").sum())
            raise InputError(f"{source}, line {line}: {found_cells} cells under {count} headings.")
    return Table(source, layout, cells, skipped, decimal)


def read_table(
    path: PathLike, find_layout: Callable[[str, list[Line]], Layout], *, as_text: bool = False
) -> Table:
    """`find_layout` gets the source's name and its `opening`. Of a workbook, one sheet must fit."""
    layouts, refusals, sheets = {}, [], read_sheets(path)
    for source, text in sheets.items():
        try:
            layouts[source] = find_layout(source, opening(source, text))
        except InputError as refusal:
            refusals.append(refusal)
    if not layouts:
        raise refusals[0]
    layouts = {source: one for source, one in layouts.items() if one.headings} or layouts
    if len(layouts) > 1:
        raise InputError(f"There are several tables: {'; '.join(layouts)}. Save one on its own.")
    ((source, layout),) = layouts.items()
    return _read_rows(source, sheets[source], layout, as_text=as_text)
