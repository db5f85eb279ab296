"""The joint posterior of unknown arcs and a field's parameters, and its evidence.

Walkers sample the arcs at fixed parameters, where a curve is cheap. Each of their draws is then
offered parameters of its own, and weighed by the full model (Vihola, Helske and Franks call this
importance-corrected MCMC). A large field settles its parameters, so the weights are nearly even.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from grenander.inference.bridge import bridge
from grenander.inference.cutset import starts
from grenander.inference.cutset.component import Component
from grenander.inference.cutset.outline import backwards, landmarks, most_typical
from grenander.inference.cutset.parameters import (
    OFFERS,
    ParameterSampler,
    can_converge,
    resampled,
    sample_parameters,
)
from grenander.inference.cutset.proposal import ArcProposal, log_prior_ratio, turned
from grenander.inference.cutset.search import Candidate
from grenander.inference.cutset.walkers import WALKERS, Walkers
from grenander.inference.diagnostics import CHAINS, Limits, chains_agree, rhat_and_ess
from grenander.inference.importance import Evidence, estimate_evidence
from grenander.models.cutset.arcs import ArcPrior
from grenander.models.cutset.cuts import edge_numbers, union

_GAIN_AN_EDGE = 10.0  # nats; annealing starts as hot as this
_RECORDS_A_DRAW = 5  # the most that the walkers run for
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


def _as_chains(history: np.ndarray) -> np.ndarray:
    """(record, walker, …) as (chain, draw, …): a chain is several walkers laid end to end."""
    return history.swapaxes(0, 1).reshape(CHAINS, -1, *history.shape[2:])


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
        self.walkers = walkers = Walkers(self.rng, gains, self.prior, positions)
        edges = max(map(len, walkers.cutsets()))
        hottest = max(walkers.values.max() / (_GAIN_AN_EDGE * edges + 20), 1)
        for heat in np.geomspace(hottest, 1, 2 + round(1.5 * np.log(hottest))):
            _, values = walkers.run(10, heat=heat, adaptation=1.0)
            walkers.regroup(values[5:].mean(axis=0) / heat)

        def typical() -> np.ndarray:
            return walkers.cutsets()[np.argsort(walkers.values)[WALKERS * 3 // 4]]

        self.parameters = starts.best_parameters(self.components, typical(), self.parameters)
        walkers.use(starts.gains_at(self.components, self.parameters))
        for records, adaptation in ((20, 0.6), (25, 0.4), (30, 0.2)):
            history, values = walkers.run(records, adaptation=adaptation)
            walkers.regroup(values.mean(axis=0))
            walkers.learn(history)
        walkers.run(20, adaptation=0.1)
        self.history, self.values = walkers.run(25)
        return typical()

    def without_idle_arc(self) -> starts.Sketch | None:
        """The others, if one arc has been left with nothing to explain."""
        walkers, none = self.walkers, [union([])] * WALKERS
        rest = np.array([walkers.gains.direct(walkers.cutsets(arc, none)) for arc in walkers.arcs])
        if np.median(walkers.values - rest.max(axis=0)) > _IDLE:
            return None
        idle, best = np.unravel_index(rest.argmax(), rest.shape)
        arcs = self.prior.placed(self.history[-1, best])[0] @ [1, 1j]
        lines = [[Candidate(one[np.r_[True, np.diff(one) != 0]], 0.0)] for one in arcs]
        return starts.Sketch(lines, self.parameters).without(int(idle))

    def _run(self, records: int) -> None:
        history, values = self.walkers.run(records)
        self.history = np.concatenate([self.history, history])
        self.values = np.concatenate([self.values, values])

    def _cutsets(self, positions: np.ndarray) -> list[np.ndarray]:
        """The edges that each of (draw, arc, coordinate) cuts."""
        edges = [
            edge_numbers(self.shape, self.prior.placed(one)[0]) for one in positions.swapaxes(0, 1)
        ]
        return list(map(union, zip(*edges, strict=True)))

    def _thinned(self, draws: int) -> tuple[np.ndarray, np.ndarray]:
        """Positions, all from the same end, and their gains: chain after chain."""
        chosen = np.linspace(0, self.values.size // CHAINS - 1, draws).round().astype(int)
        positions = np.concatenate(_as_chains(self.history)[:, chosen])
        for arc in positions.swapaxes(0, 1):
            arc[:] = turned(self.prior, arc, backwards(self.prior.offsets(arc)))
        return positions, _as_chains(self.values)[:, chosen].ravel()

    def _points(self, positions: np.ndarray) -> np.ndarray:
        points = self.prior.placed(np.concatenate(positions))[0]
        return points.reshape(*positions.shape[:2], -1, 2)

    def _mixed(self, draws: int) -> bool:
        marks = landmarks(self._points(self._thinned(2 * draws)[0]))
        return chains_agree(
            marks.reshape(CHAINS, 2 * draws, -1), Limits(1 + 2.8 / draws, 2.2 * draws)
        )

    def _arc_evidence(self, offers: int) -> tuple[float, float]:
        """log of the prior mean of exp(gain).

        Half of the walkers fit the proposal and the others test it, then they change places. Had
        the same walkers done both, slow mixing would pass for a narrow posterior.
        """
        kept, estimates = slice(None, None, len(self.values) // 400 + 1), []
        for half in (np.arange(WALKERS) % 2 == side for side in (0, 1)):
            fitted, held = self.history[kept, half], _as_chains(self.history[kept, ~half])
            proposals = [ArcProposal(self.prior, one) for one in np.moveaxis(fitted, 2, 0)]
            ratios = log_prior_ratio(proposals, np.concatenate(held).swapaxes(0, 1))
            on_chains = _as_chains(self.values[kept, ~half]) + ratios.reshape(CHAINS, -1)
            offered = np.stack([proposal.draw(self.rng, offers // 2) for proposal in proposals])
            cutsets = self._cutsets(offered.swapaxes(0, 1))
            gains = [
                self.walkers.gains(cutsets[i : i + WALKERS])
                for i in range(0, len(cutsets), WALKERS)
            ]
            estimates.append(
                bridge(on_chains, np.concatenate(gains) + log_prior_ratio(proposals, offered))
            )
        values, errors = np.transpose(estimates)
        return values.mean(), float(np.maximum(np.hypot(*errors), np.ptp(values))) / 2

    def sample(self, draws: int, offers: int = OFFERS[0]) -> FamilySample:
        """`draws` for each chain, after as long a run as makes them worth over half as many."""
        self._run(max(len(self.values) // 4, draws // 2 - len(self.values), 10))
        while len(self.values) < _RECORDS_A_DRAW * draws and not self._mixed(draws):
            self._run(len(self.values) // 3)
        log_evidence, error = self._arc_evidence(1000 + 10 * draws)
        positions, values = self._thinned(draws)
        cutsets = self._cutsets(positions)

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
            self._points(positions)[kept],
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
