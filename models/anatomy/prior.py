"""The default nodes of a flow, and the prior of its deformations' covariance."""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from grenander.models.anatomy.flow import Flow
from grenander.models.anatomy.model import Structured

# By the number of axes.
_NODE_SPACING = {1: 2.0, 2: 2.5, 3: 3.0}  # voxels
_MOST_NODES = {1: 200, 2: 128, 3: 40}  # along a side of the mean length
_COARSE_MODES = {1: 24, 2: 12, 3: 5}  # likewise
_FREE_MODES = {1: 4, 2: 4, 3: 3}
_STRAIN = 0.15  # the standard deviation that each factor of e in wavelength adds
_POSE = 0.1  # of a shift, in sides; and of a turn, a stretch or a shear
BANDS = 8  # octaves


class Prior(NamedTuple):
    """Γ is inverse Wishart among the longest waves. The other terms have a scale for each band.

    With far more free terms than scans, each scan would learn to excuse its own deformation.
    """

    covariance: Structured  # Γ₀
    bands: Array  # for each term
    free: Array  # for each term, whether it is among those waves
    weight: float = 30.0  # in scans


def _sides(shape: tuple[int, ...], voxel: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of a voxel and of the grid, in the side of a cube as large as a voxel."""
    voxel = voxel / voxel.prod() ** (1 / len(voxel))
    return voxel, voxel * np.subtract(shape, 1)


def mean_side(shape: tuple[int, ...]) -> float:
    return math.prod(shape) ** (1 / len(shape))


def node_counts(shape: tuple[int, ...], voxel: np.ndarray) -> tuple[int, ...]:
    """Evenly spaced in the units of `voxel`, the sides of one; but no finer than the voxels."""
    spacing = max(_NODE_SPACING[len(shape)], mean_side(shape) / _MOST_NODES[len(shape)])
    counts = np.round(_sides(shape, voxel)[1] / spacing).astype(int) + 1
    return tuple(counts.clip(3, shape).tolist())


def coarse_counts(nodes: tuple[int, ...]) -> tuple[int, ...]:
    counts = np.round(_COARSE_MODES[len(nodes)] * np.divide(nodes, mean_side(nodes)))
    return tuple(counts.astype(int).clip(3, nodes).tolist())


def blurs(shape: tuple[int, ...], voxel: np.ndarray) -> np.ndarray:
    """(level, axis) widths in voxels, from coarse to fine. The last are zero."""
    count = max(round(math.log2(mean_side(shape) / 10)), 0) + 1
    widths = np.append(2.0 ** np.arange(count)[::-1], 0)
    return np.outer(widths, 1 / _sides(shape, voxel)[0])


def default_prior(flow: Flow, voxel: np.ndarray) -> Prior:
    """As much strain at every wavelength, and a free pose."""
    axes, *nodes = flow.mode_shape
    voxel, sides = _sides(flow.shape, voxel)
    orders = np.indices(nodes).reshape(axes, -1).T
    frequencies = np.linalg.norm(np.pi * orders / sides, axis=1)
    squares = frequencies**2 + (np.pi / sides.max()) ** 2
    sphere = 2 * np.pi ** (axes / 2) / math.gamma(axes / 2)
    density = _STRAIN**2 * (2 * np.pi) ** axes / sphere / squares ** (axes / 2 + 1)
    # The constant's mean square is 1, and a ramp's a twelfth of its side squared.
    pose = np.where(orders.any(axis=1), orders @ sides**2 / 12, mean_side(flow.shape) ** 2)
    variances = len(orders) * (density / sides.prod() + _POSE**2 * pose * (orders.sum(axis=1) < 2))
    diagonal = np.outer(voxel**-2, variances).ravel()
    coarse = np.flatnonzero(np.tile((orders < flow.coarse).all(axis=1), axes))
    bands = np.tile(np.log2(squares.max() / squares) // 2, axes).clip(0, BANDS - 1).astype(int)
    covariance = Structured(*map(jnp.asarray, (coarse, np.diag(diagonal[coarse]), diagonal)))
    free = np.tile((orders < np.minimum(flow.coarse, _FREE_MODES[axes])).all(axis=1), axes)
    return Prior(covariance, jnp.asarray(bands), jnp.asarray(free))
