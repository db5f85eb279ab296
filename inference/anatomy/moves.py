"""One scan's deformation: steps towards its mode at some level of blur, and HMC."""

import math
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from grenander.inference import hmc
from grenander.models.anatomy import Anatomy, Flow, Structured
from grenander.models.anatomy.grid import interpolate
from grenander.models.anatomy.model import potential
from grenander.models.anatomy.statistics import Residuals, blurred

LEAPFROG_STEPS = 10
FIRST_STEP_SIZE = 0.12
_DESCENT_STEPS, _MOMENTUM = 20, 0.8


class View(NamedTuple):
    """What every scan's move needs of the parameters."""

    anatomy: Anatomy  # with its template blurred
    blur: Array
    whitener: Structured
    stiffness: Array  # (axis, channel): the squared slopes that pull on a node


@jax.jit
def keys_for(seed: Array, step: int, chain: int) -> tuple[Array, Array]:
    """Two keys that do not depend on who runs the chain, or on what ran before."""
    key = jax.random.fold_in(jax.random.fold_in(jax.random.key(seed), step), chain)
    first, second = jax.random.split(key)
    return first, second


@jax.jit
def view_of(flow: Flow, anatomy: Anatomy, blur: Array) -> View:
    sites = tuple(jnp.arange(side, dtype=float) for side in flow.template_shape)
    template, stiffness = blurred(anatomy.template, sites, blur), []
    for axis in range(1, template.ndim):
        squares = jnp.gradient(template, axis=axis) ** 2  # type: ignore[operator]
        near = blurred(squares, sites, flow.node_spacing).reshape(len(template), -1)
        # The mean where there are edges: a blank background must not lengthen the steps.
        stiffness.append((near**2).sum(axis=1) / (near.sum(axis=1) + 1e-12))
    sites_a_node = math.prod(map(len, flow.sites)) / math.prod(flow.mode_shape[1:])
    whitener = anatomy.deformation_covariance.whitener()
    return View(
        anatomy._replace(template=template), blur, whitener, sites_a_node * jnp.stack(stiffness)
    )


def _scale(view: View, noise_variance: Array) -> Structured:
    """A root of the inverse mass: the prior's precision, and the pull of evenly spread edges."""
    coarse, block, diagonal = view.whitener
    pulls = jnp.repeat(view.stiffness @ (1 / noise_variance), len(diagonal) // len(view.stiffness))
    mass = Structured(coarse, block.T @ block + jnp.diag(pulls[coarse]), diagonal**2 + pulls)
    root = mass.whitener()
    return root._replace(block=root.block.T)


@jax.jit
def unfolded(flow: Flow, view: View, deformation: Array) -> Array:
    """Itself if it does not fold; otherwise shrunk, its fine terms most."""
    factors = jnp.full(flow.size, 0.85).at[view.whitener.coarse].set(0.98)
    return jax.lax.while_loop(
        lambda one: ~flow.is_unfolded(one), lambda one: factors * one, jnp.nan_to_num(deformation)
    )


@jax.jit
def descend(flow: Flow, view: View, scan: Array, start: Array) -> Array:
    """By steps with momentum. A blurred scan is trusted as far as its own residuals allow."""
    scan, anatomy = blurred(scan, flow.sites, view.blur), view.anatomy
    own = Residuals.of(scan - interpolate(anatomy.template, flow.sources(start))).noise_variance()
    anatomy = anatomy._replace(
        noise_variance=jnp.where(view.blur.any(), own, anatomy.noise_variance)
    )
    scale = _scale(view, anatomy.noise_variance)

    def energy(white: Array) -> Array:
        return potential(flow, anatomy, scan, view.whitener, start + scale @ white)

    def attempt(_: int, held: tuple) -> tuple:
        white, value, slope, speed, rate = held
        move = _MOMENTUM * speed - rate * slope
        taken = (white + move, *jax.value_and_grad(energy)(white + move), move, 1.15 * rate)
        refused = (white, value, slope, 0 * speed, rate / 2)
        return jax.tree.map(partial(jnp.where, taken[1] < value), taken, refused)

    zero = jnp.zeros_like(start)
    first = (zero, jnp.asarray(jnp.inf, float), zero, zero, jnp.asarray(0.4, float))
    return start + scale @ jax.lax.fori_loop(0, _DESCENT_STEPS + 1, attempt, first)[0]


@jax.jit
def scattered(key: Array, view: View, mode: Array) -> Array:
    """About as far from the mode as a draw. From the mode itself HMC would accept nothing."""
    return mode + _scale(view, view.anatomy.noise_variance) @ jax.random.normal(key, mode.shape)


@jax.jit
def transition(
    key: Array, flow: Flow, view: View, scan: Array, start: Array, step_size: Array, gain: Array
) -> tuple[Array, Array, hmc.HMCInfo]:
    """HMC among the deformations that do not fold. Also the step size, tuned with this `gain`."""
    energy = partial(potential, flow, view.anatomy, scan, view.whitener)
    scale = _scale(view, view.anatomy.noise_variance)
    moved, info = hmc.step(key, energy, start, step_size, scale, LEAPFROG_STEPS)
    valid = flow.is_unfolded(moved)
    info = info._replace(acceptance_rate=info.acceptance_rate * valid)
    step_size = hmc.adapt_step_size(step_size, info.acceptance_rate, gain)
    return jnp.where(valid, moved, start), step_size.clip(1e-3, 2.7 / LEAPFROG_STEPS), info
