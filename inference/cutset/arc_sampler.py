"""The posterior of arcs under given gains, by walkers, and its evidence."""

from collections.abc import Sequence

import numpy as np

from grenander.inference.bridge import bridge
from grenander.inference.cutset.gains import CurveGains
from grenander.inference.cutset.outline import backwards, landmarks
from grenander.inference.cutset.proposal import ArcProposal, log_prior_ratio, turned
from grenander.inference.cutset.walkers import WALKERS, Walkers
from grenander.inference.diagnostics import CHAINS, Limits, chains_agree
from grenander.models.curves import edge_numbers, union
from grenander.models.cutset.arcs import ArcPrior

_RECORDS_A_DRAW = 5  # the most that the walkers run for


def _as_chains(history: np.ndarray) -> np.ndarray:
    """(record, walker, …) as (chain, draw, …): a chain is several walkers laid end to end."""
    return history.swapaxes(0, 1).reshape(CHAINS, -1, *history.shape[2:])


class ArcSampler:
    """Call `cool` and `tune`, then `run_for` as often as needed."""

    def __init__(
        self,
        rng: np.random.Generator,
        gains: CurveGains,
        prior: ArcPrior,
        starts: Sequence[np.ndarray],
    ) -> None:
        self.rng, self.prior, self.shape = rng, prior, gains.lattice.shape
        self.walkers = Walkers(rng, gains, prior, starts)

    def cool(self, hottest: float, records: int = 10) -> None:
        for heat in np.geomspace(hottest, 1, 2 + round(1.5 * np.log(hottest))):
            self.history, self.values = self.walkers.run(records, heat=heat, adaptation=1.0)
            self.walkers.regroup(self.values[records // 2 :].mean(axis=0) / heat)

    def tune(self) -> None:
        for records, adaptation in ((20, 0.6), (25, 0.4), (30, 0.2)):
            history, values = self.walkers.run(records, adaptation=adaptation)
            self.walkers.regroup(values.mean(axis=0))
            self.walkers.learn(history)
        self.walkers.run(20, adaptation=0.1)
        self.history, self.values = self.walkers.run(25)

    def typical_edges(self) -> np.ndarray:
        return self.walkers.cutsets()[np.argsort(self.walkers.values)[WALKERS * 3 // 4]]

    def run_for(self, draws: int) -> None:
        """As long as makes `draws` for each chain worth over half as many."""
        self._run(max(len(self.values) // 4, draws // 2 - len(self.values), 10))
        while len(self.values) < _RECORDS_A_DRAW * draws and not self._mixed(draws):
            self._run(len(self.values) // 3)

    def _run(self, records: int) -> None:
        history, values = self.walkers.run(records)
        self.history = np.concatenate([self.history, history])
        self.values = np.concatenate([self.values, values])

    def cutsets(self, positions: np.ndarray) -> list[np.ndarray]:
        """The edges that each of (draw, arc, coordinate) cuts."""
        edges = [
            edge_numbers(self.shape, self.prior.placed(one)[0]) for one in positions.swapaxes(0, 1)
        ]
        return list(map(union, zip(*edges, strict=True)))

    def thinned(self, draws: int) -> tuple[np.ndarray, np.ndarray]:
        """Positions, all from the same end, and their gains: chain after chain."""
        chosen = np.linspace(0, self.values.size // CHAINS - 1, draws).round().astype(int)
        positions = np.concatenate(_as_chains(self.history)[:, chosen])
        for arc in positions.swapaxes(0, 1):
            arc[:] = turned(self.prior, arc, backwards(self.prior.offsets(arc)))
        return positions, _as_chains(self.values)[:, chosen].ravel()

    def points(self, positions: np.ndarray) -> np.ndarray:
        points = self.prior.placed(np.concatenate(positions))[0]
        return points.reshape(*positions.shape[:2], -1, 2)

    def _mixed(self, draws: int) -> bool:
        marks = landmarks(self.points(self.thinned(2 * draws)[0]))
        return chains_agree(
            marks.reshape(CHAINS, 2 * draws, -1), Limits(1 + 2.8 / draws, 2.2 * draws)
        )

    def evidence(self, offers: int) -> tuple[float, float]:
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
            cutsets = self.cutsets(offered.swapaxes(0, 1))
            gains = [
                self.walkers.gains(cutsets[i : i + WALKERS])
                for i in range(0, len(cutsets), WALKERS)
            ]
            estimates.append(
                bridge(on_chains, np.concatenate(gains) + log_prior_ratio(proposals, offered))
            )
        values, errors = np.transpose(estimates)
        return values.mean(), float(np.maximum(np.hypot(*errors), np.ptp(values))) / 2
