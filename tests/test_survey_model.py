"""Gaps, uneven errors, blur, smear and a trend, together, against dense algebra."""

import dense_cutset as dense
import jax
import numpy as np
import pytest
from numpyro import distributions as dist
from numpyro.infer.util import log_density
from scipy import stats

from grenander.inference.cutset.component import likelihood_ratios
from grenander.inference.cutset.surveyed import SurveyComponent
from grenander.models import stencil
from grenander.models.curves import cut_numbers, edge_sites, is_edge
from grenander.models.cutset import Lattice, Measurement, field_model, survey
from grenander.models.cutset.cuts import cutset_of
from grenander.models.cutset.measured import FLAWS

VALUES = survey.SurveyParameters(sigma=0.8, a=0.02, noise=0.6, smear=1.5, blur=0.55)
POSITION = np.log(VALUES[:5])
CRACK = np.array([(-1, 2.3), (3.2, 3.4), (5.6, 2.7)])


class Case:
    """Half of the sites are missing, and a band along the curve."""

    def __init__(self, shape, boundary):
        rng, self.shape, self.boundary = np.random.default_rng(0), shape, boundary
        self.seen = rng.random(shape) < 0.6
        self.seen[2:4, :3] = False
        trend = np.stack([np.full(shape, 5), *np.indices(shape) / 2])
        self.plan = survey.Survey(
            self.seen / rng.integers(1, 4, shape),
            rng.random(shape) ** 4,
            trend,
            rng.random(shape) ** 2,
            1 + rng.random(shape),
        )
        self.field = rng.normal(0, 3, shape) * self.seen
        priors = dict.fromkeys(VALUES._fields[:5], dist.LogNormal(0.0, 1.0))
        measurement = Measurement(self.field, priors | dict.fromkeys(FLAWS[1:], 0), 1.0, self.plan)
        self.component = SurveyComponent(Lattice(shape, boundary), measurement)
        self.component.mode = POSITION
        self.edges = cut_numbers(shape, [CRACK])

    def covariances(self, edges):
        """Of the field without its noise at every site, and of the data."""
        cut, weight = edge_sites(self.shape, edges), np.exp(-0.5 / VALUES.blur**2)

        def blur(size):
            matrix = np.eye(size) + weight * (np.eye(size, k=1) + np.eye(size, k=-1))
            matrix[[0, -1], [0, -1]] += weight * (self.boundary == "free")
            return matrix / (1 + 2 * weight)

        green = np.linalg.inv(dense.operator(self.shape, cut, VALUES.a, self.boundary))
        root = np.kron(*map(blur, self.shape)) @ green * VALUES.sigma * self.plan.roughness.ravel()
        root = np.hstack([root, self.plan.trend.reshape(3, -1).T])
        smeared = (VALUES.smear * self.plan.steepness) ** 2
        noise = VALUES.noise**2 * self.plan.share + self.plan.variance + smeared
        noise += (3e-3 * VALUES.sigma * (self.plan.roughness - 1)) ** 2
        seen = self.seen.ravel()
        return root @ root.T, (root @ root.T + np.diag(noise.ravel()))[np.ix_(seen, seen)]

    def log_likelihood(self, edges):
        return stats.multivariate_normal(cov=self.covariances(edges)[1]).logpdf(
            self.field[self.seen]
        )


@pytest.fixture(params=[((7, 9), "free"), ((9, 8), "zero")], ids=str)
def case(request, x64):
    return Case(*request.param)


def test_the_model_has_the_dense_density(case):
    expected = case.log_likelihood(case.edges) + stats.norm.logpdf(POSITION).sum()
    cut = case.component.cut_by(case.edges)
    assert cut.log_joint(POSITION) == pytest.approx(expected, abs=1e-8)
    arguments = cut.lattice, cut.cutset, {"field": cut.measurement}
    stock = jax.jit(lambda sites: log_density(field_model, arguments, {}, sites)[0])
    assert stock(cut.parameters.values(POSITION)) + POSITION.sum() == pytest.approx(
        expected, abs=1e-8
    )


def test_a_leak_mixes_the_cut_operator_with_the_uncut_one(case):
    cutset, cut = cutset_of(case.component.lattice, case.edges), edge_sites(case.shape, case.edges)
    torn, whole = (dense.operator(case.shape, one, 0.02, case.boundary) for one in (cut, []))
    expected, field = (torn + 3 * whole) / 4, case.field[None]
    found = stencil.apply(survey.operator_stencil(cutset, 0.02, leak=3.0), field)
    np.testing.assert_allclose(found.ravel(), expected @ field.ravel(), atol=1e-12)
    log_det = survey.operator_log_det(cutset, 0.02, leak=3.0)
    assert log_det == pytest.approx(np.linalg.slogdet(expected)[1])


