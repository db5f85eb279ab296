"""The template's grid, and scans brought onto it with their grey levels standardised."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from grenander.inference.anatomy.pose import Thumbnail
from grenander.models.anatomy import Flow, make_flow
from grenander.models.anatomy.prior import SQUARINGS, coarse_counts, node_counts
from grenander.models.errors import InputError
from grenander.models.grid import resampled
from grenander.models.robust import level_of
from grenander.workflow.io.scan import MIN_SIDE, Scan, apply_affine

_OTHER_SIZE = 3.0  # times larger or smaller than the usual extent
_CURVE_VOXELS = 512
_MOST_VOXELS = 2**24  # of a template, unless a resolution is chosen
_THUMBNAIL_SIDE = {2: 40, 3: 16}  # voxels, by the number of axes
_BRIGHTEST = 6.0  # standard deviations


def _voxel(scan: Scan) -> np.ndarray:
    """Its sides along the world's axes, or those nearest to them."""
    if scan.positions is not None:
        span = np.ptp(scan.positions, keepdims=True)
        return span / min(np.round(span / np.median(np.diff(scan.positions))), _CURVE_VOXELS)
    steps = scan.affine[:-1, :-1]
    sides = np.linalg.norm(steps, axis=0)
    return sides[np.abs(steps / sides).argmax(axis=1)]


def _centred(
    voxel: np.ndarray, shape: Sequence[int], centre: np.ndarray | float = 0.0
) -> np.ndarray:
    """The affine of a grid about this point."""
    affine = np.diag([*voxel, 1])
    affine[:-1, -1] = centre - voxel * (np.array(shape) - 1) / 2
    return affine


def read_values(scan: Scan, mask: Scan | None = None) -> np.ndarray:
    """(channel, *shape), with NaN wherever the scan has no value or is masked."""
    values = scan.read().astype(np.float32)
    if np.isinf(values).any():
        raise InputError(f"{scan.name} has infinite values.")
    if mask is not None:
        kept = np.nan_to_num(mask.read()) > 0
        if mask.shape != scan.shape or not np.allclose(mask.affine, scan.affine):
            kept = resampled(kept, np.linalg.solve(mask.affine, scan.affine), scan.shape) > 0.5
        values[:, ~kept[0]] = np.nan
    values[:, np.isnan(values).any(axis=0)] = np.nan
    _require_contrast(scan, values)
    return values


def _require_contrast(scan: Scan, values: np.ndarray) -> None:
    if np.isfinite(values[0]).sum() < 3 or not np.nanmax(values) > np.nanmin(values):
        raise InputError(f"{scan.name} is blank, or nearly all missing.")


def standardised(values: np.ndarray, level: np.ndarray) -> np.ndarray:
    """Less a `level` (mean, standard deviation). A curve's peaks are not cut off."""
    plain = (values - np.float32(level[0])) / np.float32(level[1])
    return plain.clip(-_BRIGHTEST, _BRIGHTEST) if values.ndim > 2 else plain


class Space(NamedTuple):
    """An even grid along the world's axes."""

    shape: tuple[int, ...]
    affine: np.ndarray
    form: str
    unit: str = ""  # this and the plane of slices are as in `Scan`
    plane: np.ndarray | None = None

    @classmethod
    def around(cls, scans: Sequence[Scan], resolution: float | None = None) -> Space:
        """With room for every scan, and the usual voxel, whose sides are `resolution` at least."""
        axes, form = Counter((len(scan.shape), scan.form) for scan in scans).most_common(1)[0][0]
        bounds = np.array([scan.bounds() for scan in scans if len(scan.shape) == axes])
        extents = np.ptp(bounds, axis=1)
        for scan in scans:
            _require_likeness(scan, form, np.median(extents, axis=0))
        voxel = np.quantile(list(map(_voxel, scans)), 0.5, axis=0, method="lower")
        voxel, extent = voxel.clip(resolution or 0), extents.max(axis=0)
        while resolution is None and np.prod(extent / voxel + 1) > _MOST_VOXELS:
            voxel = voxel.clip(1.02 * voxel.min())
        shape = tuple((np.ceil(extent / voxel - 1e-3).astype(int) + 1).tolist())
        if resolution and min(shape) < MIN_SIDE:
            raise InputError(
                f"A resolution of {resolution:g} leaves {shape} voxels, as the scans span"
                f" {extent.round(3).tolist()}. Choose a finer one."
            )
        affine = np.diag([*voxel, 1])
        if form == "nifti" or scans[0].positions is not None:
            affine = _centred(voxel, shape, bounds.mean(axis=(0, 1)))
        unit, plane = max(scan.unit for scan in scans), scans[0].plane if axes == 2 else None
        space = cls(shape, affine, form, unit, plane)
        for scan in scans:
            space._require_plane(scan)
        return space

    @property
    def voxel(self) -> np.ndarray:
        return np.diag(self.affine)[:-1]

    @property
    def side(self) -> float:
        """The grid's mean side, which is the unit of length for poses."""
        return math.prod(self.voxel * self.shape) ** (1 / len(self.shape))

    @property
    def to_poses(self) -> np.ndarray:
        """The affine from its voxels to where poses act."""
        return _centred(self.voxel / self.side, self.shape)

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

    def from_poses(self, scan: Scan) -> np.ndarray:
        """The affine from where poses act to the scan's world, whose middle is then the origin."""
        affine = np.diag([self.side] * len(self.shape) + [1])
        middle_of = scan if scan.positions is None else self.as_scan()
        affine[:-1, -1] = middle_of.bounds().mean(axis=0)
        return affine

    def placement(self, scan: Scan, pose: np.ndarray) -> np.ndarray:
        """The affine from this grid's voxels to the world of a scan in this pose."""
        return self.from_poses(scan) @ np.linalg.solve(pose, self.to_poses)

    def flow(self, like: Scan | None = None, sizes: Flow | None = None) -> Flow:
        """For scans on this grid, or for uneven curves on their own; with the nodes of `sizes`."""
        sites = [np.arange(float(side)) for side in self.shape]
        if like is not None and like.positions is not None:
            sites = list(apply_affine(np.linalg.inv(self.affine), like.positions[None]))
        if sizes:
            return make_flow(sites, self.shape, sizes.node_shape, sizes.coarse, sizes.squarings)
        nodes = node_counts(self.shape, self.voxel)
        return make_flow(sites, self.shape, nodes, coarse_counts(nodes), SQUARINGS)

    def thumbnail(self, scan: Scan, values: np.ndarray, zoom: int = 1) -> Thumbnail:
        """Of all of a scan. Thumbnails have one shape, so a larger scan's has larger voxels."""
        voxel = self.voxel.clip(self.side / (zoom * _THUMBNAIL_SIDE[len(self.shape)]))
        shape = tuple(np.ceil(self.voxel * self.shape / voxel - 1e-3).astype(int).clip(2).tolist())
        voxel = voxel.clip(np.ptp(scan.bounds(), axis=0) / shape)
        affine = _centred(voxel / self.side, shape)
        small = resampled(
            values, np.linalg.solve(scan.affine, self.from_poses(scan) @ affine), shape
        )
        _require_contrast(scan, small)
        return Thumbnail(standardised(small, level_of(small)), affine)

    def posed(self, scan: Scan, values: np.ndarray, pose: np.ndarray) -> np.ndarray:
        """The scan's values at the sites of `flow`."""
        if scan.positions is not None:
            return values
        posed = resampled(
            values, np.linalg.solve(scan.affine, self.placement(scan, pose)), self.shape
        )
        _require_contrast(scan, posed)
        return posed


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
