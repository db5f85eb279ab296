"""How many arcs cut a field, by evidence.

Arcs are proposed by birth, merging, splitting and death. Under each proposal the roughness, the
outliers and the parameters are fitted anew, and it is kept if its posterior odds are better.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import chain, combinations
from typing import NamedTuple

import numpy as np

from grenander.inference.cutset.arc_sampler import ArcSampler
from grenander.inference.cutset.component import (
    Component,
    fit_all,
    likelihood_ratios,
    total_evidence,
)
from grenander.inference.cutset.ratios import CurveLikelihood, LikelihoodRatios
from grenander.inference.cutset.ridges import Ridges
from grenander.inference.cutset.starts import starting_positions
from grenander.inference.importance import Evidence
from grenander.inference.progress import Progress
from grenander.models.curves import MAX_ARCS, along, arc_lengths, as_xy, cut_numbers, union
from grenander.models.cutset.arcs import GENERATOR, BentArc
from grenander.models.cutset.crowding import log_crowding

# The prior odds against a first arc are long, as no field is quite one of the model's: an arc along
# the rim of a hole gains several nats. Those against a further one are shorter, or one arc would
# run on through unbroken ground to join two tears.
ODDS_AGAINST_FIRST, ODDS_AGAINST_FURTHER = 2000, 50
_LAPLACE_ERROR = 0.5  # nats, against importance sampling of a component's parameters
_WALKERS = 32
_ROUNDS = 5  # of moving an arc and fitting the rest
_WORTH_A_FIT = 3.0  # nats by which an arc has improved
_HEATS = (3.0, 100.0)  # the least and the most, at which annealing starts
_TRIMS = 16  # places that are tried for each end of a ridge
_NATS_A_VERTEX = 1.0  # about what the prior charges for fixing a longer arc
_LEAST_COST = 5.0  # nats by which an arc's evidence lies below its best likelihood, at the least
_SHARPEST_TURN = 1.0  # radians: arcs that meet at more are not worth merging
_SHORT_TUNING = ((6, 0.5), (8, 0.3))
_MOST_CHANGES = 3 * MAX_ARCS  # evidence has an error, so merging and splitting could go on for ever


def log_prior(arcs: int) -> float:
    """Of this number of arcs, less that of none."""
    return -math.log(ODDS_AGAINST_FIRST * ODDS_AGAINST_FURTHER ** (arcs - 1)) if arcs else 0.0


class Arc(NamedTuple):
    line: np.ndarray  # a typical draw, as x + i y
    draws: np.ndarray  # (draw, vertex, x y), given the other arcs
    log_volume: float  # log of the prior mean of the likelihood, over that of the `line`
    standard_error: float


class Hypothesis(NamedTuple):
    """Arcs, and the components fitted under their lines."""

    arcs: list[Arc]
    components: list[Component]
    ratios: LikelihoodRatios

    @property
    def lines(self) -> list[np.ndarray]:
        return [arc.line for arc in self.arcs]

    @property
    def log_evidence(self) -> float:
        """By Laplace's method, with each arc integrated out given the others, in any order."""
        volumes = sum(arc.log_volume for arc in self.arcs) + math.lgamma(len(self.arcs) + 1)
        return total_evidence(self.components) + volumes

    @property
    def evidence(self) -> Evidence:
        errors = [arc.standard_error for arc in self.arcs] + [_LAPLACE_ERROR] * len(self.components)
        return Evidence(self.log_evidence, math.hypot(*errors), math.nan)

    @property
    def log_posterior(self) -> float:
        return self.log_evidence + log_prior(len(self.arcs))

    def ratios_beside(
        self, kept: Sequence[Arc], options: Sequence[Sequence[np.ndarray]]
    ) -> np.ndarray:
        """Log likelihood ratios, at this fit, of the `kept` arcs with each set of further lines."""
        shape = self.ratios.lattice.shape
        likelihood = self.ratios.given(edges_of(shape, [arc.line for arc in kept]))
        return likelihood([edges_of(shape, lines) for lines in options])

    def strongest_first(self) -> Hypothesis:
        """By what the likelihood loses without each arc."""
        lines, shape = self.lines, self.ratios.lattice.shape
        rest = [edges_of(shape, lines[:index] + lines[index + 1 :]) for index in range(len(lines))]
        return self._replace(arcs=[self.arcs[index] for index in self.ratios(rest).argsort()])


