"""A fitted atlas, as a user meets it."""

import json

import arviz as az
import jax
import numpy as np
import pytest
import xarray as xr
from numpyro import distributions as dist
from numpyro.infer import Predictive
from simulated_images import SHAPES, SIDE, draw_shapes
from sklearn.base import clone
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from grenander.workflow import Atlas, InputError, TemplateClassifier, fit_atlas
from grenander.workflow.cli import main

KINDS = np.arange(36) % 3
NAMES = np.array(["ring", "<b>dots</b> $x_$", "=cross"])
UNSEEN = draw_shapes(1, KINDS)


@pytest.fixture(scope="module")
def atlas():
    return fit_atlas(draw_shapes(0, KINDS), NAMES[KINDS], modes=3, seed=0)


@pytest.fixture(scope="module")
def folder(atlas, tmp_path_factory):
    path = tmp_path_factory.mktemp("atlas")
    atlas.save(path)
    return path


@pytest.mark.slow
def test_templates_and_noise_come_back_in_the_images_units(atlas):
    assert atlas.converged
    for name, shape in zip(NAMES, SHAPES, strict=True):
        template = atlas.templates[atlas.component_labels == name][0]
        assert np.corrcoef(template.ravel(), shape(*np.indices((SIDE, SIDE))).ravel())[0, 1] > 0.95
    np.testing.assert_allclose(atlas.tree["parameters/noise_sd"], 0.05, rtol=0.15)


def test_unseen_images_are_classified(atlas):
    table = atlas.classify(UNSEEN)
    assert table["label"].tolist() == NAMES[KINDS].tolist()
    np.testing.assert_allclose(table.iloc[:, 1:].sum(axis=1), 1)
    assert atlas.classify(UNSEEN[0])["label"].tolist() == ["ring"]


def test_a_stranger_is_an_outlier(atlas):
    stranger = np.random.default_rng(0).normal(np.indices((SIDE, SIDE))[0] % 3 / 2, 0.05)
    scores = atlas.outlier_scores(np.concatenate([stranger[None], UNSEEN]))
    assert scores["log_likelihood"].idxmin() == 0
    assert scores["p_value"][0] == 1 / 37
    assert 0.2 < scores["p_value"][1:].mean() < 0.8


@pytest.mark.slow
def test_fast_and_accurate_likelihoods_agree_for_the_true_class(atlas):
    rings = UNSEEN[:6:3]
    fast = atlas.log_likelihood(rings).sel(class_name="ring")
    accurate = atlas.log_likelihood(rings, "annealed", seed=0).sel(class_name="ring")
    assert accurate["reliable"].all()
    np.testing.assert_allclose(fast["log_likelihood"], accurate["log_likelihood"], atol=1.5)


def test_grey_levels_do_not_matter_and_nothing_recompiles(atlas, caplog):
    with caplog.at_level("DEBUG", "jax"):
        bright = fit_atlas(255 * draw_shapes(0, KINDS) + 7, NAMES[KINDS], modes=3, seed=0)
        jax.jit(lambda value: value + 1)(0)  # shows that compilations are being logged
    assert sum(message.startswith("Compiling") for message in caplog.messages) == 1
    np.testing.assert_allclose((bright.templates - 7) / 255, atlas.templates, atol=0.02)
    assert bright.classify(255 * UNSEEN + 7)["label"].equals(atlas.classify(UNSEEN)["label"])
    with pytest.raises(InputError, match="grey scale"):
        atlas.classify(255 * UNSEEN)


def test_draws_follow_the_fitted_law(atlas):
    images, components = atlas.sample(30, noise=True, seed=0)
    assert atlas.classify(images)["label"].tolist() == atlas.component_labels[components].tolist()
    np.testing.assert_array_equal(images, atlas.sample(30, noise=True, seed=0)[0])

    stiff = Atlas(atlas.tree.copy(deep=True))
    stiff.tree["parameters/deformation_covariance"][1] *= 1e-8
    borrowed, _ = stiff.sample(5, component=0, geometry=1, seed=0)
    np.testing.assert_allclose(
        borrowed, np.broadcast_to(atlas.templates[0], borrowed.shape), atol=1e-3
    )


