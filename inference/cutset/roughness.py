"""The local roughness of `grenander.models.cutset.flaws`, integrated out by Laplace's method.

With f integrated out, the log likelihood's slope in a site's log roughness is ρ² − γ: the square
of its standardised forcing, less its leverage. Its expected curvature is close to γ (1 + γ).
"""

from collections.abc import Iterable
from copy import copy
from typing import NamedTuple, Self

import numpy as np
from numpyro.distributions import Distribution
from scipy import interpolate

from grenander.inference.cutset.parameters import GridLaw
from grenander.models import banded, stencil
from grenander.models.cutset.flaws import node_weights
from grenander.models.cutset.survey import Conditional
from grenander.models.stencil import Stencil

_FIRST_UNEVENNESS = 0.3
_TRIED = np.array([0.1, 0.4, 0.75, 1, 1.3, 2, 3.5])  # multiples of the unevenness so far
_WIDEST = 9.0  # of the logarithm: beyond it, double precision would not hold the factorisation
_FARTHEST = 2.0  # that the logarithm is moved from its mode without a new fit
_NEWTON_STEPS = 3
_TRUSTED = 50.0  # nats: far from the mode, a Newton step promises more than it gains


def _walk_energy(nodes: np.ndarray) -> float:
    return float(sum(np.sum(np.diff(nodes, axis=axis) ** 2) for axis in (0, 1)))


def _walk_gradient(nodes: np.ndarray) -> np.ndarray:
    """Half the gradient of `_walk_energy`."""
    wide = np.pad(nodes, 1, "edge")
    return 4 * nodes - wide[:-2, 1:-1] - wide[2:, 1:-1] - wide[1:-1, :-2] - wide[1:-1, 2:]


class _Newton(NamedTuple):
    step: np.ndarray
    held_step: np.ndarray  # which keeps the mean of the nodes
    log_weight: float  # Laplace's, were the nodes at their mode
    gain: float  # that the `held_step` promises


class Response(NamedTuple):
    """How Laplace's approximation changes with the parameters, to first order about a `centre`."""

    centre: np.ndarray  # `Parameters.natural`
    nodes: np.ndarray  # (parameter, y, x): the slopes of their mode
    log_volume: np.ndarray  # the slopes of its logarithm, for the nodes' posterior
    most_log_volume: float  # that it can gain, by becoming their prior


