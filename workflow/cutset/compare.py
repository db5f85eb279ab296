"""Rival curves on one field, compared by evidence and by leave-one-out prediction."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import jax
import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from grenander.inference.cutset import resolution
from grenander.inference.cutset.hypothesis import Hypothesis
from grenander.inference.parallel import map_in_threads
from grenander.models.cutset import Lattice, cut_edges, make_cutset, priors_from_data
from grenander.models.cutset.cuts import as_polyline
from grenander.models.errors import InputError, require_count, require_seed
from grenander.workflow.cutset.curves import read_curves
from grenander.workflow.cutset.field import MIN_SIDE, FieldLike, block_means, read_field, to_indices
from grenander.workflow.cutset.result import NO_CUT, Comparison
from grenander.workflow.cutset.tree import comparison_groups, fit_component
from grenander.workflow.files import PathLike

CurvesLike = PathLike | ArrayLike | Sequence[ArrayLike]
Curves = dict[str, list[np.ndarray]]


def _as_curves(source: CurvesLike) -> list[np.ndarray]:
    if isinstance(source, PathLike):
        return read_curves(source)
    several = isinstance(source, list | tuple) and (not source or np.ndim(source[0]) == 2)
    return [as_polyline(curve) for curve in (source if several else [source])]  # type: ignore[union-attr,arg-type]


def _named_curves(hypotheses: Mapping[str, CurvesLike] | Sequence[PathLike] | PathLike) -> Curves:
    if isinstance(hypotheses, Mapping):
        pairs = [(str(name), source) for name, source in hypotheses.items()]
    else:
        paths = [hypotheses] if isinstance(hypotheses, PathLike) else hypotheses
        if not all(isinstance(path, PathLike) for path in paths):
            raise InputError("Give hypotheses as files, or as a mapping from names to curves.")
        pairs = [(Path(path).stem, path) for path in paths]
    if not pairs:
        raise InputError("Give at least one hypothesis to set against no cut.")
    curves: Curves = {NO_CUT: []}
    for name, source in pairs:
        if name in curves:
            raise InputError(f"Two hypotheses are called {name!r}. Rename one.")
        curves[name] = _as_curves(source)
    return curves


def _require_cuts(field: xr.DataArray, curves: Curves) -> None:
    extent = ", ".join(
        f"{axis} from {field[axis].min():g} to {field[axis].max():g}" for axis in "xy"
    )
    for name, polylines in curves.items():
        missed = [
            not len(cut_edges(field.shape[1:], [to_indices(field, one)])) for one in polylines
        ]
        if name != NO_CUT and all(missed):
            raise InputError(
                f"The curve {name!r} misses the field ({extent}), or parts no two of its pixels."
            )


def _hypotheses(
    field: xr.DataArray, curves: Curves, boundary: str, *, smeared: bool
) -> list[list[Hypothesis]]:
    """[hypothesis][component]. A free field's level is unknown, so its mean is taken off."""
    lattice = Lattice(field.shape[1:], boundary)
    on_lattice = [[to_indices(field, one) for one in polylines] for polylines in curves.values()]
    counts = [len(cut_edges(lattice.shape, polylines)) for polylines in on_lattice]
    # Cutsets of about one size share a capacity, and so their compiled code.
    capacities = [
        max(other for other in counts if other <= max(1.5 * count, 64 * (count > 0)))
        for count in counts
    ]
    components = [values - values.mean() * (boundary == "free") for values in field.values]
    priors = [priors_from_data(values, smeared=smeared) for values in components]
    return [
        [
            Hypothesis(make_cutset(lattice, polylines, capacity), *pair)
            for pair in zip(priors, components, strict=True)
        ]
        for polylines, capacity in zip(on_lattice, capacities, strict=True)
    ]


def _sharp_model_fits(
    field: xr.DataArray, curves: Curves, boundary: str, *, progress: bool
) -> bool:
    by_component = zip(*_hypotheses(field, curves, boundary, smeared=False), strict=True)
    return all(
        map_in_threads(
            lambda each: resolution.sharp_model_fits(each[0], each[1:]),
            by_component,
            "Checking the jump",
            progress=progress,
        )
    )


def compare_cutsets(
    field: FieldLike,
    hypotheses: Mapping[str, CurvesLike] | Sequence[PathLike] | PathLike,
    *,
    variables: Sequence[str] | str = (),
    boundary: str = "free",
    block: int | None = None,
    draws: int = 200,
    seed: int | None = None,
    progress: bool = False,
) -> Comparison:
    """Rank given curves, and no cut, as explanations of a field.

    Args:
        field: a netCDF or NumPy file, an xarray object, or a bare (row, column) array.
        hypotheses: CSV files, or names mapped to a file, an (n, 2) array of x, y, or a list of
            such arrays. Curves are in the field's coordinates.
        variables: which of the file's variables to use. Several share the curves.
        boundary: "free" for measured fields; "zero" for one that vanishes beyond its border.
        block: average this many pixels a side, and allow extra noise beside the curves. By
            default both happen only where the sharp model does not fit, at the jump's own width.
        draws: for each of four chains, which run on if they disagree.
        seed: by default a fresh one, which the result records.
    """
    require_count("draws", draws, 25)
    seed = require_seed(seed)
    measured, curves = read_field(field, variables), _named_curves(hypotheses)
    _require_cuts(measured, curves)
    with jax.enable_x64(True):
        if block is None:
            smeared = not _sharp_model_fits(measured, curves, boundary, progress=progress)
            block = resolution.block_size(list(measured.values)) if smeared else 1
        else:
            require_count("block", block, 1, min(measured.shape[1:]) // MIN_SIDE)
            smeared = True
        observed = block_means(measured, block)
        jobs = [
            one for each in _hypotheses(observed, curves, boundary, smeared=smeared) for one in each
        ]
        fits = map_in_threads(
            lambda job: fit_component(*job, draws, observed.size),
            zip(np.random.default_rng(seed).spawn(len(jobs)), jobs, strict=True),
            "Weighing hypotheses",
            progress=progress,
        )
    settings = {
        "boundary": boundary,
        "block": block,
        "smeared": smeared,
        "draws": draws,
        "seed": seed,
    }
    return Comparison.from_groups(comparison_groups(measured, observed, curves, fits), settings)
