"""Importance sampling: estimates from log weights, and a proposal that learns a few parameters."""

from typing import NamedTuple

import numpy as np
from scipy import special

_DEGREES_OF_FREEDOM = 5.0
_MOST_COMPONENTS = 3
_POINTS_A_DIMENSION = 12  # effective ones, for each component
_DEFENSIVE_SHARE = 0.06


class Evidence(NamedTuple):
    log_evidence: float
    standard_error: float  # Monte Carlo error of the logarithm
    pareto_k: float  # above 0.7 the weights' tail is too heavy to trust the estimate


def effective_size(log_weights: np.ndarray) -> float:
    return float(1 / np.sum(special.softmax(log_weights) ** 2))


def _pareto_k(log_weights: np.ndarray) -> float:
    """ArviZ's estimate, unless Hill's is lower.

    The first sees only the tail's shape, so it takes nearly even weights for heavy ones by chance.
    """
    from arviz_stats.base import array_stats

    ordered = np.sort(log_weights)[-round(min(len(log_weights) / 5, 3 * len(log_weights) ** 0.5)) :]
    if (hill := float(np.mean(ordered[1:] - ordered[0]))) < 1e-6:
        return 0.0
    _, found = array_stats.psislw(-log_weights)  # takes log likelihoods, and negates them
    return min(float(found), hill)


def estimate_evidence(log_weights: np.ndarray) -> Evidence:
    """From log(joint density / proposal density) at independent draws of the proposal."""
    count = len(log_weights)
    return Evidence(
        float(special.logsumexp(log_weights) - np.log(count)),
        float(np.sqrt(max(1 / effective_size(log_weights) - 1 / count, 0))),
        _pareto_k(log_weights),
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
        white = np.linalg.inv(self.scales) @ (points.T[None] - self.centres[..., None])
        constant = special.gammaln((nu + size) / 2) - special.gammaln(nu / 2)
        constant += np.log(self.weights) - size / 2 * np.log(nu * np.pi)
        constant -= np.log(np.diagonal(self.scales, axis1=1, axis2=2)).sum(axis=1)
        return constant[:, None] - (nu + size) / 2 * np.log1p((white**2).sum(axis=1) / nu)

    def log_density(self, points: np.ndarray) -> np.ndarray:
        return np.logaddexp.reduce(self.component_log_densities(points), axis=0)


def _defended(weights: np.ndarray, centres: np.ndarray, scales: np.ndarray) -> StudentMixture:
    """A wide copy of each component finds the tails that the points so far have missed."""
    return StudentMixture(
        np.outer([1 - _DEFENSIVE_SHARE, _DEFENSIVE_SHARE], weights).ravel(),
        np.concatenate([centres, centres]),
        np.concatenate([scales, 2.5 * scales]),
    )


def fit_mixture(
    rng: np.random.Generator, points: np.ndarray, log_weights: np.ndarray
) -> StudentMixture:
    # Flatten the weights until enough points count; a later round sharpens the fit.
    while effective_size(log_weights) < min(6 * points.shape[1], len(points) / 2):
        log_weights = 0.8 * log_weights
    weights = special.softmax(log_weights)
    overall = np.atleast_2d(np.cov(points.T, aweights=weights))
    # A few points' worth of the overall spread keeps a component from collapsing.
    padding = 1.5 / effective_size(log_weights)
    supported = effective_size(log_weights) / (_POINTS_A_DIMENSION * points.shape[1])
    count = int(np.clip(supported, 1, _MOST_COMPONENTS))
    mixture = StudentMixture(
        np.full(count, 1 / count),
        points[rng.choice(len(points), count, p=weights, replace=False)],
        np.linalg.cholesky(np.stack([overall] * count)),
    )
    for _ in range(8):
        shares = weights * special.softmax(mixture.component_log_densities(points), axis=0)
        totals = shares.sum(axis=1)
        centres = shares @ points / totals[:, None]
        offsets = points[None] - centres[:, None]
        scatter = (offsets * shares[..., None]).swapaxes(1, 2) @ offsets + padding * overall
        scales = np.linalg.cholesky(0.85 * scatter / (totals + padding)[:, None, None])
        mixture = StudentMixture(totals / totals.sum(), centres, scales)
    return _defended(*mixture)


def gaussian_proposal(centre: np.ndarray, curvature: np.ndarray) -> StudentMixture:
    """Laplace's approximation, with heavier tails."""
    return _defended(
        np.ones(1), centre[None], np.linalg.cholesky(0.9 * np.linalg.inv(curvature))[None]
    )
