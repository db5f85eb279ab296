"""Fits to simulated populations."""

import jax
import numpy as np
import pytest
from numpyro.infer import Predictive
from simulated_images import SHAPES, SIDE, draw_shapes
from simulated_scans import draw_scans
from sklearn.metrics import adjusted_rand_score

from grenander.inference import convergence
from grenander.inference.template.fit import Settings, fit_classes
from grenander.models.template import Component, default_prior, image_model
from grenander.models.template.defaults import make_splines
from grenander.workflow import compare_atlases, fit_atlas

pytestmark = pytest.mark.slow
KINDS = np.arange(60) % 3


def found_components(atlas):
    return atlas.tree["deformations/component"].isel(chain=0, draw=-1).sortby("image").values


def test_saem_recovers_the_template_the_noise_and_the_covariance():
    count, noise_variance = 400, 0.1
    splines = make_splines((SIDE, SIDE), 1.5, 2, False)
    knots = np.meshgrid(*splines.control_points, indexing="ij")
    spread = np.array([6.0, 3, 2, 2, 4, 2, 5, 2])
    correlation = np.eye(8)
    correlation[0, 4] = correlation[4, 0] = 0.7
    truth = Component(
        SHAPES[1](*map(np.asarray, knots))[..., None],
        correlation * np.outer(spread, spread),
        noise_variance,
    )
    drawn = Predictive(image_model, num_samples=count)(jax.random.key(0), splines, truth)
    images, deformations = np.asarray(drawn["image"]), np.asarray(drawn["deformation"])

    prior = default_prior(splines, images)._replace(deformation_weight=1.0)
    settings = Settings(1, "hmc", 200, 1, 4, bayesian=False, raise_noise=True)
    run = fit_classes(jax.random.key(1), splines, prior, [images], settings).classes[0].run
    found = jax.tree.map(lambda leaf: leaf[0], run.state.parameters.components)

    assert run.population.prior.noise_floor == 0
    assert found.noise_variance == pytest.approx(noise_variance, rel=4 * np.sqrt(2 / images.size))
    # A sample covariance has a standard error of about √(2/n) of these spreads' product.
    assert (
        np.abs(found.deformation_covariance - truth.deformation_covariance)
        < 4 * np.sqrt(2 / count) * np.outer(spread, spread)
    ).all()
    # Up to a shared warp: both templates are seen at their population's mean deformation.
    seen = splines.render(found.template, run.state.latent.deformation.mean(axis=0))
    error = np.sqrt(
        np.mean((seen - splines.render(truth.template, deformations.mean(axis=0))) ** 2)
    )
    assert error < 2 * np.sqrt(noise_variance / count)


@pytest.fixture(scope="module")
def images():
    return draw_shapes(0, KINDS)


@pytest.mark.parametrize("method", ["hmc", "gibbs", "mode"])
def test_images_reach_their_components_from_a_wrong_start(images, method):
    wrong = np.random.default_rng(0).integers(3, size=len(images))
    assert abs(adjusted_rand_score(KINDS, wrong)) < 0.05
    atlas = fit_atlas(
        images,
        components=3,
        initial_components=wrong,
        method=method,
        iterations=45,
        draws=4,
        modes=3,
        seed=0,
    )
    assert adjusted_rand_score(KINDS, found_components(atlas)) >= 0.95


def test_an_emptied_component_does_no_harm(images):
    two_kinds = np.concatenate([images[KINDS < 2], draw_shapes(1, KINDS[KINDS < 2][:20])])
    kinds = np.r_[KINDS[KINDS < 2], KINDS[KINDS < 2][:20]]
    atlas = fit_atlas(two_kinds, components=3, initial_components=kinds, modes=3, seed=0)
    assert atlas.converged
    assert adjusted_rand_score(kinds, found_components(atlas)) == 1
    assert atlas.tree["parameters/weight"].min() < 0.02
    assert np.isfinite(atlas.outlier_scores(images).to_numpy()).all()
    assert "Verdict" in atlas.report()


def test_auto_finds_the_number_of_components_and_unseen_images_agree(images):
    auto = fit_atlas(images, modes=3, draws=4, seed=0)
    assert len(auto.templates) == 3
    assert adjusted_rand_score(KINDS, found_components(auto)) == 1
    assert len(fit_atlas(draw_shapes(2, 0 * KINDS), modes=3, draws=4, seed=0).templates) == 1

    single = fit_atlas(images, components=1, modes=3, draws=4, seed=0)
    table = compare_atlases({"one": single, "three": auto}, draw_shapes(3, KINDS))
    assert table.index[0] == "three"
    assert table["elpd_diff"]["one"] < -4 * table["dse"]["one"]


