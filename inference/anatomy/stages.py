"""A fit from coarse to fine, as one run of SAEM after another.

Passes towards each scan's mode give the start. HMC takes over at the finest resolution where it is
cheap, and Γ is learned there. Finer ones go on with the modes, which their many voxels pin down.
All that an iteration does follows from the seed and the `Progress` before it.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np

from grenander.inference import saem
from grenander.inference.anatomy import moves, sharing
from grenander.inference.anatomy.population import Hidden, Parameters, Population, Scans, Stage
from grenander.inference.convergence import LEAST_ITERATIONS, Watched, faults
from grenander.models.anatomy import Anatomy, Flow
from grenander.models.anatomy.prior import Prior, default_patches
from grenander.models.grid import resampled

_SAMPLED_SITES = 2**12, 2**15
_LEAST_HMC_PASSES, _REPEATS = 8, 3
_COARSE_PASSES, _FINE_PASSES = 3, 5  # up to the resolution of HMC, and beyond it


class Progress(NamedTuple):
    done: int  # iterations, over all stages
    start: saem.State  # of the present stage
    state: saem.State
    trace: np.ndarray  # (iteration, what is `Watched`); NaN in stages that did not run
    truncations: int  # in earlier stages
    hidden: Hidden


def sampled_level(levels: list[Flow]) -> int:
    """That of HMC: the finest if it is small, and otherwise a coarser one of a bounded size."""
    sizes = [math.prod(map(len, flow.sites)) for flow in levels]
    most = np.clip(sizes[-1] - 1, *_SAMPLED_SITES)
    return max(int(np.searchsorted(sizes, most, "right")) - 1, 0)


def _stages(levels: list[Flow], batches: int, iterations: int | None) -> list[Stage]:
    def modes(level: int, passes: int) -> Stage:
        # Steps of 1 / k over the last pass make a mean of its batches.
        return Stage(level, False, saem.Schedule(passes * batches, (passes - 1) * batches, 1.0))

    sampled, finest = sampled_level(levels), len(levels) - 1
    stages = [modes(level, _COARSE_PASSES) for level in range(sampled + 1)]
    count = iterations or max(LEAST_ITERATIONS, _LEAST_HMC_PASSES * batches)
    stages.append(Stage(sampled, True, saem.Schedule(count, 2 * count // 3)))
    if iterations is None:
        stages += [stages[-1]._replace(is_repeat=True)] * _REPEATS
    return stages + [modes(level, _FINE_PASSES) for level in range(sampled + 1, finest + 1)]


def random_batches(seed: int, count: int, most: int) -> list[list[int]]:
    """Each has two scans at least, so that it has a variance."""
    order = np.random.default_rng(seed).permutation(count)
    batches = min(math.ceil(count / most), count // 2)
    return [order[first::batches].tolist() for first in range(batches)]


class Fit:
    """At the `levels` of a `pyramid`. The `iterations` are HMC's, which by default repeat."""

    def __init__(
        self, seed: int, levels: list[Flow], prior: Prior, scans: Scans, iterations: int | None
    ) -> None:
        self.seed, self.levels, self.prior, self.scans = seed, levels, prior, scans
        self.stages = _stages(levels, len(scans.batches), iterations)
        self.iterations = next(stage.schedule.iterations for stage in self.stages if stage.samples)
        self.firsts = np.cumsum([0] + [stage.schedule.iterations for stage in self.stages]).tolist()

    def population(self, stage: Stage, hidden: Hidden) -> Population:
        return Population(self.levels, self.prior, self.scans, stage, hidden)

    def _started(self, stage: Stage, hidden: Hidden, parameters: Parameters) -> saem.State:
        population = self.population(stage, hidden)
        return saem.init(population, population.gathered(parameters), parameters)._replace(
            latent=None
        )

    def beginning(self) -> Progress:
        flow, channels = self.levels[0], len(self.scans.read(0, jax.process_index()))
        hidden = Hidden.at_rest(
            len(sharing.own_scans(self.scans.size)),
            self.levels[-1].size,
            self.levels[sampled_level(self.levels)].size,
            channels,
        )
        strains, ones = self.prior.first_strains, np.ones(channels, np.float32)
        blank = np.zeros((channels, *flow.template_shape), np.float32)
        anatomy = Anatomy(
            blank, self.prior.covariance(strains), ones, default_patches(len(flow.shape))
        )
        parameters = Parameters(anatomy, np.stack([strains, strains]), ones)
        # Against the blank template the scans' noise is not yet known.
        parameters = self._started(self.stages[0], hidden, parameters).parameters
        start = self._started(self.stages[0], hidden, parameters)
        return Progress(
            0, start, start, np.full((self.firsts[-1], len(Watched._fields)), np.nan), 0, hidden
        )

    def _next_stage(self, number: int, progress: Progress) -> Progress:
        stage, parameters = self.stages[number], progress.state.parameters
        before, flow = self.levels[self.stages[number - 1].level], self.levels[stage.level]
        ratios = flow.strides / before.strides
        affine = np.diag([*ratios, 1])
        affine[:-1, -1] = (ratios - 1) / 2
        template = resampled(parameters.anatomy.template, affine, flow.template_shape, extend=True)
        parameters = parameters._replace(anatomy=parameters.anatomy._replace(template=template))
        if stage.samples and not stage.is_repeat:
            progress.hidden.draws[:] = progress.hidden.modes[:, self.levels[-1].terms_of(flow)]
        start = self._started(stage, progress.hidden, parameters)
        truncations = progress.truncations + progress.state.truncations
        return progress._replace(start=start, state=start, truncations=truncations)

    def _has_settled(self, progress: Progress) -> bool:
        """In the last run of HMC."""
        rows = progress.trace[np.isfinite(progress.trace[:, -1])][-self.iterations :]
        return not faults(dict(zip(Watched._fields, rows.T, strict=True)))

    def run(self, progress: Progress) -> Iterator[Progress]:
        """After each of the remaining iterations."""
        for number, stage in enumerate(self.stages):
            done = progress.done - self.firsts[number]
            if done >= stage.schedule.iterations:
                continue
            if stage.is_repeat and not done and self._has_settled(progress):
                progress = progress._replace(done=self.firsts[number + 1])
                yield progress
                continue
            if number and not done:
                progress = self._next_stage(number, progress)
            key = jax.random.fold_in(jax.random.key(self.seed), number)
            population, (_, start, state, *_) = self.population(stage, progress.hidden), progress
            for state, watched in saem.iterate(key, population, stage.schedule, start, state, done):  # noqa: B020
                progress.trace[progress.done] = watched
                progress = progress._replace(
                    done=progress.done + 1, state=state._replace(latent=None)
                )
                yield progress

    def centred_draws(self, progress: Progress) -> tuple[np.ndarray, np.ndarray]:
        """The terms that HMC sampled, and every scan's last draw of them, less their mean."""
        draws = sharing.by_scan(self.scans.size, progress.hidden.draws)
        terms = self.levels[-1].terms_of(self.levels[sampled_level(self.levels)])
        return terms, (draws - draws.mean(axis=0)) * np.sqrt(len(draws) / (len(draws) - 1))

    def modes(self, progress: Progress) -> np.ndarray:
        """Every scan's most probable deformation, once the fit is done."""
        population, hidden = self.population(self.stages[-1], progress.hidden), progress.hidden
        if not self.stages[-1].samples:
            return sharing.by_scan(self.scans.size, hidden.modes)
        view = population.view(progress.state.parameters)

        def mode(number: int) -> np.ndarray:
            row, scan = sharing.row_of(number), population.read(number)
            found = hidden.draws[row]
            for _ in range(_COARSE_PASSES):
                found = moves.descend(view, scan, hidden.appearance(row), found)
            return moves.unfolded(view, np.asarray(found))

        return sharing.for_each_scan(mode, self.scans.size)
