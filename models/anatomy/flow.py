"""Invertible deformations: the flow for unit time of a stationary velocity field.

The flow is integrated on a grid of nodes a few voxels apart, and is multilinear between them.
Positions and displacements are in voxels of the template.
"""

import math
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from grenander.models.grid import block_means, interpolate, least_jacobian
from grenander.models.template.splines import along_axes

_LEAST_JACOBIAN = 0.03


def _for_axes(numbers: Array | np.ndarray, like: Array) -> Array:
    return jnp.expand_dims(numbers, range(1, like.ndim))


def _hats(places: np.ndarray, count: int) -> np.ndarray:
    """(place, node) weights of linear interpolation."""
    return (1 - np.abs(np.subtract.outer(places, np.arange(count)))).clip(0)


def _on_device(**lists: list[np.ndarray]) -> dict[str, Any]:
    return {
        name: tuple(jnp.asarray(part, float) for part in parts) for name, parts in lists.items()
    }


class Warp(NamedTuple):
    """A map between a scan and its template, by (axis, *node) displacements."""

    forward: Array  # to the template
    backward: Array  # nearly its inverse
    node_spacing: Array

    def read(self, field: Array, points: Array) -> Array:
        """A (channel, *node) field at (axis, …) points."""
        return interpolate(field, points / _for_axes(self.node_spacing, points))

    def _moved(self, moves: Array, points: Array) -> Array:
        return points + self.read(moves, points)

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
    stride: tuple[int, ...] = field(default=(), metadata={"static": True})  # see `coarsened`
    squarings: int = field(default=4, metadata={"static": True})

    @property
    def margin(self) -> tuple[int, ...]:
        return tuple(math.ceil(side / 12) for side in self.shape)

    @property
    def mode_shape(self) -> tuple[int, ...]:
        return (len(self.modes), *(modes.shape[1] for modes in self.modes))

    @property
    def node_shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.modes))

    @property
    def strides(self) -> np.ndarray:
        return np.array(self.stride or [1] * len(self.shape))

    @property
    def size(self) -> int:
        return math.prod(self.mode_shape)

    @property
    def template_shape(self) -> tuple[int, ...]:
        sides = np.add(self.shape, 2 * np.array(self.margin))
        return tuple((-(-sides // self.strides)).tolist())

    def _flowed(self, deformation: Array) -> Array:
        """Where the nodes go, counted in nodes: by scaling and squaring."""
        nodes = jnp.indices(self.node_shape, dtype=float)
        velocity = along_axes(deformation.reshape(self.mode_shape), self.modes)
        step = velocity / _for_axes(self.node_spacing, velocity) / 2**self.squarings
        return jax.lax.fori_loop(
            0, self.squarings, lambda _, half: half + interpolate(half, nodes + half), step
        )

    def node_displacement(self, deformation: Array) -> Array:
        step = self._flowed(deformation)
        return step * _for_axes(self.node_spacing, step)

    def is_unfolded(self, deformation: Array) -> Array:
        nodes = jnp.indices(self.node_shape, dtype=float)
        return least_jacobian(nodes + self._flowed(deformation)) > _LEAST_JACOBIAN

    @property
    def still_sources(self) -> list[Array]:
        """For each axis, `sources` without a deformation."""
        triples = zip(self.sites, self.margin, self.strides.tolist(), strict=True)
        return [(sites + margin + 0.5) / stride - 0.5 for sites, margin, stride in triples]

    def sources(self, deformation: Array) -> Array:
        """(axis, *sites): where each site reads the template, counted from its margin."""
        moves = self.node_displacement(deformation)
        moves = along_axes(moves / _for_axes(self.strides, moves), self.hats)
        return jnp.stack(jnp.meshgrid(*self.still_sources, indexing="ij")) + moves

    def coarsened(self, stride: tuple[int, ...]) -> Flow:
        """For scans and a template in `block_means`. It has the longer waves, on fewer nodes."""
        if max(stride) == 1:
            return self
        counts = np.maximum(-(-np.array(self.node_shape) // stride), self.coarse)
        spacing = (np.array(self.shape) - 1) / (counts - 1)
        sites, modes, hats = [], [], []
        for axis, count in enumerate(counts.tolist()):
            sites.append(
                block_means(np.asarray(self.sites[axis])[None], stride[axis : axis + 1])[0]
            )
            hats.append(_hats(sites[-1] / spacing[axis], count))
            fine = np.asarray(self.modes[axis])
            modes.append(_hats(np.linspace(0, len(fine) - 1, count), len(fine)) @ fine[:, :count])
        arrays = _on_device(sites=sites, modes=modes, hats=hats)
        return replace(self, **arrays, node_spacing=jnp.asarray(spacing, float), stride=stride)

    def terms_of(self, coarser: Flow) -> np.ndarray:
        """Where the terms of a `coarsened` flow stand among this one's."""
        return np.ravel_multi_index(tuple(np.indices(coarser.mode_shape)), self.mode_shape).ravel()

    def warp(self, deformation: Array) -> Warp:
        forward, backward = map(self.node_displacement, (deformation, -deformation))
        rough = Warp(forward, backward, self.node_spacing)
        nodes = jnp.indices(self.node_shape, dtype=float)
        nodes *= _for_axes(self.node_spacing, nodes)
        return rough._replace(backward=rough.from_template(nodes) - nodes)


def make_flow(
    sites: list[np.ndarray],
    shape: tuple[int, ...],
    nodes: tuple[int, ...],
    coarse: tuple[int, ...],
    squarings: int = 4,
) -> Flow:
    """Nodes that span a template of this shape, so many along each axis."""
    modes, hats = [], []
    spacing = (np.array(shape) - 1) / (np.array(nodes) - 1)
    for along, count, step in zip(sites, nodes, spacing, strict=True):
        waves = np.cos(np.pi * np.outer(np.arange(count) + 0.5, np.arange(count)) / count)
        waves[:, 1] = np.linspace(1, -1, count)  # so that a few terms make any change of pose
        basis, triangle = np.linalg.qr(waves)
        modes.append(basis * np.sign(np.diag(triangle)))
        hats.append(_hats(along / step, count))
    arrays = _on_device(sites=sites, modes=modes, hats=hats)
    return Flow(
        **arrays,
        node_spacing=jnp.asarray(spacing, float),
        shape=shape,
        coarse=coarse,
        squarings=squarings,
    )
