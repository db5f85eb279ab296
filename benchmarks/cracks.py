"""`fit_cutset` with default settings on the public cracks and on the Ridgecrest earthquakes."""

import argparse
import time
from pathlib import Path

import numpy as np
import shapely

from grenander.workflow import fit_cutset, read_curves

FIELDS = {
    "short": ("crack/short.nc", "crack/short_path.csv"),
    "long": ("crack/long.nc", "crack/long_path.csv"),
    "simulated": ("crack_simulated/nodemap.txt", None),
    "tortuous": ("tortuous/field.dat", None),
    "ridgecrest": ("ridgecrest/dN.grd", "ridgecrest/new_faults.gmt"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--fields", nargs="+", choices=FIELDS, default=list(FIELDS))
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    for name in options.fields:
        (field, reference), start = FIELDS[name], time.perf_counter()
        variables = ["displacement_x", "displacement_y"] if name == "tortuous" else []
        fit = fit_cutset(options.data / field, variables=variables, seed=options.seed)
        print(f"{name}, {time.perf_counter() - start:.0f} s: {fit}")
        if name == "tortuous":  # it has no reference path
            continue
        true = read_curves(options.data / reference) if reference else [[(-50, 0), (50, 0)]]
        stations = shapely.LineString(fit.curves[0]).interpolate(
            np.linspace(0, 1, 200), normalized=True
        )
        gaps = shapely.distance(stations, shapely.MultiLineString(true))
        print(f"From the reference path: mean {gaps.mean():.3g}, median {np.median(gaps):.3g}")
        tips = {"ridgecrest": [], "simulated": true[0]}.get(name, true[0][-1:])
        for tip in tips:
            ends = fit.ends.loc[0].to_numpy()
            misses = np.linalg.norm(ends[:, :2] - tip, axis=1)
            print(f"Tip error {misses.min():.2f}, radius90 {ends[misses.argmin(), 2]:.2f}")


if __name__ == "__main__":
    main()
