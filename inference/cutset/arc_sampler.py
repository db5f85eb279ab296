"""The posterior of arcs under a given likelihood, by chains of walkers, and its evidence."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from grenander.inference.bridge import bridge
from grenander.inference.cutset.outline import backwards, landmarks, most_typical, within
from grenander.inference.cutset.proposal import log_prior_ratio, turned
from grenander.inference.cutset.ratios import CurveLikelihood
from grenander.inference.cutset.walkers import Walkers
from grenander.inference.diagnostics import CHAINS, Limits, nested_rhat_and_ess
from grenander.models.curves import without_repeats
from grenander.models.cutset.arcs import ArcPrior

WALKERS = 64
TUNING = ((8, 0.6), (10, 0.4), (12, 0.2))  # records, and how fast the moves adapt
# Nats. Proposals for a long arc may all leave its trench; by how much says nothing of the evidence.
_NO_OVERLAP = 20.0
_HOPELESS = 20  # times what R-hat would have to lose, if it fell as it does in chains that mix
_LEARNED_RECORDS = 40
_RECORDS_A_DRAW = 2  # the most that the walkers run for
_MONITORED_RECORDS = 60


def _as_chains(history: np.ndarray) -> np.ndarray:
    """(record, walker, …) as (chain, draw, …): a chain is several walkers laid end to end."""
    return history.swapaxes(0, 1).reshape(CHAINS, -1, *history.shape[2:])


class ArcSampler:
    """Call `cool`, `tune` and `settle`, which are the warm-up, then `run_for` at will."""

    def __init__(
        self,
        rng: np.random.Generator,
        likelihood: CurveLikelihood,
        prior: ArcPrior,
        starts: Sequence[np.ndarray],
        on_record: Callable[[], None] | None = None,
        beside: Sequence[np.ndarray] | None = None,
    ) -> None:
        self.rng, self.prior, self.shape = rng, prior, likelihood.lattice.shape
        self.walkers = Walkers(rng, likelihood, prior, starts, beside)
        self.cutsets = self.walkers.cutsets
        self._walk = partial(self.walkers.run, on_record=on_record)

    def cool(self, hottest: float, records: int = 4) -> None:
        """Each chain anneals on its own."""
        self.walkers.regroup(self.walkers.values / hottest)
        for heat in np.geomspace(hottest, 1, 2 + round(np.log(hottest))):
            self.history, self.values = self._walk(records, heat=heat, adaptation=1.0)
            self.walkers.regroup(self.values[records // 2 :].mean(axis=0) / heat)

    def tune(self, stages: Sequence[tuple[int, float]] = TUNING) -> None:
        for records, adaptation in stages:
            self.history, self.values = self._walk(records, adaptation=adaptation)
            self.walkers.regroup(self.values[records // 2 :].mean(axis=0))
            self.walkers.learn(self.history, self.values)

    def settle(self) -> None:
        """The end of the warm-up. The first draws that follow are kept."""
        records = len(self.values)
        self._walk(records // 4, adaptation=0.1)
        self.history, self.values = self._walk(records)

    def is_rising(self) -> bool:
        """Whether walkers are still passing to better modes, by three standard errors."""
        third = len(self.values) // 3
        rises = self.values[-third:].mean(axis=0) - self.values[:third].mean(axis=0)
        return bool(rises.mean() > 3 * rises.std() / np.sqrt(len(rises)))

    def run_for(self, draws: int) -> None:
        """Until `draws` for each chain are worth a quarter as many, or that seems out of reach.

        Where the draws gain little, or their likelihood rises, they have met modes that the jumps
        do not know. They then count as warm-up, and are dropped.
        """
        limits, budget = Limits(1 + 4 / draws, 1.1 * draws), _RECORDS_A_DRAW * draws
        self._run(max(draws // 20 - len(self.values), 5))
        while budget > 0:
            (rhat, ess), records = self.convergence(), len(self.values)
            if rhat <= limits.rhat and ess >= limits.ess:
                break
            if (rhat**2 - 1) * records > _HOPELESS * (limits.rhat**2 - 1) * (budget + records):
                break
            if (ess < limits.ess / 3 or self.is_rising()) and budget > 3 * records:
                learned = slice(None, None, records // _LEARNED_RECORDS + 1)
                self.walkers.learn(self.history[learned], self.values[learned])
                self._walk(5, adaptation=0.1)
                self.history, self.values = self._walk(records := int(1.5 * records))
            else:
                self._run(records := records // 3 + 1)
            budget -= records

    def _run(self, records: int) -> None:
        history, values = self._walk(records)
        self.history = np.concatenate([self.history, history])
        self.values = np.concatenate([self.values, values])

    def convergence(self) -> tuple[float, float]:
        """The worst nested R-hat and the least ESS, of the arcs' ends and lengths."""
        kept = self.history[:: len(self.history) // _MONITORED_RECORDS + 1].swapaxes(0, 1)
        points = self.points(self._from_one_end(np.concatenate(kept)))
        marks = landmarks(within(self.shape, points))
        return nested_rhat_and_ess(marks.reshape(*kept.shape[:2], -1))

    def _from_one_end(self, positions: np.ndarray) -> np.ndarray:
        for arc in positions.swapaxes(0, 1):
            arc[:] = turned(self.prior, arc, backwards(self.prior.offsets(arc)))
        return positions

    def thinned(self, draws: int) -> tuple[np.ndarray, np.ndarray]:
        """Positions, all from the same end, and their log likelihoods: chain after chain."""
        chosen = np.linspace(0, self.values.size // CHAINS - 1, draws).round().astype(int)
        positions = self._from_one_end(np.concatenate(_as_chains(self.history)[:, chosen]))
        return positions, _as_chains(self.values)[:, chosen].ravel()

    def points(self, positions: np.ndarray) -> np.ndarray:
        points = self.prior.placed(np.concatenate(positions))[0]
        return points.reshape(*positions.shape[:2], -1, 2)

    def typical(self) -> list[np.ndarray]:
        """Each arc as x + i y, in the most typical of the more likely draws."""
        positions, values = self.thinned(50)
        positions = positions[values >= np.quantile(values, 0.75)]
        points = self.points(positions)
        arcs = points[most_typical(self.shape, self.cutsets(positions), points)]
        return [without_repeats(arc @ [1, 1j]) for arc in arcs]

    def evidence(self, proposals: int) -> tuple[float, float]:
        """The log of the likelihood's prior mean, and its standard error.

        Half of the walkers fit the proposal and the others test it, then they change places. Had
        the same walkers done both, slow mixing would pass for a narrow posterior.
        """
        kept, estimates = slice(None, None, self.values.size // 6000 + 1), []
        for half in (np.arange(self.walkers.count) % 2 == side for side in (0, 1)):
            fitted, held = self.history[kept, half], _as_chains(self.history[kept, ~half])
            laws = self.walkers.proposals(fitted, self.values[kept, half])
            ratios = log_prior_ratio(laws, np.concatenate(held).swapaxes(0, 1))
            on_chains = _as_chains(self.values[kept, ~half]) + ratios.reshape(CHAINS, -1)
            proposed = np.stack([law.draw(self.rng, proposals // 2) for law in laws])
            on_proposals = log_prior_ratio(laws, proposed)
            (possible,) = np.isfinite(on_proposals).nonzero()
            on_proposals[possible] += self.walkers.weigh(proposed.swapaxes(0, 1)[possible])[1]
            floor = min(np.quantile(on_chains, 0.1), self.values.max()) - _NO_OVERLAP
            estimates.append(bridge(on_chains, np.fmax(on_proposals, floor)))
        values, errors = np.transpose(estimates)
        values = values.clip(None, self.values.max())  # a mean is no more than its largest term
        return values.mean(), float(np.maximum(np.hypot(*errors), np.ptp(values))) / 2
