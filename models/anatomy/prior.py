"""The default nodes, patches and resolutions of a flow, and the priors of its parameters."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import numpyro.distributions as dist

from grenander.models.anatomy.flow import Flow
from grenander.models.anatomy.model import Structured
from grenander.models.anatomy.patches import Patches
from grenander.models.scales import ScalePrior

# By the number of axes.
_NODE_SPACING = {1: 2.0, 2: 2.5, 3: 3.0}  # voxels
_MOST_NODES = {1: 200, 2: 128, 3: 40}  # along a side of the mean length
_COARSE_MODES = {1: 24, 2: 12, 3: 5}  # likewise
_FREE_MODES = {1: 4, 2: 4, 3: 3}
_PATCH_SIDE = {2: 5, 3: 3}
# In standard deviations of a scan. An exact background would otherwise take the noise to zero.
_LEAST_NOISE = {1: 0.03, 2: 0.1, 3: 0.1}
_POSE = {1: 0.1, 2: 0.03, 3: 0.03}  # of a shift, in sides; and of a turn, a stretch or a shear

_STRAIN = 0.12  # the standard deviation that each factor of e in wavelength adds
_ROUGH = 0.2  # radians a voxel: waves shorter than this have more
_TAIL = 0.25  # degrees of freedom for each voxel of a patch
_GAIN_VARIANCE, _OFFSET_VARIANCE = 1.5, 0.3
_LEAST_SIDE = {1: 12, 2: 24, 3: 15}  # voxels, at the coarsest resolution
SQUARINGS = 3
BANDS = 9  # octaves, of which the first stands for the pose


class Prior(NamedTuple):
    """Γ is inverse Wishart among the longest waves. The other terms have a strain for each octave.

    With far more free terms than scans, each scan would learn to excuse its own deformation.
    """

    variances: np.ndarray  # of each term, at a strain of 1
    bands: np.ndarray  # for each term
    coarse: np.ndarray  # the places of the terms that a `Structured` matrix holds densely
    free: np.ndarray  # the places of those longest waves
    strain: ScalePrior
    noise: ScalePrior
    smoothness: float = 0.5  # the precision of a step between the template's voxels

    @property
    def weight(self) -> int:
        """In scans: enough to make the Wishart law proper."""
        return len(self.free) + 2

    def covariance(self, strains: np.ndarray, free_block: np.ndarray | None = None) -> Structured:
        diagonal = np.float32(self.variances * strains[self.bands] ** 2)
        block, free = np.diag(diagonal[self.coarse]), np.searchsorted(self.coarse, self.free)
        if free_block is not None:
            block[np.ix_(free, free)] = free_block
        return Structured(self.coarse, block, diagonal)  # type: ignore[arg-type]

    @property
    def first_strains(self) -> np.ndarray:
        """The prior's medians."""
        log_points, log_densities = self.strain
        shares = np.exp(log_densities + log_points - np.max(log_densities + log_points)).cumsum()
        return np.full(BANDS, np.exp(log_points[np.searchsorted(shares, shares[-1] / 2)]))


def _sides(shape: tuple[int, ...], voxel: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of a voxel and of the grid, in the side of a cube as large as a voxel."""
    voxel = voxel / voxel.prod() ** (1 / len(voxel))
    return voxel, voxel * np.subtract(shape, 1)


def mean_side(shape: tuple[int, ...]) -> float:
    return math.prod(shape) ** (1 / len(shape))


def node_counts(shape: tuple[int, ...], voxel: np.ndarray) -> tuple[int, ...]:
    """Evenly spaced in the units of `voxel`, the sides of one; but no finer than the voxels."""
    spacing = max(_NODE_SPACING[len(shape)], mean_side(shape) / _MOST_NODES[len(shape)])
    counts = np.round(_sides(shape, voxel)[1] / spacing).astype(int) + 1
    return tuple(counts.clip(3, shape).tolist())


def coarse_counts(nodes: tuple[int, ...]) -> tuple[int, ...]:
    counts = np.round(_COARSE_MODES[len(nodes)] * np.divide(nodes, mean_side(nodes)))
    return tuple(counts.astype(int).clip(3, nodes).tolist())


def pyramid(flow: Flow, voxel: np.ndarray) -> list[Flow]:
    """From coarse to fine. Each step halves the sides of a voxel, the longer ones last."""
    sites, levels, side = np.array(list(map(len, flow.sites))), [flow], 2 * voxel.min()
    while True:
        stride = 2 ** np.round(np.log2(side / voxel)).clip(0).astype(int)
        if mean_side(tuple(sites / stride)) < _LEAST_SIDE[len(sites)] or (sites / stride).min() < 2:
            return levels
        levels.insert(0, flow.coarsened(tuple(stride.tolist())))
        side *= 2


def default_patches(axes: int) -> Patches:
    """A curve's height is a part of its shape, so curves have plain noise."""
    if axes == 1:
        return Patches()
    side = _PATCH_SIDE[axes]
    return Patches(side, _TAIL * side**axes, _GAIN_VARIANCE, _OFFSET_VARIANCE)


def default_priors(axes: int) -> dict[str, Any]:
    """Of each octave's `strain`, and of each scan's `noise` in its own standard deviations."""
    return {
        "strain": dist.LogNormal(math.log(_STRAIN), 1.0),
        "noise": dist.LogUniform(_LEAST_NOISE[axes], 10.0),
    }


def default_prior(
    flow: Flow, voxel: np.ndarray, priors: Mapping[str, Any] = {}, unit: float = 1.0
) -> Prior:
    """As much strain at every long wavelength, and more at short ones.

    So a fold that one scan lacks does not drag its surroundings along. `priors` take the place of
    `default_priors`, with the noise in units in which the scans' standard deviation is `unit`.
    """
    axes, *nodes = flow.mode_shape
    voxel, sides = _sides(flow.shape, voxel)
    orders = np.indices(nodes).reshape(axes, -1).T
    longest = np.pi / sides.max()
    squares = np.linalg.norm(np.pi * orders / sides, axis=1) ** 2 + longest**2
    sphere = 2 * np.pi ** (axes / 2) / math.gamma(axes / 2)
    density = (2 * np.pi) ** axes / sphere / squares ** (axes / 2 + 1)
    density *= 1 + squares / _ROUGH**2
    # The constant's mean square is 1, and a ramp's a twelfth of its side squared.
    is_pose = orders.sum(axis=1) < 2
    pose = np.where(orders.any(axis=1), orders @ sides**2 / 12, mean_side(flow.shape) ** 2)
    variances = np.where(is_pose, (_POSE[axes] / _STRAIN) ** 2 * pose, 0) + density / sides.prod()
    octaves = (np.log2(squares / longest**2) // 2).clip(1, BANDS - 1).astype(int)

    def places(counts: np.ndarray) -> np.ndarray:
        return np.flatnonzero(np.tile((orders < counts).all(axis=1), axes)).astype(np.int32)

    laws = default_priors(axes) | dict(priors)
    return Prior(
        np.outer(voxel**-2, len(orders) * variances).ravel(),
        np.tile(np.where(is_pose, 0, octaves), axes),
        places(np.array(flow.coarse)),
        places(np.minimum(flow.coarse, _FREE_MODES[axes])),
        ScalePrior.of(laws["strain"]),
        ScalePrior.of(laws["noise"], unit if "noise" in priors else 1.0),
    )
