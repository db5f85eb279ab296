"""A scan that was stripped of its surroundings, as a brain of its skull, beside one that was not.

Their outlines do not correspond, and would give a wrong size. So where outlines differ in size, the
smaller image's contents are sought inside the larger, and the two poses compete on those contents.
"""

from itertools import product

import numpy as np
from scipy import linalg, ndimage

from grenander.inference.anatomy.pose import PATCH_SIDE, Thumbnail, improved
from grenander.models.anatomy import pose
from grenander.models.grid import block_means

_THINNEST = 0.05  # surroundings, as a share of the size: thinner ones do no harm
ZOOM = 4  # of the thumbnails here, over those that show outlines
_PATCHES = 200
_FINALISTS = 3
_DECISIVE = 0.3  # nats a patch. Contents that say nothing give under 0.1, and a brain over 1


def differ_in_size(by_outline: np.ndarray) -> bool:
    """Whether this pose enlarges by enough to make room for surroundings."""
    return bool(np.log(np.linalg.det(by_outline)) / (len(by_outline) - 1) > _THINNEST)


def _body(values: np.ndarray) -> np.ndarray:
    """Where standardised (channel, *grid) values show something, with its dark hollows."""
    return ndimage.binary_fill_holes(ndimage.binary_opening(pose.foreground(values) > 0.5))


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
    values = np.pad(
        np.where(is_inside, image.values, np.nan),
        [(0, 0), *[(side, side)] * axes],
        constant_values=np.nan,
    )
    points = np.tensordot(image.affine, np.concatenate([indices, np.ones_like(indices[:1])]), 1)
    return values[:, *indices + side], points


def _starts(inner: Thumbnail, is_inside: np.ndarray, by_outline: np.ndarray) -> list[np.ndarray]:
    """At its own size, turned as by its outline, and anywhere in the room that this leaves."""
    points = inner.points[:-1, is_inside]
    centre, linear = points.mean(axis=1), by_outline[:-1, :-1]
    turn = linalg.polar(linear)[0]
    room = np.ptp(linear @ points, axis=1) - np.ptp(turn @ points, axis=1)
    starts = []
    for side in product((0, -1, 1), repeat=len(centre)):
        start = by_outline.copy()
        start[:-1, :-1] = turn
        start[:-1, -1] += (linear - turn) @ centre + room * side / 4
        starts.append(pose.logarithm(start))
    return starts


def pose_within(outer: Thumbnail, inner: Thumbnail, by_outline: np.ndarray) -> np.ndarray | None:
    """The map from `inner` to `outer` by its contents, or None if the one `by_outline` will do."""
    coarse = _halved(inner)
    is_inside, is_coarsely_inside = _body(inner.values), _body(coarse.values)
    if not is_inside.any() or not is_coarsely_inside.any():
        return None
    starts = _starts(inner, is_inside, by_outline)
    blurred = outer._replace(values=_halved(outer).posed(np.eye(len(by_outline)), outer))
    found = improved(blurred, *_patches(coarse, is_coarsely_inside), starts, pose.RIGID)
    patches = _patches(inner, is_inside)

    def best_of(starts: list[np.ndarray]) -> tuple[np.ndarray, float]:
        for _ in range(2):
            terms, energy = improved(outer, *patches, starts, pose.STRETCH)[0]
            starts = [terms]
        return pose.pose_of(terms.astype(float)), energy / _PATCHES

    by_contents, energy = best_of([terms for terms, _ in found[:_FINALISTS]])
    _, outline_energy = best_of([pose.logarithm(by_outline)])
    if energy < outline_energy - _DECISIVE and differ_in_size(by_outline @ linalg.inv(by_contents)):
        return by_contents
    return None
