"""Minibatch SAEM over scans that are read as they are needed.

Passes towards each deformation's mode, from coarse to fine, give the start. HMC then takes over,
and Γ is learned. All that an iteration does follows from the seed and the `Progress` before it.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from grenander.inference import saem
from grenander.inference.anatomy import moves, sharing
from grenander.inference.template.convergence import LEAST_ITERATIONS
from grenander.models.anatomy import Anatomy, Flow
from grenander.models.anatomy.prior import Prior
from grenander.models.anatomy.statistics import Statistics, maximize, scan_statistics

WATCHED = ("misfit", "shape_spread", "acceptance_rate", "divergences")
_LEAST_HMC_PASSES = 8


class Plan(NamedTuple):
    scans: int
    batches: int  # in a pass over them
    blurs: np.ndarray  # (level, axis)
    schedule: saem.Schedule  # of the iterations with HMC

    @classmethod
    def of(cls, count: int, batch: int, blurs: np.ndarray, iterations: int | None) -> Plan:
        batches = math.ceil(count / batch)
        iterations = iterations or max(LEAST_ITERATIONS, _LEAST_HMC_PASSES * batches)
        return cls(count, batches, blurs, saem.Schedule(iterations, 2 * iterations // 3))

    @property
    def opening(self) -> int:
        """Iterations before HMC."""
        return len(self.blurs) * moves.PASSES_A_LEVEL * self.batches

    @property
    def total(self) -> int:
        return self.opening + self.schedule.iterations


class Progress(NamedTuple):
    """The last three have a row for each of this process's scans, and change in place."""

    done: np.ndarray  # iterations
    state: saem.State
    trace: np.ndarray  # (iteration, what is `WATCHED`)
    deformations: np.ndarray
    step_sizes: np.ndarray
    misfits: np.ndarray


class _Means(NamedTuple):
    """The model for `saem.update`. The hidden variables reach it as their statistics."""

    prior: Prior
    scans: Array  # that Γ is learned from: modes would make it too small

    def statistics(self, latent: Statistics) -> Statistics:
        return latent

    def maximize(self, statistics: Statistics, parameters: Anatomy) -> Anatomy:
        return maximize(self.prior, statistics, self.scans)


def shape_spread(prior: Prior, squares: np.ndarray) -> np.ndarray:
    """The size of the coarse terms, from their squares, where the prior expects 1."""
    return np.sqrt(np.mean(squares / np.diag(np.asarray(prior.covariance.block)), axis=-1))


class Population:
    """`read` gives a scan by its number: (channel, *sites), standardised."""

    def __init__(
        self, seed: int, flow: Flow, prior: Prior, plan: Plan, read: Callable[[int], np.ndarray]
    ) -> None:
        self.seed, self.flow, self.prior, self.plan, self.read = seed, flow, prior, plan, read
        # A term grows with the root of their number, and the statistics start from none.
        self._schedule = plan.schedule._replace(radius=plan.schedule.radius * flow.size)
        self.order = np.random.default_rng(seed).permutation(plan.scans)
        first, zero = read(jax.process_index()), np.zeros(flow.size, np.float32)
        template = np.zeros((len(first), *flow.template_shape), np.float32)
        blank = Anatomy(*jax.device_put((template, prior.covariance, np.ones(len(first), "f"))))
        self._like = jax.eval_shape(scan_statistics, flow, blank, first, zero)
        means = sharing.mean_over_scans(
            lambda scan, shared: scan_statistics(*shared, read(scan), zero),
            self._batch(0),
            (flow, blank),
            self._like,
        )
        self._start = saem.init(self._model(0), means, blank)._replace(latent=None)

    def _model(self, count: int) -> _Means:
        return _Means(self.prior, jnp.asarray(count, float))

    def _batch(self, iteration: int) -> list[int]:
        return self.order[iteration % self.plan.batches :: self.plan.batches].tolist()

    def beginning(self) -> Progress:
        own = len(sharing.own_scans(self.plan.scans))
        return Progress(
            np.zeros((), int),
            self._start,
            np.zeros((self.plan.total, len(WATCHED))),
            np.zeros((own, self.flow.size), np.float32),
            np.full(own, moves.FIRST_STEP_SIZE, np.float32),
            np.zeros(own),
        )

    def _iterate(self, progress: Progress) -> Progress:
        plan, done, state = self.plan, int(progress.done), progress.state
        level = min(done // (moves.PASSES_A_LEVEL * plan.batches), len(plan.blurs) - 1)
        sampled = done - plan.opening
        if sampled <= 0:  # the opening is all burn-in
            state = state._replace(iteration=0 * state.iteration)
        gain = np.float32(plan.schedule.step_size(state.iteration))
        view = moves.view_of(self.flow, state.parameters, plan.blurs[level].astype(np.float32))
        # EM would take very long to bring the template to the mean shape. Burn-in hands it over.
        drift = np.zeros(self.flow.size, np.float32)
        if gain == 1:
            total = sharing.summed_over_processes(progress.deformations.sum(axis=0, dtype=float))
            drift[:] = total / plan.scans
            waiting = ~np.isin(sharing.own_scans(plan.scans), self._batch(done))
            np.subtract(progress.deformations, drift, progress.deformations, where=waiting[:, None])

        def visit(number: int, shared: tuple) -> tuple[Statistics, np.ndarray]:
            (flow, view, anatomy), row = shared, number // jax.process_count()
            scan, rates = self.read(number), np.zeros(2)
            deformation = progress.deformations[row]
            if sampled < 0:
                deformation = moves.descend(flow, view, scan, deformation)
            else:
                key, other = moves.keys_for(np.uint32(self.seed), done, number)
                if sampled < plan.batches:
                    deformation = moves.unfolded(
                        flow, view, moves.scattered(other, view, deformation)
                    )
                deformation, progress.step_sizes[row], info = moves.transition(
                    key, flow, view, scan, deformation, progress.step_sizes[row], gain / 2
                )
                rates = np.array([info.acceptance_rate, info.diverging])
            progress.deformations[row] = moves.unfolded(flow, view, np.asarray(deformation) - drift)
            found = scan_statistics(flow, anatomy, scan, progress.deformations[row])
            progress.misfits[row] = np.sqrt(np.mean(np.asarray(found.residuals.squares)))
            return found, rates

        means, rates = sharing.mean_over_scans(
            visit, self._batch(done), (self.flow, view, state.parameters), (self._like, np.zeros(2))
        )
        model = self._model(plan.scans * (sampled >= 0))
        state = saem.update(model, self._schedule, self._start, state, means)._replace(latent=None)
        misfit = np.sqrt(means.residuals.squares.mean())
        progress.trace[done] = misfit, shape_spread(self.prior, np.diag(means.moment)), *rates
        return progress._replace(done=np.array(done + 1), state=state)

    def run(self, progress: Progress) -> Iterator[Progress]:
        """After each of the remaining iterations."""
        while progress.done < self.plan.total:
            progress = self._iterate(progress)
            yield progress
