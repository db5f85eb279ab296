"""A scan's pose: the affine map that is taken off before its shape is looked at.

Poses are homogeneous matrices. They act about the middle of the template's grid, on lengths in
its mean side. Their logarithms' upper rows are the coordinates in which they are Gaussian.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import linalg, ndimage

from grenander.models.grid import interpolate

_TURN, _SHIFT = 0.5, 0.25  # standard deviations: in radians, and in sides
STRETCH, RIGID = 0.1, 1e-3  # those of a stretch or a shear
_HALVINGS = 5


def exponential(terms: Array) -> Array:
    """Of (axis, axis + 1) terms, by scaling and squaring: it compiles far faster than `expm`."""
    step = jnp.pad(terms, ((0, 1), (0, 0))) / 2**_HALVINGS
    pose = jnp.eye(len(step)) + step + step @ step / 2
    return jnp.linalg.matrix_power(pose, 2**_HALVINGS)


def logarithm(pose: np.ndarray) -> np.ndarray:
    """From a high root and its series. `logm` would draw from NumPy's global generator."""
    for _ in range(_HALVINGS):
        pose = linalg.sqrtm(pose).real
    powers = [np.linalg.matrix_power(np.eye(len(pose)) - pose, n) / n for n in range(1, 12)]
    return -(2**_HALVINGS) * np.sum(powers, axis=0)[:-1]


def pose_of(terms: np.ndarray) -> np.ndarray:
    """The inverse of `logarithm`."""
    return linalg.expm(np.pad(terms, ((0, 1), (0, 0))))


def white_terms(terms: Array, stretch: Array | float) -> Array:
    """Independent and standard under the prior: turns above the diagonal, stretches elsewhere."""
    linear, shift = terms[:, :-1], terms[:, -1:]
    turns, stretches = (linear - linear.T) / (2 * _TURN), (linear + linear.T) / (2 * stretch)
    return jnp.hstack([jnp.triu(turns, 1) + jnp.tril(stretches), shift / _SHIFT]).ravel()


def read_at(template: Array, to_voxels: Array, terms: Array, points: Array) -> Array:
    """The template's values at homogeneous (axis + 1, *sites) points, under a pose."""
    return interpolate(template, jnp.tensordot((to_voxels @ exponential(terms))[:-1], points, 1))


def background(values: np.ndarray) -> np.ndarray:
    """Each channel's usual value on the rim of what is known of (channel, *grid)."""
    is_known = np.isfinite(values[0])
    return np.median(values[:, is_known & ~ndimage.binary_erosion(is_known)], axis=1)


def foreground(values: np.ndarray) -> np.ndarray:
    """A weight for each site of standardised (channel, *grid): how far it differs from the rim."""
    grey = values.mean(axis=0)
    return np.nan_to_num(np.abs(grey - background(grey[None])[0])).clip(0, 1) + 1e-6 * np.isfinite(
        grey
    )


def affine_part(
    weights: np.ndarray, points: np.ndarray, moved: np.ndarray, jacobians: np.ndarray
) -> tuple[np.ndarray, float]:
    """Of a map of (axis, …) points; and the root mean square that least squares leaves.

    It takes the `weights` to the same centre and volume as the map does.
    """
    axes, shares = len(points), weights.ravel() / weights.sum()
    points, moved = points.reshape(axes, -1), moved.reshape(axes, -1)
    here, there = ((part.T - part @ shares) * np.sqrt(shares)[:, None] for part in (points, moved))
    linear, affine = np.linalg.lstsq(here, there)[0].T, np.eye(axes + 1)
    volumes = shares * np.abs(jacobians).ravel()
    affine[:-1, :-1] = linear * np.abs(volumes.sum() / np.linalg.det(linear)) ** (1 / axes)
    affine[:-1, -1] = moved @ volumes / volumes.sum() - affine[:-1, :-1] @ points @ shares
    return affine, float(np.linalg.norm(there - here @ linear.T))
