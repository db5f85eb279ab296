"""The mode of a density in a few parameters, by differences: no gradient to compile."""

from collections.abc import Callable

import numpy as np

type LogDensity = Callable[[np.ndarray], float]

_PRECISION = 0.02  # nats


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


def climb(
    log_joint: LogDensity, start: np.ndarray, iterations: int
) -> tuple[np.ndarray, np.ndarray, float]:
    """A mode, the curvature there and its value, by Newton's method with strides of at most 1.5."""
    position, value = start, log_joint(start)
    for _ in range(iterations):
        gradient, curvature = _derivatives(log_joint, position, value)
        step = np.linalg.solve(curvature, gradient)
        if gradient @ step < 2 * _PRECISION:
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
    return position, curvature, value
