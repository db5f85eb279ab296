"""A population of scans as one NumPyro model, with the priors of its parameters."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array
from numpyro import handlers

from grenander.models.anatomy.flow import Flow
from grenander.models.anatomy.model import Anatomy, Structured, scan_model
from grenander.models.anatomy.patches import Appearance, Patches
from grenander.models.anatomy.prior import BANDS, Prior
from grenander.models.anatomy.statistics import TEMPLATE_SD
from grenander.models.scales import scale_site


def _covariance(prior: Prior, law: Any, centres: np.ndarray) -> Structured:
    diagonal = prior.variances * scale_site("strain", law, (BANDS,))[prior.bands] ** 2
    centre = np.diag(prior.variances[prior.free] * centres[prior.bands[prior.free]] ** 2)
    wishart = dist.Wishart(prior.weight + len(centre) + 1, rate_matrix=prior.weight * centre)
    free_block = jnp.linalg.inv(numpyro.sample("deformation_precision", wishart))
    free = np.searchsorted(prior.coarse, prior.free)
    block = jnp.diag(diagonal[prior.coarse]).at[np.ix_(free, free)].set(free_block)
    return Structured(jnp.asarray(prior.coarse), block, diagonal)


def population_model(
    flow: Flow,
    prior: Prior,
    laws: Mapping[str, Any],
    centres: np.ndarray,
    patches: Patches,
    appearances: Sequence[Appearance],
    scans: Sequence[Array | None] | None = None,
    unit: float = 1.0,
) -> None:
    """Sites: `template`, `strain`, `deformation_precision`; `scan0/noise`, `scan0/scan`, and so on.

    `laws` are those of `strain` and of `noise`, which is `unit` times that of the standardised
    scans. `centres` are the strains about which the longest waves' covariance lies. The scans'
    gains, offsets and weights are those of their `appearances`. `scans` are posed and standardised.
    """
    channels = len(appearances[0].gain)
    shape = (channels, *flow.template_shape)
    template = numpyro.sample("template", dist.Normal(0, TEMPLATE_SD).expand(shape).to_event())
    steps = sum(jnp.sum(jnp.diff(template, axis=axis) ** 2) for axis in range(1, len(shape)))
    numpyro.factor("smoothness", -prior.smoothness * steps / 2)
    covariance = _covariance(prior, laws["strain"], centres)
    anatomy, whitener = (
        Anatomy(template, covariance, jnp.ones(channels), patches),
        covariance.whitener(),
    )
    for number, appearance in enumerate(appearances):
        with handlers.scope(prefix=f"scan{number}"):
            variance = (scale_site("noise", laws["noise"], (channels,)) / unit) ** 2
            scan = None if scans is None else scans[number]
            scan_model(flow, anatomy, scan, whitener, appearance._replace(noise_variance=variance))