class Roughness:
    """The log roughness at the `nodes`, whose mean is zero, and the law of the `unevenness`."""

    def __init__(self, shape: tuple[int, ...], prior: Distribution | float) -> None:
        self._rows, self._columns = map(node_weights, shape)
        self.nodes = np.zeros((self._rows.shape[1], self._columns.shape[1]))
        self._prior = self.posterior = GridLaw.of(prior, 0.005, 6.0, 240)
        self.unevenness = float(np.clip(_FIRST_UNEVENNESS, *self._prior.points[[0, -1]]))
        self.log_weight = 0.0  # what the integral adds to the log likelihood at these nodes
        ones = np.ones(self.nodes.shape)
        degrees = sum(stencil.shifted(ones, step) for step in ((0, 1), (0, -1), (1, 0), (-1, 0)))
        self._walk = {step: -stencil.shifted(ones, step) for step in ((0, 1), (1, 0))}
        self._walk[0, 0] = degrees
        along_y, along_x = (2 - 2 * np.cos(np.pi * np.arange(size) / size) for size in ones.shape)
        self._walk_log_det = np.log(np.add.outer(along_y, along_x).ravel()[1:]).sum()

    def at_sites(self, nodes: np.ndarray) -> np.ndarray:
        return self._rows @ nodes @ self._columns.T

    def _at_nodes(self, values: np.ndarray) -> np.ndarray:
        return self._rows.T @ values @ self._columns

    def _information(self, curvatures: np.ndarray) -> Stencil:
        """Between the nodes, from that at each site."""
        found = {}
        for down, right in ((0, 0), (0, 1), (1, -1), (1, 0), (1, 1)):
            rows = self._rows * stencil.shifted(self._rows, (0, down))
            columns = self._columns * stencil.shifted(self._columns, (0, right))
            found[down, right] = rows.T @ (curvatures + 1e-6) @ columns
        return found

    def _precision(self, information: Stencil, unevenness: float) -> banded.Factor:
        walk = {step: self._walk.get(step, 0) / unevenness**2 for step in information}
        return banded.factor({step: data + walk[step] for step, data in information.items()})

    def _newton(
        self, information: Stencil, slopes: np.ndarray, nodes: np.ndarray, unevenness: float
    ) -> _Newton:
        factor = self._precision(information, unevenness)
        gradient = slopes - _walk_gradient(nodes) / unevenness**2
        step, level = factor.solve(np.stack([gradient, np.ones(nodes.shape)]))
        prior = self._walk_log_det - 2 * (nodes.size - 1) * np.log(unevenness)
        prior -= _walk_energy(nodes) / unevenness**2
        held_step = step - level * step.mean() / level.mean()
        log_weight = (prior - factor.log_det - np.log(level.mean())) / 2
        return _Newton(step, held_step, log_weight, np.sum(gradient * held_step) / 2)

    def weighed(self, forcing: np.ndarray, leverage: np.ndarray) -> Self:
        """With the posterior of the unevenness, and the `log_weight`, at these nodes."""
        information = self._information(leverage * (1 + leverage))
        slopes, points = self._at_nodes(forcing**2 - leverage), self._prior.points
        tried = self.unevenness * _TRIED if len(points) > 1 else points
        steps = [self._newton(information, slopes, self.nodes, value) for value in tried]
        values = np.array([step.log_weight + step.gain for step in steps])
        if len(points) > 1:
            values = self._interpolated(tried, values)
        weighed = copy(self)
        weighed.posterior, log_weight = self._prior.updated(values)
        weighed.log_weight = min(log_weight, max(step.log_weight for step in steps) + _TRUSTED)
        return weighed

    def doubt(self, leverage: np.ndarray) -> np.ndarray:
        """At each site, the roughness's posterior root mean square over its value at the mode."""
        factor = self._precision(self._information(leverage * (1 + leverage)), self.posterior.mean)
        assert isinstance(factor, banded.LapackFactor)
        (level,) = factor.solve(np.ones((1, *self.nodes.shape)))
        variances = factor.inverse()[0, 0] - level**2 / level.sum()  # their mean is held
        return np.exp(self.at_sites(variances.clip(0, _FARTHEST)))

    def _newton_at(self, law: Conditional) -> _Newton:
        information = self._information(law.leverage * (1 + law.leverage))
        slopes = self._at_nodes(law.forcing**2 - law.leverage)
        return self._newton(information, slopes, self.nodes, self.posterior.mean)

    def _log_prior(self, nodes: np.ndarray) -> float:
        return -_walk_energy(nodes) / self.posterior.mean**2 / 2

    def response(
        self, centre: np.ndarray, steps: np.ndarray, law: Conditional, moved: Iterable[Conditional]
    ) -> Response:
        """From the law at the `centre`, and those that have `moved` a step in each parameter."""
        here, there = self._newton_at(law), [self._newton_at(other) for other in moved]
        nodes = np.array([other.held_step - here.held_step for other in there])
        log_volumes = np.array([other.log_weight - here.log_weight for other in there])
        most = max(self._log_prior(self.nodes) - here.log_weight, 1e-9)
        return Response(centre, nodes / steps[:, None, None], log_volumes / steps, most)

    def following(self, response: Response, natural: np.ndarray) -> Self:
        """At other parameters, without a new fit."""
        followed, change, most = copy(self), natural - response.centre, response.most_log_volume
        shift = np.tensordot(change, response.nodes, 1).clip(-_FARTHEST, _FARTHEST)
        followed.nodes = self.nodes + shift - shift.mean()
        followed.log_weight += self._log_prior(followed.nodes) - self._log_prior(self.nodes)
        followed.log_weight += most * np.tanh(change @ response.log_volume / most)
        return followed

    def _interpolated(self, tried: np.ndarray, values: np.ndarray) -> np.ndarray:
        """At the prior's points: level below those `tried`, and falling steeply above."""
        points = self._prior.points
        curve = interpolate.Akima1DInterpolator(np.log(tried), values, method="makima")
        inside = curve(np.log(points.clip(tried[0], tried[-1])))
        return inside - 100 * np.log(points / tried[-1]).clip(0)

    def improved(
        self, forcing: np.ndarray, leverage: np.ndarray, *, sigma_is_free: bool
    ) -> tuple[Self, float]:
        """MacKay's update, which holds the forcing and the leverage. Also the change in log σ."""
        improved, nodes = copy(self), self.nodes
        improved.unevenness = self.posterior.mean
        for _ in range(_NEWTON_STEPS):
            squares = forcing**2 * np.exp(-2 * self.at_sites(nodes - self.nodes))
            information = self._information(np.maximum(2 * squares, leverage * (1 + leverage)))
            slopes = self._at_nodes(squares - leverage)
            step, held_step, *_ = self._newton(information, slopes, nodes, improved.unevenness)
            nodes = nodes + (step if sigma_is_free else held_step).clip(-1, 1)
        bounded = (nodes - nodes.mean()).clip(-_WIDEST, _WIDEST)
        improved.nodes = bounded - bounded.mean()
        return improved, float(nodes.mean())
