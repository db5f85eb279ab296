"""The posterior of one scan's deformation, under fitted parameters."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jax import Array
from scipy import ndimage

from grenander.inference.anatomy import moves
from grenander.inference.diagnostics import CHAINS, rhat_and_ess
from grenander.models.anatomy import Anatomy, Flow
from grenander.models.anatomy.appearance import Appraisal, appraise
from grenander.models.anatomy.patches import Appearance, by_channel
from grenander.models.grid import block_means, interpolate
from grenander.models.scales import ScalePrior

_WARMUP = 3
_LEAPFROG_STEPS = 24  # short waves over blank ground are slow
_WATCHED_TERMS = 40
_PASSES, _COARSE_PASSES = 4, 2  # at the finest resolution, and at each of the others


class Level(NamedTuple):
    """An atlas at one resolution."""

    flow: Flow
    anatomy: Anatomy
    terms: np.ndarray  # `Flow.terms_of`
    noise: ScalePrior


class Mode(NamedTuple):
    """At one resolution."""

    deformation: np.ndarray
    appraisal: Appraisal
    view: moves.View
    scan: Array


class Draws(NamedTuple):
    """Arrays of (chain, draw, …)."""

    deformation: np.ndarray
    lp: np.ndarray
    acceptance_rate: np.ndarray
    diverging: np.ndarray


def levels_of(flows: Sequence[Flow], anatomy: Anatomy, noise: ScalePrior) -> list[Level]:
    """For a `pyramid` of flows."""
    levels = []
    for flow in flows:
        terms = flows[-1].terms_of(flow)
        coarser = anatomy._replace(
            template=block_means(np.asarray(anatomy.template), flow.strides),
            deformation_covariance=anatomy.deformation_covariance.among(terms),
        )
        levels.append(Level(flow, jax.device_put(coarser), terms, noise))
    return levels


@jax.jit
def _appraise(level: Level, scan: Array, appearance: Appearance, deformation: Array) -> Appraisal:
    values = interpolate(level.anatomy.template, level.flow.sources(deformation))
    return appraise(level.anatomy.patches, level.noise, appearance, values, scan)[0]


def mode_from(
    level: Level, scan: np.ndarray, start: np.ndarray, trust: float | np.float32 = 1.0
) -> Mode:
    """The scan's appearance and its deformation improve in turn. `trust` scales the weight."""
    values, deformation = jax.device_put(scan), start
    appraisal = _appraise(level, values, Appearance.plain(level.anatomy.noise_variance), start)
    for _ in range(_COARSE_PASSES if level.flow.stride else _PASSES):
        appearance, precision, *_ = jax.device_get(appraisal)
        view = moves.view_of(level.flow, level.anatomy, trust * precision, deformation)
        appearance = appearance._replace(weight=trust * appearance.weight)
        deformation = moves.unfolded(view, moves.descend(view, values, appearance, deformation))
        appraisal = _appraise(level, values, appraisal.appearance, deformation)
    return Mode(deformation, appraisal, view, values)


def find_mode(levels: Sequence[Level], scan: np.ndarray) -> Mode:
    """From no deformation, through the levels from coarse to fine."""
    deformation = np.zeros(levels[-1].flow.size, np.float32)
    for level in levels:
        values, trust = block_means(scan, level.flow.strides), moves.trust_in_search(level.flow)
        mode = mode_from(level, values, deformation[level.terms], trust)
        deformation[level.terms] = mode.deformation
    return mode


def mode_by_outline(levels: Sequence[Level], scan: np.ndarray, background: np.ndarray) -> Mode:
    """`find_mode` of a masked scan, where the template has an empty `background` of these values.

    Such a mask mostly follows the outline. A search would not find that: it is stopped where the
    scan juts out of the template, but nothing draws it where the scan falls short. So a second
    search starts from the mask's outline, and is taken unless the data speak against it.
    """
    first = find_mode(levels, scan)
    appearance, precision, *_ = jax.device_get(first.appraisal)
    empty = by_channel(appearance.gain * background + appearance.offset, first.scan)
    is_outside = ~ndimage.binary_fill_holes(np.isfinite(scan[0]))
    outlined = find_mode(levels, np.where(is_outside, empty, scan))
    modes = [mode_from(levels[-1], scan, start.deformation) for start in (first, outlined)]
    energies = [
        moves.energy_at(first.view, first.scan, appearance, mode.deformation) for mode in modes
    ]
    by_chance = np.sqrt(np.count_nonzero(precision))  # of the patches
    return modes[1] if energies[1] < energies[0] + by_chance else modes[0]


def sample(seed: int, mode: Mode, draws: int) -> Draws:
    """Chains from scattered starts about the mode. Each hands its step size on to the next."""
    key, (centre, appraisal, view, scan) = jax.random.key(seed), mode
    history, step_size, length = [], np.float32(moves.FIRST_STEP_SIZE), _WARMUP + draws
    for chain in range(CHAINS):
        deformation = moves.unfolded(view, moves.scattered(key, chain, view, centre))
        for step in range(length):
            gain = np.float32((step < _WARMUP) / (1 + chain))
            deformation, step_size, info = moves.transition(
                key,
                chain * length + step,
                view,
                scan,
                appraisal.appearance,
                deformation,
                step_size,
                gain,
                _LEAPFROG_STEPS,
            )
            if step >= _WARMUP:
                history.append((deformation, info.lp, info.acceptance_rate, info.diverging))
    columns = map(np.array, zip(*history, strict=True))
    return Draws(*(column.reshape(CHAINS, draws, *column.shape[1:]) for column in columns))


def about(
    seed: int, best: Mode, coarse: Mode, terms: np.ndarray, found: Draws
) -> Iterator[np.ndarray]:
    """Draws that were `found` at a `coarse` resolution, carried over to the `best` mode.

    The waves that are too short for that resolution come from the Gauss–Newton approximation.
    """
    rng, sd = np.random.default_rng(seed), np.asarray(best.view.scale.diagonal)
    for deformation in np.concatenate(found.deformation):
        errors = sd * rng.standard_normal(len(sd), np.float32)
        errors[terms] = deformation - coarse.deformation
        yield best.deformation + errors


def typical_rhat(mode: Mode, found: Draws) -> float:
    """The median over the coarse terms."""
    terms = found.deformation[..., np.asarray(mode.view.whitener.coarse)]
    return float(np.median(rhat_and_ess(terms[..., :: terms.shape[-1] // _WATCHED_TERMS + 1])[0]))
