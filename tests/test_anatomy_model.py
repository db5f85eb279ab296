"""Flows, the scan's density and its sampler, against SciPy and dense algebra."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpyro.infer import Predictive
from numpyro.infer.util import log_density
from scipy import linalg, ndimage, special, stats

from grenander.inference.anatomy import moves, registration
from grenander.inference.diagnostics import rhat_and_ess
from grenander.models.anatomy import Anatomy, make_flow, scan_model
from grenander.models.anatomy.curvature import gauss_newton
from grenander.models.anatomy.prior import default_prior
from grenander.models.grid import interpolate, least_jacobian, spread
from grenander.workflow.anatomy.labels import carried

SHAPES = [(7,), (5, 6), (4, 5, 6)]


def even_flow(shape, nodes, coarse):
    return make_flow([np.arange(side) for side in shape], shape, nodes, coarse)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_interpolation_is_scipys_and_spreading_its_transpose(x64, shape):
    rng = np.random.default_rng(0)
    field, points = rng.normal(size=(2, *shape)), rng.uniform(-2, 8, (len(shape), 50))
    expected = [ndimage.map_coordinates(one, points, order=1, mode="nearest") for one in field]
    np.testing.assert_allclose(jax.jit(interpolate)(field, points), expected, atol=1e-12)
    values = rng.normal(size=(2, 50))
    pushed = jax.jit(spread, static_argnums=0)(shape, points, values)
    assert np.vdot(pushed, field) == pytest.approx(np.vdot(values, expected))


@given(st.sampled_from(SHAPES), st.integers(0, 1000))
def test_the_least_jacobian_of_a_linear_map_is_its_determinant(shape, seed):
    matrix = np.random.default_rng(seed).normal(size=(len(shape),) * 2)
    found = jax.jit(least_jacobian)(np.tensordot(matrix, np.indices(shape), 1))
    assert float(found) == pytest.approx(np.linalg.det(matrix), abs=1e-4)


@given(st.sampled_from(SHAPES), st.integers(0, 1000))
def test_carrying_makes_up_no_label(shape, seed):
    rng = np.random.default_rng(seed)
    labels, sites = rng.choice([2, 40, 900], shape), np.indices(shape)
    assert set(carried(labels, rng.normal(sites), extend=True).ravel()) <= {2, 40, 900}
    near = sites + rng.uniform(-0.2, 0.2, sites.shape)  # its own voxel still has the most weight
    np.testing.assert_array_equal(carried(labels, near, extend=False), labels)


def test_a_linear_velocity_flows_to_its_matrix_exponential(x64):
    flow, matrix = even_flow((41, 31), (21, 11), (3, 3)), np.array([[0.1, -0.4], [0.3, -0.15]])
    nodes = np.indices((21, 11)) * np.reshape([2.0, 3.0], (2, 1, 1)) - np.reshape(
        [20, 15], (2, 1, 1)
    )
    terms = np.einsum("ab,bij,ik,jl->akl", matrix, nodes, *flow.modes)
    assert np.abs(terms[:, 2:]).max() + np.abs(terms[:, :, 2:]).max() < 1e-9  # a pose is coarse
    points = np.random.default_rng(0).uniform(-7, 7, (2, 30))
    found = flow.warp(terms.ravel()).to_template(points + np.c_[[20, 15]])
    # Squaring starts from sixteen Euler steps.
    expected = np.linalg.matrix_power(np.eye(2) + matrix / 16, 16)
    np.testing.assert_allclose(found - np.c_[[20, 15]], expected @ points, atol=1e-9)
    np.testing.assert_allclose(expected, linalg.expm(matrix), atol=0.01)


def test_a_flow_stays_invertible_where_its_velocity_would_fold():
    flow = even_flow((41, 41), (21, 21), (3, 3))
    terms = np.zeros(flow.mode_shape, np.float32)
    terms[0, 4, 2], terms[1, 2, 4] = 45, -45
    velocity = np.einsum("akl,ik,jl->aij", terms, *flow.modes)
    assert least_jacobian(2 * np.indices((21, 21)) + velocity) < 0
    assert flow.is_unfolded(terms.ravel())
    warp, points = flow.warp(terms.ravel()), np.indices((29, 29)) + 6.0
    np.testing.assert_allclose(warp.to_template(warp.from_template(points)), points, atol=0.01)


@pytest.fixture(scope="module")
def curve():
    """On uneven sites, with a gap; few enough terms for importance sampling."""
    flow = make_flow([np.array([0, 0.5, 1, 3, 4, 6.5, 8, 9, 11])], (12,), (4,), (3,))
    covariance = default_prior(flow, np.ones(1)).covariance
    covariance = covariance._replace(block=covariance.block + 0.3)
    anatomy = Anatomy(jnp.sin(jnp.arange(14.0) / 1.5)[None], covariance, jnp.array([0.1]))
    scan = np.array(
        Predictive(scan_model, num_samples=1)(jax.random.key(0), flow, anatomy)["scan"][0]
    )
    scan[0, 3] = np.nan
    return flow, anatomy, scan, linalg.block_diag(covariance.block, covariance.diagonal[3])


def log_likelihoods(curve, deformations):
    flow, anatomy, scan, _ = curve
    sources = jax.vmap(flow.sources)(np.float32(deformations))[:, 0]
    means = np.interp(sources, np.arange(14), anatomy.template[0])
    return np.nansum(stats.norm.logpdf(scan, means, np.sqrt(0.1)), axis=1)


def test_the_model_has_the_dense_density(curve):
    (flow, anatomy, scan, covariance), terms = curve, np.array([0.5, -1, 0.3, 0.2], np.float32)
    expected = log_likelihoods(curve, terms[None])[0] + stats.multivariate_normal.logpdf(
        terms, cov=covariance
    )
    found = log_density(scan_model, (flow, anatomy, scan), {}, {"deformation": terms})[0]
    assert float(found) == pytest.approx(expected, abs=1e-4)


@pytest.mark.slow
def test_hmc_finds_the_posterior_of_importance_sampling(curve):
    flow, anatomy, scan, covariance = curve
    offered = np.random.default_rng(0).multivariate_normal(np.zeros(4), covariance, 200_000)
    valid = jax.vmap(flow.is_unfolded)(np.float32(offered))
    weights = special.softmax(np.where(valid, log_likelihoods(curve, offered), -np.inf))
    view = moves.view_of(flow, anatomy, np.zeros(1, np.float32))
    mode = registration.find_mode(flow, [view], scan)
    draws = registration.sample(0, flow, view, scan, mode, 500).deformation
    for power in (1, 2):
        errors = (draws**power).std(axis=(0, 1)) * np.sqrt(
            1 / rhat_and_ess(draws**power)[1] + weights @ weights
        )
        assert (
            np.abs((draws**power).mean(axis=(0, 1)) - weights @ offered**power) < 4 * errors
        ).all()


def test_the_curvature_is_that_of_the_dense_jacobian(x64):
    flow = even_flow((9, 12), (4, 5), (3, 3))
    rows, columns = np.indices(flow.template_shape)
    template = jnp.asarray([2.0 * rows - columns])  # so that its slopes have no kinks
    slopes = jax.jacfwd(lambda one: interpolate(template, flow.sources(one)).ravel())(np.zeros(40))
    coarse = np.asarray(slopes)[:, default_prior(flow, np.ones(2)).covariance.coarse]
    np.testing.assert_allclose(gauss_newton(flow, template)[0][0], coarse.T @ coarse, atol=1e-9)
