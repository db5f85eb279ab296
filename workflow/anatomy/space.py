"""The template's grid, and scans brought onto it with their grey levels standardised."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from grenander.models.anatomy import Flow, make_flow
from grenander.models.anatomy.prior import coarse_counts, node_counts
from grenander.models.errors import InputError
from grenander.workflow.io.scan import Scan, apply_affine
from grenander.workflow.io.scans import MAX_VOXELS

_OTHER_SIZE = 3.0  # times larger or smaller than the usual extent
_WINDOW, _FLAT = 2.0, 0.1  # of the local contrast: voxels; and standard deviations of the scan
_CURVE_VOXELS = 512


def _voxel(scan: Scan) -> np.ndarray:
    """Its sides along the world's axes, or those nearest to them."""
    if scan.positions is not None:
        span = np.ptp(scan.positions, keepdims=True)
        return span / min(np.round(span / np.median(np.diff(scan.positions))), _CURVE_VOXELS)
    steps = scan.affine[:-1, :-1]
    sides = np.linalg.norm(steps, axis=0)
    return sides[np.abs(steps / sides).argmax(axis=1)]


class Space(NamedTuple):
    """An even grid along the world's axes."""

    shape: tuple[int, ...]
    affine: np.ndarray
    form: str
    unit: str = ""  # this and the plane of slices are as in `Scan`
    plane: np.ndarray | None = None

    @classmethod
    def around(cls, scans: Sequence[Scan]) -> Space:
        """With the usual voxel, and room for every scan once their centres coincide."""
        axes, form = Counter((len(one.shape), one.form) for one in scans).most_common(1)[0][0]
        bounds = np.array([one.bounds() for one in scans if len(one.shape) == axes])
        extents = np.ptp(bounds, axis=1)
        for scan in scans:
            _require_likeness(scan, form, np.median(extents, axis=0))
        voxel = np.quantile(list(map(_voxel, scans)), 0.5, axis=0, method="lower")
        shape = np.ceil(extents.max(axis=0) / voxel - 1e-3).astype(int) + 1
        if shape.prod() > MAX_VOXELS:
            raise InputError(
                f"The scans span {shape.tolist()} voxels; the limit is {MAX_VOXELS:,}."
            )
        affine = np.diag([*voxel, 1])
        if form == "nifti" or scans[0].positions is not None:
            affine[:-1, -1] = bounds.mean(axis=(0, 1)) - voxel * (shape - 1) / 2
        unit, plane = max(scan.unit for scan in scans), scans[0].plane if axes == 2 else None
        space = cls(tuple(shape.tolist()), affine, form, unit, plane)
        for scan in scans:
            space._require_plane(scan)
        return space

    @property
    def voxel(self) -> np.ndarray:
        return np.diag(self.affine)[:-1]

    def as_scan(self) -> Scan:
        scan = Scan("the template", self.form, self.shape, self.affine, lambda: np.zeros(0))
        return scan._replace(unit=self.unit, plane=self.plane)

    def _require_plane(self, scan: Scan) -> None:
        if self.plane is None or scan.plane is None:
            return
        if np.diag(self.plane[:3, :2].T @ scan.plane[:3, :2]).min() < np.cos(np.pi / 4):
            raise InputError(f"{scan.name} does not belong: it is a slice in another direction.")

    def require_likeness(self, scan: Scan) -> None:
        _require_likeness(scan, self.form, self.voxel * np.subtract(self.shape, 1))
        self._require_plane(scan)

    def placement(self, scan: Scan) -> np.ndarray:
        """The affine from this grid to the scan's world. It centres the scan, on whole voxels."""
        placed = self.affine.copy()
        if scan.positions is None:
            placed[:-1, -1] += scan.bounds().mean(axis=0) - self.as_scan().bounds().mean(axis=0)
            first = apply_affine(np.linalg.inv(placed), scan.affine[:-1, -1])
            placed[:-1, -1] += self.voxel * (first - np.floor(first + 0.499))
        return placed

    def flow(self, like: Scan | None = None, sizes: Flow | None = None) -> Flow:
        """For scans on this grid, or for uneven curves on their own; with the nodes of `sizes`."""
        sites = [np.arange(float(side)) for side in self.shape]
        if like is not None and like.positions is not None:
            sites = list(apply_affine(np.linalg.inv(self.affine), like.positions[None]))
        nodes = sizes.mode_shape[1:] if sizes else node_counts(self.shape, self.voxel)
        return make_flow(sites, self.shape, nodes, sizes.coarse if sizes else coarse_counts(nodes))

    def resampled(self, scan: Scan, mask: Scan | None = None) -> np.ndarray:
        """(channel, *sites), with NaN wherever the scan has no value."""
        values = scan.read().astype(np.float32)
        if np.isinf(values).any():
            raise InputError(f"{scan.name} has infinite values.")
        if scan.positions is None:
            world = apply_affine(self.placement(scan), np.indices(self.shape))
            values = sampled(values, scan.to_indices(world))
        else:
            world = scan.positions[None]
        if mask is not None:
            kept = np.nan_to_num(mask.read()) > 0
            values[:, ~(sampled(kept.astype(np.float32), mask.to_indices(world))[0] > 0.5)] = np.nan
        values[:, np.isnan(values).any(axis=0)] = np.nan
        if np.isfinite(values[0]).sum() < 3 or not np.nanmax(values) > np.nanmin(values):
            raise InputError(f"{scan.name} is blank, or nearly all missing.")
        return values

    def features(self, values: np.ndarray, level: np.ndarray) -> np.ndarray:
        """The values less a `level` (mean, spread); for images, also their local contrast.

        That is deaf to shading and to a scanner's grey scale, and lets faint edges count.
        """
        plain = (values - np.float32(level[0])) / np.float32(level[1])
        if len(self.shape) == 1:
            return plain
        plain, seen = plain.clip(-6, 6), np.isfinite(plain)
        widths = [0, *(_WINDOW * math.prod(self.voxel) ** (1 / len(self.shape)) / self.voxel)]
        counts = ndimage.gaussian_filter(seen.astype(np.float32), widths) + 1e-12

        def local_mean(one: np.ndarray) -> np.ndarray:
            return ndimage.gaussian_filter(np.nan_to_num(one), widths) / counts

        detail = plain - local_mean(plain)
        contrast = detail / np.sqrt(local_mean(detail**2) + _FLAT**2)
        return np.concatenate([plain, contrast / np.nanstd(contrast)])


