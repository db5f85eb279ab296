"""What the classes of an atlas share: how large their deformations are, band by band."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from numpyro import handlers

from grenander.models.scales import ScalePrior, scale_site
from grenander.models.template.model import AtlasPrior, atlas_model
from grenander.models.template.splines import Splines

BANDS = ("shift", "stretch", "long waves", "middle waves", "short waves")
_SLIGHT = 0.1  # of a coefficient


def default_scale_law() -> dist.Distribution:
    """Of each band's `deformation_scale`. Data only narrow Γ₀, as a wider one classifies worse."""
    return dist.Uniform(0.0, 1.0)


def _bands(splines: Splines) -> np.ndarray:
    """For each coefficient of the displacement: the octave of its mode's order."""
    orders = np.indices(splines.mode_shape)[1:].sum(axis=0).ravel()
    return np.ceil(np.log2(orders + 1)).astype(int).clip(0, len(BANDS) - 1)


def scaled(splines: Splines, prior: AtlasPrior, scales: Array | np.ndarray) -> AtlasPrior:
    """With each band's standard deviations in Γ₀ multiplied by its scale."""
    factors = jnp.asarray(scales, float)[_bands(splines)]
    factors = jnp.concatenate([factors, jnp.ones(2 * splines.photometry)])
    covariance = prior.deformation_covariance * jnp.outer(factors, factors)
    return prior._replace(deformation_covariance=covariance)


def best_scales(
    splines: Splines, prior: AtlasPrior, law: ScalePrior, centred: np.ndarray, freedom: int
) -> np.ndarray:
    """For drawn deformations less their components' means, with these degrees of `freedom`."""
    bands = _bands(splines)
    squares = (np.sum(centred**2, axis=0) / np.diag(prior.deformation_covariance))[: len(bands)]
    sums, sizes = (np.bincount(bands, part, len(BANDS)) for part in (squares, None))
    # Without data, and where the law is flat, Γ₀ stays as it is.
    return law.mode(sums + _SLIGHT, freedom * sizes + _SLIGHT)


def classes_model(
    splines: Splines,
    prior: AtlasPrior,
    laws: Mapping[str, Any],
    components: Sequence[int],
    images: Sequence[Array],
    unit: float = 1.0,
) -> None:
    """The site `deformation_scale`, and `atlas_model` of each class's standardised images.

    Their sites are `class0/template` and so on. `laws` are those of `deformation_scale` and, if it
    is not the conjugate one, of `noise`, which is `unit` times that of the standardised images.
    """
    scales = scale_site("deformation_scale", laws["deformation_scale"], (len(BANDS),))
    prior, noise = scaled(splines, prior, scales), laws.get("noise")
    for number, (count, own) in enumerate(zip(components, images, strict=True)):
        with handlers.scope(prefix=f"class{number}"):
            atlas_model(splines, prior, own, components=count, noise=noise, unit=unit)
