"""Invariance, by Geweke's argument: if (hidden, image) is drawn from the model, the hidden
variables are an exact posterior draw, and a correct sampler keeps their joint law."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpyro.infer import Predictive
from scipy import special

from grenander.inference import saem
from grenander.inference.template import chains, evidence
from grenander.inference.template.population import Hidden, Mixture, Population
from grenander.inference.template.transitions import TRANSITIONS, refresh
from grenander.models.template import AtlasParameters, Component, atlas_model, default_prior
from grenander.models.template.defaults import make_splines

pytestmark = pytest.mark.slow
FROZEN = saem.Clock(np.int32(1), np.float32(0))


def tiny_mixture(components, modes=3):
    splines = make_splines((14,), 1.5, modes, False)
    knots = np.asarray(splines.control_points[0])
    templates = np.stack(
        [np.exp(-(((knots - 6) / 2) ** 2)), 0.8 * np.exp(-(((knots - 7) / 3) ** 2))]
    )
    covariances = np.stack(
        [np.diag([16.0, 6.0, 2.0][:modes]), np.diag([8.0, 9.0, 1.0][:modes]) + 0.5]
    )
    stacked = Component(templates[..., None], covariances, np.array([0.04, 0.06]))
    weights = np.array([0.35, 0.65])[:components]
    parameters = AtlasParameters(
        weights / weights.sum(), Component(*(leaf[:components] for leaf in stacked))
    )
    return splines, jax.device_put(parameters)


def draw_joint(splines, parameters, count):
    rng, (weights, components) = np.random.default_rng(0), jax.device_get(parameters)
    labels = rng.choice(len(weights), count, p=np.float64(weights) / np.float64(weights).sum())
    roots = np.linalg.cholesky(components.deformation_covariance)[labels]
    deformations = np.einsum("nij,nj->ni", roots, rng.normal(size=roots.shape[:2]))
    means = np.asarray(jax.vmap(splines.render)(components.template[labels], deformations))
    return (
        labels,
        deformations,
        rng.normal(means, np.sqrt(components.noise_variance)[labels, None, None]),
    )


def z_scores(before, after):
    changes = np.asarray(after, float) - np.asarray(before, float)
    return changes.mean(axis=0) / (changes.std(axis=0) / np.sqrt(len(changes)) + 1e-12)


def run_sampler(method, components, count=4000, sweeps=10):
    """The test functions' worst shift in standard errors, and the shares of images that moved."""
    splines, parameters = tiny_mixture(components)
    labels, deformations, images = draw_joint(splines, parameters, count)
    size, mixture = splines.deformation_size, Mixture.of(splines, parameters)
    blank = Hidden(
        jnp.zeros(size), 0, jnp.zeros((components, size)), jnp.zeros((components, size, size)), 0.3
    )
    # Mass matrices that depend on the image alone, as frozen ones do.
    latent = jax.jit(jax.vmap(lambda image: refresh(jax.random.key(0), mixture, image, blank)))(
        images
    )
    start = latent = latent._replace(
        deformation=jnp.asarray(deformations), label=jnp.asarray(labels)
    )
    population = Population(
        splines,
        default_prior(splines, images),
        jnp.asarray(images),
        jnp.ones(count),
        TRANSITIONS[method],
    )
    for sweep in range(sweeps):
        latent, _ = saem.simulate(jax.random.key(sweep), population, latent, parameters, FROZEN)

    def functions(hidden):
        fitted = jax.vmap(splines.render)(
            parameters.components.template[hidden.label], hidden.deformation
        )
        misfit = np.sum((images - np.asarray(fitted)) ** 2, axis=(1, 2))
        return np.column_stack(
            [hidden.deformation, hidden.deformation**2, misfit, hidden.label, hidden.label * misfit]
        )

    moved = np.mean((latent.deformation != start.deformation).any(axis=1))
    return (
        np.abs(z_scores(functions(start), functions(latent))).max(),
        moved,
        np.mean(latent.label != labels),
    )