def test_principal_modes_are_those_of_simulated_displacements(atlas):
    covariance = np.float64(atlas.components[0].deformation_covariance)
    drawn = np.random.default_rng(0).multivariate_normal(
        np.zeros(len(covariance)), covariance, 20_000
    )
    fields = np.asarray(jax.vmap(atlas.splines.displacement)(drawn)).reshape(len(drawn), -1)
    variances = np.linalg.eigvalsh(fields.T @ fields / len(fields))[::-1]
    modes = atlas.principal_modes(0)
    np.testing.assert_allclose(
        (modes["displacement"] ** 2).sum(["axis", "y", "x"]), variances[:3], rtol=0.05
    )
    np.testing.assert_allclose(modes["share"], variances[:3] / variances.sum(), rtol=0.05)


def test_a_chain_that_never_moves_is_not_converged(atlas):
    one_image, everything = Atlas(atlas.tree.copy(deep=True)), Atlas(atlas.tree.copy(deep=True))
    one_image.tree["deformations/deformation"][0, :, 5] = 0.3
    everything.tree["posterior/misfit"][:] = 0.3
    assert "never moved" in one_image.problems[0]
    assert not everything.converged


def test_the_saved_result_is_whole_and_arviz_reads_it(atlas, folder):
    loaded = Atlas.load(folder)
    assert loaded.tree.identical(atlas.tree)
    assert loaded.classify(UNSEEN).equals(atlas.classify(UNSEEN))
    with xr.open_datatree(folder / "result.nc") as tree:
        assert az.summary(tree).loc["misfit[ring]", "r_hat"] < 1.06
        assert az.ess(tree, group="deformations", var_names="deformation")["deformation"].shape == (
            36,
            20,
        )
    summary = json.loads((folder / "summary.json").read_text())
    assert (summary["converged"], summary["problems"], summary["settings"]["seed"]) == (True, [], 0)


def test_the_report_keeps_names_as_text(folder):
    page = (folder / "report.html").read_text(encoding="utf-8")
    assert "<b>dots" not in page
    assert (
        page.index("<img")
        < page.index("R-hat")
        < page.index("Divergences")
        < page.index("&lt;b&gt;dots")
    )
    assert "://" not in page


def test_damaged_and_newer_files_are_named(folder, atlas, tmp_path):
    (tmp_path / "cut.nc").write_bytes((folder / "result.nc").read_bytes()[:5000])
    with pytest.raises(InputError, match="damaged"):
        Atlas.load(tmp_path / "cut.nc")
    newer = atlas.tree.copy()
    newer.attrs = newer.attrs | {"format_version": 99}
    newer.to_netcdf(tmp_path / "newer.nc", engine="h5netcdf")
    with pytest.raises(InputError, match="newer"):
        Atlas.load(tmp_path / "newer.nc")


def test_the_command_line_classifies_and_samples(folder, tmp_path, capsys):
    np.save(tmp_path / "new.npy", UNSEEN[:3])
    classify = [
        "atlas",
        "classify",
        str(folder),
        str(tmp_path / "new.npy"),
        "--out",
        str(tmp_path / "p.csv"),
    ]
    assert main(classify) == 0
    lines = (tmp_path / "p.csv").read_text().splitlines()
    assert [line.split(",")[0] for line in lines] == ["label", "ring", NAMES[1], "'=cross"]
    assert main(classify) == 2
    assert main([*classify, "--overwrite"]) == 0

    assert (
        main(["atlas", "sample", str(folder), "--count", "7", "--out", str(tmp_path / "drawn")])
        == 0
    )
    assert np.load(tmp_path / "drawn" / "samples.npy").shape == (7, SIDE, SIDE)

    np.save(tmp_path / "new.npy", UNSEEN[:, :8])
    capsys.readouterr()
    assert main([*classify, "--overwrite"]) == 2
    assert "(12, 12)" in capsys.readouterr().err
    assert (tmp_path / "p.csv").read_text().splitlines() == lines


