import dense_cutset as dense
import jax
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from numpyro import distributions as dist
from numpyro import handlers
from numpyro.infer import MCMC, NUTS, Predictive
from numpyro.infer.util import log_density
from scipy import stats
from scipy.sparse.csgraph import connected_components

from grenander.models.cutset import (
    CutsetField,
    FieldParameters,
    FieldPriors,
    Lattice,
    cut_edges,
    cutset_model,
    density,
    log_det,
    log_likelihood,
    make_cutset,
)
from grenander.models.errors import InputError

shapes = st.sampled_from([(7, 9), (6, 4), (1, 5)])
boundaries = st.sampled_from(["zero", "free"])
small_a = st.floats(-4, 0).map(lambda power: 10**power)
seeds = st.integers(0, 10**6)
# Halves put curves through sites and along edges, and make them meet each other exactly.
on_lattice = st.lists(
    st.tuples(*[st.integers(-2, 18).map(lambda n: n / 2)] * 2), min_size=2, max_size=4
)
generic = seeds.map(
    lambda seed: np.random.default_rng(seed).uniform(-1, 9, (2 + seed % 3, 2)).tolist()
)
polylines = st.one_of(on_lattice, generic).flatmap(
    lambda points: st.sampled_from([points, points + points[:1], points + points[::-1]])
)
curve_lists = st.lists(polylines, max_size=3)
CROSS = [[(0, 0), (6, 6)], [(0, 6), (6, 0)], [(6, 6), (2, 2)]]
BENT = [[(-1, 2.3), (3.2, 3.6), (5.4, 1.2)]]


@jax.jit
def model_log_density(*arguments):
    return log_density(cutset_model, arguments, {}, {})[0]


@given(shapes, st.lists(generic, max_size=3))
def test_cut_edges_are_those_a_segment_crosses(shape, curves):
    found = [tuple(map(tuple, edge)) for edge in cut_edges(shape, curves).tolist()]
    assert sorted(found) == sorted(dense.crossed_edges(shape, curves))


@given(on_lattice)
def test_a_closed_curve_through_sites_cuts_like_one_a_hair_away(points):
    closed = np.array(points + points[:1])
    found = {tuple(map(tuple, edge)) for edge in cut_edges((7, 9), [closed]).tolist()}
    assert found == set(dense.crossed_edges((7, 9), [closed + np.array([1e-5, 0.618e-5])]))


@pytest.mark.parametrize(
    "curve",
    [
        [(0, 2.5), (8, 2.5)],
        [(8, 3), (0, 3)],
        [(4, 0), (4, 6)],
        [(1, 0), (7, 6)],
        [(8, 1.2), (3.3, 6)],
    ],
)
def test_a_curve_from_border_to_border_splits_the_lattice(curve):
    links = dense.operator((7, 9), cut_edges((7, 9), [curve]), 1.0, "free") != 0
    assert connected_components(links)[0] == 2


@given(polylines)
def test_repeating_or_reversing_a_curve_cuts_nothing_more(points):
    np.testing.assert_array_equal(
        cut_edges((7, 9), [points, points, points[::-1]]), cut_edges((7, 9), [points])
    )


@given(shapes, curve_lists, small_a, boundaries)
@example((7, 9), [], 1e-3, "zero")
@example((7, 9), [], 1e-3, "free")
@example((7, 9), CROSS, 1e-4, "free")
def test_log_det_matches_dense_algebra(shape, curves, a, boundary):
    sign, expected = np.linalg.slogdet(dense.operator(shape, cut_edges(shape, curves), a, boundary))
    assert sign == 1
    assert log_det(shape, curves, a, boundary) == pytest.approx(expected, rel=0, abs=1e-8)


@given(
    shapes,
    curve_lists,
    small_a,
    boundaries,
    st.sampled_from(
        [(0, 0), (1e-4, 0), (0.3, 0), (5, 0), (0, 0.5), (0.2, 1.5), (0.2, 40), (0.2, 0.2)]
    ),
    seeds,
)
@example((7, 9), [], 1e-3, "free", (0.3, 0.7), 0)
@example((7, 9), CROSS, 1e-3, "free", (0.3, 0.7), 0)
@example((7, 9), CROSS, 1e-3, "zero", (0, 0), 0)
def test_log_likelihood_matches_dense_algebra(shape, curves, a, boundary, measurement, seed):
    rng = np.random.default_rng(seed)
    (noise, blur), sigma = measurement, rng.uniform(0.3, 3)
    root = dense.covariance_root(shape, cut_edges(shape, curves), boundary, sigma, a, noise, blur)
    field = (root @ rng.normal(size=len(root))).reshape(shape)
    found = log_likelihood(field, curves, a, sigma, noise, boundary, blur)
    assert found == pytest.approx(dense.log_density(field, root), rel=1e-8, abs=1e-8)


@given(curve_lists, small_a, st.floats(0, 30), st.floats(0, 30), seeds)
def test_offset_and_smear_match_dense_algebra(curves, a, offset_sd, smear, seed):
    shape, values = (7, 9), (1.3, a, 0.4, 0.7, offset_sd, smear)
    root = dense.covariance_root(shape, cut_edges(shape, curves), "free", *values)
    field = (root @ np.random.default_rng(seed).normal(size=len(root))).reshape(shape)
    with jax.enable_x64(True):
        found = model_log_density(
            make_cutset(Lattice(shape, "free"), curves), FieldPriors(*values), field
        )
    assert float(found) == pytest.approx(dense.log_density(field, root), rel=1e-8, abs=1e-8)


