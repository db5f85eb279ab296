"""The Langevin SDE dθ = ½ M ∇ log p dt + √M dW, which the cutset paper samples with."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree
from jax.typing import ArrayLike
from numpyro.infer import init_to_value
from numpyro.infer.util import initialize_model

from grenander.inference.hmc import adapt_step_size
from grenander.models.errors import require_count
from grenander.models.tracing import MODEL_LOCK

_LEAST_CURVATURE = 1.0  # along a direction in which the start is flat or a saddle


class LangevinState(NamedTuple):
    position: Array
    energy: Array
    gradient: Array


def init(potential: Callable[[Array], Array], position: Array) -> LangevinState:
    return LangevinState(position, *jax.value_and_grad(potential)(position))


def step(
    key: Array,
    potential: Callable[[Array], Array],
    state: LangevinState,
    step_size: ArrayLike,
    *,
    adjusted: bool,
) -> tuple[LangevinState, Array]:
    """One Euler step over the time `step_size`², and Metropolis's chance of accepting it."""
    noise_key, accept_key = jax.random.split(key)
    kick = jax.random.normal(noise_key, state.position.shape)
    moved = init(potential, state.position + step_size * (kick - step_size * state.gradient / 2))
    back = kick - step_size * (state.gradient + moved.gradient) / 2
    log_ratio = state.energy - moved.energy + (kick @ kick - back @ back) / 2
    chance = jnp.where(jnp.isnan(log_ratio), 0, jnp.exp(jnp.minimum(log_ratio, 0)))
    taken = chance > adjusted * jax.random.uniform(accept_key)
    return jax.tree.map(lambda new, old: jnp.where(taken, new, old), moved, state), chance


def sample_langevin(
    key: Array,
    model: Callable[..., Any],
    arguments: tuple,
    start: Mapping[str, Any],
    *,
    draws: int = 1000,
    warmup: int = 500,
    thinning: int = 5,
    adjusted: bool = True,
) -> tuple[dict[str, Array], float]:
    """Draws of a NumPyro model's sites from near `start`, and the mean acceptance rate.

    M is the inverse curvature at the start. `adjusted=False` is the paper's scheme, without a
    Metropolis step: its draws are too wide by an amount that shrinks with the step size.
    """
    for name, count in (("draws", draws), ("warmup", warmup), ("thinning", thinning)):
        require_count(name, count)
    start_key, warmup_key, run_key = jax.random.split(key, 3)
    with MODEL_LOCK:
        found = initialize_model(
            start_key, model, model_args=arguments, init_strategy=init_to_value(values=dict(start))
        )
        origin, unravel = ravel_pytree(found.param_info.z)
        hessian = jax.jit(jax.hessian(lambda flat: found.potential_fn(unravel(flat))))(origin)
        curvatures, directions = jnp.linalg.eigh(hessian)
        scale = directions / jnp.sqrt(jnp.maximum(jnp.abs(curvatures), _LEAST_CURVATURE))[None]

        def potential(white: Array) -> Array:
            return found.potential_fn(unravel(origin + scale @ white))

        def advance(carry: tuple, inputs: tuple) -> tuple:
            (state, step_size), (step_key, gain) = carry, inputs
            # Warm-up is always adjusted: that is what finds a stable step.
            state, chance = step(
                step_key, potential, state, step_size, adjusted=adjusted | (gain > 0)
            )
            return (state, adapt_step_size(step_size, chance, gain)), (state.position, chance)

        gains = jnp.append((1 + jnp.arange(warmup) / 10) ** -0.6, jnp.zeros(draws * thinning))
        keys = jnp.concatenate(
            [jax.random.split(warmup_key, warmup), jax.random.split(run_key, draws * thinning)]
        )
        first = (jax.jit(init, static_argnums=0)(potential, jnp.zeros_like(origin)), 0.1)
        history: tuple[Array, Array] = jax.lax.scan(advance, first, (keys, gains))[1]
        white, chances = history
        sites = jax.lax.map(
            lambda one: found.postprocess_fn(unravel(origin + scale @ one)), white[warmup::thinning]
        )
    return sites, float(chances[warmup:].mean())