@pytest.mark.parametrize("share", [0.0, 0.05, 0.5], ids=["no edge", "the lemma", "the band"])
@pytest.mark.parametrize("leak", [None, 3.0])
def test_the_determinant_is_the_dense_one_however_many_edges_are_cut(case, share, leak):
    edges = np.flatnonzero(is_edge(case.shape))
    edges = np.sort(np.random.default_rng(0).permutation(edges)[: int(share * len(edges))])
    torn, whole = (
        dense.operator(case.shape, cut, VALUES.a, case.boundary)
        for cut in (edge_sites(case.shape, edges), [])
    )
    expected = (torn + (leak or 0) * whole) / (1 + (leak or 0))
    cutset = cutset_of(case.component.lattice, edges)
    law = survey.Conditional(cutset, case.plan, VALUES._replace(leak=leak), case.field)
    assert law.operator_log_det == pytest.approx(np.linalg.slogdet(expected)[1], abs=1e-10)


def test_a_new_curve_has_the_dense_likelihood_ratio(case):
    curves = CRACK + np.random.default_rng(1).normal(0, 0.7, (8, 3, 2))
    cutsets = [case.edges[:0], *(cut_numbers(case.shape, [curve]) for curve in curves)]
    expected = [case.log_likelihood(edges) - case.log_likelihood(case.edges) for edges in cutsets]
    found = likelihood_ratios([case.component.cut_by(case.edges)])(cutsets)
    np.testing.assert_allclose(found, expected, atol=1e-8)


def test_the_average_information_is_that_of_dense_algebra(case):
    cut = case.component.cut_by(case.edges)
    law, covariance = cut.law(POSITION), case.covariances(case.edges)[1]
    for position in POSITION + 0.01 * np.eye(5):
        moved = cut.law(position)
        change = (moved.weighted - law.weighted)[case.seen]
        found = np.sum(law.whitened_change(moved) ** 2)
        assert found == pytest.approx(change @ covariance @ change, rel=1e-6)


def test_leave_one_out_and_smoothing_match_dense_conditioning(case):
    clean, measured = case.covariances(case.edges)
    precision, cut = np.linalg.inv(measured), case.component.cut_by(case.edges)
    weighted = precision @ case.field[case.seen]
    np.testing.assert_allclose(cut.weighted(POSITION)[case.seen], weighted, atol=1e-9)
    np.testing.assert_allclose(cut.diagonal(POSITION)[case.seen], np.diag(precision), atol=1e-9)

    mean, draws = cut.smoothed(POSITION, 0, 4000)
    cross = clean[:, case.seen.ravel()]
    np.testing.assert_allclose(mean.ravel(), cross @ weighted, atol=1e-8)
    variances = np.diag(clean - cross @ precision @ cross.T)
    np.testing.assert_allclose(
        ((draws - mean) ** 2).mean(axis=0).ravel(), variances, rtol=4.5 * np.sqrt(2 / 4000)
    )


def test_draws_of_the_model_have_the_dense_covariance(case):
    law = survey.SurveyedField(cutset_of(case.component.lattice, case.edges), case.plan, VALUES)
    draws = np.asarray(jax.jit(law.sample, static_argnums=1)(jax.random.key(0), (4000,)))[
        :, case.seen
    ]
    white = np.linalg.solve(np.linalg.cholesky(case.covariances(case.edges)[1]), draws.T)
    assert np.abs(white @ white.T / 4000 - np.eye(len(white))).max() < 4.5 * np.sqrt(2 / 4000)


def test_the_variances_of_a_long_sparse_survey_keep_their_digits():
    """The recursion behind them runs the length of the lattice, and can amplify rounding."""
    shape = (300, 40)
    seen, unit = np.random.default_rng(0).random(shape) < 0.02, np.zeros((1, *shape))
    sparse = survey.Survey(1.0 * seen, np.zeros(shape), np.zeros((1, *shape)))
    cutset = cutset_of(Lattice(shape, "free"), cut_numbers(shape, []))
    law = survey.Conditional(cutset, sparse, survey.SurveyParameters(1.0, 1e-4, 1.0), unit[0])
    unit[0, 1, 1] = 1
    assert law.fitted_variance[1, 1] == pytest.approx(law.factor.solve(unit)[0, 1, 1], rel=1e-8)
