"""The quadratic form of section 4: its expansion (43), and curve integrals for smooth fields.

Lengths are in pixels, so the factor of (45) is ¼. A cut field is not smooth across its own curve,
so these integrals do not find one; `relaxed_model` has the gradient that does.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.ndimage import map_coordinates
from jax.typing import ArrayLike

from grenander.models.cutset.arcs import arc_points
from grenander.models.cutset.cuts import Cutset
from grenander.models.cutset.operator import cut_operator


class Expansion(NamedTuple):
    """The terms of (43). ‖L(c) f‖² is `uncut − 2 cross + cut`."""

    uncut: Array  # ‖L₀ f‖²
    cross: Array  # (L₀ f, N(c) f)
    cut: Array  # ‖N(c) f‖²


class Placement(NamedTuple):
    """The group elements of (47), in the order that `arc_points` takes them."""

    rotations: ArrayLike
    scale: ArrayLike
    translation: ArrayLike


def cut_form(cutset: Cutset, first: Array, second: Array) -> Array:
    """(F, N(c) G), the sum (44)."""
    return jnp.sum(first * cut_operator(cutset, second))


def expansion(cutset: Cutset, a: ArrayLike, field: Array) -> Expansion:
    uncut, cut = cutset.lattice.laplacian(field) + a * field, cut_operator(cutset, field)
    return Expansion(jnp.sum(uncut**2), cut_form(cutset, uncut, field), jnp.sum(cut**2))


def curve_integral(
    placement: Placement, generators: ArrayLike, first: Array, second: Array, nodes: int = 64
) -> Array:
    """(F, N(c) G) as the integral (45), with `nodes` points on each generator.

    A step along y cuts edges along x, so it is |dy| that goes with ∂F/∂x ∂G/∂x.
    """
    points = arc_points(generators, *placement)
    steps, fractions = jnp.diff(points, axis=0), (jnp.arange(nodes) + 0.5) / nodes
    x, y = points[:-1].T[..., None] + steps.T[..., None] * fractions[None, None]
    along_x, along_y = (jnp.diff(first, axis=axis) * jnp.diff(second, axis=axis) for axis in (1, 0))
    h = [  # (46), whose differences lie halfway between sites
        map_coordinates(along_x, [y, x - 0.5], order=1).mean(axis=1),
        map_coordinates(along_y, [y - 0.5, x], order=1).mean(axis=1),
    ]
    return (h[0] @ jnp.abs(steps[:, 1]) + h[1] @ jnp.abs(steps[:, 0])) / 4


def curve_integral_gradient(
    placement: Placement, generators: ArrayLike, first: Array, second: Array
) -> Placement:
    """(49) to (51), for the translation, the scale and each generator's rotation."""
    return jax.grad(curve_integral)(placement, generators, first, second)
