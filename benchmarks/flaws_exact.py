"""The approximate integral over roughness and outliers, against a long exact run.

That run is sequential Monte Carlo over every site of the NumPyro model, on its own log density.
"""

import argparse
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtr
from numpyro import distributions as dist
from numpyro import handlers
from scipy import optimize, special

from grenander.inference.cutset import family
from grenander.inference.cutset.surveyed import SurveyComponent
from grenander.inference.importance import effective_size
from grenander.inference.progress import Progress
from grenander.models.curves import cut_numbers
from grenander.models.cutset import Cutset, Lattice, Measurement, Survey, simulate
from grenander.models.cutset.measured import FLAWS, measurement_model
from grenander.workflow.cutset.cells import plane_terms

SHAPE, NODES = (10, 10), (5, 5)
CRACK = [(-1, 4.3), (6.2, 5.4)]
SCALARS = ("sigma", "noise", "unevenness")
PARTICLES, MOVES = 400, 12
BLOCKS = [np.s_[:3], np.s_[3:28], np.s_[28:]]  # the scalars, the roughness, and the outliers


def fields() -> dict[str, np.ndarray]:
    y, x = np.indices(SHAPE)
    cracked = simulate(SHAPE, [CRACK], a=0.01, noise=0.3, boundary="free", seed=0)
    smooth = simulate(SHAPE, [], a=0.01, noise=0.3, boundary="free", seed=1)
    return {
        "A crack and an outlier": cracked + 25 * (x == 7) * (y == 2),
        "A bump": smooth + 25 * np.exp(-((x - 4) ** 2 + (y - 5) ** 2) / 4),
    }


def measurement_of(field: np.ndarray) -> Measurement:
    priors = dict.fromkeys(FLAWS, 0.0) | {"a": 0.01, "blur": 0.0, "outlier_rate": 0.01}
    priors |= {
        "sigma": dist.LogNormal(0.0, 0.7),
        "noise": dist.HalfNormal(0.5),
        "unevenness": dist.HalfNormal(1.0),
    }
    survey = Survey(np.ones(SHAPE), np.zeros(SHAPE), 30 * plane_terms(SHAPE))
    return Measurement(field, priors, 1.0, survey)


def sites_of(white: jax.Array) -> dict[str, jax.Array]:
    """From standard normal numbers to draws of the prior."""
    return {
        "sigma": jnp.exp(0.7 * white[0]),
        "noise": 0.5 * jnp.abs(white[1]),
        "unevenness": jnp.abs(white[2]),
        "roughness": white[BLOCKS[1]].reshape(NODES),
        "outlier": ndtr(white[BLOCKS[2]]).reshape(SHAPE),
    }


@jax.jit
def log_likelihoods(particles: jax.Array, cutset: Cutset, field: jax.Array) -> jax.Array:
    def of(white: jax.Array) -> jax.Array:
        model = handlers.substitute(measurement_model, sites_of(white))
        trace = handlers.trace(model).get_trace(cutset, measurement_of(field))
        return sum(
            trace[name]["fn"].log_prob(trace[name]["value"]) for name in ("log_det", "field")
        )

    return jnp.nan_to_num(jax.lax.map(of, particles), nan=-1e30)


def exact(rng: np.random.Generator, weigh: Callable) -> tuple[float, np.ndarray]:
    """The log evidence, and the posterior means of `SCALARS`. Moves keep the prior (pCN)."""
    particles, power, log_evidence = rng.normal(size=(PARTICLES, 128)), 0.0, 0.0
    values, sizes = np.array(weigh(particles)), np.full(3, 0.5)
    while power < 1:

        def slack(step: float, values: np.ndarray = values) -> float:
            return effective_size(step * values) - 0.8 * PARTICLES

        step = 1 - power if slack(1 - power) > 0 else optimize.brentq(slack, 0, 1 - power)
        power += step
        log_evidence += special.logsumexp(step * values) - np.log(PARTICLES)
        kept = rng.choice(PARTICLES, PARTICLES, p=special.softmax(step * values))
        particles, values = particles[kept], values[kept]
        for block in np.arange(MOVES) % 3:
            proposed = particles.copy()
            part, size = proposed[:, BLOCKS[block]], sizes[block]
            noise = rng.normal(size=part.shape)
            if block == 2:  # some labels are drawn afresh
                part[:] = np.where(rng.random(part.shape) < size, noise, part)
            else:
                part[:] = np.sqrt(1 - size**2) * part + size * noise
            new = np.array(weigh(proposed))
            taken = power * (new - values) > -rng.exponential(size=PARTICLES)
            particles[taken], values[taken] = proposed[taken], new[taken]
            sizes[block] = min(size * np.exp(taken.mean() - 0.3), 1)
    sites = jax.vmap(sites_of)(particles)
    return log_evidence, np.array([sites[name].mean() for name in SCALARS])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3)
    runs, rng = parser.parse_args().runs, np.random.default_rng(0)
    print(f"Log evidence, then the means of {', '.join(SCALARS)}")
    for name, field in fields().items():
        for hypothesis, curves in {"the crack": [CRACK], "no cut": []}.items():
            component = SurveyComponent(Lattice(SHAPE, "free"), measurement_of(field))
            component = component.cut_by(cut_numbers(SHAPE, curves), 16)
            ours = family.sample_parameters(rng, [component.fitted()], 200, Progress(False))
            means = component.parameters.free_values(ours.parameters[0]).mean(axis=(0, 1))
            means = np.append(means, ours.integrated[0]["unevenness"].mean())

            def weigh(particles: np.ndarray, cut: SurveyComponent = component) -> jax.Array:
                return log_likelihoods(particles, cut.cutset, cut.field)

            values, exact_means = zip(*(exact(rng, weigh) for _ in range(runs)), strict=True)
            print(
                f"{name}, {hypothesis}: ours {ours.evidence.log_evidence:.1f} {means.round(2)},"
                f" exact {np.mean(values):.1f} ± {np.std(values, ddof=1) / np.sqrt(runs):.1f}"
                f" {np.mean(exact_means, axis=0).round(2)}",
                flush=True,
            )


if __name__ == "__main__":
    with jax.enable_x64(True):
        main()
