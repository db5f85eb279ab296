import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpyro import distributions as dist
from numpyro.infer import MCMC, NUTS, Predictive
from numpyro.infer.util import log_density
from scipy import stats

from grenander.models.scales import ScalePrior
from grenander.models.template import Component, atlas_model, default_prior, image_model
from grenander.models.template.curvature import gauss_newton
from grenander.models.template.defaults import detail_size, make_splines, noise_floor
from grenander.models.template.model import potential, whiten
from grenander.models.template.statistics import (
    collapsed_log_likelihood,
    image_statistics,
    maximize,
)

LAYOUTS = [((9,), 2, True), ((5, 6), 1, False), ((6, 5), 3, True), ((5, 4, 3), 2, True)]
layouts = pytest.mark.parametrize(("grid", "channels", "photometry"), LAYOUTS)


def make_case(seed, grid, channels, photometry, count=1):
    rng = np.random.default_rng(seed)
    splines = make_splines(grid, 2.0, 2, photometry)
    images = rng.normal(size=(count, *grid, channels))
    prior = default_prior(splines, images)
    template = rng.normal(size=(*splines.control_shape, channels))
    component = Component(template, 2 * prior.deformation_covariance, rng.uniform(0.1, 1))
    return (
        splines,
        prior,
        component,
        images,
        0.5 * rng.normal(size=(count, splines.deformation_size)),
    )


def dense_design(splines, deformation):
    """The slides' K_p^β, with nothing separable about it, and the image's offset."""
    pixels = np.array(list(itertools.product(*map(np.asarray, splines.pixels))))
    knots = np.array(list(itertools.product(*map(np.asarray, splines.control_points))))
    basis = np.ones((1, 1))
    for modes in splines.modes:
        basis = np.kron(basis, modes)
    gain, offset = (1 + deformation[-2], deformation[-1]) if splines.photometry else (1, 0)
    moved = (
        pixels
        - basis @ deformation[: pixels.shape[1] * basis.shape[1]].reshape(pixels.shape[1], -1).T
    )
    distances = (((moved[:, None] - knots[None]) / np.array(splines.widths)) ** 2).sum(axis=2)
    return gain * np.exp(-distances / 2), offset


@layouts
@settings(max_examples=5)
@given(seed=st.integers(0, 10**6))
def test_density_and_statistics_match_dense_algebra(seed, grid, channels, photometry):
    with jax.enable_x64(True):
        splines, _, component, (image,), (deformation,) = make_case(
            seed, grid, channels, photometry
        )
        design, offset = dense_design(splines, deformation)
        values = image.reshape(-1, channels) - offset
        mean = design @ component.template.reshape(-1, channels)
        render = jax.jit(splines.render, static_argnames="tabulated")
        exact = render(component.template, deformation).reshape(-1, channels)
        np.testing.assert_allclose(exact - offset, mean, atol=1e-10)
        table = jax.jit(splines.tabulate)(component.template)
        read = render(table, deformation, tabulated=True).reshape(-1, channels)
        assert np.std(read - exact) < 2e-3 * np.abs(table).max()  # (step / width)² / 12
        expected = stats.norm.logpdf(values, read - offset, np.sqrt(component.noise_variance)).sum()
        expected += stats.multivariate_normal(
            cov=np.asarray(component.deformation_covariance)
        ).logpdf(deformation)
        assert -jax.jit(potential)(
            splines, whiten(splines, component), image, deformation
        ) == pytest.approx(expected)

        sums = jax.jit(image_statistics)(splines, image, deformation)
        np.testing.assert_allclose(
            splines.overlap_matrix(sums.overlap), design.T @ design, atol=1e-10
        )
        np.testing.assert_allclose(
            sums.projection.reshape(-1, channels), design.T @ values, atol=1e-10
        )


@layouts
def test_the_curvature_is_gauss_newton(x64, grid, channels, photometry):
    splines, _, component, _, (deformation,) = make_case(0, grid, channels, photometry)
    table = splines.tabulate(component.template)
    render = jax.jacfwd(lambda point: splines.render(table, point, tabulated=True).ravel())
    jacobian = jax.jit(render)(deformation)
    expected = jacobian.T @ jacobian / component.noise_variance + np.linalg.inv(
        component.deformation_covariance
    )
    found = jax.jit(gauss_newton)(splines, whiten(splines, component), deformation)
    np.testing.assert_allclose(found, expected, rtol=1e-7, atol=1e-8)


def summed_statistics(splines, images, deformations, shares):
    each = jax.jit(jax.vmap(image_statistics, (None, 0, 0)))(splines, images, deformations)
    return jax.tree.map(lambda values: jnp.tensordot(shares, values, 1), each)


