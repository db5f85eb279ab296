"""A scan as a template of voxels, read through an invertible deformation, plus noise."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax import Array
from jax.scipy.linalg import solve_triangular
from numpyro import handlers

from grenander.models.anatomy.flow import Flow
from grenander.models.grid import interpolate
from grenander.models.tracing import MODEL_LOCK

_ROOT_TWO_PI = math.sqrt(2 * math.pi)


class Structured(NamedTuple):
    """A matrix that is dense among a few coarse terms, and diagonal elsewhere."""

    coarse: Array  # their places in a deformation
    block: Array
    diagonal: Array  # ignored at those places

    def __matmul__(self, vector: Array) -> Array:
        return (
            (self.diagonal * vector)
            .at[self.coarse]
            .set(jnp.matmul(self.block, vector[self.coarse], precision="highest"))
        )

    def whitener(self) -> Structured:
        """W with a lower triangular block, such that this matrix's inverse is Wᵀ W."""
        root = jnp.linalg.cholesky(self.block)
        block = solve_triangular(root, jnp.eye(len(root)), lower=True)
        return Structured(self.coarse, block, self.diagonal**-0.5)


class Anatomy(NamedTuple):
    """A population's parameters."""

    template: Array  # (channel, *template shape)
    deformation_covariance: Structured  # Γ
    noise_variance: Array  # for each channel; that of white noise which would say as little


class _Gaussian(dist.Distribution):
    """Its `energy` leaves out the constants, which in a large scan would drown it in rounding."""

    def energy(self, value: Array) -> Array:
        raise NotImplementedError

    def log_normaliser(self, value: Array) -> Array:
        raise NotImplementedError

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        flat = jnp.reshape(value, (-1, *self.event_shape))
        found = jax.vmap(lambda one: self.log_normaliser(one) - self.energy(one))(flat)
        return found.reshape(value.shape[: -len(self.event_shape)])


class _Deformation(_Gaussian):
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

    def energy(self, value: Array) -> Array:
        return jnp.sum((self.whitener @ value) ** 2) / 2

    def log_normaliser(self, value: Array) -> Array:
        coarse, block, diagonal = self.whitener
        return jnp.log(diagonal.at[coarse].set(jnp.diag(block)) / _ROOT_TWO_PI).sum()


class _Scan(_Gaussian):
    """NaN is missing."""

    support = dist.constraints.real
    pytree_data_fields = ("centre", "spread")

    def __init__(self, centre: Array, variances: Array) -> None:
        self.centre = centre
        self.spread = jnp.expand_dims(jnp.sqrt(variances), range(1, centre.ndim))
        super().__init__(event_shape=centre.shape)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        return dist.Normal(self.centre, self.spread).sample(key, sample_shape)

    def energy(self, value: Array) -> Array:
        return jnp.sum((jnp.where(jnp.isnan(value), 0, value - self.centre) / self.spread) ** 2) / 2

    def log_normaliser(self, value: Array) -> Array:
        return -jnp.sum(~jnp.isnan(value) * jnp.log(_ROOT_TWO_PI * self.spread))


def scan_model(
    flow: Flow, anatomy: Anatomy, scan: Array | None = None, whitener: Structured | None = None
) -> Array:
    """Sites: `deformation`, and the (channel, *sites) `scan`, in which NaN is missing.

    Pass the covariance's `whitener` to spare a sampler its factorisation at every step.
    """
    law = _Deformation(whitener or anatomy.deformation_covariance.whitener())
    mean = interpolate(anatomy.template, flow.sources(numpyro.sample("deformation", law)))
    return numpyro.sample("scan", _Scan(mean, anatomy.noise_variance), obs=scan)


def potential(
    flow: Flow, anatomy: Anatomy, scan: Array, whitener: Structured, deformation: Array
) -> Array:
    """−log p(scan, deformation | anatomy), less a constant."""
    model = handlers.substitute(scan_model, {"deformation": deformation})
    with MODEL_LOCK:
        sites = handlers.trace(model).get_trace(flow, anatomy, scan, whitener).values()
    return jnp.asarray(sum(site["fn"].energy(site["value"]) for site in sites))
