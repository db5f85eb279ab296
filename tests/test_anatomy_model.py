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

from grenander.inference.anatomy import registration
from grenander.inference.diagnostics import rhat_and_ess
from grenander.inference.gauss_newton import Secants, descend, secant_point
from grenander.models.anatomy import Anatomy, make_flow, pose, scan_model
from grenander.models.anatomy.curvature import gauss_newton, stiffness
from grenander.models.anatomy.model import potential
from grenander.models.anatomy.patches import Appearance, Patches, PatchFit, draw_scan
from grenander.models.anatomy.population import population_model
from grenander.models.anatomy.prior import default_prior, default_priors
from grenander.models.anatomy.statistics import (
    TEMPLATE_SD,
    best_covariance,
    best_template,
    scan_statistics,
)
from grenander.models.grid import block_means, interpolate, least_jacobian, spread
from grenander.models.scales import ScalePrior
from grenander.workflow.anatomy.labels import LabelInterpolator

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
    labels_at = LabelInterpolator(labels, extend=False)
    assert set(labels_at(rng.normal(sites).clip(0, 1)).ravel()) <= {2, 40, 900}
    near = sites + rng.uniform(-0.1, 0.1, sites.shape)  # its own voxel has over twice the weight
    np.testing.assert_array_equal(labels_at(near), labels)


def test_a_thin_structure_keeps_its_volume():
    y, x, z = np.indices((30, 30, 30))
    labels = 1 * (np.abs(x + 0.6 * y + 0.3 * z - 28) < 0.5) + 2 * (np.hypot(x - 5, y - z) < 0.5)
    points = np.random.default_rng(0).uniform(-0.5, 29.5, (3, 30**3 * 40))
    volumes = np.bincount(LabelInterpolator(labels, extend=True)(points)) / 40
    # 1,200 points fall on the thread. A plain vote leaves a quarter of it.
    np.testing.assert_allclose(volumes, np.bincount(labels.ravel()), rtol=4 / np.sqrt(1200))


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
    prior = default_prior(flow, np.ones(1))
    covariance = prior.covariance(prior.first_strains)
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
    mode = registration.find_mode(registration.levels_of([flow], anatomy, ScalePrior.of(0.3)), scan)
    given = mode.appraisal._replace(appearance=Appearance.plain(anatomy.noise_variance))
    draws = registration.sample(0, mode._replace(appraisal=given), 500).deformation
    for power in (1, 2):
        errors = (draws**power).std(axis=(0, 1)) * np.sqrt(
            1 / rhat_and_ess(draws**power)[1] + weights @ weights
        )
        assert (
            np.abs((draws**power).mean(axis=(0, 1)) - weights @ offered**power) < 4 * errors
        ).all()


def test_the_curvature_of_a_shift_is_that_of_the_dense_jacobian(x64):
    flow = even_flow((9, 12), (4, 5), (3, 3))
    rows, columns = np.indices(flow.template_shape)
    template = jnp.asarray([2.0 * rows - columns])  # so that its slopes have no kinks
    slopes = jax.jacfwd(lambda terms: interpolate(template, flow.sources(terms)).ravel())(
        np.zeros(40)
    )
    coarse = np.asarray(slopes)[:, default_prior(flow, np.ones(2)).coarse]
    anatomy, sources = Anatomy(template, None, None), flow.sources(np.zeros(40))
    found = gauss_newton(flow, stiffness(flow, anatomy, np.ones((1, 9, 12)), sources))[0]
    np.testing.assert_allclose(found[::9], (coarse.T @ coarse)[::9], atol=1e-9)
    # Lumping on the nodes overstates the rest, which is the safe side.
    assert np.linalg.eigvalsh(found - coarse.T @ coarse).min() > -1e-9


