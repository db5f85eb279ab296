"""From scans to an anatomical atlas."""

import sys
import tempfile
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from grenander.inference.anatomy import sharing
from grenander.inference.anatomy.population import Scans
from grenander.inference.anatomy.stages import Fit, Progress, random_batches
from grenander.models.anatomy.prior import default_prior, pyramid
from grenander.models.errors import InputError
from grenander.workflow.anatomy import tree
from grenander.workflow.anatomy.cohort import Cohort
from grenander.workflow.anatomy.memory import affordable_workers
from grenander.workflow.anatomy.result import AnatomicalAtlas
from grenander.workflow.anatomy.space import Space
from grenander.workflow.checkpoint import Checkpoint
from grenander.workflow.io.scan import Scan
from grenander.workflow.priors import check_priors, encoded

_BATCH, _DRAWS = 64, 25
_SAVED_EVERY = 10  # iterations at most; otherwise after each pass


def _run(fit: Fit, checkpoint: Checkpoint, *, progress: bool) -> Progress:
    state, total = fit.beginning(), fit.firsts[-1]
    saved = sharing.by_scan(jax.process_count(), np.array([checkpoint.latest()]))
    if start := int(saved.min()):
        state = checkpoint.load(start, state)
    with tqdm(desc="Fitting", total=total, initial=start, disable=not progress) as bar:
        for state in fit.run(state):  # noqa: B020
            if state.done % min(len(fit.scans.batches), _SAVED_EVERY) == 0 or state.done == total:
                checkpoint.save(state.done, state)
            bar.update(state.done - bar.n)
    return state


def fit_anatomy(
    scans: Sequence[Scan],
    masks: Sequence[Scan | None],
    checkpoint: Checkpoint,
    *,
    left_out: Sequence[str],
    iterations: int | None,
    batch: int | None,
    draws: int | None,
    resolution: float | None,
    priors: Mapping[str, Any],
    seed: int,
    progress: bool,
) -> AnatomicalAtlas:
    """See `fit_atlas`. Under `jax.distributed`, every process calls it with all the scans."""
    if len(scans) < max(2, jax.process_count()):
        raise InputError("An atlas needs two scans or more, and one for each process.")
    check_priors(priors, ("noise", "strain"), (), never_zero=("noise",))
    space, progress = Space.around(scans, resolution), progress and jax.process_index() == 0
    workers, needed = affordable_workers(space, scans)
    batches = random_batches(seed, len(scans), batch := batch or _BATCH)
    settings: dict[str, Any] = {
        "model": "flow",
        "iterations": iterations,
        "batch": batch,
        "draws": draws or _DRAWS,
        "resolution": resolution,
        "priors": {name: encoded(prior) for name, prior in priors.items()},
        "seed": seed,
    }
    with tempfile.TemporaryFile() as file, jax.enable_x64(False), threadpool_limits(1, "blas"):
        cohort = Cohort(scans, masks, space, workers, progress=progress)
        levels = pyramid(space.flow(scans[0]), space.voxel)
        places = None if scans[0].positions is None else scans[0].positions.tolist()
        checkpoint.claim(settings | {"data": [cohort.digest, space.affine.tolist(), places]})
        if progress:
            print(f"The fit needs about {needed / 1e9:.1f} GB of memory.", file=sys.stderr)
        cohort.prepare(levels, file)
        prior = default_prior(levels[-1], space.voxel, priors, cohort.level[1])
        fit = Fit(seed, levels, prior, Scans(cohort.read, batches, workers), iterations)
        groups = tree.groups_of(
            cohort, fit, _run(fit, checkpoint, progress=progress), settings["draws"]
        )
    groups["scans"].attrs["left_out"] = "\n".join(left_out)
    return AnatomicalAtlas.from_groups(groups, settings | {"iterations": fit.iterations})
