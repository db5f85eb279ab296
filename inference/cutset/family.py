"""The joint posterior of curves and a field's parameters, and its evidence.

Walkers sample unknown arcs at fixed parameters, where a curve is cheap. Their draws then get
parameters of their own, and are weighed by the full model (importance-corrected MCMC: Vihola,
Helske and Franks, 2020). A large field settles its parameters. Where all the weights would be
costly, and a sample of them is nearly even, the draws are kept as they are.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from grenander.inference.cutset import selection
from grenander.inference.cutset.arc_sampler import TUNING, WALKERS, ArcSampler
from grenander.inference.cutset.component import Component, fit_all, likelihood_ratios, refine_all
from grenander.inference.cutset.outline import most_typical
from grenander.inference.cutset.parameter_sampler import ParameterSampler, resampled
from grenander.inference.cutset.selection import Hypothesis
from grenander.inference.cutset.starts import starting_positions
from grenander.inference.diagnostics import CHAINS, MAX_PARETO_K
from grenander.inference.importance import Evidence, effective_size, estimate_evidence
from grenander.inference.progress import Progress
from grenander.models.curves import padded
from grenander.models.cutset.arcs import ArcPrior

LEAST_EFFECTIVE_DRAWS = 100  # leave a mean with a tenth of a standard deviation of error
WORK = 3.0  # of `sample_arcs`, for `Progress`: a search for one arc is 1
STEPS = 20  # of weighing one component, for `Progress`
_CHEAP = 1.0  # milliseconds: where a weight costs more, only a sample of them is looked at first
_SAMPLED_WEIGHTS = 64
_EVEN = 0.7  # the effective share of weights that need not be applied
_MULTIPLE = 4  # the most, of the walkers that have searched: many short runs are cheap
_WARM_UP_ROUNDS = 4  # at most
_WORTH_A_FIT = 5.0  # nats by which the chains have bettered the search


class Convergence(NamedTuple):
    """The first two are the worst over unknown arcs' ends and lengths, and NaN for given curves."""

    rhat: float
    ess: float
    effective_draws: float  # behind the importance weights, and at most those that are kept


class FamilySample(NamedTuple):
    components: Sequence[Component]
    positions: np.ndarray  # (chain, draw, arc, coordinate), as the prior has them
    points: np.ndarray  # (chain, draw, arc, vertex, x y); the last vertex repeats as padding
    cutsets: list[np.ndarray]  # `edge_numbers`, chain after chain
    parameters: list[np.ndarray]  # for each component, (chain, draw, coordinate) positions
    integrated: list[dict[str, np.ndarray]]  # (chain, draw), of `Component.integrated`
    lp: np.ndarray  # the log joint density of field and parameters, given the arcs
    evidence: Evidence
    convergence: Convergence

    @property
    def typical(self) -> int:
        """An index into `cutsets`."""
        shape = self.components[0].lattice.shape
        return most_typical(shape, self.cutsets, np.concatenate(self.points))


def _integrated(
    rng: np.random.Generator, components: Sequence[Component], draws: int
) -> list[dict[str, np.ndarray]]:
    return [
        {name: law.draw(rng, (CHAINS, draws)) for name, law in component.integrated.items()}
        for component in components
    ]


class _Curves(NamedTuple):
    """Draws of the curves, chain after chain."""

    positions: np.ndarray
    points: np.ndarray
    cutsets: list[np.ndarray]
    log_likelihoods: np.ndarray  # under which they were drawn


class _Plan(NamedTuple):
    """An attempt at the weights. The next is made if they are too uneven."""

    proposals: int  # for each chain
    is_sampled: bool = False  # whether only a sample of them is weighed
    improves: bool = False  # whether the parameters' proposal is improved first


