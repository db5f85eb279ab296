"""From scans to an anatomical atlas."""

import math
import sys
import tempfile
from collections.abc import Sequence

import jax
import numpy as np
import psutil
import xarray as xr
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from grenander.inference.anatomy import moves, registration, sharing
from grenander.inference.anatomy.population import WATCHED, Plan, Population, Progress, shape_spread
from grenander.inference.diagnostics import CHAINS
from grenander.models.anatomy.prior import blurs, default_prior, node_counts
from grenander.models.errors import InputError
from grenander.workflow.anatomy.cohort import Cohort, by_scan
from grenander.workflow.anatomy.result import AnatomicalAtlas, parameter_group
from grenander.workflow.anatomy.space import Space
from grenander.workflow.checkpoint import Checkpoint
from grenander.workflow.io.scan import Scan

_BATCH, _DRAWS = 64, 25
_SAVED_EVERY = 10  # iterations at most; otherwise after each pass
# Bytes, the last two for each voxel; with room to spare over the peaks seen on volumes.
_LIBRARIES, _SHARED, _A_WORKER = 1e9, 250, 400


def memory_needed(space: Space, count: int, channels: int) -> float:
    """Bytes. A scan's own state is its deformation, and a copy of it for the checkpoint."""
    terms = len(space.shape) * math.prod(node_counts(space.shape, space.voxel))
    voxels = math.prod(space.shape) * channels
    states = 8 * terms * len(sharing.own_scans(count))
    return _LIBRARIES + voxels * (_SHARED + _A_WORKER * sharing.workers()) + states


def _require_memory(needed: float) -> None:
    free = psutil.virtual_memory().available + psutil.Process().memory_info().rss
    if needed > free:
        raise InputError(
            f"The fit needs about {needed / 1e9:.1f} GB of memory, and {free / 1e9:.1f} GB are"
            " free. Crop the scans, or resample them to larger voxels."
        )


def _run(population: Population, checkpoint: Checkpoint, *, progress: bool) -> Progress:
    plan, state = population.plan, population.beginning()
    saved = by_scan(jax.process_count(), np.array([checkpoint.latest()]))
    if start := int(saved.min()):
        state = checkpoint.load(start, state)
    with tqdm(desc="Fitting", total=plan.total, initial=start, disable=not progress) as bar:
        for state in population.run(state):  # noqa: B020
            done = int(state.done)
            if done % min(plan.batches, _SAVED_EVERY) == 0 or done == plan.total:
                checkpoint.save(done, state)
            bar.update()
    return state


def _chains(population: Population, state: Progress, draws: int) -> dict[str, xr.Dataset]:
    """A check of the sampler, on the first scan."""
    flow, scan = population.flow, population.read(jax.process_index())
    view = moves.view_of(flow, state.state.parameters, population.plan.blurs[-1].astype("f"))
    mode = moves.unfolded(flow, view, moves.descend(flow, view, scan, state.deformations[0]))
    found = registration.sample(population.seed, flow, view, scan, np.asarray(mode), draws)
    coarse = np.asarray(population.prior.covariance.coarse)
    spread = shape_spread(population.prior, found.deformation[..., coarse] ** 2)
    dims, index = ("chain", "draw"), {"chain": np.arange(CHAINS), "draw": np.arange(draws)}
    stats = {name: (dims, getattr(found, name)) for name in ("acceptance_rate", "diverging")}
    return {
        "posterior": xr.Dataset({"lp": (dims, found.lp), "shape_spread": (dims, spread)}, index),
        "sample_stats": xr.Dataset(stats, index),
    }


def fit_anatomy(
    scans: Sequence[Scan],
    masks: Sequence[Scan | None],
    checkpoint: Checkpoint,
    *,
    left_out: Sequence[str],
    iterations: int | None,
    batch: int | None,
    draws: int | None,
    seed: int,
    progress: bool,
) -> AnatomicalAtlas:
    """See `fit_atlas`. Under `jax.distributed`, every process calls it with all the scans."""
    batch, draws = batch or _BATCH, draws or _DRAWS
    if len(scans) < max(2, jax.process_count()):
        raise InputError("An atlas needs two scans or more, and one for each process.")
    space, progress = Space.around(scans), progress and jax.process_index() == 0
    channels = 1 if scans[0].form == "nifti" else len(scans[0].read())
    _require_memory(needed := memory_needed(space, len(scans), channels))
    plan = Plan.of(len(scans), batch, blurs(space.shape, space.voxel), iterations)
    settings = {
        "model": "flow",
        "iterations": plan.schedule.iterations,
        "batch": batch,
        "draws": draws,
        "seed": seed,
    }
    with tempfile.TemporaryFile() as file, jax.enable_x64(False), threadpool_limits(1, "blas"):
        cohort = Cohort(scans, masks, space, file, progress=progress)
        flow = space.flow(scans[0])
        sites = [np.asarray(one).tolist() for one in flow.sites if scans[0].positions is not None]
        checkpoint.claim(settings | {"data": [cohort.digest, space.affine.tolist(), sites]})
        if progress:
            print(f"The fit needs about {needed / 1e9:.1f} GB of memory.", file=sys.stderr)
        population = Population(seed, flow, default_prior(flow, space.voxel), plan, cohort)
        state = _run(population, checkpoint, progress=progress)
        groups = _chains(population, state, draws)
        groups["parameters"] = parameter_group(space, flow, state.state.parameters, cohort.level)
    trace = {name: ("iteration", one) for name, one in zip(WATCHED, state.trace.T, strict=True)}
    groups["saem"] = xr.Dataset(
        trace | {"truncations": int(state.state.truncations)},
        {"iteration": np.arange(plan.total) - plan.opening},
    )
    groups["scans"] = xr.Dataset(
        {"misfit": ("scan", by_scan(len(scans), state.misfits))},
        {"scan": [one.name for one in scans]},
        {"left_out": "\n".join(left_out)},
    )
    return AnatomicalAtlas.from_groups(groups, settings)