def bumps(seed, count):
    rng, x = np.random.default_rng(seed), np.arange(30)
    curves = np.exp(-((x - 14.5 - rng.normal(0, 1.5, (count, 1))) ** 2) / 18)
    return rng.normal(curves, 0.1), np.exp(-((x - 14.5) ** 2) / 18)


def test_credible_bands_cover_the_true_template():
    covered, widths = [], []
    for seed in range(5):
        curves, truth = bumps(seed, 20)
        atlas = fit_atlas(curves, bayesian=True, spacing=2.0, modes=3, draws=100, seed=seed)
        low, high = (
            atlas.tree["posterior/template"]
            .quantile([0.05, 0.95], ("chain", "draw"))
            .values.reshape(2, -1)
        )
        covered.append(np.mean((low < truth) & (truth < high)))
        widths.append(np.mean(high - low))
    # A band holds about six independent values, so five of them err by 0.3 / √30.
    assert np.mean(covered) > 0.9 - 3 * 0.055
    assert np.mean(widths) < 0.25
    assert "credible band" in atlas.report()


@pytest.mark.parametrize("shape", [(8, 10, 9, 3), (8, 7, 8, 6)], ids=["colour", "volume"])
def test_colour_images_and_volumes_take_the_same_path(shape):
    rng, grid = np.random.default_rng(0), np.indices(shape[1:])
    centres = (
        np.reshape(shape[1:], (3, 1, 1, 1)) / 2 - 0.5 + rng.normal(0, 0.4, (shape[0], 3, 1, 1, 1))
    )
    stack = rng.normal(np.exp(-((grid - centres) ** 2).sum(axis=1) / 8), 0.03)
    atlas = fit_atlas(stack, modes=2, iterations=40, draws=4, seed=0)
    assert len(atlas.splines.grid_shape) == (2 if shape[-1] == 3 else 3)
    assert atlas.sample(2, seed=0)[0].shape == (2, *shape[1:])
    fitted = atlas.render(0, atlas.register(stack)["deformation"].values[:, 0])
    assert np.std(stack - fitted) < 0.8 * np.std(stack - stack.mean(axis=0))
    assert atlas.report().count("<img") == 6


def test_a_class_of_one_image_is_fitted_with_a_caution(images):
    atlas = fit_atlas(images[[0, 3, 6, 1]], ["ring"] * 3 + ["dots"], modes=2, seed=0)
    assert atlas.converged
    assert "“dots”" in atlas.cautions[-1]
    assert atlas.classify(images[9:11])["label"].tolist() == ["ring", "dots"]


def test_a_run_cut_short_has_not_converged(images):
    atlas = fit_atlas(images, components=1, modes=3, iterations=5, seed=0)
    assert not atlas.converged
    assert "--iterations" in atlas.problems[0]


def test_a_trace_that_drifts_or_never_moves_has_not_settled():
    noise = np.exp(np.random.default_rng(0).normal(0, 0.01, 120))
    steady = {"misfit": noise, "shape_spread": noise, "acceptance_rate": 0.8 * noise}
    assert convergence.faults(steady) == []
    assert "misfit" in convergence.faults(steady | {"misfit": noise * np.linspace(1.2, 1, 120)})[0]
    assert "moved" in convergence.faults(steady | {"acceptance_rate": 0 * noise})[0]


@pytest.mark.parametrize("last", [1, 11, 30])
def test_a_jump_at_the_end_has_not_settled(last):
    noise = np.exp(np.random.default_rng(0).normal(0, 0.01, 120))
    jumping = noise * np.where(np.arange(120) < 120 - last, 1, 100)
    trace = {"misfit": jumping, "shape_spread": noise, "acceptance_rate": 0.8 * noise}
    assert "misfit" in convergence.faults(trace)[0]


@pytest.mark.slow
def test_random_labels_are_told_apart_only_by_chance():
    errors = []
    for seed in range(3):
        images = draw_scans(range(24 * seed, 24 * seed + 48, 2))[0][:, ::2, ::2]
        labels = np.random.default_rng(seed).permutation(24) % 2
        atlas = fit_atlas(images, labels, components=1, modes=3, iterations=40, draws=4, seed=seed)
        errors.append(atlas.validation_error)
    assert np.mean(errors) > 0.5 - 2.5 * np.sqrt(0.25 / 72)