def _require_likeness(scan: Scan, form: str, extent: np.ndarray) -> None:
    if len(scan.shape) != len(extent) or (scan.form == "nifti") != (form == "nifti"):
        raise InputError(
            f"{scan.name} does not belong: it is {len(scan.shape)}-D {scan.form}, and the others"
            f" are {len(extent)}-D {form}."
        )
    own = np.ptp(scan.bounds(), axis=0)
    if np.abs(np.log(own / extent)).max() > np.log(_OTHER_SIZE):
        raise InputError(
            f"{scan.name} does not belong: it spans {own.round(3).tolist()}, and the others about"
            f" {extent.round(3).tolist()}."
        )


def is_inside(shape: tuple[int, ...], indices: np.ndarray) -> np.ndarray:
    """Within half a voxel of the outermost ones, as ITK has it."""
    pairs = zip(indices, shape, strict=True)
    return np.all([(along >= -0.5) & (along < side - 0.5) for along, side in pairs], axis=0)


def sampled(values: np.ndarray, indices: np.ndarray, *, extend: bool = False) -> np.ndarray:
    """(channel, …) by linear interpolation that leaves NaN out. Outside is NaN, unless extended."""

    def linear(one: np.ndarray) -> np.ndarray:
        return ndimage.map_coordinates(one, indices, np.float32, order=1, mode="nearest")

    found = np.stack([linear(one) for one in np.nan_to_num(values)])
    if np.isnan(values).any():
        shares = np.stack([linear(one) for one in np.isfinite(values).astype(np.float32)])
        found /= np.where(shares > 0.5, shares, np.nan)
    return np.where(extend or is_inside(values.shape[1:], indices), found, np.nan)
