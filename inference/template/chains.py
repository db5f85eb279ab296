"""Posterior draws after SAEM: of the deformations, and in a fully Bayesian fit of everything."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from grenander.inference import saem
from grenander.inference.convergence import Watched
from grenander.inference.diagnostics import CHAINS, Limits, chains_agree
from grenander.inference.template.population import Hidden, Population
from grenander.inference.template.runs import Run, watch
from grenander.inference.template.transitions import hmc_transition
from grenander.models.template import AtlasParameters
from grenander.models.template.statistics import collapsed_log_likelihood, draw_parameters

# These draws check a fit and show its spread; tail quantiles would want stricter limits.
LIMITS = Limits(rhat=1.05, ess=100)
_MAX_ROUNDS = 4
_WARMUP = 8
_BAYESIAN_WARMUP = 60
_SHARED_WARPS = 4


class Draws(NamedTuple):
    """Arrays of (chain, draw, …)."""

    watched: Watched
    deformations: Any  # thinned further, to `kept` draws
    labels: Any  # thinned alike
    templates: Any  # (chain, draw, component, *control grid, channel); empty unless Bayesian
    noise_variances: Any
    weights: Any


def shared_warp(
    key: Array, population: Population, latent: Hidden, parameters: AtlasParameters, stride: Array
) -> tuple[Hidden, Array]:
    """Offer to shift all of a component's deformations alike, with its template integrated out.

    Image by image, a chain would take very long over this direction. The offer leaves the prior of
    the mean deformation invariant, so the likelihood alone decides. Redraw the template afterwards.
    """
    counts = jnp.maximum(population.shares(latent).sum(axis=0), 1)
    roots = jnp.linalg.cholesky(parameters.components.deformation_covariance)

    def log_likelihoods(deformations: Array) -> Array:
        statistics = population.statistics(latent._replace(deformation=deformations))
        return jax.lax.map(
            lambda one: collapsed_log_likelihood(population.splines, population.prior, *one),
            (statistics, parameters.components.noise_variance),
        )

    def offer(held: tuple[Array, Array], key: Array) -> tuple[tuple[Array, Array], Array]:
        (deformations, current), (draw_key, accept_key) = held, jax.random.split(key)
        means = population.component_means(latent._replace(deformation=deformations))
        fresh = jnp.einsum("kij,kj->ki", roots, jax.random.normal(draw_key, means.shape))
        shifts = (jnp.sqrt(1 - stride**2) - 1) * means + stride * fresh / jnp.sqrt(counts)[:, None]
        offered = log_likelihoods(deformations + shifts[latent.label])
        taken = jax.random.exponential(accept_key, counts.shape) > current - offered
        deformations += (shifts * taken[:, None])[latent.label]
        return (deformations, jnp.where(taken, offered, current)), taken

    start = (latent.deformation, log_likelihoods(latent.deformation))
    (deformations, _), taken = jax.lax.scan(offer, start, jax.random.split(key, _SHARED_WARPS))
    return latent._replace(deformation=deformations), taken.mean(dtype=float)


@jax.jit
def update_parameters(
    key: Array,
    population: Population,
    latent: Hidden,
    parameters: AtlasParameters,
    stride: Array,
    gain: float,
) -> tuple[Hidden, AtlasParameters, Array]:
    """The Bayesian counterpart of the M-step. With a `gain`, it tunes the shared warp's stride."""
    warp_key, draw_key = jax.random.split(key)
    latent, acceptance_rate = shared_warp(warp_key, population, latent, parameters, stride)
    parameters = draw_parameters(
        draw_key,
        population.splines,
        population.prior,
        population.statistics(latent),
        parameters.components.noise_variance,
    )
    return latent, parameters, jnp.minimum(stride * jnp.exp(gain * (acceptance_rate - 0.3)), 1)


@jax.jit
def _keys(key: Array, sweeps: int) -> tuple[Array, Array]:
    move_key, parameter_key = jax.random.split(jax.random.fold_in(key, sweeps))
    return move_key, parameter_key


class _Chain:
    def __init__(self, key: Array, run: Run, *, bayesian: bool) -> None:
        self.key, self.bayesian, self.sweeps = key, bayesian, 0
        self.population = replace(run.population, transition=hmc_transition)
        self.latent, self.parameters = run.state.latent, run.state.parameters
        self.stride = jnp.asarray(np.float64(0.3))

    def sweep(self, *, tuning: bool) -> Watched:
        move_key, parameter_key = _keys(self.key, self.sweeps)
        clock = saem.Clock(self.sweeps, float(tuning))
        self.sweeps += 1
        self.latent, info = saem.simulate(
            move_key, self.population, self.latent, self.parameters, clock
        )
        if self.bayesian:
            self.latent, self.parameters, self.stride = update_parameters(
                parameter_key,
                self.population,
                self.latent,
                self.parameters,
                self.stride,
                0.5 * tuning,
            )
        return watch(self.population, self.latent, self.parameters, info)

    def draw(self, *, keep_deformations: bool) -> Draws:
        watched = self.sweep(tuning=False)
        weights, components = self.parameters
        return Draws(
            watched,
            self.latent.deformation if keep_deformations else np.zeros(0),
            self.latent.label if keep_deformations else np.zeros(0),
            components.template if self.bayesian else np.zeros(0),
            components.noise_variance,
            weights,
        )


def _stack(history: list[list[Draws]]) -> Draws:
    """From [chain][draw]. Empty entries are those that were not kept."""

    def stack(*values: np.ndarray) -> np.ndarray:
        return np.stack([value for value in values if value.size] or values)

    return jax.tree.map(stack, *[jax.tree.map(stack, *chain) for chain in history])


def watched_quantities(watched: Watched) -> np.ndarray:
    return np.stack([watched.misfit, watched.shape_spread], axis=-1)


def sample(key: Array, run: Run, draws: int, kept: int, *, bayesian: bool) -> Draws:
    """Chains from the end of a run. They go on, up to four times as long, until they agree.

    A longer chain is thinned to `draws`, and its deformations to `kept`.
    """
    chains = [_Chain(one, run, bayesian=bayesian) for one in jax.random.split(key, CHAINS)]
    needs_tuning = bayesian or run.population.transition is not hmc_transition
    for chain in chains:
        for _ in range((_BAYESIAN_WARMUP if bayesian else 2 * _WARMUP) * needs_tuning):
            chain.sweep(tuning=True)
        for _ in range(_WARMUP):
            chain.sweep(tuning=False)

    keep = np.isin(np.arange(draws), np.linspace(draws - 1, 0, kept).round())
    history: list[list[Draws]] = [[] for _ in chains]
    for rounds in range(1, _MAX_ROUNDS + 1):
        for wanted in keep.tolist():  # in turn: no chain waits for another, so JAX overlaps them
            for chain, past in zip(chains, history, strict=True):
                past.append(chain.draw(keep_deformations=wanted))
        whole = _stack(history)
        thinned = jax.tree.map(lambda values, step=rounds: values[:, step - 1 :: step], whole)
        if chains_agree(watched_quantities(thinned.watched), LIMITS):
            break
    divergences = whole.watched.divergences.reshape(CHAINS, draws, rounds).mean(axis=2)
    return thinned._replace(
        watched=thinned.watched._replace(divergences=np.ceil(divergences)),
        deformations=thinned.deformations[:, :, : run.size],
        labels=thinned.labels[:, :, : run.size],
    )
