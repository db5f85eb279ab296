"""A scan as a template of voxels, read through an invertible deformation, plus noise."""

import math
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array
from jax.scipy.linalg import solve_triangular
from numpyro import handlers

from grenander.models.anatomy.flow import Flow
from grenander.models.anatomy.patches import Appearance, Patches, PatchFit, draw_scan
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

    def among(self, terms: np.ndarray) -> Structured:
        """Its rows and columns for these sorted terms, which include the coarse ones."""
        coarse = np.searchsorted(terms, self.coarse).astype(np.int32)
        return Structured(coarse, self.block, np.asarray(self.diagonal)[terms])  # type: ignore[arg-type]

    def whitener(self) -> Structured:
        """W with a lower triangular block, such that this matrix's inverse is Wᵀ W."""
        root = jnp.linalg.cholesky(self.block)
        block = solve_triangular(root, jnp.eye(len(root)), lower=True)
        return Structured(self.coarse, block, self.diagonal**-0.5)


class Anatomy(NamedTuple):
    """A population's parameters."""

    template: Any  # (channel, *template shape)
    deformation_covariance: Structured  # Γ
    noise_variance: Any  # for each channel, in the usual scan
    patches: Patches = Patches()


class _WithEnergy(dist.Distribution):
    """Its `energy` leaves out the constants, which in a large scan would drown it in rounding."""

    def energy(self, value: Array) -> Array:
        raise NotImplementedError

    def log_normaliser(self, value: Array) -> Array:
        raise NotImplementedError

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        flat = jnp.reshape(value, (-1, *self.event_shape))
        found = jax.vmap(lambda one: self.log_normaliser(one) - self.energy(one))(flat)
        return found.reshape(value.shape[: -len(self.event_shape)])


class _Deformation(_WithEnergy):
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
        return jnp.log(jnp.asarray(diagonal).at[coarse].set(jnp.diag(block)) / _ROOT_TWO_PI).sum()


class _Scan(_WithEnergy):
    """NaN is missing."""

    support = dist.constraints.real
    pytree_data_fields = ("patches", "appearance", "template")

    def __init__(self, patches: Patches, appearance: Appearance, template: Array) -> None:
        self.patches, self.appearance, self.template = patches, appearance, template
        super().__init__(event_shape=template.shape)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        draw = partial(draw_scan, patches=self.patches, appearance=self.appearance)
        keys = jax.random.split(key, math.prod(sample_shape))
        drawn = jax.vmap(partial(draw, template=self.template))(keys)
        return drawn.reshape(sample_shape + self.event_shape)

    def _fit(self, value: Array) -> PatchFit:
        return PatchFit.of(self.patches, self.appearance, self.template, value)

    def energy(self, value: Array) -> Array:
        return self._fit(value).energy(self.appearance.noise_variance)

    def log_normaliser(self, value: Array) -> Array:
        return self._fit(value).log_normaliser(self.appearance.noise_variance)


def scan_model(
    flow: Flow,
    anatomy: Anatomy,
    scan: Array | None = None,
    whitener: Structured | None = None,
    appearance: Appearance | None = None,
) -> Array:
    """Sites: `deformation`, the factor `unfolded`, and the (channel, *sites) `scan`.

    NaN in the scan is missing. Pass the covariance's `whitener` to spare a sampler its
    factorisation at every step. Without an `appearance` the scan has the template's grey levels.
    """
    law = _Deformation(whitener or anatomy.deformation_covariance.whitener())
    deformation = numpyro.sample("deformation", law)
    numpyro.factor("unfolded", jnp.where(flow.is_unfolded(deformation), 0.0, -jnp.inf))
    appearance = appearance or Appearance.plain(anatomy.noise_variance)
    template = interpolate(anatomy.template, flow.sources(deformation))
    with handlers.scale(scale=appearance.weight):
        return numpyro.sample("scan", _Scan(anatomy.patches, appearance, template), obs=scan)


def potential(
    flow: Flow,
    anatomy: Anatomy,
    scan: Array,
    whitener: Structured,
    appearance: Appearance,
    deformation: Array,
) -> Array:
    """−log p(scan, deformation), less a constant, if the deformation does not fold.

    Whether it does is asked once at the end of a move, not at each of its steps.
    """
    model = handlers.substitute(scan_model, {"deformation": deformation})
    with MODEL_LOCK:
        sites = handlers.trace(model).get_trace(flow, anatomy, scan, whitener, appearance)
    likelihood = sites["scan"]["scale"] * sites["scan"]["fn"].energy(scan)
    return sites["deformation"]["fn"].energy(deformation) + likelihood
