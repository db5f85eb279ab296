"""What a scan adds to the sufficient statistics, and the parameters that follow from their sums."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from grenander.models.anatomy.flow import Flow
from grenander.models.anatomy.model import Anatomy, Structured
from grenander.models.anatomy.prior import BANDS, Prior
from grenander.models.grid import interpolate, spread
from grenander.models.template.splines import along_axes, gaussian_kernel

_LEAST_VARIANCE = 1e-3  # of standardised scans
_BORROWED = 0.02  # scans' worth of weight that a template's voxel takes from its neighbours
_MOST_LEARNED = 0.3
_TRUST = 1.5  # best on held-out training scans, from a flat optimum


class Residuals(NamedTuple):
    """Mean squares for each channel: of the residuals, and of their (axis, channel) steps."""

    squares: Array
    steps: Array

    @classmethod
    def of(cls, residuals: Array) -> Residuals:
        def mean_square(values: Array) -> Array:
            return jnp.nan_to_num(jnp.nanmean(values.reshape(len(values), -1) ** 2, axis=1))

        steps = [jnp.diff(residuals, axis=axis) for axis in range(1, residuals.ndim)]
        return cls(mean_square(residuals), jnp.stack(list(map(mean_square, steps))))

    def noise_variance(self) -> Array:
        """Theirs, times the number of voxels over which they are correlated."""
        correlations = (1 - self.steps / (2 * self.squares[None] + 1e-12)).clip(0.01, 0.99)
        reaches = jnp.sqrt(-jnp.pi / jnp.log(correlations)).clip(1)  # for a Gaussian correlation
        return self.squares.clip(_LEAST_VARIANCE) * reaches.prod(axis=0) / _TRUST


class Statistics(NamedTuple):
    """Means over scans. K interpolates the template where a scan reads it."""

    projection: Array  # Kᵀ y
    coverage: Array  # Kᵀ 1
    squares: Array  # of the deformation's terms
    moment: Array  # β βᵀ among the coarse terms
    residuals: Residuals


def blurred(values: Array, sites: tuple[Array, ...], widths: Array) -> Array:
    """(channel, *sites) under a Gaussian filter that leaves missing values out, and missing."""
    kernels = [
        gaussian_kernel(one, one, width + 1e-3) for one, width in zip(sites, widths, strict=True)
    ]
    seen = jnp.isfinite(values)
    totals, counts = (along_axes(one, kernels) for one in (jnp.nan_to_num(values), 1.0 * seen))
    return jnp.where(seen, totals / counts, jnp.nan)


@jax.jit
def scan_statistics(flow: Flow, anatomy: Anatomy, scan: Array, deformation: Array) -> Statistics:
    sources, coarse = flow.sources(deformation), deformation[anatomy.deformation_covariance.coarse]
    values = jnp.concatenate([jnp.nan_to_num(scan), jnp.isfinite(scan[:1])])
    sums = spread(flow.template_shape, sources, values)
    residuals = Residuals.of(scan - interpolate(anatomy.template, sources))
    return Statistics(sums[:-1], sums[-1:], deformation**2, jnp.outer(coarse, coarse), residuals)


def _covariance(prior: Prior, means: Statistics, count: Array) -> Structured:
    coarse, block, diagonal = prior.covariance
    totals, terms = (
        jnp.bincount(prior.bands, one * ~prior.free, length=BANDS)
        for one in (means.squares / diagonal, 1.0)
    )
    # Left to themselves, short waves would come to explain differences of grey level.
    scales = 1 + (count / (count + prior.weight)).clip(0, _MOST_LEARNED) * (
        totals - terms
    ) / terms.clip(1)
    diagonal *= scales[prior.bands]
    block += count / (count + prior.weight + prior.free.sum()) * (means.moment - block)
    free = jnp.outer(prior.free[coarse], prior.free[coarse])
    return Structured(coarse, jnp.where(free, block, jnp.diag(diagonal[coarse])), diagonal)


def maximize(prior: Prior, means: Statistics, count: Array) -> Anatomy:
    """For `count` scans. Kᵀ K is lumped on its diagonal, so the template is a weighted mean."""
    sums = jnp.concatenate([means.projection, means.coverage])
    sites = tuple(jnp.arange(side, dtype=float) for side in sums.shape[1:])
    for width, weight in ((1.0, _BORROWED), (max(sums.shape) / 10, 1e-2 * _BORROWED)):
        sums += weight * blurred(sums, sites, jnp.full(len(sites), width))
    return Anatomy(
        sums[:-1] / (sums[-1:] + 1e-12),
        _covariance(prior, means, count),
        means.residuals.noise_variance(),
    )
