"""The approximate steps of `fit_tear` against long exact runs of its NumPyro model, at 20×20."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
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
from grenander.models.cutset import make_cutset, simulate
from grenander.models.tear import Layer, tear_model
from grenander.models.tear.model import displacement

SIDE, PARTICLES, LEVELS, DRAWS = 20, 16, 300, 1500


def line(tip: float, row: float = 9.5) -> np.ndarray:
    return np.array([(-1, row), (tip, row)])


def gaussian(rng: np.random.Generator, law: Laplace) -> tuple[np.ndarray, np.ndarray]:
    """Its mean and a root of its covariance. They only precondition the exact runs."""
    fields, terms, _ = law.errors(rng, 20_000)
    errors = np.hstack([fields.reshape(len(fields), -1), terms])
    return np.asarray(ravel_pytree(law.moved())[0]), np.linalg.cholesky(
        errors.T @ errors / len(errors)
    )


def energy(layer: Layer, state: State, image: np.ndarray, flat: jax.Array) -> jax.Array:
    sites = ravel_pytree(state.latent)[1](flat)._asdict()
    return -log_density(tear_model, (layer, state.parameters, image), {}, sites)[0]


@jax.jit
def annealed(
    layer: Layer, state: State, image: np.ndarray, mean: jax.Array, root: jax.Array
) -> jax.Array:
    """Log weights of annealed importance sampling from the Gaussian."""

    def gap(white: jax.Array) -> jax.Array:
        constant = jnp.log(jnp.diag(root) * jnp.sqrt(2 * jnp.pi)).sum()
        return white @ white / 2 + constant - energy(layer, state, image, mean + root @ white)

    def rise(white: jax.Array, step: tuple) -> tuple:
        moved, _ = hmc.step(
            step[0],
            lambda one: one @ one / 2 - step[1] * gap(one),
            white,
            0.2,
            jnp.eye(len(white)),
            5,
        )
        return moved, gap(white)

    def particle(key: jax.Array) -> jax.Array:
        steps = jax.random.split(key, LEVELS), jnp.arange(1, LEVELS + 1) / LEVELS
        return jax.lax.scan(
            rise, jax.random.normal(jax.random.fold_in(key, LEVELS + 1), mean.shape), steps
        )[1].mean()

    return jax.vmap(particle)(jax.random.split(jax.random.key(0), PARTICLES))


@jax.jit
def chains(
    layer: Layer, state: State, image: np.ndarray, mean: jax.Array, root: jax.Array
) -> jax.Array:
    """HMC, in which each sigma and the noise are also unknown: log-normal, 1 in the logarithm."""

    def potential(white: jax.Array) -> jax.Array:
        logs, parameters = white[-3:] * 0.03, state.parameters
        parameters = parameters._replace(
            sigma=parameters.sigma * jnp.exp(logs[:2, None, None]),
            noise=parameters.noise * jnp.exp(logs[2]),
        )
        return logs @ logs / 2 + energy(
            layer, state._replace(parameters=parameters), image, mean + root @ white[:-3]
        )

    def step(white: jax.Array, key: jax.Array) -> tuple:
        moved, _ = hmc.step(key, potential, white, 0.12, jnp.eye(len(white)), 20)
        return moved, mean + root @ moved[:-3]

    def chain(key: jax.Array) -> jax.Array:
        start = jax.random.normal(jax.random.fold_in(key, 2 * DRAWS), (len(mean) + 3,))
        return jax.lax.scan(step, start, jax.random.split(key, DRAWS + 300))[1][300:]

    return jax.vmap(chain)(jax.random.split(jax.random.key(1), 4))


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

    def arguments(curves: list[np.ndarray], law: Laplace) -> tuple:
        layer = Layer(pair.template, make_cutset(pair.lattice, curves, 32), pair.zoom)
        return layer, law.state, image, *gaussian(rng, law)

    def displacements(flat: np.ndarray) -> np.ndarray:
        latents = (Latent.of(one[:-10].reshape(moves.shape), one[-10:]) for one in flat)
        return np.array([displacement(found.state.parameters, *one[:2]) for one in latents])

    given = arguments([line(12.5)], found.law)
    draws = np.array([displacements(np.asarray(one)) for one in chains(*given)])
    rhat, ess = rhat_and_ess(draws[..., ::3, ::3])
    spread = draws.std(axis=(0, 1))
    ratios = (
        displacements(rng.normal(size=(4000, len(given[-1]))) @ given[-1].T).std(axis=0) / spread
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
        weights = np.asarray(annealed(*arguments(curves, law)))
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
