"""Unknown arcs from no initial guess, on simulated fields."""

import json

import jax
import numpy as np
import pandas as pd
import pytest
import shapely
import xarray as xr
from numpyro.infer import MCMC, NUTS, init_to_value

from grenander.models.curves import cut_numbers
from grenander.models.cutset import simulate
from grenander.workflow import (
    CurveFit,
    Family,
    compare_cutsets,
    fit_cutset,
    read_curves,
    smooth_field,
)
from grenander.workflow.cli import main

pytestmark = pytest.mark.slow
SHAPE = (24, 28)
CRACK = np.array([[-1.0, 10.3], [9.2, 11.4], [17.6, 14.7]])


def overlap(first, second, shape=SHAPE):
    """The F1 score of the edges that two sets of curves cut."""
    first, second = cut_numbers(shape, first), cut_numbers(shape, second)
    return 2 * len(np.intersect1d(first, second)) / (len(first) + len(second))


@pytest.fixture(scope="module")
def field():
    return simulate(SHAPE, [CRACK], noise=0.3, boundary="free", seed=1)


@pytest.fixture(scope="module")
def folder(field, tmp_path_factory):
    folder = tmp_path_factory.mktemp("fit")
    np.save(folder / "field.npy", field)
    assert main(["cutset", "fit", f"{folder}/field.npy", "--seed", "0", "--out", f"{folder}"]) == 0
    return folder


@pytest.fixture(scope="module")
def fit(folder):
    return CurveFit.load(folder)


def test_one_arc_is_found_with_its_parameters(fit):
    assert fit.converged
    assert len(fit.curves) == 1
    assert overlap(fit.curves, [CRACK]) > 0.85
    x, y, radius = fit.ends.loc[0, "last"]
    assert np.hypot(x - 17.6, y - 14.7) < 2 * radius
    sigma = fit.tree["posterior/sigma"]
    assert sigma.mean() == pytest.approx(1, abs=4 * sigma.std().item())
    chances = fit.tree["edges/probability"].values.ravel()
    assert chances[cut_numbers(SHAPE, [CRACK])].sum() > 0.8 * chances.sum()


def test_the_files_hold_the_same_arcs(fit, folder):
    summary = json.loads((folder / "summary.json").read_text())
    (arc,) = summary["arcs"]
    assert summary["log_bayes_factor"] == pytest.approx(fit.log_bayes_factor[0])
    assert [set(end) for end in arc["ends"]] == [{"x", "y", "radius90"}] * 2
    for name in ("arcs.csv", "arcs.geojson"):
        np.testing.assert_allclose(read_curves(folder / name), [arc["points"]])
    assert "The jump along the arcs" in (folder / "report.html").read_text(encoding="utf-8")


def test_the_jump_is_the_step_in_the_field(fit):
    clean = simulate(SHAPE, [CRACK], boundary="free", seed=1)
    step = clean[11, 3:6] - clean[10, 3:6]  # walking along x, larger y is on the left
    stations = shapely.LineString(fit.curves[0]).interpolate(
        fit.tree["jumps/along"].values, normalized=True
    )
    jumps = fit.tree["jumps/jump"].mean("sample").values[0, 0]
    found = np.interp(np.arange(3, 6), shapely.get_x(stations), jumps)
    # Each side is carried half a pixel further, through a field whose steps are about 2.
    assert np.abs(found - step).mean() < 3 < np.abs(step).mean() / 2


def test_flipping_transposing_and_rescaling_move_the_arc(fit, field):
    coords = {"northing": 4e6 - 2.5 * np.arange(24), "easting": 5e5 + 2.5 * np.arange(28)}
    moved = fit_cutset(xr.DataArray(1e-4 * field + 3, coords).T, draws=50, seed=1)
    tips = (moved.draws[:, 0, -1] - [5e5, 4e6]) / [2.5, -2.5], fit.draws[:, 0, -1]
    error = tips[1].std(axis=0) * np.sqrt(1 / 80 + 1 / 400)  # the least effective sizes
    assert (np.abs(tips[0].mean(axis=0) - tips[1].mean(axis=0)) < 4 * error).all()
    (first, second), errors = np.transpose([moved.log_bayes_factor, fit.log_bayes_factor])
    assert first == pytest.approx(second, abs=4 * np.hypot(*errors))


def test_an_uncut_field_has_no_arcs():
    found = fit_cutset(simulate(SHAPE, [], noise=0.5, boundary="free", seed=2), draws=25, seed=0)
    assert found.summary()["arcs"] == []
    assert found.log_bayes_factor[0] < 0
    assert "No tear was found" in found.report()


def test_two_arcs_come_the_strongest_first():
    y, x = np.indices(SHAPE)
    arcs = [[(-1, 6.5), (13, 6.5)], [(28, 17.5), (16, 17.5)]]
    field = simulate(SHAPE, [], noise=0.1, boundary="free", seed=3)
    field += 12 * np.sqrt(x - 13 + 1j * (y - 6.5)).imag + 4 * np.sqrt(16 - x + 1j * (y - 17.5)).imag
    found = fit_cutset(field, draws=25, seed=0)
    assert len(found.curves) == 2
    assert min(overlap([one], [true]) for one, true in zip(found.curves, arcs, strict=True)) > 0.8


