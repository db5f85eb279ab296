"""`read_field` on large files, beside pandas and rasterio alone."""

import tempfile
import timeit
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import rasterio

from grenander.workflow import read_field

POINTS, SIDE = 10**6, 5000
TABLES = {"commas": {}, "semicolons": {"sep": ";", "decimal": ","}, "spaces": {"sep": " "}}
RASTERS = {"plain": {}, "compressed, with gaps": {"compress": "deflate", "nodata": -9999}}


def with_rasterio(path: Path) -> np.ndarray:
    with rasterio.open(path) as raster:
        return raster.read(masked=raster.nodata is not None)


def compare(name: str, path: Path, peer: partial) -> None:
    ours, theirs = (
        min(timeit.repeat(job, number=1, repeat=5)) for job in (partial(read_field, path), peer)
    )
    print(f"{name}: {ours:.2f} s, against {theirs:.2f}: {ours / theirs:.1f} times")


def main() -> None:
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(0, 50, (POINTS, 4)), columns=["x", "y", "ux", "uy"]).round(6)
    values = rng.normal(size=(1, SIDE, SIDE)).astype(np.float32)
    place = "EPSG:32611", rasterio.Affine(30, 0, 450_000, 0, -30, 3_950_000)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "points.csv")
        for name, options in TABLES.items():
            table.to_csv(path, index=False, **options)
            compare(f"Points, {name}", path, partial(pd.read_csv, path, **options))
        path = Path(folder, "grid.tif")
        for name, options in RASTERS.items():
            values[:, :100] = options.get("nodata", 0)
            with rasterio.open(
                path, "w", "GTiff", SIDE, SIDE, 1, *place, "float32", **options
            ) as out:
                out.write(values)
            compare(f"GeoTIFF, {name}", path, partial(with_rasterio, path))


if __name__ == "__main__":
    main()
