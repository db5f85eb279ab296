"""A field without its noise and gaps, smoothed up to its curves but never across them."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
import xarray as xr
from threadpoolctl import threadpool_limits

from grenander.inference.cutset import family
from grenander.inference.cutset.component import Component
from grenander.inference.parallel import map_in_threads
from grenander.inference.progress import Progress
from grenander.workflow.cutset import tree
from grenander.workflow.cutset.curves import curves_group
from grenander.workflow.cutset.frame import Frame
from grenander.workflow.cutset.observed import (
    MAX_CELLS,
    Observed,
    at_full_resolution,
    observe,
    shows_outliers,
)
from grenander.workflow.cutset.options import Options
from grenander.workflow.cutset.sides import interpolated
from grenander.workflow.cutset.smoothing import Smoothing
from grenander.workflow.io.fields import is_grid

_MAX_PIXELS, _MAX_CELLS = 256**2, 150**2  # for a grid with flaws; for scattered points
_CELLS_A_SPACING = 2
_STORED_VALUES = 2**23  # of draws
_SETTINGS = 10  # draws of the parameters, among which those of the field are shared
_UNCERTAIN_SETTINGS = 40  # where they are draws of the curves too
_PARAMETER_DRAWS = 25  # for each chain


class _Setting(NamedTuple):
    curves: Sequence[np.ndarray]
    draws: int  # of the field


def _fitted(measured: xr.DataArray, curves: list[np.ndarray], options: Options) -> Observed:
    if is_grid(measured) and measured[0].size > MAX_CELLS and not measured.isnull().any():
        coarse = observe(measured, options, curves=curves).under(curves)
        if finer := at_full_resolution(coarse, options):
            finer = finer.under(curves)
            if not shows_outliers(finer):
                return finer
    most = _MAX_PIXELS if is_grid(measured) else _MAX_CELLS
    return observe(measured, options, most, curves, _CELLS_A_SPACING).under(curves)


def _smooth_component(
    rng: np.random.Generator,
    observed: Observed,
    component: Component,
    positions: np.ndarray,
    settings: Sequence[_Setting],
    progress: Progress,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The mean, the standard deviation, and the draws that are stored."""
    measured, frame = observed.measured, observed.frame
    plane = observed.planes[observed.components.index(component)]
    # A grid is answered on its own pixels, even where it was modelled in blocks of them.
    shown = Frame.of(measured) if is_grid(measured) else frame
    places = frame.to_lattice(shown.from_lattice(np.indices(shown.shape)[::-1].reshape(2, -1).T))
    draws, cutsets = (
        sum(one.draws for one in settings),
        [observed.edges(one.curves) for one in settings],
    )
    stored = int(np.clip(_STORED_VALUES // (len(places) * len(measured)), 1, draws))
    means, squares, kept = [], 0.0, []
    for setting, edges, position in zip(settings, cutsets, positions, strict=True):
        cut = component.cut_by(edges, max(map(len, cutsets)))
        mean, fields = cut.smoothed(position, int(rng.integers(2**31)), setting.draws)
        fields = np.concatenate([mean[None], fields]) + plane
        if shown.shape != frame.shape:
            lines = [frame.to_lattice(curve) for curve in setting.curves]
            fields = interpolated(fields, places, lines).reshape(-1, *shown.shape)
        means.append(fields[0].copy())
        squares += ((fields[1:] - fields[0]) ** 2).sum(axis=0)
        kept += list(fields[1 : 1 + -(-stored // len(settings))].copy())
        progress.step()
    sd = np.sqrt(squares / draws + np.var(means, axis=0))
    return np.mean(means, axis=0), sd, np.array(kept[:stored])


def smooth_across(
    measured: xr.DataArray, typical: list[np.ndarray], arcs: np.ndarray | None, options: Options
) -> Smoothing:
    """See `smooth_field`. `arcs` are the `CurveFit.draws` of curves that are uncertain."""
    rng = np.random.default_rng(options.seed)
    count = min(_SETTINGS if arcs is None else _UNCERTAIN_SETTINGS, options.draws)
    curves = [typical] * count
    if arcs is not None:
        curves = [list(arcs[draw]) for draw in np.linspace(0, len(arcs) - 1, count).astype(int)]
    shares = np.array_split(range(options.draws), count)
    settings = [_Setting(own, len(share)) for own, share in zip(curves, shares, strict=True)]
    with (
        jax.enable_x64(True),
        threadpool_limits(1, user_api="blas"),
        Progress(options.progress) as progress,
    ):
        progress.stage("Fitting", 2, after=3)
        observed = _fitted(measured, typical, options)
        progress.stage("Weighing parameters", 2, family.STEPS * len(measured), after=1)
        sample = family.sample_parameters(rng, observed.components, _PARAMETER_DRAWS, progress)
        observed = observed._replace(components=sample.components)
        chosen = np.linspace(0, sample.lp.size - 1, count).astype(int)
        progress.stage("Smoothing", 1, count * len(measured))
        found = map_in_threads(
            lambda job: _smooth_component(
                job[0], observed, job[1], np.concatenate(job[2])[chosen], settings, progress
            ),
            zip(rng.spawn(len(measured)), observed.components, sample.parameters, strict=True),
        )
        groups = observed.groups() | {"residuals": tree.residual_group(observed, sample.cutsets[0])}
    mean, sd, fields = map(np.array, zip(*found, strict=True))
    names, frame = {"component": measured["component"].values}, observed.frame
    grid = {axis: measured[axis] for axis in "xy"} if is_grid(measured) else frame.coords(measured)
    dims, units = ("component", "y", "x"), {"units": measured.attrs["units"]}
    groups["field"] = xr.Dataset(
        {
            "mean": (dims, mean, units),
            "sd": (dims, sd, units),
            "draws": (("draw", *dims), fields.swapaxes(0, 1), units),
        },
        names | grid,
    )
    parameters = tree.parameter_draws(observed, sample).drop_vars(tree.SAMPLE_DIMS)
    parameters = (
        parameters.stack(setting=tree.SAMPLE_DIMS, create_index=False) if parameters else parameters
    )
    groups["parameters"] = parameters.assign(
        effective_draws=("component", np.full(len(measured), sample.convergence.effective_draws))
    ).assign_attrs(pareto_k=sample.evidence.pareto_k)
    groups["curves"] = curves_group(typical)
    own = {"draws": options.draws, "seed": options.seed, "uncertain_curves": arcs is not None}
    return Smoothing.from_groups(groups, observed.settings() | own)
