"""Results written in each released format open whole, and say what they said then."""

import html
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import ndimage
from simulated_images import draw_shapes
from simulated_scans import blobs, centred, dice, draw_scans
from simulated_tears import parted, texture

from grenander.workflow import (
    AnatomicalAtlas,
    Atlas,
    Comparison,
    CurveFit,
    InputError,
    Smoothing,
    TearFit,
    TornTemplate,
    load_atlas,
    register_scans,
)

STORED = Path(__file__).parent / "stored"


def test_an_atlas_of_format_1():
    atlas = Atlas.load(STORED / "atlas-1.nc")
    assert atlas.classify(draw_shapes(5, [0, 1, 1, 0]))["label"].tolist() == [
        "ring",
        "dots",
        "dots",
        "ring",
    ]
    # The stored picture was drawn by the code that wrote the file.
    np.testing.assert_allclose(atlas.render(1, np.zeros(10)), atlas.templates[1], atol=1e-5)
    assert "2 templates" in atlas.report()


def test_a_comparison_of_format_1():
    comparison = Comparison.load(STORED / "comparison-1.nc")
    assert [one["name"] for one in comparison.summary()["hypotheses"]] == ["crack", "no cut"]
    assert comparison.curves("crack")[0] == pytest.approx(np.array([[-1, 4.3], [6.2, 5.4]]))
    assert "Ranking" in comparison.report()


@pytest.mark.slow
def test_an_anatomical_atlas_of_format_1():
    atlas = load_atlas(STORED / "anatomy-1.nc")
    grey, labels = blobs(*centred(atlas.space.shape))
    assert np.std(atlas.templates[0] - grey) < 0.05
    images, own = draw_scans([20])
    (found,) = register_scans(atlas, images, carry=own, draws=4, seed=0)
    assert dice(labels, found["carried"].values) > 0.9
    assert "8 scans" in atlas.report()


@pytest.mark.slow
def test_an_anatomical_atlas_of_format_2():
    atlas = load_atlas(STORED / "anatomy-2.nc")
    grey, labels = blobs(*centred(atlas.space.shape))
    assert np.nanstd(atlas.templates[0] - grey) < 0.05
    there = np.indices(labels.shape) + atlas.scan_map(1)["displacement"].values
    assert dice(labels, ndimage.map_coordinates(draw_scans([1])[1][0], there, order=0)) > 0.85
    assert atlas.model.args[2]["strain"].high == pytest.approx(0.3)
    assert "Standard deviation of" in atlas.report()


def test_a_fit_and_a_smoothing_of_format_1():
    fit, smoothing = CurveFit.load(STORED / "fit-1.nc"), Smoothing.load(STORED / "smoothing-1.nc")
    (arc,) = fit.summary()["arcs"]
    assert np.hypot(arc["ends"][1]["x"] - 8, arc["ends"][1]["y"] - 5.5) < 3
    below, above = smoothing.predict([(1, 5.4), (1, 5.6)])["mean"].values[0]
    assert above - below > 20
    assert "Where the arcs run" in fit.report()
    assert "The smoothed field" in smoothing.report()


def test_a_torn_image_and_a_torn_template_of_format_1():
    truth = texture(4, width=1.8)
    fit, learned = (
        TearFit.load(STORED / "tear-1.nc"),
        TornTemplate.load(STORED / "torn-template-1.nc"),
    )
    assert np.median(np.abs(fit.displacement - parted(truth, 2.0)[1])) < 0.03
    # The bank on the right of a walker, as the screen shows it, has moved ahead.
    assert fit.jumps["slip"].median() == pytest.approx(2, abs=0.1)
    assert np.median(np.abs(learned.template - truth)) < 0.1
    assert "Opening and slip" in fit.report()
    assert "4 images" in learned.report()


KINDS = {
    "atlas": Atlas,
    "anatomy": AnatomicalAtlas,
    "comparison": Comparison,
    "fit": CurveFit,
    "smoothing": Smoothing,
    "tear": TearFit,
    "torn-template": TornTemplate,
}


@pytest.mark.parametrize("name", KINDS)
def test_every_result_shows_itself_and_is_saved_whole(name, tmp_path):
    result, axes = KINDS[name].load(STORED / f"{name}-1.nc"), Figure().subplots()
    assert result.plot(axes) is axes
    assert axes.has_data()
    assert html.escape(result.headline) in result._repr_html_()
    assert {"seed"} <= result.settings.keys()
    assert {"grenander", "jax"} <= result.versions.keys()
    result.save(tmp_path)
    assert KINDS[name].load(tmp_path).tree.identical(result.tree)


@pytest.mark.parametrize("name", ["fit", "comparison", "smoothing"])
def test_a_result_with_priors_gives_its_model_back(name):
    lattice, _, measurements = KINDS[name].load(STORED / f"{name}-1-priors.nc").model.args
    priors = measurements["field"].priors
    assert (lattice.shape, priors["a"], priors["noise"].scale) == ((12, 14), 0.01, 0.5)
    with pytest.raises(InputError, match="does not hold its priors"):
        _ = KINDS[name].load(STORED / f"{name}-1.nc").model


def test_a_result_keeps_its_reference_system_and_its_notes():
    smoothing = Smoothing.load(STORED / "smoothing-1-crs.nc")
    assert "UTM zone 11N" in smoothing.field["spatial_ref"].attrs["crs_wkt"]
    assert "-9999" in smoothing.cautions[0]


def test_an_atlas_of_slices_keeps_its_plane_and_its_pairs():
    atlas = load_atlas(STORED / "anatomy-1-coronal.nc")
    np.testing.assert_allclose(atlas.space.plane @ [2, 3, 1], [2, 7, 3, 1], atol=1e-6)
    assert atlas.summary()["pairs"][1] == {"scan": "s1.nii", "mask": "mask_s1.nii"}


def test_damage_is_noticed(tmp_path):
    fit = TearFit.load(STORED / "tear-1.nc")
    content = bytearray((STORED / "tear-1.nc").read_bytes())
    content[content.index(fit.displacement[0, 0, :2].tobytes())] ^= 1
    (tmp_path / "flipped.nc").write_bytes(content)
    fit.tree.drop_nodes("evidence").to_netcdf(tmp_path / "partial.nc", engine="h5netcdf")
    for name, cause in (("flipped", "damaged"), ("partial", "lacks evidence")):
        with pytest.raises(InputError, match=cause):
            TearFit.load(tmp_path / f"{name}.nc")
