"""Scans wherever they are kept. Only their headers are read until their values are asked for."""

import math
from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from grenander.models.errors import InputError
from grenander.workflow.io import pairing
from grenander.workflow.io.arrays import read_array, real_numbers
from grenander.workflow.io.curve_tables import read_curve_table
from grenander.workflow.io.nifti import open_nifti, write_nifti
from grenander.workflow.io.output import write_array
from grenander.workflow.io.paths import (
    IMAGE_FORMS,
    PathLike,
    existing_file,
    files_in,
    reading,
    suffix_of,
)
from grenander.workflow.io.pictures import open_picture, write_png
from grenander.workflow.io.scan import MAX_SIDE, MIN_SIDE, Scan, unit_ratio
from grenander.workflow.io.text import WORKBOOKS
from grenander.workflow.io.tiff import open_tiff, write_tiff

MAX_VOXELS = 2**27  # 512³
_TABLES = (".csv", ".tsv", ".txt", *WORKBOOKS)
_KINDS = "NIfTI, TIFF, PNG, JPEG or BMP file"

type ScansLike = PathLike | Sequence[PathLike] | pd.DataFrame | ArrayLike


def open_file(path: Path, *, labels: bool = False) -> Scan:
    if (form := IMAGE_FORMS.get(suffix_of(existing_file(path)))) is None:
        raise InputError(f"{path} does not belong: it is no {_KINDS}.")
    if labels and suffix_of(path) in (".jpg", ".jpeg"):
        raise InputError(f"{path} is a JPEG file, which blurs labels and masks. Save it as PNG.")
    with reading(path, "an image"):
        if form == "nifti":
            scan = open_nifti(path)
        else:
            scan = (open_tiff if form == "tiff" else open_picture)(path, labels=labels)

    def read() -> np.ndarray:
        with reading(path, "an image"):
            return real_numbers(scan.read(), str(path))

    return scan._replace(read=read)


def write_scan(
    path: Path, values: np.ndarray, grid: Scan, target: Scan | None = None, *, signed: bool = True
) -> None:
    """In the form that the file's name asks for. See `write_nifti` for vectors."""
    if (form := IMAGE_FORMS.get(suffix_of(path))) == "nifti":
        write_nifti(path, values, grid, target, signed=signed)
    elif form == "tiff":
        write_tiff(path, values, grid)
    elif form == "png":
        write_png(path, values)
    else:
        write_array(path, values)


def _from_stack(
    stack: np.ndarray,
    channels: bool | None,
    positions: np.ndarray | None = None,
    file: Path | None = None,
) -> list[Scan]:
    if channels is None:
        channels = stack.ndim > 2 and stack.shape[-1] < MIN_SIDE
    if stack.ndim < 2 + channels or not len(stack):
        raise InputError(f"Expected a stack with the image index first, not shape {stack.shape}.")
    shape = stack.shape[1 : stack.ndim - channels]

    def read(index: int) -> np.ndarray:
        # A fresh map for each scan, or the pages of all of them would stay resident.
        whole = stack if file is None else np.load(file, mmap_mode="r")
        return np.moveaxis(np.array(whole[index]).reshape(*shape, -1), -1, 0)

    affine = np.eye(len(shape) + 1)
    return [
        Scan(f"image {index}", "array", shape, affine, partial(read, index), positions, stack)
        for index in range(len(stack))
    ]


def _files(source: PathLike) -> list[Path]:
    if not (found := files_in(source)):
        fault = f"holds no {_KINDS}" if Path(source).is_dir() else "does not exist"
        raise InputError(f"{source} {fault}.")
    return found


def left_out(source: ScansLike) -> list[str]:
    """The files in these folders that are no images, nor hidden, nor JSON sidecars."""
    listed = source if isinstance(source, list | tuple) else [source]
    folders = [Path(path) for path in listed if isinstance(path, PathLike) and Path(path).is_dir()]
    found = (path for folder in folders for path in sorted(folder.glob("[!.]*")) if path.is_file())
    return [str(path) for path in found if suffix_of(path) not in (*IMAGE_FORMS, ".json")]


