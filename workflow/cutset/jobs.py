"""The jobs on a field. Each reads and checks its input before it imports JAX."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import xarray as xr

from grenander.models.curves import BOUNDARIES, MAX_ARCS
from grenander.models.errors import require_choice, require_count, require_seed
from grenander.workflow.cutset.curves import CurvesLike, as_curves, require_reach
from grenander.workflow.cutset.field import MIN_SIDE, FieldLike, read_field
from grenander.workflow.cutset.hypotheses import Hypotheses, named_hypotheses
from grenander.workflow.files import PathLike
from grenander.workflow.result import Result, load_tree

if TYPE_CHECKING:
    from grenander.workflow.cutset.comparison import Comparison
    from grenander.workflow.cutset.curve_fit import CurveFit
    from grenander.workflow.cutset.smoothing import Smoothing


def _checked(
    measured: xr.DataArray, boundary: str, block: int | None, draws: int, seed: int | None
) -> tuple[str, int | None, int, int]:
    require_choice("boundary", boundary, ("auto", *BOUNDARIES))
    if block is not None:
        require_count("block", block, 1, min(measured.shape[1:]) // MIN_SIDE)
    return boundary, block, draws, require_seed(seed)


def fit_cutset(
    field: FieldLike,
    *,
    variables: Sequence[str] | str = (),
    errors: Sequence[str] | str = (),
    geographic: bool = False,
    arcs: int | str = "auto",
    boundary: str = "auto",
    block: int | None = None,
    draws: int = 400,
    seed: int | None = None,
    progress: bool = False,
) -> "CurveFit":
    """Find where a field is torn, and how sure that is.

    Args:
        field, variables, errors, geographic: see `read_field`.
        arcs: how many, or "auto" for as many as the evidence asks for, which may be none.
        boundary, block: see `compare_cutsets`.
        draws: for each of four chains, which run on if they disagree.
        seed: by default a fresh one, which the result records.
    """
    require_count("draws", draws, 25)
    if arcs != "auto":
        require_count("arcs", arcs, 0, MAX_ARCS)
    measured = read_field(field, variables, errors, geographic=geographic)
    settings = _checked(measured, boundary, block, draws, seed)
    from grenander.workflow.cutset.fit import fitted

    return fitted(measured, arcs, *settings, progress)


def compare_cutsets(
    field: FieldLike,
    hypotheses: Hypotheses = (),
    *,
    variables: Sequence[str] | str = (),
    errors: Sequence[str] | str = (),
    geographic: bool = False,
    boundary: str = "auto",
    block: int | None = None,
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
        block: gather this many pixels a side, and allow for outliers and ramps. By default both
            happen only where the sharp model does not fit, to suit the jump's own width.
        draws: for each of four chains, which run on if they disagree. Families get twice as many.
        seed: by default a fresh one, which the result records.
    """
    require_count("draws", draws, 25)
    measured = read_field(field, variables, errors, geographic=geographic)
    named = named_hypotheses(hypotheses, measured)
    settings = _checked(measured, boundary, block, draws, seed)
    from grenander.workflow.cutset.compare import compared

    return compared(measured, named, *settings, progress)


def smooth_field(
    field: FieldLike,
    curves: "CurvesLike | CurveFit" = (),
    *,
    variables: Sequence[str] | str = (),
    errors: Sequence[str] | str = (),
    geographic: bool = False,
    boundary: str = "auto",
    block: int | None = None,
    draws: int = 200,
    seed: int | None = None,
    progress: bool = False,
) -> "Smoothing":
    """The posterior mean, standard deviation and draws of a field across its curves.

    Args:
        field, variables, errors, geographic: see `read_field`.
        curves: a file or arrays; or a `CurveFit` or its folder, to average over its posterior.
        boundary, block: see `compare_cutsets`. Smoothing keeps a grid's own pixels where it can.
        draws: of the field. The standard deviation is good to 1 / √(2 draws) of itself.
        seed: by default a fresh one, which the result records.
    """
    require_count("draws", draws, 10, 10_000)
    measured, arcs = read_field(field, variables, errors, geographic=geographic), None
    settings = _checked(measured, boundary, block, draws, seed)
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
    from grenander.workflow.cutset.smooth import smoothed

    return smoothed(measured, typical, arcs, *settings, progress)
