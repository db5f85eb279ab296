"""One scan's deformation: steps towards its mode at some level of blur, and HMC."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from grenander.inference import hmc
from grenander.models.anatomy import Anatomy, Flow, Structured
from grenander.models.anatomy.curvature import gauss_newton
from grenander.models.anatomy.model import potential
from grenander.models.anatomy.statistics import Residuals, blurred
from grenander.models.grid import interpolate

LEAPFROG_STEPS = 10
PASSES_A_LEVEL = 2  # of `descend`, at each blur
FIRST_STEP_SIZE = 0.12
_DOUBT = 10.0  # of a blurred scan, or its shading would bend it into a poorer mode
_DESCENT_STEPS, _MOMENTUM = 20, 0.8


class View(NamedTuple):
    """What every scan's move needs of the parameters."""

    anatomy: Anatomy  # with its template blurred
    blur: Array
    whitener: Structured
    curvature: Structured  # for each channel, of its sum of squares
    scale: Structured  # a root of the inverse mass matrix


@jax.jit
def keys_for(seed: Array, step: int, chain: int) -> tuple[Array, Array]:
    """Two keys that do not depend on who runs the chain, or on what ran before."""
    key = jax.random.fold_in(jax.random.fold_in(jax.random.key(seed), step), chain)
    first, second = jax.random.split(key)
    return first, second


def _scale(whitener: Structured, curvature: Structured, noise_variance: Array) -> Structured:
    with jax.default_matmul_precision("highest"):
        block, diagonal = (jnp.tensordot(1 / noise_variance, one, 1) for one in curvature[1:])
        block += whitener.block.T @ whitener.block
    block += 1e-4 * jnp.diag(jnp.diag(block))  # or rounding could leave it indefinite
    root = Structured(whitener.coarse, block, diagonal + whitener.diagonal**2).whitener()
    return root._replace(block=root.block.T)


@jax.jit
def view_of(flow: Flow, anatomy: Anatomy, blur: Array) -> View:
    sites = tuple(jnp.arange(side, dtype=float) for side in flow.template_shape)
    anatomy = anatomy._replace(template=blurred(anatomy.template, sites, blur))
    whitener = anatomy.deformation_covariance.whitener()
    curvature = Structured(whitener.coarse, *gauss_newton(flow, anatomy.template))
    scale = _scale(whitener, curvature, anatomy.noise_variance)
    return View(anatomy, blur, whitener, curvature, scale)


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
        noise_variance=jnp.where(view.blur.any(), _DOUBT * own, anatomy.noise_variance)
    )
    scale = _scale(view.whitener, view.curvature, anatomy.noise_variance)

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
    return mode + view.scale @ jax.random.normal(key, mode.shape)


@jax.jit
def transition(
    key: Array, flow: Flow, view: View, scan: Array, start: Array, step_size: Array, gain: Array
) -> tuple[Array, Array, hmc.HMCInfo]:
    """HMC among the deformations that do not fold. Also the step size, tuned with this `gain`."""
    energy = partial(potential, flow, view.anatomy, scan, view.whitener)
    moved, info = hmc.step(key, energy, start, step_size, view.scale, LEAPFROG_STEPS)
    valid = flow.is_unfolded(moved)
    info = info._replace(acceptance_rate=info.acceptance_rate * valid)
    step_size = hmc.adapt_step_size(step_size, info.acceptance_rate, gain)
    return jnp.where(valid, moved, start), step_size.clip(1e-3, 2.7 / LEAPFROG_STEPS), info
