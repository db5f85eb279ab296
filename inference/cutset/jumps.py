"""How wide a field's jumps are, without reference to any curve."""

import numpy as np
from scipy import signal

from grenander.inference.cutset.outliers import robust_sd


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
