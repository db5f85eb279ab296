"""An image's likelihood with its deformation integrated out: fast by Laplace, or by annealing."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.distributions import Normal
from scipy import special

from grenander.inference import hmc
from grenander.inference.parallel import map_in_threads
from grenander.inference.template.population import BATCH_PIXELS, map_images
from grenander.inference.template.registration import Registration, annealing, register
from grenander.models.template import Component, Splines
from grenander.models.template.model import Whitened, potential, whiten

_SEARCH_STEPS = 24
_SCREENING_STEPS = 8
_CHUNK = 500  # images in one job, so that a single component also uses every core
_PARTICLES = 32
_LEAPFROG_STEPS = 4
_RELIABLE_SHARE = 0.25  # of the particles, as an effective sample size


class Match(NamedTuple):
    """Images registered to one component."""

    log_likelihood: np.ndarray  # by Laplace's approximation
    deformation: np.ndarray


class Estimate(NamedTuple):
    log_likelihood: np.ndarray
    standard_error: np.ndarray
    reliable: np.ndarray  # enough particles count for the error to be believed


def _register_anew(
    splines: Splines, component: Whitened, image: Array, steps: int = _SEARCH_STEPS
) -> Registration:
    start = jnp.zeros(splines.deformation_size)
    return register(splines, component, image, start, annealing(component.noise_variance, steps))


@partial(jax.jit, static_argnames="steps")
def _match(
    splines: Splines, component: Component, images: Array, steps: int
) -> tuple[Array, Array]:
    found = map_images(
        partial(_register_anew, splines, whiten(splines, component), steps=steps), images
    )
    return jax.vmap(Registration.log_evidence)(found), found.mode


def match(
    splines: Splines, component: Component, images: np.ndarray, steps: int = _SEARCH_STEPS
) -> Match:
    """Register each image from no initial guess. Any number of images share one compilation."""
    size, count = int(np.clip(BATCH_PIXELS // images[0].size, 1, 20)), len(images)
    batches = np.minimum(np.arange(-(-count // size) * size), count - 1).reshape(-1, size)
    parts = [_match(splines, component, images[rows], steps) for rows in batches]
    return Match(*(np.concatenate(part)[:count] for part in zip(*parts, strict=True)))


def match_pairs(
    splines: Splines,
    components: Sequence[Component],
    images: np.ndarray,
    pairs: np.ndarray,
    steps: int = _SEARCH_STEPS,
    *,
    progress: bool = False,
) -> Match:
    """(image, component, …) results, where `pairs` is true. Elsewhere the likelihood is zero."""
    jobs = [
        (rows[start : start + _CHUNK], column)
        for column, rows in enumerate(map(np.flatnonzero, pairs.T))
        for start in range(0, len(rows), _CHUNK)
    ]
    parts = map_in_threads(
        lambda job: match(splines, components[job[1]], images[job[0]], steps),
        jobs,
        "Registering",
        progress=progress,
    )
    found = Match(
        np.full(pairs.shape, -np.inf),
        np.zeros((*pairs.shape, splines.deformation_size), np.float32),
    )
    for job, part in zip(jobs, parts, strict=True):
        found.log_likelihood[job], found.deformation[job] = part
    return found


def screen(
    splines: Splines, components: Sequence[Component], images: np.ndarray, *, progress: bool = False
) -> np.ndarray:
    """(image, component) log likelihoods: a short search for all, and a full one for the likely."""
    pairs = np.ones((len(images), len(components)), bool)
    shortlist = max(4, len(components) // 6)
    if len(components) < 2 * shortlist:
        return match_pairs(splines, components, images, pairs, progress=progress).log_likelihood
    rough = match_pairs(
        splines, components, images, pairs, _SCREENING_STEPS, progress=progress
    ).log_likelihood
    likely = np.argsort(np.argsort(-rough, axis=1), axis=1) < shortlist
    return np.maximum(
        rough, match_pairs(splines, components, images, likely, progress=progress).log_likelihood
    )


@jax.jit
def _anneal(
    key: Array, splines: Splines, component: Component, image: Array, levels: Array
) -> Array:
    """Annealed importance sampling from the Laplace Gaussian to the posterior."""
    whitened = whiten(splines, component)
    found = _register_anew(splines, whitened, image)
    scale = found.scale()

    def energies(position: Array) -> tuple[Array, Array]:
        gaussian = -Normal().log_prob((position - found.mode) @ found.root).sum()
        gaussian -= jnp.log(jnp.diag(found.root)).sum()
        return gaussian, potential(splines, whitened, image, position)

    def advance(key: Array, position: Array, step_size: Array, level: Array) -> tuple:
        def bridge(point: Array) -> Array:
            gaussian, exact = energies(point)
            return (1 - level) * gaussian + level * exact

        moved, info = hmc.step(key, bridge, position, step_size, scale, _LEAPFROG_STEPS)
        return moved, jnp.subtract(*energies(position)), info.acceptance_rate

    def rise(held: tuple[Array, Array], inputs: tuple[Array, Array]) -> tuple[tuple, Array]:
        (positions, step_size), (keys, level) = held, inputs
        positions, gaps, rates = jax.vmap(advance, (0, 0, None, None))(
            keys, positions, step_size, level
        )
        # Particle 0 is a scout that only tunes the step size, so the others stay unbiased.
        step_size = jnp.minimum(hmc.adapt_step_size(step_size, rates[0], 0.4), 0.5)
        return (positions, step_size), gaps

    start_key, move_key = jax.random.split(key)
    starts = found.mode[None] + jax.random.normal(start_key, (_PARTICLES + 1, len(scale))) @ scale.T
    keys = jax.random.split(move_key, (len(levels), _PARTICLES + 1))
    _, gaps = jax.lax.scan(rise, (starts, jnp.array(0.3)), (keys, levels))
    return (jnp.diff(levels, prepend=0) @ gaps)[1:]


def anneal(
    key: Array, splines: Splines, component: Component, images: np.ndarray, levels: int
) -> np.ndarray:
    """(image, particle) log weights, whose mean weight estimates the likelihood without bias."""
    # The Gaussian's draws often fit badly, so the first levels are the closest.
    ladder = (jnp.arange(1, levels + 1) / levels) ** 2
    keys = jax.random.split(key, len(images))
    return np.stack(
        [
            _anneal(one, splines, component, image, ladder)
            for one, image in zip(keys, images, strict=True)
        ]
    )


def estimate(log_weights: np.ndarray) -> Estimate:
    """From (image, particle) log weights."""
    count = log_weights.shape[-1]
    effective = 1 / np.sum(special.softmax(log_weights, axis=-1) ** 2, axis=-1)
    return Estimate(
        special.logsumexp(log_weights, axis=-1) - np.log(count),
        np.sqrt(np.maximum(count / effective - 1, 0) / (count - 1)),
        effective >= _RELIABLE_SHARE * count,
    )
