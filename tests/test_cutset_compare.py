import json

import arviz as az
import dense_cutset as dense
import numpy as np
import pytest
import xarray as xr
from numpyro import distributions as dist
from plain_fields import plain_component
from scipy import ndimage, special, stats

from grenander.inference.cutset import family, loo
from grenander.inference.progress import Progress
from grenander.models.curves import cut_numbers
from grenander.models.cutset import cut_edges, simulate
from grenander.workflow import Comparison, compare_cutsets

pytestmark = pytest.mark.slow
CRACK = np.array([[-1.0, 10.3], [9.2, 11.4], [17.6, 14.7]])
RIVALS = {"true": CRACK, "<i>short</i> $_$": CRACK[:2], "moved": CRACK + np.array([0, 3])}


@pytest.mark.parametrize("cheap", [np.inf, 0], ids=["all weights", "a sample of them"])
def test_evidence_and_posterior_match_dense_quadrature(x64, cheap, monkeypatch):
    monkeypatch.setattr(family, "_CHEAP", cheap)
    shape, curves = (7, 8), [[(-1, 2.3), (5.2, 3.6)]]
    field = simulate(shape, curves, a=0.05, noise=0.7, boundary="free", seed=0)
    component = plain_component(field, "free", dist.LogNormal(0.0, 1.0), 0.05, dist.HalfNormal(2.0))
    component = component.cut_by(cut_numbers(shape, curves)).fitted()
    found = family.sample_parameters(np.random.default_rng(0), [component], 200, Progress(False))

    eigenvalues, vectors = np.linalg.eigh(
        dense.operator(shape, cut_edges(shape, curves), 0.05, "free")
    )
    axis = np.linspace(-9, 3, 600)
    sigma, noise = np.exp(np.meshgrid(axis, axis))
    spreads = np.hypot(sigma[..., None] / eigenvalues, noise[..., None])
    spreads[..., 0] = np.hypot(spreads[..., 0], np.linalg.norm(field))  # the unknown level
    terms = stats.norm.logpdf(vectors.T @ field.ravel(), 0, spreads).sum(axis=-1)
    terms += (
        stats.norm.logpdf(np.log(sigma)) + stats.halfnorm.logpdf(noise, scale=2) + np.log(noise)
    )
    exact = special.logsumexp(terms) + 2 * np.log(axis[1] - axis[0])

    assert found.evidence.standard_error < 0.1
    assert found.evidence.log_evidence == pytest.approx(
        exact, abs=4 * found.evidence.standard_error
    )
    for draws, values in zip(np.exp(found.parameters[0]).T, (sigma, noise), strict=True):
        assert draws.mean() == pytest.approx(
            np.sum(special.softmax(terms) * values), abs=4 * draws.std() / np.sqrt(400)
        )


def test_sharing_the_diagonal_between_draws_changes_little(x64, monkeypatch):
    field = simulate((24, 28), [CRACK], noise=1.0, boundary="free", seed=0)
    hypothesis = (
        plain_component(field, "free", blur=dist.HalfNormal(1.0)),
        [cut_numbers(field.shape, [CRACK])] * 40,
    )
    positions = np.log([1, 1e-3, 1, 0.3]) + np.random.default_rng(0).normal(
        0, [0.06, 0.5, 0.06, 0.1], (40, 4)
    )
    exact = loo.pointwise(*hypothesis, positions)[1]
    monkeypatch.setattr(loo, "_OPERATIONS_FOR_DIAGONALS", 0)
    shared = loo.pointwise(*hypothesis, positions)[1]
    assert (exact != shared).any()
    # Even on so small a field, far below the 4 nats at which ArviZ calls a difference real.
    assert abs((exact - shared).sum(axis=(1, 2)).mean()) < 0.5


@pytest.fixture(scope="module")
def field():
    return simulate((24, 28), [CRACK], noise=0.5, boundary="free", seed=1)


@pytest.fixture(scope="module")
def comparison(field):
    return compare_cutsets(field, RIVALS, seed=0)


def test_the_true_curve_wins_and_its_parameters_are_found(comparison):
    assert comparison.converged
    assert comparison.table.index[0] == comparison.table["elpd_loo"].idxmax() == "true"
    assert (comparison.settings["block"], comparison.settings["smeared"], comparison.cautions) == (
        1,
        False,
        [],
    )
    sigma = comparison.tree["posterior/sigma"]
    assert sigma.mean() == pytest.approx(1, abs=4 * sigma.std().item())


def test_an_uncut_field_prefers_no_cut():
    uncut = simulate((24, 28), [], noise=0.5, boundary="free", seed=2)
    assert compare_cutsets(uncut, {"crack": CRACK}, seed=0).table["probability"]["no cut"] > 0.99


def test_stock_arviz_reads_the_saved_result(comparison, tmp_path):
    comparison.save(tmp_path)
    loaded = Comparison.load(tmp_path)
    assert loaded.tree.identical(comparison.tree)
    stock = az.compare(loaded.trees, round_to="none")["elpd"]
    np.testing.assert_allclose(
        stock[comparison.table.index], comparison.table["elpd_loo"], atol=0.1
    )
    with xr.open_datatree(tmp_path / "result.nc") as tree:
        assert az.summary(tree).loc["sigma[field]", "r_hat"] <= 1.02
    hypotheses = json.loads((tmp_path / "summary.json").read_text())["hypotheses"]
    assert {one["name"] for one in hypotheses} == {*RIVALS, "no cut"}
    assert {"log_evidence", "log_evidence_se", "probability", "elpd_loo"} < hypotheses[0].keys()
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "<i>short" not in page
    assert "&lt;i&gt;short" in page


def test_units_offsets_and_flipped_axes_leave_the_odds_alone(comparison, field):
    coords = {"lat": 4e6 - 2.5 * np.arange(24), "lon": 5e5 + 2.5 * np.arange(28)}
    moved = xr.DataArray(1e-4 * field + 3, coords).transpose("lon", "lat")
    curves = {name: curve * [2.5, -2.5] + [5e5, 4e6] for name, curve in RIVALS.items()}
    found, expected = compare_cutsets(moved, curves, seed=1).table, comparison.table
    error = np.hypot(found["log_evidence_se"], expected["log_evidence_se"])
    gaps = found["log_evidence"] + field.size * np.log(1e-4) - expected["log_evidence"]
    assert (gaps.abs() < 4 * error).all()


def test_components_that_share_a_curve_add_their_evidence(comparison, field):
    both = xr.Dataset({"u": (("y", "x"), field), "v": (("y", "x"), -field)})
    found = compare_cutsets(both, {"true": CRACK}, variables=["u", "v"], seed=1).table.loc["true"]
    expected = comparison.table.loc["true"]
    error = np.hypot(found["log_evidence_se"], 2 * expected["log_evidence_se"])
    assert found["log_evidence"] == pytest.approx(2 * expected["log_evidence"], abs=4 * error)


@pytest.mark.parametrize("width", [3, 5])
def test_a_smeared_jump_is_compared_in_blocks(width):
    y, x = np.indices((96, 96))
    opening = np.sqrt((x - 55.0) + 1j * (y - 47.3)).imag  # of a crack from the left edge to x = 55
    field = ndimage.uniform_filter(np.random.default_rng(0).normal(opening, 0.3), width)
    tips = {f"tip at {tip}": [(0, 47.3), (tip, 47.3)] for tip in (35, 55, 80)}
    found = compare_cutsets(field, tips, draws=25, seed=0)
    assert found.settings["resolution"] == pytest.approx(width, abs=0.6)
    assert found.table.index[0] == "tip at 55"
    assert "in blocks" in found.cautions[0]
