"""The cutset paper, section by section, against dense algebra and closed forms."""

import dense_cutset as dense
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpyro import distributions as dist
from numpyro import handlers, sample
from numpyro.infer import MCMC, NUTS
from scipy import integrate, stats

from grenander.inference.diagnostics import rhat_and_ess
from grenander.inference.langevin import sample_langevin
from grenander.models import stationary
from grenander.models.cutset import (
    FieldPriors,
    Lattice,
    cut_edges,
    cutset_model,
    expansion,
    log_det,
    log_likelihood,
    make_cutset,
    perturbation,
    relaxed,
    simulate,
)
from grenander.models.cutset.arcs import arc_points
from grenander.models.errors import InputError

ARC = np.array([(2.3, 1.4), (5.2, 3.6), (6.4, 7.7)])
LAPLACE = {(0, 0): 0.1, (2, 0): -0.3, (0, 2): -0.2}
OPERATORS = {"even": LAPLACE | {(2, 2): 0.02, (4, 0): 0.05}, "mixed": LAPLACE | {(1, 1): 0.15}}


def difference_operator(shape, coefficients):
    def along(size, order):
        second = np.diff(np.pad(np.eye(size), ((1, 1), (0, 0))), 2, axis=0)
        first = np.gradient(np.pad(np.eye(size), ((1, 1), (0, 0))), axis=0)[1:-1]
        return [np.eye(size), first, second, None, second @ second][order]

    return sum(
        value * np.kron(along(shape[0], y), along(shape[1], x))
        for (x, y), value in coefficients.items()
    )


@pytest.mark.parametrize("coefficients", OPERATORS.values(), ids=OPERATORS)
def test_a_stationary_deformation_has_the_dense_law(x64, coefficients):
    law = stationary.StationaryDeformation((5, 7), coefficients, 0.4)
    matrix, draws = (
        difference_operator((5, 7), coefficients),
        np.asarray(law.sample(jax.random.key(0), (2000,))),
    )
    expected = stats.multivariate_normal(cov=0.16 * np.linalg.inv(matrix @ matrix)).logpdf(
        draws[0].reshape(2, -1)
    )
    assert law.log_prob(draws[0]) == pytest.approx(expected.sum())
    white = draws.reshape(4000, -1) @ matrix / 0.4
    assert np.abs(white.T @ white / 4000 - np.eye(35)).max() < 4.5 * np.sqrt(2 / 4000)


@pytest.mark.parametrize("coefficients", OPERATORS.values(), ids=OPERATORS)
def test_the_toeplitz_determinant_errs_only_at_the_border(x64, coefficients):
    def error_a_site(side):
        laws = (
            stationary.StationaryDeformation((side, side), coefficients, 1.0, one)
            for one in stationary.LIKELIHOODS
        )
        return np.subtract(*(law.log_det() for law in laws)) / side**2

    assert error_a_site(40) == pytest.approx(error_a_site(20) / 2, rel=0.1)
    assert 0 < error_a_site(40) < 0.01


@pytest.mark.parametrize("likelihood", stationary.LIKELIHOODS)
@pytest.mark.slow
def test_coefficients_are_inferred_from_a_deformation(x64, likelihood):
    seen = stationary.StationaryDeformation((32, 32), LAPLACE).sample(jax.random.key(0))
    priors = {
        (0, 0): dist.HalfNormal(1.0),
        (2, 0): dist.Uniform(-1, 0),
        (0, 2): dist.Uniform(-1, 0),
    }
    mcmc = MCMC(
        NUTS(stationary.stationary_model), num_warmup=150, num_samples=150, progress_bar=False
    )
    mcmc.run(jax.random.key(1), (32, 32), priors, 1.0, seen, likelihood)
    for (x, y), value in LAPLACE.items():
        draws = np.asarray(mcmc.get_samples()[f"l_{x}_{y}"])
        assert draws.std() < 0.02
        assert draws.mean() == pytest.approx(value, abs=4 * draws.std())


@pytest.mark.slow
def test_the_fold_probability_is_that_of_a_cell_with_a_reflex_corner():
    found = stationary.fold_probability((2, 2), {(0, 0): 1.0}, 0.3, draws=20_000, seed=0)
    corners = np.array([0, 1, 1 + 1j, 1j]) + np.random.default_rng(0).normal(
        0, 0.3, (200_000, 4, 2)
    ) @ [1, 1j]
    sides = np.roll(corners, -1, axis=1) - corners
    expected = (np.angle(np.roll(sides, -1, axis=1) / sides) <= 0).any(axis=1).mean()
    assert 0.1 < expected < 0.9
    assert found.value == pytest.approx(expected, abs=4 * found.standard_error)
    assert stationary.fold_probability((20, 20), LAPLACE, 1e-3, draws=50, seed=0).value == 0


