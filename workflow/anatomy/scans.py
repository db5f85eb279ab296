"""Scans wherever they are kept. Only their headers are read until their values are asked for."""

import glob
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from grenander.models.errors import InputError
from grenander.workflow.anatomy.curves import read_curve_table
from grenander.workflow.atlas.images import MAX_SIDE, MIN_SIDE
from grenander.workflow.files import (
    PathLike,
    existing_file,
    missing_codec,
    read_array,
    real_numbers,
)

MAX_VOXELS = 2**24
FORMS = {".nii": "nifti", ".nii.gz": "nifti", ".png": "png", ".tif": "tiff", ".tiff": "tiff"}
_TABLES = (".csv", ".tsv", ".txt")
_MILLIMETRES = {"meter": 1e3, "micron": 1e-3}

type ScansLike = PathLike | Sequence[PathLike] | pd.DataFrame | ArrayLike


class Scan(NamedTuple):
    name: str
    form: str  # "array", or one of `FORMS`
    shape: tuple[int, ...]
    affine: np.ndarray  # from indices to the world; for a volume in NIfTI, to RAS millimetres
    read: Callable[[], np.ndarray]  # (channel, *shape), in the type that it was stored in
    positions: np.ndarray | None = None  # of an uneven curve, in place of `affine`
    header: Any = None  # NIfTI's
    stack: np.ndarray | None = None  # that it is a part of

    def to_world(self, indices: np.ndarray) -> np.ndarray:
        """(axis, …) points."""
        if self.positions is not None:
            return np.interp(indices, np.arange(len(self.positions)), self.positions)
        return apply_affine(self.affine, indices)

    def to_indices(self, points: np.ndarray) -> np.ndarray:
        if self.positions is not None:
            return np.interp(points, self.positions, np.arange(len(self.positions)))
        return apply_affine(np.linalg.inv(self.affine), points)

    def bounds(self) -> np.ndarray:
        """The least and the greatest (axis,) coordinates of its voxels."""
        corners = np.indices((2,) * len(self.shape)).reshape(len(self.shape), -1)
        points = self.to_world((corners.T * np.subtract(self.shape, 1)).T)
        return np.stack([points.min(axis=1), points.max(axis=1)])


def apply_affine(affine: np.ndarray, points: np.ndarray) -> np.ndarray:
    matrix: np.ndarray = affine[:-1, :-1]
    shift: np.ndarray = affine[:-1, -1].reshape(-1, *[1] * (points.ndim - 1))
    return np.tensordot(matrix, points, 1) + shift


def suffix_of(path: Path) -> str:
    return ".nii.gz" if path.name.lower().endswith(".nii.gz") else path.suffix.lower()


@contextmanager
def _named(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # each library has exceptions of its own for a damaged file
        raise InputError(
            f"{path} cannot be read as an image: {error}.{missing_codec(error)}"
        ) from error


def world_axes(affine: np.ndarray, shape: tuple[int, ...]) -> tuple[list[int], list[int]]:
    """Of a NIfTI volume or slice: the world's axes that it spans, and its own that do so."""
    from nibabel import io_orientation

    own = [axis for axis, side in enumerate(shape[:3]) if side > 1]
    return sorted(io_orientation(affine)[own, 0].astype(int).tolist()), own


def millimetre_affine(header: Any) -> np.ndarray:
    unit = _MILLIMETRES.get(header.get_xyzt_units()[0], 1)
    return np.diag([unit, unit, unit, 1]) @ header.get_best_affine()


def _nifti(path: Path) -> Scan:
    try:
        import nibabel
    except ImportError as error:
        raise InputError(f"To read {path}, run: pip install nibabel") from error

    image: Any = nibabel.load(path)
    affine = millimetre_affine(image.header)
    if math.prod(image.shape[3:]) > 1:
        raise InputError(f"{path} has shape {image.shape}. Give each volume a file of its own.")
    if not abs(np.linalg.det(affine)) > 0:
        raise InputError(f"{path} has a singular affine.")
    rows, own = world_axes(affine, image.shape)
    shape = tuple(image.shape[axis] for axis in own)

    def read() -> np.ndarray:
        return np.asarray(image.dataobj).reshape(1, *shape)

    return Scan("", "nifti", shape, affine[np.ix_([*rows, 3], [*own, 3])], read, None, image.header)


def grey(pixels: np.ndarray) -> np.ndarray:
    """From (…, sample) with one to four samples. What is transparent is missing."""
    count = pixels.shape[-1]
    colours = pixels[..., : 1 if count < 3 else 3]
    level = colours.mean(axis=-1) if np.ptp(colours, axis=-1).any() else colours[..., 0]
    hidden = (pixels[..., -1] == 0) & (count % 2 == 0)
    return (np.where(hidden, np.nan, level) if hidden.any() else level)[None]


def _png(path: Path, *, labels: bool) -> Scan:
    from PIL import Image

    def read() -> np.ndarray:
        with Image.open(path) as image:
            # A label map's indices are its labels.
            coloured = image.mode == "CMYK" or (image.mode == "P" and not labels)
            return grey(np.atleast_3d(image.convert("RGBA") if coloured else image))

    with Image.open(path) as image:
        return Scan("", "png", image.size[::-1], np.eye(3), read)


def _tiff(path: Path) -> Scan:
    import tifffile

    with tifffile.TiffFile(path) as file:
        series, calibration = file.series[0], file.imagej_metadata or {}
        shape = tuple(
            side for side, axis in zip(series.shape, series.axes, strict=True) if axis != "S"
        )
        steps = [calibration.get("spacing", 1), *(1 / np.array(file.pages.first.resolution[::-1]))]
    voxel = steps[-len(shape) :] if "unit" in calibration else [1] * len(shape)

    def read() -> np.ndarray:
        pixels, samples = tifffile.imread(path), series.axes.find("S")
        return grey(np.moveaxis(pixels, samples, -1)) if samples >= 0 else pixels[None]

    return Scan("", "tiff", shape, np.diag([*voxel, 1.0]), read)


def open_file(path: Path, *, labels: bool = False, forms: dict[str, str] = FORMS) -> Scan:
    readers: dict[str, Callable[[Path], Scan]] = {
        "nifti": _nifti,
        "png": partial(_png, labels=labels),
        "tiff": _tiff,
    }
    if (form := forms.get(suffix_of(existing_file(path)))) is None:
        raise InputError(f"{path} does not belong: it is no NIfTI, PNG or TIFF file.")
    with _named(path):
        scan = readers[form](path)

    def read() -> np.ndarray:
        with _named(path):
            return real_numbers(scan.read(), str(path))

    return scan._replace(name=str(path), read=read)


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
        Scan(f"image {index}", "array", shape, affine, partial(read, index), positions, None, stack)
        for index in range(len(stack))
    ]


