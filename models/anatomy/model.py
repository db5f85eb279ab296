"""A scan as a template of voxels, read through an invertible deformation, plus noise."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax import Array
from jax.scipy.linalg import solve_triangular
from numpyro.infer.util import log_density

from grenander.models.anatomy.flow import Flow
from grenander.models.anatomy.grid import interpolate
from grenander.models.tracing import MODEL_LOCK


class Structured(NamedTuple):
    """A matrix that is dense among a few coarse terms, and diagonal elsewhere."""

    coarse: Array  # their places in a deformation
    block: Array
    diagonal: Array  # ignored at those places

    def __matmul__(self, vector: Array) -> Array:
        return (self.diagonal * vector).at[self.coarse].set(self.block @ vector[self.coarse])

    def whitener(self) -> "Structured":
        """W with a lower triangular block, such that this matrix's inverse is Wᵀ W."""
        root = jnp.linalg.cholesky(self.block)
        block = solve_triangular(root, jnp.eye(len(root)), lower=True)
        return Structured(self.coarse, block, self.diagonal**-0.5)


class Anatomy(NamedTuple):
    """A population's parameters."""

    template: Array  # (channel, *template shape)
    deformation_covariance: Structured  # Γ
    noise_variance: Array  # for each channel; that of white noise which would say as little


class _Deformation(dist.Distribution):
    support = dist.constraints.real_vector
    pytree_data_fields = ("whitener",)

    def __init__(self, whitener: Structured) -> None:
        self.whitener = whitener
        super().__init__(event_shape=whitener.diagonal.shape)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        coarse, block, diagonal = self.whitener
        root = Structured(coarse, jnp.linalg.inv(block), 1 / diagonal)
        white = jax.random.normal(key, sample_shape + self.event_shape)
        return jnp.vectorize(root.__matmul__, signature="(n)->(n)")(white)

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        coarse, block, diagonal = self.whitener
        white = jnp.vectorize(self.whitener.__matmul__, signature="(n)->(n)")(value)
        log_det = jnp.log(diagonal.at[coarse].set(jnp.diag(block))).sum()
        return dist.Normal().log_prob(white).sum(axis=-1) + log_det


def scan_model(
    flow: Flow, anatomy: Anatomy, scan: Array | None = None, whitener: Structured | None = None
) -> Array:
    """Sites: `deformation`, and the (channel, *sites) `scan`, in which NaN is missing.

    Pass the covariance's `whitener` to spare a sampler its factorisation at every step.
    """
    law = _Deformation(whitener or anatomy.deformation_covariance.whitener())
    mean = interpolate(anatomy.template, flow.sources(numpyro.sample("deformation", law)))
    spreads = jnp.expand_dims(jnp.sqrt(anatomy.noise_variance), range(1, mean.ndim))
    seen = True if scan is None else jnp.isfinite(scan)
    noise = dist.Normal(mean, spreads).mask(seen).to_event(mean.ndim)
    return numpyro.sample("scan", noise, obs=None if scan is None else jnp.nan_to_num(scan))


def potential(
    flow: Flow, anatomy: Anatomy, scan: Array, whitener: Structured, deformation: Array
) -> Array:
    """−log p(scan, deformation | anatomy)."""
    with MODEL_LOCK:
        arguments = (flow, anatomy, scan, whitener)
        return -log_density(scan_model, arguments, {}, {"deformation": deformation})[0]
