"""Tears from no initial guess, as many as the evidence asks for."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from grenander.inference.cutset import outline, starts
from grenander.inference.cutset.arc_sampler import WALKERS, ArcSampler
from grenander.inference.diagnostics import CHAINS, Limits, chains_agree
from grenander.inference.tear import guess
from grenander.inference.tear.banks import doubtful
from grenander.inference.tear.laplace import Laplace, State
from grenander.inference.tear.pair import OUTSIDE, Pair
from grenander.inference.tear.profile import Profile
from grenander.inference.tear.registration import Registration, register, start_from
from grenander.models.curves import (
    MAX_ARCS,
    arc_lengths,
    as_xy,
    cut_numbers,
    edge_ends,
    union,
    without_repeats,
)
from grenander.models.cutset.arcs import BentArc

STEPS = 25  # of Gauss–Newton, at most
MARGIN = 20.0  # nats that a tear must gain: a luckier local mode can be worth nearly as much
# The walkers' likelihood is itself approximate, so stricter limits would gain nothing.
LIMITS = Limits(rhat=1.05, ess=100)
_ROUNDS = 8
_GROWTH = 16.0  # sites by which an end may move in one round
_PROMISING = 25.0  # the score of a ridge that may be a further tear


class Tear(NamedTuple):
    points: np.ndarray  # the typical draw, as x + i y
    draws: np.ndarray  # (chain, draw, vertex, x y)
    cutsets: list[np.ndarray]
    log_evidence: float  # of all such arcs, less that of the typical one
    standard_error: float
    sampler: ArcSampler

    def settled(self) -> Tear:
        """After a longer run, if the chains disagree."""
        if chains_agree(outline.landmarks(self.draws), LIMITS):
            return self
        self.sampler.run_for(3 * (count := self.draws.shape[1]))
        _, draws, cutsets = _draws(self.sampler, count)
        return self._replace(draws=draws, cutsets=cutsets)


class Found(NamedTuple):
    lines: list[np.ndarray]
    tears: list[Tear]  # for each line, unless they were given
    registration: Registration
    evidence: list[tuple[float, float]]  # of each hypothesis, with its Monte Carlo error
    chosen: int


def _edges(pair: Pair, lines: Sequence[np.ndarray]) -> np.ndarray:
    return cut_numbers(pair.lattice.shape, list(map(as_xy, lines)))


def _best_across(
    rng: np.random.Generator, pair: Pair, states: Sequence[State], lines: Sequence[np.ndarray]
) -> Registration:
    """A few steps from each. Pixels beside the curves wait until the banks have parted."""
    fits = []
    for state in states:
        blank = np.any([doubtful(state.displacement, one, 3) for one in lines], axis=0)
        parted = register(rng, pair, state._replace(edges=_edges(pair, lines)), 1, blank).state
        fits.append(register(rng, pair, parted, 3))
    return max(fits, key=lambda one: one.log_evidence)


def _either(start: State, fitted: State) -> list[State]:
    """Starts for a new cut. A smooth fit is the finer, but may have given up on a small bank."""
    return [
        fitted,
        start._replace(parameters=fitted.parameters._replace(gaps=start.parameters.gaps)),
    ]


def _between(pair: Pair, edges: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The pixels beside which two cuts differ."""
    marked = np.zeros(pair.lattice.shape, bool)
    marked.flat[edge_ends(marked.shape, np.setxor1d(edges, others))] = True
    return marked


def _recut(rng: np.random.Generator, pair: Pair, state: State, edges: np.ndarray) -> Registration:
    """After a small change of the curves."""
    blank = _between(pair, edges, state.edges)
    return register(rng, pair, register(rng, pair, state._replace(edges=edges), 1, blank).state, 3)


def _draws(sampler: ArcSampler, count: int) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
    """The most typical, then all of them, and their edges."""
    positions, _ = sampler.thinned(count)
    points, cutsets = sampler.points(positions), sampler.cutsets(positions)
    typical = points[outline.most_typical(sampler.shape, cutsets, points), 0]
    return without_repeats(typical @ [1, 1j]), points.reshape(CHAINS, count, -1, 2), cutsets


def _followed(
    rng: np.random.Generator,
    pair: Pair,
    states: Sequence[State],
    line: np.ndarray,
    lines: list[np.ndarray],
) -> tuple[np.ndarray, State, ArcSampler]:
    """The curve and the displacement in turn. Returns the best of them, and walkers around it."""
    found, others = _best_across(rng, pair, states, [*lines, line]), _edges(pair, lines)
    rounds: list[tuple[float, np.ndarray, State, ArcSampler]] = []
    growth = _GROWTH
    while True:
        profile = Profile(found.law, line, others, 3 if growth == _GROWTH else 2, growth)
        prior = BentArc(pair.lattice.shape, 1.2 * arc_lengths(profile.best)[-1] + 40)
        first = starts.starting_positions(rng, profile, prior, [profile.best], WALKERS)
        sampler = ArcSampler(rng, profile, prior, [first])
        sampler.cool(8.0, 12)
        rounds.append((found.log_evidence, line, found.state, sampler))
        before, line = line, _draws(sampler, 25)[0]
        hope = np.median(sampler.walkers.values) - profile([_edges(pair, [before])])[0]
        # The ridge that it began as is no draw of the prior, so it is never the answer.
        best = max(rounds[1:] or rounds, key=lambda one: one[0])
        stale = all(one is not best for one in rounds[-3:])
        if len(rounds) == _ROUNDS or stale or (len(rounds) > 1 and hope < 2):
            return best[1:]
        ends, earlier = line.take([0, -1]), before.take([0, -1])
        strides = np.abs(np.subtract.outer(ends, earlier)).min(axis=1)
        growth = _GROWTH if strides.max() > growth / 2 else _GROWTH / 2
        found = _recut(rng, pair, found.state, union([others, _edges(pair, [line])]))


