"""A scan's map to a template, pose and shape together, read on any grid."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
import xarray as xr

from grenander.models.anatomy import Flow, pose
from grenander.models.anatomy.flow import Warp
from grenander.models.grid import determinant
from grenander.workflow.anatomy.space import Space
from grenander.workflow.io.scan import Scan, apply_affine

_CHUNK = 2**15  # points at a time: memory stays flat, and any grid shares one compilation
_REFINEMENTS = 6

warp_of = jax.jit(Flow.warp)
_from_template = jax.jit(lambda warp, points: warp.from_template(points, _REFINEMENTS))
_read = jax.jit(Warp.read)


def on_grid(
    grid: Scan, function: Callable[[np.ndarray], dict[str, np.ndarray]]
) -> dict[str, np.ndarray]:
    """(…, *grid) fields, from a function that gives (…, point) ones at points in its world."""
    size, fields = math.prod(grid.shape), dict[str, np.ndarray]()
    for first in range(0, size, _CHUNK):
        indices = np.unravel_index(np.arange(first, first + _CHUNK).clip(0, size - 1), grid.shape)
        for name, values in function(grid.to_world(np.array(indices))).items():
            if not first:
                fields[name] = np.empty((*values.shape[:-1], size), values.dtype)
            fields[name][..., first : first + _CHUNK] = values[..., : size - first]
    return {
        name: values.reshape(*values.shape[:-1], *grid.shape) for name, values in fields.items()
    }


def jacobian_of(displacement: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Of (axis, *grid) moves in the world, where the columns of `steps` lead from site to site."""
    columns = [
        (np.gradient(displacement, axis=1 + axis).T + np.float32(step)).T
        for axis, step in enumerate(steps.T)
    ]
    return determinant(columns) / np.float32(np.linalg.det(steps))


def labelled_fields(fields: dict[str, np.ndarray], prefix: str, axes: int) -> xr.Dataset:
    """Vectors have their components first. Several channels of `warped` come last."""
    dims, result = [f"{prefix}{axis}" for axis in range(axes)], xr.Dataset()
    for name, values in fields.items():
        if name == "warped" and len(values) > 1:
            result[name] = [*dims, "channel"], np.moveaxis(values, 0, -1)
        elif name == "warped":
            result[name] = dims, values[0]
        else:
            result[name] = dims if values.ndim == axes else ["component", *dims], values
    return result


def shown_part(flow: Flow, template: np.ndarray, is_shown: np.ndarray) -> np.ndarray:
    """The template without its margin, and NaN where no scan shows it."""
    inner = [slice(margin, -margin) for margin in flow.margin]
    return np.where(is_shown[*inner], template[:, *inner], np.nan)


def node_weights(flow: Flow, template: np.ndarray) -> np.ndarray:
    """The standardised (channel, *shape) template's `foreground`, at the flow's nodes."""
    weights = pose.foreground(template)
    for hats in flow.hats:
        weights = np.tensordot(weights, np.asarray(hats), (0, 0))
    return weights


class ScanMap(NamedTuple):
    space: Space
    placement: np.ndarray  # see `Space.placement`
    warp: Warp

    @property
    def nodes(self) -> np.ndarray:
        """(axis, *node), in the template's voxels."""
        return (np.indices(self.warp.forward.shape[1:]).T * np.asarray(self.warp.node_spacing)).T

    def _in_voxels(self, points: np.ndarray, *, of_scan: bool) -> np.ndarray:
        affine = self.placement if of_scan else self.space.affine
        return np.float32(apply_affine(np.linalg.inv(affine), points))

    def to_scan(self, points: np.ndarray) -> np.ndarray:
        """From the template's world to the scan's."""
        voxels = _from_template(self.warp, self._in_voxels(points, of_scan=False))
        return apply_affine(self.placement, np.asarray(voxels))

    def to_template(self, points: np.ndarray) -> np.ndarray:
        voxels = self._in_voxels(points, of_scan=True)
        return apply_affine(
            self.space.affine, voxels + np.asarray(_read(self.warp, self.warp.forward, voxels))
        )

    def read(self, field: np.ndarray, points: np.ndarray, *, of_scan: bool) -> np.ndarray:
        """A (channel, *node) field at points of the scan's world, or of the template's."""
        return np.asarray(_read(self.warp, field, self._in_voxels(points, of_scan=of_scan)))

    def affine_part(self, weights: np.ndarray) -> tuple[np.ndarray, float]:
        """Like `placement`, but of the whole map; and the distance that it leaves to shape."""
        moved = apply_affine(self.placement, self.nodes + np.asarray(self.warp.backward))
        jacobians = self.node_fields()[2][0] * np.linalg.det(self.space.affine)
        return pose.affine_part(weights, self.nodes, moved, jacobians)

    def size(self, weights: np.ndarray) -> float:
        """The scan's overall volume over the template's."""
        return float(np.linalg.det(self.affine_part(weights)[0]) / np.linalg.det(self.space.affine))

    def node_fields(self) -> list[np.ndarray]:
        """At the nodes: the moves both ways in the world's units, and the Jacobian."""
        forward, backward, spacing = jax.device_get(self.warp)
        ratio = np.linalg.det(self.placement) / np.linalg.det(self.space.affine)
        return [
            np.tensordot(self.placement[:-1, :-1], backward, 1),
            np.tensordot(self.space.affine[:-1, :-1], forward, 1),
            ratio * jacobian_of(backward, np.diag(spacing))[None],
        ]