def test_an_operator_that_is_not_self_adjoint_is_refused():
    with pytest.raises(InputError, match="self-adjoint"):
        stationary.StationaryDeformation((4, 4), {(0, 0): 1.0, (1, 0): 1.0})


@pytest.mark.parametrize("boundary", ["zero", "free"])
def test_relaxation_and_the_exact_solver_give_one_field(boundary):
    exact, relaxation = (
        simulate((20, 24), [2 * ARC], boundary=boundary, seed=0, solver=one)
        for one in ("exact", "relaxation")
    )
    np.testing.assert_allclose(relaxation, exact, atol=1e-8)


def test_a_closed_curve_makes_inside_and_outside_independent():
    square = [(2.5, 2.5), (6.5, 2.5), (6.5, 6.5), (2.5, 6.5), (2.5, 2.5)]
    inside = np.pad(np.ones((4, 4), bool), 3)
    first, second = (simulate((10, 10), [square], a=0.05, seed=seed) for seed in (0, 1))

    def interaction(curve):
        """Zero for all pairs of fields only if the density is a product."""
        swaps = [(first, first, 1), (second, second, 1), (first, second, -1), (second, first, -1)]
        return sum(
            sign * log_likelihood(np.where(inside, one, other), [curve], a=0.05, noise=0.3)
            for one, other, sign in swaps
        )

    assert interaction(square) == pytest.approx(0, abs=1e-8)
    assert abs(interaction(square[:-1])) > 1


@pytest.mark.parametrize(
    ("shape", "boundary"), [((9, 9), "zero"), ((9, 11), "zero"), ((10, 10), "free")]
)
def test_the_perturbed_spectrum_is_the_derivative_of_the_dense_one(x64, shape, boundary):
    uncut, cut = (
        dense.operator(shape, edges, 0.01, boundary) for edges in ([], cut_edges(shape, [ARC]))
    )
    step, eigenvalues = 1e-7, np.linalg.eigvalsh(uncut)
    shifts = (np.linalg.eigvalsh(uncut + step * (cut - uncut)) - eigenvalues) / step
    found = perturbation.perturbed_spectrum(make_cutset(Lattice(shape, boundary), [ARC]), 0.01)
    np.testing.assert_allclose(np.sort(found, axis=None), np.sort(eigenvalues + shifts), atol=1e-5)
    expected = {
        "spectrum": np.log(eigenvalues + shifts).sum(),
        "first_order": np.sum(np.log(eigenvalues) + shifts / eigenvalues),
    }
    for name, value in expected.items():
        assert log_det(shape, [ARC], 0.01, boundary, name) == pytest.approx(value, abs=1e-4)


@pytest.mark.parametrize("a", [1e-3, 0.3])
def test_the_curve_integral_is_equation_41_and_the_limit_of_the_first_order(x64, a):
    def integrand(u, v):
        return (1 - np.cos(np.pi * u)) / (1 + a - (np.cos(np.pi * u) + np.cos(np.pi * v)) / 2)

    expected = -integrate.dblquad(integrand, 0, 1, 0, 1)[0] / 2 * len(cut_edges((9, 9), [ARC]))
    shape, uncut = (127, 127), log_det((127, 127), [], a)
    limit, first_order, exact = (
        log_det(shape, [ARC + 60], a, determinant=name) - uncut
        for name in ("curve_integral", "first_order", "exact")
    )
    assert limit == pytest.approx(expected)
    assert first_order == pytest.approx(limit, rel=1e-3)
    assert exact < 1.2 * limit


@pytest.mark.parametrize("name", perturbation.DETERMINANTS)
def test_each_determinant_can_be_selected_in_the_model(x64, name):
    arguments = make_cutset(Lattice((9, 9)), [ARC]), FieldPriors(1.0, 0.01), np.zeros((9, 9)), name
    factor = handlers.trace(cutset_model).get_trace(*arguments)["log_det"]["fn"].log_factor
    assert factor == pytest.approx(log_det((9, 9), [ARC], 0.01, determinant=name))


def test_the_expansion_adds_up_to_the_quadratic_form(x64):
    field = np.random.default_rng(0).normal(size=(9, 10))
    terms = expansion.expansion(make_cutset(Lattice(field.shape), [ARC]), 0.02, jnp.asarray(field))
    forcing = (
        dense.operator(field.shape, cut_edges(field.shape, [ARC]), 0.02, "zero") @ field.ravel()
    )
    assert terms.uncut - 2 * terms.cross + terms.cut == pytest.approx(forcing @ forcing)


GENERATORS = np.array([(1.0, 0.3), (0.8, 0.9), (-0.2, 1.0)])
PLACEMENT = expansion.Placement(np.array([0.1, -0.2, 0.15]), 55.0, np.array([40.3, 30.6]))


def smooth_pair():
    """F = sin(x / 60) + y² / 9000 and G = x y / 5000, for which H of (46) is known."""
    y, x = np.indices((200, 200))
    return jnp.asarray(np.sin(x / 60) + y**2 / 9000), jnp.asarray(x * y / 5000)


