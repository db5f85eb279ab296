"""Medians and spreads that ignore gaps and outliers."""

from statistics import NormalDist

import numpy as np

_MEDIAN_SD = NormalDist().inv_cdf(0.75)


def robust_sd(values: np.ndarray) -> float:
    """About zero, from the median size; from the mean size if most are zero. Ignores NaN."""
    sizes = np.abs(values[np.isfinite(values)])
    return float(np.median(sizes) / _MEDIAN_SD or sizes.mean()) if sizes.size else 0.0


def windows_of(values: np.ndarray, reach: int) -> np.ndarray:
    wide = np.pad(values, reach, constant_values=np.nan)
    return np.lib.stride_tricks.sliding_window_view(wide, (2 * reach + 1,) * 2)


def median(values: np.ndarray, least: int = 1) -> np.ndarray:
    """Along the last axis, if it has `least` numbers. Many times faster than `nanmedian`."""
    counts = np.isfinite(values).sum(axis=-1, keepdims=True)
    middle = np.take_along_axis(np.sort(values), (counts - [1, 0]) // 2, -1).mean(axis=-1)
    return np.where(counts[..., 0] >= least, middle, np.nan)


def local_median(values: np.ndarray, reach: int) -> np.ndarray:
    """Ignores NaN."""
    return median(windows_of(values, reach).reshape(*values.shape, -1))


def local_sd(residuals: np.ndarray) -> np.ndarray:
    """A field may be rough over a whole region; that is no outlier."""
    return np.nan_to_num(local_median(np.abs(residuals), 6)) / _MEDIAN_SD


def level_of(values: np.ndarray) -> np.ndarray:
    """The mean and the spread, without the few wildest values."""
    known = values[np.isfinite(values)]
    tame = known.clip(*np.quantile(known, [0.002, 0.998]))
    return np.array([tame.mean(dtype=float), tame.std(dtype=float) or known.std(dtype=float)])
