"""Metropolis walkers over arcs, on the hard cutset likelihood at fixed field parameters."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from grenander.inference.cutset.gains import CurveGains
from grenander.inference.cutset.moves import Move, moves_for
from grenander.inference.cutset.proposal import ArcProposal
from grenander.models.curves import edge_numbers, union
from grenander.models.cutset.arcs import COUNT, ArcPrior

WALKERS = 32
STEPS_A_RECORD = 10
_ACCEPTANCE = 0.3
_LARGEST_MOVE = 8.0  # pixels
_BENEFIT = 3.0  # nats of the doubt that a local move gets, before its likelihood is computed
_LEFT_BEHIND = 12.0  # nats of mean gain: more than any walker in the posterior's bulk


@dataclass
class _Arc:
    positions: np.ndarray
    log_priors: np.ndarray
    edges: list[np.ndarray]
    moves: list[Move]
    sizes: np.ndarray
    proposal: ArcProposal | None = None
    jump_share: float = 0.05


class Walkers:
    """All walkers try the same kind of move at once, each with random numbers of its own."""

    def __init__(
        self,
        rng: np.random.Generator,
        gains: CurveGains,
        prior: ArcPrior,
        starts: Sequence[np.ndarray],
    ) -> None:
        self.rng, self.prior, self.arcs = rng, prior, []
        for positions in starts:
            points, log_priors = prior.placed(positions)
            edges = edge_numbers(gains.lattice.shape, points)
            moves = moves_for(prior, positions[:, COUNT].mean())
            sizes = np.array([move.size or 0.2 for move in moves])
            self.arcs.append(_Arc(positions.copy(), log_priors, edges, moves, sizes))
        self.use(gains)

    def use(self, gains: CurveGains) -> None:
        self.gains, self.values = gains, gains(self.cutsets())

    def cutsets(
        self, moved: _Arc | None = None, edges: Sequence[np.ndarray] = ()
    ) -> list[np.ndarray]:
        """Each walker's edges, with `edges` in place of those of the `moved` arc."""
        parts = [edges if arc is moved else arc.edges for arc in self.arcs]
        return list(parts[0] if len(parts) == 1 else map(union, zip(*parts, strict=True)))

    def _consider(
        self,
        arc: _Arc,
        positions: np.ndarray,
        log_ratios: np.ndarray | float,
        heat: float,
        benefit: float,
    ) -> float:
        """Returns the share of walkers that took the offer."""
        points, log_priors = self.prior.placed(positions)
        edges = edge_numbers(self.gains.lattice.shape, points)
        cutsets = self.cutsets(arc, edges)
        # Delayed acceptance: the part of a cheap guess that lies beyond `benefit` is tested first.
        with np.errstate(invalid="ignore"):
            ratios = log_priors - arc.log_priors + log_ratios
            guesses = ratios + self.gains.preview(cutsets, self.cutsets()) / heat
            early = guesses - np.clip(guesses, -benefit, benefit)
            (tried,) = (early + self.rng.exponential(size=WALKERS) > 0).nonzero()
        if not len(tried):
            return 0.0
        values = self.gains([cutsets[walker] for walker in tried])
        slack = ratios[tried] - early[tried] + self.rng.exponential(size=len(tried))
        better = slack + (values - self.values[tried]) / heat > 0
        taken = tried[better]
        self.values[taken] = values[better]
        arc.positions[taken], arc.log_priors[taken] = positions[taken], log_priors[taken]
        for walker in taken:
            arc.edges[walker] = edges[walker]
        return len(taken) / WALKERS

    def _jump(self, arc: _Arc, proposal: ArcProposal, adaptation: float) -> None:
        offered = proposal.draw(self.rng, WALKERS)
        both = np.concatenate([arc.positions, offered])
        old, new = proposal.log_density(both, self.prior.placed(both)[1]).reshape(2, -1)
        rate = self._consider(arc, offered, old - new, 1.0, np.inf)
        arc.jump_share += 0.3 * adaptation * (np.clip(2 * rate, 0.01, 0.3) - arc.jump_share)

    def _step(self, arc: _Arc, kind: int, heat: float, adaptation: float) -> None:
        if arc.proposal is not None and self.rng.random() < arc.jump_share:
            self._jump(arc, arc.proposal, adaptation)
            return
        if self.rng.random() < 0.5:
            arc.positions = self.prior.reversed(arc.positions)
        move, sizes = arc.moves[kind], arc.sizes[kind] * self.rng.normal(size=WALKERS)
        rate = self._consider(arc, *move.propose(self.rng, arc.positions, sizes), heat, _BENEFIT)
        if adaptation and not move.size:
            change = np.exp(adaptation * (rate - _ACCEPTANCE))
            arc.sizes[kind] = min(arc.sizes[kind] * change, _LARGEST_MOVE)

    def run(
        self, records: int, *, heat: float = 1.0, adaptation: float = 0.0
    ) -> tuple[np.ndarray, np.ndarray]:
        """(record, walker, arc, coordinate) positions, and the (record, walker) gains."""
        schedules = []
        for arc in self.arcs:
            shares = np.array([move.share for move in arc.moves])
            shape = (records, STEPS_A_RECORD)
            schedules.append(self.rng.choice(len(shares), shape, p=shares / shares.sum()))
        positions, values = [], []
        for record in np.stack(schedules, axis=-1).tolist():
            for kinds in record:
                for arc, kind in zip(self.arcs, kinds, strict=True):
                    self._step(arc, kind, heat, adaptation)
            positions.append(np.stack([arc.positions for arc in self.arcs], axis=1))
            values.append(self.values.copy())
        return np.stack(positions), np.stack(values)

    def regroup(self, scores: np.ndarray) -> None:
        """Walkers that are stuck far below the best join the others. For warm-up only."""
        ahead = scores >= scores.max() - _LEFT_BEHIND
        source = np.where(ahead, np.arange(WALKERS), self.rng.choice(ahead.nonzero()[0], WALKERS))
        self.values = self.values[source]
        for arc in self.arcs:
            arc.positions, arc.log_priors = arc.positions[source], arc.log_priors[source]
            arc.edges = [arc.edges[walker] for walker in source]

    def learn(self, history: np.ndarray) -> None:
        """Fit the proposals for long jumps. For warm-up only."""
        for index, arc in enumerate(self.arcs):
            arc.proposal = ArcProposal(self.prior, history[:, :, index])
