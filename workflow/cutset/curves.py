"""Curves as they bear on a field, and as a result's tree holds them."""

from collections.abc import Sequence

import numpy as np
import shapely
import xarray as xr

from grenander.models.curves import cut_numbers
from grenander.models.errors import InputError
from grenander.workflow.cutset.frame import Frame
from grenander.workflow.io.fields import is_grid
from grenander.workflow.io.polylines import CurvesLike, as_curves

MAX_VERTICES = 10**6
MAX_CROSSINGS = 200  # of the field, in length: California's mapped faults come to under 20


def curves_on(field: xr.DataArray, source: CurvesLike, subject: str) -> list[np.ndarray]:
    """In the field's coordinates, and checked against it."""
    if curves := as_curves(source, field):
        _require_reach(field, curves, subject)
    return curves


def _require_reach(field: xr.DataArray, curves: Sequence[np.ndarray], subject: str) -> None:
    """Curves that all miss the field are in other coordinates, or in the wrong file."""
    low, high = (
        np.array([limit(field[axis].values) for axis in "xy"]) for limit in (np.min, np.max)
    )
    if (count := sum(map(len, curves))) > MAX_VERTICES:
        raise InputError(f"{subject} has {count:,} vertices; the limit is {MAX_VERTICES:,}.")
    in_a_square = [shapely.LineString((curve - low) / (high - low)) for curve in curves]
    crossings = shapely.length(shapely.clip_by_rect(in_a_square, -0.01, -0.01, 1.01, 1.01)).sum()
    if crossings > MAX_CROSSINGS:
        raise InputError(
            f"{subject} is {crossings:,.0f} times as long as the field is wide; the limit is"
            f" {MAX_CROSSINGS}. Are its points in order?"
        )
    frame = Frame.of(field) if is_grid(field) else Frame(low, (high - low) / 255, (256, 256))
    if not any(len(cut_numbers(frame.shape, [frame.to_lattice(one)])) for one in curves):
        extent = f"x from {low[0]:g} to {high[0]:g}, y from {low[1]:g} to {high[1]:g}"
        raise InputError(f"{subject} misses the field ({extent}), or parts no two of its pixels.")


def curves_group(curves: Sequence[np.ndarray]) -> xr.Dataset:
    which = np.repeat(np.arange(len(curves)), [len(curve) for curve in curves]).astype(int)
    points = np.concatenate([np.zeros((0, 2)), *curves])
    return xr.Dataset(
        {"points": (("point", "axis"), points), "curve": ("point", which)}, {"axis": ["x", "y"]}
    )


def curves_in(group: xr.Dataset) -> list[np.ndarray]:
    which = group["curve"].values
    return [group["points"].values[which == index] for index in np.unique(which)]
