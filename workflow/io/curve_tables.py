"""Curves in a table: a row each, under a header that gives the places of the values."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd

from grenander.models.errors import InputError
from grenander.workflow.io.paths import PathLike
from grenander.workflow.io.tables import COMMENT, Layout, Table, read_table
from grenander.workflow.io.text import MISSING, SEPARATORS, Line, as_number, split

_AROUND_A_NUMBER = r"(\D*?)((?:(?<![^\W\d_])[-−])?\d+(?:[.,]\d+)?)(\D*)"


def _places(cells: Sequence[str]) -> dict[int, float]:
    """By column: numbers, or those of names such as `age_1`. Others, as of a name, are left out."""
    numbers = {index: as_number(cell) for index, cell in enumerate(cells)}
    places = {index: number for index, number in numbers.items() if number is not None}
    matches = [re.fullmatch(_AROUND_A_NUMBER, cell.lower()) for cell in cells]
    forms = Counter(match.group(1, 3) for match in matches if match)
    if not forms or max(forms.values()) <= len(places):
        return places
    ((usual, _),) = forms.most_common(1)
    return {
        index: as_number(match[2]) or 0.0
        for index, match in enumerate(matches)
        if match and match.group(1, 3) == usual
    }


def _layout(source: str, lines: Sequence[Line]) -> Layout:
    """The header is the first line that is mostly places."""
    for index, line in enumerate(lines[:50]):
        for separator in SEPARATORS + " ":
            cells = split(line.text.lstrip("# "), separator)
            if len(places := _places(cells)) <= max(2, len(cells) // 2):
                continue
            for column, cell in enumerate(cells):
                numeric = min(places) < column < max(places) or any(map(str.isdigit, cell))
                if numeric and column not in places:
                    raise InputError(f"{source}, line {line.number}: {cell!r} is not a number.")
            for above in lines[:index][-1:]:
                is_title = re.match(COMMENT, above.text)
                if not is_title and len(split(above.text, separator)) == len(cells):
                    raise InputError(
                        f"{source}, line {above.number}: these headings are not understood. Head"
                        " each column of values with its place, such as 1.5 or age_1.5."
                    )
            return Layout(separator, cells, line.number + 1)
    raise InputError(f"{source} needs a header of the values' places, and a row for each curve.")


def _require_only_curves(table: Table, values: np.ndarray) -> None:
    if (is_empty := np.isnan(values).all(axis=1)).any():
        line = table.cells.index[is_empty][0]
        raise InputError(f"{table.place(line)}: {table.cells[0][line]!r} is no curve. Remove it.")
    for column, cell in enumerate(table.layout.headings):
        if cell.lower() in (*MISSING, "inf", "infinity"):
            # An unnamed column of whole numbers is an index.
            numbers = (as_number(str(entry)) or 0 for entry in table.cells[column])
            if any(number % 1 for number in numbers):
                raise InputError(
                    f"{table.source}: column {column + 1} has values, but no place in the header."
                )


def read_curve_table(source: PathLike | pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """(curve, place) values, where an empty cell is NaN; and the places, which rise."""
    table = Table.of(source) if isinstance(source, pd.DataFrame) else read_table(source, _layout)
    places = _places(table.layout.headings)
    values, positions = table.numbers(list(places)).T, np.array(list(places.values()))
    if not isinstance(source, pd.DataFrame):
        _require_only_curves(table, values)
    if not ((np.diff(positions) > 0).all() or (np.diff(positions) < 0).all()):
        raise InputError(
            f"{table.source} needs a header of the values' places, such as ages, in order."
        )
    return values[:, positions.argsort()], np.sort(positions)
