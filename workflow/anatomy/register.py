"""New scans in an atlas's space: maps both ways, their spread, and labels carried along."""

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from jax import Array
from tqdm.auto import tqdm

from grenander.inference.parallel import iterate_in_threads
from grenander.models.anatomy.flow import Warp
from grenander.models.anatomy.grid import determinant
from grenander.models.errors import require_count, require_seed
from grenander.workflow.anatomy.alignment import Alignment, aligner, space_of
from grenander.workflow.anatomy.labels import carried, read_label_map
from grenander.workflow.anatomy.output import write_volume
from grenander.workflow.anatomy.result import AnatomicalAtlas
from grenander.workflow.anatomy.scans import (
    Scan,
    ScansLike,
    apply_affine,
    companions,
    open_scans,
    require_sizes,
    suffix_of,
)
from grenander.workflow.anatomy.space import is_inside, sampled
from grenander.workflow.atlas.fit import load_atlas
from grenander.workflow.atlas.result import Atlas
from grenander.workflow.files import PathLike, written_together

_MAPS = ("displacement", "inverse", "jacobian")
_LABEL_SUFFIXES = {"nifti": ".nii.gz", "png": ".png", "tiff": ".tif", "array": ".npy"}


@partial(jax.jit, static_argnums=1)
def _maps(warp: Warp, shape: tuple[int, ...], sites: Array, refinements: int) -> tuple[Array, ...]:
    """The `_MAPS`, as positions in voxels. `sites` are the scan's own voxels."""
    sources = warp.from_template(jnp.indices(shape, dtype=float), refinements)
    slopes = [jnp.gradient(sources, axis=axis + 1) for axis in range(len(shape))]
    return sources, warp.to_template(sites), determinant(slopes)  # type: ignore[arg-type]


def _with_spreads(found: Alignment, shape: tuple[int, ...], sites: np.ndarray) -> tuple[list, list]:
    """At the mode; and the root mean square of the draws' distances from it."""
    sites = jax.device_put(sites.astype(np.float32))
    centres, totals, count = _maps(found.mode, shape, sites, 1), [0.0] * len(_MAPS), 0
    for warp in found.draws:
        triples = zip(totals, _maps(warp, shape, sites, 1), centres, strict=True)
        totals, count = (
            [sum_ + np.subtract(one, centre) ** 2 for sum_, one, centre in triples],
            count + 1,
        )
    return jax.device_get(list(_maps(found.mode, shape, sites, 16))), [
        np.sqrt(one / count) for one in totals
    ]


class _Job:
    def __init__(
        self,
        atlas: Atlas | AnatomicalAtlas | PathLike,
        images: ScansLike,
        carry: ScansLike | None = None,
        carry_back: ScansLike | None = None,
        mask: ScansLike | None = None,
        draws: int = 10,
        seed: int | None = None,
        progress: bool = False,
    ) -> None:
        require_count("draws", draws, 4)
        self.atlas = load_atlas(atlas) if isinstance(atlas, PathLike) else atlas
        self.space, self.scans = space_of(self.atlas), open_scans(images)
        if self.scans[0].form == "array" and len(self.scans[0].shape) == len(self.space.shape) - 1:
            self.scans = open_scans(np.expand_dims(self.scans[0].stack, 0))
        require_sizes(self.scans)
        for scan in self.scans:
            self.space.require_likeness(scan)
        self.draws, self.seed, self.progress = draws, require_seed(seed), progress
        self.masks = None if mask is None else companions(mask, "masks", self.scans, shared=True)
        self.labels: dict[str, list[Scan]] = {}
        if carry is not None:
            self.labels["carried"] = companions(carry, "labels", self.scans)
        if carry_back is not None:
            grids = [self.space.as_scan()] * len(self.scans)
            self.labels["carried_back"] = companions(carry_back, "labels", grids, shared=True)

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
            align = aligner(self.atlas, self.scans[0], self.draws, self.seed)

        def one(number: int) -> xr.Dataset:
            with jax.enable_x64(False):
                mask = self.masks[number] if self.masks else None
                return self._dataset(number, align(self.scans[number], mask))

        results = iterate_in_threads(one, range(len(self.scans)))
        yield from tqdm(results, "Registering", len(self.scans), disable=not self.progress, delay=2)

    def file_names(self) -> dict[str, list[str]]:
        """For each field, a file a scan; or for stacks, one file for all."""
        stems = [
            Path(one.name).name[: -len(suffix_of(Path(one.name))) or None] for one in self.scans
        ]
        if len(set(stems)) < len(stems):  # one folder a subject, say
            stems = [f"{number}_{stem}" for number, stem in enumerate(stems)]
        own = self.scans[0].form
        forms = dict.fromkeys(
            [*_MAPS, *(f"{one}_sd" for one in _MAPS), "warped"],
            "nifti" if own == "nifti" else "array",
        )
        forms |= {name: maps[0].form for name, maps in self.labels.items()}
        return {
            name: [f"{name}.npy"]
            if form == own == "array"
            else [f"{stem}_{name}{_LABEL_SUFFIXES[form]}" for stem in stems]
            for name, form in forms.items()
        }


