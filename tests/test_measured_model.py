"""The one NumPyro model: its flaws, users' priors, and the model that a result gives back."""

import jax
import numpy as np
import pytest
import xarray as xr
from numpyro import distributions as dist
from numpyro import handlers
from numpyro.infer.util import log_density
from plain_fields import PLAIN
from scipy import ndimage, special

from grenander.inference.cutset.outliers import by_median
from grenander.inference.cutset.roughness import Roughness
from grenander.inference.cutset.surveyed import SurveyComponent
from grenander.models.curves import cut_numbers
from grenander.models.cutset import BentArc, Lattice, Measurement, Survey, field_model, simulate
from grenander.models.cutset.flaws import outlier_sd, sample_roughness
from grenander.models.cutset.measured import FLAWS
from grenander.models.cutset.resolution import filled_in, noise_correlation_length
from grenander.workflow import Comparison, InputError, compare_cutsets, fit_cutset, smooth_field
from grenander.workflow.cutset.cells import plane_terms

SHAPE = (10, 12)
CRACK = np.array([(-1, 4.3), (7.2, 5.4)])
FIXED = dict.fromkeys(FLAWS, 0.0) | {"sigma": 1.0, "a": 0.01, "noise": 0.3, "blur": 0.0}


def component(field, **priors):
    survey = Survey(np.ones(SHAPE), np.zeros(SHAPE), 10 * plane_terms(SHAPE))
    found = SurveyComponent(Lattice(SHAPE, "free"), Measurement(field, FIXED | priors, 1.0, survey))
    return found.cut_by(cut_numbers(SHAPE, [CRACK]))


def with_flaws(plain, **flaws):
    """The exact log likelihood at this roughness or further variance."""
    plain.given_survey, before = plain.given_survey._replace(**flaws), plain.given_survey
    value, plain.given_survey = plain.log_joint(plain.mode), before
    return value


@pytest.fixture(scope="module")
def field():
    return simulate(SHAPE, [CRACK], a=0.01, noise=0.3, boundary="free", seed=0)


def test_the_fast_density_is_the_models_at_any_arc_roughness_and_outliers(x64, field):
    rng, prior = np.random.default_rng(0), BentArc(SHAPE, 30)
    (position,) = prior.draw(rng, 1)
    flawed = component(field, unevenness=0.5, outlier_rate=0.1)
    sites = {f"arc0_{name}": value for name, value in prior.sites(position).items()}
    sites |= {
        "roughness": rng.normal(size=flawed.roughness.nodes.shape),
        "outlier": rng.random(SHAPE),
    }

    def stock(sites):
        arguments = flawed.lattice, [prior], {"field": flawed.measurement}
        trace = handlers.trace(handlers.substitute(field_model, sites)).get_trace(*arguments)
        return sum(
            trace[name]["fn"].log_prob(trace[name]["value"]) for name in ("log_det", "field")
        )

    roughness = handlers.substitute(sample_roughness, sites)(SHAPE, 0.5)
    variance = np.where(sites["outlier"] < 0.1, outlier_sd(sites["outlier"] / 0.1, 1.0) ** 2, 0)
    plain = component(field).cut_by(cut_numbers(SHAPE, prior.placed(position[None])[0]))
    found = with_flaws(plain, roughness=np.asarray(roughness), variance=variance)
    assert found == pytest.approx(float(jax.jit(stock)(sites)), abs=1e-6)


def test_the_roughness_is_integrated_out_as_by_monte_carlo(x64, field):
    keys, plain = jax.random.split(jax.random.key(0), 1500), component(field)
    draws = jax.vmap(lambda key: handlers.seed(sample_roughness, key)(SHAPE, 0.25))(keys)
    values = np.array([with_flaws(plain, roughness=draw) for draw in np.asarray(draws)])
    error = np.linalg.norm(special.softmax(values))
    assert error < 0.15
    found = component(field, unevenness=0.25).fitted().log_evidence
    # Half a nat is the error that results state for Laplace's method.
    assert found == pytest.approx(special.logsumexp(values) - np.log(1500), abs=0.5 + 3 * error)


