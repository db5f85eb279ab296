"""Local maxima of a density in a few parameters, by differences: no gradient to compile."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

LogDensity = Callable[[np.ndarray], float]

_PRECISION, ROUGH = 0.02, 0.5  # nats


class Mode(NamedTuple):
    position: np.ndarray
    log_joint: float


def _derivatives(
    log_joint: LogDensity, position: np.ndarray, value: float
) -> tuple[np.ndarray, np.ndarray]:
    """The gradient, and the curvature as a positive definite matrix."""
    spacing, size = 2e-3, len(position)
    steps = spacing * np.eye(size)
    ahead, behind = (
        np.array([log_joint(position + sign * step) for step in steps]) for sign in (1, -1)
    )
    hessian = np.diag(ahead + behind - 2 * value)
    for i, j in zip(*np.tril_indices(size, -1), strict=True):
        both = log_joint(position + steps[i] + steps[j])
        hessian[i, j] = hessian[j, i] = both - ahead[i] - ahead[j] + value
    curvatures, directions = np.linalg.eigh(
        np.nan_to_num(-hessian / spacing**2, posinf=0, neginf=0)
    )
    curvature = directions * np.maximum(np.abs(curvatures), 0.1) @ directions.T
    return np.nan_to_num((ahead - behind) / (2 * spacing), posinf=0, neginf=0), curvature


def _climb(log_joint: LogDensity, start: np.ndarray, precision: float = _PRECISION) -> Mode:
    """Newton's method, with strides of at most 1.5 in any logarithm."""
    position, value = start, log_joint(start)
    for _ in range(60):
        gradient, curvature = _derivatives(log_joint, position, value)
        step = np.linalg.solve(curvature, gradient)
        if gradient @ step < 2 * precision:
            break
        step /= max(1, np.abs(step).max() / 1.5)
        for fraction in 0.4 ** np.arange(8):
            if (higher := log_joint(position + fraction * step)) > value:
                break
        else:
            break
        # Far from its mode a variance is no quadratic in its logarithm, and Newton falls short.
        for _ in range(3 * (fraction == 1 and higher > value + 20)):
            if (further := log_joint(position + (fraction + 1) * step)) <= higher:
                break
            fraction, higher = fraction + 1, further
        position, value = position + fraction * step, higher
    return Mode(position, value)


def find_modes(
    log_joint: LogDensity, starts: Sequence[np.ndarray], precision: float = _PRECISION
) -> list[Mode]:
    """The distinct maxima reached from `starts`, the highest first."""
    modes: list[Mode] = []
    climbed = (_climb(log_joint, start, precision) for start in starts)
    for found in sorted(climbed, key=lambda mode: -mode.log_joint):
        if all(np.abs(found.position - mode.position).max() > 0.2 for mode in modes):
            modes.append(found)
    return modes


def laplace_scale(log_joint: LogDensity, mode: Mode) -> np.ndarray:
    """The Cholesky factor of the covariance that the curvature at a mode implies."""
    return np.linalg.cholesky(np.linalg.inv(_derivatives(log_joint, *mode)[1]))


def plateaus(
    log_joint: LogDensity, mode: Mode, scale: np.ndarray
) -> Iterator[tuple[Mode, np.ndarray]]:
    """Points, with scales, where a parameter is too small to matter and the density still high.

    In the logarithm such a parameter has a long tail, which the curvature at the mode misses.
    """
    loose = (np.linalg.norm(scale, axis=1) > 0.08) & (len(scale) > 1)
    for index in np.flatnonzero(loose).tolist():
        low = mode.position[index] - 1.5

        def held(others: np.ndarray, index: int = index, low: float = low) -> float:
            return log_joint(np.insert(others, index, low))

        if held(start := np.delete(mode.position, index)) < mode.log_joint - 150:
            continue
        found = _climb(held, start)
        if found.log_joint > mode.log_joint - 9:
            others = laplace_scale(held, found)
            wide = np.insert(
                np.insert(others, index, 0, axis=0), index, np.eye(len(scale))[index], axis=1
            )
            yield Mode(np.insert(found.position, index, low), found.log_joint), wide
