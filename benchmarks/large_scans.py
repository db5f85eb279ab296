"""Time and peak memory of an atlas of many or large scans, enlarged from a stack in a .npz file."""

import argparse
import resource
import tempfile
import time
from pathlib import Path

import numpy as np
from scipy import ndimage

from grenander.workflow import fit_atlas


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stack", type=Path)
    parser.add_argument("count", type=int)
    parser.add_argument("shape", type=int, nargs="+")
    parser.add_argument("--iterations", type=int)
    options, rng = parser.parse_args(), np.random.default_rng(0)
    images = np.load(options.stack)["images"]
    with tempfile.TemporaryDirectory() as folder:
        path, shape = Path(folder) / "scans.npy", (options.count, *options.shape)
        stack = np.lib.format.open_memmap(path, "w+", np.float32, shape)
        for index, image in enumerate(np.resize(images, (options.count, *images.shape[1:]))):
            zoom = np.divide(options.shape, image.shape)
            stack[index] = rng.normal(ndimage.zoom(np.float32(image), zoom, order=1), 3)
        del stack
        start = time.perf_counter()
        print(fit_atlas(path, iterations=options.iterations, seed=0))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6  # Linux counts kilobytes
    print(f"{time.perf_counter() - start:.0f} s, {peak:.1f} GB")


if __name__ == "__main__":
    main()
