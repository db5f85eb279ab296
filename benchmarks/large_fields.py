"""Time and peak memory of cutset jobs on large inputs. Run one job in each process."""

import argparse
import resource
import time

import numpy as np
import pandas as pd

from grenander.models.cutset import simulate
from grenander.workflow import fit_cutset, smooth_field

CRACK = np.array([(0.2, 0.4), (0.45, 0.47), (0.7, 0.6)])  # in sides


def points(count: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    x, y = rng.random((2, count))
    opening = np.sqrt(x - 0.6 + 1j * (y - 0.5)).imag
    return pd.DataFrame({"x": x, "y": y, "z": rng.normal(opening, 0.02)})


def grid(side: int) -> np.ndarray:
    return simulate((side, side), [CRACK * side], noise=1.0, boundary="free", seed=0)


JOBS = {
    "fit-128": lambda: fit_cutset(grid(128), seed=0),
    "smooth-1024": lambda: smooth_field(grid(1024), CRACK * 1024, seed=0),
    "smooth-points": lambda: smooth_field(points(100_000), [(-1, 0.5), (0.6, 0.5)], seed=0),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=JOBS)
    start = time.perf_counter()
    print(JOBS[parser.parse_args().job]())
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6  # Linux counts kilobytes
    print(f"{time.perf_counter() - start:.0f} s, {peak:.1f} GB")