@pytest.mark.slow
def test_a_stranger_among_the_training_images_is_named(atlas):
    images = draw_shapes(0, KINDS)
    images[7] = np.random.default_rng(0).normal(0.2, 0.3, (SIDE, SIDE))
    assert not atlas.cautions
    assert "may not belong: image 7." in fit_atlas(images, KINDS, modes=3, seed=0).cautions[0]


@pytest.mark.slow
def test_samples_vary_in_place_and_size_as_the_images_do():
    """These hardly move, where the prior alone would shift them by a pixel."""
    rng, (y, x) = np.random.default_rng(0), np.indices((SIDE, SIDE)) - 5.5
    centres, radii = rng.normal(0, 0.15, (36, 2, 1, 1)), rng.normal(3.5, 0.1, (36, 1, 1))
    discs = 1 / (1 + (np.hypot(y - centres[:, 0], x - centres[:, 1]) / radii) ** 8)
    atlas = fit_atlas(rng.normal(discs, 0.05), KINDS, modes=3, seed=0)
    table = atlas.variation(seed=0)
    np.testing.assert_allclose(table["images"][:2], [0.15 * 2**0.5, 0.2 / 3.5], rtol=0.4)
    assert np.abs(np.log(table["samples"] / table["images"])[:2]).max() < np.log(2)
    np.testing.assert_allclose(
        atlas.templates.sum(axis=(1, 2)), discs[:, None].sum() / 36, rtol=0.05
    )


@pytest.mark.slow
def test_a_fit_takes_priors_and_gives_its_model_back(atlas):
    priors = {"noise": dist.Uniform(20.0, 21.0), "deformation_scale": 0.5}
    images = 100 * draw_shapes(0, KINDS)
    held = fit_atlas(images, KINDS, priors=priors, modes=3, iterations=30, draws=4, seed=0)
    np.testing.assert_allclose(held.tree["parameters/noise_sd"], 20, rtol=1e-3)  # the data say 5
    np.testing.assert_allclose(held.tree["parameters/deformation_scale"], 0.5, rtol=1e-5)
    with jax.numpy_rank_promotion("allow"):
        given, default = (
            jax.eval_shape(Predictive(fit.model, num_samples=1), jax.random.key(0))
            for fit in (held, atlas)
        )
    assert given["class2/noise"].shape == (1, 1)
    assert given["class2/image"].shape == (1, 12, SIDE, SIDE, 1)
    assert default.keys() - given.keys() >= {"deformation_scale", "class0/noise_precision"}
    with pytest.raises(InputError, match="strain for the flow"):
        fit_atlas(images, KINDS, priors={"strain": 0.1})


def test_the_estimator_works_in_a_pipeline_under_cross_validation():
    rows, targets = (
        draw_shapes(0, np.arange(72) % 3).reshape(72, -1),
        np.array([10.0, 9.0, 100.0])[np.arange(72) % 3],
    )
    estimator = TemplateClassifier(
        image_shape=(SIDE, SIDE), modes=3, iterations=10, draws=4, random_state=0
    )
    pipeline = make_pipeline(FunctionTransformer(lambda values: 3 * values), estimator)
    assert cross_val_score(pipeline, rows, targets, cv=2, error_score="raise").tolist() == [1, 1]

    fitted = clone(estimator).fit(rows[:36], targets[:36])
    assert fitted.classes_[fitted.predict_proba(rows[36:39]).argmax(axis=1)].tolist() == [
        10,
        9,
        100,
    ]
    assert fitted.transform(rows[:2]).shape == (2, 20)
    assert np.diff(fitted.score_samples([rows[40], rows[40][::-1] ** 3]))[0] < 0
    drawn, classes = fitted.sample(6)
    np.testing.assert_array_equal(fitted.predict(drawn), classes)
