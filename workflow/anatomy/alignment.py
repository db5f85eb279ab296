"""A scan's map to an atlas of either kind or to a plain template, and draws of it."""

from collections.abc import Iterable
from functools import cached_property, partial
from typing import NamedTuple, Protocol

import jax
import numpy as np
from scipy import linalg

from grenander.inference.anatomy import pose, registration, stripping
from grenander.inference.anatomy.stages import sampled_level
from grenander.inference.anatomy.stripping import Body
from grenander.inference.diagnostics import CHAINS
from grenander.models.anatomy.flow import Warp
from grenander.models.anatomy.pose import background
from grenander.models.anatomy.prior import pyramid
from grenander.models.errors import InputError
from grenander.models.grid import block_means
from grenander.models.robust import level_of
from grenander.models.template import Splines
from grenander.models.template.curvature import gauss_newton
from grenander.models.template.model import whiten
from grenander.workflow.anatomy.scan_map import ScanMap, node_weights, warp_of
from grenander.workflow.anatomy.space import Space, read_values, standardised
from grenander.workflow.anatomy.target import Target
from grenander.workflow.atlas.result import Atlas
from grenander.workflow.io.scan import Scan

_curvature = jax.jit(
    lambda splines, component, mode: gauss_newton(splines, whiten(splines, component), mode)
)


@jax.jit
def _spline_warp(splines: Splines, deformation: jax.Array) -> Warp:
    moved = splines.displacement(deformation)
    return Warp(-moved, moved, jax.numpy.ones(len(moved)))


class Alignment(NamedTuple):
    mode: ScanMap
    draws: Iterable[Warp]
    notes: dict[str, float]


class Aligner(Protocol):
    space: Space
    grid: Scan  # on which maps to the template are given
    weights: np.ndarray  # see `node_weights`
    usual_explained: float  # the share of its variance that the template explains in a scan

    def align(self, scan: Scan, mask: Scan | None, draws: int, seed: int) -> Alignment: ...


class FlowAligner:
    def __init__(self, target: Target, like: Scan) -> None:
        """Uneven curves are all `like` this one."""
        self.target, self.space, self.grid = target, target.space, target.grid
        self.weights = node_weights(target.flow, target.shown_template)
        self.usual_explained = target.usual_explained
        self._flow = self.space.flow(like, target.flow)
        flows = pyramid(self._flow, self.space.voxel)
        self._levels = registration.levels_of(flows, target.anatomy, target.noise)
        self._sampled = sampled_level(flows)
        self._body = Body(0.0, stands_alone=False)
        if len(self.space.shape) > 1:
            self._thumbnail = self.space.thumbnail(self.space.as_scan(), target.shown_template)
            self._body = Body.of(self._thumbnail, target.shown_template)

    def _posed(self, scan: Scan, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        space = self.space
        if len(values) != len(self.target.anatomy.template):
            raise InputError(f"{scan.name} has {len(values)} channels, unlike the template.")
        if len(space.shape) == 1:
            return np.eye(2), standardised(space.posed(scan, values, np.eye(2)), self.target.level)
        thumbnail = space.thumbnail(scan, values)
        by_outline, within = pose.find_pose(self._thumbnail, thumbnail), None
        own_body, template_body = Body.of(thumbnail, values), self._body
        if is_smaller := own_body.may_lie_within(template_body):
            view = space.thumbnail(scan, values, stripping.ZOOM)
            within = stripping.pose_within(self._close_view, view, by_outline)
        elif template_body.may_lie_within(own_body):
            view = space.thumbnail(scan, values, stripping.ZOOM)
            backward = stripping.pose_within(view, self._close_view, np.linalg.inv(by_outline))
            within = None if backward is None else np.linalg.inv(backward)
        own_pose = by_outline if within is None else within
        values = space.posed(scan, values, own_pose)
        values = standardised(values, level_of(values))
        if within is not None:
            stripped = values if is_smaller else self.target.shown_template
            values = stripping.within_body(values, stripped)
        return own_pose, values

    @cached_property
    def _close_view(self) -> pose.Thumbnail:
        return self.space.thumbnail(
            self.space.as_scan(), self.target.shown_template, stripping.ZOOM
        )

    def align(self, scan: Scan, mask: Scan | None, draws: int, seed: int) -> Alignment:
        values = read_values(scan, mask)
        is_masked = np.isnan(values).any()
        own_pose, values = self._posed(scan, values)
        if is_masked and self._body.stands_alone:
            empty = background(self.target.shown_template)
            best = registration.mode_by_outline(self._levels, values, empty)
        else:
            best = registration.find_mode(self._levels, values)
        level = self._levels[self._sampled]
        values = block_means(values, level.flow.strides)
        coarse = registration.mode_from(level, values, best.deformation[level.terms])
        found = registration.sample(seed, coarse, draws)
        deformations = registration.about(seed, best, coarse, level.terms, found)
        notes = {
            "explained": best.appraisal.explained,
            "acceptance_rate": found.acceptance_rate.mean(),
            "rhat": registration.typical_rhat(coarse, found),
        }
        warp = partial(warp_of, self._flow)
        mode = ScanMap(self.space, self.space.placement(scan, own_pose), warp(best.deformation))
        return Alignment(mode, map(warp, deformations), notes)


class SplineAligner:
    """To the component that fits best, with draws from Laplace's approximation."""

    def __init__(self, atlas: Atlas) -> None:
        shape, self.atlas = atlas.splines.grid_shape, atlas
        self.space = Space(shape, np.eye(len(shape) + 1), "array")
        self.grid, self.weights = self.space.as_scan(), np.ones(shape)
        self.usual_explained = 1 - float(max(part.noise_variance for part in atlas.components))
        self._splines, self._components = jax.device_put((atlas.splines, atlas.components))

    def align(self, scan: Scan, mask: Scan | None, draws: int, seed: int) -> Alignment:
        atlas, image = self.atlas, np.moveaxis(scan.read(), 0, -1)
        if mask or scan.shape != self.space.shape or image.size != np.prod(atlas.image_shape):
            raise InputError(
                f"This atlas takes whole images of shape {atlas.image_shape}. For masks or other"
                " shapes, fit one with --model flow."
            )
        found = atlas.register(image := image.reshape(atlas.image_shape)).isel(image=0)
        best = int(found["log_likelihood"].values.argmax())
        mode = found["deformation"].values[best]
        root = linalg.cholesky(np.float64(_curvature(self._splines, self._components[best], mode)))
        white = np.random.default_rng(seed).normal(size=(len(mode), CHAINS * draws))
        deformations = mode + linalg.solve_triangular(root, white).T
        explained = 1 - np.mean((image - atlas.render(best, mode)) ** 2) / (image.var() + 1e-30)
        warp = partial(_spline_warp, self._splines)
        placed = ScanMap(
            self.space, self.space.placement(scan, np.eye(len(scan.shape) + 1)), warp(mode)
        )
        return Alignment(
            placed, map(warp, deformations), {"explained": explained, "component": best}
        )
