"""A scan that was stripped of its surroundings, as a brain of its skull, beside one that was not.

Their outlines do not correspond, and would give a wrong size. So the smaller image's contents are
sought inside the larger. If the larger then encloses it, its empty background counts as missing.
"""

from itertools import product
from typing import NamedTuple, Self

import numpy as np
from scipy import linalg, ndimage

from grenander.inference.anatomy.pose import PATCH_SIDE, Thumbnail, improved, turns
from grenander.models.anatomy import pose
from grenander.models.grid import block_means

ZOOM = 4  # of the thumbnails that show contents, over those that show outlines
_THINNEST = 0.04  # surroundings, as a share of the size: thinner ones do no harm
_SPECK = 0.02  # of the largest piece of a body
_EMPTY = 0.15  # a background's usual departure from its level, in standard deviations of the image
_PATCHES, _FINALISTS = 200, 3
# Nats a patch, that contents must gain over patches in wrong places, and over the outline's pose.
_FOUND, _DECISIVE = 1.0, 0.3


def _body(values: np.ndarray) -> np.ndarray:
    """Where standardised (channel, *grid) values show something, with its dark hollows."""
    pieces, _ = ndimage.label(pose.foreground(values) > 0.5, np.ones([3] * (values.ndim - 1)))
    sizes = np.bincount(pieces.ravel())
    sizes[0] = 0
    return ndimage.binary_fill_holes((sizes > _SPECK * sizes.max())[pieces])


def _reaches(points: np.ndarray) -> np.ndarray:
    """How far (axis, point) points go, towards each corner, edge and face of a cube."""
    directions = np.array([side for side in product((-1, 0, 1), repeat=len(points)) if any(side)])
    return (directions @ points).max(axis=1) / np.linalg.norm(directions, axis=1)


class Body(NamedTuple):
    radius: float
    stands_alone: bool  # on an empty background

    @classmethod
    def of(cls, image: Thumbnail, values: np.ndarray) -> Self:
        """`values` are those behind the thumbnail. A masked rim is no empty background."""
        if not (is_inside := _body(image.values)).any():
            return cls(0.0, False)
        around = pose.foreground(image.values)[~is_inside & np.isfinite(image.values[0])]
        rim = np.concatenate([values.take([0, -1], axis).ravel() for axis in range(1, values.ndim)])
        is_empty = around.size > 0 and np.isfinite(rim).mean() > 0.5 and np.median(around) < _EMPTY
        return cls(_reaches(image.points[:-1, is_inside]).mean(), bool(is_empty))

    def may_lie_within(self, other: Body) -> bool:
        return bool(self.stands_alone and other.radius > (1 + _THINNEST) * self.radius)


def within_body(values: np.ndarray, stripped: np.ndarray) -> np.ndarray:
    """The values, missing where a `stripped` image on their grid is empty; its edge is kept."""
    return np.where(ndimage.binary_dilation(_body(stripped)), values, np.nan)


def _halved(image: Thumbnail) -> Thumbnail:
    axes = len(image.affine) - 1
    from_blocks = np.diag([2.0] * axes + [1])
    from_blocks[:-1, -1] = 0.5
    return Thumbnail(block_means(image.values, [2] * axes), image.affine @ from_blocks)


def _patches(image: Thumbnail, is_inside: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The values and points of a fixed number of them, end to end along the first axis."""
    axes, side = is_inside.ndim, PATCH_SIDE[is_inside.ndim]
    middles = np.argwhere(is_inside)
    middles = middles[np.linspace(0, len(middles) - 1, _PATCHES).astype(int)]
    offsets = np.indices((side,) * axes) - side // 2
    indices = np.concatenate([(offsets.T + middle).T for middle in middles], axis=1)
    values = np.where(is_inside, image.values, np.nan)
    values = np.pad(values, [(0, 0), *[(side, side)] * axes], constant_values=np.nan)
    points = np.tensordot(image.affine, np.concatenate([indices, np.ones_like(indices[:1])]), 1)
    return values[:, *indices + side], points


def _starts(outer: np.ndarray, inner: np.ndarray, by_outline: np.ndarray) -> list[np.ndarray]:
    """For the bodies' points: in the middle under many turns, and where there is room under two."""
    axes, room = len(inner), np.ptp(outer, axis=1) - np.ptp(inner, axis=1)
    likely = np.eye(axes), linalg.polar(by_outline[:-1, :-1])[0]
    shifts = np.vstack([np.zeros(axes), np.diag(room / 4), np.diag(-room / 4)])
    pairs = [*product(likely, shifts), *product(map(linalg.expm, turns(axes)[1:]), shifts[:1])]
    starts = []
    for turn, shift in pairs:
        start = linalg.block_diag(turn, 1)
        start[:-1, -1] = outer.mean(axis=1) + shift - turn @ inner.mean(axis=1)
        starts.append(pose.logarithm(start))
    return starts


def pose_within(outer: Thumbnail, inner: Thumbnail, by_outline: np.ndarray) -> np.ndarray | None:
    """The map from `inner` to `outer`, if that holds and encloses it; otherwise None."""
    coarse = _halved(inner)
    is_inside, is_coarsely_inside = _body(inner.values), _body(coarse.values)
    outer_points, inner_points = outer.points[:-1, _body(outer.values)], inner.points[:, is_inside]
    if not (is_inside.any() and is_coarsely_inside.any() and outer_points.size):
        return None
    starts = _starts(outer_points, inner_points[:-1], by_outline)
    blurred = outer._replace(values=_halved(outer).posed(np.eye(len(by_outline)), outer))
    found = improved(blurred, *_patches(coarse, is_coarsely_inside), starts, pose.RIGID)

    patches, outline_terms = _patches(inner, is_inside), pose.logarithm(by_outline)
    starts = [outline_terms, starts[0], *(terms for terms, _ in found[:_FINALISTS])]
    terms, _ = improved(outer, *patches, starts, pose.STRETCH)[0]
    terms, energy = improved(outer, *patches, [terms], pose.STRETCH)[0]
    mismatched = np.roll(patches[0], patches[0].shape[1] // 2, axis=1), patches[1]
    if (
        improved(outer, *mismatched, [terms], pose.STRETCH, pace=0.0)[0][1] - energy
        < _FOUND * _PATCHES
    ):
        return None
    _, outline_energy = improved(outer, *patches, [outline_terms], pose.STRETCH, pace=0.0)[0]
    is_decisive = outline_energy - energy > _DECISIVE * _PATCHES
    best = pose.pose_of(terms.astype(float)) if is_decisive else by_outline

    reaches = _reaches((best @ inner_points)[:-1])
    margin = np.median(_reaches(outer_points) - reaches) / reaches.mean()
    return best if margin > _THINNEST else None
