"""One transition of NumPyro's HMC kernel, for loops whose target changes between calls."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from numpyro.infer.hmc import hmc

TARGET_ACCEPTANCE = 0.8


class HMCInfo(NamedTuple):
    acceptance_rate: Array
    diverging: Array
    lp: Array  # log density at the new position


def step(
    key: Array,
    potential: Callable[[Array], Array],
    position: Array,
    step_size: ArrayLike,
    scale: Any,
    leapfrog_steps: int,
) -> tuple[Array, HMCInfo]:
    """Move a vector under the mass matrix (scale scaleᵀ)⁻¹. Can be mapped with `jax.vmap`.

    `scale` is a matrix, or anything that multiplies a vector with `@`. NumPyro's state caches the
    energy and its gradient, so every call starts a fresh one.
    """
    jitter_key, kernel_key = jax.random.split(key)
    # Working in whitened coordinates spares NumPyro a factorisation of the mass matrix.
    init, sample = hmc(lambda white: potential(position + scale @ white), algo="HMC")
    state = init(
        jnp.zeros_like(position),
        num_warmup=0,
        # Jitter breaks up periodic orbits, and lets a chain leave a sharply curved region.
        step_size=step_size * jax.random.uniform(jitter_key, minval=0.5, maxval=1.25),
        adapt_step_size=False,
        adapt_mass_matrix=False,
        num_steps=leapfrog_steps,
        trajectory_length=None,
        rng_key=kernel_key,
    )
    state = sample(state)
    info = HMCInfo(state.accept_prob, state.diverging, -state.potential_energy)
    return position + scale @ state.z, info


def adapt_step_size(step_size: ArrayLike, acceptance_rate: ArrayLike, gain: ArrayLike) -> Array:
    """A Robbins–Monro update towards the target acceptance. Let `gain` die away."""
    return jnp.exp(jnp.subtract(acceptance_rate, TARGET_ACCEPTANCE) * gain) * step_size
