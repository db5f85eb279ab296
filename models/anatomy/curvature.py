"""How a scan's sum of squares curves in its deformation, near no deformation."""

from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from grenander.models.anatomy.flow import Flow
from grenander.models.grid import interpolate
from grenander.models.template.curvature import between_modes
from grenander.models.template.splines import along_axes


def gauss_newton(flow: Flow, template: Array) -> tuple[Array, Array]:
    """For each channel: Jᵀ J among the coarse terms, and a stand-in for its diagonal.

    That is what the diagonal would be if edges were everywhere as dense as where they are.
    """
    sites, axes = flow.sources(jnp.zeros(flow.size)), range(len(flow.shape))
    triples = zip(flow.hats, flow.modes, flow.coarse, strict=True)
    modes = [hats @ waves[:, :count] for hats, waves, count in triples]
    # Linear interpolation between the nodes damps the short waves.
    damping = [(2 + np.cos(np.pi * np.arange(count) / count)) / 3 for count in flow.mode_shape[1:]]

    def channel(values: Array) -> tuple[Array, Array]:
        slopes = interpolate(jnp.stack([jnp.gradient(values, axis=one) for one in axes]), sites)  # type: ignore[misc]
        pulls = along_axes(slopes**2, [one.T for one in flow.hats]).reshape(len(axes), -1)
        typical = (pulls**2).sum(axis=1) / (pulls.sum(axis=1) + 1e-12)
        diagonal = jnp.outer(typical, jnp.asarray(reduce(np.multiply.outer, damping)))
        return between_modes(slopes[:, None] * slopes[None], modes), diagonal.ravel()

    return jax.lax.map(channel, template)