def test_gaps_outliers_a_trend_and_two_components_combine():
    shape, rng, crack = (32, 32), np.random.default_rng(0), [[(-1, 14.3), (11, 15.4), (21, 18.7)]]
    (y, x), fields = np.indices(shape), {}
    for seed, name in enumerate(("ux", "uy")):
        values = simulate(shape, crack, noise=0.3, boundary="free", seed=seed) + 1e4 + 9 * x - 4 * y
        values[rng.random(shape) < 0.3] = np.nan
        values[4 + 20 * seed : 6 + 20 * seed, 8:10] += 500
        values[14:16, 2:6] = np.nan
        fields[name] = (("y", "x"), values)
    found = fit_cutset(xr.Dataset(fields), draws=25, seed=0)
    assert len(found.curves) == 1
    assert shapely.LineString(found.curves[0]).hausdorff_distance(shapely.LineString(crack[0])) < 4
    wild = found.tree["observed_data/outlier"].values
    expected = np.array([one[1] - 9 * x + 4 * y > 1e4 + 350 for one in fields.values()])
    assert wild[expected].all()
    assert wild[~expected].sum() <= 3  # of 1,400 sites, at 3.5 standard deviations or more


@pytest.mark.parametrize("noise", [0, 0.01])
def test_a_step_between_flat_blocks_is_one_arc_from_border_to_border(noise):
    y, x = np.indices(SHAPE)
    found = fit_cutset(np.random.default_rng(0).normal(y > 10.1 + 0.2 * x, noise), draws=25, seed=0)
    assert len(found.curves) == 1
    # Roughness can stand in for the last edge at a border, so a draw may lack one of the 33.
    assert overlap(found.curves, [[(-1, 9.9), (28, 15.7)]]) > 0.98


def test_fit_and_compare_give_no_cut_the_same_evidence():
    """Without the crack the roughness is far more uneven, and its integral is another."""
    y, x = np.indices(SHAPE)
    field = np.random.default_rng(0).normal(np.sqrt(x - 17 + 1j * (y - 11.4)).imag, 0.02)
    fitted = fit_cutset(field, draws=25, seed=0).evidence
    compared = compare_cutsets(field, {"crack": [(-1, 11.4), (17, 11.4)]}, draws=25, seed=0).table
    assert fitted.loc[0, "log_evidence"] == pytest.approx(
        compared.loc["no cut", "log_evidence"], abs=3
    )


def test_a_tear_runs_through_the_nodes_that_it_doubles():
    """As in a finite-element mesh. The edges that are cut lie half a cell to either side."""
    y, x = np.indices(SHAPE).reshape(2, -1)
    doubled = (y == 11) & (x < 19)
    z = np.r_[x, x[doubled]] - 19 + 1j * (np.r_[y, y[doubled] - 1e-9] - 11)
    values = np.random.default_rng(0).normal(np.sqrt(z).imag, 0.01)
    table = pd.DataFrame({"x": z.real.round(), "y": z.imag.round(), "u": values})
    (curve,) = fit_cutset(table, draws=25, seed=0).curves
    assert np.abs(curve[:, 1]).mean() < 0.25


def test_the_relaxed_model_runs_under_stock_nuts(fit, x64):
    model, start = fit.relaxed()
    kernel = NUTS(model, init_strategy=init_to_value(values=start), max_tree_depth=4)
    mcmc = MCMC(kernel, num_warmup=25, num_samples=15, progress_bar=False)
    mcmc.run(jax.random.key(0))
    points = np.asarray(mcmc.get_samples()["arc0_points"])
    assert len(np.unique(points[:, -1, 0])) > 5
    assert np.mean([overlap([one], [CRACK]) for one in points]) > 0.75


def test_smoothing_averages_over_a_fitted_arc(fit, field):
    field = np.where(np.hypot(*np.subtract(np.indices(SHAPE).T, [15, 18]).T) < 3, np.nan, field)
    known, averaged = (smooth_field(field, one, seed=0).field for one in (fit.curves, fit))
    assert np.abs((known["mean"] - averaged["mean"]) / averaged["sd"]).max() < 3
    assert averaged["sd"][13:17, 16:20].mean() > known["sd"][13:17, 16:20].mean()


def test_families_and_fixed_curves_share_a_table(fit, field):
    rivals = {"true": CRACK, "shape": Family(CRACK + 100), "bent": Family()}
    found = compare_cutsets(field, rivals, draws=25, seed=0)
    table = found.table
    # The less a hypothesis is told, the more it pays.
    assert list(table.index) == ["true", "shape", "bent", "no cut"]
    assert overlap(found.curves("shape"), [CRACK]) > 0.85
    gain = table["log_evidence"]["bent"] - table["log_evidence"]["no cut"]
    error = np.hypot(table["log_evidence_se"]["bent"], fit.log_bayes_factor[1])
    assert gain == pytest.approx(fit.log_bayes_factor[0], abs=4 * error)
    assert "shape" in found.report()