def test_the_roughness_follows_the_noise_as_a_new_fit_would(x64):
    y, x = np.indices(SHAPE)
    field = simulate(SHAPE, [CRACK], a=0.01, noise=0.7, boundary="free", seed=0)
    field = field + 12 * np.exp(-((x - 9) ** 2 + (y - 2) ** 2) / 3)
    held = component(field, unevenness=0.7, noise=dist.LogNormal(-0.5, 1.0)).fitted()
    positions = held.mode + np.array([[-0.3], [0.3]])
    noises = np.exp(positions[:, 0])
    refitted = [component(field, unevenness=0.7, noise=one).fitted().log_evidence for one in noises]

    def miss(fit):
        rises = [fit.log_joint(one) - fit.parameters.log_priors(one).sum() for one in positions]
        return abs(np.diff(rises) - np.diff(refitted)).item()

    assert miss(held.refined()) < miss(held) / 2


def test_outliers_are_summed_over_as_by_enumeration(x64, field):
    """One is certain. Beside it, each site in turn is an outlier of each size."""
    field, rate = field + 40 * (np.arange(field.size) == 30).reshape(SHAPE), 0.002
    plain, variances = component(field), outlier_sd((np.arange(13) + 0.5) / 13, 1.0) ** 2

    def summed(site, others):
        unit = np.eye(field.size)[site].reshape(SHAPE)
        values = [with_flaws(plain, variance=others + size * unit) for size in variances]
        return special.logsumexp(values) + np.log(rate / (1 - rate) / 13)

    known = 40.0**2 * np.eye(field.size)[30].reshape(SHAPE)
    second = [summed(site, known) for site in range(field.size) if site != 30]
    second = np.array(second) - with_flaws(plain, variance=known)
    expected = summed(30, 0) + np.log1p(np.exp(second)).sum() + field.size * np.log(1 - rate)
    found = component(field, outlier_rate=rate).fitted()
    assert np.flatnonzero(found.outliers.variance).tolist() == [30]
    assert found.log_evidence == pytest.approx(expected, abs=0.05)


@pytest.mark.parametrize("width", [1, 3, 5])
def test_the_resolution_is_the_width_of_the_filter(width):
    y, x = np.indices((80, 90))
    field = np.random.default_rng(width).normal(np.sqrt(x - 50 + 1j * (y - 40.3)).imag, 0.2)
    found = noise_correlation_length(ndimage.uniform_filter(field, width)[None])
    assert found == pytest.approx(width, rel=0.15)


@pytest.mark.parametrize("share", [0.8, 0.2])
def test_gaps_in_a_noiseless_field_do_not_pass_for_a_filter(share):
    y, x = np.indices((101, 101))
    z = x - 50 + 1j * (y - 50.3)
    opening = (np.sqrt(z - 25) * np.sqrt(z + 25)).imag
    for seed in range(8):
        field = np.where(np.random.default_rng(seed).random(z.shape) < share, opening, np.nan)
        assert noise_correlation_length(field[None]) == 1


def test_without_data_the_doubt_about_the_roughness_is_its_priors(x64):
    keys = jax.random.split(jax.random.key(0), 4000)
    draws = jax.vmap(lambda key: handlers.seed(sample_roughness, key)(SHAPE, 0.4))(keys)
    squares = np.asarray(draws)[:, [0, 1, -1], 0] ** 2  # at nodes
    found = Roughness(SHAPE, 0.4).doubt(np.zeros(SHAPE))[[0, 1, -1], 0] ** 2
    assert (np.abs(found - squares.mean(axis=0)) < 4 * squares.std(axis=0) / np.sqrt(4000)).all()


