"""Writing files without harming what is there.

Libraries write to memory, and Python to the disk: HDF5 crashes on a full one, and others may leave
a short file without a word.
"""

import io
import json
import os
import signal
import tempfile
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd

from grenander.models.errors import InputError
from grenander.workflow.io.paths import PathLike
from grenander.workflow.io.text import as_number

RESULT, REPORT, SUMMARY = "result.nc", "report.html", "summary.json"


def result_files(folder: PathLike, extras: Iterable[str] = ()) -> list[Path]:
    return [Path(folder) / name for name in (RESULT, REPORT, SUMMARY, *extras)]


def earlier_files(folder: PathLike) -> list[Path]:
    """Those that the summary in this folder lists as its own."""
    try:
        names = json.loads(Path(folder, SUMMARY).read_bytes())["files"]
        return [path for path in Path(folder).iterdir() if path.name in names and path.is_file()]
    except OSError, ValueError, KeyError, TypeError:
        return []


def _identities(paths: Iterable[Path]) -> set[tuple[int, int]]:
    """The same under any name or link."""
    return {(path.stat().st_dev, path.stat().st_ino) for path in paths if path.exists()}


def check_writable(paths: Sequence[Path], *, overwrite: bool, inputs: Iterable[Path] = ()) -> None:
    """Called before the work starts, so that a refusal costs nothing."""
    protected = _identities(inputs)
    for path in paths:
        if path.is_dir():
            raise InputError(f"{path} is a folder, where a file is to be written.")
        if _identities([path]) & protected:
            raise InputError(f"{path} is an input, and would be replaced. Choose another place.")
        if path.exists() and not overwrite:
            raise InputError(
                f"{path} exists. Choose another place, or ask to overwrite (--overwrite)."
            )
    for path in {path.parent: path for path in paths}.values():
        parent = next(folder for folder in path.absolute().parents if folder.exists())
        try:
            tempfile.TemporaryFile(dir=parent).close()  # permissions alone can mislead
        except OSError as error:
            raise InputError(
                f"Cannot write {path}: {parent} is not a writable folder ({error.strerror})."
            ) from error


@contextmanager
def interrupts_deferred() -> Iterator[None]:
    """Ctrl-C takes effect at the end. Within, a library's callback might swallow it."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    received = []
    handler = signal.signal(signal.SIGINT, lambda number, _: received.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if received:
            signal.raise_signal(signal.SIGINT)


@contextmanager
def written_together(
    paths: Sequence[Path],
    *,
    overwrite: bool,
    inputs: Sequence[Path] = (),
    stale: Iterable[Path] = (),
) -> Iterator[list[Path]]:
    """Scratch paths that take the place of `paths`, and of the `stale` files, once all are written.

    The `inputs` stay, whatever is asked.
    """
    check_writable(paths, overwrite=overwrite, inputs=inputs)
    scratch = [path.with_name(f".partial-{os.getpid()}-{path.name}") for path in paths]
    try:
        for path in paths:
            path.parent.mkdir(parents=True, exist_ok=True)
        yield scratch
        check_writable(paths, overwrite=overwrite)
        protected = _identities(inputs)
        with interrupts_deferred():
            for path in set(stale) - set(paths):
                if not _identities([path]) & protected:
                    path.unlink(missing_ok=True)
            for source, path in zip(scratch, paths, strict=True):
                source.replace(path)
    except OSError as error:
        error.filename = error.filename or str(paths[0].parent)  # a full disk names no file
        raise
    finally:
        for source in scratch:
            source.unlink(missing_ok=True)


def write_array(path: Path, values: np.ndarray) -> None:
    np.save(buffer := io.BytesIO(), values)
    path.write_bytes(buffer.getbuffer())


def append_to_stack(path: Path, values: np.ndarray, count: int) -> None:
    """The next of `count` arrays in one .npy file, which need not fit in memory."""
    with path.open("ab") as file:
        if not file.tell():
            layout = {"descr": values.dtype.str, "fortran_order": False}
            np.lib.format.write_array_header_1_0(file, layout | {"shape": (count, *values.shape)})
        file.write(values.tobytes())


def write_table(path: Path, table: pd.DataFrame) -> None:
    """CSV in which no spreadsheet will take a user's text for a formula."""

    def as_text(cell: object) -> object:
        formula = (
            isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) and as_number(cell) is None
        )
        return f"'{cell}" if formula else cell

    table.map(as_text).to_csv(path, index=False, float_format="%.9g")
