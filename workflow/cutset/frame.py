"""The lattice on which a field is modelled, and the way between it and the user's coordinates."""

import math
from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy import spatial

from grenander.models.errors import InputError, require_count
from grenander.models.robust import robust_sd
from grenander.workflow.io.fields import is_grid
from grenander.workflow.io.grids import MIN_SIDE

MAX_PIXELS, MAX_POINTS = 2048**2, 15_000_000  # gathering each in its cell takes 500 bytes
_NEARLY = 1.25  # sides that differ by less make a square


class Frame(NamedTuple):
    origin: np.ndarray  # x and y of the first site
    step: np.ndarray  # signed, along x and y
    shape: tuple[int, ...]

    @classmethod
    def of(cls, grid: xr.DataArray | xr.Dataset) -> Frame:
        origin = np.array([grid[axis].values[0] for axis in "xy"])
        step = [np.diff(grid[axis].values[[0, -1]])[0] / (grid.sizes[axis] - 1) for axis in "xy"]
        return cls(origin, np.array(step), (grid.sizes["y"], grid.sizes["x"]))

    def to_lattice(self, points: np.ndarray) -> np.ndarray:
        """As columns and rows."""
        indices = (points - self.origin) / self.step
        # A file's rounding must not move a point off the border, or to the other side of a site.
        return np.where(np.abs(indices - indices.round()) < 2e-3, indices.round(), indices)

    def from_lattice(self, indices: np.ndarray) -> np.ndarray:
        return self.origin + indices * self.step

    def coords(self, like: xr.DataArray) -> dict[str, tuple]:
        return {
            axis: (axis, start + step * np.arange(count), like[axis].attrs)
            for axis, start, step, count in zip(
                "xy", self.origin, self.step, self.shape[::-1], strict=True
            )
        }


def _is_even(values: np.ndarray) -> bool:
    """To within a tenth of a step, as coordinates that were rounded are."""
    even = np.linspace(values[0], values[-1], len(values))
    return bool(np.abs(values - even).max() <= 0.1 * abs(even[1] - even[0]))


def _in_blocks(grid: xr.DataArray, side: int) -> xr.DataArray:
    blocks = grid.drop_vars("error", errors="ignore").coarsen(x=side, y=side, boundary="trim")
    means = blocks.mean(keep_attrs=True)
    if "error" in grid.coords:
        variances = (grid["error"] ** 2).where(grid.notnull()).drop_vars("error")
        totals = variances.coarsen(x=side, y=side, boundary="trim").sum()
        means.coords["error"] = (np.sqrt(totals) / blocks.count().clip(1)).variable
    note = (
        f"The grid is large, so its pixels were first averaged in whole blocks of {side}×{side}."
        " Those are the pixels of the result. Crop it for finer ones."
    )
    return means.assign_attrs(notes=f"{grid.attrs.get('notes', '')}\n{note}".strip())


def as_modelled(field: xr.DataArray) -> xr.DataArray:
    """An even grid of a size that memory holds, or else points, each at its own coordinates."""
    if not is_grid(field):
        require_count("The number of points", field.sizes["point"], 1, MAX_POINTS)
        return field
    if (side := math.ceil(math.sqrt(field[0].size / MAX_PIXELS))) > 1:
        field = _in_blocks(field, side)
    if all(_is_even(field[axis].values) for axis in "xy"):
        return field
    points = field.stack(point=("y", "x"), create_index=False)
    if "error" not in points.coords:
        points = points.assign_coords(error=(points.dims, np.zeros(points.shape)))
    return points.dropna("point", how="all")


def _ground_scale(field: xr.DataArray) -> np.ndarray:
    """The lengths of a unit of x and of y. Degrees of longitude shrink away from the equator."""
    middle = (field["y"].min() + field["y"].max()).item() / 2
    return np.array([np.cos(np.radians(middle)) if field.attrs.get("geographic") else 1, 1])


def cell_side(field: xr.DataArray, frame: Frame) -> float:
    """The longer one, in the unit of y."""
    return float(np.max(np.abs(frame.step) * _ground_scale(field)))


def pixel_sides(field: xr.DataArray) -> np.ndarray:
    """Along x and y, the longer being 1. Equal, unless the field too shows them to be unequal."""
    sides = np.abs(Frame.of(field).step) * _ground_scale(field)
    claimed = np.log(sides[0] / sides[1])
    if abs(claimed) < np.log(_NEARLY):
        return np.ones(2)
    # Over two pixels, so that noise counts for less.
    bends = [
        [robust_sd(np.diff(one[::2, ::2], 2, axis)) + 1e-300 for one in field.values]
        for axis in (1, 0)
    ]
    return sides / sides.max() if np.log(np.divide(*bends)).mean() / claimed > 0.3 else np.ones(2)


def _grid_frame(field: xr.DataArray, block: int, most: int) -> Frame:
    native, sides = Frame.of(field), pixel_sides(field)
    counts = np.array(native.shape[::-1])
    while True:
        pixels = block / sides
        pixels = np.where(
            np.abs(np.log(pixels.round() / pixels)) < np.log(_NEARLY), pixels.round(), pixels
        )
        if (cells := np.ceil(counts / pixels - 1e-9).astype(int)).prod() <= most:
            break
        block += 1
    # The overhang is shared between the two ends. An odd pixel goes by the data, not by the file's
    # direction, so that a flipped field is cut into the same cells.
    weights = np.abs(field - field.median(["y", "x"])).sum("component")
    leans = [
        np.sum(weights.sum(other).values * np.linspace(-1, 1, count))
        for other, count in zip("yx", counts, strict=True)
    ]
    before = np.round((cells * pixels - counts) / 2 + 0.01 * np.copysign(1, leans))
    return Frame(
        native.from_lattice((pixels - 1) / 2 - before),
        native.step * pixels,
        tuple(cells[::-1].tolist()),
    )


def _point_frame(field: xr.DataArray, block: int, most: int, finer: float) -> Frame:
    points, scale = np.stack([field["x"], field["y"]], axis=1), _ground_scale(field)
    places, extent = np.unique(points * scale, axis=0), np.ptp(points, axis=0)
    gap = np.median(spatial.KDTree(places).query(places[:: len(places) // 5000 + 1], 2)[0][:, 1])
    side = block * gap / finer
    while (cells := np.round(extent * scale / side).astype(int) + 1).prod() > most:
        side *= 1.01
    if cells.min() < MIN_SIDE:
        cells = np.ceil(extent * scale / (extent * scale).min() * (MIN_SIDE - 1)).astype(int) + 1
    if cells.prod() > most:
        raise InputError("The points lie along a line; a field needs an area.")
    return Frame(points.min(axis=0), extent / (cells - 1), tuple(cells[::-1].tolist()))


def working_frame(field: xr.DataArray, block: int, most: int, finer: float = 1) -> Frame:
    """Up to `most` square cells, of `block` pixels a side or `block` / `finer` point spacings."""
    frame = (
        _grid_frame(field, block, most)
        if is_grid(field)
        else _point_frame(field, block, most, finer)
    )
    if min(frame.shape) < MIN_SIDE // 2:
        raise InputError(
            f"In square cells the field is too narrow: {frame.shape[1]} by {frame.shape[0]}."
        )
    return frame
