"""Anatomical atlases, from files to maps."""

import itertools
import json
from pathlib import Path

import jax
import nibabel
import numpy as np
import pandas as pd
import pytest
import SimpleITK
import tifffile
from numpyro import distributions as dist
from numpyro.infer import Predictive
from PIL import Image
from scipy import ndimage, stats
from simulated_images import draw_shapes
from simulated_scans import SHAPE, blobs, centred, dice, draw_scans, warped

from grenander.workflow import (
    AnatomicalAtlas,
    InputError,
    apply_map,
    fit_atlas,
    fuse_labels,
    load_atlas,
    register_scans,
    write_registrations,
)
from grenander.workflow.anatomy import memory
from grenander.workflow.anatomy.space import Space
from grenander.workflow.cli import main
from grenander.workflow.io.scans import open_scans

pytestmark = pytest.mark.slow
GREY, LABELS = blobs(*centred(SHAPE))


def run(*words):
    assert main([*map(str, words), "--quiet"]) == 0


@pytest.fixture(scope="module")
def atlas():
    return fit_atlas(draw_scans(range(12))[0], model="flow", seed=0)


def test_the_template_is_sharp_and_has_the_mean_shape(atlas):
    assert atlas.converged
    blurred = draw_scans(range(12))[0].mean(axis=0)
    assert np.std(atlas.templates[0] - GREY) < np.std(blurred - GREY) / 2
    centres = [ndimage.center_of_mass(one > 0.3) for one in (atlas.templates[0], GREY)]
    assert np.abs(np.subtract(*centres)).max() < 0.25


def test_labels_are_carried_both_ways_by_maps_that_undo_each_other(atlas):
    images, labels = draw_scans(range(20, 24))
    results = register_scans(atlas, 5 * images + 9, carry=labels, carry_back=LABELS, seed=0)
    for found, own in zip(results, labels, strict=True):
        assert (
            min(dice(LABELS, found["carried"].values), dice(own, found["carried_back"].values))
            > 0.9
        )
        assert set(np.unique(found["carried"])) == {0, 3, 7}
        there = np.indices(SHAPE) + found["displacement"].values
        back = [ndimage.map_coordinates(one, there, order=1) for one in found["inverse"].values]
        assert np.abs(there + back - np.indices(SHAPE))[:, LABELS > 0].max() < 0.15  # resampled
        assert found["jacobian"].min() > 0
        assert found["jacobian"].values[LABELS > 0].sum() == pytest.approx(
            (own > 0).sum(), rel=0.08
        )
        # Edges pin a map down, and a blank corner does not.
        assert found["displacement_sd"][:, -1, 0].mean() > 2 * found["displacement_sd"][0, 4, 9]


def test_a_turn_of_twenty_degrees_and_a_shift_are_found(atlas):
    turned = (np.tensordot([1j, 1], centred(SHAPE), 1) + 3 - 2j) * np.exp(0.35j)
    image, labels = blobs(turned.imag, turned.real)
    (found,) = register_scans(atlas, image, carry=labels, seed=0)
    assert dice(LABELS, labels) < 0.6 < 0.9 < dice(LABELS, found["carried"].values)


def test_masked_and_missing_voxels_do_not_count_and_a_stranger_is_named(atlas):
    images, masks = draw_scans(range(12))[0], np.ones((12, *SHAPE), bool)
    images[:6, 6:10, 7:11], masks[:6, 6:10, 7:11] = 50, False
    images[6:, 15:18, 16:20] = np.nan
    found = fit_atlas(images, mask=masks, seed=0)
    assert np.std(found.templates - atlas.templates) < 0.03
    assert not any("belong" in one for one in found.cautions)
    images[4] = np.random.default_rng(0).normal(size=SHAPE)
    assert "may not belong: image 4." in fit_atlas(images, mask=masks, seed=0).cautions[0]


def test_the_template_is_missing_where_no_scan_shows_it():
    images = draw_scans(range(12))[0]
    near = np.array([ndimage.binary_dilation(image > 0.3, iterations=2) for image in images])
    (template,) = fit_atlas(images, mask=near, seed=0).templates
    assert np.isfinite(template[LABELS > 0]).all()
    assert np.isnan(template[~ndimage.binary_dilation(LABELS > 0, iterations=5)]).all()


