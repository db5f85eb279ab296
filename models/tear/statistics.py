"""A template's sufficient statistics under known displacements, and the template that follows.

K reads the template where an image does, by linear interpolation. So Kᵀ W K ties a pixel to its
eight neighbours alone, and its products with nine combs hold all of it.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.sparse.linalg import cg

from grenander.models.cutset import Lattice
from grenander.models.grid import interpolate, spread

_SMOOTHNESS = 8.0  # of the prior: neighbours differ by about 0.7 standard deviations


class Statistics(NamedTuple):
    projection: Array  # Kᵀ W y
    overlap: Array  # Kᵀ W K times each comb


def _combs(shape: tuple[int, ...]) -> Array:
    rows, columns = jnp.indices(shape) % 3
    return jax.nn.one_hot(3 * rows + columns, 9, axis=0)


@jax.jit
def image_statistics(image: Array, displacement: Array, weights: Array) -> Statistics:
    sources = jnp.indices(image.shape) - displacement
    values = jnp.concatenate([image[None], interpolate(_combs(image.shape), sources)])
    sums = spread(image.shape, sources, weights[None] * values)
    return Statistics(sums[0], sums[1:])


def maximize(statistics: Statistics, start: Array) -> Array:
    lattice, combs = Lattice(start.shape, "free"), _combs(start.shape)

    def precision(template: Array) -> Array:
        nearest = jax.lax.reduce_window(
            combs * template[None], 0.0, jax.lax.add, (1, 3, 3), (1, 1, 1), "SAME"
        )
        return (statistics.overlap * nearest).sum(axis=0) + _SMOOTHNESS * lattice.laplacian(
            template
        )

    diagonal = (statistics.overlap * combs).sum(axis=0) + _SMOOTHNESS
    return cg(
        precision, statistics.projection, start, tol=1e-8, maxiter=300, M=lambda one: one / diagonal
    )[0]