@pytest.mark.parametrize(("method", "components"), [("hmc", 1), ("hmc", 2), ("gibbs", 1)])
def test_a_sampler_leaves_the_posterior_invariant(method, components):
    worst, moved, relabelled = run_sampler(method, components)
    assert worst < 4
    assert moved > 0.95
    assert components == 1 or relabelled > 0.1


def test_the_invariance_check_catches_the_mode_approximation():
    assert run_sampler("mode", 1)[0] > 10


def test_the_slides_label_sampler_moves_between_components():
    _, moved, relabelled = run_sampler("gibbs", 2, count=500)
    assert moved > 0.95
    assert 0.1 < relabelled < 0.5


def test_the_bayesian_update_leaves_the_joint_law_invariant(x64):
    splines, count = make_splines((10,), 2.0, 2, True), 4
    prior = default_prior(splines, np.ones((1, 10, 1)))._replace(
        noise_weight=20.0, deformation_weight=6.0
    )
    with jax.numpy_rank_promotion("allow"):
        drawn = Predictive(atlas_model, num_samples=3000)(
            jax.random.key(0), splines, prior, count=count, components=2
        )

    def functions(latent, parameters):
        weights, (template, covariance, variance) = parameters
        first = latent.label[0]
        values = [weights[first], template[first, 3, 0] ** 2, jnp.log(variance[first])]
        values += [jnp.log(covariance[first, 0, 0]), covariance[first, 0, 1]]
        return jnp.concatenate([jnp.array(values), latent.deformation.mean(axis=0) ** 2])

    def update(key, sites):
        components = Component(
            sites["template"].mT,
            jnp.linalg.inv(sites["deformation_precision"]),
            1 / sites["noise_precision"],
        )
        parameters = AtlasParameters(sites["weights"], components)
        latent = Hidden(sites["deformation"], sites["label"], jnp.zeros((count, 2, 4)), None, None)
        population = Population(splines, prior, sites["image"], jnp.ones(count), TRANSITIONS["hmc"])
        moved, redrawn, _ = chains.update_parameters(key, population, latent, parameters, 0.6, 0.0)
        return functions(latent, parameters), functions(moved, redrawn)

    with jax.numpy_rank_promotion("allow"):
        before, after = jax.lax.map(
            lambda one: update(*one), (jax.random.split(jax.random.key(1), 3000), drawn)
        )
    assert np.abs(z_scores(before, after)).max() < 4
    assert (np.mean(before != after, axis=0) > 0.8).all()


@pytest.fixture(scope="module")
def quadrature():
    """A model with two coefficients, some images, and their exact log likelihoods."""
    splines, parameters = tiny_mixture(1, modes=2)
    component = jax.tree.map(lambda leaf: leaf[0], parameters.components)
    images = draw_joint(splines, parameters, 12)[2]
    axis = np.linspace(-6, 6, 241)
    white = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
    means = np.asarray(
        jax.vmap(splines.render, (None, 0))(component.template, white * np.sqrt([16, 6]))
    )
    squares = ((images[:, None] - means[None]) ** 2).sum(axis=(2, 3))
    terms = -squares / 0.08 - 7 * np.log(2 * np.pi * 0.04) - (white**2).sum(axis=1) / 2
    return (
        splines,
        component,
        images,
        special.logsumexp(terms, axis=1) + np.log(0.05**2 / (2 * np.pi)),
    )


def test_the_laplace_likelihood_is_near_quadrature(quadrature):
    splines, component, images, exact = quadrature
    np.testing.assert_allclose(
        evidence.match(splines, component, images).log_likelihood, exact, atol=0.3
    )


def test_the_annealed_likelihood_matches_quadrature_within_its_error(quadrature):
    splines, component, images, exact = quadrature
    found = evidence.estimate(evidence.anneal(jax.random.key(0), splines, component, images, 100))
    assert found.reliable.all()
    assert found.standard_error.max() < 0.05
    assert (np.abs(found.log_likelihood - exact) < 4.5 * found.standard_error).all()


def test_an_estimate_that_rests_on_one_particle_is_unreliable():
    assert not evidence.estimate(np.r_[20.0, np.zeros(31)][None]).reliable.any()
