"""Scans that are read as they are needed, as a model for the SAEM loop at one resolution."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jax import Array

from grenander.inference import saem
from grenander.inference.anatomy import moves, sharing
from grenander.inference.convergence import Watched
from grenander.models.anatomy import Anatomy, Flow
from grenander.models.anatomy.appearance import Appraisal
from grenander.models.anatomy.patches import Appearance
from grenander.models.anatomy.prior import Prior
from grenander.models.anatomy.statistics import (
    TemplateSums,
    best_covariance,
    best_template,
    filled,
    scan_statistics,
)

_LEAPFROG_STEPS = 7
LEAST_PRESENCE = 0.25  # scans, that show a voxel of the template


class Hidden(NamedTuple):
    """A row for each of this process's scans. They change in place."""

    modes: np.ndarray  # deformations, with the terms of the finest flow
    draws: np.ndarray  # with those of the flow that HMC samples
    step_sizes: np.ndarray
    appearances: Appearance
    misfits: np.ndarray
    explained: np.ndarray

    @classmethod
    def at_rest(cls, scans: int, terms: int, sampled_terms: int, channels: int) -> Self:
        gains = np.ones((scans, channels), np.float32)
        appearances = Appearance(gains, 0 * gains, 0.1 * gains, gains[:, 0].copy())  # type: ignore[arg-type]
        step_sizes = np.full(scans, moves.FIRST_STEP_SIZE, np.float32)
        modes, draws = (np.zeros((scans, size), np.float32) for size in (terms, sampled_terms))
        return cls(modes, draws, step_sizes, appearances, *np.zeros((2, scans)))

    def appearance(self, row: int) -> Appearance:
        return Appearance(*(column[row].copy() for column in self.appearances))

    def note(self, row: int, appraisal: Appraisal) -> None:
        for column, value in zip(self.appearances, appraisal.appearance, strict=True):
            column[row] = value
        self.misfits[row], self.explained[row] = appraisal.misfit, appraisal.explained


class Statistics(NamedTuple):
    """Means over scans."""

    template: TemplateSums
    deformation: Any
    squares: Any  # of its terms
    moment: Any  # β βᵀ among the free terms
    precision: Any  # of an `Appraisal`
    squared_gain: Any
    offset: Any
    noise_variance: Any


class Parameters(NamedTuple):
    anatomy: Anatomy  # with the template of this resolution, and Γ among all terms
    strains: np.ndarray  # see `best_covariance`
    precision: np.ndarray  # the mean `Appraisal`'s, for the mass matrix


class Scans(NamedTuple):
    """`read(level, number)` gives one: (channel, *sites), standardised and posed."""

    read: Callable[[int, int], np.ndarray]
    batches: list[list[int]]
    workers: int  # that may hold one each

    @property
    def size(self) -> int:
        return sum(map(len, self.batches))


class Stage(NamedTuple):
    level: int
    samples: bool  # by HMC; otherwise each scan moves towards its mode
    schedule: saem.Schedule
    is_repeat: bool = False  # it runs only if the stage before has not settled


