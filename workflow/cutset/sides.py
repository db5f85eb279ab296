"""Values between the sites of a lattice, taken from their own side of its curves."""

from collections.abc import Sequence

import numpy as np
import shapely

from grenander.models.curves import NUDGE, along, as_xy

_CORNERS = np.array([(0, 0), (1, 0), (0, 1), (1, 1)])


def surroundings(
    shape: tuple[int, ...], points: np.ndarray, curves: Sequence[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """For points on the lattice: the numbers of four sites, and bilinear weights for them.

    A site on the far side of a curve gets no weight, unless all four are.
    """
    last = np.array(shape[::-1]) - 1
    corners = np.floor(points).clip(0, last - 1).astype(int)[:, None] + _CORNERS
    weights = (1 - np.abs(points.clip(0, last)[:, None] - corners)).prod(axis=2) + 1e-9
    if curves:
        segments = np.concatenate([np.stack([one[:-1], one[1:]], axis=1) for one in curves])
        tree = shapely.STRtree(shapely.linestrings(segments + NUDGE))
        near = np.unique(tree.query(shapely.points(points), "dwithin", 1.5)[0])
        sights = np.stack(np.broadcast_arrays(points[near, None], corners[near]), axis=2)
        hidden = np.unique(
            tree.query(shapely.linestrings(sights.reshape(-1, 2, 2)), "intersects")[0]
        )
        weights[near[hidden // 4], hidden % 4] *= 1e-20
    return corners @ [1, shape[1]], weights / weights.sum(axis=1, keepdims=True)


def interpolated(
    fields: np.ndarray, points: np.ndarray, curves: Sequence[np.ndarray]
) -> np.ndarray:
    """(set, point) from (set, y, x), never across the curves."""
    sites, weights = surroundings(fields.shape[1:], points, curves)
    return np.stack([np.einsum("pc,pc->p", one.ravel()[sites], weights) for one in fields])


def jumps_across(
    fields: np.ndarray,
    points: np.ndarray,
    distances: np.ndarray,
    curves: Sequence[np.ndarray],
    reach: float,
) -> tuple[np.ndarray, np.ndarray]:
    """(set, distance) steps to the left of a polyline x + i y, and its direction there.

    Each side is carried on to the line from `reach` and twice `reach` away.
    """
    ahead = np.exp(1j * np.angle(along(points, distances + 1) - along(points, distances - 1)))
    probes = along(points, distances) + np.outer([1, -1, 2, -2], reach * 1j * ahead)
    values = interpolated(fields, as_xy(probes.ravel()), curves).reshape(len(fields), 4, -1)
    return np.array([2, -2, -1, 1]) @ values, ahead
