"""The joint posterior of unknown arcs and a field's parameters, and its evidence.

Walkers sample the arcs at fixed parameters, where a curve is cheap. Each of their draws is then
offered parameters of its own, and weighed by the full model (Vihola, Helske and Franks call this
importance-corrected MCMC). A large field settles its parameters, so the weights are nearly even.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from grenander.inference.cutset import starts
from grenander.inference.cutset.arc_sampler import ArcSampler
from grenander.inference.cutset.component import Component
from grenander.inference.cutset.outline import landmarks, most_typical
from grenander.inference.cutset.parameters import (
    OFFERS,
    ParameterSampler,
    can_converge,
    resampled,
    sample_parameters,
)
from grenander.inference.cutset.search import Candidate
from grenander.inference.cutset.walkers import WALKERS
from grenander.inference.diagnostics import CHAINS, Limits, chains_agree, rhat_and_ess
from grenander.inference.importance import Evidence, estimate_evidence
from grenander.models.curves import union, without_repeats
from grenander.models.cutset.arcs import ArcPrior

_GAIN_AN_EDGE = 10.0  # nats; annealing starts as hot as this
_IDLE = 5.0  # nats of gain, which would not pay for an arc's place
_HOPELESS = Limits(1.05, 100)  # walkers that disagree so much would not be mended


class FamilySample(NamedTuple):
    positions: np.ndarray  # (chain, draw, arc, coordinate), as the prior has them
    points: np.ndarray  # (chain, draw, arc, vertex, x y); the last vertex repeats as padding
    cutsets: list[np.ndarray]  # `edge_numbers`, chain after chain
    parameters: list[np.ndarray]  # for each component, (chain, draw, site) logarithms
    lp: np.ndarray  # the log joint density of field and parameters, given the arcs
    evidence: Evidence

    def monitored(self) -> np.ndarray:
        """(chain, draw, quantity): what the chains must agree on."""
        marks = landmarks(self.points).reshape(*self.lp.shape, -1)
        return np.concatenate([marks, *map(np.exp, self.parameters)], axis=-1)

    def typical(self, shape: tuple[int, ...]) -> int:
        """An index into `cutsets`."""
        return most_typical(shape, self.cutsets, np.concatenate(self.points))


class FamilySampler:
    """Warms up on construction. `sample` may be called again, and runs on from where it was."""

    def __init__(
        self,
        rng: np.random.Generator,
        components: Sequence[Component],
        prior: ArcPrior,
        sketch: starts.Sketch,
    ) -> None:
        self.rng, self.components, self.prior = rng, components, prior
        self.shape, self.parameters = components[0].lattice.shape, sketch.parameters
        self.count = len(sketch.arcs)
        typical = self._warm_up(sketch)
        self.samplers = [
            ParameterSampler(rng, one, typical, [position])
            for one, position in zip(components, self.parameters, strict=True)
        ]

    def _warm_up(self, sketch: starts.Sketch) -> np.ndarray:
        """Returns a typical cutset."""
        gains, positions = starts.gains_at(self.components, self.parameters), []
        for index in range(self.count):
            others = sketch.without(index)
            rivals = sketch.arcs[index][: None if index + 1 == self.count else 1]
            positions.append(
                starts.starting_positions(
                    self.rng, gains, self.prior, rivals, others.edges(self.shape)
                )
            )
        self.arcs = arcs = ArcSampler(self.rng, gains, self.prior, positions)
        edges = max(map(len, arcs.walkers.cutsets()))
        arcs.cool(max(arcs.walkers.values.max() / (_GAIN_AN_EDGE * edges + 20), 1))
        self.parameters = starts.best_parameters(
            self.components, arcs.typical_edges(), self.parameters
        )
        arcs.walkers.use(starts.gains_at(self.components, self.parameters))
        arcs.tune()
        return arcs.typical_edges()

    def without_idle_arc(self) -> starts.Sketch | None:
        """The others, if one arc has been left with nothing to explain."""
        walkers, none = self.arcs.walkers, [union([])] * WALKERS
        rest = np.array([walkers.gains.direct(walkers.cutsets(arc, none)) for arc in walkers.arcs])
        if np.median(walkers.values - rest.max(axis=0)) > _IDLE:
            return None
        idle, best = np.unravel_index(rest.argmax(), rest.shape)
        arcs = self.prior.placed(self.arcs.history[-1, best])[0] @ [1, 1j]
        lines = [[Candidate(without_repeats(one), 0.0)] for one in arcs]
        return starts.Sketch(lines, self.parameters).without(int(idle))

    def sample(self, draws: int, offers: int = OFFERS[0]) -> FamilySample:
        """`draws` for each chain."""
        self.arcs.run_for(draws)
        log_evidence, error = self.arcs.evidence(1000 + 10 * draws)
        positions, values = self.arcs.thinned(draws)
        cutsets = self.arcs.cutsets(positions)
        offered = [sampler.offer(cutsets, offers) for sampler in self.samplers]
        means = [special.logsumexp(one.log_weights, axis=1, b=1 / offers) for one in offered]
        log_weights = (sum(means) - values).reshape(CHAINS, draws)
        mean, mean_error, pareto_k = estimate_evidence(log_weights.ravel())
        worth = float(rhat_and_ess(log_weights)[1])
        mean_error *= max(log_weights.size / max(worth, 1.0), 1.0) ** 0.5
        kept = resampled(self.rng, log_weights, draws)
        parameters, lp = [], np.zeros(kept.shape)
        for one in offered:
            chosen = (one.log_weights[kept] + self.rng.gumbel(size=(*kept.shape, offers))).argmax(
                -1
            )
            parameters.append(one.positions[kept, chosen])
            lp += one.log_joints[kept, chosen]
        return FamilySample(
            positions[kept],
            self.arcs.points(positions)[kept],
            [cutsets[row] for row in kept.ravel()],
            parameters,
            lp,
            Evidence(log_evidence + mean, float(np.hypot(error, mean_error)), pareto_k),
        )

    def converged_sample(self, draws: int) -> FamilySample:
        """If the chains disagree after the correction, a longer run and more offers follow."""
        for offers in OFFERS[:2]:
            found = self.sample(draws, offers)
            if not can_converge(draws) or chains_agree(found.monitored(), Limits()):
                break
            if not chains_agree(landmarks(found.points).reshape(CHAINS, draws, -1), _HOPELESS):
                break
            for sampler in self.samplers:
                sampler.improve()
        return found


def fixed_sample(
    rng: np.random.Generator,
    components: Sequence[Component],
    edges: np.ndarray,
    draws: int,
    near: Sequence[np.ndarray] = (),
    capacity: int = 0,
) -> FamilySample:
    """Given edges are a family with no unknown arcs, under which the components are independent."""
    firsts = [[start] for start in near] or [[]] * len(components)
    samples = [
        sample_parameters(rng, one, edges, draws, each, capacity)
        for one, each in zip(components, firsts, strict=True)
    ]
    values, errors, pareto_ks = np.transpose([one.evidence for one in samples])
    return FamilySample(
        np.zeros((CHAINS, draws, 0, 5)),
        np.zeros((CHAINS, draws, 0, 2, 2)),
        [edges] * (CHAINS * draws),
        [one.positions for one in samples],
        np.sum([one.lp for one in samples], axis=0),
        Evidence(values.sum(), float(np.linalg.norm(errors)), pareto_ks.max()),
    )
