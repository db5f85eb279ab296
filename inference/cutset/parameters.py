"""A field's few parameters given its cutset, by importance sampling from a fitted proposal."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from grenander.inference import modes
from grenander.inference.cutset.component import Component
from grenander.inference.diagnostics import CHAINS, Limits, chains_agree
from grenander.inference.importance import (
    Evidence,
    effective_size,
    estimate_evidence,
    fitted_sampler,
)
from grenander.inference.parallel import map_in_threads

OFFERS = (2, 4, 8)  # for each draw, at each attempt to make the chains agree


class Offers(NamedTuple):
    """Each (cutset, offer)."""

    positions: np.ndarray
    log_joints: np.ndarray
    log_weights: np.ndarray


class ParameterSampler:
    """The proposal is fitted under the `typical` edges, and serves cutsets that resemble them."""

    def __init__(
        self,
        rng: np.random.Generator,
        component: Component,
        typical: np.ndarray,
        starts: Sequence[np.ndarray] = (),
        capacity: int = 0,
    ) -> None:
        self.rng, self.component, self.capacity = rng, component, max(capacity, len(typical))
        cut = component.cut_by(typical, self.capacity)
        self.sampler = fitted_sampler(rng, cut.log_joint, starts or cut.starts(), 200)

    def offer(self, cutsets: Sequence[np.ndarray], count: int) -> Offers:
        proposal = self.sampler.proposal
        positions = proposal.draw(self.rng, len(cutsets) * count)
        grouped = positions.reshape(len(cutsets), count, -1)

        def score(rows: np.ndarray) -> list[list[float]]:
            cut = (self.component.cut_by(cutsets[row], self.capacity) for row in rows)
            return [
                list(map(one.log_joint, each)) for one, each in zip(cut, grouped[rows], strict=True)
            ]

        jobs = np.array_split(np.arange(len(cutsets)), 8)
        log_joints = np.concatenate(map_in_threads(score, jobs))
        return Offers(
            grouped, log_joints, log_joints - proposal.log_density(positions).reshape(-1, count)
        )

    def improve(self) -> None:
        self.sampler.draw(400)
        self.sampler.refit()


def resampled(rng: np.random.Generator, log_weights: np.ndarray, draws: int) -> np.ndarray:
    """(chain, draw) flat indices into (chain, offer) weights.

    Systematic resampling keeps the order, so that ArviZ sees repeats as correlation.
    """
    totals = special.softmax(log_weights, axis=1).cumsum(axis=1) * draws
    rows = [np.searchsorted(total[:-1], np.arange(draws) + rng.random()) for total in totals]
    return np.stack(rows) + log_weights.shape[1] * np.arange(len(rows))[:, None]


class Sample(NamedTuple):
    """Draws of one component's parameters under a fixed cutset."""

    positions: np.ndarray  # (chain, draw, site), logarithms
    lp: np.ndarray
    evidence: Evidence


def can_converge(draws: int) -> bool:
    """With fewer draws than this, running on would be in vain."""
    return CHAINS * draws >= 1.5 * Limits().ess


def sample_parameters(
    rng: np.random.Generator,
    component: Component,
    edges: np.ndarray,
    draws: int,
    starts: Sequence[np.ndarray] = (),
    capacity: int = 0,
) -> Sample:
    """Four independent samples of `draws`. If they disagree, a better and larger one follows."""
    sampler = ParameterSampler(rng, component, edges, starts, capacity)
    for count in OFFERS:
        offers = sampler.offer([edges] * (CHAINS * draws), count)
        kept = resampled(rng, offers.log_weights.reshape(CHAINS, -1), draws)
        positions = np.concatenate(offers.positions)[kept]
        if not can_converge(draws) or chains_agree(np.exp(positions), Limits()):
            break
        sampler.improve()
    evidence = estimate_evidence(offers.log_weights.ravel())
    return Sample(positions, offers.log_joints.ravel()[kept], evidence)


def few_draws(
    rng: np.random.Generator, component: Component, start: np.ndarray, count: int
) -> tuple[np.ndarray, float]:
    """A handful of draws where each density is costly, and how many independent ones back them.

    They are resampled from Laplace's approximation, in opposite pairs.
    """
    (mode,) = modes.find_modes(component.log_joint, [start])
    white = rng.normal(size=(max(count, 12), len(start)))
    white = np.concatenate([white, -white, 0 * white[:1]])
    positions = mode.position + white @ modes.laplace_scale(component.log_joint, mode).T
    log_weights = np.array(list(map(component.log_joint, positions))) + (white**2).sum(axis=1) / 2
    log_weights = np.minimum(log_weights, log_weights[-1] + 1.5)  # truncated, for so few
    return positions[resampled(rng, log_weights[None], count)[0]], effective_size(log_weights)