class _Trial(NamedTuple):
    bound: Hypothesis  # whose last arc has its best likelihood in place of its evidence
    sampler: ArcSampler  # of that arc


def edges_of(shape: tuple[int, ...], lines: Sequence[np.ndarray]) -> np.ndarray:
    return cut_numbers(shape, [as_xy(line) for line in lines if len(line) > 1])


def ridges_given(components: Sequence[Component], edges: np.ndarray) -> Ridges:
    return Ridges([component.cut_by(edges).forcing() for component in components])


def first_heat(values: np.ndarray) -> float:
    """For annealing walkers that have these log likelihood ratios against the fitted curves."""
    return float(
        np.clip((max(values.max(), 0) - np.quantile(values.clip(-1e9), 0.25)) / 15, *_HEATS)
    )


def _sharpest_turn(line: np.ndarray) -> float:
    steps = np.diff(along(line, np.arange(0, arc_lengths(line)[-1], GENERATOR)))
    return float(np.abs(np.angle(steps[1:] * steps[:-1].conj())).max(initial=0))


def _merged(first: np.ndarray, second: np.ndarray) -> list[np.ndarray]:
    """Lines through both, across a stretch where their jump may pass through zero."""
    pairs = [(first[::i], second[::j]) for i in (1, -1) for j in (1, -1)]
    head, tail = min(pairs, key=lambda pair: abs(pair[0][-1] - pair[1][0]))
    lines = []
    for drop in range(min(len(head), len(tail), 3)):
        start, stop = head[-1 - drop], tail[drop]
        t = np.linspace(0, 1, int(abs(stop - start) / GENERATOR) + 3)[1:-1]
        for sag in np.linspace(-0.4, 0.4, 5):
            gap = start + (stop - start) * (t + 1j * sag * t * (1 - t))
            lines.append(np.concatenate([head[: len(head) - drop], gap, tail[drop:]]))
    return [line for line in lines if _sharpest_turn(line) < _SHARPEST_TURN]


def _lengthened(line: np.ndarray, ridge: np.ndarray) -> list[np.ndarray]:
    """Along a ridge that begins at its end, or straight on: the ridge may only cross its way."""
    lines = []
    for head in (line, line[::-1]):
        if len(head) > 2 and np.abs(ridge - head[-1]).min() < GENERATOR:
            ahead = np.exp(1j * (np.angle(head[-1] - head[-3]) + np.linspace(-0.8, 0.8, 9)))
            lines += [np.append(head, head[-1] + step) for step in np.outer([1, 2, 3], ahead).flat]
    return lines + _merged(line, ridge) if lines else []


def _trimmed(likelihood: CurveLikelihood, line: np.ndarray) -> np.ndarray:
    """Its best stretch: ridges run on beyond a tear's ends, which walkers are slow to undo."""
    for _ in range(2):
        stops = np.unique(np.linspace(2, len(line), _TRIMS).round().astype(int))
        values = likelihood([edges_of(likelihood.lattice.shape, [line[:stop]]) for stop in stops])
        line = line[: stops[np.argmax(values - _NATS_A_VERTEX * stops)]][::-1]
    return line


