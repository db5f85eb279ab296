"""Class labels, one for each image."""

import re
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from grenander.models.errors import InputError
from grenander.workflow import tables
from grenander.workflow.files import PathLike, read_array

_HEADINGS = ("label", "labels", "class")


def _whole_numbers(texts: list[str]) -> list[int] | None:
    """`7`, `7.0` and `7e+00` are one class; `007` is a name."""
    values = [tables.as_number(text) for text in texts]
    whole = [
        int(value)
        for value in values
        if value is not None and value.is_integer() and abs(value) < 2**53
    ]
    return (
        whole
        if len(whole) == len(texts) and not any(re.match(r"0\d", text) for text in texts)
        else None
    )


def _labels_in_text(path: PathLike, count: int | None) -> list[str]:
    lines = tables.read_lines(path)
    # With a line for every image there is no header, even if a class is called "class".
    table = tables.rows_under_header(path, lines, _HEADINGS) if len(lines) != count else None
    if table:
        headings, rows = table
        index = tables.column(path, headings, _HEADINGS)
        for row in rows:
            if not row.cells[index]:
                raise InputError(f"{path}, line {row.line}: the label is empty.")
        return [row.cells[index] for row in rows]
    texts = [line.strip(tables.SEPARATORS + ' "') for _, line in lines]
    if len(set(texts)) == len(texts) > 1 and all(
        set(text) & set(tables.SEPARATORS) for text in texts
    ):
        raise InputError(f"{path} has several columns: head the right one with the word label.")
    if count and len(texts) > count:
        title, rest = texts[:-count], texts[-count:]
        if _whole_numbers(rest) and all(tables.as_number(text) is None for text in title):
            return rest
    return texts


def read_labels(source: PathLike | ArrayLike, count: int | None = None) -> np.ndarray:
    """From an array, a NumPy file, a line for each image, or a table's column `label`.

    `count` is the number of images, if known. Labels come back as whole numbers or as text.
    """
    origin = f"{source} has" if isinstance(source, PathLike) else "There are"
    if not isinstance(source, PathLike):
        labels = np.asarray(source)
    elif Path(source).suffix.lower() in (".npy", ".npz"):
        labels = read_array(source, "labels")
    else:
        texts = _labels_in_text(source, count)
        spellings = {text.casefold(): text for text in texts if len(text) > 1}
        if odd := [text for text in texts if spellings.get(text.casefold(), text) != text]:
            raise InputError(
                f"{source} has both {odd[0]!r} and {spellings[odd[0].casefold()]!r}. Spell one"
                " class one way, or give two classes names that differ by more than case."
            )
        labels = np.array(_whole_numbers(texts) or texts)
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    if labels.ndim != 1:
        raise InputError(f"{origin} labels of shape {labels.shape}; expected one for each image.")
    if count is not None and len(labels) != count:
        raise InputError(
            f"{origin} {len(labels)} labels for {count} images. A header must read: label."
        )
    if any(label is None or label != label for label in labels.tolist()):
        raise InputError(f"{origin} missing labels.")
    if labels.dtype.kind in "iu" or (labels.dtype.kind == "f" and (labels % 1 == 0).all()):
        return labels.astype(np.int64)
    return labels.astype(str)
