"""Importance sampling: estimates from log weights, and a proposal that learns a few parameters."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from grenander.inference import modes

_DEGREES_OF_FREEDOM = 5.0
_COMPONENTS = 6
_MAX_REFITS = 8
_DEFENSIVE_SHARE = 0.12


class Evidence(NamedTuple):
    log_evidence: float
    standard_error: float  # Monte Carlo error of the logarithm
    pareto_k: float  # above 0.7 the weights' tail is too heavy to trust the estimate


def effective_size(log_weights: np.ndarray) -> float:
    return float(1 / np.sum(special.softmax(log_weights) ** 2))


def estimate_evidence(log_weights: np.ndarray) -> Evidence:
    """From log(joint density / proposal density) at independent draws of the proposal."""
    from arviz_stats.base import array_stats

    count = len(log_weights)
    _, pareto_k = array_stats.psislw(-log_weights)  # takes log likelihoods, and negates them
    return Evidence(
        float(special.logsumexp(log_weights) - np.log(count)),
        float(np.sqrt(max(1 / effective_size(log_weights) - 1 / count, 0))),
        float(pareto_k),
    )


class StudentMixture(NamedTuple):
    """A proposal with heavy tails that can follow a skewed, bent or split posterior."""

    weights: np.ndarray
    centres: np.ndarray
    scales: np.ndarray  # lower Cholesky factors

    def draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        component = rng.choice(len(self.weights), count, p=self.weights)
        white = rng.normal(size=(count, self.centres.shape[1]))
        white /= np.sqrt(rng.chisquare(_DEGREES_OF_FREEDOM, (count, 1)) / _DEGREES_OF_FREEDOM)
        return self.centres[component] + np.einsum("nij,nj->ni", self.scales[component], white)

    def component_log_densities(self, points: np.ndarray) -> np.ndarray:
        """log(weight × density), (component, point)."""
        size, nu = points.shape[1], _DEGREES_OF_FREEDOM
        offsets = points.T[None] - self.centres[..., None]
        white = np.linalg.solve(self.scales, offsets)
        constant = special.gammaln((nu + size) / 2) - special.gammaln(nu / 2)
        constant += np.log(self.weights) - size / 2 * np.log(nu * np.pi)
        constant -= np.log(np.diagonal(self.scales, axis1=1, axis2=2)).sum(axis=1)
        return constant[:, None] - (nu + size) / 2 * np.log1p((white**2).sum(axis=1) / nu)

    def log_density(self, points: np.ndarray) -> np.ndarray:
        return np.logaddexp.reduce(self.component_log_densities(points), axis=0)


def _fit_mixture(
    rng: np.random.Generator, points: np.ndarray, log_weights: np.ndarray
) -> StudentMixture:
    # Flatten the weights until enough points count; a later round sharpens the fit.
    while effective_size(log_weights) < 10 * points.shape[1]:
        log_weights = 0.8 * log_weights
    weights = special.softmax(log_weights)
    overall = np.atleast_2d(np.cov(points.T, aweights=weights))
    # A few points' worth of the overall spread keeps a component from collapsing.
    padding = 1.5 / effective_size(log_weights)
    mixture = StudentMixture(
        np.full(_COMPONENTS, 1 / _COMPONENTS),
        points[rng.choice(len(points), _COMPONENTS, p=weights, replace=False)],
        np.linalg.cholesky(np.stack([overall] * _COMPONENTS)),
    )
    for _ in range(20):
        shares = weights * special.softmax(mixture.component_log_densities(points), axis=0)
        totals = shares.sum(axis=1)
        centres = shares @ points / totals[:, None]
        offsets = points[None] - centres[:, None]
        scatter = (offsets * shares[..., None]).swapaxes(1, 2) @ offsets + padding * overall
        scales = np.linalg.cholesky(0.85 * scatter / (totals + padding)[:, None, None])
        mixture = StudentMixture(totals / totals.sum(), centres, scales)
    # A wide copy of each component finds the tails that the points so far have missed.
    return StudentMixture(
        np.outer([1 - _DEFENSIVE_SHARE, _DEFENSIVE_SHARE], mixture.weights).ravel(),
        np.concatenate([mixture.centres] * 2),
        np.concatenate([mixture.scales, 2.5 * mixture.scales]),
    )


class AdaptiveSampler:
    """Draws from a proposal, and refits it to everything drawn so far."""

    def __init__(
        self,
        rng: np.random.Generator,
        log_joint: modes.LogDensity,
        start: StudentMixture,
    ) -> None:
        self.rng, self.log_joint = rng, log_joint
        self._stages: list[tuple[StudentMixture, list[np.ndarray], list[np.ndarray]]] = [
            (start, [], [])
        ]

    @property
    def proposal(self) -> StudentMixture:
        return self._stages[-1][0]

    def draw(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Points of the current proposal, and their log joint densities."""
        proposal, points, log_joints = self._stages[-1]
        points.append(proposal.draw(self.rng, count))
        log_joints.append(np.array([self.log_joint(point) for point in points[-1]]))
        return points[-1], log_joints[-1]

    def refit(self) -> float:
        """Returns the effective number of draws behind the new proposal."""
        points = np.concatenate([batch for _, batches, _ in self._stages for batch in batches])
        log_joints = np.concatenate([batch for _, _, batches in self._stages for batch in batches])
        # Weights are far steadier against the mixture of all past proposals than against each.
        shares = [
            past.log_density(points) + np.log(sum(map(len, batches)))
            for past, batches, _ in self._stages
        ]
        log_weights = log_joints - np.logaddexp.reduce(shares)
        self._stages.append((_fit_mixture(self.rng, points, log_weights), [], []))
        return effective_size(log_weights)

    def evidence(self) -> Evidence:
        """From the draws of the current proposal alone, which played no part in its fit."""
        proposal, points, log_joints = self._stages[-1]
        return estimate_evidence(
            np.concatenate(log_joints) - proposal.log_density(np.concatenate(points))
        )


def fitted_sampler(
    rng: np.random.Generator, log_joint: modes.LogDensity, starts: Sequence[np.ndarray], size: int
) -> AdaptiveSampler:
    """A proposal that starts at the modes, and is refitted until `size` effective draws back it."""
    found = modes.find_modes(log_joint, starts)
    found = [mode for mode in found if mode.log_joint > found[0].log_joint - 10]
    parts = [(mode, modes.laplace_scale(log_joint, mode)) for mode in found]
    parts += modes.plateaus(log_joint, *parts[0])
    first = StudentMixture(
        special.softmax([mode.log_joint / 4 for mode, _ in parts]),
        np.stack([mode.position for mode, _ in parts]),
        np.stack([scale for _, scale in parts]),
    )
    sampler = AdaptiveSampler(rng, log_joint, first)
    for _ in range(_MAX_REFITS):
        sampler.draw(size * 5 // 6)
        if sampler.refit() > size:
            break
    return sampler
