"""Fields with nothing to find, and a case that fails each check of a cutset verdict."""

import os
import sys
from pathlib import Path

import numpy as np
import pytest
from numpyro import distributions as dist
from scipy import ndimage

from grenander.inference.cutset import family
from grenander.inference.diagnostics import nested_rhat_and_ess
from grenander.inference.importance import estimate_evidence
from grenander.models.cutset import simulate
from grenander.workflow import Comparison, CurveFit, Smoothing, fit_cutset
from grenander.workflow.cli import main

STORED = Path(__file__).parent / "stored"
Y, X = np.indices((28, 30))
CRACK = [(-1, 7.3), (9.6, 8.4)]


def test_nested_rhat_sees_a_chain_apart_and_forgives_walkers_apart():
    rng = np.random.default_rng(0)
    draws = rng.normal(size=(256, 1, 1)) + rng.normal(0, 0.5, (256, 20, 1))
    assert nested_rhat_and_ess(draws)[0] < 1.03
    draws[:64] += 1
    assert nested_rhat_and_ess(draws)[0] > 1.05
    draws[:64] = 1
    assert nested_rhat_and_ess(draws) == (np.inf, 0)


def test_pareto_k_tells_heavy_weights_from_nearly_even_ones():
    rng = np.random.default_rng(0)
    assert estimate_evidence(rng.exponential(1.2, 2000)).pareto_k == pytest.approx(1.2, abs=0.4)
    assert max(estimate_evidence(rng.normal(0, 0.2, 64)).pareto_k for _ in range(50)) < 0.3


@pytest.mark.parametrize(
    ("kind", "name", "variable", "value", "phrase"),
    [
        (CurveFit, "fit", "convergence/rhat", 1.02, "R-hat is 1.020"),
        (CurveFit, "fit", "convergence/ess", 399, "ESS is 399"),
        (CurveFit, "fit", "convergence/effective_draws", 99, "99 effective draws"),
        (CurveFit, "fit", "evidence/pareto_k", 0.8, "Pareto k of 0.80"),
        (CurveFit, "fit", "evidence/standard_error", 50, "evidence is rough"),
        (Comparison, "comparison", "hypotheses/1/convergence/effective_draws", 9, "9 effective"),
        (Comparison, "comparison", "comparison/pareto_k", 0.8, "Pareto k of 0.80"),
        (Comparison, "comparison", "comparison/log_evidence_se", 50, "evidence is rough"),
        (Smoothing, "smoothing", "parameters/effective_draws", 49, "49 effective draws"),
    ],
)
def test_each_check_can_fail(kind, name, variable, value, phrase):
    sound = kind.load(STORED / f"{name}-1-priors.nc")
    assert sound.converged
    tree = sound.tree.copy(deep=True)
    tree[variable].values[...] = value
    assert not kind(tree).converged
    assert phrase in kind(tree).problems[0]


@pytest.mark.parametrize(("gain", "is_close"), [(3.0, True), (-3.0, False)])
def test_a_close_rival_in_the_number_of_arcs_is_named(gain, is_close):
    tree = CurveFit.load(STORED / "fit-1-priors.nc").tree
    table = tree["evidence"].to_dataset().reindex(arcs=[0, 1, 2])
    table["log_evidence"][2] = table["log_evidence"][1].item() + gain
    tree["evidence"] = table
    assert any("--arcs 2" in caution for caution in CurveFit(tree).cautions) == is_close


def test_a_smoothing_is_held_to_pareto_k():
    tree = Smoothing.load(STORED / "smoothing-1-priors.nc").tree
    tree["parameters"].attrs["pareto_k"] = 0.9
    assert "Pareto k of 0.90" in Smoothing(tree).problems[0]


UNCRACKED = {
    "bump": np.exp(-((X - 14) ** 2 + (Y - 13) ** 2) / 18),
    "ramp": np.tanh((Y - 13.4 + 0.2 * X) / 3),
    "hole": np.where(
        np.hypot(X - 14, Y - 13) > 4, (X - 14) / np.hypot(X - 14.1, Y - 13) ** 2, np.nan
    ),
    "waves": np.sin(X / 2) * np.cos(Y / 3),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", UNCRACKED)
def test_a_smooth_field_has_no_crack(name):
    fit = fit_cutset(np.random.default_rng(0).normal(UNCRACKED[name], 0.01), seed=0)
    assert (fit.curves, fit.converged) == ([], True)


@pytest.mark.slow
def test_the_resolution_tells_a_smeared_jump_from_a_resolved_ramp():
    y, x = np.indices((64, 64))
    opening, noise = (
        np.sqrt(x - 40 + 1j * (y - 31.3)).imag,
        np.random.default_rng(0).normal(0, 0.1, y.shape),
    )
    smeared = fit_cutset(ndimage.uniform_filter(opening + noise, 5), draws=25, seed=0)
    assert len(smeared.curves) == 1
    assert "from the correlation of the noise" in smeared.headline
    ramp = ndimage.gaussian_filter(opening, 2) + noise / 5
    assert fit_cutset(ramp, draws=25, seed=0).curves == []
    told = fit_cutset(ramp, resolution=6, draws=25, seed=0)
    assert len(told.curves) == 1
    assert "The resolution is 6: as given" in told.headline


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "arcs"),
    [*((f"{name}.npy", 0) for name in UNCRACKED), ("mode_one_1.nc", 1), ("mode_one_3.nc", 1)],
)
def test_the_known_fields_have_their_arcs(data_folder, name, arcs):
    fit = fit_cutset(data_folder.parent / "inputs" / "fields" / name, seed=0)
    assert (len(fit.curves), fit.converged) == (arcs, True)


@pytest.mark.slow
def test_ctrl_c_keeps_the_arc_that_was_found(tmp_path, monkeypatch, capsys):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(family, "sample_arcs", interrupt)
    np.save(tmp_path / "f.npy", simulate((16, 18), [CRACK], noise=0.2, boundary="free", seed=1))
    monkeypatch.setattr(os, "_exit", sys.exit)  # the command would end this process
    with pytest.raises(SystemExit, match="130"):
        main(["cutset", "fit", f"{tmp_path}/f.npy", "--seed", "0", "--out", f"{tmp_path}"])
    fit = CurveFit.load(tmp_path)
    assert not fit.converged
    assert "interrupted" in fit.problems[0]
    assert np.linalg.norm(fit.curves[0][[0, -1]] - CRACK[1], axis=1).min() < 3
    assert " left" in capsys.readouterr().err


@pytest.mark.slow
def test_a_prior_on_the_length_is_in_the_users_units():
    field = simulate((16, 18), [CRACK], noise=0.2, boundary="free", seed=1)
    fit = fit_cutset(field, priors={"length": dist.LogNormal(np.log(11.5), 0.01)}, draws=25, seed=0)
    assert fit.tree["posterior/length"].mean() == pytest.approx(11.5, abs=0.3)
    assert fit.model.args[1][0].median_length == pytest.approx(11.5)
