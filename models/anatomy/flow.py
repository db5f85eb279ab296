"""Invertible deformations: the flow for unit time of a stationary velocity field.

The flow is integrated on a grid of nodes a few voxels apart, and is multilinear between them.
Positions and displacements are in voxels of the template.
"""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from grenander.models.grid import interpolate, least_jacobian
from grenander.models.template.splines import along_axes

_SQUARINGS = 4
_LEAST_JACOBIAN = 0.03


def _for_axes(numbers: Array | np.ndarray, like: Array) -> Array:
    return jnp.expand_dims(numbers, range(1, like.ndim))


class Warp(NamedTuple):
    """A map between a scan and its template, by (axis, *node) displacements."""

    forward: Array  # to the template
    backward: Array  # nearly its inverse
    node_spacing: Array

    def _moved(self, moves: Array, points: Array) -> Array:
        return points + interpolate(moves, points / _for_axes(self.node_spacing, points))

    def to_template(self, points: Array) -> Array:
        return self._moved(self.forward, points)

    def from_template(self, points: Array, refinements: int = 12) -> Array:
        """Refined until it undoes `to_template` between the nodes too."""
        start = self._moved(self.backward, points)

        def refine(_: int, found: Array) -> Array:
            return found + 0.7 * (start - self._moved(self.backward, self.to_template(found)))

        return jax.lax.fori_loop(0, refinements, refine, start)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Flow:
    """An entry an axis. A deformation is the flat vector of the velocity's (axis, *mode) terms."""

    sites: tuple[Array, ...]  # where a scan has its values; they need not be even
    modes: tuple[Array, ...]  # (node, mode), orthonormal: a constant, a ramp, then cosines
    hats: tuple[Array, ...]  # (site, node): linear interpolation
    node_spacing: Array
    shape: tuple[int, ...] = field(metadata={"static": True})  # of the template, less its margin
    coarse: tuple[int, ...] = field(metadata={"static": True})  # modes whose terms are correlated

    @property
    def margin(self) -> tuple[int, ...]:
        return tuple(math.ceil(side / 12) for side in self.shape)

    @property
    def mode_shape(self) -> tuple[int, ...]:
        return (len(self.modes), *(len(one) for one in self.modes))

    @property
    def size(self) -> int:
        return math.prod(self.mode_shape)

    @property
    def template_shape(self) -> tuple[int, ...]:
        return tuple(side + 2 * more for side, more in zip(self.shape, self.margin, strict=True))

    def _flowed(self, deformation: Array) -> Array:
        """Where the nodes go, counted in nodes: by scaling and squaring."""
        nodes = jnp.indices(self.mode_shape[1:], dtype=float)
        velocity = along_axes(deformation.reshape(self.mode_shape), self.modes)
        step = velocity / _for_axes(self.node_spacing, velocity) / 2**_SQUARINGS
        return jax.lax.fori_loop(
            0, _SQUARINGS, lambda _, half: half + interpolate(half, nodes + half), step
        )

    def node_displacement(self, deformation: Array) -> Array:
        step = self._flowed(deformation)
        return step * _for_axes(self.node_spacing, step)

    def is_unfolded(self, deformation: Array) -> Array:
        nodes = jnp.indices(self.mode_shape[1:], dtype=float)
        return least_jacobian(nodes + self._flowed(deformation)) > _LEAST_JACOBIAN

    def sources(self, deformation: Array) -> Array:
        """(axis, *sites): where each site reads the template, counted from its margin."""
        moves = along_axes(self.node_displacement(deformation), self.hats)
        sites = [one + more for one, more in zip(self.sites, self.margin, strict=True)]
        return jnp.stack(jnp.meshgrid(*sites, indexing="ij")) + moves

    def warp(self, deformation: Array) -> Warp:
        forward, backward = map(self.node_displacement, (deformation, -deformation))
        return Warp(forward, backward, self.node_spacing)


def make_flow(
    sites: list[np.ndarray], shape: tuple[int, ...], nodes: tuple[int, ...], coarse: tuple[int, ...]
) -> Flow:
    """Nodes that span a template of this shape, so many along each axis."""
    modes, hats = [], []
    spacing = (np.array(shape) - 1) / (np.array(nodes) - 1)
    for along, count, step in zip(sites, nodes, spacing, strict=True):
        waves = np.cos(np.pi * np.outer(np.arange(count) + 0.5, np.arange(count)) / count)
        waves[:, 1] = np.linspace(1, -1, count)  # so that a few terms make any change of pose
        basis, triangle = np.linalg.qr(waves)
        modes.append(basis * np.sign(np.diag(triangle)))
        hats.append((1 - np.abs(np.subtract.outer(along / step, np.arange(count)))).clip(0))
    arrays = [tuple(jnp.asarray(one, float) for one in each) for each in (sites, modes, hats)]
    return Flow(arrays[0], arrays[1], arrays[2], jnp.asarray(spacing, float), shape, coarse)
