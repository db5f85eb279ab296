"""The torn template's density, and the Gaussian about its mode, against dense algebra."""

import jax
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from numpyro import distributions as dist
from numpyro.infer import Predictive
from numpyro.infer.util import log_density
from scipy import ndimage, stats
from simulated_tears import texture

from grenander.inference.tear.laplace import Laplace, State
from grenander.inference.tear.pair import Latent, Pair
from grenander.models.curves import cut_edges, cut_numbers
from grenander.models.cutset import Lattice, make_cutset
from grenander.models.tear import Layer, TearParameters, tear_model
from grenander.models.tear.model import plane_terms
from grenander.models.tear.statistics import image_statistics, maximize

pytestmark = pytest.mark.usefixtures("x64")
SHAPE, CURVE = (7, 9), [(-1, 2.4), (5.3, 3.8)]


def dense_operator(curve, a):
    index = np.arange(np.prod(SHAPE)).reshape(SHAPE)
    cut = {tuple(index[*one.T]) for one in cut_edges(SHAPE, [curve])}
    pairs = [
        *zip(index[:-1].flat, index[1:].flat, strict=True),
        *zip(index[:, :-1].flat, index[:, 1:].flat, strict=True),
    ]
    kept = np.array(
        [np.eye(index.size)[i] - np.eye(index.size)[j] for i, j in pairs if (i, j) not in cut]
    )
    return a * np.eye(index.size) + kept.T @ kept / 4


def layer(template):
    return Layer(template, make_cutset(Lattice(SHAPE, "free"), [CURVE]))


def test_the_density_is_two_cut_gaussians_and_a_mixture():
    rng, template = np.random.default_rng(0), texture(0, SHAPE)
    field, image = rng.normal(0, 0.4, (2, *SHAPE)), rng.normal(size=SHAPE)
    image[2, 3] = np.nan
    sites = {"field": field, "pose": np.zeros((2, 3)), "shading": np.zeros(4)}
    arguments = layer(template), TearParameters(0.3, 0.05, 0.2, 0.1, 2.0), image
    root = dense_operator(CURVE, 0.05) / 0.3
    prior = stats.multivariate_normal(cov=np.linalg.inv(root @ root)).logpdf(field.reshape(2, -1))
    mean = ndimage.map_coordinates(template, np.indices(SHAPE) - field, order=1, mode="nearest")
    pixels = 0.9 * stats.norm.pdf(image, mean, 0.2) + 0.1 * stats.norm.pdf(image, 0, 2)
    expected = prior.sum() + np.nansum(np.log(pixels)) + 10 * stats.norm.logpdf(0)
    assert jax.jit(lambda: log_density(tear_model, arguments, {}, sites)[0])() == pytest.approx(
        expected
    )


@pytest.mark.parametrize(("rule", "compose"), [("sum", np.add), ("union", np.maximum)])
@pytest.mark.slow
def test_draws_compose_torn_templates(rule, compose):
    templates = texture(0, SHAPE), texture(1, SHAPE)
    priors = TearParameters(dist.LogNormal(np.log(0.1), 1e-9), 0.05, 1e-9)
    drawn = Predictive(tear_model, num_samples=400)(
        jax.random.key(0), list(map(layer, templates)), priors, rule=rule
    )
    moves = [np.asarray(drawn[f"layer{index}_displacement"]) for index in (0, 1)]
    parts = [
        ndimage.map_coordinates(template, np.indices(SHAPE) - one[0], order=1, mode="nearest")
        for template, one in zip(templates, moves, strict=True)
    ]
    np.testing.assert_allclose(drawn["image"][0], compose(*parts), atol=1e-6)
    forcing = np.reshape(moves, (-1, np.prod(SHAPE))) @ dense_operator(CURVE, 0.05) / 0.1
    assert abs(forcing.var() - 1) < 4 * np.sqrt(2 / forcing.size)


