"""The model's sufficient statistics, and the parameters that follow from them in closed form."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array
from jax.scipy.linalg import cho_solve, solve_triangular

from grenander.models.template.model import AtlasParameters, AtlasPrior, Component
from grenander.models.template.splines import Splines


class Statistics(NamedTuple):
    """Sums over a component's images. K is K_p at the warped pixels, times the image's gain."""

    images: Array
    projection: Array  # Σ Kᵀ y
    overlap: Array  # Σ Kᵀ K, as `Splines.overlap_table`
    deformation_moment: Array  # Σ β βᵀ
    energy: Array  # Σ |y|²


def image_statistics(splines: Splines, image: Array, deformation: Array) -> Statistics:
    points = splines.sources(deformation)
    gain, offset = splines.gain_and_offset(deformation)
    values = image.reshape(-1, image.shape[-1]) - offset
    return Statistics(
        jnp.ones(()),
        splines.project(points, gain * values),
        splines.overlap_table(points, jnp.full(len(values), gain**2)),
        jnp.outer(deformation, deformation),
        jnp.sum(values**2),
    )


class _Regression(NamedTuple):
    """The least-squares problem for a component's template."""

    overlap: Array
    projection: Array
    energy: Array
    observations: Array

    @classmethod
    def of(cls, splines: Splines, statistics: Statistics) -> _Regression:
        overlap = splines.overlap_matrix(statistics.overlap)
        projection = statistics.projection.reshape(len(overlap), -1)
        pixels = math.prod(splines.grid_shape) * projection.shape[1]
        return cls(overlap, projection, statistics.energy, statistics.images * pixels)

    def template(self, prior: AtlasPrior, noise_variance: Array) -> tuple[Array, Array]:
        """Its posterior mean given σ², and the Cholesky factor of its precision."""
        # Rounding must not make the matrix indefinite where the data outweigh the prior.
        guard = 30 * jnp.finfo(self.overlap.dtype).eps * jnp.diag(jnp.diag(self.overlap))
        root = jnp.linalg.cholesky(
            (self.overlap + guard) / noise_variance + prior.template_precision
        )
        return cho_solve((root, True), self.projection / noise_variance), root

    def _noise_evidence(self, prior: AtlasPrior, template: Array) -> tuple[Array, Array]:
        """The squared residual and the number of values behind it, a conjugate prior's included."""
        squares = self.energy + jnp.vdot(template, self.overlap @ template - 2 * self.projection)
        weight = prior.noise_weight if prior.noise is None else 0
        return jnp.maximum(squares, 0) + weight * prior.noise_variance, self.observations + weight

    def best_noise_variance(self, prior: AtlasPrior, template: Array) -> Array:
        squares, count = self._noise_evidence(prior, template)
        if prior.noise is None:
            return jnp.maximum(squares / count, prior.noise_floor)
        return prior.noise.mode(squares[None], count[None])[0] ** 2

    def draw_noise_variance(self, key: Array, prior: AtlasPrior, template: Array) -> Array:
        squares, count = self._noise_evidence(prior, template)
        if prior.noise is None:
            return jnp.maximum(
                squares / 2 / jax.random.gamma(key, count / 2 + 1), prior.noise_floor
            )
        return prior.noise.draw(key, squares, count.clip(1)) ** 2


def _deformation_evidence(prior: AtlasPrior, statistics: Statistics) -> tuple[Array, Array]:
    scatter = (
        statistics.deformation_moment + prior.deformation_weight * prior.deformation_covariance
    )
    return scatter, statistics.images + prior.deformation_weight


def maximize(
    splines: Splines, prior: AtlasPrior, statistics: Statistics, noise_variances: Array
) -> AtlasParameters:
    """The M-step of a mixture. α and σ² are coupled: they alternate from `noise_variances`."""

    def component(sums: Statistics, noise_variance: Array) -> Component:
        regression = _Regression.of(splines, sums)
        for _ in range(2):
            template, _ = regression.template(prior, noise_variance)
            noise_variance = regression.best_noise_variance(prior, template)
        covariance = jnp.divide(*_deformation_evidence(prior, sums))
        return Component(template.reshape(sums.projection.shape), covariance, noise_variance)

    counts = statistics.images + prior.mixture_weight
    return AtlasParameters(
        counts / counts.sum(),
        jax.vmap(component)(statistics, noise_variances),
    )


def collapsed_log_likelihood(
    splines: Splines, prior: AtlasPrior, sums: Statistics, noise_variance: Array
) -> Array:
    """log p(images | deformations, σ²) with the template integrated out, less a constant."""
    regression = _Regression.of(splines, sums)
    mean, root = regression.template(prior, noise_variance)
    unexplained = regression.energy - jnp.vdot(mean, regression.projection)
    return -unexplained / (2 * noise_variance) - mean.shape[1] * jnp.log(jnp.diag(root)).sum()


def draw_parameters(
    key: Array, splines: Splines, prior: AtlasPrior, statistics: Statistics, noise_variances: Array
) -> AtlasParameters:
    """A Gibbs update of every parameter, given the deformations behind `statistics`."""

    def component(key: Array, sums: Statistics, noise_variance: Array) -> Component:
        template_key, noise_key, covariance_key = jax.random.split(key, 3)
        regression = _Regression.of(splines, sums)
        mean, root = regression.template(prior, noise_variance)
        white = jax.random.normal(template_key, mean.shape)
        template = mean + solve_triangular(root, white, lower=True, trans=1)
        noise_variance = regression.draw_noise_variance(noise_key, prior, template)
        scatter, count = _deformation_evidence(prior, sums)
        law = dist.Wishart(count + len(scatter) + 1, scale_tril=jnp.eye(len(scatter)))
        scatter_root = jnp.linalg.cholesky(scatter)
        covariance = scatter_root @ jnp.linalg.solve(law.sample(covariance_key), scatter_root.T)
        return Component(template.reshape(sums.projection.shape), covariance, noise_variance)

    keys = jax.random.split(key, len(noise_variances) + 1)
    weights = jax.random.dirichlet(keys[0], statistics.images + prior.mixture_weight + 1)
    return AtlasParameters(weights, jax.vmap(component)(keys[1:], statistics, noise_variances))
