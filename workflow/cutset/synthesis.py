"""Simulated cutset fields, as labelled arrays and files."""

from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from grenander.models.curves import MAX_SIDE
from grenander.models.errors import InputError, require_count, require_seed
from grenander.workflow.cutset.curves import curves_on
from grenander.workflow.cutset.frame import MAX_PIXELS
from grenander.workflow.io.netcdf import write_netcdf
from grenander.workflow.io.output import (
    check_writable,
    interrupts_deferred,
    write_array,
    written_together,
)
from grenander.workflow.io.paths import PathLike, files_named
from grenander.workflow.io.polylines import CurvesLike


def simulate_field(
    shape: tuple[int, int],
    curves: CurvesLike = (),
    *,
    out: PathLike | None = None,
    picture: PathLike | None = None,
    overwrite: bool = False,
    seed: int | None = None,
    **parameters: Any,
) -> xr.DataArray:
    """A draw of a field that these curves cut; x is the column and y the row.

    Args:
        out: a .npy or .nc file for the field.
        picture: a .png, .pdf or .svg file for the field and its cut segments.
        parameters: those of `grenander.models.cutset.simulate`.
    """
    wanted = {out: (".npy", ".nc"), picture: (".png", ".pdf", ".svg")}
    for path, suffixes in wanted.items():
        if path is not None and Path(path).suffix not in suffixes:
            raise InputError(f"{path} must end in {' or '.join(suffixes)}.")
    for side in shape:
        require_count("A side of the field", side, 1, MAX_SIDE)
    require_count("The number of pixels", shape[0] * shape[1], 1, MAX_PIXELS)
    (height, width), seed = shape, require_seed(seed)
    coords = {"y": np.arange(height), "x": np.arange(width)}
    field = xr.DataArray(np.zeros((height, width)), coords, name="field", attrs={"seed": seed})
    lines = curves_on(field, curves, "The curve")
    paths = [Path(one) for one in wanted if one is not None]
    check_writable(paths, overwrite=overwrite, inputs=files_named(curves))
    from grenander.models.cutset import simulate

    field[:] = simulate((height, width), lines, seed=seed, **parameters)
    with written_together(paths, overwrite=overwrite) as files, interrupts_deferred():
        if out is not None and files[0].suffix == ".npy":
            write_array(files[0], field.values)
        elif out is not None:
            write_netcdf(files[0], field)
        if picture is not None:
            from matplotlib.figure import Figure

            from grenander.workflow.cutset.plots import plot_cut_segments, show_field

            figure = Figure(figsize=(11, 4.6), layout="constrained")
            left, right = figure.subplots(1, 2)
            show_field(left, field, "field")
            plot_cut_segments(field.shape, lines, right)
            figure.savefig(files[-1], dpi=110)
    return field
