"""How a component's shapes vary."""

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