@pytest.fixture(scope="module")
def law():
    rng, ones = np.random.default_rng(1), np.ones(SHAPE)
    with jax.enable_x64(True):
        pair = Pair(texture(2, SHAPE), texture(2, SHAPE) + rng.normal(0, 0.2, SHAPE))
        parameters = TearParameters(
            rng.uniform(0.05, 0.2, (2, *SHAPE)), 0.02, 0.3 * ones, 0.1 * ones, 1.5, 2.0, 0.3
        )
        latent = Latent.of(rng.normal(0, 0.2, (2, *SHAPE)), rng.normal(0, 0.05, 10))
        return Laplace(pair, State(cut_numbers(SHAPE, [CURVE]), parameters, latent, 0 * ones))


def dense_gaussian(law, curve):
    """The linearised model's precision, mean and log evidence less a constant."""
    parameters, size = law.state.parameters, np.prod(SHAPE)
    slopes = np.hstack([*map(np.diag, law.slopes.reshape(2, -1)), law.columns.reshape(10, -1).T])
    root = np.eye(2 * size + 10)
    root[:-10, :-10] = np.kron(
        np.eye(2), dense_operator(curve, parameters.a)
    ) / parameters.sigma.reshape(-1, 1)
    data = law.residuals.ravel() + slopes @ np.asarray(ravel_pytree(law.state.latent)[0])
    precision = root.T @ root + slopes.T * law.weights.ravel() @ slopes
    mean = np.linalg.solve(precision, pull := slopes.T @ (law.weights.ravel() * data))
    return (
        precision,
        mean,
        np.linalg.slogdet(root)[1] + (pull @ mean - np.linalg.slogdet(precision)[1]) / 2,
    )


def test_the_step_and_the_draws_are_those_of_the_dense_gaussian(law):
    precision, mean, _ = dense_gaussian(law, CURVE)
    np.testing.assert_allclose(ravel_pytree(law.moved())[0], mean, atol=1e-9)
    volume = (len(mean) * np.log(2 * np.pi) - np.linalg.slogdet(precision)[1]) / 2
    assert law.log_volume() == pytest.approx(volume)
    fields, terms, _ = law.errors(np.random.default_rng(0), 4000)
    white = np.hstack([fields.reshape(4000, -1), terms]) @ np.linalg.cholesky(precision)
    assert np.abs(white.T @ white / 4000 - np.eye(len(mean))).max() < 5 * np.sqrt(2 / 4000)
    np.testing.assert_allclose(law.columns[:3], 2 * law.slopes[0] * plane_terms(SHAPE), atol=1e-12)


@pytest.mark.parametrize(
    "curve", [[(-1, 2.4), (2.6, 3.2)], [*CURVE, (9, 5.5)], [(1.5, -1), (4.2, 5.5)]]
)
def test_a_changed_curve_gains_what_the_dense_gaussian_does(law, curve):
    expected = dense_gaussian(law, curve)[2] - dense_gaussian(law, CURVE)[2]
    assert law.likelihood_ratios()([cut_numbers(SHAPE, [curve])])[0] == pytest.approx(
        expected, abs=1e-7
    )


def test_the_template_solves_its_normal_equations():
    rng = np.random.default_rng(3)
    moves, image, weights = (
        rng.normal(0, 0.8, (2, *SHAPE)),
        rng.normal(size=SHAPE),
        rng.uniform(1, 30, SHAPE),
    )
    units = np.eye(image.size).reshape(-1, *SHAPE)
    reads = np.array(
        [
            ndimage.map_coordinates(one, np.indices(SHAPE) - moves, order=1, mode="nearest").ravel()
            for one in units
        ]
    )
    precision = reads * weights.ravel() @ reads.T + 8 * dense_operator([(50, 50), (51, 51)], 0)
    found = maximize(image_statistics(image, moves, weights), np.zeros(SHAPE))
    np.testing.assert_allclose(
        found.ravel(), np.linalg.solve(precision, reads @ (weights * image).ravel()), atol=1e-5
    )
