"""Kernel splines for the template and its deformation, on any number of axes.

Every kernel is a product over the axes, so no pixels × control points matrix is ever formed.
Images are (*grid, channel); a template's coefficients are (*control grid, channel).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from grenander.models.grid import interpolate

_TABLE_MARGIN = 4  # spacings beyond the last kernel, where it has died away
_TABLE_AXES = 2  # a volume's table would take longer to fill than it saves


def along_axes(values: Array, matrices: Sequence[Array]) -> Array:
    """Apply one (new, old) matrix to each of the trailing axes; in full precision on a GPU too."""
    for matrix in matrices:
        values = jnp.tensordot(
            values, matrix, axes=(values.ndim - len(matrices), 1), precision="highest"
        )
    return values


def gaussian_kernel(first: ArrayLike, second: ArrayLike, width: ArrayLike) -> Array:
    return jnp.exp(-0.5 * (jnp.subtract.outer(first, second) / width) ** 2)


def _scatter(kernels: Sequence[Array], values: Array) -> Array:
    """Σ over points of values × the product of (knot, point) kernels: (*knots, channel)."""
    spread = values.T
    for kernel in kernels[:0:-1]:
        spread = jnp.einsum("kp,...p->k...p", kernel, spread)
    return jnp.tensordot(kernels[0], spread, axes=(1, -1))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Splines:
    """Where the pixels and the kernels are, an entry an axis.

    A deformation is one vector: the coefficients β of the displacement along each axis in turn,
    then, with `photometry`, the image's departure from unit gain and its offset.
    """

    pixels: tuple[Array, ...]
    control_points: tuple[Array, ...]  # of the template; evenly spaced
    widths: tuple[Array, ...]  # of the template's Gaussian kernel K_p
    modes: tuple[Array, ...]  # (pixel, mode): orthonormal splines in the deformation kernel K_g
    photometry: bool = field(metadata={"static": True})

    @property
    def grid_shape(self) -> tuple[int, ...]:
        return tuple(len(axis) for axis in self.pixels)

    @property
    def control_shape(self) -> tuple[int, ...]:
        return tuple(len(axis) for axis in self.control_points)

    @property
    def mode_shape(self) -> tuple[int, ...]:
        return (len(self.pixels), *(axis.shape[1] for axis in self.modes))

    @property
    def deformation_size(self) -> int:
        return math.prod(self.mode_shape) + 2 * self.photometry

    def displacement(self, deformation: Array) -> Array:
        """v at the pixels: (axis, *grid)."""
        coefficients = deformation[: math.prod(self.mode_shape)].reshape(self.mode_shape)
        return along_axes(coefficients, self.modes)

    def gain_and_offset(self, deformation: Array) -> tuple[Array | float, Array | float]:
        return (1 + deformation[-2], deformation[-1]) if self.photometry else (1.0, 0.0)

    def sources(self, deformation: Array) -> Array:
        """x − v(x), where each pixel reads the template: (axis, pixel)."""
        grid = jnp.stack(jnp.meshgrid(*self.pixels, indexing="ij"))
        return (grid - self.displacement(deformation)).reshape(len(grid), -1)

    def _kernels(self, points: Array) -> list[Array]:
        return list(map(gaussian_kernel, self.control_points, points, self.widths, strict=True))

    def template_at(self, template: Array, points: Array) -> Array:
        """K_p α at (axis, point) positions: (point, channel)."""
        first, *others = self._kernels(points)
        values = jnp.tensordot(template, first, axes=(0, 0))
        for kernel in others:
            values = (values * jnp.expand_dims(kernel, range(1, values.ndim - 1))).sum(axis=0)
        return values.T

    def _table_axes(self) -> list[tuple[Array, Array, int]]:
        """For each axis: the first place, the step and the number of places."""
        spans = [count - 1 + 2 * _TABLE_MARGIN for count in self.control_shape]
        fine = 16 // len(spans)  # places to a spacing
        spacings = [knots[1] - knots[0] for knots in self.control_points]
        triples = zip(self.control_points, spacings, spans, strict=True)
        return [
            (knots[0] - _TABLE_MARGIN * one, one / fine, fine * span + 1)
            for knots, one, span in triples
        ]

    def tabulate(self, template: Array) -> Array:
        """K_p α on a fine grid, (channel, *places). Samplers read that seven times faster."""
        if len(self.pixels) > _TABLE_AXES:
            return template
        kernels = []
        for (first, step, count), knots, width in zip(
            self._table_axes(), self.control_points, self.widths, strict=True
        ):
            narrow = jnp.sqrt(width**2 - step**2 / 6)  # linear interpolation widens it again
            kernels.append(
                gaussian_kernel(first + step * jnp.arange(count), knots, narrow) * (width / narrow)
            )
        return along_axes(jnp.moveaxis(template, -1, 0), kernels)

    def table_at(self, table: Array, points: Array) -> Array:
        """`template_at` from the table, to about a thousandth of the template's amplitude."""
        if len(self.pixels) > _TABLE_AXES:
            return self.template_at(table, points)
        pairs = zip(points, self._table_axes(), strict=True)
        return interpolate(
            table, jnp.stack([(along - first) / step for along, (first, step, _) in pairs])
        ).T

    def render(self, template: Array, deformation: Array, *, tabulated: bool = False) -> Array:
        """The noiseless image: (*grid, channel)."""
        gain, offset = self.gain_and_offset(deformation)
        values = (self.table_at if tabulated else self.template_at)(
            template, self.sources(deformation)
        )
        return (gain * values + offset).reshape(*self.grid_shape, -1)

    def project(self, points: Array, values: Array) -> Array:
        """Kᵀ y for (point, channel) values at these points."""
        return _scatter(self._kernels(points), values)

    def overlap_table(self, points: Array, weights: Array) -> Array:
        """Kᵀ diag(weights) K, in the compact form that `overlap_matrix` expands.

        Two Gaussian kernels multiply to one at their midpoint, so sums on the grid of midpoints
        hold the whole matrix.
        """
        kernels = []
        for knots, along, width in zip(self.control_points, points, self.widths, strict=True):
            midpoints = jnp.linspace(knots[0], knots[-1], 2 * len(knots) - 1)
            kernels.append(gaussian_kernel(midpoints, along, width / math.sqrt(2)))
        return _scatter(kernels, weights[:, None])[..., 0]

    def overlap_matrix(self, table: Array) -> Array:
        for knots, width in zip(self.control_points, self.widths, strict=True):
            index = jnp.arange(len(knots))
            apart = gaussian_kernel(knots, knots, width * math.sqrt(2))
            table = jnp.moveaxis(table, 0, -1)[..., jnp.add.outer(index, index)]
            table = jnp.einsum("...ij,ij->...ij", table, apart)
        return pairs_to_matrix(table)


def pairs_to_matrix(pairs: Array) -> Array:
    """From axes (i₀, j₀, i₁, j₁, …) to a matrix with rows (i₀, i₁, …) and columns (j₀, j₁, …)."""
    order = [*range(0, pairs.ndim, 2), *range(1, pairs.ndim, 2)]
    return pairs.transpose(order).reshape(math.prod(pairs.shape[::2]), -1)
