"""Unknown arcs in a field, from no initial guess."""

import jax
import numpy as np
import shapely
import xarray as xr
from threadpoolctl import threadpool_limits

from grenander.inference.cutset import outline, selection, starts
from grenander.inference.cutset.family import FamilySample
from grenander.inference.parallel import announcer
from grenander.models.curves import cut_numbers
from grenander.workflow.cutset import tree
from grenander.workflow.cutset.cells import jumps_across
from grenander.workflow.cutset.curve_fit import CurveFit
from grenander.workflow.cutset.observed import Observed, searched

_JUMP_DRAWS, _STATIONS = 60, 41


def _strongest_first(observed: Observed, sample: FamilySample) -> FamilySample:
    """By what the typical draw loses without each arc."""
    if sample.points.shape[2] < 2:
        return sample
    shape, parameters = (
        observed.frame.shape,
        [np.median(one, axis=(0, 1)) for one in sample.parameters],
    )
    arcs = np.concatenate(sample.points)[sample.typical(shape)]
    rest = [cut_numbers(shape, list(np.delete(arcs, index, axis=0))) for index in range(len(arcs))]
    order = starts.gains_at(observed.components, parameters).direct(rest).argsort()
    return sample._replace(
        positions=sample.positions[:, :, order], points=sample.points[:, :, order]
    )


def _jumps(rng: np.random.Generator, observed: Observed, sample: FamilySample) -> xr.Dataset:
    """Draws of the step in the field across each arc: its left less its right, as one walks it."""
    frame, stations = observed.frame, np.linspace(0, 1, _STATIONS)
    chosen = np.linspace(0, len(sample.cutsets) - 1, _JUMP_DRAWS).astype(int)
    draws = outline.within(frame.shape, np.concatenate(sample.points))
    # The stations stay put, or doubt about the ends would blur the jump everywhere.
    typical = shapely.linestrings(draws[sample.typical(frame.shape)])
    places = shapely.line_interpolate_point(typical[:, None], stations, normalized=True)
    capacity = max(len(sample.cutsets[draw]) for draw in chosen)
    jumps = np.zeros((len(chosen), sample.points.shape[2], len(observed.components), _STATIONS))
    for row, draw in zip(jumps, chosen, strict=True):
        arcs = np.concatenate(sample.points)[draw]
        for index, component in enumerate(observed.components):
            position = np.concatenate(sample.parameters[index])[draw]
            cut = component.cut_by(sample.cutsets[draw], capacity)
            _, field = cut.smoothed(position, int(rng.integers(2**31)), 1)
            reach = max(1, 2.5 * (component.parameters(position).blur or 0))
            for arc, points in enumerate(draws[draw] @ [1, 1j]):
                distances = shapely.LineString(draws[draw, arc]).project(places[arc])
                left = reach * np.sign(frame.step.prod())
                row[arc, index] = jumps_across(field, points, distances, list(arcs), left)[0][0]
    coords = {"component": observed.measured["component"].values, "along": stations}
    return xr.Dataset({"jump": (("sample", "arc", "component", "along"), jumps)}, coords)


def fitted(
    measured: xr.DataArray,
    arcs: int | str,
    boundary: str,
    block: int | None,
    draws: int,
    seed: int,
    progress: bool,
) -> CurveFit:
    """See `fit_cutset`."""
    rng, announce = np.random.default_rng(seed), announcer(progress)
    with jax.enable_x64(True), threadpool_limits(1, user_api="blas"):
        announce("Searching")
        observed, found = searched(rng, measured, boundary, block)
        count = None if arcs == "auto" else int(arcs)
        sample, prior, evidence = selection.choose_arcs(
            rng, observed.components, found, count, draws, announce
        )
        sample = _strongest_first(observed, sample)
        typical = sample.typical(observed.frame.shape)
        groups = observed.groups() | tree.posterior_groups(
            observed, sample, tree.typical_curves(observed, sample)
        )
        parameters = [np.median(one, axis=(0, 1)) for one in sample.parameters]
        groups["residuals"] = tree.residual_group(observed, sample.cutsets[typical], parameters)
        if sample.points.size:
            groups["jumps"] = _jumps(rng, observed, sample)
            position = np.concatenate(sample.positions)[typical]
            groups["start"] = xr.Dataset({"position": (("arc", "coordinate"), position)})
    weighed = sorted(evidence)
    columns = zip(
        evidence[0]._fields, np.transpose([evidence[one] for one in weighed]), strict=True
    )
    groups["evidence"] = xr.Dataset(
        {name: ("arcs", one) for name, one in columns}, {"arcs": weighed}
    )
    settings = {"arcs": arcs, "draws": draws, "seed": seed, "longest": prior.longest}
    return CurveFit.from_groups(groups, observed.settings() | settings)
