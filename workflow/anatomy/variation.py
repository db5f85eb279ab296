"""How an anatomical atlas's scans vary: their own maps, and new ones."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import jax
import numpy as np
import pandas as pd
import xarray as xr

from grenander.models.anatomy import pose
from grenander.models.errors import require_count, require_seed
from grenander.models.grid import interpolate
from grenander.workflow.anatomy.parameters import AnatomyParameters
from grenander.workflow.anatomy.scan_map import (
    ScanMap,
    jacobian_of,
    labelled_fields,
    on_grid,
    warp_of,
)
from grenander.workflow.io.scan import apply_affine
from grenander.workflow.result import variable

_CHECKED_SAMPLES = 60
_interpolate = jax.jit(interpolate)


class AnatomyVariation(AnatomyParameters):
    """The part of an `AnatomicalAtlas` that gives and draws maps."""

    def _draw_deformations(self, rng: np.random.Generator, count: int) -> np.ndarray:
        white, coarse = rng.normal(size=(count, self.flow.size)), self._values("coarse_terms")
        deformations = white * np.sqrt(self._values("variance"))
        root = np.linalg.cholesky(self._values("coarse_covariance").astype(float))
        deformations[:, coarse] = white[:, coarse] @ root.T
        return np.float32(deformations)

    def _draw_maps(self, rng: np.random.Generator, count: int) -> Iterator[ScanMap]:
        """Shapes from Γ, in poses from the Gaussian law that has the scans' mean and covariance."""
        space, poses = self.space, self._of_scans("pose")
        mixes = rng.normal(size=(count, len(poses))) / np.sqrt(len(poses) - 1)
        for mix in mixes:
            with jax.enable_x64(False):
                warp = warp_of(self.flow, self._draw_deformations(rng, 1)[0])
            shaped = ScanMap(space, np.eye(len(space.affine)), warp)
            terms = poses.mean(axis=0) + np.tensordot(mix, poses - poses.mean(axis=0), 1)
            wanted = space.placement(space.as_scan(), pose.pose_of(-terms))
            yield shaped._replace(
                placement=wanted @ np.linalg.inv(shaped.affine_part(self._weights)[0])
            )

    def sample(self, count: int, *, seed: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        """New images without noise, and as for an `Atlas` their components, which are all 0."""
        require_count("count", count, 1, 2**27 // self.templates.size)
        rng, components = np.random.default_rng(require_seed(seed)), np.zeros(count, int)
        if not self._has_maps:
            return self.render(self._draw_deformations(rng, count)), components
        grey, to_voxels = self._grey, np.linalg.inv(self.space.affine)
        to_voxels[:-1, -1] += self.flow.margin

        def seen_through(drawn: ScanMap, points: np.ndarray) -> dict[str, np.ndarray]:
            sources = np.float32(apply_affine(to_voxels, drawn.to_template(points)))
            return {"image": np.asarray(_interpolate(grey, sources))}

        with jax.enable_x64(False):
            maps, grid = self._draw_maps(rng, count), self.space.as_scan()
            images = [on_grid(grid, partial(seen_through, drawn))["image"] for drawn in maps]
        return self._in_grey_levels(np.stack(images)), components

    def variation(self, *, seed: int | None = None) -> pd.DataFrame:
        """A predictive check: how much `scans` and `samples` vary in place, size and shape.

        Place is the foreground's centre, and shape the distance that an affine map leaves; both are
        lengths. Size is the logarithm of the volume.
        """
        space, nodes = self.space, self._map_of(0).nodes
        centre = np.append(np.tensordot(nodes, self._weights, len(nodes)) / self._weights.sum(), 1)

        def summed_up(affines: Any, shapes: Any) -> list[float]:
            places, sizes = (np.array(affines) @ centre)[:, :-1], np.linalg.slogdet(affines)[1]
            place = np.sqrt(places.var(axis=0, ddof=1).sum())
            return [place, sizes.std(ddof=1), np.sqrt(np.mean(np.square(shapes)))]

        poses = [pose.pose_of(-terms) for terms in self._of_scans("pose")]
        affines = [space.placement(space.as_scan(), own_pose) for own_pose in poses]
        maps = self._draw_maps(np.random.default_rng(require_seed(seed)), _CHECKED_SAMPLES)
        drawn = zip(*(drawn.affine_part(self._weights) for drawn in maps), strict=True)
        columns = {
            "scans": summed_up(affines, self._of_scans("shape_change")),
            "samples": summed_up(*drawn),
        }
        return pd.DataFrame(columns, ["place", "size", "shape"])

    def _map_of(self, number: int) -> ScanMap:
        require_count("number", number, 0, len(self.misfits) - 1)
        with jax.enable_x64(False):
            warp = warp_of(self.flow, self._of_scans("deformation")[number])
        return ScanMap(self.space, self._of_scans("placement")[number], warp)

    def _displacement(self, number: int) -> np.ndarray:
        found = self._map_of(number)
        with jax.enable_x64(False):
            moves = on_grid(
                self.space.as_scan(),
                lambda points: {"": np.float32(found.to_scan(points) - points)},
            )
        return moves[""]

    def scan_map(self, number: int) -> xr.Dataset:
        """A fitted scan's `displacement`, `jacobian` and `shape_jacobian`: see `register_scans`."""
        displacement, size = self._displacement(number), self._map_of(number).size(self._weights)
        jacobian = jacobian_of(displacement, self.space.affine[:-1, :-1])
        fields = {
            "displacement": displacement,
            "jacobian": jacobian,
            "shape_jacobian": jacobian / size,
        }
        result = labelled_fields(fields, "axis", len(displacement))
        return result.assign_attrs(name=self.misfits.index[number], size=size)

    def principal_modes(self, count: int = 3) -> xr.Dataset:
        """The coarse velocities that vary most, pose aside, each one standard deviation long.

        `deformation` is for `render`; `share` is the mode's part of their variance.
        """
        coarse, (axes, *nodes) = self._values("coarse_terms"), self.flow.mode_shape
        axis, *orders = np.unravel_index(coarse, (axes, *nodes))
        shaped = np.sum(orders, axis=0) > 1
        require_count("count", count, 1, int(shaped.sum()))
        sides = self.space.voxel[axis[shaped]]
        covariance = self._values("coarse_covariance")[np.ix_(shaped, shaped)] * np.outer(
            sides, sides
        )
        variances, vectors = (part[..., ::-1] for part in np.linalg.eigh(covariance))
        deformations = np.zeros((count, self.flow.size))
        deformations[:, coarse[shaped]] = (vectors * np.sqrt(variances.clip(0)))[
            :, :count
        ].T / sides
        shares = variances[:count] / variances.sum()
        return xr.Dataset(
            {"deformation": (("mode", "term"), deformations), "share": ("mode", shares)}
        )

    @property
    def misfits(self) -> pd.Series:
        """Each scan's root mean square residual, in standard deviations of the scan."""
        return variable(self.tree, "scans/misfit").to_series()
