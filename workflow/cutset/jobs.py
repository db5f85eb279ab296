"""The jobs on a field. Each reads and checks its input before it imports JAX."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from grenander.models.curves import BOUNDARIES, MAX_ARCS
from grenander.models.errors import (
    MAX_DRAWS,
    require_choice,
    require_count,
    require_positive,
    require_seed,
)
from grenander.workflow.cutset.curves import curves_on
from grenander.workflow.cutset.frame import as_modelled
from grenander.workflow.cutset.hypotheses import Hypotheses, named_hypotheses
from grenander.workflow.cutset.options import Options
from grenander.workflow.io.fields import FieldLike, measured_field
from grenander.workflow.io.geography import crs_of
from grenander.workflow.io.grids import MIN_SIDE
from grenander.workflow.io.paths import PathLike
from grenander.workflow.io.polylines import CurvesLike, on_field
from grenander.workflow.io.vectors import Layer
from grenander.workflow.result import Result, load_tree, remembering_inputs, variable

if TYPE_CHECKING:
    from grenander.workflow.cutset.comparison import Comparison
    from grenander.workflow.cutset.curve_fit import CurveFit
    from grenander.workflow.cutset.smoothing import Smoothing

_SITES = ("sigma", "a", "noise", "blur", "smear", "unevenness", "outlier_rate")


def _options(measured: xr.DataArray, own_site: str, seed: int | None, **given: Any) -> Options:
    """`own_site` takes a prior in this job, beside those that do in all."""
    options = Options(**given, seed=require_seed(seed))
    require_choice("boundary", options.boundary, ("auto", *BOUNDARIES))
    if options.block is not None:
        require_count("block", options.block, 1, min(measured.shape[1:]) // MIN_SIDE)
    if options.resolution is not None:
        require_positive("resolution", options.resolution)
    if options.priors is None:
        return options._replace(priors={})
    from grenander.workflow.priors import check_priors

    check_priors(options.priors, (*_SITES, own_site), list(measured["component"].values))
    return options


@remembering_inputs
def fit_cutset(
    field: FieldLike,
    *,
    variables: Sequence[str] | str = (),
    errors: Sequence[str] | str = (),
    geographic: bool = False,
    crs: Any = None,
    arcs: int | str = "auto",
    boundary: str = "auto",
    block: int | None = None,
    resolution: float | None = None,
    priors: Mapping[str, Any] | None = None,
    draws: int = 400,
    seed: int | None = None,
    progress: bool = False,
) -> "CurveFit":
    """Find where a field is torn, and how sure that is.

    If it is interrupted once it has found an arc, it returns that, marked as not converged.

    Args:
        field, variables, errors, geographic, crs: see `read_field`.
        arcs: how many, or "auto" for as many as the evidence asks for, which may be none.
        boundary, block, resolution, priors: see `compare_cutsets`.
        draws: for each of four chains, which run on if they disagree.
        seed: by default a fresh one, which the result records.
    """
    require_count("draws", draws, 25, MAX_DRAWS)
    if arcs != "auto":
        require_count("arcs", arcs, 0, MAX_ARCS)
    measured = as_modelled(measured_field(field, variables, errors, crs, geographic=geographic))
    options = _options(
        measured,
        "length",
        seed,
        boundary=boundary,
        block=block,
        resolution=resolution,
        priors=priors,
        draws=draws,
        progress=progress,
    )
    from grenander.workflow.cutset.fit import fit_arcs

    return fit_arcs(measured, arcs, options)


@remembering_inputs
def compare_cutsets(
    field: FieldLike,
    hypotheses: Hypotheses = (),
    *,
    variables: Sequence[str] | str = (),
    errors: Sequence[str] | str = (),
    geographic: bool = False,
    crs: Any = None,
    boundary: str = "auto",
    block: int | None = None,
    resolution: float | None = None,
    priors: Mapping[str, Any] | None = None,
    draws: int = 200,
    seed: int | None = None,
    progress: bool = False,
) -> "Comparison":
    """Rank given curves, families of curves, and no cut, as explanations of a field.

    Args:
        field, variables, errors, geographic, crs: see `read_field`.
        hypotheses: files and `Family` objects; or names mapped to one of those, an (n, 2) array of
            x, y, or a list of such arrays. Curves are in the field's coordinates.
        boundary: "free" for measured fields; "zero" for one that vanishes beyond its border;
            "auto" takes zero only where the field is small on its border and fits that better.
        block: gather this many pixels a side. By default, two thirds of the resolution.
        resolution: the width over which the instrument smears a jump, in the unit of y. A wider
            ramp is no tear. By default it is read from the correlation of the noise.
        priors: maps `sigma`, `a`, `noise`, `blur`, `smear`, `unevenness` or `outlier_rate` to a
            NumPyro distribution, or to a number that holds it fixed. `ux/noise` is for the
            component `ux` alone. `length`, of unknown arcs, takes a `LogNormal`.
        draws: for each of four chains. Families get twice as many.
        seed: by default a fresh one, which the result records.
    """
    require_count("draws", draws, 25, MAX_DRAWS)
    measured = as_modelled(measured_field(field, variables, errors, crs, geographic=geographic))
    named = named_hypotheses(hypotheses, measured)
    options = _options(
        measured,
        "length",
        seed,
        boundary=boundary,
        block=block,
        resolution=resolution,
        priors=priors,
        draws=draws,
        progress=progress,
    )
    from grenander.workflow.cutset.compare import compare_hypotheses

    return compare_hypotheses(measured, named, options)


def _arcs_on(measured: xr.DataArray, fit: "CurveFit") -> tuple[list[np.ndarray], np.ndarray]:
    """Its typical arcs and its draws, in the coordinates of what may be another field."""
    own, draws = crs_of(variable(fit.tree, "measured/field")), fit.draws
    typical = on_field(measured, Layer(fit.curves, own))
    if not typical:
        return [], draws
    lines = on_field(measured, Layer(list(np.concatenate(draws)), own))
    return curves_on(measured, typical, "The curve"), np.reshape(lines, draws.shape)


@remembering_inputs
def smooth_field(
    field: FieldLike,
    curves: "CurvesLike | CurveFit" = (),
    *,
    variables: Sequence[str] | str = (),
    errors: Sequence[str] | str = (),
    geographic: bool = False,
    crs: Any = None,
    boundary: str = "auto",
    block: int | None = None,
    resolution: float | None = None,
    priors: Mapping[str, Any] | None = None,
    draws: int = 200,
    seed: int | None = None,
    progress: bool = False,
) -> "Smoothing":
    """The posterior mean, standard deviation and draws of a field across its curves.

    Args:
        field, variables, errors, geographic, crs: see `read_field`.
        curves: a file or arrays; or a `CurveFit` or its folder, to average over its posterior.
        boundary, block, resolution, priors: see `compare_cutsets`. `leak` takes a prior too.
        draws: of the field. The standard deviation is good to 1 / √(2 draws) of itself.
        seed: by default a fresh one, which the result records.
    """
    require_count("draws", draws, 10, 10_000)
    measured = as_modelled(measured_field(field, variables, errors, crs, geographic=geographic))
    options = _options(
        measured,
        "leak",
        seed,
        boundary=boundary,
        block=block,
        resolution=resolution,
        priors=priors,
        draws=draws,
        progress=progress,
    )
    if isinstance(curves, list) and len(curves) == 1 and isinstance(curves[0], PathLike):
        curves = curves[0]
    if isinstance(curves, PathLike) and (Path(curves).is_dir() or Path(curves).suffix == ".nc"):
        tree = load_tree(curves, "cutset fit")
        from grenander.workflow.cutset.curve_fit import CurveFit

        curves = CurveFit(tree)
    if isinstance(curves, Result):
        typical, arcs = _arcs_on(measured, curves)
    else:
        typical, arcs = curves_on(measured, curves, "The curve"), None
    from grenander.workflow.cutset.smooth import smooth_across

    return smooth_across(measured, typical, arcs, options)
