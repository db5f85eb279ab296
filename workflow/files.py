"""Opening users' files, and writing ours without harming what is there."""

import math
import os
import tempfile
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np

from grenander.models.errors import InputError

PathLike = str | os.PathLike

MAX_ARRAY_VALUES = 2**28


def missing_codec(error: Exception) -> str:
    """Advice, if a TIFF file failed for want of the optional codecs."""
    return " Run: pip install imagecodecs" * ("imagecodecs" in str(error))


def existing_file(path: PathLike) -> Path:
    if not Path(path).is_file():
        raise InputError(
            f"{path} is a folder, not a file." if Path(path).is_dir() else f"{path} does not exist."
        )
    return Path(path)


def _read_npy(stream: IO[bytes], path: Path) -> np.ndarray:
    """Reads the header first, so that an oversized array is refused before it is allocated."""
    read_header = np.lib.format.read_array_header_2_0
    if np.lib.format.read_magic(stream) == (1, 0):
        read_header = np.lib.format.read_array_header_1_0
    if math.prod(shape := read_header(stream)[0]) > MAX_ARRAY_VALUES:
        raise InputError(f"{path} has shape {shape}; the limit is {MAX_ARRAY_VALUES:,} values.")
    stream.seek(0)
    return np.lib.format.read_array(stream, allow_pickle=False)


def array_names(path: Path) -> list[str]:
    try:
        with zipfile.ZipFile(path) as archive:
            return [member.removesuffix(".npy") for member in archive.namelist()]
    except zipfile.BadZipFile as error:
        raise InputError(f"{path} cannot be read as a NumPy array: {error}") from error


def read_array(path: PathLike, name: str | None = None, *, mapped: bool = False) -> np.ndarray:
    """The array in a .npy file; or in a .npz file the only one, or else the one called `name`.

    A `mapped` .npy file stays on disk, and may have any size.
    """
    path = existing_file(path)
    if path.suffix.lower() not in (".npy", ".npz"):
        raise InputError(f"{path} is not a NumPy file (.npy or .npz).")
    try:
        if path.suffix.lower() == ".npy" and mapped:
            return np.lib.format.open_memmap(path, "r")
        if path.suffix.lower() == ".npy":
            with path.open("rb") as file:
                return _read_npy(file, path)
        with zipfile.ZipFile(path) as archive:
            names = array_names(path)
            if len(names) != 1 and name not in names:
                wanted = f"none is called {name!r}" if name else "name the one to use"
                raise InputError(f"{path} holds the arrays {', '.join(names)}; {wanted}.")
            with archive.open(f"{names[0] if len(names) == 1 else name}.npy") as member:
                return _read_npy(member, path)
    except InputError:
        raise
    except (ValueError, EOFError, KeyError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} cannot be read as a NumPy array: {error}") from error


def real_numbers(values: object, what: str) -> np.ndarray:
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise InputError(f"{what} must have one shape throughout.") from error
    if array.dtype.kind not in "biuf":
        raise InputError(f"{what} must hold real numbers, not {array.dtype}.")
    return array


def finite_numbers(values: object, what: str) -> np.ndarray:
    array = real_numbers(values, what)
    if count := array.size - np.isfinite(array).sum():
        raise InputError(f"{what} must be complete: {count} values are missing or infinite.")
    return array


def result_files(folder: PathLike, extras: Iterable[str] = ()) -> list[Path]:
    return [Path(folder) / name for name in ("result.nc", "report.html", "summary.json", *extras)]


def check_writable(paths: Iterable[Path], *, overwrite: bool) -> None:
    """Called before the work starts, so that a refusal costs nothing."""
    for path in paths:
        if path.is_dir():
            raise InputError(f"{path} is a folder, where a file is to be written.")
        if path.exists() and not overwrite:
            raise InputError(
                f"{path} exists. Choose another place, or ask to overwrite (--overwrite)."
            )
        parent = next(folder for folder in path.absolute().parents if folder.exists())
        try:
            tempfile.TemporaryFile(dir=parent).close()  # permissions alone can mislead
        except OSError as error:
            raise InputError(f"Cannot write {path}: {parent} is not a writable folder.") from error


@contextmanager
def written_together(paths: list[Path], *, overwrite: bool) -> Iterator[list[Path]]:
    """Scratch paths that take the place of `paths` once all of them are written."""
    check_writable(paths, overwrite=overwrite)
    scratch = [path.with_name(f".partial-{os.getpid()}-{path.name}") for path in paths]
    try:
        for path in paths:
            path.parent.mkdir(parents=True, exist_ok=True)
        yield scratch
        check_writable(paths, overwrite=overwrite)
        for source, path in zip(scratch, paths, strict=True):
            source.replace(path)
    finally:
        for source in scratch:
            source.unlink(missing_ok=True)
