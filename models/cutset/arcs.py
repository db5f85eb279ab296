"""Curves built from generators, equations (47) and (48), and priors over them.

An arc is its generators laid end to end, each with a rotation of its own, then scaled and
translated. Samplers hold arcs as rows of a NumPy array: x and y of the centre, the number of
angles in use, the family's own coordinates, then the angles. `model` is the same prior in NumPyro.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array
from numpy.typing import ArrayLike
from scipy import special

from grenander.models.curves import as_polyline
from grenander.models.errors import InputError
from grenander.models.stencil import namespace

MARGIN = 2.0  # pixels by which an arc may overhang the outermost sites
GENERATOR = 3.0  # pixels: short enough to thread any smooth curve between the sites
COUNT = 2  # the column of a position that holds the number of angles
_LENGTH_SD = 0.7  # of the logarithm
_TAIL = 3.0  # degrees of freedom: one unknown roughness lets an arc be straight, or kinked


def arc_points(generators: Any, rotations: Any, scale: Any, translation: Any) -> Any:
    """The vertices of z(t) = s⁰ + s¹ c⁰(t), from (…, n, 2) generators and their rotations φᵢ."""
    xp = namespace(generators, rotations, scale)
    x, y, cosine, sine = (
        generators[..., 0],
        generators[..., 1],
        xp.cos(rotations),
        xp.sin(rotations),
    )
    steps = xp.stack([cosine * x - sine * y, sine * x + cosine * y], axis=-1)
    path = xp.concatenate([0 * steps[..., :1, :], steps.cumsum(axis=-2)], axis=-2)
    return translation[..., None, :] + scale * path


class ArcPrior(ABC):
    """Log-normal in length, in any pose, and anywhere on a lattice of this shape.

    `length` is the median and the standard deviation of the logarithm: by default a third of the
    lattice's side, and 0.7.
    """

    first_angle: int
    reversible = True  # the same prior from either end
    confined = True  # lies where it fits; otherwise only its middle need be on the lattice

    def __init__(self, shape: tuple[int, ...], length: Sequence[float] | None = None) -> None:
        self.extent = np.array(shape[::-1]) - 1.0
        usual = math.sqrt(shape[0] * shape[1]) / 3, _LENGTH_SD
        self.median_length, self.length_sd = length or usual

    @abstractmethod
    def arguments(self) -> dict[str, Any]:
        """With the lattice's shape, they build this prior again."""

    @abstractmethod
    def offsets(self, positions: np.ndarray) -> np.ndarray:
        """(arc, vertex, x y) about the centre."""

    @abstractmethod
    def reversed(self, positions: np.ndarray) -> np.ndarray:
        """The same arcs, walked from their other ends."""

    @abstractmethod
    def sites(self, position: np.ndarray) -> dict[str, Any]:
        """One arc as values for the sites of `model`."""

    @abstractmethod
    def _log_shape(self, positions: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def _draw_shapes(self, rng: np.random.Generator, lengths: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def _model_shape(self, length: Array, pose: Array) -> Array: ...

    def _room(self, points: Any) -> tuple[Any, Any]:
        """The middle and half the width of the translations that are allowed."""
        coordinates = points.swapaxes(-1, -2).copy()  # far faster to reduce
        low, high = coordinates.min(axis=-1), coordinates.max(axis=-1)
        if not self.confined:
            low = high = (low + high) / 2
        extent = self.extent.reshape((1,) * (low.ndim - 1) + (2,))
        return (extent - low - high) / 2, (extent - high + low).clip(0, None) / 2 + MARGIN

    def _log_length(self, log_lengths: np.ndarray) -> np.ndarray:
        """The density of the logarithm."""
        white = (log_lengths - math.log(self.median_length)) / self.length_sd
        return -(white**2) / 2 - math.log(self.length_sd * math.sqrt(2 * math.pi))

    def placed(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The arcs' vertices and log prior densities. An impossible arc is put out of sight."""
        with np.errstate(all="ignore"):
            offsets = self.offsets(positions)
            middle, play = self._room(offsets)
            density = self._log_shape(positions) - np.log(8 * np.pi * play[:, 0] * play[:, 1])
            possible = (np.abs(positions[:, :2] - middle) <= play).all(axis=1) & (density > -1e4)
        points = np.where(possible[:, None, None], positions[:, None, :2] + offsets, -MARGIN)
        return points, np.where(possible, density, -np.inf)

    def draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        lengths = self.median_length * np.exp(self.length_sd * rng.normal(size=count))
        positions = self._draw_shapes(rng, lengths)
        positions[:, self.first_angle :] += rng.uniform(-np.pi, np.pi, (count, 1))
        middle, play = self._room(self.offsets(positions))
        positions[:, :2] = rng.uniform(middle - play, middle + play)
        return positions

    def model(self) -> Array:
        """One arc's vertices, as the site `points`. `location` is the first of them."""
        length = numpyro.sample(
            "length", dist.LogNormal(math.log(self.median_length), self.length_sd)
        )
        points = self._model_shape(length, numpyro.sample("pose", dist.Uniform(-np.pi, np.pi)))
        middle, play = self._room(points)
        location = numpyro.sample(
            "location", dist.Uniform(middle - play, middle + play).to_event(1)
        )
        return numpyro.deterministic("points", points + location[None])

    def _shared_sites(self, position: np.ndarray, length: float) -> dict[str, Any]:
        pose = (position[self.first_angle] + np.pi) % (2 * np.pi) - np.pi
        location = position[:2] + self.offsets(position[None])[0, 0]
        return {"length": length, "pose": pose, "location": location}


class RigidArc(ArcPrior):
    """A straight line; or a given polyline, whose log size has the spread `scale_sd`.

    Its own coordinate is the log length, and its one angle the pose.
    """

    first_angle = 4

    def __init__(
        self,
        shape: tuple[int, ...],
        curve: ArrayLike | None = None,
        scale_sd: float = 0.01,
        length: Sequence[float] | None = None,
    ) -> None:
        super().__init__(shape, length)
        steps = np.diff(as_polyline([(0, 0), (1, 0)] if curve is None else curve), axis=0)
        if not (size := float(np.linalg.norm(steps, axis=1).sum())):
            raise InputError("A shape needs two different points or more.")
        self.generators = steps[steps.any(axis=1)] / size
        if curve is not None:
            self.median_length, self.length_sd = size, scale_sd
            self.reversible = self.confined = False

    def arguments(self) -> dict[str, Any]:
        if self.reversible:
            return {"length": [self.median_length, self.length_sd]}
        curve = self.median_length * np.vstack([np.zeros(2), self.generators.cumsum(axis=0)])
        return {"curve": curve.tolist(), "scale_sd": self.length_sd}

    def offsets(self, positions: np.ndarray) -> np.ndarray:
        scales = np.exp(positions[:, 3, None, None])
        points = arc_points(self.generators, positions[:, 4:], scales, np.zeros(2))
        return points - points.mean(axis=1, keepdims=True)

    def reversed(self, positions: np.ndarray) -> np.ndarray:
        return positions + np.pi * np.eye(5)[4] * self.reversible

    def sites(self, position: np.ndarray) -> dict[str, Any]:
        return self._shared_sites(position, np.exp(position[3]))

    def _log_shape(self, positions: np.ndarray) -> np.ndarray:
        return self._log_length(positions[:, 3])

    def _draw_shapes(self, rng: np.random.Generator, lengths: np.ndarray) -> np.ndarray:
        return np.eye(5)[COUNT] + np.outer(np.log(lengths), np.eye(5)[3])

    def _model_shape(self, length: Array, pose: Array) -> Array:
        return arc_points(
            self.generators, jnp.full(len(self.generators), pose), length, jnp.zeros(2)
        )


class BentArc(ArcPrior):
    """A chain of generators of fixed length, up to `longest` pixels, trimmed at both ends.

    So an end can grow without disturbing the rest. Its own coordinates are the shares trimmed off
    the first and the last generator, and its angles are the generators' headings.
    """

    first_angle = 5

    def __init__(
        self,
        shape: tuple[int, ...],
        longest: float | None = None,
        length: Sequence[float] | None = None,
    ) -> None:
        super().__init__(shape, length)
        self.longest = longest or 8 * self.median_length
        self.capacity = int(self.longest / GENERATOR) + 2
        self.index = np.arange(self.capacity)

    def arguments(self) -> dict[str, Any]:
        return {"longest": self.longest, "length": [self.median_length, self.length_sd]}

    @cached_property
    def turn_scale(self) -> np.ndarray:
        """The Cholesky factor for the turns: a steady curvature, a drifting one, and a jitter."""
        step = GENERATOR / max(self.median_length, 15)
        lags = step * np.subtract.outer(self.index[1:], self.index[1:])
        smooth = 0.6**2 + 0.6**2 * np.exp(-4.5 * lags**2)
        return np.linalg.cholesky(step**2 * smooth + 0.08**2 * step * (lags == 0))

    @cached_property
    def _whitener(self) -> np.ndarray:
        """From headings to the turns' innovations, of which each depends on earlier turns only."""
        return np.diff(np.eye(self.capacity), axis=1) @ np.linalg.inv(self.turn_scale).T

    @cached_property
    def _log_normalisers(self) -> np.ndarray:
        """Of the Student density of the first 0, 1, … turns."""
        spreads = np.log(np.diag(self.turn_scale) * math.sqrt(_TAIL * math.pi)).cumsum()
        gammas = special.gammaln((_TAIL + self.index) / 2)
        return gammas - gammas[0] - np.append(0, spreads)

    def log_turns(self, positions: np.ndarray) -> np.ndarray:
        turns = (positions[:, COUNT].astype(int) - 1).clip(0, self.capacity - 1)
        white = positions[:, 5:] @ self._whitener * (self.index[:-1] < turns[:, None])
        misfit = np.log1p(np.einsum("ij,ij->i", white, white) / _TAIL)
        return self._log_normalisers[turns] - (_TAIL + turns) / 2 * misfit

    def redrawn(
        self, rng: np.random.Generator, headings: np.ndarray, kept: np.ndarray
    ) -> np.ndarray:
        """The first `kept` headings of each arc, and the others from the prior given those."""
        known = self.index[1:] < kept[:, None]
        white = headings @ self._whitener * known
        variances = (_TAIL + (white**2).sum(axis=1)) / rng.chisquare(_TAIL + kept - 1)
        white += ~known * np.sqrt(variances)[:, None] * rng.normal(size=white.shape)
        return np.hstack([headings[:, :1], white @ self.turn_scale.T]).cumsum(axis=1)

    def carrier(self, positions: np.ndarray) -> np.ndarray:
        """The untrimmed generators' vertices about their mean, as x + i y."""
        counts = positions[:, COUNT, None].clip(1, self.capacity)
        used = self.index[: int(counts.max())] < counts
        path = np.zeros((len(positions), self.capacity + 1), complex)
        vertices = path[:, 1 : 1 + used.shape[1]]
        headings = positions[:, 5 : 5 + used.shape[1]]
        vertices.real, vertices.imag = used * np.cos(headings), used * np.sin(headings)
        path = GENERATOR * path.cumsum(axis=1)
        return path - (path[:, 1 : 1 + used.shape[1]] * used).sum(axis=1, keepdims=True) / (
            counts + 1
        )

    def offsets(self, positions: np.ndarray) -> np.ndarray:
        path, rows = self.carrier(positions), np.arange(len(positions))
        last = positions[:, COUNT].astype(int).clip(1, self.capacity)
        end = path[rows, last] + positions[:, 4] * (path[rows, last - 1] - path[rows, last])
        path[:, 0] += positions[:, 3] * (path[:, 1] - path[:, 0])
        inner = np.arange(last.max() + 1) < last[:, None]
        path = np.where(inner, path[:, : last.max() + 1], end[:, None])
        return path.view(float).reshape(len(path), -1, 2)

    def reversed(self, positions: np.ndarray) -> np.ndarray:
        order = (positions[:, COUNT, None].astype(int) - 1 - self.index).clip(0, self.capacity - 1)
        headings = positions[np.arange(len(positions))[:, None], 5 + order] + np.pi
        return np.hstack(
            [positions[:, [0, 1, 2, 4, 3]], headings - 2 * np.pi * (headings[:, :1] > np.pi)]
        )

    def lengths(self, positions: np.ndarray) -> np.ndarray:
        return GENERATOR * (positions[:, COUNT] - positions[:, 3] - positions[:, 4])

    def with_lengths(self, positions: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """Sets the number of generators, and the last one's trim."""
        reach, changed = lengths / GENERATOR + positions[:, 3], positions.copy()
        changed[:, COUNT] = np.ceil(reach).clip(1, None)
        changed[:, 4] = changed[:, COUNT] - reach
        return changed

    def sites(self, position: np.ndarray) -> dict[str, Any]:
        turns = np.diff(position[5:]) * (self.index[1:] < position[COUNT])
        shared = self._shared_sites(position, self.lengths(position[None])[0])
        return shared | {"trim": position[3], "turns": turns}

    def _log_shape(self, positions: np.ndarray) -> np.ndarray:
        log_lengths = np.log(self.lengths(positions) / GENERATOR)
        density = self._log_length(log_lengths + math.log(GENERATOR)) - log_lengths
        possible = (np.abs(positions[:, 3:5] - 0.5) <= 0.5).all(axis=1)
        possible &= positions[:, COUNT] <= self.capacity
        return np.where(possible, density + self.log_turns(positions), -np.inf)

    def _draw_shapes(self, rng: np.random.Generator, lengths: np.ndarray) -> np.ndarray:
        positions = np.zeros((len(lengths), 5 + self.capacity))
        positions[:, 3] = rng.random(len(lengths))
        positions[:, 5:] = self.redrawn(rng, positions[:, 5:], np.ones(len(lengths)))
        return self.with_lengths(positions, lengths)

    def _model_shape(self, length: Array, pose: Array) -> Array:
        trim = numpyro.sample("trim", dist.Uniform(0, 1))
        law = dist.MultivariateStudentT(_TAIL, jnp.zeros(self.capacity - 1), self.turn_scale)
        headings = jnp.append(pose, numpyro.sample("turns", law)).cumsum()
        shares = jnp.diff(jnp.clip(jnp.arange(self.capacity + 1) - trim, 0, length / GENERATOR))
        return arc_points(jnp.outer(shares, jnp.eye(2)[0]), headings, GENERATOR, jnp.zeros(2))
