"""A finished fit as the labelled groups of a DataTree."""

import jax
import numpy as np
import xarray as xr

from grenander.inference.anatomy import registration, sharing
from grenander.inference.anatomy.population import shape_spread
from grenander.inference.anatomy.stages import Fit, Progress, sampled_level
from grenander.inference.convergence import Watched
from grenander.inference.diagnostics import CHAINS
from grenander.models.anatomy import pose
from grenander.workflow.anatomy.cohort import Cohort
from grenander.workflow.anatomy.scan_map import ScanMap, node_weights, shown_part, warp_of


def _parameters(cohort: Cohort, fit: Fit, state: Progress) -> xr.Dataset:
    space, flow, (anatomy, strains, _) = cohort.space, fit.levels[-1], state.state.parameters
    template, (coarse, block, diagonal), noise_variance, patches = jax.device_get(anatomy)
    axes = [f"axis{index}" for index in range(len(space.shape))]
    is_shown = fit.population(fit.stages[-1], state.hidden).is_shown(state.state.statistics)
    variables = {
        "features": (("feature", *axes), template),
        "shown": (axes, is_shown),
        "noise_variance": ("feature", noise_variance),
        "coarse_terms": ("coarse", coarse),
        "coarse_covariance": (("coarse", "other_coarse"), block),
        "variance": ("term", diagonal),
        "strain": ("octave", strains[0]),
        "free_strain": ("octave", strains[1]),
        "affine": (("row", "column"), space.affine),
        "shape": ("axis", list(space.shape)),
        "nodes": ("axis", list(flow.node_shape)),
        "coarse_modes": ("axis", list(flow.coarse)),
        "level": ("mean_and_spread", cohort.level),
    }
    if space.plane is not None:
        variables["plane"] = ("world", "column"), space.plane
    attrs = {"form": space.form, "unit": space.unit, "squarings": flow.squarings}
    attrs |= {f"patch_{name}": value for name, value in vars(patches).items()}
    return xr.Dataset(variables, attrs=attrs)


def _scans(cohort: Cohort, fit: Fit, state: Progress, parameters: xr.Dataset) -> xr.Dataset:
    space, scans, hidden, deformations = cohort.space, cohort.scans, state.hidden, fit.modes(state)
    flow = space.flow(sizes=fit.levels[-1])
    weights = node_weights(
        flow, shown_part(flow, parameters["features"].values, parameters["shown"].values)
    )
    placements, poses, shapes = [], [], []
    sampled_terms, draws = fit.centred_draws(state)
    for number, scan in enumerate(scans):
        placements.append(space.placement(scan, cohort.poses[number]))
        mode = ScanMap(space, placements[-1], warp_of(flow, deformations[number]))
        to_scan = np.linalg.solve(space.from_poses(scan), mode.affine_part(weights)[0])
        poses.append(pose.logarithm(to_scan @ np.linalg.inv(space.to_poses)))
        # A mode is drawn towards no deformation, so it would understate how shapes vary.
        drawn = deformations[number].copy()
        drawn[sampled_terms] = draws[number]
        shapes.append(mode._replace(warp=warp_of(flow, drawn)).affine_part(weights)[1])
    own = {"misfit": hidden.misfits, "explained": hidden.explained, **hidden.appearances._asdict()}
    variables: dict[str, tuple] = {
        name: (("scan", "feature")[: rows.ndim], sharing.by_scan(len(scans), rows))
        for name, rows in own.items()
    }
    variables |= {
        "deformation": (("scan", "term"), deformations),
        "placement": (("scan", "row", "column"), placements),
        "pose": (("scan", "axis", "column"), poses),
        "shape_change": ("scan", shapes),
        "stripped": ("scan", cohort.is_stripped),
    }
    if all(scan.plane is not None for scan in scans):
        variables["plane"] = ("scan", "world", "column"), [scan.plane for scan in scans]
    return xr.Dataset(variables, {"scan": [scan.name for scan in scans]})


def _chains(fit: Fit, state: Progress, draws: int) -> dict[str, xr.Dataset]:
    """A check of the sampler, on the first scan."""
    number = sampled_level(fit.levels)
    level = registration.levels_of(fit.levels, state.state.parameters.anatomy, fit.prior.noise)[
        number
    ]
    scan, start = fit.scans.read(number, jax.process_index()), state.hidden.draws[0]
    found = registration.sample(fit.seed, registration.mode_from(level, scan, start), draws)
    free = found.deformation[..., np.searchsorted(level.terms, fit.prior.free)]
    dims, index = ("chain", "draw"), {"chain": np.arange(CHAINS), "draw": np.arange(draws)}
    posterior = {"lp": (dims, found.lp), "shape_spread": (dims, shape_spread(fit.prior, free**2))}
    stats = {name: (dims, getattr(found, name)) for name in ("acceptance_rate", "diverging")}
    return {"posterior": xr.Dataset(posterior, index), "sample_stats": xr.Dataset(stats, index)}


def _trace(fit: Fit, state: Progress) -> xr.Dataset:
    """Iteration 0 is the first of the last run of HMC."""
    has_run = np.isfinite(state.trace[:, -1])
    columns = zip(Watched._fields, state.trace[has_run].T, strict=True)
    last = np.flatnonzero([stage.samples for stage in fit.stages])[-1]
    opening = has_run[: fit.firsts[last + 1]].sum() - fit.iterations
    return xr.Dataset(
        {name: ("iteration", column) for name, column in columns}
        | {"truncations": state.truncations + state.state.truncations},
        {"iteration": np.arange(has_run.sum()) - opening},
    )


def groups_of(cohort: Cohort, fit: Fit, state: Progress, draws: int) -> dict[str, xr.Dataset]:
    parameters = _parameters(cohort, fit, state)
    groups = {"parameters": parameters, "scans": _scans(cohort, fit, state, parameters)}
    return groups | {"saem": _trace(fit, state)} | _chains(fit, state, draws)
