"""Poses from no guess, on thumbnails: rigid from many starts, then affine from the best of them."""

from collections.abc import Callable, Sequence
from itertools import product
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import linalg

from grenander.inference.anatomy import sharing
from grenander.inference.gauss_newton import Point, dense_point, descend
from grenander.models.anatomy import pose
from grenander.models.anatomy.appearance import matched
from grenander.models.anatomy.patches import Appearance, Patches, template_pull
from grenander.models.anatomy.statistics import filled
from grenander.models.grid import resampled
from grenander.models.scales import ScalePrior

PATCH_SIDE = {2: 6, 3: 4}  # by the number of axes
_STEPS = 6
_PACE = 1.3  # times the Gauss–Newton step
_FINALISTS = 3  # of the starts
_TURNS = {2: (0.45, 0.9), 3: (0.7,)}  # radians, of the starts
_WEIGHT = 0.15  # of the likelihood: a pose leaves all differences of shape in the residuals
_LEAST_NOISE = 0.2
# A patch's own offset is kept small, so that what is far out of place is still pulled in.
_GAIN_VARIANCE, _OFFSET_VARIANCE = 2.0, 0.1


class Thumbnail(NamedTuple):
    values: np.ndarray  # (channel, *grid), standardised; NaN is missing
    affine: np.ndarray  # from its voxels to where poses act

    @property
    def points(self) -> np.ndarray:
        """Homogeneous, (axis + 1, *grid)."""
        indices = np.indices(self.values.shape[1:])
        return np.tensordot(self.affine, np.concatenate([indices, 0 * indices[:1] + 1]), 1)

    @property
    def centre_of_mass(self) -> np.ndarray:
        masses = pose.foreground(self.values)
        return np.tensordot(self.points[:-1], masses, masses.ndim) / masses.sum()

    def posed(self, own_pose: np.ndarray, like: Thumbnail) -> np.ndarray:
        """Its values on another's grid."""
        affine = np.linalg.solve(own_pose @ self.affine, like.affine)
        return resampled(self.values, affine, like.values.shape[1:])


@jax.jit
def _descend(
    template: Array,
    to_voxels: Array,
    scan: Array,
    points: Array,
    start: Array,
    stretch: Array,
    pace: Array,
) -> tuple[Array, Array]:
    """The terms of a better pose, and its energy with the scan's appearance at its best."""
    axes = len(start)
    side = PATCH_SIDE[axes]
    patches = Patches(side, side**axes / 4, _GAIN_VARIANCE, _OFFSET_VARIANCE)
    noise = jax.tree.map(jnp.asarray, ScalePrior.log_uniform(_LEAST_NOISE))
    plain = Appearance.plain(jnp.full(len(scan), 0.3))

    def look(position: Array, _: Array, __: Point) -> Point:
        def read(terms: Array) -> tuple[Array, Array]:
            terms = terms.reshape(start.shape)
            return pose.read_at(template, to_voxels, terms, points), pose.white_terms(
                terms, stretch
            )

        (values, white), linear = jax.linearize(read, position)
        slopes, whitener = jax.vmap(linear)(jnp.eye(len(position)))
        fit, appearance = matched(patches, noise, plain, values, scan)
        variance, seen = appearance.noise_variance, ~jnp.isnan(scan)
        energy = _WEIGHT * (fit.energy(variance) - fit.log_normaliser(variance)) + white @ white / 2
        pulls = template_pull(patches, appearance, values, scan)
        gradient = whitener @ white - _WEIGHT * jnp.tensordot(slopes, pulls, scan.ndim)
        # A patch's offset takes up a part of the change in its mean.
        precision = _WEIGHT * fit.template_precision(appearance)
        slopes *= seen[None]
        sums = jax.vmap(patches.sums)(slopes).reshape(len(slopes), -1)
        slopes, weights = slopes.reshape(len(slopes), -1), patches.at_sites(precision, scan.shape)
        taken_up = precision * patches.offset_variance * fit.offset_shrinkage
        curvature = (
            slopes * weights.reshape(1, -1) @ slopes.T - sums * taken_up.reshape(1, -1) @ sums.T
        )
        return dense_point(position, energy, gradient, curvature + whitener @ whitener.T)

    with jax.default_matmul_precision("highest"):
        found = descend(
            look,
            start.ravel(),
            jnp.eye(start.size),
            jnp.ones(_STEPS),
            momentum=0.3,
            relaxation=pace,
        )
    return found.position.reshape(start.shape), found.energy


