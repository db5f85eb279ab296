"""Two ways in which a measured field departs from the plain model: uneven roughness, and outliers.

Both have priors of their own, so that a hypothesis pays for what it leaves them to explain.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array

from grenander.models.cutset.lattice import Lattice

NODE_SPACING = 3  # sites: finer nodes could follow a single outlier, and coarser ones miss a tip
# An outlier's error has a log-uniform standard deviation between these multiples of the field's
# roughness. The largest takes in a no-data value such as −9999.
OUTLIER_SIZES = (1.0, 4.0**13)


def node_weights(size: int) -> np.ndarray:
    """(site, node): linear interpolation along one axis.

    The border has nodes of its own, because a slope there counts as forcing in a free field.
    """
    inner = np.linspace(1, size - 2, max(round((size - 3) / NODE_SPACING), 1) + 1)
    nodes = np.unique([0, *inner, size - 1])
    return np.stack([np.interp(np.arange(size), nodes, unit) for unit in np.eye(len(nodes))], 1)


def sample_roughness(shape: tuple[int, ...], unevenness: Any) -> Array:
    """The forcing's standard deviation at each site, as a multiple of `sigma`.

    Its logarithm is a random walk over the nodes, with steps of `unevenness` and a mean of zero.
    The site `roughness` holds that walk's whitened cosine coefficients.
    """
    rows, columns = map(node_weights, shape)
    nodes = Lattice((rows.shape[1], columns.shape[1]), "free")
    white = numpyro.sample("roughness", dist.Normal().expand(nodes.shape).to_event(2))
    precisions = jnp.where(nodes.constant_mode(), jnp.inf, 4 * nodes.eigenvalues(0.0))
    return jnp.exp(
        unevenness * rows @ nodes.from_spectrum(white / jnp.sqrt(precisions)) @ columns.T
    )


def outlier_sd(rank: Any, scale: float) -> Any:
    """From the smallest outlier at a `rank` of one, to the largest at zero."""
    smallest, largest = OUTLIER_SIZES
    return scale * largest * (smallest / largest) ** rank


def sample_outliers(shape: tuple[int, ...], rate: Any, scale: float) -> Array:
    """The further variance at each site. It is an outlier if its `outlier` site is below `rate`."""
    uniform = numpyro.sample("outlier", dist.Uniform().expand(shape).to_event(2))
    return jnp.where(uniform < rate, outlier_sd(uniform / rate, scale) ** 2, 0)