def test_on_smooth_fields_the_curve_integral_is_the_sum_over_cut_edges(x64):
    cutset = make_cutset(Lattice((200, 200)), [arc_points(GENERATORS, *PLACEMENT)])
    found = expansion.curve_integral(PLACEMENT, GENERATORS, *smooth_pair())
    # The sum has a whole number of the curve's 230 edges on each generator.
    assert found == pytest.approx(float(expansion.cut_form(cutset, *smooth_pair())), rel=3 / 230)


def test_the_gradient_of_the_curve_integral_is_equations_49_to_51(x64):
    found = expansion.curve_integral_gradient(PLACEMENT, GENERATORS, *smooth_pair())
    steps = GENERATORS @ [1, 1j] * np.exp(1j * PLACEMENT.rotations)
    t = (np.arange(3000) + 0.5) / 1000
    walked = np.clip(t[:, None] - np.arange(3), 0, 1) * steps  # each generator's part of c⁰(t)
    z, own = PLACEMENT.translation @ [1, 1j] + PLACEMENT.scale * walked.sum(axis=1), t.astype(int)
    x, y, speed = z.real, z.imag, PLACEMENT.scale * steps[own]
    h = np.array([np.cos(x / 60) / 60 * y, y / 4500 * x]) / 5000
    slopes = (
        np.array([[-np.sin(x / 60) / 3600 * y, np.cos(x / 60) / 60], [y / 4500, x / 4500]]) / 5000
    )

    def derivative(of_z, of_speed):
        crossing = np.array([speed.imag, speed.real])
        first = h * np.sign(crossing) * [of_speed.imag, of_speed.real]
        second = (slopes[:, 0] * of_z.real + slopes[:, 1] * of_z.imag) * np.abs(crossing)
        return (first + second).sum() / 1000 / 4

    still = 0j * t
    expected = expansion.Placement(
        [
            derivative(1j * PLACEMENT.scale * walked[:, i], 1j * speed * (own == i))
            for i in range(3)
        ],
        derivative(walked.sum(axis=1), steps[own]),
        [derivative(still + one, still) for one in (1, 1j)],
    )
    for one, other in zip(found, expected, strict=True):
        np.testing.assert_allclose(one, other, rtol=0.01)


@pytest.mark.slow
def test_the_relaxed_operator_is_the_weighted_one_and_hardens(x64):
    shape, field = (9, 10), np.random.default_rng(0).normal(size=(9, 10))
    near, values = relaxed.edges_near(Lattice(shape, "free"), [ARC]), FieldPriors(1.3, 0.02, 0.4)

    def density(cutset):
        trace = handlers.trace(cutset_model).get_trace(cutset, values, field)
        return trace["log_det"]["fn"].log_factor + trace["field"]["fn"].log_prob(field)

    soft = relaxed.relaxed_cutset(near, [jnp.asarray(ARC)], 0.3)
    first, second = np.eye(90)[np.asarray(near.edges).swapaxes(0, 1) @ [10, 1]]
    columns = (first - second).T * np.asarray(soft.strengths)
    green = np.linalg.inv(dense.operator(shape, [], 0.02, "free") - columns @ columns.T / 4)
    expected = stats.multivariate_normal(cov=1.3**2 * green @ green + 0.16 * np.eye(90)).logpdf(
        field.ravel()
    )
    assert density(soft) == pytest.approx(expected)
    hard = relaxed.relaxed_cutset(near, [jnp.asarray(ARC)], 1e-4)
    assert density(hard) == pytest.approx(log_likelihood(field, [ARC], 0.02, 1.3, 0.4, "free"))


@pytest.mark.parametrize("adjusted", [True, False])
def test_the_langevin_sampler_finds_a_known_law(x64, adjusted):
    def model():
        sample("size", dist.Gamma(30.0, 3.0))
        sample(
            "pair",
            dist.MultivariateNormal(jnp.array([1.0, -2]), jnp.array([[1, 0.09], [0.09, 0.01]]) / 4),
        )

    start = {"size": 8.0, "pair": jnp.array([0.0, -2])}
    draws, rate = sample_langevin(
        jax.random.key(0), model, (), start, draws=4000, adjusted=adjusted
    )
    values = np.c_[draws["size"], draws["pair"]]
    error, spreads = (
        1 / np.sqrt(rhat_and_ess(values[None])[1]),
        np.array([np.sqrt(30) / 3, 0.5, 0.05]),
    )
    assert rate > 0.6
    assert (
        np.abs(values.mean(axis=0) - [10, 1, -2]) < (4 * error + 0.05 * (not adjusted)) * spreads
    ).all()
    excess = values.std(axis=0) / spreads - 1
    assert (np.abs(excess) < 4 * error).all() if adjusted else ((excess > 0) & (excess < 0.3)).all()