@pytest.mark.slow
def test_under_a_users_prior_the_noise_is_the_models_mode_and_its_draws_follow_the_model(x64):
    splines, prior, _, images, deformations = make_case(1, (6, 5), 2, True, count=3)
    law, sums = (
        dist.LogNormal(0.5, 0.1),
        summed_statistics(splines, images, deformations, np.ones((1, 3))),
    )
    prior, variances = prior._replace(noise=ScalePrior.of(law, 2.0)), jnp.ones(1)
    for _ in range(4):
        found = jax.jit(maximize)(splines, prior, sums, variances).components
        variances = found.noise_variance
    sites = {
        "template": found.template.reshape(1, -1, 2).mT,
        "deformation_precision": jnp.linalg.inv(found.deformation_covariance),
        "deformation": deformations,
    }

    def log_joint(noise):
        options = {"noise": law, "unit": 2.0}
        return log_density(
            atlas_model, (splines, prior, images), options, sites | {"noise": noise}
        )[0]

    noises = np.linspace(1.2, 2.6, 700)
    with jax.numpy_rank_promotion("allow"):
        densities = jax.jit(jax.vmap(log_joint))(noises[:, None])
    assert 2 * variances[0] ** 0.5 == pytest.approx(noises[densities.argmax()], abs=0.003)

    fitted = jax.vmap(splines.render, (None, 0))(found.template[0], deformations)
    evidence = jnp.sum((images - fitted) ** 2), jnp.asarray(float(images.size))
    draw = jax.vmap(jax.tree.map(jnp.asarray, prior.noise).draw, (0, None, None))
    draws = 2 * draw(jax.random.split(jax.random.key(0), 2000), *evidence)
    shares = np.cumsum(jax.nn.softmax(densities))
    assert stats.kstest(draws, lambda value: np.interp(value, noises, shares)).pvalue > 0.001


@pytest.mark.slow
def test_the_m_step_is_the_mode_of_the_numpyro_model(x64):
    splines, prior, _, images, deformations = make_case(1, (6, 5), 2, True, count=7)
    labels = np.array([0, 0, 1, 0, 1, 0, 0])
    sums, variances = (
        summed_statistics(splines, images, deformations, np.eye(2)[labels].T),
        jnp.ones(2),
    )
    for _ in range(8):
        weights, found = jax.jit(maximize)(splines, prior, sums, variances)
        variances = found.noise_variance

    def log_joint(free):
        sites = free | {
            "weights": jax.nn.softmax(free["weights"]),
            "label": labels,
            "deformation": deformations,
        }
        sites["deformation_precision"] = (
            free["deformation_precision"] + free["deformation_precision"].mT
        ) / 2
        return log_density(atlas_model, (splines, prior, images), {"components": 2}, sites)[0]

    mode = {
        "template": found.template.reshape(2, -1, 2).mT,
        "deformation_precision": jnp.linalg.inv(found.deformation_covariance),
        "noise_precision": 1 / found.noise_variance,
        "weights": jnp.log(weights),
    }
    with jax.numpy_rank_promotion("allow"):  # NumPyro's Wishart broadcasts implicitly
        gradients = jax.jit(jax.grad(log_joint))(mode)
    assert max(np.abs(gradient).max() for gradient in gradients.values()) < 1e-6


def test_integrating_the_template_out_matches_the_dense_gaussian(x64):
    splines, prior, _, images, deformations = make_case(2, (9,), 2, True, count=3)
    gaps = []
    for scaled in (deformations, -0.5 * deformations):
        designs, offsets = zip(*(dense_design(splines, one) for one in scaled), strict=True)
        design = np.vstack(designs)
        covariance = design @ np.linalg.solve(prior.template_precision, design.T) + 0.3 * np.eye(
            len(design)
        )
        values = (images - np.array(offsets)[:, None, None]).reshape(-1, 2)
        sums = summed_statistics(splines, images, scaled, np.ones(3))
        expected = stats.multivariate_normal(cov=covariance).logpdf(values.T).sum()
        gaps.append(expected - collapsed_log_likelihood(splines, prior, sums, 0.3))
    assert float(gaps[0] - gaps[1]) == pytest.approx(0, abs=1e-8)


@pytest.mark.slow
def test_the_models_run_under_stock_predictive_and_nuts():
    splines, prior, component, _, _ = make_case(3, (12,), 1, True)
    drawn = Predictive(image_model, num_samples=4000)(jax.random.key(0), splines, component)
    spread = np.sqrt(np.diag(component.deformation_covariance))
    np.testing.assert_allclose(drawn["deformation"].std(axis=0), spread, rtol=4 / np.sqrt(8000))

    with jax.numpy_rank_promotion("allow"):
        images = Predictive(atlas_model, num_samples=1)(jax.random.key(1), splines, prior, count=30)
        mcmc = MCMC(
            NUTS(atlas_model, max_tree_depth=6), num_warmup=150, num_samples=150, progress_bar=False
        )
        mcmc.run(jax.random.key(2), splines, prior, images["image"][0])
    found = np.log(np.float64(mcmc.get_samples()["noise_precision"]))
    assert found.mean() == pytest.approx(
        np.log(images["noise_precision"].item()), abs=4 * found.std()
    )
    assert found.std() < 0.2


def test_the_noise_floor_leaves_gaussian_residuals_alone():
    rng = np.random.default_rng(0)
    assert noise_floor(rng.normal(size=5000)) == 0
    at_edges = rng.normal(size=100_000) * 2 * (np.arange(100_000) % 5 == 0)
    assert noise_floor(at_edges) == pytest.approx(4, rel=0.1)


def test_the_detail_size_sees_through_white_noise():
    waves = np.sin(np.arange(400) / 6 + np.arange(300)[:, None])[..., None]
    noisy = waves + np.random.default_rng(0).normal(0, 0.3, waves.shape)
    assert detail_size(waves) == pytest.approx(6, rel=0.02)
    assert detail_size(noisy) == pytest.approx(6, rel=0.1)