def test_turned_and_shaded_scans_make_the_same_atlas():
    y, x = centred(SHAPE)
    images, labels = [], []
    for seed in range(12):
        turned = (x + 1j * y) * np.exp(1j * np.radians(45) * (seed % 3 - 1))
        grey, own = warped(seed, turned.imag, turned.real)
        images.append(
            np.random.default_rng(seed).normal(grey * np.exp((-1) ** seed * x / 40), 0.02)
        )
        labels.append(own)
    atlas = fit_atlas(np.array(images), model="flow", seed=0)
    assert atlas.converged
    for number, own in enumerate(labels):
        there = np.indices(SHAPE) + atlas.scan_map(number)["displacement"].values
        assert dice(LABELS, ndimage.map_coordinates(own, there, order=0)) > 0.85


def draw_heads(seed, *, has_skull, size=1.0):
    """A disc of folds, on a grid with room for a ring around it."""
    rng, (y, x) = np.random.default_rng(seed), np.array(centred((56, 56))) / size
    y, x = y + rng.normal() + 0.5 * rng.normal() * np.sin(x / 6), x + rng.normal()
    radius, folds = (
        np.hypot(y, x / 1.15),
        np.sin(y / 1.6 + np.sin(x / 3)) * np.cos(x / 2 + y**2 / 60),
    )
    brain, skull = radius < 15, has_skull * (np.abs(radius - 19) < 2)
    grey = ndimage.gaussian_filter(brain * (0.7 + 0.3 * folds) + skull, 0.6)
    return rng.normal(grey, 0.02), brain


def test_a_skull_on_half_of_the_scans_changes_no_brains_volume():
    heads = [draw_heads(seed, has_skull=seed % 2) for seed in range(6)]
    mixed = fit_atlas(np.array([image for image, _ in heads]), seed=0)
    assert mixed.tree["scans/stripped"].values.tolist() == [True, False] * 3
    bare = fit_atlas(np.array([draw_heads(seed, has_skull=False)[0] for seed in range(6)]), seed=0)
    new = [draw_heads(7, has_skull=True), draw_heads(8, has_skull=False)]
    new.append(draw_heads(9, has_skull=False, size=0.8))  # this one is just small
    images, brains = map(np.array, zip(*new, strict=True))
    for atlas in (mixed, bare):
        found = register_scans(atlas, images, carry=brains, draws=4, seed=0)
        # Matched by its outline, a head's brain would have half of the area.
        areas = [result["carried"].sum() for result in found]
        np.testing.assert_allclose(areas, brains[0].sum(), rtol=0.06)
        assert found[2].attrs["size"] == pytest.approx(0.8**2, rel=0.1)


def test_empty_rows_beside_some_of_the_scans_change_nothing(tmp_path):
    for seed, image in enumerate(draw_scans(range(12))[0]):
        tifffile.imwrite(
            tmp_path / f"{seed}.tif", np.pad(image, [(0, 20 * (seed % 3 == 0)), (0, 0)])
        )
    template = np.nan_to_num(fit_atlas(tmp_path, seed=0).templates[0])
    shift = np.subtract(*(ndimage.center_of_mass(image > 0.3) for image in (template, GREY)))
    assert np.std(ndimage.shift(template, -shift)[: SHAPE[0]] - GREY) < 0.04


def test_overall_size_is_apart_from_shape(atlas):
    image, _ = blobs(*np.array(centred(SHAPE)) / 0.85)
    (found,) = register_scans(atlas, image, seed=0)
    assert found.attrs["size"] == pytest.approx(0.85**2, rel=0.06)
    assert found["jacobian"].values[LABELS > 0].mean() == pytest.approx(0.85**2, rel=0.06)
    assert found["shape_jacobian"].values[LABELS > 0].mean() == pytest.approx(1, abs=0.03)