def register_scans(
    atlas: Atlas | AnatomicalAtlas | PathLike,
    images: ScansLike,
    *,
    carry: ScansLike | None = None,
    carry_back: ScansLike | None = None,
    mask: ScansLike | None = None,
    draws: int = 10,
    seed: int | None = None,
    progress: bool = False,
) -> list[xr.Dataset]:
    """Each scan's most probable map to the atlas, in the scans' own units.

    `warped`(z) is scan(z + `displacement`(z)) on the template's grid, where `jacobian` is that
    map's determinant. x + `inverse`(x) is where the scan's voxel x lies in the template. Each has
    a posterior spread, such as `displacement_sd`.

    Args:
        atlas: a fit, or its folder.
        images, mask: see `fit_atlas`.
        carry: a label map for each scan, which comes back in the template's space as `carried`.
        carry_back: one in the template's space, which comes back in each scan's as `carried_back`.
        draws: for each of four chains, behind the spreads.
    """
    return list(_Job(atlas, images, carry, carry_back, mask, draws, seed, progress))


def write_registrations(
    out: PathLike, *, overwrite: bool = False, **arguments: Any
) -> dict[str, Any]:
    """`register_scans` into a folder, a scan at a time. Returns what `summary.json` holds."""
    job = _Job(**arguments)
    names = job.file_names()
    paths = [Path(out) / one for each in (*names.values(), ["summary.json"]) for one in each]
    rows: list[dict[str, Any]] = []
    with written_together(paths, overwrite=overwrite) as files:
        scratch = {path.name: file for path, file in zip(paths, files, strict=True)}
        for number, found in enumerate(job):
            rows.append({key: one if one != np.inf else None for key, one in found.attrs.items()})
            for name, each in names.items():
                values, scan = found[name].values, job.scans[number]
                if each == [f"{name}.npy"]:
                    shape, mode = (len(job.scans), *values.shape), "r+" if number else "w+"
                    np.lib.format.open_memmap(scratch[each[0]], mode, values.dtype, shape)[
                        number
                    ] = values
                else:
                    grid = scan if "scan_axis0" in found[name].dims else job.space.as_scan()
                    write_volume(scratch[each[number]], values, grid, signed="_sd" not in name)
        problems = [
            f"The map of {one['name']} folds. Fit the atlas with --model flow."
            for one in rows
            if one["least_jacobian"] <= 0
        ]
        problems += [
            f"The sampler hardly moved on {one['name']}, so its spreads are wrong. Check that it"
            " belongs."
            for one in rows
            if one.get("acceptance_rate", 1) < 0.2
        ]
        summary = {"converged": not problems, "problems": problems, "scans": rows, "seed": job.seed}
        files[-1].write_text(json.dumps(summary, indent=2) + "\n", encoding="utf-8")
    return summary
