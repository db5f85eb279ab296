"""The Gauss–Newton curvature of an image's energy in its deformation."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import Array

from grenander.models.template.model import Whitened
from grenander.models.template.splines import Splines, along_axes, pairs_to_matrix


def between_modes(products: Array, modes: Sequence[Array]) -> Array:
    """Σ over the grid of (axis, axis, *grid) products, between the terms of a displacement."""
    pairs = [jnp.einsum("pi,pj->ijp", one, one).reshape(-1, len(one)) for one in modes]
    sizes = [size for one in modes for size in [one.shape[1]] * 2]
    return pairs_to_matrix(along_axes(products, pairs).reshape(*products.shape[:2], *sizes))


def gauss_newton(splines: Splines, component: Whitened, deformation: Array) -> Array:
    """Jᵀ J / σ² + Γ⁻¹, with J the Jacobian of `Splines.render`, summed one axis at a time."""
    grid, axes = splines.grid_shape, len(splines.pixels)
    gain, _ = splines.gain_and_offset(deformation)
    values, pull_back = jax.vjp(
        lambda points: splines.table_at(component.table, points), splines.sources(deformation)
    )
    # Each pixel depends on its own point alone, so one pull-back a channel gives all the slopes.
    picks = jnp.eye(values.shape[1])[:, None] * jnp.ones_like(values)[None]
    slopes = -gain * jax.vmap(pull_back)(picks)[0]  # (channel, axis, pixel)

    products = (slopes[:, :, None] * slopes[:, None]).sum(axis=0).reshape(axes, axes, *grid)
    matrix = between_modes(products, splines.modes)

    if splines.photometry:
        columns = jnp.stack([values.T, jnp.ones_like(values.T)])  # by gain, by offset
        mixed = (columns[:, :, None] * slopes[None]).sum(axis=1).reshape(2, axes, *grid)
        border = along_axes(mixed, [modes.T for modes in splines.modes]).reshape(2, -1)
        corner = (columns[:, None] * columns[None]).sum(axis=(2, 3))
        matrix = jnp.block([[matrix, border.T], [border, corner]])
    return matrix / component.noise_variance + component.whitener.T @ component.whitener
