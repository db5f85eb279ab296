"""Metropolis walkers over arcs, on the hard cutset likelihood at fixed field parameters.

They take several steps under `EdgeScores`, and the exact likelihood then accepts or rejects those
together (surrogate transitions: Liu, 2001). So the draws are of the exact posterior.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from grenander.inference.cutset.edge_scores import EdgeScores
from grenander.inference.cutset.moves import Move, moves_for
from grenander.inference.cutset.proposal import ArcProposal
from grenander.inference.cutset.ratios import CurveLikelihood
from grenander.inference.diagnostics import CHAINS
from grenander.models.curves import as_xy, edge_numbers, union
from grenander.models.cutset.arcs import COUNT, ArcPrior
from grenander.models.cutset.crowding import log_crowding

STEPS_A_RECORD = 20
_STRIDES = (4, 10, 20)  # steps between exact checks
_CHECKS_PASSED = (0.45, 0.7)  # below the first share the stride shortens; above the other it grows
_ACCEPTANCE = 0.3
_LARGEST_MOVE = 8.0  # pixels
_TRIES = 512  # of all walkers together, in a long jump
_FAINT = 20.0  # nats: an arc that gains no more may have rivals anywhere on the lattice
_LEFT_BEHIND = 12.0  # nats of mean log likelihood: more than any walker in the posterior's bulk


@dataclass
class _Arc:
    positions: np.ndarray
    moves: list[Move]
    sizes: np.ndarray
    log_targets: np.ndarray  # the log prior, plus the edge scores over the heat
    proposal: ArcProposal | None = None
    jump_share: float = 0.05


class Walkers:
    """All walkers try the same kind of move at once, each with random numbers of its own.

    `starts` has each arc's (walker, coordinate) positions, for one of the `CHAINS` after another.
    Where they search for one arc `beside` some others, as x + i y, they keep to its neighbourhood.
    Otherwise, faint arcs also jump anywhere on the lattice.
    """

    def __init__(
        self,
        rng: np.random.Generator,
        likelihood: CurveLikelihood,
        prior: ArcPrior,
        starts: Sequence[np.ndarray],
        beside: Sequence[np.ndarray] | None = None,
    ) -> None:
        self.rng, self.prior, self.count, self.arcs = rng, prior, len(starts[0]), []
        for positions in starts:
            moves = moves_for(prior, positions[:, COUNT].mean())
            sizes = np.array([move.size or 0.2 for move in moves])
            self.arcs.append(_Arc(positions.copy(), moves, sizes, np.zeros(self.count)))
        self.shape, self._roam = likelihood.lattice.shape, beside is None
        self._beside = [as_xy(line) for line in beside or () if len(line) > 1]
        self._scores, self._stride = EdgeScores(self.shape), 0
        self.use(likelihood)

    def use(self, likelihood: CurveLikelihood) -> None:
        self.likelihood = likelihood
        self._cutsets, self.values = self.weigh(self._positions())

    def weigh(self, positions: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
        """The `cutsets`, and their log likelihoods plus the arcs' `log_crowding`."""
        cutsets = self.cutsets(positions)
        return cutsets, self.likelihood(cutsets) + self.log_crowding(positions)

    def log_crowding(self, positions: np.ndarray) -> np.ndarray:
        arcs = [self.prior.placed(arc)[0] for arc in positions.swapaxes(0, 1)]
        return log_crowding(self.shape, arcs + self._beside) - log_crowding(
            self.shape, self._beside
        )

    def _positions(self) -> np.ndarray:
        return np.stack([arc.positions for arc in self.arcs], axis=1)

    def cutsets(self, positions: np.ndarray) -> list[np.ndarray]:
        """The edges that each of (draw, arc, coordinate) cuts."""
        edges = [
            edge_numbers(self.shape, self.prior.placed(arc)[0]) for arc in positions.swapaxes(0, 1)
        ]
        return edges[0] if len(edges) == 1 else list(map(union, zip(*edges, strict=True)))

    def _log_targets(self, positions: np.ndarray, heat: float) -> tuple[np.ndarray, np.ndarray]:
        """And the log priors that are part of them."""
        points, log_priors = self.prior.placed(positions)
        return log_priors + self._scores(points) / heat, log_priors

    def _jump(self, arc: _Arc, proposal: ArcProposal, heat: float, adaptation: float) -> None:
        """Each walker chooses among where it is and several independent draws, by their weights."""
        tries = max(_TRIES // self.count, 1)
        options = np.concatenate([arc.positions, proposal.draw(self.rng, tries * self.count)])
        log_targets, log_priors = self._log_targets(options, heat)
        with np.errstate(invalid="ignore"):
            log_weights = log_targets - proposal.log_density(options, log_priors)
        lots = np.where(np.isnan(log_weights), -np.inf, log_weights) + self.rng.gumbel(
            size=len(options)
        )
        chosen = lots.reshape(-1, self.count).argmax(axis=0)
        rows = chosen * self.count + np.arange(self.count)
        arc.positions, arc.log_targets = options[rows], log_targets[rows]
        wanted = np.clip(np.mean(chosen > 0), 0.02, 0.1)
        arc.jump_share += 0.3 * adaptation * (wanted - arc.jump_share)

    def _step(self, arc: _Arc, kind: int, heat: float, adaptation: float) -> None:
        if arc.proposal is not None and self.rng.random() < arc.jump_share:
            self._jump(arc, arc.proposal, heat, adaptation)
            return
        if self.rng.random() < 0.5:
            arc.positions = self.prior.reversed(arc.positions)
        move, sizes = arc.moves[kind], arc.sizes[kind] * self.rng.normal(size=self.count)
        proposed, log_ratios = move.propose(self.rng, arc.positions, sizes)
        log_targets, _ = self._log_targets(proposed, heat)
        with np.errstate(invalid="ignore"):
            log_odds = log_targets - arc.log_targets + log_ratios
        taken = log_odds > -self.rng.exponential(size=self.count)
        arc.positions[taken], arc.log_targets[taken] = proposed[taken], log_targets[taken]
        if adaptation and not move.size:
            change = np.exp(adaptation * (taken.mean() - _ACCEPTANCE))
            arc.sizes[kind] = min(arc.sizes[kind] * change, _LARGEST_MOVE)

    def _checked_steps(self, steps: int, heat: float, adaptation: float) -> float:
        """Returns the share of walkers whose steps stand.

        The arcs move apart from each other under the scores, so their order does not matter.
        """
        before, lost = self._positions(), np.zeros(self.count)  # of the scores, over the heat
        for arc in self.arcs:
            arc.log_targets, log_priors = self._log_targets(arc.positions, heat)
            lost += arc.log_targets - log_priors
            shares = np.array([move.share for move in arc.moves])
            for kind in self.rng.choice(len(shares), steps, p=shares / shares.sum()).tolist():
                self._step(arc, kind, heat, adaptation)
            lost -= arc.log_targets - self.prior.placed(arc.positions)[1]
        return self._check(before, lost, heat, noted=adaptation > 0)

    def _check(
        self, before: np.ndarray, log_ratios: np.ndarray, heat: float, *, noted: bool
    ) -> float:
        """Metropolis' rule with the exact likelihood, for walkers that have come from `before`."""
        cutsets, values = self.weigh(self._positions())
        with np.errstate(invalid="ignore"):
            changes = values - self.values
            stands = changes / heat + log_ratios > -self.rng.exponential(size=self.count)
        if noted:
            self._scores.note(self._cutsets, cutsets, changes)
        for arc, positions in zip(self.arcs, before.swapaxes(0, 1), strict=True):
            arc.positions[~stands] = positions[~stands]
        for walker in np.flatnonzero(stands).tolist():
            self._cutsets[walker], self.values[walker] = cutsets[walker], values[walker]
        return stands.mean()

    def _exact_jump(self, arc: _Arc, proposal: ArcProposal) -> None:
        """The scores do not tell a walker that is far behind how much it has to gain."""
        before, proposed = self._positions(), proposal.draw(self.rng, self.count)
        both = np.concatenate([arc.positions, proposed])
        log_priors = self.prior.placed(both)[1]
        with np.errstate(invalid="ignore"):
            old, new = (log_priors - proposal.log_density(both, log_priors)).reshape(2, -1)
        arc.positions = np.where(np.isfinite(new)[:, None], proposed, arc.positions)
        self._check(before, new - old, 1.0, noted=True)

    def run(
        self,
        records: int,
        *,
        heat: float = 1.0,
        adaptation: float = 0.0,
        on_record: Callable[[], None] | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """(record, walker, arc, coordinate) positions, and the (record, walker) log likelihoods.

        Without `adaptation`, nothing about the moves or the scores changes.
        """
        positions, values = [], []
        for _ in range(records):
            stride = _STRIDES[self._stride]
            checks = range(STEPS_A_RECORD // stride)
            passed = np.mean([self._checked_steps(stride, heat, adaptation) for _ in checks])
            if adaptation:
                self._scores.refit(heat)
                change = int(np.searchsorted(_CHECKS_PASSED, passed)) - 1
                self._stride = min(max(self._stride + change, 0), len(_STRIDES) - 1)
            positions.append(self._positions())
            values.append(self.values.copy())
            if on_record:
                on_record()
        return np.stack(positions), np.stack(values)

    def regroup(self, scores: np.ndarray) -> None:
        """Walkers that are stuck far below the best of their own chain join its others.

        It is part of a chain's search: no walker passes from one chain to another.
        """
        source = np.arange(self.count)
        for chain in np.split(source, CHAINS):
            behind = scores[chain] < scores[chain].max() - _LEFT_BEHIND
            chain[behind] = self.rng.choice(chain[~behind], behind.sum())
        self._take(source)

    def multiply(self, times: int) -> None:
        """Each walker becomes several, which stay in its chain."""
        self._take(np.arange(self.count).repeat(times))

    def _take(self, source: np.ndarray) -> None:
        self.values, self._cutsets = self.values[source], [self._cutsets[i] for i in source]
        self.count = len(source)
        for arc in self.arcs:
            arc.positions = arc.positions[source]

    def learn(self, history: np.ndarray, values: np.ndarray) -> None:
        """Fit the proposals for long jumps, by which walkers pass between modes. For warm-up."""
        for arc, proposal in zip(self.arcs, self.proposals(history, values), strict=True):
            arc.proposal = proposal
            self._exact_jump(arc, proposal)

    def proposals(self, history: np.ndarray, values: np.ndarray) -> list[ArcProposal]:
        """For each arc, from what `run` returns."""
        best, found = self._positions()[self.values.argmax()], []
        edges = self.cutsets(best[:, None])
        for index in range(len(best)):
            without = self.likelihood([union(edges[:index] + edges[index + 1 :])])[0]
            faint = self._roam and self.values.max() - without < _FAINT
            found.append(ArcProposal(self.prior, history[:, :, index], values, faint=faint))
        return found
