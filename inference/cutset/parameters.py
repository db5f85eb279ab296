"""A component's parameters as coordinates that a sampler may move freely, and their priors."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.distributions import Distribution
from scipy import special

from grenander.models.cutset.measured import Priors

_ROWS = 512  # positions in one call of the priors, so that it is compiled once
IMPOSSIBLE = -1e300  # a log density that sums and differences can bear


@partial(jax.jit, static_argnums=0)
def _log_densities(structure: Any, leaves: list[jax.Array], values: jax.Array) -> jax.Array:
    """Of a flattened list of priors: flattening them takes longer than their densities do."""
    pairs = zip(jax.tree.unflatten(structure, leaves), values, strict=True)
    found = [jnp.vectorize(prior.log_prob)(value) for prior, value in pairs]
    return jnp.reshape(jnp.array(found), values.shape)


@jax.jit
def _log_densities_on_grid(prior: Distribution, points: jax.Array) -> jax.Array:
    return jax.lax.map(prior.log_prob, points)  # a loop compiles in half the time


def _bounds(prior: Distribution) -> tuple[float, float]:
    support: Any = prior.support
    return float(support.lower_bound), float(getattr(support, "upper_bound", math.inf))


def _natural(name: str, values: np.ndarray) -> np.ndarray:
    if name == "blur":
        return 1 / (2 + np.exp(0.5 / values**2))  # the filter's weight on a neighbour
    if name == "leak":
        return values / (1 + values)  # the share of its pull that a cut edge keeps
    return {"sigma": np.log, "noise": np.square, "smear": np.square}.get(name, np.array)(values)


class Parameters:
    """A position has a coordinate for each of `names`: a logarithm, or a logit if it is bounded."""

    def __init__(self, priors: Priors) -> None:
        free = {name: prior for name, prior in priors.items() if isinstance(prior, Distribution)}
        self.fixed = {name: prior for name, prior in priors.items() if name not in free}
        self.names = tuple(free)
        self._leaves, self._structure = jax.tree.flatten(jax.device_put(list(free.values())))
        self._low, high = np.reshape([_bounds(prior) for prior in free.values()], (-1, 2)).T
        self._bounded = np.isfinite(high)
        self._width = np.where(self._bounded, high - self._low, 1)

    def free_values(self, positions: np.ndarray) -> np.ndarray:
        """Along the last axis."""
        shares = np.where(self._bounded, special.expit(positions), np.exp(positions))
        return self._low + self._width * shares

    def natural(self, positions: np.ndarray) -> np.ndarray:
        """The forms of the `free_values` in which the log likelihood is closest to quadratic."""
        values = self.free_values(positions).T
        with np.errstate(over="ignore"):
            forms = [_natural(name, own) for name, own in zip(self.names, values, strict=True)]
        return np.reshape(forms, values.shape).T

    def values(self, position: np.ndarray) -> dict[str, Any]:
        return self.fixed | dict(zip(self.names, self.free_values(position), strict=True))

    def position(self, values: Mapping[str, float]) -> np.ndarray:
        """Values that the priors rule out are moved to where they do not."""
        shares = (np.array([values[name] for name in self.names]) - self._low) / self._width
        above = np.log(np.maximum(shares, 0.01 * self._low + 1e-300))
        return np.where(self._bounded, special.logit(shares.clip(0.02, 0.98)), above)

    def is_logarithm_of(self, name: str) -> np.ndarray:
        """For each coordinate."""
        return (np.array(self.names, str) == name) & ~self._bounded & (self._low == 0)

    def log_priors(self, position: np.ndarray) -> np.ndarray:
        """Of each coordinate, along the last axis."""
        logit_slopes = special.log_expit(position) + special.log_expit(-position)
        log_slopes = np.log(self._width) + np.where(self._bounded, logit_slopes, position)
        rows = np.atleast_2d(self.free_values(position))
        found = np.empty_like(rows)
        for first in range(0, len(rows), _ROWS):
            chunk = rows.take(np.arange(first, first + _ROWS), axis=0, mode="clip")
            log_densities = np.asarray(_log_densities(self._structure, self._leaves, chunk.T))
            found[first : first + _ROWS] = log_densities.T[: len(rows) - first]
        return found.reshape(position.shape) + log_slopes


class GridLaw(NamedTuple):
    """The law of one positive parameter, for quadrature. A fixed one has a single point."""

    points: np.ndarray
    log_weights: np.ndarray

    @classmethod
    def of(cls, prior: Distribution | float, least: float, most: float, count: int) -> GridLaw:
        """Evenly spaced in the logarithm, over as much of this range as the prior allows."""
        if not isinstance(prior, Distribution):
            return cls(np.array([prior]), np.zeros(1))
        low, high = _bounds(prior)
        ends = max(low, min(least, high / 10)), min(high, max(most, 2 * low))
        points = np.geomspace(*ends, 2 * count + 1)[1::2]
        log_densities = np.asarray(_log_densities_on_grid(prior, points))
        return cls(points, special.log_softmax(np.log(points) + log_densities))

    def updated(self, log_likelihoods: np.ndarray) -> tuple[GridLaw, float]:
        """The posterior, and the log evidence."""
        log_weights = self.log_weights + log_likelihoods
        log_evidence = np.logaddexp.reduce(log_weights)
        return GridLaw(self.points, log_weights - log_evidence), float(log_evidence)

    @property
    def mean(self) -> float:
        return float(np.exp(self.log_weights) @ self.points)

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        """Each point stands for its own stretch of the grid."""
        spacing = np.log(self.points[-1] / self.points[0]) / max(len(self.points) - 1, 1)
        chosen = rng.choice(self.points, shape, p=special.softmax(self.log_weights))
        return chosen * np.exp(spacing * rng.uniform(-0.5, 0.5, shape))
