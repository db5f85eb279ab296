"""Smoothed fields against the truth that they were simulated from."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import ndimage

from grenander.models.cutset import simulate
from grenander.workflow import Smoothing, smooth_field
from grenander.workflow.cli import main

SHAPE = (32, 36)
CRACK = np.array([[-1.0, 14.3], [11.2, 15.4], [25.6, 19.7]])


def truth(seed, blur=0.0):
    return simulate(SHAPE, [CRACK], boundary="free", blur=blur, seed=seed)


def complete(clean, rng):
    return clean + rng.normal(0, 1.5, SHAPE)


def gappy(clean, rng):
    field = np.where(rng.random(SHAPE) < 0.45, np.nan, complete(clean, rng))
    field[13:18, :12] = np.nan
    return field


def wild(clean, rng):
    return gappy(clean, rng) + 80 * (rng.random(SHAPE) < 0.01)


@pytest.mark.slow
@pytest.mark.parametrize("measure", [complete, gappy, wild])
def test_intervals_are_calibrated(measure):
    """Errors are correlated within a field, so the tolerance comes from between fields."""
    squares = []
    for seed, blur in enumerate(np.linspace(0.3, 0.7, 8)):  # calibration holds within the prior
        clean = truth(seed, blur) + 50 + 3 * np.arange(SHAPE[1])
        field = measure(clean, np.random.default_rng(seed))
        found = smooth_field(field, CRACK, draws=100, seed=seed).field
        squares.append((((found["mean"] - clean) / found["sd"]) ** 2).mean().item())
    assert np.std(squares) < 0.3
    assert np.mean(squares) == pytest.approx(1, abs=4 * np.std(squares, ddof=1) / np.sqrt(8))


def test_precise_points_count_for_more_and_keep_to_their_side():
    rng = np.random.default_rng(0)

    def surface(x, y):
        return np.sqrt(x - 6 + 1j * (y - 5)).imag + np.sin(x / 3)

    x, y = np.indices((21, 21)).reshape(2, -1) / 2 + rng.normal(0, 0.05, (2, 441))
    errors = rng.choice([0.02, 1.0], 441)
    table = pd.DataFrame({"x": x, "y": y, "z": rng.normal(surface(x, y), errors), "sd": errors})
    wanted, crack = rng.uniform([0.5, 4.5], [5, 5.5], (200, 2)), [(-1, 5), (6, 5)]

    def error(table, curves):
        found = smooth_field(table, curves, draws=20, seed=0).predict(wanted)
        return np.sqrt(np.mean((found["mean"].values[0] - surface(*wanted.T)) ** 2))

    best = error(table, crack)
    assert best < error(table.drop(columns="sd"), crack) / 2
    assert best < error(table, ()) / 5


@pytest.mark.parametrize("steps", [(1.0, 1.0), (0.5, 1.5)], ids=["square", "oblong"])
def test_a_flipped_and_transposed_field_gives_the_flipped_answer(steps):
    rows = ndimage.zoom(truth(0), (1, steps[1] / steps[0]), order=1)
    rng = np.random.default_rng(0)
    values = np.where(rng.random(rows.shape) < 0.3, np.nan, rng.normal(rows, 0.5))
    coords = {"y": steps[1] * np.arange(len(rows)), "x": steps[0] * np.arange(rows.shape[1])}
    field, crack = xr.DataArray(values, coords), CRACK * steps[1]
    first = smooth_field(field, crack, draws=20, seed=0).field
    turned = 1e3 * field[::-1].T.assign_coords(x=field["x"] + 5e5)
    second = smooth_field(turned, crack + np.array([5e5, 0]), draws=20, seed=0).field
    assert second["mean"].dims == ("x", "y")
    np.testing.assert_array_equal(second["y"], turned["y"])
    gaps = second["mean"].values.T[::-1] / 1e3 - first["mean"]
    assert np.sqrt(((gaps / first["sd"]) ** 2).mean()) < 0.1  # the parameters are drawn anew


def test_the_commands_simulate_and_smooth(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savetxt("crack.txt", CRACK)
    draw = "cutset simulate --shape 32 36 --curve crack.txt --boundary free --noise 1 --seed 3"
    assert main(f"{draw} --out field.nc --picture field.png".split()) == 0
    expected = simulate(SHAPE, [CRACK], noise=1, boundary="free", seed=3)
    np.testing.assert_array_equal(xr.load_dataarray("field.nc"), expected)
    assert (tmp_path / "field.png").read_bytes().startswith(b"\x89PNG")

    assert main(["cutset", "smooth", "field.nc", "--curve", "crack.txt", "--out", "new"]) == 0
    found = xr.load_dataset("new/field.nc")
    assert found.identical(Smoothing.load("new").field)
    assert np.std(found["mean"] - truth(3)) < 0.85 * np.std(expected - truth(3))
    np.testing.assert_allclose(found["draws"].std("draw").mean(), found["sd"].mean(), rtol=0.02)
