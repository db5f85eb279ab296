"""The jobs on torn images. Each reads and checks its input before it imports JAX."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from grenander.models.curves import MAX_ARCS
from grenander.models.errors import (
    MAX_DRAWS,
    MAX_ITERATIONS,
    InputError,
    require_count,
    require_seed,
)
from grenander.workflow.cutset.curves import curves_on
from grenander.workflow.cutset.hypotheses import NO_CUT, Family, Hypotheses, named_hypotheses
from grenander.workflow.io.paths import PathLike
from grenander.workflow.io.polylines import CurvesLike
from grenander.workflow.io.scans import ScansLike, open_scans, require_sizes
from grenander.workflow.io.single_pictures import PictureLike, read_picture
from grenander.workflow.result import Result, load_tree, remembering_inputs

if TYPE_CHECKING:
    from grenander.workflow.tear.result import TearFit
    from grenander.workflow.tear.template import TornTemplate

MAX_SITES = 150**2  # the work grows with their square
MAX_IMAGES = 200
_ATLASES = ("atlas", "anatomical atlas", "torn template")


def _labelled(image: np.ndarray) -> xr.DataArray:
    coords = {
        axis: (axis, np.arange(1.0 * side), {"units": "pixels"})
        for axis, side in zip("yx", image.shape, strict=True)
    }
    return xr.DataArray(
        image[None],
        {"component": ["image"]} | coords,
        ("component", "y", "x"),
        attrs={"picture": 1},
    )


def _template(source: PictureLike | Result, image: np.ndarray) -> np.ndarray:
    if isinstance(source, Result):
        tree = source.tree
    elif isinstance(source, PathLike) and (Path(source).is_dir() or Path(source).suffix == ".nc"):
        tree = load_tree(source, *_ATLASES)
    else:
        return read_picture(source, "The template")
    if tree.attrs["kind"] not in _ATLASES:
        raise InputError(f"A {tree.attrs['kind']} is no template.")
    from grenander.workflow.tear.fit import atlas_template

    return read_picture(atlas_template(tree, image), "The atlas's template")


@remembering_inputs
def fit_tear(
    template: PictureLike | Result,
    image: PictureLike,
    *,
    curve: CurvesLike | None = None,
    hypotheses: Hypotheses | None = None,
    arcs: int | str = "auto",
    block: int | None = None,
    draws: int = 200,
    seed: int | None = None,
    progress: bool = False,
) -> "TearFit":
    """Register an image to its template across tears: image(z) ≈ template(z − displacement(z)).

    Args:
        template: a picture (see `read_picture`), or a fitted atlas or its folder. Of several
            templates, the one that suits the image best is taken.
        image: a picture of about the same shape.
        curve: a known tear, in the image's columns x and rows y.
        hypotheses: rival tears, as for `compare_cutsets`. The best is used, which may be none.
        arcs: without those, how many tears to find; "auto" for as many as the evidence asks for.
        block: pixels along the side of a site; by default the fewest for 22,500 sites or less.
        draws: of the tears, for each of four chains.
        seed: by default a fresh one, which the result records.
    """
    require_count("draws", draws, 25, MAX_DRAWS)
    if arcs != "auto":
        require_count("arcs", arcs, 0, MAX_ARCS)
    if (curve is not None) + (hypotheses is not None) + (arcs != "auto") > 1:
        raise InputError("Give a known curve, rival hypotheses or a number of arcs: only one.")
    seed, measured = require_seed(seed), _labelled(picture := read_picture(image, "The image"))
    least = int(np.ceil(np.sqrt(picture.size / MAX_SITES)))
    require_count(
        "block",
        block := least if block is None else block,
        least,
        max(min(picture.shape) // 12, least),
    )
    if min(picture.shape) < 8 * block:
        raise InputError(f"The image is too narrow for blocks of {block} pixels. Crop its length.")
    given: dict[str, list[np.ndarray]] = {}
    if curve is not None:
        given = {NO_CUT: [], "known": curves_on(measured, curve, "The curve")}
        if not given["known"]:
            raise InputError("The known curve is empty.")
    elif hypotheses is not None:
        for name, one in named_hypotheses(hypotheses, measured).items():
            if isinstance(one, Family):
                raise InputError("Rival tears are given curves. Leave them out to search for any.")
            given[name] = one
    reference = _template(template, picture)
    if np.abs(np.log(np.divide(reference.shape, picture.shape))).max() > np.log(1.25):
        raise InputError(
            f"The template has shape {reference.shape} and the image {picture.shape}. Crop or"
            " resample them to about one shape."
        )
    from grenander.workflow.tear.fit import fitted

    settings = {"arcs": "known" if curve is not None else "rivals" if given else arcs}
    settings |= {"block": block, "draws": draws, "seed": seed}
    return fitted(reference, measured, given, settings, progress=progress)


@remembering_inputs
def fit_torn_template(
    images: ScansLike,
    curve: CurvesLike = (),
    *,
    iterations: int = 30,
    seed: int | None = None,
    progress: bool = False,
) -> "TornTemplate":
    """One continuous template from images that are each torn, differently, along a known curve.

    Args:
        images: pictures of one shape, as for `fit_atlas`: up to 200, of up to 22,500 pixels.
        curve: in their columns x and rows y. Without it the deformations are smooth.
        iterations: of SAEM.
        seed: by default a fresh one, which the result records.
    """
    require_count("iterations", iterations, 4, MAX_ITERATIONS)
    seed, scans = require_seed(seed), open_scans(images)
    require_count("The number of images", len(scans), 2, MAX_IMAGES)
    require_sizes(scans)
    for scan in scans:
        if scan.shape != scans[0].shape or np.prod(scan.shape) > MAX_SITES:
            raise InputError(
                f"{scan.name} has shape {scan.shape}. All need one shape, of at most"
                f" {MAX_SITES:,} pixels."
            )
    stack = np.array([read_picture(np.moveaxis(one.read(), 0, -1), one.name) for one in scans])
    curves = curves_on(_labelled(stack[0]), curve, "The curve")
    from grenander.workflow.tear.template import learned

    return learned(stack, curves, {"iterations": iterations, "seed": seed}, progress=progress)