def test_a_crop_and_inverted_grey_levels_change_no_volume(atlas):
    (image,), _ = draw_scans([20])
    volumes = [
        register_scans(atlas, view, draws=4, seed=0)[0]["jacobian"].values[LABELS > 0].sum()
        for view in (image, image[2:-1, 1:-3], 1 - image)
    ]
    np.testing.assert_allclose(volumes[1:], volumes[0], rtol=0.03)


def test_samples_vary_as_the_scans_do(atlas):
    def spreads(images):
        centres = [ndimage.center_of_mass(image > 0.3) for image in images]
        return np.r_[np.std(centres, axis=0), np.log(np.sum(images > 0.3, axis=(1, 2))).std()]

    # Twelve scans in opposite pairs give a standard deviation to about 30%.
    drawn, real = spreads(atlas.sample(200, seed=0)[0]), spreads(draw_scans(range(12))[0])
    np.testing.assert_allclose(drawn, real, rtol=0.5, atol=0.01)  # an area of 1% is one pixel
    table = atlas.variation(seed=0)
    assert np.abs(np.log(table["samples"] / table["scans"])).max() < np.log(2)


def test_noise_is_named_when_it_is_registered(atlas, tmp_path):
    images = np.array([draw_scans([20])[0][0], np.random.default_rng(0).normal(size=SHAPE)])
    summary = write_registrations(tmp_path, atlas=atlas, images=images, seed=0)
    assert [problem[:20] for problem in summary["problems"]] == ["image 1 does not fit"]


def test_a_scan_registers_to_a_plain_template_of_another_contrast(tmp_path):
    (image,), (labels,) = draw_scans([20])
    tifffile.imwrite(tmp_path / "template.tif", np.float32(GREY))
    tifffile.imwrite(
        tmp_path / "scan.tif", np.float32(np.interp(image, [0, 0.6, 1], [0.3, 1, 0.7]))
    )
    (found,) = register_scans(
        tmp_path / "template.tif", tmp_path / "scan.tif", carry=labels, seed=0
    )
    assert dice(LABELS, labels) < 0.8 < 0.88 < dice(LABELS, found["carried"].values)


def test_a_fit_takes_priors_and_a_resolution_and_gives_its_model_back():
    images = np.kron(100 * draw_scans(range(4))[0], np.ones((2, 2)))
    priors = {"noise": 7.0, "strain": dist.Uniform(0.2, 0.21)}
    atlas = fit_atlas(images, priors=priors, resolution=2.04, iterations=3, draws=4, seed=0)
    assert atlas.space.shape == (25, 28)
    noise = np.sqrt(atlas.tree["scans/noise_variance"]) * atlas.level[1]
    np.testing.assert_allclose(noise, 7, rtol=1e-4)
    assert np.abs(atlas.tree["parameters/strain"] - 0.205).max() < 0.00501
    sites = jax.eval_shape(Predictive(atlas.model, num_samples=1), jax.random.key(0))
    assert sites["scan3/scan"].shape == (1, 1, 25, 28)
    assert "strain" in sites
    assert "scan3/noise" not in sites


def test_minibatches_give_the_same_template(atlas):
    found = fit_atlas(draw_scans(range(12))[0], batch=4, seed=0)
    assert np.std(found.templates - atlas.templates) < 0.025


def test_a_saved_atlas_is_whole(atlas, tmp_path):
    atlas.save(tmp_path)
    loaded = load_atlas(tmp_path)
    assert isinstance(loaded, AnatomicalAtlas)
    assert loaded.tree.identical(atlas.tree)
    run("atlas", "sample", tmp_path, "--count", 30, "--out", tmp_path / "new")
    samples = np.load(tmp_path / "new" / "samples.npy")
    assert np.corrcoef(samples.mean(axis=0).ravel(), GREY.ravel())[0, 1] > 0.8


