"""A template and an image on the lattice, and what the model says of a displacement there."""

import math
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from numpyro.infer.util import log_density
from scipy import ndimage

from grenander.models.cutset import Lattice
from grenander.models.cutset.cuts import cutset_of
from grenander.models.tear import Layer, TearParameters, tear_model
from grenander.models.tear.model import SHADING_TERMS, displacement, shaded, warped
from grenander.models.tracing import MODEL_LOCK

OUTSIDE = 0.9999  # the chance of a gap where a pixel lies beyond the template
_ZOOM = 4  # linear interpolation between so many samples follows a cubic spline closely
_LEAST_CAPACITY = 256


class Latent(NamedTuple):
    """The sites of `tear_model`."""

    field: np.ndarray
    pose: np.ndarray
    shading: np.ndarray

    @classmethod
    def of(cls, field: np.ndarray, terms: np.ndarray) -> Latent:
        return cls(field, terms[: -SHADING_TERMS[0]].reshape(2, -1), terms[-SHADING_TERMS[0] :])

    @property
    def terms(self) -> np.ndarray:
        return np.append(self.pose, self.shading)


@jax.jit
def _log_joint(layer: Layer, parameters: TearParameters, image: Array, latent: Latent) -> Array:
    with MODEL_LOCK:
        return log_density(tear_model, (layer, parameters, image), {}, latent._asdict())[0]


@jax.jit
def _linearised(layer: Layer, parameters: TearParameters, latent: Any) -> tuple:
    def mean(field: Array, pose: Array, shading: Array) -> Array:
        return shaded(parameters, warped(layer, displacement(parameters, field, pose)), shading)

    # A pixel depends on the field at its own site alone.
    slopes = jax.grad(lambda field: mean(field, *latent[1:]).sum())(latent.field)
    by_pose, by_shading = jax.jacfwd(mean, (1, 2))(*latent)
    columns = jax.numpy.concatenate([by_pose.reshape(*slopes.shape[1:], -1), by_shading], -1)
    return mean(*latent), slopes, columns.transpose(2, 0, 1)


def filled(values: np.ndarray) -> np.ndarray:
    """NaN replaced by the nearest value."""
    _, nearest = ndimage.distance_transform_edt(np.isnan(values), return_indices=True)
    return values[*nearest]


class Pair:
    """Standardised pictures, in which NaN is missing. A site stands for `block`² pixels."""

    def __init__(
        self, template: np.ndarray, image: np.ndarray, block: int = 1, order: int = 3
    ) -> None:
        def averaged(values: np.ndarray) -> np.ndarray:
            """Over the block that starts at each pixel."""
            means = ndimage.uniform_filter(
                filled(values), block, mode="nearest", origin=-(block // 2)
            )
            return np.where(np.isnan(values), np.nan, means)

        rows, columns = (slice(0, side - block + 1, block) for side in image.shape)
        self.image, template = averaged(image)[rows, columns], averaged(template)
        self.lattice, self.block = Lattice(self.image.shape, "free"), block
        self.known, template, finer = (
            1.0 * np.isfinite(template),
            filled(template),
            math.ceil(_ZOOM / block),
        )
        sides = (np.array(template.shape) - 1) * finer + 1
        self.zoom = 1.0 * finer * block
        self.template = jax.device_put(
            ndimage.zoom(template, sides / template.shape, order=order, mode="nearest")
        )
        bends = ndimage.laplace(template, mode="nearest") * block**2
        self.detail = ndimage.gaussian_filter(bends**2, 0.7 * block)

    def layer(self, edges: np.ndarray) -> Layer:
        capacity = max(_LEAST_CAPACITY, 1 << (len(edges) - 1).bit_length())
        return Layer(self.template, cutset_of(self.lattice, edges, capacity), self.zoom)

    def log_joint(self, edges: np.ndarray, parameters: TearParameters, latent: Latent) -> float:
        return float(_log_joint(self.layer(edges), parameters, self.image, latent))

    def linearised(self, parameters: TearParameters, latent: Latent) -> tuple[np.ndarray, ...]:
        """The noiseless image, and its slopes in the (axis, y, x) field and the (term, y, x)."""
        return jax.device_get(_linearised(self.layer(np.zeros(0, int)), parameters, latent))

    def at_sources(self, values: np.ndarray, moves: np.ndarray) -> np.ndarray:
        """A map of the template, where each site reads it. Outside it is zero."""
        sources = self.block * (np.indices(self.lattice.shape) - moves)
        return ndimage.map_coordinates(values, sources, order=1, mode="grid-constant")
