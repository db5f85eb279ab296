"""Simulation steps for one image: HMC, the slides' hybrid Gibbs sampler, and the mode."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import solve_triangular

from grenander.inference import hmc
from grenander.inference.hmc import HMCInfo
from grenander.inference.saem import Clock
from grenander.inference.template.population import Hidden, Mixture, Transition, pick
from grenander.inference.template.registration import Registration, register
from grenander.models.template import Splines
from grenander.models.template.model import Whitened, image_law, potential

LEAPFROG_STEPS = 8
_REFRESH_EVERY = 4
_LABEL_DRAWS = 2
_GIBBS_SWEEPS = 5  # for each component, when a label is drawn


def _register_to_each(mixture: Mixture, image: Array, hidden: Hidden) -> tuple[Registration, Array]:
    """A few more Gauss–Newton steps under each component, and the components' log odds."""

    def one(component: Whitened, start: Array) -> Registration:
        return register(
            mixture.splines, component, image, start, jnp.full(3, component.noise_variance)
        )

    starts = hidden.anchors.at[hidden.label].set(hidden.deformation)
    found = jax.vmap(one)(mixture.components, starts)
    return found, mixture.log_weights + jax.vmap(Registration.log_evidence)(found)


def refresh(key: Array, mixture: Mixture, image: Array, hidden: Hidden) -> Hidden:
    """New mass matrices, and a label drawn by Laplace's approximation. For burn-in only."""
    found, log_odds = _register_to_each(mixture, image, hidden)
    label = jax.random.categorical(key, log_odds)
    deformation = jnp.where(label == hidden.label, hidden.deformation, found.mode[label])
    return Hidden(
        deformation, label, found.mode, jax.vmap(Registration.scale)(found), hidden.step_size
    )


def draw_label(key: Array, mixture: Mixture, image: Array, hidden: Hidden) -> Hidden:
    """Draw the label with the deformation integrated out by importance sampling.

    Each component gets draws from its Gaussian; the current deformation takes the place of one
    of them. Choosing among all by importance weight then leaves the posterior exactly invariant.
    """
    draw_key, choice_key = jax.random.split(key)
    count, size = hidden.anchors.shape
    current = solve_triangular(
        hidden.scales[hidden.label], hidden.deformation - hidden.anchors[hidden.label]
    )
    white = (
        jax.random.normal(draw_key, (count, _LABEL_DRAWS, size)).at[hidden.label, 0].set(current)
    )
    candidates = hidden.anchors[:, None] + white @ hidden.scales.swapaxes(1, 2)

    def energies(component: Whitened, deformations: Array) -> Array:
        return jax.vmap(partial(potential, mixture.splines, component, image))(deformations)

    log_volumes = jnp.log(jnp.diagonal(hidden.scales, axis1=1, axis2=2)).sum(axis=1)
    log_weights = 0.5 * (white**2).sum(axis=2) - jax.vmap(energies)(mixture.components, candidates)
    log_weights += (mixture.log_weights + log_volumes)[:, None]
    label, draw = jnp.divmod(jax.random.categorical(choice_key, log_weights.ravel()), _LABEL_DRAWS)
    return hidden._replace(deformation=candidates[label, draw], label=label)


def hmc_transition(
    key: Array, mixture: Mixture, image: Array, hidden: Hidden, clock: Clock
) -> tuple[Hidden, HMCInfo]:
    """HMC with the image's own step size and Gauss–Newton mass matrix, which burn-in tunes."""
    label_key, move_key = jax.random.split(key)
    branches = [lambda *arguments: arguments[-1], refresh]
    if len(hidden.anchors) > 1:
        branches.append(draw_label)
    phase = jnp.where(clock.step_size < 1, 2 % len(branches), clock.iteration % _REFRESH_EVERY == 0)
    hidden = jax.lax.switch(phase, branches, label_key, mixture, image, hidden)
    deformation, info = hmc.step(
        move_key,
        partial(potential, mixture.splines, mixture.component(hidden.label), image),
        hidden.deformation,
        hidden.step_size,
        pick(hidden.scales, hidden.label),
        LEAPFROG_STEPS,
    )
    step_size = hmc.adapt_step_size(hidden.step_size, info.acceptance_rate, 0.4 * clock.step_size)
    # Longer trajectories would only circle a posterior that the mass matrix has made round.
    step_size = jnp.minimum(step_size, 2.7 / LEAPFROG_STEPS)
    return hidden._replace(deformation=deformation, step_size=step_size), info