def _files(source: PathLike) -> list[Path]:
    """A folder's images, or all that a pattern matches, by name."""
    if Path(source).is_dir():
        found = [one for one in Path(source).iterdir() if suffix_of(one) in FORMS]
    else:
        found = [Path(source)] if Path(source).exists() else list(map(Path, glob.glob(str(source))))
    if not (found := sorted(one for one in found if not one.name.startswith("."))):
        fault = "holds no NIfTI, PNG or TIFF file" if Path(source).is_dir() else "does not exist"
        raise InputError(f"{source} {fault}.")
    return found


def left_out(source: ScansLike) -> list[str]:
    """The files in these folders that are no images, nor hidden, nor JSON sidecars."""
    listed = source if isinstance(source, list | tuple) else [source]
    folders = [Path(one) for one in listed if isinstance(one, PathLike) and Path(one).is_dir()]
    found = (one for folder in folders for one in sorted(folder.glob("[!.]*")) if one.is_file())
    return [str(one) for one in found if suffix_of(one) not in (*FORMS, ".json")]


def _open(source: ScansLike, name: str, channels: bool | None) -> list[Scan]:
    listed = [source] if isinstance(source, PathLike) else source
    if isinstance(source, pd.DataFrame):
        values, positions = read_curve_table(source)
        return _from_stack(values, False, positions)
    if not (isinstance(listed, list | tuple) and all(isinstance(one, PathLike) for one in listed)):
        given = source.astype(float).filled(np.nan) if np.ma.isMA(source) else source
        return _from_stack(real_numbers(given, f"The {name}"), channels)
    paths = [path for one in listed for path in _files(one)]
    if len(paths) == 1 and suffix_of(paths[0]) in _TABLES:
        values, positions = read_curve_table(paths[0])
        return _from_stack(values, False, positions)
    if len(paths) == 1 and suffix_of(paths[0]) in (".npy", ".npz"):
        stack = read_array(paths[0], name, mapped=True)
        real_numbers(stack, f"The {name}")
        return _from_stack(stack, channels, file=paths[0] if isinstance(stack, np.memmap) else None)
    return [open_file(path, labels=name != "images") for path in paths]


def open_scans(source: ScansLike, name: str = "images", channels: bool | None = None) -> list[Scan]:
    """From folders, patterns or files of NIfTI, PNG or TIFF; a stack; or a table of curves.

    `name` is what they are, and picks the array in a .npz file that holds several.
    """
    if not (scans := _open(source, name, channels)):
        raise InputError(f"There are no {name}.")
    return scans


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


def companions(
    source: ScansLike, name: str, scans: Sequence[Scan], *, shared: bool = False
) -> list[Scan]:
    """Masks or label maps, one on each scan's grid. A `shared` one may serve them all."""
    found = open_scans(source, name, False)
    if len(found[0].shape) == len(scans[0].shape) - 1 and found[0].form == "array":
        found = open_scans(np.expand_dims(found[0].stack, 0), name, False)  # a single map
    require_sizes(found)
    if len(found) != len(scans) and not (shared and len(found) == 1):
        raise InputError(f"There are {len(found)} {name} for {len(scans)} images.")
    placed = []
    for one, scan in zip(found * (len(scans) // len(found)), scans, strict=True):
        if one.form == scan.form == "nifti" and len(one.shape) == len(scan.shape):
            reach = np.ptp(scan.bounds(), axis=0) / 4
            fits = (np.abs(one.bounds() - scan.bounds()) <= reach).all()
        else:
            fits, one = (
                one.shape == scan.shape,
                one._replace(affine=scan.affine, positions=scan.positions),
            )
        if not fits:
            raise InputError(f"Among the {name}, {one.name} is not on the grid of {scan.name}.")
        placed.append(one)
    return placed