def _open(source: ScansLike, name: str, channels: bool | None) -> list[Scan]:
    listed = [source] if isinstance(source, PathLike) else source
    if isinstance(source, pd.DataFrame):
        values, positions = read_curve_table(source)
        return _from_stack(values, False, positions)
    if not (
        isinstance(listed, list | tuple) and all(isinstance(path, PathLike) for path in listed)
    ):
        given = source.astype(float).filled(np.nan) if np.ma.isMA(source) else source
        return _from_stack(real_numbers(given, f"The {name}"), channels)
    paths = [path for path in listed for path in _files(path)]
    if len(paths) == 1 and suffix_of(paths[0]) in _TABLES:
        values, positions = read_curve_table(paths[0])
        return _from_stack(values, False, positions)
    if len(paths) == 1 and suffix_of(paths[0]) in (".npy", ".npz"):
        stack = read_array(paths[0], name, mapped=True)
        real_numbers(stack, f"The {name}")
        return _from_stack(stack, channels, file=paths[0] if isinstance(stack, np.memmap) else None)
    return [open_file(path, labels=name != "images") for path in paths]


def in_one_unit(scans: Sequence[Scan], unit: str = "") -> list[Scan]:
    """Calibrated scans in this unit, or else in their usual one."""
    units = Counter(scan.unit for scan in scans if scan.unit)
    unit, converted = unit or max(units, key=units.__getitem__, default=""), []
    for scan in scans:
        if (ratio := unit_ratio(scan.unit or unit, unit)) is None:
            raise InputError(f"{scan.name} is measured in {scan.unit}, and the others in {unit}.")
        scaling = np.diag([ratio] * len(scan.shape) + [1])
        converted.append(scan._replace(affine=scaling @ scan.affine, unit=scan.unit and unit))
    return converted


def open_scans(source: ScansLike, name: str = "images", channels: bool | None = None) -> list[Scan]:
    """From folders, patterns or files of images; a stack; or a table of curves.

    `name` is what they are, and picks the array in a .npz file that holds several.
    """
    if not (scans := _open(source, name, channels)):
        raise InputError(f"There are no {name}.")
    return in_one_unit(scans)


def require_sizes(scans: Sequence[Scan]) -> None:
    for scan in scans:
        sides_fit = (
            1 <= len(scan.shape) <= 3 and MIN_SIDE <= min(scan.shape) <= max(scan.shape) <= MAX_SIDE
        )
        if not sides_fit or math.prod(scan.shape) > MAX_VOXELS:
            raise InputError(
                f"{scan.name} has shape {scan.shape}; the limits are three axes, {MIN_SIDE} to"
                f" {MAX_SIDE} voxels a side, and {MAX_VOXELS:,} in all."
            )


def file_names(scans: Sequence[Scan]) -> list[str]:
    """None for a stack."""
    return [scan.name for scan in scans if scan.form != "array"]


def _is_listed(source: ScansLike) -> bool:
    """File by file, and not by a folder or a pattern."""
    parts = source if isinstance(source, list | tuple) else [source]
    return all(isinstance(path, PathLike) and Path(path).is_file() for path in parts)


def _paired(source: ScansLike, found: list[Scan], scans: Sequence[Scan], name: str) -> list[Scan]:
    ours, theirs = file_names(scans), file_names(found)
    if ours and theirs:
        indices = pairing.by_subject(ours, theirs, name, listed=_is_listed(source))
        return [found[index] for index in indices]
    if len(found) != len(scans):
        raise InputError(f"There are {len(found)} {name} for {len(scans)} images.")
    pairing.require_one_order(ours or theirs, name if ours else "images")
    return found


def companions(
    source: ScansLike,
    name: str,
    scans: Sequence[Scan],
    *,
    shared: bool = False,
    grid: Scan | None = None,
) -> list[Scan]:
    """Masks or label maps, one for each scan, on its grid or on this `grid`.

    A `shared` one may serve them all, unless it is named for one of them.
    """
    found, grids = open_scans(source, name, False), [grid] * len(scans) if grid else scans
    if len(found[0].shape) == len(grids[0].shape) - 1 and found[0].form == "array":
        found = open_scans(np.expand_dims(found[0].stack, 0), name, False)  # a single map
    require_sizes(found)
    is_for_all = shared and len(found) == 1
    if is_for_all and not _is_listed(source):  # the others' files may be missing from the folder
        is_for_all = not pairing.names_a_subject(found[0].name, file_names(scans))
    found = found * len(scans) if is_for_all else _paired(source, found, scans, name)
    placed = []
    for companion, own in zip(found, grids, strict=True):
        if companion.form == own.form == "nifti" and len(companion.shape) == len(own.shape):
            reach = np.ptp(own.bounds(), axis=0) / 4
            fits = (np.abs(companion.bounds() - own.bounds()) <= reach).all()
        else:
            fits = companion.shape == own.shape
            companion = companion._replace(affine=own.affine, positions=own.positions)
        if not fits:
            raise InputError(
                f"Among the {name}, {companion.name} is not on the grid of {own.name}."
            )
        placed.append(companion)
    return placed