def gibbs_sweep(
    key: Array, splines: Splines, component: Whitened, image: Array, deformation: Array
) -> tuple[Array, Array, Array]:
    """Offer each coefficient a draw from its prior given the others.

    Returns the deformation, its log likelihood and the share of offers taken.
    """
    precision = component.whitener.T @ component.whitener

    def log_likelihood(position: Array) -> Array:
        return image_law(splines, component, position).log_prob(image)

    def offer(held: tuple[Array, Array], draws: tuple) -> tuple[tuple[Array, Array], Array]:
        (position, current), (index, normal, exponential) = held, draws
        diagonal = precision[index, index]
        moved = position.at[index].add(
            normal / jnp.sqrt(diagonal) - precision[index] @ position / diagonal
        )
        offered = log_likelihood(moved)
        taken = exponential > current - offered
        return (jnp.where(taken, moved, position), jnp.where(taken, offered, current)), taken

    normal_key, accept_key = jax.random.split(key)
    shape = deformation.shape
    draws = (
        jnp.arange(shape[0]),
        jax.random.normal(normal_key, shape),
        jax.random.exponential(accept_key, shape),
    )
    final, taken = jax.lax.scan(offer, (deformation, log_likelihood(deformation)), draws)
    return *final, taken.mean(dtype=float)


def gibbs_transition(
    key: Array, mixture: Mixture, image: Array, hidden: Hidden, clock: Clock
) -> tuple[Hidden, HMCInfo]:
    """The slides' sampler: a Gibbs run for each component, then a label by their harmonic means.

    With several components it is exact only as the runs grow long.
    """
    count = len(hidden.anchors)
    sweeps = _GIBBS_SWEEPS if count > 1 else 1
    run_key, label_key = jax.random.split(key)

    def run(keys: Array, component: Whitened, start: Array) -> tuple[Array, tuple[Array, Array]]:
        def sweep(position: Array, key: Array) -> tuple[Array, tuple[Array, Array]]:
            position, log_likelihood, rate = gibbs_sweep(
                key, mixture.splines, component, image, position
            )
            return position, (log_likelihood, rate)

        return jax.lax.scan(sweep, start, keys)

    starts = hidden.anchors.at[hidden.label].set(hidden.deformation)
    keys = jax.random.split(run_key, (count, sweeps))
    anchors, (log_likelihoods, rates) = jax.vmap(run)(keys, mixture.components, starts)
    label = jax.random.categorical(
        label_key, mixture.log_weights - jax.nn.logsumexp(-log_likelihoods, axis=1)
    )
    energy = potential(mixture.splines, mixture.component(label), image, anchors[label])
    info = HMCInfo(rates[label].mean(), jnp.array(False), -energy)
    return hidden._replace(deformation=anchors[label], label=label, anchors=anchors), info


def mode_transition(
    key: Array, mixture: Mixture, image: Array, hidden: Hidden, clock: Clock
) -> tuple[Hidden, HMCInfo]:
    """No simulation: the most probable label and deformation stand for their posterior."""
    found, log_odds = _register_to_each(mixture, image, hidden)
    label = jnp.argmax(log_odds)
    info = HMCInfo(jnp.ones(()), jnp.array(False), -found.energy[label])
    return hidden._replace(deformation=found.mode[label], label=label, anchors=found.mode), info


TRANSITIONS: dict[str, Transition] = {
    "hmc": hmc_transition,
    "gibbs": gibbs_transition,
    "mode": mode_transition,
}
