"""Posterior draws and evidence of a NumPyro model with a few scalar parameters.

Each transition offers the chain independent draws of a fitted proposal, which cross plateaus and
valleys at once, and then makes a short HMC move, which finds what the proposal has missed. The
offered draws are also an importance sample, so the evidence costs nothing more.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
from jax import Array
from scipy import special

from grenander.inference import hmc, modes
from grenander.inference.diagnostics import Limits, chains_agree
from grenander.inference.importance import (
    Evidence,
    StudentMixture,
    adapt_proposal,
    estimate_evidence,
)
from grenander.inference.modes import Posterior

CHAINS = 4
_OFFERS = 3
_LEAPFROG_STEPS = 2
_WARMUP = 10
_MAX_ROUNDS = 6


class Sample(NamedTuple):
    positions: np.ndarray  # (chain, draw, site), unconstrained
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
    """Chains that share a proposal, and the log weights of all that they were offered."""

    def __init__(
        self, rng: np.random.Generator, posterior: Posterior, proposal: StudentMixture
    ) -> None:
        self.rng, self.posterior, self.proposal = rng, posterior, proposal
        self.positions = proposal.draw(rng, CHAINS)
        self.log_joints = _log_joint(posterior, self.positions)
        self.log_weights: list[np.ndarray] = []
        self.step_size = 0.4
        precision = np.linalg.inv(proposal.scales @ proposal.scales.swapaxes(1, 2))
        self.scale = np.linalg.cholesky(np.linalg.inv(np.tensordot(proposal.weights, precision, 1)))

    def _offer(self) -> None:
        offered = self.proposal.draw(self.rng, CHAINS)
        log_joints = _log_joint(self.posterior, offered)
        self.log_weights.append(log_joints - self.proposal.log_density(offered))
        held = self.log_joints - self.proposal.log_density(self.positions)
        taken = self.rng.exponential(size=CHAINS) > held - self.log_weights[-1]
        self.positions = np.where(taken[:, None], offered, self.positions)
        self.log_joints = np.where(taken, log_joints, self.log_joints)

    def advance(self) -> tuple[np.ndarray, hmc.HMCInfo]:
        for _ in range(_OFFERS):
            self._offer()
        moves = [
            _hmc_step(int(seed), self.posterior, position, self.step_size, self.scale)
            for seed, position in zip(
                self.rng.integers(2**31, size=CHAINS), self.positions, strict=True
            )
        ]
        self.positions, info = jax.tree.map(lambda *chains: np.stack(chains), *moves)
        self.log_joints = info.lp
        return self.positions, info


def sample_with_evidence(
    rng: np.random.Generator, posterior: Posterior, starts: Sequence[np.ndarray], draws: int
) -> Sample:
    """`draws` for each chain, thinned from a run of up to six times as many if they disagree."""
    start = _proposal_at_modes(posterior, starts)
    proposal = adapt_proposal(rng, lambda points: _log_joint(posterior, points), start)
    chains = _Chains(rng, posterior, proposal)
    for _ in range(_WARMUP):
        acceptance = chains.advance()[1].acceptance_rate.mean()
        # Long steps are the proposal's job; short ones do not diverge at the plateaus' cliffs.
        chains.step_size = min(0.4, float(hmc.adapt_step_size(chains.step_size, acceptance, 0.5)))
    history = []
    for rounds in range(1, _MAX_ROUNDS + 1):
        history += [chains.advance() for _ in range(draws)]
        positions, info = jax.tree.map(lambda *steps: np.stack(steps, axis=1), *history)
        if chains_agree(positions[:, ::rounds], Limits()):
            break
    stats = {name: values[:, ::rounds] for name, values in info._asdict().items()}
    stats["diverging"] = info.diverging.reshape(CHAINS, draws, rounds).any(axis=2)
    evidence = estimate_evidence(np.concatenate(chains.log_weights))
    return Sample(positions[:, ::rounds], stats, evidence)