def _one_more(
    rng: np.random.Generator,
    pair: Pair,
    states: Sequence[State],
    line: np.ndarray,
    tears: list[Tear],
    draws: int,
) -> tuple[Tear, Registration]:
    lines = [one.points for one in tears]
    line, state, sampler = _followed(rng, pair, states, line, lines)
    sampler.tune()
    sampler.settle()
    sampler.run_for(draws)
    typical, points, cutsets = _draws(sampler, draws)
    value, error = sampler.evidence(2000)
    typical_state = _recut(rng, pair, state, _edges(pair, [*lines, typical])).state
    fits = [
        (register(rng, pair, one, STEPS), each)
        for one, each in ((state, line), (typical_state, typical))
    ]
    found, line = max(fits, key=lambda pair: pair[0].log_evidence)
    # What the walkers gain over that curve has not been borne out by a fit, so it does not count.
    value -= max(np.median(sampler.values), sampler.walkers.likelihood([_edges(pair, [line])])[0])
    return Tear(line, points, cutsets, value, error, sampler), found


def _smoothly(rng: np.random.Generator, pair: Pair) -> tuple[State, Registration]:
    start = start_from(pair, guess.first_displacement(pair))
    return start, register(rng, pair, start, STEPS)


def _challenged(
    rng: np.random.Generator, pair: Pair, loser: Registration, winner: Registration
) -> Registration:
    """The winner may have won only by finding a better mode, or by mending a false match."""
    state = winner.state._replace(edges=loser.state.edges)
    fits = [loser, register(rng, pair, state, STEPS)]
    for reach in (3, 7) if winner.log_evidence - fits[1].log_evidence < 10 * MARGIN else ():
        blank = ndimage.binary_dilation(
            _between(pair, state.edges, winner.state.edges), iterations=reach
        )
        fits.append(register(rng, pair, register(rng, pair, state, 1, blank).state, STEPS))
    return max(fits, key=lambda one: one.log_evidence)


def weigh_tears(
    rng: np.random.Generator, pair: Pair, rivals: Sequence[list[np.ndarray]], *, known: bool
) -> Found:
    """Among sets of curves, of which the first is empty. The last is used if it is `known`."""
    start, smooth = _smoothly(rng, pair)

    def kept(fit: Registration) -> Registration:
        return fit._replace(law=fit.law.without_factor())  # each would hold 200 MB

    fits = [kept(smooth)]
    for lines in rivals[1:]:
        fit = _best_across(rng, pair, _either(start, smooth.state), lines)
        fits.append(kept(register(rng, pair, fit.state, STEPS)))
    best = max(fits, key=lambda one: one.log_evidence)
    fits = [one if one is best else kept(_challenged(rng, pair, one, best)) for one in fits]
    values = [one.log_evidence for one in fits]
    chosen = len(fits) - 1 if known else int(np.argmax(values))
    used = fits[chosen]._replace(law=Laplace(pair, fits[chosen].state))
    return Found(rivals[chosen], [], used, [(one, 0.0) for one in values], chosen)


def find_tears(
    rng: np.random.Generator,
    pair: Pair,
    count: int | None,
    draws: int,
    announce: Callable[[str], object] = len,
) -> Found:
    """`count` tears, or as many as each gain the `MARGIN`. The strongest come first."""
    announce("Registering smoothly")
    start, best = _smoothly(rng, pair)
    covered, sigma = best.state.parameters.gaps < OUTSIDE, np.median(best.state.parameters.sigma)
    unexplained = (best.law.seen - best.law.shown) * covered
    ridges = guess.Ridges(
        [start.displacement, best.state.displacement], unexplained, covered, sigma
    )
    tears, evidence = list[Tear](), [(best.log_evidence, 0.0)]
    while len(tears) < (MAX_ARCS if count is None else count):
        line, score = ridges.best()
        if count is None and tears and score < _PROMISING:
            break
        announce(f"Following tear {len(tears) + 1}")
        tear, rival = _one_more(rng, pair, _either(start, best.state), line, tears, draws)
        if rival.log_evidence > best.log_evidence:
            before, best = best.log_evidence, _challenged(rng, pair, best, rival)
            evidence[-1] = evidence[-1][0] + best.log_evidence - before, evidence[-1][1]
        value = rival.log_evidence + sum(one.log_evidence for one in (*tears, tear))
        evidence.append((value, float(np.hypot(evidence[-1][1], tear.standard_error))))
        if count is None and value - MARGIN < evidence[-2][0]:
            break
        tears, best = [*tears, tear], rival
        ridges.forget(tear.points)
        ridges.forget(line)
    gains = np.diff([value for value, _ in evidence[: len(tears) + 1]])
    tears = [tears[one].settled() for one in np.argsort(-gains, kind="stable")]
    return Found([one.points for one in tears], tears, best, evidence, len(tears))
