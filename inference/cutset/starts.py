"""From the polylines that the search found to starting positions within a family of arcs."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from grenander.inference import modes
from grenander.inference.cutset.component import Component
from grenander.inference.cutset.gains import CurveGains, Gains
from grenander.inference.cutset.search import Candidate, find_arcs, joined_arc, split_arc
from grenander.inference.cutset.walkers import WALKERS
from grenander.inference.parallel import map_in_threads
from grenander.models.curves import along, arc_lengths, as_xy, cut_numbers, edge_numbers, union
from grenander.models.cutset.arcs import COUNT, GENERATOR, ArcPrior, BentArc, RigidArc

_TRIES = 320


class Sketch(NamedTuple):
    """Arcs as the search found them, and each component's most probable parameters under them."""

    arcs: list[list[Candidate]]  # each with its rivals, the best first
    parameters: list[np.ndarray]

    def edges(self, shape: tuple[int, ...]) -> np.ndarray:
        return cut_numbers(shape, [as_xy(rivals[0].points) for rivals in self.arcs])

    def without(self, index: int) -> Sketch:
        return self._replace(arcs=self.arcs[:index] + self.arcs[index + 1 :])


def best_parameters(
    components: Sequence[Component], edges: np.ndarray, near: Sequence[np.ndarray] = ()
) -> list[np.ndarray]:
    """Each component's mode, from `near` if that is given."""
    cut = [one.cut_by(edges) for one in components]
    starts = [[start] for start in near] or [one.starts() for one in cut]
    return map_in_threads(
        lambda job: modes.find_modes(job[0].log_joint, job[1], modes.ROUGH)[0].position,
        zip(cut, starts, strict=True),
    )


def gains_at(components: Sequence[Component], parameters: Sequence[np.ndarray]) -> Gains:
    scorers = [one.scorer(position) for one, position in zip(components, parameters, strict=True)]
    return Gains(components[0].lattice, scorers)


def no_arcs(components: Sequence[Component], near: Sequence[np.ndarray] = ()) -> Sketch:
    return Sketch([], best_parameters(components, union([]), near))


def one_more_arc(
    rng: np.random.Generator, components: Sequence[Component], sketch: Sketch
) -> Sketch:
    """A new arc, or an old one in two.

    A tear that is left out passes for noise, so the search runs until the parameters settle.
    """
    shape = components[0].lattice.shape
    fixed, parameters, rivals = sketch.edges(shape), sketch.parameters, list[Candidate]()
    for turn in range(4):
        forcings = [
            one.cut_by(fixed).forcing(position)
            for one, position in zip(components, parameters, strict=True)
            if turn < 2
        ]
        known = [rival.points for rival in rivals if rival.score > 5]
        gains = gains_at(components, parameters)
        rivals = find_arcs(rng, gains, forcings, fixed, known)
        found = Sketch([*sketch.arcs, rivals], parameters)
        for index, (whole, *_) in enumerate(() if turn else sketch.arcs):
            head, tail = split_arc(gains, sketch.without(index).edges(shape), whole)
            if tail.score > rivals[0].score:
                return Sketch([*sketch.without(index).arcs, [head], [tail]], parameters)
        if rivals[0].score < 20:
            return found
        edges, before = found.edges(shape), parameters
        # Those of no cut may be a poor mode, from which there is no way up.
        parameters = best_parameters(components, edges, before if turn or sketch.arcs else ())
        cut = [one.cut_by(edges) for one in components]
        progress = sum(
            one.log_joint(new) - one.log_joint(old)
            for one, new, old in zip(cut, parameters, before, strict=True)
        )
        if progress < 0.1 * rivals[0].score:
            break
    return found._replace(parameters=parameters)


def one_arc_fewer(
    rng: np.random.Generator, components: Sequence[Component], sketch: Sketch
) -> Sketch | None:
    """If the last arc only carries on an earlier one."""
    gains, earlier = gains_at(components, sketch.parameters), sketch.without(len(sketch.arcs) - 1)
    for index, (first, *_) in enumerate(earlier.arcs):
        rest = earlier.without(index)
        if both := joined_arc(
            rng, gains, rest.edges(gains.lattice.shape), first, sketch.arcs[-1][0]
        ):
            return rest._replace(arcs=[*rest.arcs, [both]])
    return None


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
    gains: CurveGains,
    prior: ArcPrior,
    rivals: Sequence[Candidate],
    others: np.ndarray,
) -> np.ndarray:
    """A position for each walker, given the edges of the `others` arcs."""
    scores = np.array([rival.score for rival in rivals])
    tries = []
    for index in rng.choice(len(rivals), _TRIES, p=special.softmax(scores / 3)).tolist():
        points = rivals[index].points
        if isinstance(prior, BentArc):
            tries.append(_bent_position(rng, prior, points))
        elif isinstance(prior, RigidArc) and not prior.reversible:
            tries.append(_shape_position(rng, prior, points))
        else:
            tries.append(_straight_position(rng, points))
    positions = np.concatenate([tries, prior.draw(rng, WALKERS)])
    positions[:, :2] += rng.normal(0, 0.1, (len(positions), 2))
    points, log_priors = prior.placed(positions)
    values = gains([union([others, one]) for one in edge_numbers(gains.lattice.shape, points)])
    values[~np.isfinite(log_priors)] = -np.inf
    spread = max(3, (values.max() - gains([others])[0]) / 30)
    return rng.choice(positions, WALKERS, p=special.softmax(values / spread))