def test_a_coarser_flow_reads_the_same_places(x64):
    flow = even_flow((24, 30), (10, 12), (3, 3))
    coarser, terms = flow.coarsened((2, 2)), np.zeros(flow.mode_shape)
    terms[:, :2, :2] = np.random.default_rng(0).normal(0, 2, (2, 2, 2))
    fine = block_means(np.asarray(flow.sources(terms.ravel())), (2, 2))
    found = coarser.sources(terms.ravel()[flow.terms_of(coarser)])
    np.testing.assert_allclose(2 * found + 0.5, fine, atol=0.02)


def test_a_map_that_folds_has_no_probability(curve):
    flow, anatomy, scan, _ = curve
    terms = {"deformation": np.float32([0, 0, 0, 60])}
    assert log_density(scan_model, (flow, anatomy, scan), {}, terms)[0] == -np.inf


PATCHES = Patches(3, 5.0, 1.5, 0.3)
APPEARANCE = Appearance(*(np.array([value]) for value in (0.8, -0.2, 0.07)), np.array(0.4))


def patch_law(template):
    """The mean and the shape matrix of one patch."""
    centred = template - template.mean()
    shape = np.eye(len(template)) + 1.5 * np.outer(centred, centred) + 0.3
    return stats.multivariate_t(0.8 * template - 0.2, 0.07 * shape, df=5)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_patches_have_the_dense_student_density(x64, shape):
    rng = np.random.default_rng(0)
    template, scan = rng.normal(size=(2, 1, *shape))
    scan[rng.random(scan.shape) < 0.2] = np.nan
    numbers = np.ravel_multi_index(tuple(np.indices(shape) // 3), shape)
    members = [(numbers == number) & np.isfinite(scan[0]) for number in np.unique(numbers)]
    expected = sum(patch_law(template[0, own]).logpdf(scan[0, own]) for own in members if own.any())
    fit = PatchFit.of(PATCHES, APPEARANCE, template, scan)
    found = fit.log_normaliser(APPEARANCE.noise_variance) - fit.energy(APPEARANCE.noise_variance)
    assert float(found) == pytest.approx(expected)


def test_draws_of_a_patch_have_its_law(x64):
    template, keys = np.array([[0.0, 1.0, 3.0]]), jax.random.split(jax.random.key(0), 2000)
    draws = jax.jit(jax.vmap(lambda key: draw_scan(key, PATCHES, APPEARANCE, template)))(keys)[:, 0]
    law = patch_law(template[0])
    errors = np.asarray(draws) - law.loc
    squares = np.sum(errors @ np.linalg.inv(law.shape) * errors, axis=1)
    assert stats.kstest(squares / 3, stats.f(3, 5).cdf).pvalue > 0.001


@pytest.fixture(scope="module")
def small():
    """A flow, its prior, a template, and three deformations with their scans."""
    flow, rng = even_flow((9, 12), (5, 6), (4, 5)), np.random.default_rng(0)
    prior, template = default_prior(flow, np.ones(2)), rng.normal(size=(1, *flow.template_shape))
    anatomy = Anatomy(
        np.float32(template), prior.covariance(prior.first_strains), np.ones(1), PATCHES
    )
    deformations = np.float32(rng.normal(0, 0.3, (3, flow.size)))
    scans = [rng.normal(interpolate(template, flow.sources(terms)), 0.3) for terms in deformations]
    return flow, prior, anatomy, deformations, np.float32(scans)


def test_the_samplers_energy_is_the_models(small):
    flow, _, anatomy, deformations, (scan, *_) = small
    arguments = flow, anatomy, scan, anatomy.deformation_covariance.whitener(), APPEARANCE

    @jax.jit
    def gap(terms):
        density = log_density(scan_model, arguments, {}, {"deformation": terms})[0]
        return density + potential(*arguments, terms)

    assert float(gap(deformations[0])) == pytest.approx(float(gap(deformations[1])), abs=1e-3)


@pytest.mark.slow
def test_the_m_step_climbs_the_populations_density(small):
    flow, prior, anatomy, deformations, scans = small
    free, appearances = deformations[:, prior.free], [Appearance.plain(np.float32([0.1]))] * 3
    covariance, (strains, centres) = best_covariance(
        prior, np.arange(flow.size), np.mean(deformations**2, axis=0), free.T @ free / 3, 3
    )
    for _ in range(15):  # for the scans' appearances to settle
        jobs = zip(scans, appearances, deformations, strict=True)
        found = [scan_statistics(flow, anatomy, prior.noise, *job, False) for job in jobs]
        appearances = [appraisal.appearance for _, appraisal in found]
    sums = jax.tree.map(lambda *parts: np.mean(parts, axis=0), *[own for own, _ in found])
    template = best_template(prior, sums, 3, anatomy.template)
    among_coarse = np.searchsorted(prior.coarse, prior.free)
    sites = {
        "template": anatomy.template,
        "strain": strains,
        "deformation_precision": np.linalg.inv(
            covariance.block[np.ix_(among_coarse, among_coarse)]
        ),
    } | {f"scan{k}/noise": np.sqrt(own.noise_variance) for k, own in enumerate(appearances)}
    fixed = {f"scan{k}/deformation": terms for k, terms in enumerate(deformations)}
    arguments = flow, prior, default_priors(2), centres, PATCHES, appearances, scans
    density = jax.jit(
        lambda values: log_density(population_model, arguments, {}, values | fixed)[0]
    )
    slopes = jax.jit(jax.grad(density))(sites)
    # The bound touches the density, so the template moves along its gradient, and gains.
    curvatures = 3 * sums.coverage + 8 * prior.smoothness + TEMPLATE_SD**-2
    np.testing.assert_allclose(
        (template - anatomy.template) * curvatures, slopes["template"], atol=2e-3
    )
    promised = np.vdot(template - anatomy.template, slopes["template"]) / 2
    assert density(sites | {"template": template}) - density(sites) > promised > 1
    assert np.abs(slopes["scan0/noise"] * sites["scan0/noise"]) < 0.1
    learned = np.unique(np.delete(prior.bands, prior.free))
    assert np.abs(slopes["strain"] * strains)[learned].max() < 0.2
    best = density(sites)
    for factor in (0.97, 1.03):
        assert (
            density(sites | {"deformation_precision": factor * sites["deformation_precision"]})
            < best
        )


@given(st.floats(0.01, 20), st.integers(1, 10_000))
def test_a_scales_mode_is_the_closed_form(sd, count):
    squares, counts = np.array([count * sd**2]), np.array([float(count)])
    (found,) = ScalePrior.log_uniform(1e-3).mode(squares, counts)
    assert found == pytest.approx(np.sqrt(squares[0] / (count + 1)), rel=2e-3)
    assert ScalePrior.of(0.3, unit=2.0).mode(squares, counts) == pytest.approx(0.15)


def test_secants_find_the_bottom_of_a_long_valley(x64):
    curvatures, bottom = np.geomspace(0.01, 3, 6), np.arange(6.0)

    def look(position, _, before):
        gradient = curvatures * (position - bottom)
        return secant_point(position, gradient @ (position - bottom) / 2, gradient, before)

    found = descend(look, jnp.zeros(6), Secants.none(6), jnp.ones(60))
    np.testing.assert_allclose(found.position, bottom, atol=1e-3)  # plain steps would be 2 off


@given(st.sampled_from([2, 3]), st.integers(0, 1000))
def test_a_poses_exponential_is_scipys(axes, seed):
    terms = np.random.default_rng(seed).normal(0, 0.3, (axes, axes + 1))
    np.testing.assert_allclose(jax.jit(pose.exponential)(terms), pose.pose_of(terms), atol=2e-3)
    np.testing.assert_allclose(pose.logarithm(pose.pose_of(terms)), terms, atol=1e-8)
