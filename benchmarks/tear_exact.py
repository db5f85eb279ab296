"""The approximate steps of `fit_tear` against long exact runs of its NumPyro model, at 20×20."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from numpyro import handlers
from numpyro.infer.util import log_density
from scipy import ndimage, special
from torn_pairs import picture

from grenander.inference import hmc
from grenander.inference.diagnostics import rhat_and_ess
from grenander.inference.tear import search
from grenander.inference.tear.laplace import Laplace, State
from grenander.inference.tear.pair import Latent, Pair
from grenander.inference.tear.profile import Profile
from grenander.inference.tear.registration import register
from grenander.models.curves import cut_numbers, union
from grenander.models.cutset import make_cutset, operator_log_det, simulate
from grenander.models.tear import Layer, tear_model
from grenander.models.tear.model import displacement

SIDE, PARTICLES, LEVELS, DRAWS = 20, 16, 200, 1500


def line(tip: float, row: float = 9.5) -> np.ndarray:
    return np.array([(-1, row), (tip, row)])


def gaussian(rng: np.random.Generator, law: Laplace) -> tuple[np.ndarray, np.ndarray]:
    """Its mean and a root of its covariance. They only precondition the exact runs."""
    fields, terms, _ = law.errors(rng, 10_000)
    errors = np.hstack([fields.reshape(len(fields), -1), terms])
    return np.asarray(ravel_pytree(law.moved())[0]), np.linalg.cholesky(
        errors.T @ errors / len(errors)
    )


class Target(NamedTuple):
    """The model less its determinant, which is constant, in the Gaussian's white coordinates."""

    layer: Layer
    state: State
    image: np.ndarray
    mean: np.ndarray
    root: np.ndarray

    def energy(self, white: jax.Array, logs: jax.Array) -> jax.Array:
        """`logs` scale both sigmas and the noise."""
        sigma, _, noise, *_ = parameters = self.state.parameters
        parameters = parameters._replace(
            sigma=sigma * jnp.exp(logs[:2, None, None]), noise=noise * jnp.exp(logs[2])
        )
        sites = ravel_pytree(self.state.latent)[1](self.mean + self.root @ white)._asdict()
        model = handlers.block(tear_model, hide=["log_det"])
        return -log_density(model, (self.layer, parameters, self.image), {}, sites)[0]


@jax.jit
@partial(jax.vmap, in_axes=(0, 0, None, None))
def rise(key: jax.Array, white: jax.Array, level: float, target: Target) -> tuple:
    def gap(one: jax.Array) -> jax.Array:
        constant = jnp.log(jnp.diag(target.root) * jnp.sqrt(2 * jnp.pi)).sum()
        return one @ one / 2 + constant - target.energy(one, jnp.zeros(3))

    return hmc.step(
        key, lambda one: one @ one / 2 - level * gap(one), white, 0.2, jnp.eye(len(white)), 5
    )[0], gap(white)


def annealed(rng: np.random.Generator, target: Target) -> np.ndarray:
    """Log weights of annealed importance sampling from the Gaussian."""
    white, total = rng.normal(size=(PARTICLES, len(target.mean))), 0.0
    for level in range(1, LEVELS + 1):
        keys = jax.random.split(jax.random.key(level), PARTICLES)
        white, gaps = jax.device_get(rise(keys, white, level / LEVELS, target))
        total += gaps / LEVELS
    return total + 2 * float(operator_log_det(target.layer.cutset, target.state.parameters.a))


@jax.jit
@partial(jax.vmap, in_axes=(0, 0, None))
def move(key: jax.Array, white: jax.Array, target: Target) -> jax.Array:
    """Each sigma and the noise are unknown too: log-normal, with 1 in the logarithm."""

    def potential(one: jax.Array) -> jax.Array:
        logs = 0.03 * one[-3:]
        return logs @ logs / 2 + target.energy(one[:-3], logs)

    return hmc.step(key, potential, white, 0.12, jnp.eye(len(white)), 20)[0]


def chains(rng: np.random.Generator, target: Target) -> np.ndarray:
    history = [rng.normal(size=(4, len(target.mean) + 3))]
    for step in range(DRAWS + 300):
        history.append(
            np.asarray(move(jax.random.split(jax.random.key(step), 4), history[-1], target))
        )
    return target.mean + np.stack(history[-DRAWS:], axis=1)[..., :-3] @ target.root.T


def main() -> None:
    rng = np.random.default_rng(0)
    fields = [
        simulate((SIDE, SIDE), [line(12.5)], 0.003, 0.03, boundary="free", seed=one)
        for one in (0, 1)
    ]
    moves = np.array([one - one.mean() for one in fields])
    template = picture("speckle", rng, SIDE)
    template = (template - template.mean()) / template.std()
    image = rng.normal(
        ndimage.map_coordinates(template, np.indices(template.shape) - moves, mode="nearest"), 0.1
    )
    pair = Pair(template, image)
    found = search.weigh_tears(rng, pair, [[], [line(12.5) @ [1, 1j]]], known=True).registration

    def arguments(curves: list[np.ndarray], law: Laplace) -> Target:
        layer = Layer(pair.template, make_cutset(pair.lattice, curves, 32), pair.zoom)
        return Target(*jax.device_put((layer, law.state, image, *gaussian(rng, law))))

    def displacements(flat: np.ndarray) -> np.ndarray:
        latents = (Latent.of(one[:-10].reshape(moves.shape), one[-10:]) for one in flat)
        return np.array([displacement(found.state.parameters, *one[:2]) for one in latents])

    given = arguments([line(12.5)], found.law)
    draws = np.array([displacements(np.asarray(one)) for one in chains(rng, given)])
    rhat, ess = rhat_and_ess(draws[..., ::3, ::3])
    spread = draws.std(axis=(0, 1))
    ratios = (
        displacements(rng.normal(size=(4000, len(given.root))) @ np.asarray(given.root).T).std(
            axis=0
        )
        / spread
    )
    misses = (found.state.displacement - draws.mean(axis=(0, 1))) / spread
    print(
        f"HMC: R-hat {rhat.max():.3f}, ESS {ess.min():.0f}. Mode less mean: {misses.std():.2f} sd"
    )
    print(
        "Our sd over the exact one, at 5, 50 and 95%:",
        np.quantile(ratios, [0.05, 0.5, 0.95]).round(2),
    )

    profile = Profile(found.law, line(12.5) @ [1, 1j], union([]), 2, 8.0)
    rivals = {"no cut": []} | {
        f"tip at {tip}": [line(tip)] for tip in (8.5, 10.5, 12.5, 14.5, 16.5)
    }
    rivals |= {f"row {row}": [line(12.5, row)] for row in (8.5, 10.5)}
    print(
        "Log evidence, less Laplace's for the true curve: exact ± error, Laplace, the walkers' gain"
    )
    for name, curves in rivals.items():
        state = found.state._replace(edges=cut_numbers(template.shape, curves))
        for _ in range(8):  # single steps leave the parameters as they are
            state, value, _, law = register(rng, pair, state, 1)
        weights = annealed(rng, arguments(curves, law))
        exact = special.logsumexp(weights, b=1 / PARTICLES) - found.log_evidence
        error = special.softmax(weights).std() * np.sqrt(PARTICLES)
        gain = profile([state.edges])[0] if curves else np.nan
        print(
            f"{name}: {exact:.1f} ± {error:.1f}, {value - found.log_evidence:.1f}, {gain:.1f}",
            flush=True,
        )


if __name__ == "__main__":
    with jax.enable_x64(True):
        main()
