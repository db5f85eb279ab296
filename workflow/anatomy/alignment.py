"""A scan's map to an atlas of either kind, and draws of it."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

import jax
import numpy as np
from scipy import linalg

from grenander.inference.anatomy import moves, registration
from grenander.inference.diagnostics import CHAINS, rhat_and_ess
from grenander.models.anatomy.flow import Flow, Warp
from grenander.models.anatomy.prior import blurs
from grenander.models.errors import InputError
from grenander.models.robust import level_of
from grenander.models.template import Splines
from grenander.models.template.curvature import gauss_newton
from grenander.models.template.model import whiten
from grenander.workflow.anatomy.result import AnatomicalAtlas
from grenander.workflow.anatomy.space import Space
from grenander.workflow.atlas.result import Atlas
from grenander.workflow.io.scan import Scan

_warp = jax.jit(Flow.warp)
_curvature = jax.jit(lambda splines, one, mode: gauss_newton(splines, whiten(splines, one), mode))


@jax.jit
def _spline_warp(splines: Splines, deformation: jax.Array) -> Warp:
    moved = splines.displacement(deformation)
    return Warp(-moved, moved, jax.numpy.ones(len(moved)))


class Alignment(NamedTuple):
    mode: Warp
    draws: Iterable[Warp]
    notes: dict[str, float]


type Aligner = Callable[[int], Alignment]  # by the scan's number


def _by_flow(
    atlas: AnatomicalAtlas, scans: list[Scan], masks: list[Scan] | None, draws: int, seed: int
) -> Aligner:
    space, anatomy = atlas.space, atlas.anatomy
    flow = space.flow(scans[0], atlas.flow)
    views = [
        moves.view_of(flow, anatomy, one.astype("f")) for one in blurs(space.shape, space.voxel)
    ]

    def align(number: int) -> Alignment:
        values = space.resampled(scan := scans[number], masks[number] if masks else None)
        features = space.features(values, level_of(values) if values.ndim > 2 else atlas.level)
        if len(features) != len(anatomy.template):
            raise InputError(f"{scan.name} has {len(values)} channels, unlike the atlas's scans.")
        mode = registration.find_mode(flow, views, features)
        found = registration.sample(seed, flow, views[-1], features, mode, draws)
        rhat = rhat_and_ess(found.deformation[..., np.asarray(views[-1].whitener.coarse)])[0]
        notes = {"acceptance_rate": found.acceptance_rate.mean(), "rhat": np.median(rhat)}
        warps = (_warp(flow, one) for one in np.concatenate(found.deformation))
        return Alignment(_warp(flow, mode), warps, notes)

    return align


def _by_splines(
    atlas: Atlas, scans: list[Scan], masks: list[Scan] | None, draws: int, seed: int
) -> Aligner:
    """To the component that fits best, with draws from Laplace's approximation."""

    splines, components = jax.device_put((atlas.splines, atlas.components))
    warp = partial(_spline_warp, splines)

    if masks or any(scan.shape != splines.grid_shape for scan in scans):
        raise InputError(
            f"This atlas takes whole images of shape {atlas.image_shape}. For masks or other"
            " shapes, fit one with --model flow."
        )
    images = np.array([np.moveaxis(scan.read(), 0, -1) for scan in scans])
    if images[0].size != np.prod(atlas.image_shape):
        raise InputError(f"This atlas takes images of shape {atlas.image_shape}.")
    found = atlas.register(images.reshape(-1, *atlas.image_shape))
    chosen, modes = found["log_likelihood"].values.argmax(axis=1), found["deformation"].values

    def align(number: int) -> Alignment:
        mode = modes[number, best := int(chosen[number])]
        root = linalg.cholesky(np.float64(_curvature(splines, components[best], mode)))
        white = np.random.default_rng(seed).normal(size=(len(mode), CHAINS * draws))
        deformations = mode + linalg.solve_triangular(root, white).T
        return Alignment(warp(mode), map(warp, deformations), {"component": best})

    return align


def space_of(atlas: Atlas | AnatomicalAtlas) -> Space:
    if isinstance(atlas, AnatomicalAtlas):
        return atlas.space
    return Space(atlas.splines.grid_shape, np.eye(len(atlas.splines.grid_shape) + 1), "array")


def aligner(
    atlas: Atlas | AnatomicalAtlas,
    scans: list[Scan],
    masks: list[Scan] | None,
    draws: int,
    seed: int,
) -> Aligner:
    if isinstance(atlas, AnatomicalAtlas):
        return _by_flow(atlas, scans, masks, draws, seed)
    return _by_splines(atlas, scans, masks, draws, seed)
