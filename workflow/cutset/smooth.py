"""A field without its noise and gaps, smoothed up to its curves but never across them."""

import jax
import numpy as np
import xarray as xr

from grenander.inference.cutset.component import Component
from grenander.inference.cutset.parameters import few_draws
from grenander.inference.parallel import map_in_threads
from grenander.workflow.cutset import observed as observing
from grenander.workflow.cutset import tree
from grenander.workflow.cutset.cells import interpolated
from grenander.workflow.cutset.curves import curves_group
from grenander.workflow.cutset.field import is_grid
from grenander.workflow.cutset.frame import Frame
from grenander.workflow.cutset.smoothing import Smoothing

_MAX_PIXELS, _MAX_CELLS = 256**2, 150**2  # for a grid with gaps or outliers; for scattered points
_CELLS_A_SPACING = 2
_STORED_VALUES = 2**23  # of draws
_SETTINGS = 10  # draws of the curves and the parameters, among which those of the field are shared


def smoothed(
    measured: xr.DataArray,
    typical: list[np.ndarray],
    arcs: np.ndarray | None,
    boundary: str,
    block: int | None,
    draws: int,
    seed: int,
    progress: bool,
) -> Smoothing:
    """See `smooth_field`. `arcs` are the `CurveFit.draws` of curves that are uncertain."""
    rng, uncertain = np.random.default_rng(seed), []
    if arcs is not None:
        chosen = np.linspace(0, len(arcs) - 1, 4 * _SETTINGS).astype(int)
        uncertain = [list(arcs[one]) for one in chosen]
    settings = uncertain or [typical] * _SETTINGS
    counts = [len(part) for part in np.array_split(range(draws), min(len(settings), draws))]

    with jax.enable_x64(True):
        observed = observing.complete_under(measured, boundary, block, [typical])
        if observed is None:
            most = _MAX_PIXELS if is_grid(measured) else _MAX_CELLS
            observed = observing.surveyed(
                measured, boundary, block or 1, most, typical, _CELLS_A_SPACING
            )
            observed = observed.relabelled(observed.edges(typical))
        frame, edges = observed.frame, observed.edges(typical)
        cutsets = [observed.edges(one) for one in uncertain] or [edges] * len(settings)
        # A grid is answered on its own pixels, even where it was modelled in blocks of them.
        shown = Frame.of(measured) if is_grid(measured) else frame
        places = frame.to_lattice(
            shown.from_lattice(np.indices(shown.shape)[::-1].reshape(2, -1).T)
        )
        stored = int(np.clip(_STORED_VALUES // (len(places) * len(measured)), 1, draws))

        def one_component(
            job: tuple[np.random.Generator, Component, np.ndarray, np.ndarray],
        ) -> tuple:
            own_rng, component, plane, start = job
            capacity = max(map(len, cutsets))
            positions, worth = few_draws(
                own_rng, component.cut_by(edges, capacity), start, len(counts)
            )
            means, squares, kept = [], 0.0, []
            for lines, cut, position, count in zip(
                settings, cutsets, positions, counts, strict=False
            ):
                mean, fields = component.cut_by(cut, capacity).smoothed(
                    position, int(own_rng.integers(2**31)), count
                )
                fields = np.concatenate([mean[None], fields]) + plane
                if shown.shape != frame.shape:
                    fields = interpolated(
                        fields, places, [frame.to_lattice(one) for one in lines]
                    ).reshape(-1, *shown.shape)
                means.append(fields[0].copy())
                squares += ((fields[1:] - fields[0]) ** 2).sum(axis=0)
                kept += list(fields[1 : 1 - (-stored // len(counts))].copy())
            sd = np.sqrt(squares / draws + np.var(means, axis=0))
            return np.mean(means, axis=0), sd, np.array(kept[:stored]), np.exp(positions), worth

        jobs = zip(
            rng.spawn(len(measured)),
            observed.components,
            observed.planes,
            observed.parameters,
            strict=True,
        )
        found = map_in_threads(one_component, jobs, "Smoothing", progress=progress)
        residuals = tree.residual_group(observed, edges, observed.parameters)
    mean, sd, fields, parameters, worth = map(np.array, zip(*found, strict=True))
    names = {"component": measured["component"].values}
    grid = {axis: measured[axis] for axis in "xy"} if is_grid(measured) else frame.coords(measured)
    dims, units = ("component", "y", "x"), {"units": measured.attrs["units"]}
    values = {
        name: (("component", "setting"), parameters[..., site])
        for site, name in enumerate(observed.components[0].names)
    }
    groups = {
        "field": xr.Dataset(
            {
                "mean": (dims, mean, units),
                "sd": (dims, sd, units),
                "draws": (("draw", *dims), fields.swapaxes(0, 1), units),
            },
            names | grid,
        ),
        "parameters": xr.Dataset(values | {"effective_draws": ("component", worth)}, names),
        "curves": curves_group(typical),
        "residuals": residuals,
    }
    own = {"draws": draws, "seed": seed, "uncertain_curves": bool(uncertain)}
    return Smoothing.from_groups(observed.groups() | groups, observed.settings() | own)
