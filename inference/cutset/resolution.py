"""The resolution at which a field is compared: as given, or in blocks as wide as its jumps.

A measured jump is often a ramp several pixels wide. The sharp model then prefers whichever curve
spares it the ramp, not the true one. Averaged over blocks as wide as the ramp, the jump is sharp
again but for the blocks beside it, and those get noise of their own (`FieldParameters.smear`).
"""

from collections.abc import Sequence

import numpy as np
from scipy import signal, stats

from grenander.inference import modes
from grenander.inference.cutset.hypothesis import Hypothesis
from grenander.inference.cutset.loo import uncut_conditionals

_FALSE_ALARM = 1e-4
_MIN_BLOCKS_A_SIDE = 16


def outliers(residuals: np.ndarray) -> np.ndarray:
    """True where a residual is too large for Gaussian ones, among this many.

    The scale is the median's: a misfitted jump inflates the fitted one enough to hide itself.
    """
    scale = np.median(np.abs(residuals), axis=(-2, -1), keepdims=True) / stats.norm.isf(0.25)
    return np.abs(residuals) > scale * stats.norm.isf(_FALSE_ALARM / (2 * residuals.size))


def sharp_model_fits(no_cut: Hypothesis, rivals: Sequence[Hypothesis]) -> bool:
    """Whether the most promising hypothesis, at its mode, leaves no outlier."""
    mode = modes.find_modes(no_cut.posterior(), no_cut.starts())[0]
    best = min(
        [no_cut, *rivals], key=lambda one: float(modes.potential(one.posterior(), mode.position))
    )
    mode = modes.find_modes(best.posterior(), [mode.position])[0]
    weighted, diagonal = uncut_conditionals(best.cutset, best.parameters(mode.position), best.field)
    return not outliers(np.asarray(weighted) / np.sqrt(diagonal)).any()


def jump_width(field: np.ndarray) -> float:
    """The width in pixels of the field's steepest steps, at half their slope. Sharp is 1."""
    heights, widths = [], []
    for lines in (field, field.T):
        slopes = np.diff(lines, axis=1)
        slopes = np.abs(slopes - np.median(slopes))
        # Zeros part the lines, so that one search serves them all.
        _, peaks = signal.find_peaks(np.pad(slopes, ((0, 0), (1, 1))).ravel(), width=0)
        heights.append(peaks["prominences"])
        widths.append(peaks["widths"])
    steepest = np.argsort(np.concatenate(heights))[-max(min(field.shape) // 4, 1) :]
    return float(np.median(np.concatenate(widths)[steepest]))


def block_size(fields: Sequence[np.ndarray]) -> int:
    widest = round(max(jump_width(field) for field in fields))
    return max(1, min(widest, min(fields[0].shape) // _MIN_BLOCKS_A_SIDE))
