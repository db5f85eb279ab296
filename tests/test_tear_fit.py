import json
from pathlib import Path

import numpy as np
import pytest
import shapely
from PIL import Image
from scipy import ndimage
from simulated_tears import TEAR, below, parted, texture

from grenander.workflow import (
    TearFit,
    TornTemplate,
    fit_tear,
    fit_torn_template,
    load_atlas,
    read_picture,
)
from grenander.workflow.cli import main

pytestmark = pytest.mark.slow
TEMPLATE = texture(0)


def errors(fit, moves):
    return np.linalg.norm(fit.displacement - moves, axis=0)


def test_an_opened_tear_is_found_from_pictures(tmp_path):
    image, moves, gap = parted(TEMPLATE, slip=2.0, opening=3.0)
    Image.fromarray(np.uint16(5000 * (TEMPLATE + 6))).save(tmp_path / "template.png")
    Image.fromarray(np.uint8(25 * (image + 5))).convert("RGB").save(tmp_path / "image.png")
    command = ["tear", "fit", tmp_path / "template.png", tmp_path / "image.png", "--out", tmp_path]
    assert main(list(map(str, command))) == 0
    summary, fit = json.loads((tmp_path / "summary.json").read_text()), TearFit.load(tmp_path)
    (arc,) = summary["arcs"]
    assert summary["converged"]
    assert summary["log_bayes_factor"] > 100
    assert shapely.distance(shapely.points(arc["points"]), shapely.LineString(TEAR)).mean() < 1
    # The gap leaves the tear's direction uncertain, and so how the jump divides.
    jumps = fit.jumps.loc[0].abs().median()
    assert np.median(np.hypot(arc["opening"], arc["slip"])) == pytest.approx(13**0.5, abs=0.1)
    for name, true in (("opening", 3), ("slip", 2)):
        assert abs(jumps[name] - true) < 3 * jumps[f"{name}_sd"] < 0.3
    np.testing.assert_array_equal(np.load(tmp_path / "displacement.npy"), fit.displacement)
    # The gap is seen for what it is, and the pixels beside it are not dragged.
    assert fit.gaps.values[gap].mean() > 0.9
    assert errors(fit, moves)[~gap & (np.abs(below(gap.shape)) < 4)].mean() < 0.1


def test_rival_curves_are_ranked_and_the_spread_is_honest():
    image, moves, _ = parted(TEMPLATE, slip=2.0)
    image[3:7, 3:7] = np.nan
    rivals = {"<low>": np.add(TEAR, (0, 2)), "true": TEAR, "short": [TEAR[0], TEAR.mean(axis=0)]}
    fit = fit_tear(TEMPLATE, image, hypotheses=rivals, seed=0)
    assert fit.summary()["hypotheses"][0]["name"] == "true"
    assert fit.summary()["hypotheses"][0]["probability"] > 0.999
    assert errors(fit, moves).mean() < 0.03
    assert np.mean(np.abs(fit.displacement - moves) < 3 * fit.displacement_sd) > 0.9
    assert "&lt;low&gt;" in fit.report()


def test_a_smooth_deformation_is_not_torn():
    moves = np.array([texture(seed, width=9) for seed in (1, 2)])
    image = ndimage.map_coordinates(TEMPLATE, np.indices(TEMPLATE.shape) - moves, mode="reflect")
    fit = fit_tear(TEMPLATE, np.random.default_rng(7).normal(image, 0.05), draws=25, seed=0)
    assert fit.summary()["arcs"] == []
    assert fit.converged
    assert errors(fit, moves).mean() < 0.15


def test_blocks_answer_in_pixels():
    template = texture(3, (64, 72), 2.6)
    image, moves, _ = parted(template, slip=3.0)
    fit = fit_tear(template, image, curve=np.vstack([TEAR, (80, 19.3)]), block=2, seed=0)
    assert np.median(errors(fit, moves)) < 0.05
    assert fit.jumps["slip"].abs().median() == pytest.approx(3, abs=0.1)


def test_an_unrelated_image_is_a_problem():
    assert "explains little" in fit_tear(TEMPLATE, texture(9), arcs=0, seed=0).problems[0]


def test_a_torn_population_gives_a_truer_template_than_the_smooth_model(tmp_path):
    truth, slips = texture(4, width=1.8), (-4, -3, -2, 2, 3, 4)
    images = [parted(truth, slip, seed=seed)[0] for seed, slip in enumerate(slips)]
    torn, smooth = (fit_torn_template(images, one, iterations=18, seed=0) for one in (TEAR, ()))
    near = np.abs(below(truth.shape)) < 4
    misses = [np.sqrt(np.mean((one.template - truth)[near] ** 2)) for one in (torn, smooth)]
    assert misses[0] < min(misses[1] / 2, 0.1)
    torn.save(tmp_path)
    np.testing.assert_array_equal(TornTemplate.load(tmp_path).template, torn.template)
    image, moves, _ = parted(truth, 2.5, seed=9)
    assert errors(fit_tear(tmp_path, image, curve=TEAR, seed=0), moves).mean() < 0.15


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [
        ("L", "png"),
        ("P", "png"),
        ("RGBA", "png"),
        ("LA", "png"),
        ("RGB", "tif"),
        ("RGB", "bmp"),
        ("CMYK", "jpg"),
        ("I;16", "tif"),
    ],
)
def test_a_picture_reads_the_same_however_it_was_saved(tmp_path, mode, suffix):
    values = np.uint8(25 * (TEMPLATE + 5))
    path, options = (
        tmp_path / f"picture.{suffix.upper()}",
        {"quality": 100} if suffix == "jpg" else {},
    )
    Image.fromarray(values).convert(mode).save(path, **options)
    np.testing.assert_allclose(read_picture(path), values, atol=3 * (suffix == "jpg"))


def test_transparent_pixels_are_missing():
    values = np.dstack([TEMPLATE] * 3 + [below(TEMPLATE.shape) > 0])
    np.testing.assert_array_equal(np.isnan(read_picture(values)), values[..., 3] == 0)


@pytest.mark.parametrize("name", ["atlas", "anatomy"])
def test_the_template_may_be_a_fitted_atlas(name):
    atlas = load_atlas(Path(__file__).parent / "stored" / f"{name}-1.nc")
    template = atlas.templates[-1]
    (height, width), middle = template.shape, template.shape[0] // 2
    image = np.vstack([template[:middle], np.pad(template[middle:, :-1], ((0, 0), (1, 0)), "edge")])
    image = np.random.default_rng(0).normal(image, 0.02 * template.std())
    fit = fit_tear(atlas, image, curve=[(-1, middle - 0.5), (width, middle - 0.5)], seed=0)
    np.testing.assert_array_equal(fit.tree["measured/template"], template)
    expected = np.arange(height) >= middle
    np.testing.assert_allclose(np.median(fit.displacement[1], axis=1), expected, atol=0.1)
