"""The NumPyro model of a result, built again from its tree."""

import json
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from grenander.models.curves import cut_numbers
from grenander.models.cutset import BentArc, Lattice, Measurement, RigidArc, Survey, field_model
from grenander.models.cutset.cuts import cutset_of
from grenander.models.errors import InputError
from grenander.workflow.cutset.cells import plane_terms
from grenander.workflow.cutset.curves import curves_in
from grenander.workflow.cutset.frame import Frame
from grenander.workflow.priors import decoded


def _measurement(cells: xr.Dataset, priors: Mapping[str, Any]) -> Measurement:
    field, survey = np.nan_to_num((cells["field"] - cells["plane"]).values), None
    if "share" in cells:
        trend = cells["trend_sd"].item() * plane_terms(field.shape)
        survey = Survey(
            cells["share"].values, cells["variance"].values, trend, cells["steepness"].values
        )
    own = {name: decoded(prior) for name, prior in priors.items()}
    return Measurement(field, own, cells["scale"].item(), survey)


def model_of(
    tree: xr.DataTree, settings: Mapping[str, Any], hypothesis: xr.DataTree | None = None
) -> Callable[[], None]:
    """`field_model` with its arguments. The curves are those of `hypothesis`, or the tree's own."""
    if "priors" not in settings:
        raise InputError("This result does not hold its priors. Run its job again to get a model.")
    cells, hypothesis = (
        tree["observed_data"].to_dataset(),
        tree if hypothesis is None else hypothesis,
    )
    frame = Frame.of(cells)
    lattice = Lattice(frame.shape, settings["boundary"])
    measurements = {
        name: _measurement(cells.sel(component=name), priors)
        for name, priors in settings["priors"].items()
    }
    if "arcs" in hypothesis.children:
        arguments = json.loads(hypothesis["arcs"].attrs["prior"])
        prior = (BentArc if "longest" in arguments else RigidArc)(frame.shape, **arguments)
        return partial(
            field_model, lattice, [prior] * hypothesis["arcs"].sizes["arc"], measurements
        )
    curves = [frame.to_lattice(curve) for curve in curves_in(hypothesis["curves"].to_dataset())]
    cutset = cutset_of(lattice, cut_numbers(frame.shape, curves))
    return partial(field_model, lattice, cutset, measurements)
