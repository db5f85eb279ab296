"""Splines and priors chosen by rules that read the images.

They expect standardised images, (image, *grid, channel): background 0, root mean square 1.
"""

import math
from functools import reduce

import jax.numpy as jnp
import numpy as np
from scipy.linalg import block_diag

from grenander.models.errors import InputError, require_count, require_positive
from grenander.models.template.model import AtlasPrior
from grenander.models.template.splines import Splines

MAX_CONTROL_POINTS = 1600  # the M-step factorises a dense matrix of this side
MAX_DEFORMATION_SIZE = 800

# The prior displacement sums Gaussian fields: (kernel width, standard deviation) in image sides.
_DEFORMATION_SCALES = ((0.19, 0.01), (0.375, 0.022), (0.94, 0.06))
_GAIN_SD, _OFFSET_SD = 0.3, 0.1
# Γ₀ is worth this many images of up to this many pixels. More pixels pull harder on a deformation,
# and each image would stretch Γ to excuse its own.
_DEFORMATION_WEIGHT, _PIXELS = 30.0, 256
_MODES_AN_AXIS = {1: 8, 2: 6, 3: 4}
_WIDTH_IN_SPACINGS = 0.85  # wider kernels make the normal equations singular in single precision
_HEAVY_TAILS = 1.5  # a kurtosis of 4.5
_MARGIN = 0.12  # of a side: the template goes on beyond the image


def _kernel(points: np.ndarray, width: float) -> np.ndarray:
    return np.exp(-0.5 * (np.subtract.outer(points, points) / width) ** 2)


def _slope_and_noise(images: np.ndarray) -> tuple[float, float]:
    """The mean squared slope of the signal, and the variance of white noise on it."""
    near, far = [], []
    for axis in range(1, images.ndim - 1):
        lines = np.moveaxis(images, axis, 0)
        near.append(np.mean((lines[1:] - lines[:-1]) ** 2))
        far.append(np.mean((lines[2:] - lines[:-2]) ** 2))
    # Noise adds the same to both lags; a slope g adds g² to one and 4 g² to the other.
    squared_slope = max((np.mean(far) - np.mean(near)) / 3, 1e-6)
    return float(squared_slope), float(max(np.mean(near) - squared_slope, 0) / 2)


def detail_size(images: np.ndarray) -> float:
    """Over how many pixels the images change by their standard deviation, white noise aside."""
    squared_slope, noise_variance = _slope_and_noise(images)
    return float(np.sqrt(max(images.var() - noise_variance, 0) / squared_slope))


def _control_count(side: int, spacing: float) -> int:
    return math.ceil((side - 1 + 2 * _MARGIN * side) / spacing) + 1


def _too_fine(grid_shape: tuple[int, ...], spacing: float) -> bool:
    return math.prod(_control_count(side, spacing) for side in grid_shape) > MAX_CONTROL_POINTS


def _control_points(side: int, spacing: float) -> np.ndarray:
    count = _control_count(side, spacing)
    return (side - 1) / 2 + spacing * (np.arange(count) - (count - 1) / 2)


def _deformation_kernels(side: int, size: float) -> list[np.ndarray]:
    return [_kernel(np.arange(side), width * size) for width, _ in _DEFORMATION_SCALES]


def _size(grid_shape: tuple[int, ...]) -> float:
    return math.prod(grid_shape) ** (1 / len(grid_shape))


