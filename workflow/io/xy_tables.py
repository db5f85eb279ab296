"""Where the header and the rows are, in a table of x and y: that of points, or of curves."""

import re
from collections.abc import Sequence
from itertools import filterfalse

from grenander.models.errors import InputError
from grenander.workflow.io.headings import UNIT_IN_BRACKETS, is_axis
from grenander.workflow.io.tables import COMMENT, SEGMENT, Layout
from grenander.workflow.io.text import MISSING, SEPARATORS, Line, as_number, split

_LABEL = r"^[\w ]*[:=]"  # as in "columns: lon lat"
_NUMBERED = r'[ \t"]*#\d'  # a comment, or else the row of station #1
_SURELY_ROWS = 3  # lines of numbers: fewer may be settings above a header


def _separator_of_numbers(line: Line) -> str | None:
    """If it begins with two."""
    for separator in "\t;| ,":
        cells = split(line.text, separator)
        if len(cells) > 1 and None not in map(as_number, cells[:2]):
            return separator
    return None


def _has_numbers(line: Line) -> bool:
    words = re.split(r'[\s;|,"]+', line.text)
    return sum(as_number(word) is not None for word in words) > 1


def _as_header(line: Line) -> tuple[str, list[str]] | None:
    """Its separator and its headings, if they name both axes."""
    whole = line.text.lstrip("#% ")
    for text in (re.sub(_LABEL, "", whole), whole):
        for separator in SEPARATORS + " ":
            bare = re.sub(UNIT_IN_BRACKETS, "", text) if separator == " " else text
            cells = split(bare, separator)
            if all(any(is_axis(cell, axis) for cell in cells) for axis in "xy"):
                return separator, cells
    return None


def _is_comment(line: Line) -> bool:
    return bool(re.match(COMMENT, line.text))


def _header_line(lines: Sequence[Line]) -> Line | None:
    """The last one before the rows. A comment serves if there is no other."""
    found, rows_above = None, 0
    for line in filterfalse(_is_comment, lines):
        if _has_numbers(line) and (found or rows_above >= _SURELY_ROWS):
            break
        if _separator_of_numbers(line):
            rows_above += 1
        elif rows_above < _SURELY_ROWS and _as_header(line):
            found = line
    if found:
        return found
    for line in lines:
        if _is_comment(line):
            found = line if _as_header(line) else found
        elif _has_numbers(line):
            break
    return found


def _is_units(cells: Sequence[str]) -> bool:
    """Instruments write them under the header."""
    words = [cell for cell in cells if cell.lower() not in MISSING]
    return len(words) > 1 and all(re.fullmatch(r"[^\d#]+[23]?[\])]?", cell) for cell in words)


def _without_header(source: str, lines: Sequence[Line]) -> Layout:
    """From the first line that begins with numbers. What stands above it is a title."""
    for index, line in enumerate(lines):
        if _is_comment(line) or not (separator := _separator_of_numbers(line)):
            continue
        layout, width = Layout(separator, [], line.number), len(split(line.text, separator))
        for above in lines[:index][-2:]:
            text = re.sub(UNIT_IN_BRACKETS, "", above.text.lstrip("#% "))
            if len(split(text, separator)) != width:
                continue
            if not _is_comment(above):
                raise InputError(
                    f"{source}, line {above.number}: these headings are not understood. Call the"
                    " columns x and y, or lon and lat. Put # before a title."
                )
            note = f"Line {above.number} names no x and y, so they are the first two columns."
            layout = layout._replace(notes=(note,))
        return layout
    raise InputError(f"{source} needs a header with the columns x and y, or to begin with those.")


def _under_header(source: str, header: Line, lines: Sequence[Line]) -> Layout:
    own_separator, headings = _as_header(header) or ("", [])
    below = [line for line in lines if line.number > header.number]
    rows = [line for line in below if not _is_comment(line)]
    layout = Layout(own_separator, headings, header.number + 1)
    if rows and _is_units(split(rows[0].text, own_separator)):
        layout = layout._replace(first_line=rows.pop(0).number + 1)
    first_cells = [split(row.text, own_separator)[0] for row in rows]
    if not any(as_number(cell) is not None for cell in first_cells) and not any(
        is_axis(headings[0], axis) for axis in "xy"
    ):
        layout = layout._replace(skipped=f"(?!{_NUMBERED}){COMMENT}")
    if rows and (_is_comment(header) or own_separator not in rows[0].text):
        layout = layout._replace(separator=_separator_of_numbers(rows[0]) or own_separator)
    if layout.separator == own_separator != " " or not rows:
        return layout

    # Words that are only set apart by spaces may be prose, or several may name one column.
    width = max(len(split(row.text, layout.separator)) for row in rows)
    if width == len(headings) or (width > len(headings) and not _is_comment(header)):
        return layout
    mismatch = f"has {len(headings)} words above {width} columns"
    x, y = ([is_axis(cell, axis) for cell in headings].index(True) for axis in "xy")
    if {x, y} == {0, 1}:
        headings = headings[:2]
    elif _is_comment(header) and x < y:
        headings = [headings[x], headings[y]]
    else:
        raise InputError(f"{source}, line {header.number}, {mismatch}. Give each one heading.")
    note = f"Line {header.number} {mismatch}. The first two were read as {' and '.join(headings)}."
    numbers = map(str, range(3, width + 1))
    return layout._replace(headings=[*headings, *numbers], notes=(note,))


def points_layout(source: str, lines: Sequence[Line]) -> Layout:
    header = _header_line(lines)
    return _under_header(source, header, lines) if header else _without_header(source, lines)


def curves_layout(source: str, lines: Sequence[Line]) -> Layout:
    """GMT's lines that begin a segment are skipped too."""
    starts = [line.number for line in lines if re.match(SEGMENT, line.text)]
    layout = points_layout(source, [line for line in lines if line.number not in starts])
    if starts and not layout.headings:
        layout = layout._replace(first_line=min(layout.first_line, starts[0]))
    return layout._replace(skipped=f"{layout.skipped}|{SEGMENT}")
