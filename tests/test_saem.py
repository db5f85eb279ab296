"""The loop on a model that has nothing to do with templates."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.infer.util import log_density
from scipy import optimize, stats

from grenander.inference import hmc, saem
from grenander.models.errors import InputError

GROUPS, SIZE = 40, 5


def group_model(parameters, design, responses):
    coefficients, between, within = parameters
    effect = numpyro.sample("effect", dist.Normal(jnp.zeros(1), jnp.sqrt(between)))
    numpyro.sample(
        "y", dist.Normal(design @ coefficients + effect, jnp.sqrt(within)), obs=responses
    )


class MixedModel(NamedTuple):
    """y = X b + a random effect for each group + noise."""

    design: jax.Array
    responses: jax.Array

    def simulate(self, key, effects, parameters, clock):
        scale = jnp.eye(1) * (1 / parameters[1] + SIZE / parameters[2]) ** -0.5

        def move(key, effect, *data):
            def potential(position):
                return -log_density(group_model, (parameters, *data), {}, {"effect": position})[0]

            return hmc.step(key, potential, effect, 0.45, scale, 4)

        return jax.vmap(move)(jax.random.split(key, GROUPS), effects, self.design, self.responses)

    def statistics(self, effects):
        rest = (self.responses - effects).ravel()
        return self.design.reshape(-1, 2).T @ rest, jnp.sum(effects**2), rest @ rest

    def maximize(self, statistics, parameters):
        design, (moment, effect_squares, squares) = self.design.reshape(-1, 2), statistics
        coefficients = jnp.linalg.solve(design.T @ design, moment)
        return (
            coefficients,
            effect_squares / GROUPS,
            (squares - coefficients @ moment) / len(design),
        )


@pytest.fixture
def problem(x64):
    rng = np.random.default_rng(0)
    design = np.stack([np.ones((GROUPS, SIZE)), rng.normal(size=(GROUPS, SIZE))], axis=-1)
    responses = (
        design @ [1.0, -2.0] + rng.normal(size=(GROUPS, 1)) + 1.5 * rng.normal(size=(GROUPS, SIZE))
    )
    model = MixedModel(jnp.asarray(design), jnp.asarray(responses))
    return model, saem.init(model, jnp.asarray(3 * rng.normal(size=(GROUPS, 1))), None)


def exact_estimate(model):
    def loss(vector):
        covariance = np.exp(vector[2]) + np.exp(vector[3]) * np.eye(SIZE)
        residuals = np.asarray(model.responses) - np.asarray(model.design) @ vector[:2]
        return -stats.multivariate_normal(cov=covariance).logpdf(residuals).sum()

    best = optimize.minimize(loss, np.zeros(4), tol=1e-8).x
    return np.r_[best[:2], np.exp(best[2:])]


def estimates(model, schedule, start, runs):
    ends = [
        saem.run(jax.random.key(seed), model, schedule, start, lambda *_: 0)[0]
        for seed in range(runs)
    ]
    return np.array([np.hstack(end.parameters) for end in ends]), ends


@pytest.mark.slow
def test_a_linear_mixed_model_reaches_its_exact_maximum_likelihood(problem):
    model, start = problem
    found, ends = estimates(model, saem.Schedule(2500, 100, decay=0.75), start, 8)
    error = found.std(axis=0, ddof=1) / np.sqrt(len(found))
    assert error.max() < 0.01
    assert (np.abs(found.mean(axis=0) - exact_estimate(model)) < stats.t.isf(1e-4, 7) * error).all()
    assert all(end.truncations == 0 for end in ends)


def test_a_compact_set_that_is_too_small_grows_until_the_run_fits(problem):
    model, start = problem
    found, (end,) = estimates(model, saem.Schedule(1500, 100, radius=1e-3), start, 1)
    assert 5 <= end.truncations <= 12  # 2⁹ times the radius holds the statistics
    np.testing.assert_allclose(found[0], exact_estimate(model), atol=0.15)


class Exploding(MixedModel):
    def simulate(self, key, effects, parameters, clock):
        effects, info = super().simulate(key, effects, parameters, clock)
        return jnp.where(clock.iteration == 3, jnp.nan, effects), info


def test_a_step_to_nonsense_returns_to_the_start(problem):
    model, start = Exploding(*problem[0]), problem[1]
    end, history = saem.run(jax.random.key(0), model, saem.Schedule(30, 30), start)
    assert np.isfinite(np.hstack(end.parameters)).all()
    np.testing.assert_array_equal(history[0][3], start.parameters[0])


@pytest.mark.parametrize("decay", [0.55, 0.6, 1.0])
def test_the_schedule_meets_the_conditions_of_the_theorem(x64, decay):
    schedule = saem.Schedule(10, 5, decay)
    index = jnp.array([1e6, 1e8])
    step, limit = (
        -np.diff(np.log(f(index)))[0] / np.log(100)
        for f in (schedule.step_size, schedule.move_limit)
    )
    assert step <= 1 + 1e-5 < 2 * step  # ΣΔ diverges, ΣΔ² does not
    assert step + limit > 1 + 1e-3  # ΣΔεᵃ converges for some a < 1
    assert 0 < limit < step  # ε → 0, and Σ(Δ/ε)ᵖ converges for some p
    assert (np.diff(schedule.step_size(jnp.arange(50))) <= 0).all()


def test_a_schedule_that_cannot_converge_is_refused(problem):
    with pytest.raises(InputError, match="decay"):
        saem.run(jax.random.key(0), problem[0], saem.Schedule(10, 5, decay=0.5), problem[1])