@pytest.mark.parametrize(("boundary", "smear"), [("zero", None), ("free", None), ("free", 2.0)])
@pytest.mark.parametrize("curves", [[], BENT, CROSS])
def test_leave_one_out_matches_dense_conditioning(x64, boundary, smear, curves):
    shape, parameters = (7, 9), FieldParameters(1.3, 0.02, 0.4, 0.7, 3.0, smear)
    root = dense.covariance_root(shape, cut_edges(shape, curves), boundary, *parameters)
    covariance, field = root @ root.T, root @ np.random.default_rng(0).normal(size=63)
    expected = []
    for pixel in range(63):
        rest = np.arange(63) != pixel
        weights = np.linalg.solve(covariance[np.ix_(rest, rest)], covariance[rest, pixel])
        variance = covariance[pixel, pixel] - weights @ covariance[rest, pixel]
        expected.append(stats.norm.logpdf(field[pixel], weights @ field[rest], np.sqrt(variance)))
    cutset = make_cutset(Lattice(shape, boundary), curves)
    weighted = jax.jit(density.precision_times)(cutset, parameters, field.reshape(shape))
    diagonal = jax.jit(density.precision_diagonal)(cutset, parameters)
    found = stats.norm.logpdf(weighted / diagonal, scale=diagonal**-0.5)
    np.testing.assert_allclose(found.ravel(), expected, atol=1e-8)


@pytest.mark.parametrize("boundary", ["zero", "free"])
@pytest.mark.slow
def test_draws_have_the_dense_covariance(x64, boundary):
    parameters, count = FieldParameters(1.3, 0.05, 0.4, 0.7, 5.0, 2.0), 20_000
    law = CutsetField(make_cutset(Lattice((5, 6), boundary), BENT), parameters)
    draws = np.asarray(law.sample(jax.random.key(0), (count,))).reshape(count, -1)
    root = dense.covariance_root((5, 6), cut_edges((5, 6), BENT), boundary, *parameters)
    white = np.linalg.solve(root, draws.T)
    np.testing.assert_allclose(white @ white.T / count, np.eye(30), atol=5 * np.sqrt(2 / count))


def test_the_factor_carries_the_exact_determinant(x64):
    cutset = make_cutset(Lattice((7, 9), "free"), BENT)
    trace = handlers.trace(cutset_model).get_trace(cutset, FieldPriors(1.0, 0.01), np.ones((7, 9)))
    expected = np.linalg.slogdet(dense.operator((7, 9), cut_edges((7, 9), BENT), 0.01, "free"))[1]
    assert float(trace["log_det"]["fn"].log_factor) == pytest.approx(expected, abs=1e-8)


def test_the_gradient_matches_finite_differences(x64):
    cutset = make_cutset(Lattice((7, 9), "free"), BENT)
    field = np.random.default_rng(0).normal(size=(7, 9))

    @jax.jit
    def value(vector):
        return density.log_density_less_det(cutset, FieldParameters(*vector), field)

    at = np.array([1.3, 0.02, 0.4, 0.7])
    expected = [(value(at + step) - value(at - step)) / 2e-6 for step in 1e-6 * np.eye(4)]
    np.testing.assert_allclose(jax.jit(jax.grad(value))(at), expected, rtol=1e-5)


@pytest.mark.slow
def test_the_model_runs_under_stock_predictive_and_nuts():
    cutset = make_cutset(Lattice((16, 16), "zero"), [[(2.5, 7.5), (12.5, 7.5)]])
    simulated = Predictive(cutset_model, num_samples=1)(
        jax.random.key(0), cutset, FieldPriors(2.0, 0.01)
    )
    mcmc = MCMC(NUTS(cutset_model), num_warmup=150, num_samples=300, progress_bar=False)
    priors = FieldPriors(dist.LogNormal(0.0, 2.0), 0.01)
    mcmc.run(jax.random.key(1), cutset, priors, simulated["field"][0])
    log_sigma, spread = np.log(mcmc.get_samples()["sigma"]), 1 / np.sqrt(2 * 256)
    assert log_sigma.mean() == pytest.approx(np.log(2), abs=4 * spread)
    assert log_sigma.std() == pytest.approx(spread, rel=0.3)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"a": 0}, "a must"),
        ({"sigma": -1}, "sigma must"),
        ({"noise": np.nan}, "noise must"),
        ({"boundary": "periodic"}, "boundary must"),
        ({"field": np.zeros(5)}, "two axes"),
        ({"field": np.full((3, 3), np.nan)}, "missing"),
        ({"curves": np.zeros((3, 2))}, "in a list"),
        ({"curves": [[(0, 0), (np.inf, 1)]]}, "infinite"),
    ],
)
def test_impossible_arguments_are_named(arguments, cause):
    with pytest.raises(InputError, match=cause):
        log_likelihood(**{"field": np.zeros((3, 3)), "curves": []} | arguments)


def test_a_lattice_used_in_single_precision_is_still_exact_in_double():
    lattice, field = Lattice((3, 13), "free"), np.random.default_rng(0).normal(size=(3, 13))
    single = jax.jit(lambda: lattice.from_spectrum(lattice.to_spectrum(field.copy())))
    np.testing.assert_allclose(single(), field, atol=1e-5)
    with jax.enable_x64(True):
        double = lattice.from_spectrum(lattice.to_spectrum(field.copy()))
    np.testing.assert_allclose(double, field, rtol=0, atol=1e-13)