def test_a_gap_that_was_filled_is_noticed_and_rounding_is_not():
    y, x = np.indices((40, 40))
    field, gap = np.random.default_rng(0).normal(np.sin(x / 9), 0.1), np.s_[10:22, 5:15]
    assert not filled_in(np.round(3 * field)[None], 1).any()
    assert not filled_in((0.1 * x + 0.3 * y * (y > 30))[None], 1).any()
    field[gap] = np.linspace(field[9, 5:15], field[22, 5:15], 14)[1:-1]
    found = filled_in(field[None], 1)
    assert found[gap].all()
    assert found.sum() <= 16 * 14


@pytest.fixture(scope="module")
def moved(field):
    return xr.DataArray(1e-3 * field, {"y": 5.0 * np.arange(10), "x": 5.0 * np.arange(12)})


@pytest.mark.slow
def test_priors_are_in_the_users_units_and_come_back_with_the_model(x64, moved, tmp_path):
    priors = PLAIN | {"noise": dist.Uniform(2e-4, 2.1e-4), "a": 0.01, "blur": 0}
    compare_cutsets(moved, {"crack": 5 * CRACK}, priors=priors, draws=25, seed=0).save(tmp_path)
    found = Comparison.load(tmp_path)
    posterior = found.tree["posterior"].to_dataset().isel(component=0)
    assert set(posterior) == {"sigma", "noise"}
    assert 2e-4 < posterior["noise"].min() < posterior["noise"].max() < 2.1e-4
    sites = {name: posterior[name].values[0, 0] for name in posterior}
    # Positions are a logarithm and a logit, which `lp` has the slopes of.
    slopes = sites["sigma"] * (sites["noise"] - 2e-4) * (2.1e-4 - sites["noise"]) / 1e-5
    expected = log_density(found.model, (), {}, sites)[0] + np.log(slopes)
    assert found.tree["sample_stats/lp"].values[0, 0] == pytest.approx(expected)


def test_a_smoothing_takes_a_prior_for_one_component(x64, moved):
    both = xr.Dataset({"ux": moved, "uy": moved.where(moved < moved.quantile(0.9))})
    found = smooth_field(both, 5 * CRACK, priors={"uy/noise": 1e-4}, draws=10, seed=0)
    noise = found.summary()["parameters"]
    assert noise["uy"]["noise"] == pytest.approx(1e-4)
    assert noise["ux"]["noise"] != pytest.approx(1e-4)
    sites = jax.eval_shape(lambda: site_values(found.model))
    assert {"ux/noise", "uy/outlier", "uy/roughness", "uy/log_det"} <= sites.keys()
    assert "uy/noise" not in sites


def site_values(model):
    trace = handlers.trace(handlers.seed(model, 0)).get_trace()
    return {name: site["value"] for name, site in trace.items()}


@pytest.mark.parametrize(
    ("priors", "cause"),
    [
        ({"nois": 1}, "no site 'nois'"),
        ({"uz/noise": 1}, "none of the components"),
        ({"noise": dist.Normal()}, "negative"),
        ({"noise": dist.Poisson(1.0)}, "continuous"),
        ({"sigma": 0}, "cannot be held"),
        ({"outlier_rate": 2}, "cannot be held"),
        ({"a": "small"}, "distribution or a number"),
        ({"length": 3.0}, "LogNormal"),
        ([1], "must map"),
    ],
)
def test_a_bad_prior_is_refused_by_name(field, priors, cause):
    with pytest.raises(InputError, match=cause):
        fit_cutset(field, priors=priors)


def test_no_first_outlier_is_smaller_than_the_prior_allows():
    field = np.random.default_rng(0).normal(0, 1e-3, (12, 12))
    field[3, 3], field[8, 8] = 0.5, 5
    assert np.argwhere(by_median(field, least=1)).tolist() == [[8, 8]]
    assert np.argwhere(by_median(field, least=0)).tolist() == [[3, 3], [8, 8]]
