"""Class labels, one for each image."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from grenander.models.errors import InputError
from grenander.workflow.io import pairing
from grenander.workflow.io.arrays import read_array
from grenander.workflow.io.headings import heading
from grenander.workflow.io.paths import IMAGE_FORMS, PathLike, stem_of, suffix_of
from grenander.workflow.io.tables import Layout, Table, read_table
from grenander.workflow.io.text import MISSING, SEPARATORS, Line, as_number, split, unpadded

_HEADINGS = ("label", "labels", "class")
_FILE_HEADINGS = r"(file|image|scan)[ _]?(name|path)?|path|(subject|participant)([ _]?id)?"
_WHOLE_LINES = "\x1f"  # as a separator
_NO_COMMENTS = "(?!)"


def _whole_numbers(texts: Sequence[str]) -> list[int] | None:
    """`7`, `7.0` and `7e+00` are one class; `007` is a name."""
    whole = []
    for text in texts:
        value = as_number(text)
        if value is None or value % 1 or abs(value) >= 2**53 or re.match(r"0\d", text):
            return None
        whole.append(int(value))
    return whole


def _layout(source: str, lines: Sequence[Line]) -> Layout:
    for index, line in enumerate(lines[:50]):
        for separator in SEPARATORS:
            cells = split(line.text.lstrip("# "), separator)
            if not set(map(heading, cells)) & set(_HEADINGS):
                continue
            if len(cells) > 1:
                return Layout(separator, cells, line.number + 1, _NO_COMMENTS)
            # A lone word that comes again is a class of that name.
            if line.text not in [other.text for other in lines[index + 1 :]]:
                return Layout(_WHOLE_LINES, cells, line.number + 1, _NO_COMMENTS)
            return Layout(_WHOLE_LINES, [], 1, _NO_COMMENTS)
    texts = [unpadded(line.text) for line in lines]
    if len(set(texts)) == len(texts) > 1 and all(set(text) & set(SEPARATORS) for text in texts):
        raise InputError(f"{source} has several columns: head the right one with the word label.")
    return Layout(_WHOLE_LINES, [], 1, _NO_COMMENTS)


def _label_cells(table: Table, count: int | None) -> pd.Series:
    """By line number."""
    headings = list(map(heading, table.layout.headings))
    columns = [index for index, name in enumerate(headings) if name in _HEADINGS] or [0]
    if len(columns) > 1:
        raise InputError(f"{table.source} has more than one column for the label.")
    texts = table.cells[columns[0]].fillna("").str.strip(SEPARATORS + " ")
    if not headings and count and len(texts) > count:
        title, rest = texts.iloc[:-count], texts.iloc[-count:]
        if _whole_numbers(rest) and all(as_number(text) is None for text in title):
            return rest
    return texts


def _file_column(table: Table, files: Sequence[str]) -> pd.Series | None:
    """One that is headed as such, or else one that holds the files' names."""
    stems = {stem_of(name).casefold() for name in files}
    for column, name in enumerate(map(heading, table.layout.headings)):
        cells = table.cells[column].fillna("").str.strip().str.replace("\\", "/")
        names_files = all(suffix_of(cell) in IMAGE_FORMS for cell in cells)
        if name not in _HEADINGS and (
            re.fullmatch(_FILE_HEADINGS, name) or names_files or stems <= set(cells.str.casefold())
        ):
            return cells
    return None


def _labels_in_table(path: PathLike, count: int | None, files: Sequence[str]) -> np.ndarray:
    table = read_table(path, _layout, as_text=True)
    texts = _label_cells(table, count)
    if files and (names := _file_column(table, files)) is not None:
        texts = texts.iloc[pairing.by_subject(files, list(names), "table's rows")]
    elif files:
        pairing.require_one_order(files, "labels")
    is_missing = texts.str.lower().isin(MISSING)
    if not _whole_numbers(texts[~is_missing]):
        is_missing &= texts.str.lower() != "none"  # a treatment, say
    if is_missing.any():
        line = is_missing.idxmax()
        raise InputError(f"{table.place(line)}: the label is missing ({texts[line]!r}).")
    spellings = {text.casefold(): text for text in texts if len(text) > 1}
    if odd := [text for text in texts if spellings.get(text.casefold(), text) != text]:
        raise InputError(
            f"{path} has both {odd[0]!r} and {spellings[odd[0].casefold()]!r}. Spell one"
            " class one way, or give two classes names that differ by more than case."
        )
    return np.array(_whole_numbers(texts) or list(texts))


def read_labels(
    source: PathLike | ArrayLike, count: int | None = None, files: Sequence[str] = ()
) -> np.ndarray:
    """From an array, a NumPy file, a line for each image, or a table's column `label`.

    `count` is the number of images, if known. If they are `files`, a table's column `file` says
    which row is whose. Labels come back as whole numbers or as text.
    """
    origin = f"{source} has" if isinstance(source, PathLike) else "There are"
    if isinstance(source, PathLike) and suffix_of(source) not in (".npy", ".npz"):
        labels = _labels_in_table(source, count, files)
    else:
        labels = (
            read_array(source, "labels") if isinstance(source, PathLike) else np.asarray(source)
        )
        pairing.require_one_order(files, "labels")
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    if labels.ndim != 1:
        raise InputError(f"{origin} labels of shape {labels.shape}; expected one for each image.")
    if count is not None and len(labels) != count:
        cause = "A label is missing" if len(labels) < count else "A header must read: label"
        raise InputError(f"{origin} {len(labels)} labels for {count} images. {cause}.")
    if any(label is None or label != label for label in labels.tolist()):
        raise InputError(f"{origin} missing labels.")
    if labels.dtype.kind in "iu" or (labels.dtype.kind == "f" and (labels % 1 == 0).all()):
        return labels.astype(np.int64)
    return labels.astype(str)
