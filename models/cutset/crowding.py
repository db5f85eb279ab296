"""The part of the prior that keeps arcs from running beside each other, or beside the border.

Cells are about as wide as the instrument's smear. So two jumps a cell or two apart are one jump to
the data, and a second arc there would only trace the other side of the smear. Nor can a jump be
told from a bend in the outermost row. Arcs may meet and cross both.
"""

from collections.abc import Sequence
from itertools import permutations
from typing import Any

import numpy as np

from grenander.models.stencil import namespace

_CLOSE = 2.0  # sites
_FREE_LENGTH = 6.0  # sites: arcs that cross at 40° are close for so long
_NATS_A_SITE = 10.0  # of the length beyond that
_LEAST_STATIONS = 24  # along an arc


def _stations(arc: Any) -> tuple[Any, Any]:
    """Points along (…, vertex) polylines of x + i y, and the length that each stands for."""
    xp = namespace(arc)
    steps = xp.diff(arc)
    count = -(-_LEAST_STATIONS // steps.shape[-1])
    shares = (np.arange(count * steps.shape[-1]) % count + 0.5) / count
    starts, steps = (xp.repeat(values, count, axis=-1) for values in (arc[..., :-1], steps))
    return starts + steps * shares, xp.abs(steps) / count


def _length_beside(arc: Any, other: Any) -> Any:
    xp, (stations, lengths) = namespace(arc, other), _stations(arc)
    offsets, segments = stations[..., None] - other[..., None, :-1], xp.diff(other)[..., None, :]
    shares = (offsets * segments.conj()).real / (xp.abs(segments) ** 2 + 1e-12)
    distances = xp.abs(offsets - shares.clip(0, 1) * segments).min(axis=-1)
    return (lengths * (distances < _CLOSE)).sum(axis=-1)


def _lengths_in_border(shape: tuple[int, ...], arc: Any) -> list[Any]:
    """Between each outermost row or column and the next."""
    stations, lengths = _stations(arc)
    x, y = stations.real, stations.imag
    depths = (x, y, shape[1] - 1 - x, shape[0] - 1 - y)
    return [(lengths * (depth > 0) * (depth < 1)).sum(axis=-1) for depth in depths]


def log_crowding(shape: tuple[int, ...], arcs: Sequence[Any]) -> Any:
    """A log factor of the prior of (…, vertex, x y) arcs. It is zero for most of its draws."""
    lines = [points[..., 0] + 1j * points[..., 1] for points in arcs]
    pairs = [_length_beside(*pair) for pair in permutations(lines, 2)]
    borders = [length for line in lines for length in _lengths_in_border(shape, line)]

    def excess(lengths: list[Any]) -> Any:
        return sum((length - _FREE_LENGTH).clip(0) for length in lengths)

    return -_NATS_A_SITE * (excess(pairs) / 2 + excess(borders))
