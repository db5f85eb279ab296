"""Polylines, and the edges of a lattice that they cut. NumPy alone, so that readers can use it."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from grenander.models.errors import InputError

MAX_ARCS = 5  # that a search looks for
BOUNDARIES = ("zero", "free")
MAX_SIDE = 8192  # of a lattice
# A curve through a site passes it on one definite side, so that a closed curve never leaks.
NUDGE = np.array([1.0, 0.6180339887]) * 1e-9
# An end that just touches an edge cuts it, so that a curve can start on the border.
_REACH = 1e-8


def as_polyline(curve: ArrayLike) -> np.ndarray:
    """A checked (n, 2) array of x, y."""
    try:
        points = np.array(curve, dtype=float)
    except (TypeError, ValueError) as error:
        raise InputError("A curve is an (n, 2) array of numbers x, y.") from error
    if points.ndim != 2 or points.shape[1] != 2 or len(points) < 2:
        raise InputError(
            f"A curve is an (n, 2) array of x, y with two points or more, not shape {points.shape}"
            "; curves come in a list."
        )
    if not np.isfinite(points).all():
        raise InputError("A curve has a missing or infinite coordinate.")
    return points


def _in_general_position(curves: np.ndarray) -> np.ndarray:
    curves = curves + NUDGE
    is_open = (curves[:, 0] != curves[:, -1]).any(axis=1, keepdims=True)
    outward = curves[:, [0, -1]] - curves[:, [1, -2]]
    outward /= np.maximum(np.hypot(outward[..., :1], outward[..., 1:]), 1e-300)
    curves[:, [0, -1]] += _REACH * outward * is_open[:, None]
    return curves


def _crossings(
    across: np.ndarray, along: np.ndarray, lines: int, length: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Curve, line and first site of each edge where (curve, point) cross `across` = 0, 1, …"""
    next_line = np.ceil(across).clip(0, lines).astype(int)
    counts = np.abs(next_line[:, 1:] - next_line[:, :-1]).ravel()
    segment = np.repeat(np.arange(len(counts)), counts)
    curve = segment // (across.shape[1] - 1)
    start, stop = segment + curve, segment + curve + 1
    across, along, next_line = across.ravel(), along.ravel(), next_line.ravel()
    within = np.arange(len(segment)) - (counts.cumsum() - counts)[segment]
    line = np.minimum(next_line[start], next_line[stop]) + within
    fraction = (line - across[start]) / (across[stop] - across[start])
    site = np.floor(along[start] + fraction * (along[stop] - along[start]))
    inside = (site >= 0) & (site < length - 1)
    return curve[inside], line[inside], site[inside].astype(int)


def crossed_edges(shape: tuple[int, ...], curves: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each time that one of (curve, point, x y) crosses an edge: the curve, and the edge.

    Site s = row · width + column has the edge 2 s to its right, and 2 s + 1 below it.
    """
    height, width = shape
    x, y = _in_general_position(curves).transpose(2, 0, 1)
    across_rows, row, column = _crossings(y, x, height, width)
    in_rows = 2 * (row * width + column)
    across_columns, column, row = _crossings(x, y, width, height)
    in_columns = 2 * (row * width + column) + 1
    return np.concatenate([across_rows, across_columns]), np.concatenate([in_rows, in_columns])


def edge_numbers(shape: tuple[int, ...], curves: np.ndarray) -> list[np.ndarray]:
    """For each of (curve, point, x y), the sorted numbers of its `crossed_edges`, each once."""
    (curve, numbers), count = crossed_edges(shape, curves), 2 * shape[0] * shape[1]
    curve, numbers = np.divmod(union([curve * count + numbers]), count)
    bounds = curve.searchsorted(np.arange(len(curves) + 1)).tolist()
    return [numbers[start:stop] for start, stop in pairwise(bounds)]


def union(parts: Sequence[np.ndarray]) -> np.ndarray:
    """Each whole number once, sorted. Several times faster than `numpy.unique` on a few."""
    numbers = np.sort(np.concatenate([np.full(1, -1), *parts]))
    return numbers[1:][numbers[1:] != numbers[:-1]]


def cut_numbers(shape: tuple[int, ...], curves: Sequence[ArrayLike]) -> np.ndarray:
    """The `edge_numbers` of all these curves together."""
    parts = []
    for points in map(without_repeats, map(as_polyline, curves)):
        parts += edge_numbers(shape, points[None]) if len(points) > 1 else []
    return union(parts)


def edge_sites(shape: tuple[int, ...], numbers: np.ndarray) -> np.ndarray:
    """(edge, its two sites, row and column)."""
    site, down = np.divmod(numbers, 2)
    edges = np.empty((len(numbers), 2, 2), int)
    edges[:, 0, 0], edges[:, 0, 1] = row, column = np.divmod(site, shape[1])
    edges[:, 1, 0], edges[:, 1, 1] = row + down, column + 1 - down
    return edges


def edge_ends(shape: tuple[int, ...], numbers: np.ndarray) -> np.ndarray:
    """(edge, its two sites), by the sites' numbers."""
    site, down = np.divmod(numbers, 2)
    return np.stack([site, site + np.where(down, shape[1], 1)], axis=1)


def is_edge(shape: tuple[int, ...]) -> np.ndarray:
    """For each of the `edge_numbers`. The last column and row have no edges that lead on."""
    found = np.ones((*shape, 2), bool)
    found[:, -1, 0] = found[-1, :, 1] = False
    return found.ravel()


def cut_edges(shape: tuple[int, ...], curves: Sequence[ArrayLike]) -> np.ndarray:
    """The edges that the curves cross, each once: (edge, its two sites, row and column).

    x is the column index and y the row index. Parts of a curve outside the lattice cut nothing.
    """
    return edge_sites(shape, cut_numbers(shape, curves))


def without_repeats(points: np.ndarray) -> np.ndarray:
    steps = np.diff(points, axis=0).reshape(len(points) - 1, points[0].size)
    moves = np.append(True, steps.any(axis=1))
    return points[moves]


def padded(curves: Sequence[np.ndarray]) -> np.ndarray:
    """(…, vertex, x y) arrays stacked, with their last vertices repeated to one length."""
    index = np.arange(max((one.shape[-2] for one in curves), default=2))
    stacked = np.array([one.take(index, axis=-2, mode="clip") for one in curves])
    return stacked if curves else np.zeros((0, 2, 2))


def as_xy(points: np.ndarray) -> np.ndarray:
    """From complex numbers x + i y, the form that the next two take."""
    return np.stack([points.real, points.imag], axis=-1)


def arc_lengths(points: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.abs(np.diff(points)).cumsum()])


def along(points: np.ndarray, distances: np.ndarray) -> np.ndarray:
    return np.interp(distances, arc_lengths(points), points)
