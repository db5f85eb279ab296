"""Hide a fifth of the readings and predict them: with curves, without, and by two peers.

Needs `pip install verde gstlearn`.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import shapely
import xarray as xr
from scipy import spatial, stats

from grenander.workflow import read_curves, read_field, smooth_field

Curves = list[np.ndarray]
Prediction = tuple[np.ndarray, np.ndarray]  # the mean, and a reading's standard deviation


def data_sets(folder: Path) -> dict[str, tuple[xr.DataArray, Curves]]:
    faults = read_curves(folder / "california_gps/CA_fault_data.txt")
    stations = read_field(folder / "california_gps/wus_gps_final.txt")
    return {
        "gps-east": (stations[:1], faults),
        "gps-north": (stations[1:], faults),
        "aral": (
            read_field(folder / "aral/chlorophyll.csv"),
            read_curves(folder / "aral/shore.csv"),
        ),
        "crack": (
            read_field(folder / "crack_simulated/nodemap.txt", "uy"),
            [np.array([(-50.0, 0), (50, 0)])],
        ),
    }


def places(field: xr.DataArray) -> np.ndarray:
    return np.c_[field["x"], field["y"]]


def ground_scale(field: xr.DataArray) -> np.ndarray:
    return np.array([np.cos(np.radians(field["y"].mean().item())) ** field.attrs["geographic"], 1])


def ours(known: xr.DataArray, curves: Curves, wanted: np.ndarray, *, cut: bool) -> Prediction:
    found = smooth_field(known, curves if cut else (), seed=0).predict(wanted)
    return found["mean"].values[0], found["reading_sd"].values[0]


def verde_spline(known: xr.DataArray, _: Curves, wanted: np.ndarray) -> Prediction:
    """Its damping is chosen on a fifth of the known readings, from 3,000 or fewer others."""
    import verde

    points, values = (places(known) * ground_scale(known)).T, known.values[0]
    errors, held = known["error"].values[0], np.arange(len(values)) % 5 == 0
    weights = 1 / (errors**2 + np.median(errors**2) + (not errors.any()))
    few = np.random.default_rng(0).random(len(values)) < 3000 / (~held).sum()

    def fitted(damping: float, used: np.ndarray) -> verde.Chain:
        chain = verde.Chain([("trend", verde.Trend(1)), ("spline", verde.Spline(damping=damping))])
        return chain.fit(tuple(points[:, used]), values[used], weights[used] / weights.mean())

    def error(damping: float) -> float:
        return np.std(fitted(damping, ~held & few).predict(tuple(points[:, held])) - values[held])

    best = min(10.0 ** np.arange(-10, 1, 2), key=error)
    mean = fitted(best, held | True).predict(tuple((wanted * ground_scale(known)).T))
    return mean, mean * np.nan


def gstlearn_kriging(known: xr.DataArray, curves: Curves, wanted: np.ndarray) -> Prediction:
    """From the 40 nearest readings that no fault hides, with a variogram that gstlearn fits."""
    import gstlearn as gl

    scale, faults = ground_scale(known), gl.Faults()
    for curve in curves:
        faults.addFault(gl.PolyLine2D(*(curve * scale).T.copy()))

    def table(points: np.ndarray, values: np.ndarray | None = None) -> gl.Db:
        base = gl.Db()
        base["x"], base["y"] = (points * scale).T.copy()
        base.setLocators(["x", "y"], gl.ELoc.X)
        if values is not None:
            base["z"] = values.copy()
            base.setLocator("z", gl.ELoc.Z)
        return base

    source, target = table(places(known), known.values[0]), table(wanted)
    reach = np.ptp(places(known) * scale, axis=0).max() / 8
    lags = gl.VarioParam.createOmniDirection(12, reach / 24)
    lags.addFaults(faults)
    model = gl.Model()
    kinds = [gl.ECov.NUGGET, gl.ECov.EXPONENTIAL, gl.ECov.CUBIC]
    model.fit(gl.Vario.computeFromDb(lags, source), kinds)
    model.setDriftIRF(0)
    neighbours = gl.NeighMoving.create(nmaxi=40, radius=reach)
    check = gl.BiTargetCheckFaults.create(faults)
    check.thisown = False  # the neighbourhood frees it
    neighbours.addBiTargetCheck(check)
    gl.kriging(source, target, model, neighbours)
    return target["Kriging.z.estim"], target["Kriging.z.stdev"]


METHODS: dict[str, Callable[..., Prediction]] = {
    "ours": partial(ours, cut=True),
    "uncut": partial(ours, cut=False),
    "verde": verde_spline,
    "gstlearn": gstlearn_kriging,
}


def scores(field: xr.DataArray, curves: Curves, method: str, seed: int) -> dict[str, float]:
    """A node on a curve has two values, so none of those is scored."""
    points = places(field)
    hidden = np.random.default_rng(seed).random(len(points)) < 0.2
    start, known = time.perf_counter(), field[:, ~hidden]
    mean, sd = METHODS[method](known, curves, points[hidden])
    seconds = time.perf_counter() - start
    distinct = np.unique(points, axis=0)
    spacing = np.median(spatial.KDTree(distinct).query(distinct, 2)[0][:, 1])
    lines = shapely.STRtree(list(map(shapely.LineString, curves)))
    gaps = lines.query_nearest(
        shapely.points(points[hidden]), all_matches=False, return_distance=True
    )[1]
    misses, scored = mean - field.values[0, hidden], (gaps > 1e-6 * spacing) & np.isfinite(mean)
    # Kriging's nugget already holds the readings' own errors.
    sd = np.hypot(sd, field["error"].values[0, hidden] * (method != "gstlearn"))
    held = np.abs(misses / sd)[scored] < stats.norm.isf(0.05)
    return {
        "rms": np.sqrt(np.mean(misses[scored] ** 2)),
        "median": np.median(np.abs(misses[scored])),
        "rms near curves": np.sqrt(np.mean(misses[scored & (gaps < 5 * spacing)] ** 2)),
        "90% intervals hold": held.mean() if np.isfinite(sd).any() else np.nan,
        "unanswered": np.isnan(mean).sum(),
        "seconds": seconds,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--sets", nargs="+")
    parser.add_argument("--methods", nargs="+", default=list(METHODS))
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    for name, (field, curves) in data_sets(options.data).items():
        if name in (options.sets or [name]):
            rows = {one: scores(field, curves, one, options.seed) for one in options.methods}
            print(name, pd.DataFrame(rows).T.to_string(float_format="%.3g"), sep="\n", flush=True)


if __name__ == "__main__":
    main()
