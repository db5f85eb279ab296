"""One call from images to an atlas, by the model that suits them. Checks come before JAX."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from grenander.models.errors import (
    MAX_DRAWS,
    MAX_ITERATIONS,
    InputError,
    require_choice,
    require_count,
    require_positive,
    require_seed,
)
from grenander.workflow.atlas.training import training_set
from grenander.workflow.checkpoint import Checkpoint
from grenander.workflow.io.labels import read_labels
from grenander.workflow.io.paths import PathLike
from grenander.workflow.io.scan import Scan
from grenander.workflow.io.scans import (
    ScansLike,
    companions,
    file_names,
    left_out,
    open_scans,
    require_sizes,
)
from grenander.workflow.result import Result, load_tree, remembering_inputs

if TYPE_CHECKING:
    from grenander.workflow.anatomy.result import AnatomicalAtlas
    from grenander.workflow.atlas.result import Atlas

_SMALL = 32**2  # pixels


def load_atlas(path: PathLike) -> "Atlas | AnatomicalAtlas":
    """Of either kind, from the folder that `save` wrote."""
    tree = load_tree(path, "atlas", "anatomical atlas")
    from grenander.workflow.anatomy.result import AnatomicalAtlas
    from grenander.workflow.atlas.result import Atlas

    return Atlas(tree) if tree.attrs["kind"] == Atlas.kind else AnatomicalAtlas(tree)


def _is_anatomy(scans: Sequence[Scan]) -> bool:
    first = scans[0]
    if first.form != "array" or first.positions is not None:
        return True
    large = len(first.shape) <= 3 and math.prod(first.shape) > _SMALL
    return large or any(np.isnan(one.read()).any() for one in scans)


def _stack(scans: Sequence[Scan]) -> np.ndarray:
    """(image, *grid, channel)."""
    require_sizes(scans)
    for scan in scans:
        even = scan.positions is None or np.allclose(np.diff(scan.positions, 2), 0)
        alike = scan.shape == scans[0].shape and np.allclose(
            scan.affine[:-1, :-1], scans[0].affine[:-1, :-1]
        )
        if not (even and alike):
            raise InputError(
                f"Classes and mixtures need one even grid for all images, and {scan.name} has"
                " another. Fit each class on its own."
            )
    return np.stack([np.moveaxis(scan.read(), 0, -1) for scan in scans])


def _with_pairs[Fit: Result](atlas: Fit, scans: Sequence[Scan], **own: Iterable[Any]) -> Fit:
    """For the summary: what each file was paired with."""
    if file_names(scans):
        columns = {name: ("scan", list(values)) for name, values in own.items()}
        atlas.tree["pairs"] = xr.Dataset(columns, {"scan": file_names(scans)})
    return atlas


@remembering_inputs
def fit_atlas(
    images: ScansLike,
    labels: PathLike | ArrayLike | None = None,
    *,
    model: str = "auto",
    mask: ScansLike | None = None,
    per_class: int | None = None,
    components: int | Literal["auto"] = "auto",
    method: str = "hmc",
    bayesian: bool = False,
    plain: bool = False,
    iterations: int | None = None,
    draws: int | None = None,
    batch: int | None = None,
    resolution: float | None = None,
    priors: Mapping[str, Any] | None = None,
    spacing: float | None = None,
    modes: int | None = None,
    channels: bool | None = None,
    initial_components: ArrayLike | None = None,
    checkpoint: PathLike | None = None,
    resume: bool = False,
    overwrite: bool = False,
    seed: int | None = None,
    progress: bool = False,
) -> "Atlas | AnatomicalAtlas":
    """Fit deformable templates: an `Atlas` of mixtures by class, or one `AnatomicalAtlas`.

    Args:
        images: a stack with the image index first, or its .npy or .npz file; folders, patterns or
            files of NIfTI or pictures; or a table of curves, with their places as its header.
        labels: a class for each image, or their file, whose column `file` may say which is whose.
            Without them all images are one class.
        model: "splines", for classes and mixtures of small images, or "flow", for one template
            under fine, invertible deformations. "auto" takes the flow for scans in files, uneven
            curves, missing values and images of over 1,024 pixels, unless an option needs splines.
        mask: for the flow, where the scans count: one for all, or one each, given as `images` are.
            Files pair by the subject in their names.
        per_class: draw this many images of each class, by the seed.
        components: templates for each class. "auto" chooses by cross-validation.
        method: SAEM with "hmc" or with the hybrid "gibbs" sampler, or EM with the "mode".
        bayesian: also draw the parameters, which gives the templates credible bands.
        plain: the slides' model: no gain or offset for each image, and no floor under the noise.
        iterations: of SAEM, after the noise level has stopped falling. By default a class that
            has not settled runs again.
        draws: for each of four chains after the fit, which run on if they disagree.
        batch: for the flow, the most scans in an iteration; 64 by default.
        resolution: for the flow, the least side of the template's voxels, in the scans' units. By
            default it is the scans' own, or what leaves 16 million voxels.
        priors: a NumPyro distribution or a fixed number for `noise`, in the usual image's grey
            levels; for the flow's `strain`; and for the splines' `deformation_scale`.
        spacing: pixels between the template's kernels; by default from the images' detail.
        modes: basis functions of the displacement along each axis.
        channels: whether the last axis holds channels; by default, if it is shorter than 5.
        initial_components: each image's component at the start, instead of k-means.
        checkpoint: a folder for the state of the run, which `resume` goes on from. Another run's
            state is replaced only with `overwrite`.
        seed: by default a fresh one, which the result records.
    """
    require_choice("model", model, ("auto", "splines", "flow"))
    if not isinstance(priors := {} if priors is None else priors, Mapping):
        raise InputError("priors must map names to NumPyro distributions or numbers.")
    given = {
        "labels": labels,
        "per_class": per_class,
        "spacing": spacing,
        "modes": modes,
        "initial_components": initial_components,
        "components": None if components in ("auto", 1) else components,
        "method": None if method == "hmc" else method,
        "bayesian": bayesian or None,
        "plain": plain or None,
        "deformation_scale": priors.get("deformation_scale"),
    }
    needs_splines = [name for name, one in given.items() if one is not None]
    needs_splines += ['model "splines"'] * (model == "splines")
    of_flows = {
        "mask": mask,
        "batch": batch,
        "resolution": resolution,
        "strain": priors.get("strain"),
    }
    needs_flow = [name for name, value in of_flows.items() if value is not None]
    needs_flow += ['model "flow"'] * (model == "flow")
    if needs_splines and needs_flow:
        raise InputError(f"{needs_splines[0]} is for splines, and {needs_flow[0]} for the flow.")
    require_choice("method", method, ("hmc", "gibbs", "mode"))
    for name, count, least, most in (
        ("iterations", iterations, 1, MAX_ITERATIONS),
        ("batch", batch, 2, math.inf),
        ("draws", draws, 4, MAX_DRAWS),
    ):
        require_count(name, least if count is None else count, least, most)
    if resolution is not None:
        require_positive("resolution", resolution)
    saved = Checkpoint(checkpoint, resume=resume, overwrite=overwrite)
    settings: dict[str, Any] = {
        "iterations": iterations,
        "draws": draws,
        "seed": require_seed(seed),
    }
    scans = open_scans(images, channels=channels)
    if needs_splines or not (needs_flow or _is_anatomy(scans)):
        settings |= {
            "components": components,
            "method": method,
            "bayesian": bayesian,
            "plain": plain,
        }
        settings |= {"per_class": per_class, "spacing": spacing, "modes": modes}
        if (stack := scans[0].stack) is None or scans[0].positions is not None:
            stack = _stack(scans)
            channels = stack.shape[-1] > 1
            stack = stack if channels else stack[..., 0]
        classes = None if labels is None else read_labels(labels, len(scans), file_names(scans))
        training = training_set(stack, classes, initial_components, channels, settings)
        from grenander.workflow.atlas.mixture import fit_mixtures

        mixtures = fit_mixtures(training, settings, priors, saved, progress=progress)
        return mixtures if classes is None else _with_pairs(mixtures, scans, label=classes)
    require_sizes(scans)
    masks = [] if mask is None else companions(mask, "masks", scans, shared=True)
    from grenander.workflow.anatomy.fit import fit_anatomy

    settings |= {"left_out": left_out(images), "batch": batch, "progress": progress}
    settings |= {"resolution": resolution, "priors": priors}
    own_masks: Sequence[Scan | None] = [None] * len(scans) if mask is None else masks
    atlas = fit_anatomy(scans, own_masks, saved, **settings)
    return _with_pairs(atlas, scans, mask=[own_mask.name for own_mask in masks]) if masks else atlas