def make_splines(
    grid_shape: tuple[int, ...], spacing: float, modes: int, photometry: bool
) -> Splines:
    """Template kernels `spacing` pixels apart, and the deformation kernel's top `modes` an axis."""
    require_positive("The template's spacing", spacing)
    require_count("The number of deformation modes", modes)
    if _too_fine(grid_shape, spacing):
        raise InputError(
            f"A spacing of {spacing} passes the limit of {MAX_CONTROL_POINTS} control points."
        )
    bases = []
    for side in grid_shape:
        kernels = _deformation_kernels(side, _size(grid_shape))
        total = sum(
            sd**2 * kernel for (_, sd), kernel in zip(_DEFORMATION_SCALES, kernels, strict=True)
        )
        variances, vectors = np.linalg.eigh(total)
        vectors = vectors[:, variances > 1e-9 * variances[-1]][:, ::-1][:, :modes]
        bases.append(vectors * np.where(vectors[0] < 0, -1, 1))
    splines = Splines(
        tuple(jnp.arange(float(side)) for side in grid_shape),
        tuple(jnp.asarray(_control_points(side, spacing)) for side in grid_shape),
        tuple(jnp.asarray(np.float64(_WIDTH_IN_SPACINGS * spacing)) for _ in grid_shape),
        tuple(map(jnp.asarray, bases)),
        photometry,
    )
    if splines.deformation_size > MAX_DEFORMATION_SIZE:
        raise InputError(
            f"{modes} modes an axis give over {MAX_DEFORMATION_SIZE} coefficients, the limit."
        )
    return splines


def default_splines(
    images: np.ndarray,
    *,
    spacing: float | None = None,
    modes: int | None = None,
    photometry: bool = True,
) -> Splines:
    """Kernels as fine as the images' detail, within the size limit."""
    grid_shape = images.shape[1:-1]
    if spacing is None:
        spacing = float(np.clip(0.7 * detail_size(images), 1.0, max(_size(grid_shape) / 10, 1.0)))
        while _too_fine(grid_shape, spacing):
            spacing *= 1.03
    if modes is None:
        modes = min(_MODES_AN_AXIS.get(len(grid_shape), 2), max(2, round(_size(grid_shape) / 2)))
    return make_splines(grid_shape, spacing, modes, photometry)


def default_prior(splines: Splines, images: np.ndarray) -> AtlasPrior:
    """The template's prior follows the signal's share of the images' power."""
    signal = max(1 - _slope_and_noise(images)[1], 0.1)
    size = _size(splines.grid_shape)
    projected = [
        [
            np.asarray(modes, float).T @ kernel @ np.asarray(modes, float)
            for kernel in _deformation_kernels(side, size)
        ]
        for side, modes in zip(splines.grid_shape, splines.modes, strict=True)
    ]
    scales = zip(_DEFORMATION_SCALES, zip(*projected, strict=True), strict=True)
    one_axis = np.sum(
        [(sd * size) ** 2 * reduce(np.kron, factors) for (_, sd), factors in scales], axis=0
    )
    one_axis = one_axis + 1e-6 * np.max(one_axis) * np.eye(len(one_axis))  # for single precision
    blocks = [one_axis] * len(splines.pixels) + [_GAIN_SD**2, _OFFSET_SD**2] * splines.photometry
    kernels = [
        _kernel(np.asarray(knots, float), float(width))
        for knots, width in zip(splines.control_points, splines.widths, strict=True)
    ]
    kernel_matrix = reduce(np.kron, kernels)
    return AtlasPrior(
        template_precision=jnp.asarray(
            (0.2 * kernel_matrix + 1.5 * np.eye(len(kernel_matrix))) / signal
        ),
        deformation_covariance=jnp.asarray(block_diag(*blocks)),
        deformation_weight=_DEFORMATION_WEIGHT * max(math.prod(splines.grid_shape) / _PIXELS, 1),
        noise_variance=0.05,
        noise_weight=3.0,
        mixture_weight=1.0,
    )


def noise_floor(residuals: np.ndarray) -> float:
    """The least σ² to allow, given the residuals of registered images; 0 if they look Gaussian.

    A flat background that is fitted exactly hides the misfit along edges in a small mean square.
    The model then believes every edge, overfits, and warps the template to gain resolution.
    E r⁴ / 3 E r² is the variance where the misfit is; for Gaussian residuals it is just E r².
    """
    squares = np.square(residuals, dtype=float)
    mean_square = squares.mean()
    typical = np.mean(squares**2) / (3 * mean_square + 1e-30)
    return float(typical) if typical > _HEAVY_TAILS * mean_square else 0.0
