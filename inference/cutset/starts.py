"""From polylines to starting positions within a family of arcs."""

from collections.abc import Sequence

import numpy as np
from scipy import special

from grenander.inference.cutset.ratios import CurveLikelihood
from grenander.models.curves import along, arc_lengths, as_xy, edge_numbers, union
from grenander.models.cutset.arcs import COUNT, GENERATOR, ArcPrior, BentArc, RigidArc

_TRIES = 2  # for each walker


def _bent_position(rng: np.random.Generator, prior: BentArc, points: np.ndarray) -> np.ndarray:
    length = min(arc_lengths(points)[-1], GENERATOR * (prior.capacity - 1))
    position = np.zeros((1, 5 + prior.capacity))
    position[0, 3] = rng.random()
    position = prior.with_lengths(position, np.array([length + 1e-3]))
    distances = GENERATOR * (np.arange(position[0, COUNT] + 1) - position[0, 3])
    vertices = along(points, distances)
    position[0, 5 : 4 + len(vertices)] = np.unwrap(np.angle(np.diff(vertices)))
    position[0, :2] = (as_xy(vertices) - prior.offsets(position)[0]).mean(axis=0)
    return position[0]


def _straight_position(rng: np.random.Generator, points: np.ndarray) -> np.ndarray:
    """A chord: a straight arc may do best on a part of a bent one."""
    start, stop = along(
        points, arc_lengths(points)[-1] * ([0, 1] + rng.random(2) ** 3 * [0.48, -0.48])
    )
    return np.r_[
        as_xy((start + stop) / 2), 1, np.log(abs(stop - start) + 1e-3), np.angle(stop - start)
    ]


def _shape_position(rng: np.random.Generator, prior: RigidArc, points: np.ndarray) -> np.ndarray:
    """The given shape, laid along the polyline at some offset."""
    length, own = arc_lengths(points)[-1], prior.median_length
    size = np.clip(length, *own * np.exp(np.array([-2, 2]) * prior.length_sd))
    shape = size * np.r_[0, (prior.generators @ [1, 1j]).cumsum()]
    offset = rng.random() * (size - length) + rng.normal(0, min(size, length) / 10)
    shared = np.linspace(max(0, -offset), min(length, size - offset), 20)
    target, source = along(points[:: rng.choice([1, -1])], shared), along(shape, shared + offset)
    pose = np.angle(np.vdot(source - source.mean(), target - target.mean()))
    centre = target.mean() + np.exp(1j * pose) * (shape.mean() - source.mean())
    return np.r_[as_xy(centre), 1, np.log(size), pose]


def starting_positions(
    rng: np.random.Generator,
    likelihood: CurveLikelihood,
    prior: ArcPrior,
    lines: Sequence[np.ndarray],
    walkers: int,
) -> np.ndarray:
    """Near these polylines of x + i y, and more of them near the more likely."""
    tries, shape = [], likelihood.lattice.shape
    for index in range(_TRIES * walkers):
        points = lines[index % len(lines)]
        if isinstance(prior, BentArc):
            tries.append(_bent_position(rng, prior, points))
        elif isinstance(prior, RigidArc) and not prior.reversible:
            tries.append(_shape_position(rng, prior, points))
        else:
            tries.append(_straight_position(rng, points))
    positions = np.array(tries)
    positions[:, :2] += rng.normal(0, 0.15, (len(positions), 2))
    if not np.isfinite(prior.placed(positions)[1]).any():  # the family has no such arc
        positions = prior.draw(rng, len(positions))
    points, log_priors = prior.placed(positions)
    values = likelihood([*edge_numbers(shape, points), union([])])
    values, uncut = np.where(np.isfinite(log_priors), values[:-1], -np.inf), values[-1]
    heat = max(3, (values.max() - uncut) / 30)
    return rng.choice(positions, walkers, p=special.softmax(values / heat))
