"""Readings, on a grid or scattered, gathered at the sites of a lattice."""

from collections.abc import Sequence

import numpy as np
import shapely
import xarray as xr
from scipy import ndimage

from grenander.inference.cutset import jumps, outliers
from grenander.inference.cutset.surveyed import SurveyComponent
from grenander.models.curves import NUDGE, along, as_xy, cut_numbers
from grenander.models.cutset import Lattice
from grenander.models.cutset.survey import Survey, survey_priors
from grenander.models.errors import InputError
from grenander.models.robust import robust_sd
from grenander.workflow.cutset.field import is_grid
from grenander.workflow.cutset.frame import Frame

_CORNERS = np.array([(0, 0), (1, 0), (0, 1), (1, 1)])
_LEAST_SITES = 20
_FLOOR = 1e-3  # of the roughness: noise that keeps exact data within double precision


def surroundings(
    shape: tuple[int, ...], points: np.ndarray, curves: Sequence[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """For points on the lattice: the numbers of four sites, and bilinear weights for them.

    A site on the far side of a curve gets no weight, unless all four are.
    """
    last = np.array(shape[::-1]) - 1
    corners = np.floor(points).clip(0, last - 1).astype(int)[:, None] + _CORNERS
    weights = (1 - np.abs(points.clip(0, last)[:, None] - corners)).prod(axis=2) + 1e-9
    if curves:
        segments = np.concatenate([np.stack([one[:-1], one[1:]], axis=1) for one in curves])
        tree = shapely.STRtree(shapely.linestrings(segments + NUDGE))
        near = np.unique(tree.query(shapely.points(points), "dwithin", 1.5)[0])
        sights = np.stack(np.broadcast_arrays(points[near, None], corners[near]), axis=2)
        hidden = np.unique(
            tree.query(shapely.linestrings(sights.reshape(-1, 2, 2)), "intersects")[0]
        )
        weights[near[hidden // 4], hidden % 4] *= 1e-20
    return corners @ [1, shape[1]], weights / weights.sum(axis=1, keepdims=True)


def interpolated(
    fields: np.ndarray, points: np.ndarray, curves: Sequence[np.ndarray]
) -> np.ndarray:
    """(set, point) from (set, y, x), never across the curves."""
    sites, weights = surroundings(fields.shape[1:], points, curves)
    return np.stack([np.einsum("pc,pc->p", one.ravel()[sites], weights) for one in fields])


def jumps_across(
    fields: np.ndarray,
    points: np.ndarray,
    distances: np.ndarray,
    curves: Sequence[np.ndarray],
    reach: float,
) -> tuple[np.ndarray, np.ndarray]:
    """(set, distance) steps to the left of a polyline x + i y, and its direction there.

    Each side is carried on to the line from `reach` and twice `reach` away.
    """
    ahead = np.exp(1j * np.angle(along(points, distances + 1) - along(points, distances - 1)))
    probes = along(points, distances) + np.outer([1, -1, 2, -2], reach * 1j * ahead)
    values = interpolated(fields, as_xy(probes.ravel()), curves).reshape(len(fields), 4, -1)
    return np.array([2, -2, -1, 1]) @ values, ahead


def _typical(sites: np.ndarray, values: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """False for a reading far from the median of its site's, if it has three or more."""
    order, counts = np.lexsort((values, sites)), np.bincount(sites)
    first, many = (counts.cumsum() - counts)[sites], counts[sites] > 2
    below, above = (values[order[first + (counts[sites] - odd) // 2]] for odd in (1, 0))
    gaps = values - values.clip(below, above)
    return ~many | (np.abs(gaps) <= 5 * np.hypot(robust_sd(gaps[many & (gaps != 0)]), errors))


def _roughness(cells: np.ndarray) -> float:
    """Like `roughness`, but of what the nearest data leave unexplained, and deaf to outliers."""
    for reach in (1, 2, 4, 8):
        seen = np.isfinite(cells) * 1.0
        totals, counts = (
            ndimage.uniform_filter(one, 2 * reach + 1, mode="constant") * (2 * reach + 1) ** 2 - one
            for one in (np.nan_to_num(cells), seen)
        )
        misses = (cells - totals / np.maximum(counts, 0.5))[(counts > 1.5) & (seen > 0)]
        if len(misses) > seen.sum() / 2:
            break
    # Far from its tear, a computed field may be flat to the last digit.
    return max(robust_sd(misses) / reach, 1e-4 * float(np.nanstd(cells)))


def gathered(
    readings: xr.DataArray, frame: Frame, boundary: str, curves: Sequence[np.ndarray] = ()
) -> tuple[SurveyComponent, np.ndarray]:
    """One component on the lattice, less a plane; and that plane's values at the sites.

    A reading goes to the nearest site on its own side of the `curves`, given on the lattice.
    """
    x, y, errors = (
        one.broadcast_like(readings).transpose(*readings.dims).values.ravel()
        for one in (readings["x"], readings["y"], readings.coords.get("error", xr.DataArray(0.0)))
    )
    seen, size = np.isfinite(readings.values.ravel()), frame.shape[0] * frame.shape[1]
    values, errors, points = (
        readings.values.ravel()[seen],
        errors[seen],
        frame.to_lattice(np.c_[x, y][seen]),
    )
    corners, weights = surroundings(frame.shape, points, curves)
    sites = np.take_along_axis(corners, weights.argmax(axis=1)[:, None], 1)[:, 0]
    if len(np.unique(sites)) < _LEAST_SITES:
        raise InputError(
            f"{readings['component'].item()} has data in fewer than {_LEAST_SITES} places."
        )

    def terms(places: np.ndarray) -> np.ndarray:
        return np.c_[np.ones(len(places)), (2 * places + 1 - frame.shape[::-1]) / max(frame.shape)]

    # Taking a plane off changes nothing that the model's own plane does not put back.
    bulk = np.abs(values - np.median(values)) <= 20 * robust_sd(values - np.median(values))
    plane = np.linalg.lstsq(terms(points[bulk]), values[bulk])[0] * (boundary == "free")
    values = values - terms(points) @ plane
    shares = _typical(sites, values, errors) / (
        errors**2 + np.median(errors**2) + (not errors.any()) + 1e-300
    )
    shares /= np.bincount(sites, shares)[sites]

    def summed(each: np.ndarray) -> np.ndarray:
        return np.bincount(sites, shares * each, size).reshape(frame.shape)

    share = summed(shares)
    cells, cut = np.where(share > 0, summed(values), np.nan), np.zeros((*frame.shape, 2), int)
    cut.flat[cut_numbers(frame.shape, curves)] = 1
    wild = outliers.by_median(cells)
    slopes, steepness = jumps.slopes_and_steepness(np.where(wild, np.nan, cells), cut)
    calm = np.where((wild != 0) | (steepness > 0), np.nan, cells)
    # Readings off their site's centre are carried to it along the slope.
    offsets = np.array([summed(axis) for axis in points.T]) - np.indices(frame.shape)[::-1]
    cells -= (slopes * offsets).sum(axis=0)
    scale, spread = _roughness(cells), values[bulk].std()
    if not scale > 1e-9 * np.abs(plane).max():
        raise InputError(f"{readings['component'].item()} is a plane, with nothing to explain.")
    centres = terms(np.indices(frame.shape)[::-1].reshape(2, -1).T).T.reshape(3, *frame.shape)
    trend = centres * 3 * max(spread, scale) * (boundary == "free")
    plan = Survey(
        share,
        summed(shares * errors**2) + (_FLOOR * scale) ** 2,
        trend,
        steepness,
        jumps.relative_roughness(calm, slopes * (boundary == "free")),
    )
    # Cells of several readings hide a blur, and scattered points do not show one.
    blurred = is_grid(readings) and share[share > 0].min() == 1
    priors = survey_priors(scale, size, blurred=blurred, leaky=bool(cut.any()))
    component = SurveyComponent(
        Lattice(frame.shape, boundary), plan, np.nan_to_num(cells), scale, priors
    )
    return component.with_outliers(wild), np.tensordot(plane, centres, 1)
