"""What draws of an arc say about it: its ends, its length, and the edges that it cuts."""

from collections.abc import Sequence

import numpy as np
import shapely

_STATIONS = 12  # along an arc


def backwards(points: np.ndarray) -> np.ndarray:
    """For (draw, vertex, x y): which to turn round, so that all start from the lower end."""
    chords = (points[:, -1] - points[:, 0]) @ [1, 1j]
    axis = np.angle((np.exp(2j * np.angle(chords))).mean()) / 2
    return (chords * np.exp(-1j * (axis + np.pi * (axis < -np.pi / 4)))).real < 0


def within(shape: tuple[int, ...], points: np.ndarray) -> np.ndarray:
    """(…, vertex, x y) polylines, with what overhangs the lattice at either end drawn in."""
    extent = np.array(shape[::-1]) - 1
    for _ in range(2):
        steps = np.diff(points, axis=-2)
        steps = np.where(steps == 0, 1e-300, steps)
        walls = np.stack([(wall - points[..., :-1, :]) / steps for wall in (0, extent)])
        enter, leave = walls.min(axis=0).max(axis=-1).clip(0, 2), walls.max(axis=0).min(axis=-1)
        inside = enter <= np.minimum(leave, 1)
        first = inside.argmax(axis=-1)[..., None, None]
        entry = np.take_along_axis(points[..., :-1, :] + enter[..., None] * steps, first, axis=-2)
        before = (np.arange(points.shape[-2])[:, None] <= first) & inside.any(axis=-1)[
            ..., None, None
        ]
        points = np.where(before, entry.round(12).clip(0, extent), points)[..., ::-1, :]
    return points


def lengths(points: np.ndarray) -> np.ndarray:
    return np.linalg.norm(np.diff(points, axis=-2), axis=-1).sum(axis=-1)


def landmarks(points: np.ndarray) -> np.ndarray:
    """(…, quantity): both ends, and the length."""
    return np.concatenate([points[..., 0, :], points[..., -1, :], lengths(points)[..., None]], -1)


def edge_probabilities(shape: tuple[int, ...], cutsets: Sequence[np.ndarray]) -> np.ndarray:
    """By `edge_numbers`."""
    return np.bincount(np.concatenate(cutsets), minlength=2 * shape[0] * shape[1]) / len(cutsets)


def most_typical(shape: tuple[int, ...], cutsets: Sequence[np.ndarray], points: np.ndarray) -> int:
    """The draw that shares most edges with the others, by the F1 score, and runs in their midst."""
    lines = shapely.linestrings(within(shape, points))[..., None]
    stations = shapely.line_interpolate_point(lines, np.linspace(0, 1, _STATIONS), normalized=True)
    stations = shapely.get_x(stations) + 1j * shapely.get_y(stations)
    strays = 2 * np.abs(stations - stations.mean(axis=0)).mean(axis=2).sum(axis=1)
    chances = edge_probabilities(shape, cutsets)
    shared, sizes = np.transpose([(chances[one].sum(), len(one)) for one in cutsets])
    return int(np.argmax((2 * shared - strays) / (sizes + chances.sum() + 1e-9)))


def end_regions(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From (draw, vertex, x y): both ends' mean, and the radius about it that holds 90%."""
    ends = points[:, [0, -1]]
    centres = ends.mean(axis=0)
    return centres, np.quantile(np.linalg.norm(ends - centres, axis=-1), 0.9, axis=0)