def turns(axes: int) -> list[np.ndarray]:
    """As antisymmetric matrices: none, and others that lie evenly about it."""
    if axes == 2:
        directions = [np.array([[0, -sign], [sign, 0]]) for sign in (1, -1)]
    else:
        corners = [*np.eye(3), *-np.eye(3), *np.array(list(product((1, -1), repeat=3))) / 3**0.5]
        directions = [np.cross(np.eye(3), corner) for corner in corners]
    others = [angle * direction for angle in _TURNS[axes] for direction in directions]
    return [np.zeros((axes, axes)), *others]


def _starts(template: Thumbnail, scan: Thumbnail) -> list[np.ndarray]:
    """As it lies; and with the centres of mass together, under several turns."""
    here, there = scan.centre_of_mass, template.centre_of_mass
    starts = [np.zeros((len(here), len(here) + 1))]
    for turn in turns(len(here)):
        # The shift of an exponential is linear in that of its logarithm.
        blocks = linalg.expm(np.block([[turn, np.eye(len(here))], [0 * turn, 0 * turn]]))
        rotation, carrier = np.hsplit(blocks[: len(here)], 2)
        starts.append(np.c_[turn, np.linalg.solve(carrier, there - rotation @ here)])
    return starts


def improved(
    template: Thumbnail,
    values: np.ndarray,
    points: np.ndarray,
    starts: Sequence[np.ndarray],
    stretch: float,
    pace: float = _PACE,
) -> list[tuple[np.ndarray, float]]:
    """For each start, the terms of a better pose of these values and its energy: the best first."""
    whole = filled(template.values, np.isfinite(template.values[0]))
    arrays = whole, np.linalg.inv(template.affine), values, points
    fixed = jax.device_put([np.float32(array) for array in arrays])
    found = [
        _descend(*fixed, np.float32(start), np.float32(stretch), np.float32(pace))
        for start in starts
    ]
    return sorted(jax.device_get(found), key=lambda pair: np.nan_to_num(pair[1], nan=np.inf))


def find_pose(template: Thumbnail, scan: Thumbnail, near: np.ndarray | None = None) -> np.ndarray:
    """The map from the scan to the template: from no guess, or from one that is `near`."""

    def best_of(starts: Sequence[np.ndarray], stretch: float, count: int) -> list[np.ndarray]:
        found = improved(template, scan.values, scan.points, starts, stretch)
        return [terms for terms, _ in found[:count]]

    if near is None:
        starts = best_of(_starts(template, scan), pose.RIGID, _FINALISTS)
    else:
        starts = [pose.logarithm(near)]
    (best,) = best_of(best_of(starts, pose.STRETCH, 1), pose.STRETCH, 1)
    return pose.pose_of(best.astype(float))


def find_poses(
    template: Thumbnail, thumbnail: Callable[[int], Thumbnail], guesses: Sequence[np.ndarray | None]
) -> np.ndarray:
    """`find_pose` of every scan, by its number. Each process finds its own."""
    return sharing.for_each_scan(
        lambda number: find_pose(template, thumbnail(number), guesses[number]), len(guesses)
    )


def centred(poses: np.ndarray) -> np.ndarray:
    """The same poses, after a change of the template's own that makes their mean logarithm zero."""
    for _ in range(3):
        poses = pose.pose_of(-np.mean(list(map(pose.logarithm, poses)), axis=0)) @ poses
    return poses


def _mean(scans: Sequence[Thumbnail], poses: np.ndarray, like: Thumbnail) -> Thumbnail:
    posed = np.ma.masked_invalid(
        [scan.posed(own, like) for scan, own in zip(scans, poses, strict=True)]
    )
    return like._replace(values=posed.mean(axis=0).filled(np.nan))


def mean_thumbnail(scans: Sequence[Thumbnail], like: Thumbnail) -> tuple[Thumbnail, np.ndarray]:
    """Of a few scans in their mean pose, on the grid of `like`; and their poses.

    They are posed to the most usual one, as the mean of turned scans would be a blur.
    """
    axes = len(like.affine) - 1
    poses = np.tile(np.eye(axes + 1), (len(scans), 1, 1))
    poses[:, :-1, -1] = [-scan.centre_of_mass for scan in scans]
    blur = _mean(scans, poses, like).values
    distances = [
        np.nanmean((scan.posed(own, like) - blur) ** 2)
        for scan, own in zip(scans, poses, strict=True)
    ]
    usual = scans[int(np.argmin(distances))]
    template = like._replace(values=usual.posed(np.eye(axes + 1), like))
    poses = centred(find_poses(template, scans.__getitem__, [None] * len(scans)))
    return _mean(scans, poses, like), poses
