"""CrackPy's line intercept on the two real cracks, over the whole field, at its default threshold.

Needs `pip install crackpy xarray h5netcdf shapely`, and not Grenander.
"""

import sys
import time
from pathlib import Path

import numpy as np
import shapely
import xarray as xr
from crackpy.crack_detection.line_intercept import CrackDetectionLineIntercept
from crackpy.input.input_data import InputData


def nodemap(field: xr.Dataset) -> InputData:
    """The files hold no strain, so it is taken from differences."""
    data, ux, uy = InputData(), field["ux"], field["uy"]
    columns = {
        "coor_x": field["x"],
        "coor_y": field["y"],
        "disp_x": ux,
        "disp_y": uy,
        "eps_x": ux.differentiate("x"),
        "eps_y": uy.differentiate("y"),
        "eps_xy": (ux.differentiate("y") + uy.differentiate("x")) / 2,
    }
    for name, column in columns.items():
        setattr(data, name, column.broadcast_like(ux).transpose("y", "x").values.ravel())
    data.calc_eps_vm()
    return data


def main() -> None:
    folder = Path(sys.argv[1]) / "crack"
    for name in ("short", "long"):
        field = xr.load_dataset(folder / f"{name}.nc").astype(float)
        true = np.loadtxt(folder / f"{name}_path.csv", delimiter=",", skiprows=1)
        window = [bound(field[axis]).item() for axis in "xy" for bound in (np.min, np.max)]
        pixel = abs(np.diff(field["x"])[0])
        for tick in (0.1, pixel):  # the first is its default
            start = time.perf_counter()
            search = CrackDetectionLineIntercept(nodemap(field), *window, tick, tick)
            search.run()
            seconds = time.perf_counter() - start
            gaps = shapely.distance(shapely.points(search.crack_path), shapely.LineString(true))
            print(
                f"{name}, ticks of {tick:.2f} mm: {seconds:.1f} s, path {gaps.mean():.2f} mm off,"
                f" tip {np.linalg.norm(search.crack_tip - true[-1]):.2f} mm off"
            )


if __name__ == "__main__":
    main()