def test_pictures_of_other_sizes_depths_and_formats_make_one_atlas(tmp_path):
    for name in ("scans", "labels"):
        (tmp_path / name).mkdir()
    for seed in range(8):
        shape = (24, 24) if seed % 2 else (20, 28)
        (image,), (labels,) = draw_scans([seed], shape)
        image = (image * 200 + 20).astype(np.uint8)
        if seed < 3:
            tifffile.imwrite(tmp_path / f"scans/<b>{seed}.TIF", image * np.uint16(200))
        else:
            Image.fromarray(image).convert(("L", "RGBA")[seed % 2]).save(
                tmp_path / f"scans/s{seed}.png"
            )
        Image.fromarray(labels).save(tmp_path / f"labels/{seed}.png")
    (tmp_path / "scans/notes.txt").write_text("no image")
    run("atlas", "fit", tmp_path / "scans", "--out", tmp_path / "a")
    assert np.load(tmp_path / "a/template.npy").shape == SHAPE  # room for both
    assert "notes.txt" in " ".join(load_atlas(tmp_path / "a").cautions)
    assert "<b>0" not in (tmp_path / "a/report.html").read_text(encoding="utf-8")
    run(
        "atlas",
        "register",
        tmp_path / "a",
        tmp_path / "scans/*.*[Fg]",
        "--carry",
        tmp_path / "labels",
        "--out",
        tmp_path / "r",
    )
    maps = [np.array(Image.open(one)) for one in (tmp_path / "r").glob("*_carried.png")]
    assert len(maps) == 8
    assert min(dice(LABELS, one) for one in maps) > 0.85
    fused = np.array(Image.open(tmp_path / "r/fused.png"))
    np.testing.assert_array_equal(fused, stats.mode(maps).mode)
    np.testing.assert_array_equal(fused, fuse_labels(maps))
    for folder in "ar":
        words = (
            "atlas",
            "apply",
            tmp_path / folder / "s5_displacement.npy",
            tmp_path / "labels/5.png",
        )
        run(*words, "--labels", "--out", tmp_path / f"{folder}.npy")
        assert dice(LABELS, np.load(tmp_path / f"{folder}.npy")) > 0.85
    with pytest.raises(InputError, match="is no map"):
        apply_map(tmp_path / "r/s5_jacobian.npy", tmp_path / "labels/5.png")


