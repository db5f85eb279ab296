"""NumPy's files, and checks on arrays of numbers."""

import math
import zipfile
from pathlib import Path
from typing import IO

import numpy as np
from numpy.typing import ArrayLike

from grenander.models.errors import InputError
from grenander.workflow.io.paths import PathLike, existing_file

MAX_ARRAY_VALUES = 2**28

ImagesLike = PathLike | ArrayLike


def require_size(source: object, shape: tuple[int, ...]) -> None:
    if math.prod(shape) > MAX_ARRAY_VALUES:
        raise InputError(f"{source} has shape {shape}; the limit is {MAX_ARRAY_VALUES:,} values.")


def _read_npy(stream: IO[bytes], path: Path) -> np.ndarray:
    """Reads the header first, so that an oversized array is refused before it is allocated."""
    read_header = np.lib.format.read_array_header_2_0
    if np.lib.format.read_magic(stream) == (1, 0):
        read_header = np.lib.format.read_array_header_1_0
    require_size(path, read_header(stream)[0])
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


def read_images(source: ImagesLike) -> np.ndarray:
    """A stack, the image index first, from an array, a .npy file, or `images` in a .npz file."""
    if isinstance(source, np.memmap):
        require_size("The stack", source.shape)
    stack = read_array(source, "images") if isinstance(source, PathLike) else source
    return finite_numbers(stack, "The images")
