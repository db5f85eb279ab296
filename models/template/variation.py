"""How shapes vary: under a component's law, and among images."""

import math

import numpy as np
from numpy.typing import ArrayLike

from grenander.models.template.splines import Splines


def principal_modes(
    splines: Splines, covariance: ArrayLike, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """(mode, coefficient) deformations one standard deviation long, and their variance shares.

    The basis is orthonormal over the pixels, so these are the displacement's principal components.
    """
    size = math.prod(splines.mode_shape)
    variances, vectors = np.linalg.eigh(np.asarray(covariance, float)[:size, :size])
    modes = (vectors * np.sqrt(np.maximum(variances, 0))).T[::-1][:count]
    return np.pad(modes, [(0, 0), (0, splines.deformation_size - size)]), variances[::-1][
        :count
    ] / variances.sum()


def outline_variation(images: np.ndarray, classes: np.ndarray) -> list[float]:
    """The standard deviations of place, size and shape within classes, of standardised images.

    An image's foreground is where it has half of its own contrast, so that gains do not count.
    """
    contrasts = np.linalg.norm(images, axis=-1).reshape(len(images), -1)
    shares = contrasts / (np.quantile(contrasts, 0.99, axis=1, keepdims=True) + 1e-12)
    masses = (5 * shares - 2).clip(0, 1) + 1e-9
    sizes, points = masses.sum(axis=1), np.indices(images.shape[1:-1]).reshape(images.ndim - 2, -1)
    places = masses @ points.T / sizes[:, None]
    moments = np.einsum("ip,ap,bp->iab", masses / sizes[:, None], points, points, optimize=True)
    moments -= places[:, :, None] * places[:, None, :]
    shapes = moments / (np.trace(moments, axis1=1, axis2=2)[:, None, None] + 1e-9)

    def within_classes(values: np.ndarray) -> float:
        parts = [values[classes == name] for name in np.unique(classes)]
        squares = sum(np.sum((part - part.mean(axis=0)) ** 2) for part in parts)
        return math.sqrt(squares / max(len(values) - len(parts), 1))

    return [within_classes(values) for values in (places, np.log(sizes), shapes)]
