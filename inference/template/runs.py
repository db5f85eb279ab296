"""A class of images under SAEM: how a run starts, advances and is watched."""

import warnings
from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import solve_triangular

from grenander.inference import saem
from grenander.inference.convergence import Watched
from grenander.inference.hmc import HMCInfo
from grenander.inference.template.population import Hidden, Mixture, Population, map_images, pick
from grenander.inference.template.registration import register
from grenander.models.template import AtlasParameters, AtlasPrior, Component

_FIRST_STEP_SIZE = 0.2


@jax.jit
def watch(
    population: Population, latent: Hidden, parameters: AtlasParameters, info: HMCInfo
) -> Watched:
    splines, present = population.splines, population.present
    tables = jax.vmap(splines.tabulate)(parameters.components.template)

    def misfit(image: Array, label: Array, deformation: Array) -> Array:
        fitted = splines.render(pick(tables, label), deformation, tabulated=True)
        return jnp.mean((image - fitted) ** 2)

    misfits = map_images(misfit, population.images, latent.label, latent.deformation)
    # A lone image has no spread about its own mean, and would look like a stuck chain.
    several = population.shares(latent).sum(axis=0) > 1
    centres = jnp.where(several[:, None], population.component_means(latent), 0)
    centred = latent.deformation - centres[latent.label]
    root = jnp.linalg.cholesky(population.prior.deformation_covariance)
    spreads = jnp.mean(solve_triangular(root, centred.T, lower=True) ** 2, axis=0)
    share = present / present.sum()
    return Watched(
        jnp.sqrt(share @ misfits),
        jnp.sqrt(share @ spreads),
        share @ info.acceptance_rate,
        present @ info.diverging,
    )


@jax.jit
def _mode_residuals(population: Population, latent: Hidden, parameters: AtlasParameters) -> Array:
    splines, mixture = population.splines, Mixture.of(population.splines, parameters)

    def residual(image: Array, label: Array, start: Array) -> Array:
        component = mixture.component(label)
        found = register(splines, component, image, start, jnp.full(4, component.noise_variance))
        return image - splines.render(component.table, found.mode, tabulated=True)

    return map_images(residual, population.images, latent.label, latent.deformation)


class Run(NamedTuple):
    population: Population
    state: saem.State

    @property
    def size(self) -> int:
        """Images, without the padding that follows them."""
        return int(np.sum(self.population.present))

    @property
    def images(self) -> np.ndarray:
        return np.asarray(self.population.images)[: self.size]

    def residuals(self) -> np.ndarray:
        found = _mode_residuals(self.population, self.state.latent, self.state.parameters)
        return np.asarray(found)[: self.size]

    def explained(self) -> np.ndarray:
        """The share of each image's variance that its warped template explains."""
        axes = tuple(range(1, self.images.ndim))
        return 1 - np.mean(self.residuals() ** 2, axes) / (self.images.var(axes) + 1e-12)

    def with_prior(self, prior: AtlasPrior) -> Run:
        return self._replace(population=replace(self.population, prior=prior))

    def advance(self, key: Array, schedule: saem.Schedule) -> tuple[Run, Watched]:
        """Go on from here with a new schedule. Also gives what each iteration looked like."""
        start = self.state._replace(iteration=0)
        state, trace = saem.run(
            key,
            self.population,
            schedule,
            start,
            lambda state, info: watch(self.population, state.latent, state.parameters, info),
        )
        return self._replace(state=state), trace

    def burn_in(self, key: Array, iterations: int) -> Run:
        return self.advance(key, saem.Schedule(iterations, iterations))[0]


def cluster(images: np.ndarray, components: int, seed: int) -> np.ndarray:
    """Starting labels, by k-means on the pixels."""
    if components == 1:
        return np.zeros(len(images), int)
    from sklearn.cluster import KMeans

    with warnings.catch_warnings(action="ignore"):  # repeated images leave a cluster empty
        return KMeans(components, n_init=5, random_state=seed).fit_predict(
            images.reshape(len(images), -1)
        )


def start_run(population: Population, components: int, labels: np.ndarray) -> Run:
    """Undeformed images in these components, and noise as large as the signal."""
    count, size = len(population.images), population.splines.deformation_size
    latent = Hidden(
        deformation=jnp.zeros((count, size)),
        label=jnp.asarray(np.resize(labels, count), int),
        anchors=jnp.zeros((count, components, size)),
        scales=jnp.zeros((count, components, size, size)),
        step_size=jnp.full(count, _FIRST_STEP_SIZE, float),
    )
    unknown = np.zeros(components)  # the first M-step reads only the noise variance
    seed = AtlasParameters(unknown, Component(unknown, unknown, np.ones(components)))  # type: ignore[arg-type]
    return Run(population, saem.init(population, latent, seed))
