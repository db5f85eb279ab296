"""What a field's noise says of the instrument: its resolution, and where it measured nothing.

A filter that smears a jump over some pixels correlates the noise over as many. A gap that was
filled by linear interpolation has no noise at all.
"""

import numpy as np
from scipy import ndimage

from grenander.models.robust import robust_sd

_LONGEST_LAG = 16  # pixels
_LEAST_PAIRS = 100  # of neighbours: among fewer, chance would pass for a correlation
_SILL_POWER = 0.3  # a variogram that grows more slowly than this power of the lag has levelled
_SLACK = 1.1  # for the error of a variogram
# By the stride of the differences: a correlation between neighbours that no cutset field shows by
# itself. Over one pixel, a resampled field shows little but the ripple of its interpolation.
_LEAST_CORRELATIONS = {1: 0.55, 2: 0.75}
_STRAIGHT = 1e-3  # of the usual second difference
_LEAST_RUN = 7  # straight pixels in a line: more than resampling puts between two readings
_ROUNDING = 1e-6  # of the values: a usual second difference below it is no noise


def _variogram(field: np.ndarray, stride: int, lags: np.ndarray) -> np.ndarray:
    """Along the rows, of the second differences across them: noise, and little else."""
    bends = field[2 * stride :] - 2 * field[stride:-stride] + field[: -2 * stride]
    bends = np.where(np.abs(bends) <= 4 * robust_sd(bends), bends, np.nan)  # no jump or outlier
    squares = [(bends[:, lag:] - bends[:, :-lag]) ** 2 for lag in lags]
    squares = [square[np.isfinite(square)] for square in squares]
    means = np.array([square.mean() if square.size else 0.0 for square in squares])
    is_known = squares[0].size >= _LEAST_PAIRS and means[0] > 0
    return means / means[0] if is_known else np.ones(len(lags))


def _correlation_length(fields: np.ndarray, stride: int) -> float:
    lags = np.arange(1, np.clip(min(fields.shape[1:]) // 3, 2, 2 * _LONGEST_LAG) + 1)
    views = [view for field in fields for view in (field, field.T)]
    variogram = np.median([_variogram(view, stride, lags) for view in views], axis=0)
    growth = variogram / lags**_SILL_POWER
    # A sill lasts to twice its lag. A chance dip in a smooth field's variogram does not.
    lasts = growth.take(2 * lags[:-1] - 1, mode="clip") < growth[:-1] * _SLACK
    (levelled,) = np.nonzero(((np.diff(growth) < 0) & lasts)[: _LONGEST_LAG - 1])
    if not len(levelled):  # the differences are those of a smooth field
        return 1.0
    correlations = 1 - variogram[: levelled[0] + 1] / variogram[levelled[0]]
    if correlations[0] < _LEAST_CORRELATIONS[stride]:
        return 1.0
    return float(1 + 2 * correlations.sum())


def noise_correlation_length(fields: np.ndarray) -> float:
    """In pixels, for (component, y, x): the sum of the noise's correlations along a line.

    That is w for a mean over w pixels, and 1 for white noise or where no noise shows.
    """
    return max(_correlation_length(fields, stride) for stride in _LEAST_CORRELATIONS)


def _straight_runs(field: np.ndarray) -> np.ndarray:
    """Down the columns. Level runs do not count, as rounding to whole numbers makes them too."""
    bends = np.diff(field, 2, axis=0)
    usual = np.ma.median(np.ma.masked_invalid(np.abs(bends)))
    if not usual > _ROUNDING * robust_sd(field):
        return np.zeros(field.shape, bool)
    straight = (np.abs(bends) < _STRAIGHT * usual) & (field[2:] != field[:-2])
    return np.pad(ndimage.binary_opening(straight, np.ones((_LEAST_RUN, 1))), ((1, 1), (0, 0)))


def filled_in(fields: np.ndarray, reach: float) -> np.ndarray:
    """(y, x) pixels where all of (component, y, x) run exactly straight, amid noise.

    Those within `reach` pixels count too: the instrument saw the gap in them.
    Were they all taken for data, the rim of the gap would pass for a tear.
    """
    runs = np.all([_straight_runs(field) | _straight_runs(field.T).T for field in fields], axis=0)
    patches = ndimage.binary_opening(runs, np.ones((2, 2)))  # one line is a symmetry, not a gap
    return ndimage.maximum_filter(patches, 2 * round(reach) + 1) & np.isfinite(fields).any(axis=0)


def filling_errors(fields: np.ndarray, filled: np.ndarray) -> np.ndarray:
    """A pixel that was `filled_in` is as uncertain as the values of its patch are varied."""
    patches, count = ndimage.label(filled)
    errors = np.zeros(fields.shape)
    for patch, box in zip(range(1, count + 1), ndimage.find_objects(patches), strict=True):
        inside = patches[box] == patch
        for field, own in zip(fields, errors, strict=True):
            own[box][inside] = robust_sd(field[box][inside] - np.nanmedian(field[box][inside]))
    return errors
