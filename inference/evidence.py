"""Posterior draws and evidence of a NumPyro model with a few positive parameters.

Each transition offers the chain independent draws of a fitted proposal, which cross plateaus and
valleys at once, and then makes a short HMC move, which finds what the proposal has missed. The
offered draws are also an importance sample, so the evidence costs nothing more.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import jax
import numpy as np
from jax import Array
from scipy import special

from grenander.inference import hmc, modes
from grenander.inference.diagnostics import Limits, chains_agree
from grenander.inference.importance import AdaptiveSampler, Evidence, StudentMixture
from grenander.inference.modes import Posterior

CHAINS = 4
_OFFERS = 4
_LEAPFROG_STEPS = 1
_WARMUP = 10
_LONGEST_STEP = 0.5  # long moves are the proposal's job, and would diverge at a plateau's cliff
_MAX_REFITS = 8
_THINNINGS = (1, 1, 2, 4)


class Sample(NamedTuple):
    positions: np.ndarray  # (chain, draw, site), logarithms
    stats: dict[str, np.ndarray]  # (chain, draw)
    evidence: Evidence


@jax.jit
def _hmc_step(
    seed: int, posterior: Posterior, position: Array, step_size: Array, scale: Array
) -> tuple[Array, hmc.HMCInfo]:
    key = jax.random.key(seed)
    return hmc.step(key, posterior.potential, position, step_size, scale, _LEAPFROG_STEPS)


def _log_joint(posterior: Posterior, points: np.ndarray) -> np.ndarray:
    values = -np.array([modes.potential(posterior, point) for point in points])
    return np.where(np.isfinite(values), values, -1e300)


def _proposal_at_modes(posterior: Posterior, starts: Sequence[np.ndarray]) -> StudentMixture:
    found = modes.find_modes(posterior, starts)
    found = [mode for mode in found if mode.log_joint > found[0].log_joint - 10]
    return StudentMixture(
        special.softmax([mode.log_joint / 4 for mode in found]),
        np.stack([mode.position for mode in found]),
        np.stack([modes.laplace_scale(posterior, mode.position) for mode in found]),
    )


class _Chains:
    """Chains that share a proposal."""

    def __init__(self, posterior: Posterior, sampler: AdaptiveSampler) -> None:
        self.posterior, self.sampler, self.step_size = posterior, sampler, _LONGEST_STEP
        self.positions, self.log_joints = sampler.draw(CHAINS)
        weights, _, scales = sampler.proposal
        precision = np.tensordot(weights, np.linalg.inv(scales @ scales.swapaxes(1, 2)), 1)
        self.scale = np.linalg.cholesky(np.linalg.inv(precision))
        for _ in range(_WARMUP):
            rate = self.advance()[1].acceptance_rate.mean()
            self.step_size = min(
                _LONGEST_STEP, float(hmc.adapt_step_size(self.step_size, rate, 0.5))
            )

    def _offer(self) -> None:
        offered, log_joints = self.sampler.draw(CHAINS * _OFFERS)
        points = np.concatenate([self.positions, offered])
        log_joints = np.concatenate([self.log_joints, log_joints])
        log_weights = log_joints - self.sampler.proposal.log_density(points)
        held = np.arange(CHAINS)
        for offer in np.arange(CHAINS, len(points)).reshape(_OFFERS, CHAINS):
            taken = (
                self.sampler.rng.exponential(size=CHAINS) > log_weights[held] - log_weights[offer]
            )
            held = np.where(taken, offer, held)
        self.positions = points[held]

    def advance(self) -> tuple[np.ndarray, hmc.HMCInfo]:
        self._offer()
        seeds = self.sampler.rng.integers(2**31, size=CHAINS).tolist()
        moves = [
            _hmc_step(seed, self.posterior, position, self.step_size, self.scale)
            for seed, position in zip(seeds, self.positions, strict=True)
        ]
        self.positions, info = jax.tree.map(lambda *chains: np.stack(chains), *moves)
        self.log_joints = info.lp
        return self.positions, info


def sample_with_evidence(
    rng: np.random.Generator, posterior: Posterior, starts: Sequence[np.ndarray], draws: int
) -> Sample:
    """`draws` a chain. If they disagree, a better proposal and a longer, thinned run follow."""
    sampler = AdaptiveSampler(
        rng, partial(_log_joint, posterior), _proposal_at_modes(posterior, starts)
    )
    for _ in range(_MAX_REFITS):
        sampler.draw(250)
        if sampler.refit() > 300:
            break
    for attempt, thinning in enumerate(_THINNINGS):
        if attempt:
            sampler.refit()
        chains = _Chains(posterior, sampler)
        history = [chains.advance() for _ in range(draws * thinning)]
        positions, info = jax.tree.map(lambda *steps: np.stack(steps, axis=1), *history)
        if chains_agree(np.exp(positions[:, ::thinning]), Limits()):
            break
    stats = {name: values[:, ::thinning] for name, values in info._asdict().items()}
    stats["diverging"] = info.diverging.reshape(CHAINS, draws, thinning).any(axis=2)
    return Sample(positions[:, ::thinning], stats, sampler.evidence())
