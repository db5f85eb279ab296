"""The jobs on a field. Each reads and checks its input before it imports JAX."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import xarray as xr

from grenander.models.curves import BOUNDARIES, MAX_ARCS
from grenander.models.errors import require_choice, require_count, require_positive, require_seed
from grenander.workflow.cutset.curves import CurvesLike, as_curves, require_reach
from grenander.workflow.cutset.field import MIN_SIDE, FieldLike, read_field
from grenander.workflow.cutset.hypotheses import Hypotheses, named_hypotheses
from grenander.workflow.cutset.options import Options
from grenander.workflow.files import PathLike
from grenander.workflow.result import Result, load_tree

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
    from grenander.workflow.cutset.priors import check_priors

    check_priors(options.priors, (*_SITES, own_site), list(measured["component"].values))
    return options


def fit_cutset(
    field: FieldLike,
    *,
    variables: Sequence[str] | str = (),
    errors: Sequence[str] | str = (),
    geographic: bool = False,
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
        field, variables, errors, geographic: see `read_field`.
        arcs: how many, or "auto" for as many as the evidence asks for, which may be none.
        boundary, block, resolution, priors: see `compare_cutsets`.
        draws: for each of four chains, which run on if they disagree.
        seed: by default a fresh one, which the result records.
    """
    require_count("draws", draws, 25)
    if arcs != "auto":
        require_count("arcs", arcs, 0, MAX_ARCS)
    measured = read_field(field, variables, errors, geographic=geographic)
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


def compare_cutsets(
    field: FieldLike,
    hypotheses: Hypotheses = (),
    *,
    variables: Sequence[str] | str = (),
    errors: Sequence[str] | str = (),
    geographic: bool = False,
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
        field, variables, errors, geographic: see `read_field`.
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
    require_count("draws", draws, 25)
    measured = read_field(field, variables, errors, geographic=geographic)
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


def smooth_field(
    field: FieldLike,
    curves: "CurvesLike | CurveFit" = (),
    *,
    variables: Sequence[str] | str = (),
    errors: Sequence[str] | str = (),
    geographic: bool = False,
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
        field, variables, errors, geographic: see `read_field`.
        curves: a file or arrays; or a `CurveFit` or its folder, to average over its posterior.
        boundary, block, resolution, priors: see `compare_cutsets`. `leak` takes a prior too.
        draws: of the field. The standard deviation is good to 1 / √(2 draws) of itself.
        seed: by default a fresh one, which the result records.
    """
    require_count("draws", draws, 10, 10_000)
    measured, arcs = read_field(field, variables, errors, geographic=geographic), None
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
        typical, arcs = curves.curves, curves.draws
    else:
        typical = as_curves(curves)
    if typical:
        require_reach(measured, typical, "The curve")
    from grenander.workflow.cutset.smooth import smooth_across

    return smooth_across(measured, typical, arcs, options)