def save_volume(folder, seed):
    """With its own origin, voxel and grey scale; some turned, flipped or transposed."""
    rng, order = np.random.default_rng(seed), [[0, 1, 2], [2, 0, 1]][seed % 2]
    voxel = np.array([1.5, 1.5, 2.0]) * (1, 1.2)[seed == 3]
    shape = np.round([22, 26, 20] / voxel).astype(int) + seed % 2
    steps = (np.diag(voxel) * [(-1) ** (seed // 2), 1, 1])[:, order]
    angle = 0.15 * (seed == 4)
    steps = (
        np.array([[np.cos(angle), -np.sin(angle), 0], [np.sin(angle), np.cos(angle), 0], [0, 0, 1]])
        @ steps
    )
    y, x, z = np.tensordot(steps, centred(shape[order]), 1)
    grey, labels = warped(seed, y, x)
    affine = nibabel.affines.from_matvec(steps, rng.normal(0, 30, 3))
    image = rng.normal(grey / (1 + (z / 6) ** 8), 0.02) * 10.0**seed
    for name, values in (("scan", np.float32(image)), ("label", labels * (np.abs(z) < 6))):
        nibabel.save(nibabel.Nifti1Image(values, affine), folder / f"{name}_{seed}.nii.gz")


def test_simpleitk_applies_our_maps_to_the_same_effect(tmp_path):
    for seed in range(6):
        save_volume(tmp_path, seed)
    with pytest.raises(InputError, match=r"label_0\.nii\.gz does not belong: it is a label map"):
        fit_atlas(tmp_path)
    scans, out = tmp_path / "scan_*", tmp_path / "r"
    run("atlas", "fit", scans, "--iterations", 4, "--draws", 4, "--out", tmp_path / "a")
    run(
        "atlas",
        "register",
        tmp_path / "a",
        scans,
        "--carry",
        tmp_path / "label_*",
        "--draws",
        4,
        "--out",
        out,
    )
    template, carried = SimpleITK.ReadImage(tmp_path / "a/template.nii.gz"), []
    assert template.GetSpacing() == (1.5, 1.5, 2.0)

    def transform(path):
        return SimpleITK.DisplacementFieldTransform(
            SimpleITK.ReadImage(path, SimpleITK.sitkVectorFloat64)
        )

    for seed in range(6):
        scan = SimpleITK.ReadImage(tmp_path / f"scan_{seed}.nii.gz")
        forward, inverse = (
            transform(out / f"scan_{seed}_{one}.nii.gz") for one in ("displacement", "inverse")
        )
        theirs = SimpleITK.GetArrayFromImage(SimpleITK.Resample(scan, template, forward))
        ours = SimpleITK.GetArrayFromImage(SimpleITK.ReadImage(out / f"scan_{seed}_warped.nii.gz"))
        assert np.quantile(np.abs(theirs - ours), 0.999) < 1e-3 * ours.max()  # but on the very rim
        point = template.TransformIndexToPhysicalPoint((7, 7, 5))
        np.testing.assert_allclose(
            inverse.TransformPoint(forward.TransformPoint(point)), point, atol=0.15
        )
        again = apply_map(
            out / f"scan_{seed}_displacement.nii.gz", tmp_path / f"scan_{seed}.nii.gz"
        )
        assert np.quantile(np.abs(again.T - theirs), 0.999) < 1e-3 * ours.max()
        fitted = transform(tmp_path / f"a/scan_{seed}_displacement.nii.gz")
        np.testing.assert_allclose(
            fitted.TransformPoint(point), forward.TransformPoint(point), atol=1
        )
        carried.append(
            np.asarray(nibabel.load(out / f"scan_{seed}_carried.nii.gz").dataobj)[..., 5]
        )
    assert np.mean([dice(*pair) for pair in itertools.combinations(carried, 2)]) > 0.8


def test_curves_on_an_uneven_grid_are_aligned_in_their_own_units(tmp_path):
    ages = np.r_[np.arange(0, 6, 1.0), np.arange(6, 14, 0.25), np.arange(14, 21, 1.0)] + 100
    shifts = np.linspace(-1.5, 1.5, 10)
    table = pd.DataFrame(8 * np.exp(-((ages - 110 - shifts[:, None]) ** 2)) + 3, columns=ages)
    table.iloc[2, 20] = np.nan
    table.to_csv(tmp_path / "curves.csv", sep=";", decimal=",", index_label="child")
    atlas = fit_atlas(tmp_path / "curves.csv", seed=0)
    places = np.linspace(100, 120, atlas.space.shape[0])
    assert places[atlas.templates[0].argmax()] == pytest.approx(110, abs=0.25)
    assert atlas.templates.max() > 10 > 8 > table.mean().max()
    found = [
        one["displacement"][0, places.searchsorted(110)]
        for one in register_scans(atlas, table, seed=0)
    ]
    np.testing.assert_allclose(found, shifts, atol=0.2)


@pytest.mark.parametrize(
    "text",
    [
        "1,1.5,2,4,8\n5,6.5,,8,9\n",
        "Heights\r\n\r\nName;1;1,5;2;4;8\r\nAda;5;6,5;NA;8;9\r\n;;;\r\n",
        "# 8 4 2 1.5 1\n9 8 nan 6.5 5\n",
    ],
)
def test_a_table_of_curves_reads_the_same_however_it_was_saved(tmp_path, text):
    (tmp_path / "t.csv").write_bytes(text.encode())
    (scan,) = open_scans(tmp_path / "t.csv")
    np.testing.assert_array_equal(
        [scan.positions, scan.read()[0]], [[1, 1.5, 2, 4, 8], [5, 6.5, np.nan, 8, 9]]
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("about 1,2,3,4,5\n5,6,7,8,9\n6,7,8,9,9\n", "line 1: 'about 1'"),
        ("id,1,2,3,4,5\na,5,6,7,8,9\nTotal,5,6,7,8,9\n", "line 3: 'Total' sums up other rows"),
        ("id,1,2,3,4,5\na,5,6,7,8,9\nMeasured in May\n", "line 3: 'Measured in May' is no curve"),
        ("id,,2,3,4,5,6\na,4.5,5,6,7,8,9\n", "column 2 has values"),
        ("5,9,6,8,7\n5,6,7,8,9\n", "in order"),
    ],
)
def test_an_unclear_table_of_curves_is_refused(tmp_path, text, cause):
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(InputError, match=cause):
        open_scans(tmp_path / "t.csv")


def test_an_atlas_of_splines_registers_too():
    images, labels = draw_scans(range(10))
    atlas = fit_atlas(images[:8], components=1, modes=3, iterations=10, draws=4, seed=0)
    first, second = register_scans(atlas, images[8:], carry=labels[8:], seed=0)
    assert dice(*labels[8:]) < 0.8 < 0.85 < dice(first["carried"].values, second["carried"].values)


def test_what_does_not_belong_is_named(tmp_path):
    for seed, image in enumerate(draw_scans(range(3))[0]):
        tifffile.imwrite(tmp_path / f"{seed}.tif", image)
    strangers = {
        "3-D": np.ones((7, 24, 28)),
        "spans": np.ones((24, 200)),
        "blank": np.ones(SHAPE),
        "infinite": np.full(SHAPE, np.inf),
    }
    for cause, values in strangers.items():
        tifffile.imwrite(tmp_path / "odd.tif", values)
        with pytest.raises(InputError, match=rf"odd\.tif .*{cause}"):
            fit_atlas(tmp_path)
    (tmp_path / "odd.tif").write_text("no image")
    with pytest.raises(InputError, match=r"odd\.tif cannot be read"):
        fit_atlas(tmp_path)


def test_fewer_scans_are_held_where_memory_is_short(monkeypatch):
    scans = open_scans(np.zeros((3, 40, 40)))
    monkeypatch.setattr(memory.sharing, "most_workers", lambda: 8)
    free = memory.psutil.virtual_memory().available
    assert memory.affordable_workers(Space.around(scans), scans)[0] == 8
    monkeypatch.setattr(memory, "_A_WORKER", free / 3 / 40**2)
    assert memory.affordable_workers(Space.around(scans), scans)[0] < 4


def test_a_fit_that_cannot_fit_in_memory_is_refused_before_reading(monkeypatch):
    monkeypatch.setattr(memory, "_A_WORKER", 1e12)
    with pytest.raises(InputError, match="GB of memory"):
        fit_atlas(np.zeros((3, 40, 40)))  # reading would find them blank


def test_the_corpus_callosum_is_registered_well(data_folder, tmp_path):
    with np.load(data_folder / "corpus_callosum.npz") as data:
        np.save(tmp_path / "train.npy", data["images"][:40])
        np.savez(tmp_path / "test.npz", **{name: data[name][40:] for name in data})
    run("atlas", "fit", tmp_path / "train.npy", "--out", tmp_path / "a")
    test = tmp_path / "test.npz"
    run(
        "atlas",
        "register",
        tmp_path / "a",
        test,
        "--carry",
        test,
        "--draws",
        4,
        "--out",
        tmp_path / "r",
    )
    assert json.loads((tmp_path / "a/summary.json").read_text())["converged"]
    assert np.load(tmp_path / "r/jacobian.npy").min() > 0
    pairs = itertools.combinations(np.load(tmp_path / "r/carried.npy"), 2)
    assert np.mean([dice(*pair) for pair in pairs]) > 0.83  # 0.71 without registration


def test_registration_writes_a_report_and_spares_a_result(tmp_path):
    stored = Path(__file__).parent / "stored" / "atlas-1.nc"
    options = {"atlas": stored, "images": draw_shapes(3, [0, 1]), "seed": 0, "overwrite": True}
    assert write_registrations(tmp_path, **options)["converged"]
    assert "2 scans registered" in (tmp_path / "report.html").read_text(encoding="utf-8")
    (tmp_path / "result.nc").touch()
    with pytest.raises(InputError, match="holds a result"):
        write_registrations(tmp_path, **options)


def test_chains_that_disagree_and_a_restart_are_reported(atlas):
    tree = atlas.tree.copy(deep=True)
    tree["posterior/lp"].values[:] += 1000 * np.arange(4)[:, None]
    tree["saem/truncations"].values[...] = 1
    assert not atlas.cautions
    assert "mix slowly" in AnatomicalAtlas(tree).cautions[0]
    assert "restarted" in AnatomicalAtlas(tree).problems[0]
