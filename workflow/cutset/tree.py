"""Draws of a cutset field as the labelled groups of a DataTree, in the user's coordinates."""

import json
from collections.abc import Sequence

import numpy as np
import xarray as xr

from grenander.inference.cutset import loo, outline
from grenander.inference.cutset.component import Component
from grenander.inference.cutset.family import FamilySample
from grenander.inference.cutset.surveyed import SurveyComponent
from grenander.inference.diagnostics import CHAINS
from grenander.inference.parallel import map_in_threads
from grenander.models.curves import edge_sites, without_repeats
from grenander.models.cutset.arcs import ArcPrior, BentArc
from grenander.models.cutset.measured import PARAMETERS
from grenander.workflow.cutset.curves import curves_group
from grenander.workflow.cutset.frame import Frame
from grenander.workflow.cutset.observed import Observed
from grenander.workflow.cutset.straddling import centred

_STORED_DENSITIES = 500_000  # a hypothesis, where that leaves `_LEAST_LOO_DRAWS` a chain
_LOO_MILLISECONDS = 300  # by `Component.cost`, under the same condition
_LEAST_LOO_DRAWS = 25
SAMPLE_DIMS = ("chain", "draw")


def _index(sample: FamilySample) -> dict[str, np.ndarray]:
    return dict(zip(SAMPLE_DIMS, map(np.arange, sample.lp.shape), strict=True))


def _typical_curves(observed: Observed, sample: FamilySample, prior: ArcPrior) -> list[np.ndarray]:
    """The draw whose edges agree best with the others', up to the border."""
    frame = observed.frame
    arcs = list(map(without_repeats, np.concatenate(sample.points)[sample.typical]))
    surveyed = [one for one in sample.components if isinstance(one, SurveyComponent)]
    if arcs and surveyed and isinstance(prior, BentArc):  # a rigid arc must keep its shape
        arcs = centred(arcs, [one.cut_by(sample.cutsets[sample.typical]) for one in surveyed])
    return [frame.from_lattice(without_repeats(outline.within(frame.shape, arc))) for arc in arcs]


def arc_groups(
    frame: Frame, measured: xr.DataArray, draws: np.ndarray, cutsets: Sequence[np.ndarray]
) -> dict[str, xr.Dataset]:
    """From (chain, draw, arc, vertex, x y) on the lattice, and the edges that each draw cuts."""
    points, dims = frame.from_lattice(draws), (*SAMPLE_DIMS, "arc")
    coords = dict(zip(dims, map(np.arange, points.shape), strict=False)) | {"axis": ["x", "y"]}
    marks = {
        "ends": ((*dims, "end", "axis"), points[..., [0, -1], :]),
        "length": (dims, outline.lengths(points)),
    }
    chances = outline.edge_probabilities(frame.shape, cutsets).reshape(*frame.shape, 2)
    return {
        "arcs": xr.Dataset({"points": ((*dims, "vertex", "axis"), points)}, coords),
        "posterior": xr.Dataset(marks, coords | {"end": ["first", "last"]}),
        "edges": xr.Dataset(
            {"probability": (("y", "x", "towards"), chances)},
            frame.coords(measured) | {"towards": ["next x", "next y"]},
        ),
    }


def parameter_draws(observed: Observed, sample: FamilySample) -> xr.Dataset:
    """Of those that have a prior in some component. In any other, they stand at their value."""
    drawn = []
    for component, positions, integrated in zip(
        sample.components, sample.parameters, sample.integrated, strict=True
    ):
        values = np.moveaxis(component.parameters.free_values(positions), -1, 0)
        drawn.append(dict(zip(component.parameters.names, values, strict=True)) | integrated)
    variables = {}
    for name in PARAMETERS:
        if any(name in own for own in drawn):
            columns = [
                own[name] if name in own else np.full(sample.lp.shape, one.measurement.priors[name])
                for own, one in zip(drawn, sample.components, strict=True)
            ]
            variables[name] = ((*SAMPLE_DIMS, "component"), np.stack(columns, axis=-1))
    return xr.Dataset(
        variables, _index(sample) | {"component": observed.measured["component"].values}
    )


def posterior_groups(
    observed: Observed, sample: FamilySample, source: Sequence[np.ndarray] | ArcPrior
) -> dict[str, xr.Dataset]:
    """The `source` is the curves that were given, or the prior of the sample's arcs."""
    frame, index, posterior = observed.frame, _index(sample), parameter_draws(observed, sample)
    curves = _typical_curves(observed, sample, source) if isinstance(source, ArcPrior) else source
    cut = edge_sites(frame.shape, observed.edges([one for one in curves if len(one) > 1]))
    groups = {
        "sample_stats": xr.Dataset({"lp": (SAMPLE_DIMS, sample.lp)}, index),
        "convergence": xr.Dataset(sample.convergence._asdict()),
        "curves": curves_group(curves)
        .assign(cut_edges=(("edge", "end", "index"), cut))
        .assign_coords(index=["row", "column"]),
    }
    if isinstance(source, ArcPrior) and sample.points.size:
        groups |= arc_groups(frame, observed.measured, sample.points, sample.cutsets)
        groups["arcs"].attrs["prior"] = json.dumps(source.arguments())
        posterior = posterior.merge(groups["posterior"])
    return groups | {"posterior": posterior}


def loo_groups(observed: Observed, sample: FamilySample) -> dict[str, xr.Dataset]:
    """With gaps, the densities go by `site`: those with data, in the order of `observed_data`."""
    draws, seen = sample.lp.shape[1], np.stack([one.seen for one in observed.components])
    cost = sum(one.cost for one in sample.components)
    affordable = min(_STORED_DENSITIES / seen.size, _LOO_MILLISECONDS / cost)
    count = int(np.clip(affordable // CHAINS, _LEAST_LOO_DRAWS, draws))
    chosen = np.linspace(0, draws - 1, count).round().astype(int)
    cutsets = [sample.cutsets[chain * draws + draw] for chain in range(CHAINS) for draw in chosen]
    residuals, densities = zip(
        *(
            loo.pointwise(one, cutsets, np.concatenate(positions[:, chosen]))
            for one, positions in zip(sample.components, sample.parameters, strict=True)
        ),
        strict=True,
    )
    stacked, grid = (
        np.stack(densities, axis=1).reshape(CHAINS, count, *seen.shape),
        observed.labelled(residuals),
    )
    index = _index(sample) | {"draw": chosen}
    if seen.all():
        likelihood = xr.Dataset(
            {"field": ((*SAMPLE_DIMS, *grid.dims), stacked)}, index | dict(grid.coords)
        )
    else:
        likelihood = xr.Dataset({"field": ((*SAMPLE_DIMS, "site"), stacked[:, :, seen])}, index)
    return {"log_likelihood": likelihood, "residuals": grid.to_dataset(name="field")}


def residual_group(observed: Observed, edges: np.ndarray) -> xr.Dataset:
    """At the mode of the parameters."""

    def residuals(component: Component) -> np.ndarray:
        cut = component.cut_by(edges)
        return loo.standardised(cut, cut.mode, rough=cut.diagonal_cost() > 1e10)

    return observed.labelled(map_in_threads(residuals, observed.components)).to_dataset(
        name="field"
    )
