"""The most probable standard deviation under any prior, which is kept as a table."""

import math
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax import Array
from numpyro.distributions import Distribution

from grenander.models.stencil import namespace

_POINTS = 256
_DRAWN_REACH = 6.0  # standard deviations about the mode
_RANGE = 1e-3, 1e2  # on the model's scale, where images vary by about 1
_log_densities = jax.jit(lambda prior, points: prior.log_prob(points))


def scale_site(name: str, law: Distribution | float, shape: tuple[int, ...] = ()) -> Array:
    """A NumPyro site of independent scales; or, where a number holds them fixed, no site."""
    if not isinstance(law, Distribution):
        return jnp.full(shape, law)
    return numpyro.sample(name, law.expand(shape).to_event())


class ScalePrior(NamedTuple):
    """At points that are evenly spaced in the logarithm. Those of a fixed value are all alike."""

    log_points: Any
    log_densities: Any

    @classmethod
    def log_uniform(cls, least: float, most: float = _RANGE[1]) -> Self:
        log_points = np.linspace(math.log(least), math.log(most), _POINTS, dtype=np.float32)
        return cls(log_points, -log_points)

    @classmethod
    def of(cls, prior: Distribution | float, unit: float = 1.0) -> Self:
        """`unit` is the model's 1, in the units of the prior."""
        if not isinstance(prior, Distribution):
            return cls.log_uniform(prior / unit, prior / unit)
        support: Any = prior.support
        low, high = float(support.lower_bound), float(getattr(support, "upper_bound", math.inf))
        least = max(low / unit, min(_RANGE[0], high / unit / 10))
        most = min(high / unit, max(_RANGE[1], 10 * least))
        log_points = cls.log_uniform(least * (1 + 1e-5), most * (1 - 1e-5)).log_points
        log_densities = _log_densities(prior, np.float32(unit * np.exp(log_points)))
        return cls(log_points, np.asarray(log_densities, np.float32).clip(-1e30))

    def mode(self, squares: Any, count: Any) -> Any:
        """Given this many Gaussian values with this sum of squares; for each entry of a vector."""
        xp = namespace(self, squares, count)
        points, squares, count = self.log_points[None], squares[:, None], count[:, None]
        values = self.log_densities[None] - count * points - squares * xp.exp(-2 * points) / 2
        best = values.argmax(axis=1)
        middle = best.clip(1, _POINTS - 2)
        below, here, above = (values[xp.arange(len(best)), middle + side] for side in (-1, 0, 1))
        # A parabola through three points keeps the result continuous in the data.
        bend, spacing = 2 * here - below - above, self.log_points[1] - self.log_points[0]
        shift = xp.where(bend > 0, (above - below) / (2 * bend).clip(1e-30), best - middle)
        return xp.exp(self.log_points[middle] + spacing * shift.clip(-1, 1))

    def draw(self, key: Array, squares: Array, count: Array) -> Array:
        """One draw from the posterior whose `mode` that is, on a finer table about it."""
        reach = _DRAWN_REACH / jnp.sqrt(2 * count)
        centre = jnp.log(self.mode(squares[None], count[None])[0])
        ends = (centre + reach * jnp.array([-1, 1])).clip(self.log_points[0], self.log_points[-1])
        points = jnp.linspace(ends[0], ends[1], _POINTS)
        values = jnp.interp(points, *self) + (1 - count) * (points - centre)
        values -= squares * jnp.exp(-2 * centre) * jnp.expm1(2 * (centre - points)) / 2
        return jnp.exp(points[jax.random.categorical(key, values)])
