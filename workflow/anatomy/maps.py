"""New scans in an atlas's space: maps both ways, their spread, and labels carried along."""

from collections.abc import Iterator
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from jax import Array
from tqdm import tqdm

from grenander.inference.parallel import iterate_in_threads
from grenander.models.anatomy.flow import Warp
from grenander.models.grid import determinant
from grenander.workflow.anatomy.alignment import Alignment, aligner, space_of
from grenander.workflow.anatomy.labels import carried, read_label_map
from grenander.workflow.anatomy.result import AnatomicalAtlas
from grenander.workflow.anatomy.space import is_inside, sampled
from grenander.workflow.atlas.result import Atlas
from grenander.workflow.io.scan import Scan, apply_affine
from grenander.workflow.io.scans import (
    ScansLike,
    companions,
    in_one_unit,
    open_scans,
    require_sizes,
)


@partial(jax.jit, static_argnums=1)
def _maps(warp: Warp, shape: tuple[int, ...], sites: Array, refinements: int) -> tuple[Array, ...]:
    """Both maps as positions in voxels, and the Jacobian. `sites` are the scan's own voxels."""
    sources = warp.from_template(jnp.indices(shape, dtype=float), refinements)
    slopes = [jnp.gradient(sources, axis=axis + 1) for axis in range(len(shape))]
    return sources, warp.to_template(sites), determinant(slopes)  # type: ignore[arg-type]


@jax.jit
def _with_squares(totals: tuple, maps: tuple, centres: tuple) -> tuple:
    return jax.tree.map(
        lambda total, one, centre: total + (one - centre) ** 2, totals, maps, centres
    )


def _with_spreads(found: Alignment, shape: tuple[int, ...], sites: np.ndarray) -> tuple[list, list]:
    """At the mode; and the root mean square of the draws' distances from it."""
    sites = jax.device_put(sites.astype(np.float32))
    centres, count = _maps(found.mode, shape, sites, 1), 0
    totals = tuple(np.zeros(one.shape, np.float32) for one in centres)
    for warp in found.draws:
        totals, count = _with_squares(totals, _maps(warp, shape, sites, 1), centres), count + 1
    return jax.device_get(list(_maps(found.mode, shape, sites, 16))), [
        np.sqrt(np.asarray(one) / count) for one in totals
    ]


class Registrar:
    """Iterates over the scans' maps. See `register_scans`."""

    def __init__(
        self,
        atlas: Atlas | AnatomicalAtlas,
        scans: list[Scan],
        labels: dict[str, ScansLike | None],
        mask: ScansLike | None,
        settings: tuple[int, int, bool],
    ) -> None:
        self.atlas, self.space = atlas, space_of(atlas)
        self.scans = in_one_unit(scans, self.space.unit)
        self.draws, self.seed, self.progress = settings
        if self.scans[0].form == "array" and len(self.scans[0].shape) == len(self.space.shape) - 1:
            self.scans = open_scans(np.expand_dims(self.scans[0].stack, 0))
        require_sizes(self.scans)
        for scan in self.scans:
            self.space.require_likeness(scan)
        self.masks = None if mask is None else companions(mask, "masks", self.scans, shared=True)
        grids = {"carried": None, "carried_back": self.space.as_scan()}
        self.labels = {
            name: companions(maps, "labels", self.scans, shared=bool(grids[name]), grid=grids[name])
            for name, maps in labels.items()
            if maps is not None
        }

    def pairs(self) -> list[dict[str, str]]:
        """Each scan's name, with those of its mask and its label maps."""
        others = {"mask": self.masks} if self.masks else {}
        if not (others := others | self.labels):
            return []
        return [
            {"scan": scan.name} | {role: own[number].name for role, own in others.items()}
            for number, scan in enumerate(self.scans)
        ]

    def _dataset(self, number: int, found: Alignment) -> xr.Dataset:
        space, scan = self.space, self.scans[number]
        placement, world = space.placement(scan), scan.to_world(np.indices(scan.shape))
        sites = apply_affine(np.linalg.inv(placement), world)
        (sources, targets, jacobian), spreads = _with_spreads(found, space.shape, sites)
        sources, targets = apply_affine(placement, sources), apply_affine(space.affine, targets)
        indices, extend = scan.to_indices(sources), scan.form != "nifti"
        warped = sampled(scan.read().astype(np.float32), indices, extend=True)
        warped *= extend or is_inside(scan.shape, indices)

        here, there = (
            [f"{name}{axis}" for axis in range(len(scan.shape))] for name in ("axis", "scan_axis")
        )
        voxel = np.expand_dims(space.voxel, tuple(range(1, sites.ndim)))
        fields = {
            "displacement": (
                ["component", *here],
                sources - apply_affine(space.affine, np.indices(space.shape)),
            ),
            "displacement_sd": (["component", *here], spreads[0] * voxel),
            "inverse": (["component", *there], targets - world),
            "inverse_sd": (["component", *there], spreads[1] * voxel),
            "jacobian": (here, jacobian),
            "jacobian_sd": (here, spreads[2]),
            "warped": (here, warped[0])
            if len(warped) == 1
            else ([*here, "channel"], np.moveaxis(warped, 0, -1)),
        }
        result = xr.Dataset(fields).astype(np.float32)
        for name, maps in self.labels.items():
            dims, points = (here, sources) if name == "carried" else (there, targets)
            one = maps[number]
            result[name] = dims, carried(read_label_map(one), one.to_indices(points), extend=extend)
        notes = found.notes | {"least_jacobian": jacobian.min()}
        return result.assign_attrs(
            name=scan.name, **{key: float(one) for key, one in notes.items()}
        )

    def __iter__(self) -> Iterator[xr.Dataset]:
        with jax.enable_x64(False):
            align = aligner(self.atlas, self.scans, self.masks, self.draws, self.seed)

        def one(number: int) -> xr.Dataset:
            with jax.enable_x64(False):
                return self._dataset(number, align(number))

        results = iterate_in_threads(one, range(len(self.scans)))
        yield from tqdm(results, "Registering", len(self.scans), disable=not self.progress, delay=2)
