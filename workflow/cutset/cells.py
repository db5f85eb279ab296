"""Readings, on a grid or scattered, gathered at the sites of a lattice."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy import ndimage

from grenander.models.curves import cut_numbers
from grenander.models.cutset import Survey
from grenander.models.errors import InputError
from grenander.models.robust import local_median, robust_sd
from grenander.workflow.cutset.frame import Frame
from grenander.workflow.cutset.sides import surroundings

_LEAST_SITES = 20
_FLOOR = 1e-3  # of the roughness: noise that keeps exact data within double precision
_ROUNDING = 1e-7  # of the values, in single precision
_LONGEST_STRIDE = 3  # sites, over a gap
_REACH = 7  # of a median of slopes: well beyond a smeared jump's width
_UNUSUAL = 3.0  # times the scatter that cells nearby have


class Cells(NamedTuple):
    """One component on the lattice."""

    field: np.ndarray  # less the plane, and zero where there are no data
    plane: np.ndarray
    survey: Survey
    scale: float  # of its second differences


def _plane_terms(shape: tuple[int, ...], places: np.ndarray) -> np.ndarray:
    return np.c_[np.ones(len(places)), (2 * places + 1 - shape[::-1]) / max(shape)]


def plane_terms(shape: tuple[int, ...]) -> np.ndarray:
    """(term, y, x): a level and two slopes, each of a size up to one."""
    return _plane_terms(shape, np.indices(shape)[::-1].reshape(2, -1).T).T.reshape(3, *shape)


def _middle_two(sites: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each reading, the two whose mean is the median of its site's."""
    order, counts = np.lexsort((values, sites)), np.bincount(sites)
    first = (counts.cumsum() - counts)[sites]
    return np.stack([values[order[first + (counts[sites] - odd) // 2]] for odd in (1, 0)])


def _typical(sites: np.ndarray, values: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """False for a reading far from the median of its site's, if it has three or more."""
    gaps, many = values - values.clip(*_middle_two(sites, values)), np.bincount(sites)[sites] > 2
    return ~many | (np.abs(gaps) <= 5 * np.hypot(robust_sd(gaps[many & (gaps != 0)]), errors))


def _slopes(cells: np.ndarray, cut: np.ndarray) -> np.ndarray:
    """The usual ones along x and y, but not over a `cut` edge: (y, x, along x or y)."""
    slopes = np.zeros((2, *cells.shape))
    for lines, walls, slope in (
        (cells, cut[..., 0], slopes[0]),
        (cells.T, cut[..., 1].T, slopes[1].T),
    ):
        rows, columns = np.nonzero(np.isfinite(lines))
        strides, rooms = np.diff(columns), (walls.cumsum(axis=1) - walls)[rows, columns]
        joined = (np.diff(rows) == 0) & (np.diff(rooms) == 0) & (strides <= _LONGEST_STRIDE)
        (first,) = np.nonzero(joined)
        ends = [(rows[end], columns[end]) for end in (first, first + 1)]
        # A rise stands at both of its ends, so that a flipped field gives the same answer.
        rises = np.full((2, *lines.shape), np.nan)
        rises[0, *ends[0]] = rises[1, *ends[1]] = (lines[ends[1]] - lines[ends[0]]) / strides[first]
        slope[:] = np.nan_to_num(np.mean([local_median(end, _REACH) for end in rises], axis=0))
    return slopes


def _steepness(
    shape: tuple[int, ...], sites: np.ndarray, values: np.ndarray, scale: float
) -> np.ndarray:
    """How much more than usual each site's readings differ among themselves.

    A lone reading is taken to scatter by the field's `scale`.
    """
    deviations = np.abs(values - _middle_two(sites, values).mean(axis=0))
    scatter, shared = np.full(shape, np.nan), np.bincount(sites)[sites] > 1
    if not shared.any():
        return np.zeros(shape)
    scatter.flat[sites] = np.where(
        shared, 1.48 * _middle_two(sites, deviations).mean(axis=0), scale
    )
    usual = np.fmax(local_median(scatter, _REACH), np.nanmedian(scatter))
    return np.sqrt(np.nan_to_num(scatter**2 - (_UNUSUAL * usual) ** 2).clip(0))


def _roughness(cells: np.ndarray) -> tuple[float, np.ndarray]:
    """Like `roughness`, but of what the nearest data leave unexplained, and deaf to outliers.

    Also the patches that are exactly flat, as in a drawn step or a background of zeros.
    """
    for reach in (1, 2, 4, 8):
        seen = np.isfinite(cells) * 1.0
        totals, counts = (
            ndimage.uniform_filter(one, 2 * reach + 1, mode="constant") * (2 * reach + 1) ** 2 - one
            for one in (np.nan_to_num(cells), seen)
        )
        misses = np.where(counts > 1.5, cells - totals / np.maximum(counts, 0.5), np.nan)
        if np.isfinite(misses).sum() > seen.sum() / 2:
            break
    spread, patch = float(np.nanstd(cells)), np.ones((3, 3))
    flat = ndimage.binary_opening(np.abs(misses) < _ROUNDING * spread, patch)
    # Far from its tear, a computed field may be flat to nearly the last digit.
    scale = max(robust_sd(misses[~flat]) / reach, 1e-4 * spread)
    return scale, ndimage.binary_dilation(flat, patch)


def readings_on(readings: xr.DataArray, frame: Frame) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Those that are not missing: their points on the lattice, their values, and their errors."""
    x, y, errors = (
        coordinate.broadcast_like(readings).transpose(*readings.dims).values.ravel()
        for coordinate in (
            readings["x"],
            readings["y"],
            readings.coords.get("error", xr.DataArray(0.0)),
        )
    )
    seen = np.isfinite(readings.values.ravel())
    return frame.to_lattice(np.c_[x, y][seen]), readings.values.ravel()[seen], errors[seen]


def gather(
    readings: xr.DataArray, frame: Frame, boundary: str, curves: Sequence[np.ndarray] = ()
) -> Cells:
    """A reading goes to the nearest site on its own side of the `curves`, given on the lattice."""
    (points, values, errors), shape = readings_on(readings, frame), frame.shape
    corners, weights = surroundings(shape, points, curves)
    sites = np.take_along_axis(corners, weights.argmax(axis=1)[:, None], 1)[:, 0]
    name = readings["component"].item()
    if np.count_nonzero(np.bincount(sites)) < _LEAST_SITES:
        raise InputError(f"{name} has data in fewer than {_LEAST_SITES} places.")

    # Taking a plane off changes nothing that the model's own plane does not put back.
    bulk = np.abs(values - np.median(values)) <= 20 * robust_sd(values - np.median(values))
    terms, plane = _plane_terms(shape, points), np.zeros(3)
    if boundary == "free":
        plane = np.linalg.lstsq(terms[bulk], values[bulk])[0]
    values = values - terms @ plane

    variances = errors**2 + np.median(errors**2) + 1e-300 if errors.any() else np.ones(len(errors))
    shares = _typical(sites, values, errors) / variances
    shares /= np.bincount(sites, shares)[sites]

    def mean(quantity: np.ndarray) -> np.ndarray:
        return np.bincount(sites, shares * quantity, shape[0] * shape[1]).reshape(shape)

    share, cut = mean(shares), np.zeros((*shape, 2), int)
    cut.flat[cut_numbers(shape, curves)] = 1
    offsets = points - np.c_[sites % shape[1], sites // shape[1]]
    if offsets.any():  # readings off their site's centre are carried to it along the slope
        slopes = _slopes(np.where(share > 0, mean(values), np.nan), cut)
        values = values - (slopes.reshape(2, -1).T[sites] * offsets).sum(axis=1)
    field = mean(values)
    scale, flat = _roughness(np.where(share > 0, field, np.nan))
    if not scale > 1e-9 * np.abs(plane).max():
        raise InputError(f"{name} is a plane, with nothing to explain.")
    trend_sd = 3 * max(values[bulk].std(), scale) if boundary == "free" else 0.0
    survey = Survey(
        share,
        # Taken as exact, flat patches would drive the roughness to zero without end.
        mean(shares * errors**2) + (np.where(flat, 1, _FLOOR) * scale) ** 2,
        trend_sd * plane_terms(shape),
        _steepness(shape, sites, values, scale),
    )
    return Cells(field, np.tensordot(plane, plane_terms(shape), 1), survey, scale)