def _halves(line: np.ndarray) -> list[list[np.ndarray]]:
    """Pairs of lines, without a stretch that may only bridge them."""
    stops = range(1, len(line) - 1, len(line) // 20 + 1)
    return [[line[: first + 1], line[second:]] for first, second in combinations(stops, 2)]


class Selection:
    """`best` is the hypothesis so far, and `weighed` the best one for each number of arcs."""

    def __init__(
        self,
        rng: np.random.Generator,
        components: Sequence[Component],
        progress: Progress,
        length: tuple[float, float] | None = None,
    ) -> None:
        """`length` is that of `BentArc`."""
        self.rng, self.progress, self.length = rng, progress, length
        self.shape = components[0].lattice.shape
        self.best = self._fitted(components, [])
        self.weighed = {0: self.best}

    def prior_for(self, lines: Sequence[np.ndarray]) -> BentArc:
        """With room for far longer arcs than these; longer still would only slow the walkers."""
        longest = max((arc_lengths(line)[-1] for line in lines), default=0)
        return BentArc(self.shape, 1.3 * longest + 45, self.length)

    def choose(self, count: int | None, after: float) -> Hypothesis:
        """With `count` arcs, or as many as the evidence asks for. See `Progress` for `after`."""
        for _ in range(_MOST_CHANGES):
            before = len(self.best.arcs)
            if before >= (MAX_ARCS if count is None else count):
                break
            self.progress.stage(f"Searching for arc {before + 1}", 1, 50, after=after)
            if count is not None:
                self.best = self.weighed[before + 1] = self._sampled(next(self._births()))
            elif any(map(self._consider, self._with_one_more())):
                self._simplify()
            else:
                break
        return self.best

    def _consider(self, proposed: Hypothesis) -> bool:
        """Whether it becomes the `best`."""
        count = len(proposed.arcs)
        if count not in self.weighed or proposed.log_evidence > self.weighed[count].log_evidence:
            self.weighed[count] = proposed
        if accepted := proposed.log_posterior > self.best.log_posterior:
            self.best = self.weighed[count] = proposed
        return accepted

    def _simplify(self) -> None:
        """A new arc may carry on an old one, take its place, or have only led to a better fit."""
        while len(self.best.arcs) and any(map(self._consider, self._with_one_fewer())):
            pass

    def _fitted(self, components: Sequence[Component], arcs: list[Arc]) -> Hypothesis:
        fitted = fit_all(components, edges_of(self.shape, [arc.line for arc in arcs]))
        return Hypothesis(arcs, fitted, likelihood_ratios(fitted))

    def _births(self) -> Iterator[_Trial]:
        """The most promising ridge. Before a field passes as whole, its strongest is tried too."""
        arcs, known = self.best.arcs, self.best.ratios.reference
        lines = ridges_given(self.best.components, known).search(self.rng)
        components = [component.expecting_smear() for component in self.best.components]
        # Roughness has grown over a missing tear, and hides its worth until it is fitted anew.
        looks, scores = [], []
        for line in lines:
            looks.append(fit_all(components, union([known, edges_of(self.shape, [line])]), 1))
            crowding = log_crowding(self.shape, list(map(as_xy, [*self.best.lines, line])))
            scores.append(total_evidence(looks[-1]) + crowding)
        best = int(np.argmax(scores))
        look = Hypothesis(arcs, looks[best], likelihood_ratios(looks[best]))
        line = _trimmed(look.ratios.given(known), lines[best])
        yield from self._lengthenings(look, line)
        yield self._tried(looks[best], arcs, line)
        if best and not arcs:
            yield self._tried(looks[0], arcs, lines[0])

    def _lengthenings(self, look: Hypothesis, ridge: np.ndarray) -> Iterator[_Trial]:
        """Roughness grows over edges that an arc fell short of, and then no walker cuts them.

        `look` has a fit with the ridge cut as well, in which that roughness has gone.
        """
        for arc in look.arcs:
            kept = [other for other in look.arcs if other is not arc]
            if lines := _lengthened(arc.line, ridge):
                ratios = look.ratios_beside(kept, [[line] for line in lines])
                gain = total_evidence(look.components) - total_evidence(self.best.components)
                if gain + ratios.max() > _WORTH_A_FIT:
                    yield self._tried(look.components, kept, lines[ratios.argmax()])

    def _splits(self) -> Iterator[_Trial]:
        """Where a gap in some arc gains. Two plain arcs may cost no more than one that winds."""
        for arc in self.best.arcs:
            kept, pairs = [other for other in self.best.arcs if other is not arc], _halves(arc.line)
            if pairs and (ratios := self.best.ratios_beside(kept, pairs)).max() > _WORTH_A_FIT:
                head, tail = pairs[ratios.argmax()]
                trial = self._tried(self.best.components, [*kept, arc._replace(line=tail)], head)
                first = self._sampled(trial)
                yield self._tried(first.components, [*kept, first.arcs[-1]], tail)

    def _with_one_more(self) -> Iterator[Hypothesis]:
        """The first arc is weighed even if it cannot win, for the odds that are reported."""
        for trial in chain(self._splits(), self._births()):
            if self._may_win(trial) or 1 not in self.weighed:
                yield self._sampled(trial)

    def _with_one_fewer(self) -> Iterator[Hypothesis]:
        """The likelihood ratio at the present fit only picks which are worth a fit of their own."""
        arcs, components, _ = self.best
        newest, earlier = arcs[-1], arcs[:-1]
        for index, arc in enumerate(earlier):
            kept, lines = earlier[:index] + earlier[index + 1 :], _merged(arc.line, newest.line)
            if not lines:
                continue
            ratios = self.best.ratios_beside(kept, [[line] for line in lines])
            without = self.best.ratios_beside(kept, [[arc.line], [newest.line]]).max()
            if ratios.max() > min(without / 2, newest.log_volume):
                trial = self._tried(components, kept, lines[ratios.argmax()])
                if self._may_win(trial):
                    yield self._sampled(trial)
        for index, arc in enumerate(arcs):
            kept = arcs[:index] + arcs[index + 1 :]
            if arc is newest or self.best.ratios_beside(kept, [[]])[0] > 2 * arc.log_volume:
                yield self._fitted(components, kept)

    def _tried(self, components: Sequence[Component], kept: list[Arc], line: np.ndarray) -> _Trial:
        """A further arc that starts near this line. It and the fit improve in turn."""
        beside = [arc.line for arc in kept]
        others = edges_of(self.shape, beside)
        for round_number in range(1, _ROUNDS + 1):
            components = fit_all(components, union([others, edges_of(self.shape, [line])]))
            ratios = likelihood_ratios(components)
            likelihood, prior = ratios.given(others), self.prior_for([line])
            starts = starting_positions(self.rng, likelihood, prior, [line], _WALKERS)
            sampler = ArcSampler(self.rng, likelihood, prior, [starts], self.progress.step, beside)
            sampler.cool(first_heat(sampler.walkers.values))
            best_case = Arc(line, as_xy(line)[None], sampler.walkers.values.max(), math.inf)
            trial = _Trial(Hypothesis([*kept, best_case], list(components), ratios), sampler)
            (line,) = sampler.typical()
            has_settled = likelihood([edges_of(self.shape, [line])])[0] < _WORTH_A_FIT
            # The ridge that it began as is no draw of the prior, so it is never the answer.
            if has_settled and (round_number > 1 or (kept and not self._may_win(trial))):
                break
        return trial

    def _may_win(self, trial: _Trial) -> bool:
        return trial.bound.log_posterior - _LEAST_COST > self.best.log_posterior

    def _sampled(self, trial: _Trial) -> Hypothesis:
        (*kept, arc), sampler = trial.bound.arcs, trial.sampler
        sampler.tune(_SHORT_TUNING)
        sampler.settle()
        draws = sampler.points(sampler.thinned(25)[0])[:, 0]
        return trial.bound._replace(arcs=[*kept, Arc(arc.line, draws, *sampler.evidence(300))])
