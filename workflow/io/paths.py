"""From what a user names (a file, a folder, a pattern) to files."""

import glob
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import is_dataclass
from pathlib import Path

from grenander.models.errors import InputError

PathLike = str | os.PathLike

# By suffix. A label map is written in its form, so that of a JPEG or BMP file becomes a PNG file.
IMAGE_FORMS = {
    ".nii": "nifti",
    ".nii.gz": "nifti",
    ".tif": "tiff",
    ".tiff": "tiff",
    ".png": "png",
    ".jpg": "png",
    ".jpeg": "png",
    ".bmp": "png",
}


def suffix_of(path: PathLike) -> str:
    return ".nii.gz" if str(path).lower().endswith(".nii.gz") else Path(path).suffix.lower()


def stem_of(path: PathLike) -> str:
    name = Path(path).name
    return name[: len(name) - len(suffix_of(path))]


def existing_file(path: PathLike) -> Path:
    if Path(path).is_dir():
        raise InputError(f"{path} is a folder, not a file.")
    if not Path(path).is_file():
        raise InputError(f"{path} does not exist.")
    return Path(path)


def files_in(source: PathLike) -> list[Path]:
    """The file itself, a folder's images, or all that a pattern matches."""
    if Path(source).is_dir():
        found = [path for path in Path(source).iterdir() if suffix_of(path) in IMAGE_FORMS]
    elif Path(source).exists():
        return [Path(source)]
    else:
        found = list(map(Path, glob.glob(str(source))))
    return sorted(path for path in found if not path.name.startswith("."))


def files_named(argument: object) -> Iterator[Path]:
    """Those that a job may read, given this argument."""
    if isinstance(argument, PathLike):
        yield from (path.absolute() for path in files_in(argument))
        if Path(argument).is_dir():
            yield Path(argument, "result.nc").absolute()
    elif isinstance(encoding := getattr(argument, "encoding", None), dict):  # xarray's
        yield from files_named(encoding.get("source"))
    elif isinstance(argument, Mapping):
        yield from files_named(list(argument.values()))
    elif is_dataclass(argument):
        yield from files_named(vars(argument))
    elif isinstance(argument, list | tuple):
        for element in argument:
            if not isinstance(element, int | float):
                yield from files_named(element)


@contextmanager
def reading(path: PathLike, form: str) -> Iterator[None]:
    """Each library has exceptions of its own for a damaged file."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{path} cannot be read as {form}: {error.__cause__ or error}") from error


def distinct_stems(names: Sequence[str]) -> list[str]:
    """For output files. Those that repeat, from a folder a subject say, are numbered."""
    stems = list(map(stem_of, names))
    if len(set(stems)) < len(stems):
        return [f"{number}_{stem}" for number, stem in enumerate(stems)]
    return stems
