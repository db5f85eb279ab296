"""How a scan's energy curves in its deformation, near no deformation."""

from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from grenander.models.anatomy.flow import Flow
from grenander.models.anatomy.model import Anatomy
from grenander.models.grid import interpolate
from grenander.models.template.curvature import between_modes
from grenander.models.template.splines import along_axes


def stiffness(flow: Flow, anatomy: Anatomy, precision: Array, sources: Array) -> Array:
    """(axis, axis, *node): the Gauss–Newton curvature in a node's displacement, lumped on it.

    `precision` is that of an `Appraisal`.
    """
    strides, template = flow.strides.tolist(), anatomy.template
    slopes = [jnp.gradient(template, axis=1 + axis) / side for axis, side in enumerate(strides)]
    # One at a time, as all at once would take several times the memory.
    slopes = jax.lax.map(lambda slope: interpolate(slope, sources), jnp.stack(slopes))
    weights, to_nodes = (
        anatomy.patches.at_sites(precision, slopes[0].shape),
        [hats.T for hats in flow.hats],
    )
    return jax.lax.map(
        lambda first: along_axes(((weights * first)[None] * slopes).sum(axis=1), to_nodes), slopes
    )


def gauss_newton(flow: Flow, stiffness: Array) -> tuple[Array, Array]:
    """Jᵀ J among the coarse terms, and a stand-in for its diagonal.

    That is what the diagonal would be if edges were everywhere as dense as where they are.
    """
    pulls = jnp.einsum("aa...->a...", stiffness).reshape(len(stiffness), -1)
    typical = (pulls**2).sum(axis=1) / (pulls.sum(axis=1) + 1e-12)
    # Linear interpolation between the nodes damps the short waves.
    norms = [
        (2 + np.cos(np.pi * np.arange(modes.shape[1]) / len(modes))) / 3 * (modes**2).sum(axis=0)
        for modes in flow.modes
    ]
    diagonal = jnp.outer(typical, reduce(jnp.kron, map(jnp.asarray, norms)))
    pairs = zip(flow.modes, flow.coarse, strict=True)
    return between_modes(stiffness, [modes[:, :count] for modes, count in pairs]), diagonal.ravel()
