"""Multilinear interpolation on any number of axes, of (channel, *grid) at (axis, …) points."""

import math
from collections.abc import Sequence
from functools import reduce
from itertools import permutations, product
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import ndimage

_NEARLY = 0.9


def _cells(shape: tuple[int, ...], points: Array) -> tuple[list[Array], list[Array]]:
    """Each corner's flat index, and the fractions of the way along each axis.

    Beyond its border a field stays as it is there.
    """
    first, fractions = jnp.zeros((), int), []
    for size, along in zip(shape, points, strict=True):
        inside = jnp.clip(along, 0, size - 1)
        cell = jnp.minimum(inside.astype(int), size - 2)
        first = first * size + cell
        fractions.append(inside - cell)
    first, corners = jax.lax.optimization_barrier(first), product((0, 1), repeat=len(shape))
    return [first + int(np.ravel_multi_index(one, shape)) for one in corners], fractions


def interpolate(field: Array, points: Array) -> Array:
    """Axis by axis, with the look-ups kept apart: eight times faster than a weighted sum."""
    indices, fractions = _cells(field.shape[1:], points)

    def channel(flat: Array) -> Array:
        values = [flat.at[index].get(mode="promise_in_bounds") for index in indices]
        values = jax.lax.optimization_barrier(values)
        for fraction in fractions:
            pairs = zip(values, values[len(values) // 2 :], strict=False)
            values = [low + fraction * (high - low) for low, high in pairs]
        return values[0]

    return jnp.stack(list(map(channel, jnp.asarray(field).reshape(len(field), -1))))


def spread(shape: tuple[int, ...], points: Array, values: Array) -> Array:
    """The transpose of `interpolate`, for (channel, …) values at the points."""
    (first, *_), fractions = _cells(shape, points)
    corners = np.array(list(product((0, 1), repeat=len(shape))))
    offsets = np.ravel_multi_index(tuple(corners.T), shape).astype(np.int32)

    # One corner after another, into one array: all at once would take eight times the memory.
    def add(totals: list[Array], corner: tuple[Array, Array]) -> tuple[list[Array], None]:
        sides, offset = corner
        pairs = zip(sides, fractions, strict=True)
        weight = math.prod(jnp.where(side, fraction, 1 - fraction) for side, fraction in pairs)
        places = first + offset
        return [
            total.at[places].add(weight * channel, mode="promise_in_bounds")
            for total, channel in zip(totals, values, strict=True)
        ], None

    blank = [jnp.zeros(math.prod(shape))] * len(values)
    return jnp.stack(jax.lax.scan(add, blank, jax.device_put((corners, offsets)))[0]).reshape(
        len(values), *shape
    )


def _least_share(shares: np.ndarray) -> float:
    """Of known values behind a mean: nearly the usual one.

    A mean that reached across a mask's edge would lack the other side, and so move that edge.
    """
    return _NEARLY * float(np.median(shares[shares > 0])) if shares.any() else 1.0


def block_means(values: np.ndarray, sides: Sequence[int] | np.ndarray) -> np.ndarray:
    """Of (channel, *grid), without its NaN. A block that lacks more than is usual is NaN."""
    if max(sides) == 1:
        return values

    def sums(part: np.ndarray) -> np.ndarray:
        for axis, side in enumerate(sides, 1):
            part = np.add.reduceat(part, np.arange(0, part.shape[axis], side), axis, np.float32)
        return part

    lengths = [
        np.bincount(np.arange(n) // side) for n, side in zip(values.shape[1:], sides, strict=True)
    ]
    sizes, is_missing = np.float32(reduce(np.multiply.outer, lengths)), np.isnan(values)
    if not is_missing.any():
        return sums(values) / sizes
    counts = sizes - sums(is_missing)
    is_known = counts >= sizes * _least_share(counts / sizes)
    return sums(np.where(is_missing, 0, values)) / np.where(is_known, counts, np.nan)


def resampled(
    values: np.ndarray, affine: np.ndarray, shape: tuple[int, ...], *, extend: bool = False
) -> np.ndarray:
    """(channel, *grid) values on another grid, whose voxels the `affine` takes to theirs.

    They are first averaged over as many voxels as a new one spans. NaN is left out. Outside is NaN,
    unless they are extended.
    """
    spans = np.abs(affine[:-1, :-1]).max(axis=1)
    sides = (spans + 0.25).astype(int).clip(1, values.shape[1:])
    values, to_blocks = block_means(np.asarray(values, "f"), sides), np.diag([*1 / sides, 1])
    to_blocks[:-1, -1] = (1 / sides - 1) / 2
    affine, is_known = to_blocks @ affine, ~np.isnan(values).any(axis=0)

    def linear(field: np.ndarray) -> np.ndarray:
        return ndimage.affine_transform(field, affine, 0, shape, np.float32, 1, "nearest")

    found = np.stack([linear(np.where(is_known, channel, 0)) for channel in values])
    if not is_known.all():
        shares = linear(np.float32(is_known))
        found /= np.where(shares >= _least_share(shares), shares, np.nan)
    if not extend:
        indices = np.indices(shape, np.float32, sparse=True)
        for (*steps, first), length in zip(affine[:-1].tolist(), is_known.shape, strict=True):
            along = first + sum(step * index for step, index in zip(steps, indices, strict=True))
            found[:, (along < -0.5) | (along >= length - 0.5)] = np.nan
    return found


def determinant(columns: list[Any]) -> Any:
    """Of up to three (axis, …) columns, without a factorisation for each site."""
    orders = list(permutations(range(len(columns))))
    signs = np.linalg.det(np.eye(len(columns))[orders]).round().tolist()
    return sum(
        sign * math.prod(column[row] for column, row in zip(columns, order, strict=True))
        for sign, order in zip(signs, orders, strict=True)
    )


def least_jacobian(positions: Array) -> Array:
    """Of the map from a grid's sites to these (axis, *grid) positions, over its cells' corners."""
    axes, least = len(positions), jnp.asarray(jnp.inf)
    steps = [jnp.diff(positions, axis=axis + 1) for axis in range(axes)]
    for corner in product((slice(-1), slice(1, None)), repeat=axes):
        edges = [step[:, *corner[:axis], :, *corner[axis + 1 :]] for axis, step in enumerate(steps)]
        least = jnp.minimum(least, determinant(edges).min())
    return least
