"""Registration's two entry points, which read and check their input before they import JAX."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import xarray as xr

from grenander.models.errors import MAX_DRAWS, InputError, require_count, require_seed
from grenander.workflow.atlas.fit import load_atlas
from grenander.workflow.io.output import check_writable, result_files
from grenander.workflow.io.paths import IMAGE_FORMS, PathLike, files_named, suffix_of
from grenander.workflow.io.scan import Scan
from grenander.workflow.io.scans import ScansLike, open_scans, require_sizes

if TYPE_CHECKING:
    from grenander.workflow.anatomy.maps import Registrar
    from grenander.workflow.anatomy.result import AnatomicalAtlas
    from grenander.workflow.atlas.result import Atlas


def _opened(path: PathLike) -> "Atlas | AnatomicalAtlas | Scan":
    if suffix_of(Path(path)) not in IMAGE_FORMS:
        return load_atlas(path)
    require_sizes(image := open_scans(path))
    return image[0]


def _registrar(
    atlas: "Atlas | AnatomicalAtlas | PathLike",
    images: ScansLike,
    carry: ScansLike | None = None,
    carry_back: ScansLike | None = None,
    mask: ScansLike | None = None,
    draws: int = 10,
    seed: int | None = None,
    progress: bool = False,
) -> "Registrar":
    require_count("draws", draws, 4, MAX_DRAWS)
    scans, settings = open_scans(images), (draws, require_seed(seed), progress)
    fitted = _opened(atlas) if isinstance(atlas, PathLike) else atlas
    from grenander.workflow.anatomy.maps import Registrar

    return Registrar(fitted, scans, {"carried": carry, "carried_back": carry_back}, mask, settings)


def register_scans(
    atlas: "Atlas | AnatomicalAtlas | PathLike",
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
    a posterior standard deviation, such as `displacement_sd`. `shape_jacobian` is the Jacobian over
    the scan's overall `size`.

    Args:
        atlas: a fit, or its folder; or the file of one image, which may be of another contrast.
        images, mask: see `fit_atlas`.
        carry: a label map for each scan, which comes back in the template's space as `carried`.
            Files pair by the subject in their names.
        carry_back: one in the template's space, which comes back in each scan's as `carried_back`.
        draws: for each of four chains, behind the spreads.
    """
    return list(_registrar(atlas, images, carry, carry_back, mask, draws, seed, progress))


def write_registrations(
    out: PathLike, *, overwrite: bool = False, **arguments: Any
) -> dict[str, Any]:
    """`register_scans` into a folder, a scan at a time. Returns what `summary.json` holds."""
    result, *own = result_files(out)
    if result.exists():
        raise InputError(f"{out} holds a result, whose report would be lost. Choose another place.")
    check_writable(own, overwrite=overwrite)
    registrar = _registrar(**arguments)
    from grenander.workflow.anatomy.map_files import write_maps

    return write_maps(
        Path(out), registrar, overwrite=overwrite, inputs=list(files_named(arguments))
    )
