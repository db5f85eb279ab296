"""SAEM for one continuous template, of images that are torn along the same edges.

The simulation step draws each displacement from Laplace's Gaussian about its mode.
"""

from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from grenander.inference import saem
from grenander.inference.parallel import map_in_threads
from grenander.inference.tear.laplace import State
from grenander.inference.tear.pair import OUTSIDE, Latent, Pair
from grenander.inference.tear.registration import register, start_from
from grenander.models.tear.model import plane_terms
from grenander.models.tear.statistics import Statistics, image_statistics, maximize


class _Template(NamedTuple):
    """The model for `saem.update`. The hidden variables reach it as their statistics."""

    def statistics(self, latent: Statistics) -> Statistics:
        return latent

    def maximize(self, statistics: Statistics, parameters: Array) -> Array:
        return maximize(statistics, parameters)


class Progress(NamedTuple):
    template: np.ndarray
    displacements: np.ndarray
    residuals: np.ndarray  # standardised
    misfit: float  # outside the gaps
    shape_spread: float  # the displacements' root mean square, in pixels


def _statistics(image: np.ndarray, state: State, weights: np.ndarray) -> Statistics:
    gain, *shade = state.parameters.shading_sd * state.latent.shading
    levelled = np.nan_to_num(image - np.tensordot(shade, plane_terms(image.shape), 1)) / (1 + gain)
    weights = weights * (1 + gain) ** 2 * (state.parameters.gaps < OUTSIDE)
    return image_statistics(levelled, state.displacement, weights)


def _total(parts: list[Statistics]) -> Statistics:
    return jax.tree.map(lambda *values: jnp.asarray(np.sum(values, axis=0)), *parts)


def learn_template(
    rng: np.random.Generator, images: np.ndarray, edges: np.ndarray, schedule: saem.Schedule
) -> Iterator[Progress]:
    """After each iteration. The images are standardised, and NaN is missing."""
    model, still = _Template(), np.zeros((2, *images.shape[1:]))
    first = [image_statistics(np.nan_to_num(one), still, 10.0 * np.isfinite(one)) for one in images]
    start = run = saem.init(model, _total(first), jnp.zeros(images.shape[1:]))
    states: list[State | None] = [None] * len(images)
    schedule = schedule._replace(radius=schedule.radius**2)  # the weights grow as the noise falls

    def simulate(job: tuple[np.random.Generator, np.ndarray, State | None]) -> tuple:
        own_rng, image, state = job
        pair = Pair(np.asarray(run.parameters), image, order=1)  # as the M-step reads it
        state, _, _, law = register(
            own_rng, pair, state or start_from(pair, still)._replace(edges=edges), 2
        )
        (field,), (terms,), _ = law.errors(own_rng, 1)
        drawn = Latent.of(state.latent.field + field, state.latent.terms + terms)
        return (
            state,
            drawn,
            law.weights,
            np.mean(law.residuals[law.shown > 0.5] ** 2),
            law.standardised(),
        )

    for iteration in range(schedule.iterations):
        jobs = zip(rng.spawn(len(images)), images, states, strict=True)
        modes, drawn, weights, squares, residuals = zip(
            *map_in_threads(simulate, jobs), strict=True
        )
        # EM would take very long to bring the template to the mean shape. Burn-in hands it over.
        share = (iteration < schedule.burn_in) / len(images)
        drift = [
            share * np.sum(one, axis=0) for one in zip(*(one.latent for one in modes), strict=True)
        ]
        centred, draws = (
            [
                one._replace(latent=Latent(*map(np.subtract, latent, drift, strict=True)))
                for one, latent in zip(modes, each, strict=True)
            ]
            for each in ([one.latent for one in modes], drawn)
        )
        run = saem.update(
            model,
            schedule,
            start,
            run,
            _total(list(map(_statistics, images, draws, weights, strict=True))),
        )
        states, moves = list(centred), np.array([one.displacement for one in centred])
        yield Progress(
            np.asarray(run.parameters),
            moves,
            np.array(residuals),
            np.sqrt(np.mean(squares)),
            np.sqrt(np.mean(moves**2)),
        )
