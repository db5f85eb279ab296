"""Where a field is steep and how wide its jumps are, from the data alone."""

import numpy as np
from scipy import signal

from grenander.inference.cutset.outliers import local_median, robust_sd

_LONGEST_STRIDE = 3  # sites, over a gap
_REACH = 7  # of the median slope: well beyond a ramp's width
_UNUSUAL = 3.5  # standard deviations


def jump_width(field: np.ndarray) -> float:
    """The width in pixels of the field's steepest steps, at half their slope. Sharp is 1."""
    heights, widths = [], []
    for lines in (field, field.T):
        slopes = np.diff(lines, axis=1)
        if not np.isfinite(slopes).any():
            return 1.0
        slopes = np.abs(slopes - np.nanmedian(slopes))
        # Zeros part the lines, so that one search serves them all.
        _, peaks = signal.find_peaks(
            np.pad(np.nan_to_num(slopes), ((0, 0), (1, 1))).ravel(), width=0
        )
        heights.append(peaks["prominences"] / (robust_sd(slopes) or 1))
        widths.append(peaks["widths"])
    steepest = np.argsort(np.concatenate(heights))[-max(min(field.shape) // 4, 1) :]
    if not len(steepest) or np.median(np.concatenate(heights)[steepest]) < 5:
        return 1.0  # no steeper than any rough field's
    return float(np.median(np.concatenate(widths)[steepest]))


def slopes_and_steepness(field: np.ndarray, cut: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The field's usual slopes along x and y, and each site's largest step beyond those.

    Steps of ordinary size count as none, and so do those over a `cut` edge: (y, x, along x or y).
    """
    slopes, steepness = np.zeros((2, *field.shape)), np.zeros(field.shape)
    for lines, walls, slope, steep in (
        (field, cut[..., 0], slopes[0], steepness),
        (field.T, cut[..., 1].T, slopes[1].T, steepness.T),
    ):
        rows, columns = np.nonzero(np.isfinite(lines))
        strides, rooms = np.diff(columns), (walls.cumsum(axis=1) - walls)[rows, columns]
        (first,) = np.nonzero(
            (np.diff(rows) == 0) & (np.diff(rooms) == 0) & (strides <= _LONGEST_STRIDE)
        )
        ends = [(rows[one], columns[one]) for one in (first, first + 1)]
        rises = (lines[ends[1]] - lines[ends[0]]) / strides[first]
        # A rise stands at both of its ends, so that a flipped field gives the same answer.
        at_ends = np.full((2, *lines.shape), np.nan)
        at_ends[0, *ends[0]] = at_ends[1, *ends[1]] = rises
        slope[:] = np.nan_to_num(np.mean([local_median(one, _REACH) for one in at_ends], axis=0))
        steps = (rises - (slope[ends[0]] + slope[ends[1]]) / 2) * strides[first]
        excess = np.sqrt(np.maximum(steps**2 - (_UNUSUAL * robust_sd(steps)) ** 2, 0))
        for end in ends:
            steep[end] = np.maximum(steep[end], excess)
    return slopes, steepness
