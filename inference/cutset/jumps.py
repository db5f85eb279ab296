"""Where a field is steep or rough and how wide its jumps are, from the data alone."""

import numpy as np
from scipy import ndimage, signal

from grenander.models.robust import local_median, local_sd, robust_sd

_LONGEST_STRIDE = 3  # sites, over a gap
_REACH = 7  # of the median slope: well beyond a ramp's width
_UNUSUAL = 3.5  # standard deviations
_WINDOW = (1.0, 2.0, 3.0, 3.0, 3.0, 2.0, 1.0)
_ROUGHER = 2.0  # times the usual bend, which a stationary field does not reach by chance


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
        at_ends[0, *ends[0]] = at_ends[1, *ends[1]] = steps
        usual = (local_sd(at_ends[0])[ends[0]] + local_sd(at_ends[1])[ends[1]]) / 2
        excess = np.sqrt((steps**2 - (_UNUSUAL * usual.clip(robust_sd(steps))) ** 2).clip(0))
        for end in ends:
            steep[end] = np.maximum(steep[end], excess)
    return slopes, steepness


def relative_roughness(field: np.ndarray, slopes: np.ndarray) -> np.ndarray:
    """One, but where a field bends far more than is usual for it, as at the tip of a crack.

    Its steep sites should be missing. A slope at the border counts as a bend, because a free field
    mirrors itself there.
    """
    wide = np.pad(field, 1, constant_values=np.nan)
    rows, columns = wide[1:-1], wide[:, 1:-1]
    squares = np.array([np.diff(rows, 2, 1), np.diff(columns, 2, 0)]) ** 2
    totals, counts = (
        ndimage.correlate(one.sum(axis=0), np.outer(_WINDOW, _WINDOW), mode="constant")
        for one in (np.nan_to_num(squares), 1.0 * np.isfinite(squares))
    )
    if not (known := (counts > 20) & (totals > 0)).any():
        return np.ones(field.shape)
    bends = np.sqrt(totals / np.maximum(counts, 20)) * known
    usual = np.median(bends[known])
    along_x, along_y = np.abs(slopes)
    along_x[:, 1:-1] = along_y[1:-1] = 0
    bends = np.max([bends, along_x, along_y], axis=0)
    return np.clip(bends / (_ROUGHER * usual), 1, 1e3)
