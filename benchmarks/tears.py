"""`fit_tear` beside optical flow and SyN, and on pairs that are not torn. Needs `pip install dipy`.

Each peer gets, for each pair, the settings that do best near the tear.
"""

import argparse
import time
from collections.abc import Callable, Iterator

import numpy as np
import shapely
from scipy import ndimage
from skimage.registration import optical_flow_ilk, optical_flow_tvl1
from torn_pairs import Case, cutset_draw, opening, sliding, smooth, stereo

from grenander.workflow import fit_tear

CASES: dict[str, Callable[[], list[Case]]] = {
    "gravel": lambda: [cutset_draw("gravel", seed) for seed in range(2)],
    "camera": lambda: [cutset_draw("camera", seed) for seed in range(2)],
    "sliding": lambda: [sliding("speckle", seed) for seed in range(2)],
    "opening": lambda: [opening("speckle", seed) for seed in range(2)],
    "rear-tyre": lambda: [stereo(300, 85, 72)],
    "front-tyre": lambda: [stereo(340, 655, 72)],
    "shelves": lambda: [stereo(10, 300, 80)],
}


def syn(case: Case) -> Iterator[np.ndarray]:
    from dipy.align import imwarp, metrics

    for metric in (
        metrics.CCMetric(2, sigma_diff=1.0, radius=2),
        metrics.CCMetric(2, sigma_diff=2.0, radius=4),
        metrics.SSDMetric(2, smooth=2.0),
    ):
        method = imwarp.SymmetricDiffeomorphicRegistration(metric, level_iters=[100, 50, 25])
        method.verbosity = 0
        yield -np.moveaxis(method.optimize(case.image, case.template).get_forward_field(), -1, 0)


PEERS: dict[str, Callable[[Case], Iterator[np.ndarray]]] = {
    "TV-L1": lambda case: (
        -optical_flow_tvl1(case.image, case.template, attachment=one, num_warp=10)
        for one in (10, 20, 40, 80, 160)
    ),
    "Lucas–Kanade": lambda case: (
        -optical_flow_ilk(case.image, case.template, radius=one) for one in (2, 3, 4, 7)
    ),
    "SyN": syn,
}


def distances(case: Case) -> np.ndarray:
    """Of each pixel from the true tear; for the stereo pair, from a step of 2 pixels."""
    if case.tear is not None:
        rows, columns = np.indices(case.image.shape)
        return shapely.distance(shapely.points(columns, rows), shapely.LineString(case.tear))
    _, nearest = ndimage.distance_transform_edt(np.isnan(case.displacement[1]), return_indices=True)
    return ndimage.distance_transform_edt(
        ndimage.morphological_gradient(case.displacement[1][*nearest], 2) < 2
    )


def errors(case: Case, found: np.ndarray) -> tuple[float, float]:
    misses = np.linalg.norm(found - case.displacement, axis=0)
    return np.nanmean(misses[distances(case) <= 4]), np.nanmean(misses)


def one_case(case: Case) -> dict[str, list[float]]:
    start = time.perf_counter()
    fit = fit_tear(case.template, case.image, seed=0)
    seconds, off = time.perf_counter() - start, np.nan
    if fit.curves and case.tear is not None:
        off = shapely.distance(shapely.points(fit.curves[0]), shapely.LineString(case.tear)).mean()
    elif fit.curves:
        off = ndimage.map_coordinates(distances(case), fit.curves[0].T[::-1], order=1).mean()
    for problem in fit.problems:
        print(problem)
    held = (np.abs(fit.displacement - case.displacement) < 1.645 * fit.displacement_sd).sum()
    rows = {"ours": [*errors(case, fit.displacement), seconds]}
    for name, peer in PEERS.items():
        start, found = time.perf_counter(), list(peer(case))
        rows[name] = [
            *min(errors(case, one) for one in found),
            (time.perf_counter() - start) / len(found),
        ]
    coverage = held / np.isfinite(case.displacement).sum()
    return rows | {
        "tears, pixels off, 90% coverage, converged": [
            len(fit.curves),
            off,
            coverage,
            fit.converged,
        ]
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="+", choices=[*CASES, "smooth"])
    for name in parser.parse_args().cases:
        if name == "smooth":
            for seed in range(40):
                case = smooth(("gravel", "speckle", "camera")[seed % 3], seed, 80)
                print(seed, fit_tear(case.template, case.image, seed=0).headline, flush=True)
            continue
        results = list(map(one_case, CASES[name]()))
        print(f"{name}: endpoint error near the tear and overall, and seconds")
        for row in results[0]:
            print(" ", row, *np.mean([one[row] for one in results], axis=0).round(3), flush=True)


if __name__ == "__main__":
    main()
