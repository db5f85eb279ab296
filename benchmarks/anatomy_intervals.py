"""How often 90% intervals of the displacement hold the truth, on a real scan under known warps.

The warps are filtered noise, which our prior did not generate. An atlas is fitted to some of the
warped scans, and the others are registered to it.
"""

import argparse
from pathlib import Path

import numpy as np
from anatomy import load
from scipy import ndimage, stats

from grenander.workflow import fit_atlas, register_scans

FITTED, REGISTERED = 12, 8
NOISE = 0.1  # of the scan's standard deviation
WARPS = ((8.0, 1.0), (3.0, 0.3))  # the filter's width and the standard deviation, in voxels


def draw_warp(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    axes = tuple(range(1, len(shape) + 1))
    fields = [
        ndimage.gaussian_filter(
            rng.normal(size=(len(shape), *shape)), width, mode="wrap", axes=axes
        )
        for width, _ in WARPS
    ]
    return sum(sd * field / field.std() for field, (_, sd) in zip(fields, WARPS, strict=True))


def warped(rng: np.random.Generator, scan: np.ndarray, displacement: np.ndarray) -> np.ndarray:
    """The image that z + displacement(z) takes back to the scan."""
    sites = sources = np.indices(scan.shape)
    for _ in range(15):
        moves = [
            ndimage.map_coordinates(part, sources, order=1, mode="nearest") for part in displacement
        ]
        sources = sites - np.array(moves)
    return rng.normal(ndimage.map_coordinates(scan, sources, mode="nearest"), NOISE * scan.std())


def coverage(scan: np.ndarray, is_scored: np.ndarray, seed: int) -> str:
    rng = np.random.default_rng(seed)
    truths = np.array([draw_warp(rng, scan.shape) for _ in range(FITTED + REGISTERED)])
    truths[:FITTED] -= truths[:FITTED].mean(axis=0)  # so that the template has the scan's shape
    images = np.array([warped(rng, scan, truth) for truth in truths])
    found = register_scans(fit_atlas(images[:FITTED], seed=0), images[FITTED:], seed=0)
    maps, sds = (
        np.array([result[name] for result in found]) for name in ("displacement", "displacement_sd")
    )
    errors, sds = (maps - truths[FITTED:])[..., is_scored], sds[..., is_scored]
    held = np.mean(np.abs(errors) < stats.norm.ppf(0.95) * sds)
    return (
        f"{held:.0%} held; error {errors.std():.2f}, stated {np.sqrt(np.mean(sds**2)):.2f} voxels"
    )


def main() -> None:
    names = ["corpus_callosum", "hippocampus", "mouse"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--names", nargs="+", choices=names, default=names)
    parser.add_argument("--scan", type=int, default=-1)
    options = parser.parse_args()
    for name in options.names:
        images, labels = load(options.data, name)
        scan = images[options.scan]
        is_scored = labels[options.scan] > 0 if name == "mouse" else np.isfinite(scan)
        is_scored = ndimage.binary_erosion(is_scored, iterations=2)
        print(f"{name}: {coverage(scan, is_scored, seed=0)}", flush=True)


if __name__ == "__main__":
    main()