def _weighed(
    rng: np.random.Generator,
    components: Sequence[Component],
    draw_curves: Callable[[int], _Curves],
    draws: int,
    progress: Progress,
) -> FamilySample:
    """The evidence is relative to that of the curves' own likelihood."""
    samplers = [ParameterSampler(rng, component, progress.step) for component in components]
    is_costly = sum(component.cost for component in components) > _CHEAP
    least = min(LEAST_EFFECTIVE_DRAWS, 2 * draws)
    plans = [_Plan(2 * draws), _Plan(2 * draws, improves=True), _Plan(4 * draws, improves=True)]
    if is_costly:
        fewer = max(least, draws // 4)
        plans = [_Plan(draws, is_sampled=True), _Plan(draws, is_sampled=True, improves=True)]
        plans += [_Plan(fewer), _Plan(2 * fewer, improves=True)]
    for count, is_sampled, improves in plans:
        for sampler in samplers if improves else ():
            sampler.improve()
        curves = draw_curves(count)
        positions, log_densities = zip(*(one.draw(CHAINS * count) for one in samplers), strict=True)
        rows = np.arange(CHAINS * count)
        if is_sampled:
            rows = np.unique(np.linspace(0, rows[-1], _SAMPLED_WEIGHTS).astype(int))
        log_proposals = curves.log_likelihoods + np.sum(log_densities, axis=0)
        log_joints = sum(
            sampler.log_joints([curves.cutsets[row] for row in rows], own[rows])
            for sampler, own in zip(samplers, positions, strict=True)
        )
        log_weights = log_joints - log_proposals[rows]
        evidence, effective = estimate_evidence(log_weights), effective_size(log_weights)
        needed = _EVEN * len(rows) if is_sampled else least
        if evidence.pareto_k <= MAX_PARETO_K and effective >= needed:
            break
    if is_sampled:
        kept, lp = np.arange(CHAINS * draws).reshape(CHAINS, -1), log_proposals + evidence[0]
        lp[rows], effective = log_joints, effective * kept.size / len(rows)
    else:
        kept, lp = resampled(rng, log_weights.reshape(CHAINS, -1), draws), log_joints
    return FamilySample(
        components,
        curves.positions[kept],
        curves.points[kept],
        [curves.cutsets[row] for row in kept.ravel()],
        [own[kept] for own in positions],
        _integrated(rng, components, draws),
        lp[kept],
        evidence,
        Convergence(np.nan, np.nan, min(effective, kept.size)),
    )


def sample_parameters(
    rng: np.random.Generator, components: Sequence[Component], draws: int, progress: Progress
) -> FamilySample:
    """Under the edges that the components were fitted under. `draws` are for each chain."""

    def the_same(count: int) -> _Curves:
        count *= CHAINS
        no_arcs = np.zeros((count, 0, 5)), np.zeros((count, 0, 2, 2))
        return _Curves(*no_arcs, [components[0].edges] * count, np.zeros(count))

    return _weighed(rng, refine_all(components), the_same, draws, progress)


def _independent_starts(
    rng: np.random.Generator, hypothesis: Hypothesis, prior: ArcPrior, index: int
) -> np.ndarray:
    """Of one arc, given the others. The first chain's search is the one that found it."""
    lines, shape = hypothesis.lines, hypothesis.ratios.lattice.shape
    others = selection.edges_of(shape, lines[:index] + lines[index + 1 :])
    views = [hypothesis.components]
    # Smear spreads an uncut tear's dipole over several sites, and the ridge then runs beside it.
    if any("smear" in component.parameters.names for component in hypothesis.components):
        views.append([component.with_smear(0) for component in hypothesis.components])
    ridges = [selection.ridges_given(components, others) for components in views]
    likelihood, searches = hypothesis.ratios.given(others), [[lines[index]]]
    for _ in range(CHAINS - 1):
        searches.append([line for view in ridges for line in view.search(rng, further=False)])
    return np.concatenate(
        [starting_positions(rng, likelihood, prior, found, WALKERS // CHAINS) for found in searches]
    )


def _refitted(sampler: ArcSampler, components: Sequence[Component]) -> list[Component] | None:
    """If the walkers have left the curves that the components were fitted under."""
    edges = selection.edges_of(sampler.shape, sampler.typical())
    if abs(sampler.walkers.likelihood([edges])[0]) > _WORTH_A_FIT:
        return fit_all(components, edges)
    return None


def _warmed_up(
    rng: np.random.Generator,
    hypothesis: Hypothesis,
    prior: ArcPrior,
    draws: int,
    progress: Progress,
) -> tuple[ArcSampler, Sequence[Component]]:
    """Until the walkers' likelihood has stopped rising."""
    arcs, components, ratios = hypothesis
    starts = [_independent_starts(rng, hypothesis, prior, index) for index in range(len(arcs))]
    sampler = ArcSampler(rng, ratios, prior, starts, progress.step)
    sampler.cool(selection.first_heat(sampler.walkers.values))
    sampler.tune(TUNING[:1])
    components = refine_all(_refitted(sampler, components) or components)
    sampler.walkers.use(likelihood_ratios(components))
    sampler.tune(TUNING[1:2])
    sampler.walkers.multiply(int(np.clip(draws // 100, 1, _MULTIPLE)))
    for rounds_left in reversed(range(_WARM_UP_ROUNDS)):
        sampler.tune(TUNING[2:])
        sampler.settle()
        if not rounds_left or not sampler.is_rising():
            break
        if refitted := _refitted(sampler, components):
            components = refine_all(refitted)
            sampler.walkers.use(likelihood_ratios(components))
        sampler.tune(TUNING[1:2])
    return sampler, components


def sample_arcs(
    rng: np.random.Generator,
    hypothesis: Hypothesis,
    prior: ArcPrior,
    draws: int,
    progress: Progress,
    after: float = 0.0,
) -> FamilySample:
    """As many arcs as the hypothesis has, from this prior. `draws` are for each chain."""
    progress.stage("Warming up", 1, 110, after=after + 2)
    arcs, components = _warmed_up(rng, hypothesis, prior, draws, progress)
    progress.stage("Drawing arcs", 1, draws // 3, after=after + 1)
    arcs.run_for(draws)
    log_volume, volume_error = arcs.evidence(400 + 2 * draws)

    def thinned(count: int) -> _Curves:
        positions, values = arcs.thinned(count)
        values = values - arcs.walkers.log_crowding(positions)
        return _Curves(positions, arcs.points(positions), arcs.cutsets(positions), values)

    progress.stage("Weighing parameters", 1, STEPS * len(components), after=after)
    typical = selection.edges_of(arcs.shape, arcs.typical())
    components = [component.cut_by(typical) for component in components]
    sample, (rhat, ess) = _weighed(rng, components, thinned, draws, progress), arcs.convergence()
    correction, error, pareto_k = sample.evidence
    return sample._replace(
        evidence=Evidence(log_volume + correction, float(np.hypot(volume_error, error)), pareto_k),
        convergence=sample.convergence._replace(rhat=rhat, ess=min(ess, CHAINS * draws)),
    )


def sample_so_far(rng: np.random.Generator, hypothesis: Hypothesis) -> FamilySample:
    """Without further work: the search's own draws, and Laplace's approximation for the rest."""
    arcs, components, ratios = hypothesis
    points = padded([arc.draws for arc in arcs]).swapaxes(0, 1)
    size = (CHAINS, len(points) // CHAINS)
    parameters = [
        one.mode
        + rng.normal(size=(*size, len(one.mode))) @ np.linalg.inv(np.linalg.cholesky(one.curvature))
        for one in components
    ]
    return FamilySample(
        components,
        np.zeros((*size, len(arcs), 0)),
        points.reshape(*size, *points.shape[1:]),
        [selection.edges_of(ratios.lattice.shape, list(draw @ [1, 1j])) for draw in points],
        parameters,
        _integrated(rng, components, size[1]),
        np.full(size, np.nan),
        hypothesis.evidence,
        Convergence(np.nan, np.nan, 0.0),
    )
