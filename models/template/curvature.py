"""The Gauss–Newton curvature of an image's energy in its deformation."""

import jax
import jax.numpy as jnp
from jax import Array

from grenander.models.template.model import Whitened
from grenander.models.template.splines import Splines, along_axes, pairs_to_matrix


def gauss_newton(splines: Splines, component: Whitened, deformation: Array) -> Array:
    """Jᵀ J / σ² + Γ⁻¹, with J the Jacobian of `Splines.render`, summed one axis at a time."""
    grid, axes = splines.grid_shape, len(splines.pixels)
    gain, _ = splines.gain_and_offset(deformation)
    values, pull_back = jax.vjp(
        lambda points: splines.template_at(component.template, points), splines.sources(deformation)
    )
    # Each pixel depends on its own point alone, so one pull-back a channel gives all the slopes.
    picks = jnp.eye(values.shape[1])[:, None] * jnp.ones_like(values)[None]
    slopes = -gain * jax.vmap(pull_back)(picks)[0]  # (channel, axis, pixel)

    products = (slopes[:, :, None] * slopes[:, None]).sum(axis=0).reshape(axes, axes, *grid)
    mode_pairs = [jnp.einsum("pi,pj->ijp", m, m).reshape(-1, len(m)) for m in splines.modes]
    paired_shape = [size for size in splines.mode_shape for _ in range(2)]
    matrix = pairs_to_matrix(along_axes(products, mode_pairs).reshape(paired_shape))

    if splines.photometry:
        columns = jnp.stack([values.T, jnp.ones_like(values.T)])  # by gain, by offset
        mixed = (columns[:, :, None] * slopes[None]).sum(axis=1).reshape(2, axes, *grid)
        border = along_axes(mixed, [modes.T for modes in splines.modes]).reshape(2, -1)
        corner = (columns[:, None] * columns[None]).sum(axis=(2, 3))
        matrix = jnp.block([[matrix, border.T], [border, corner]])
    return matrix / component.noise_variance + component.whitener.T @ component.whitener
