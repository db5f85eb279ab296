"""A population of images as a model for the SAEM loop."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from grenander.inference.hmc import HMCInfo
from grenander.inference.saem import Clock
from grenander.models.template import AtlasParameters, AtlasPrior, Splines
from grenander.models.template.model import Whitened, whiten
from grenander.models.template.statistics import Statistics, image_statistics, maximize

BATCH_PIXELS = 8192  # worked on at a time: keeps their kernels in cache, and memory flat
_COOLING = 0.85  # σ² falls no faster than this, which anneals the first registrations


def cooling_iterations(noise_variance: float) -> int:
    """How many it takes at least, from noise as large as the signal."""
    return max(math.ceil(math.log(noise_variance, _COOLING)), 0)


class Hidden(NamedTuple):
    """An image's hidden variables, and what its sampler keeps between iterations."""

    deformation: Array
    label: Array
    anchors: Array  # a deformation for each component: its mode, or its own chain's state
    scales: Array  # for each component, `Registration.scale` at the anchor
    step_size: Array


class Mixture(NamedTuple):
    """What a simulation step needs of the parameters."""

    splines: Splines
    log_weights: Array
    components: Whitened

    @classmethod
    def of(cls, splines: Splines, parameters: AtlasParameters) -> Mixture:
        return cls(
            splines,
            jnp.log(parameters.weights),
            jax.vmap(partial(whiten, splines))(parameters.components),
        )

    def component(self, label: Array) -> Whitened:
        return pick(self.components, label)


def pick[Tree](stacked: Tree, label: Array) -> Tree:
    """Index by component. With one component nothing is copied for each image."""
    return jax.tree.map(lambda leaf: leaf[0] if len(leaf) == 1 else leaf[label], stacked)


def map_images[Result](function: Callable[..., Result], images: Array, *others: object) -> Result:
    """`jax.vmap` over the images, in equal batches so that one body is compiled."""
    arguments, count = (images, *others), len(images)
    batches = -(-count // max(1, BATCH_PIXELS * count // images.size))
    size = -(-count // batches)
    if batches == 1:
        return jax.vmap(function)(*arguments)
    index = jnp.minimum(jnp.arange(batches * size), count - 1).reshape(batches, size)
    results = jax.lax.map(
        lambda rows: jax.vmap(function)(*jax.tree.map(lambda leaf: leaf[rows], arguments)), index
    )
    return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:])[:count], results)


# (key, mixture, image, hidden, clock) to the new hidden variables of one image.
Transition = Callable[[Array, Mixture, Array, Hidden, Clock], tuple[Hidden, HMCInfo]]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Population:
    """Images of one class. Those not `present` are padding, so that classes share compiled code."""

    splines: Splines
    prior: AtlasPrior
    images: Array
    present: Array
    transition: Transition = field(metadata={"static": True})

    def simulate(
        self, key: Array, latent: Hidden, parameters: AtlasParameters, clock: Clock
    ) -> tuple[Hidden, HMCInfo]:
        mixture = Mixture.of(self.splines, parameters)
        latent, info = map_images(
            lambda image, key, hidden: self.transition(key, mixture, image, hidden, clock),
            self.images,
            jax.random.split(key, len(self.images)),
            latent,
        )
        return self._centred(latent, clock.step_size > 0), info

    def _centred(self, latent: Hidden, is_fitting: Array) -> Hidden:
        """Hand what a component's images share to its template, which so has their mean shape.

        Left alone, the template would swell to gain resolution, and Γ would grow to excuse it.
        Draws after the fit are left as they are.
        """
        shared = jnp.where(is_fitting, self.component_means(latent)[latent.label], 0)
        deformation = latent.deformation - shared
        if self.splines.photometry:
            gains = (1 + latent.deformation[:, -2]) / jnp.maximum(1 + shared[:, -2], 0.1)
            offsets = latent.deformation[:, -1] - gains * shared[:, -1]
            deformation = deformation.at[:, -2:].set(jnp.stack([gains - 1, offsets], axis=1))
        return latent._replace(deformation=deformation)

    def shares(self, latent: Hidden) -> Array:
        """(image, component): 1 where an image is present and belongs."""
        return jax.nn.one_hot(latent.label, latent.anchors.shape[1]) * self.present[:, None]

    def component_means(self, latent: Hidden) -> Array:
        shares = self.shares(latent)
        return shares.T @ latent.deformation / jnp.maximum(shares.sum(axis=0), 1)[:, None]

    def statistics(self, latent: Hidden) -> Statistics:
        each = map_images(
            lambda image, deformation: image_statistics(self.splines, image, deformation),
            self.images,
            latent.deformation,
        )
        shares = self.shares(latent)
        return jax.tree.map(lambda values: jnp.tensordot(shares, values, axes=(0, 0)), each)

    def maximize(self, statistics: Statistics, parameters: AtlasParameters) -> AtlasParameters:
        previous = parameters.components.noise_variance
        weights, components = maximize(self.splines, self.prior, statistics, previous)
        cooled = jnp.maximum(components.noise_variance, _COOLING * previous)
        return AtlasParameters(weights, components._replace(noise_variance=cooled))