class Population:
    """An iteration visits one batch. The hidden variables stay here, and only their sums travel."""

    def __init__(
        self, levels: list[Flow], prior: Prior, scans: Scans, stage: Stage, hidden: Hidden
    ) -> None:
        self.flow, self.read = levels[stage.level], partial(scans.read, stage.level)
        self.prior, self.scans, self.stage, self.hidden = prior, scans, stage, hidden
        self.terms = levels[-1].terms_of(self.flow)
        self._free = np.searchsorted(self.terms, prior.free)
        self._deformations, self._columns = hidden.modes, self.terms
        self._trust = moves.trust_in_search(self.flow)
        if stage.samples:
            self._deformations, self._columns = hidden.draws, np.arange(self.flow.size)
            self._trust = np.float32(1)
        self._is_rough, self._is_drawn = True, False  # the statistics that came last

    def _zeros(self, anatomy: Anatomy) -> Statistics:
        channels, *shape = anatomy.template.shape
        patches = [-(-len(sites) // anatomy.patches.side) for sites in self.flow.sites]
        projection, coverage = np.zeros((2, channels, *shape))
        template = TemplateSums(projection, coverage, np.zeros(shape))
        squares, moment = np.zeros(len(self.terms)), np.zeros((len(self._free),) * 2)
        precision = np.zeros((channels, *patches))
        return Statistics(
            template, squares.copy(), squares, moment, precision, *np.zeros((3, channels))
        )

    def anatomy(self, parameters: Parameters) -> Anatomy:
        covariance = parameters.anatomy.deformation_covariance.among(self.terms)
        return parameters.anatomy._replace(deformation_covariance=covariance)

    def view(self, parameters: Parameters) -> moves.View:
        still = np.zeros(self.flow.size, np.float32)
        return moves.view_of(
            self.flow, self.anatomy(parameters), self._trust * parameters.precision, still
        )

    def _summed_up(self, row: int, flow: Flow, anatomy: Anatomy, scan: np.ndarray) -> Statistics:
        deformation, appearance = (
            self._deformations[row, self._columns],
            self.hidden.appearance(row),
        )
        sums, appraisal = jax.device_get(
            scan_statistics(
                flow, anatomy, self.prior.noise, scan, appearance, deformation, self._is_rough
            )
        )
        self.hidden.note(row, appraisal)
        gain, offset, noise_variance, _ = appraisal.appearance
        moment = np.outer(deformation[self._free], deformation[self._free])
        grey_levels = appraisal.precision, gain**2, offset, noise_variance
        return Statistics(sums, deformation, deformation**2, moment, *grey_levels)

    def _about_their_mean(self, means: Statistics, count: int) -> Statistics:
        """A warp that all scans share is the template's. In Γ it would excuse its own growth."""
        shared, factor = means.deformation, np.float32(count / (count - 1))
        moment = means.moment - np.outer(shared[self._free], shared[self._free])
        return means._replace(squares=factor * (means.squares - shared**2), moment=factor * moment)

    def gathered(self, parameters: Parameters) -> Statistics:
        """Those of the first batch as it stands, for `saem.init`."""

        def visit(number: int, shared: tuple[Flow, Anatomy]) -> Statistics:
            return self._summed_up(sharing.row_of(number), *shared, self.read(number))

        shared, zeros = (self.flow, self.anatomy(parameters)), self._zeros(parameters.anatomy)
        return sharing.mean_over_scans(
            visit, self.scans.batches[0], shared, zeros, self.scans.workers
        )

    def _drift(self, batch: list[int]) -> np.ndarray:
        """EM would be slow to bring the template to the mean shape, so burn-in hands it over."""
        deformations = self._deformations
        total = sharing.summed_over_processes(deformations.sum(axis=0, dtype=float))
        drift, is_waiting = (
            np.float32(total / self.scans.size),
            ~np.isin(sharing.own_scans(self.scans.size), batch),
        )
        np.subtract(deformations, drift, deformations, where=is_waiting[:, None])
        return drift[self._columns]

    def simulate(
        self, key: Array, _: Statistics, parameters: Parameters, clock: saem.Clock
    ) -> tuple[Statistics, Watched]:
        hidden, batches, samples = self.hidden, self.scans.batches, self.stage.samples
        batch, is_first_visit = (
            batches[clock.iteration % len(batches)],
            clock.iteration < len(batches),
        )
        self._is_rough, self._is_drawn = (
            bool(clock.iteration < self.stage.schedule.burn_in),
            samples,
        )
        # Draws are left as they are: centring them can make their mean swing.
        drift = self._drift(batch) if self._is_rough and not samples else np.float32(0)

        def visit(number: int, view: moves.View) -> tuple[Statistics, np.ndarray]:
            row, scan = sharing.row_of(number), jax.device_put(self.read(number))
            deformation, appearance = self._deformations[row, self._columns], hidden.appearance(row)
            rates = [1.0, 0.0]
            if samples:
                if is_first_visit and not self.stage.is_repeat:  # the search had less trust
                    deformation = moves.descend(view, scan, appearance, deformation)
                    deformation = moves.unfolded(
                        view, moves.scattered(key, number, view, deformation)
                    )
                step_size, gain = hidden.step_sizes[row], clock.step_size / np.float32(2)
                deformation, hidden.step_sizes[row], info = moves.transition(
                    key,
                    number,
                    view,
                    scan,
                    appearance,
                    deformation,
                    step_size,
                    gain,
                    _LEAPFROG_STEPS,
                )
                rates = [float(info.acceptance_rate), float(info.diverging)]
            else:
                appearance = appearance._replace(weight=self._trust * appearance.weight)
                deformation = moves.descend(view, scan, appearance, deformation)
            self._deformations[row, self._columns] = moves.unfolded(
                view, np.asarray(deformation) - drift
            )
            found = self._summed_up(row, view.flow, view.anatomy, scan)
            return found, np.array([hidden.misfits[row] ** 2, *rates])

        zeros = self._zeros(parameters.anatomy), np.zeros(3)
        means, (squares, *rates) = sharing.mean_over_scans(
            visit, batch, self.view(parameters), zeros, self.scans.workers
        )
        means = self._about_their_mean(means, len(batch))
        spread = shape_spread(self.prior, np.diag(means.moment))
        return means, Watched(np.sqrt(squares), spread, *rates)

    def statistics(self, latent: Statistics) -> Statistics:
        return latent

    def maximize(self, statistics: Statistics, parameters: Parameters) -> Parameters:
        anatomy, strains, _ = parameters
        template = best_template(self.prior, statistics.template, self.scans.size, anatomy.template)
        if self._is_rough:
            # As with the mean shape, the scans' mean grey levels are handed over.
            gain, offset = np.sqrt(statistics.squared_gain), statistics.offset
            template = (gain * template.T + offset).T
            template = filled(template, self.is_shown(statistics))
        covariance = anatomy.deformation_covariance
        if self._is_drawn:  # modes would make Γ too small
            covariance, strains = best_covariance(
                self.prior, self.terms, statistics.squares, statistics.moment, self.scans.size
            )
        anatomy = Anatomy(
            np.float32(template), covariance, statistics.noise_variance, anatomy.patches
        )
        return Parameters(anatomy, strains, statistics.precision)

    def is_shown(self, statistics: Statistics) -> np.ndarray:
        """For each voxel of the template, whether any scan shows it."""
        return statistics.template.presence * self.scans.size >= LEAST_PRESENCE


def shape_spread(prior: Prior, squares: np.ndarray) -> np.ndarray:
    """The size of the free terms, from their squares, where the prior expects 1."""
    expected = prior.variances[prior.free] * prior.first_strains[0] ** 2
    return np.sqrt(np.mean(squares / expected, axis=-1))
