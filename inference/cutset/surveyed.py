"""A component with any of a survey's flaws, which takes the banded solver."""

import math
from copy import copy
from typing import Self

import numpy as np

from grenander.inference.cutset.component import Component
from grenander.inference.cutset.outliers import Outliers
from grenander.inference.cutset.parameters import IMPOSSIBLE, GridLaw
from grenander.inference.cutset.ratios import CutSystem, banded_system
from grenander.inference.cutset.roughness import Response, Roughness
from grenander.models.cutset import Lattice, Measurement
from grenander.models.cutset.measured import is_absent, survey_parameters
from grenander.models.cutset.survey import Conditional

_SETTLED = 0.15  # nats an iteration
_SPACING = 1e-3  # of the differences that stand for derivatives
_REFINEMENTS = 5  # Newton steps
_TRIES = 4  # lengths of a step
_LONGEST_STEP = 1.5  # in any coordinate of a position


class SurveyComponent(Component):
    """Its `roughness` and `outliers` are part of its fit, or None if the priors rule them out."""

    def __init__(self, lattice: Lattice, measurement: Measurement) -> None:
        super().__init__(lattice, measurement)
        field, priors, scale, survey = measurement
        assert survey is not None
        self.given_survey, self.seen = survey, survey.share > 0
        self._trust = np.ones(len(self.mode))
        self.roughness: Roughness | None = None
        self._response: Response | None = None
        self.outliers: Outliers | None = None
        if not is_absent(priors["unevenness"]):
            self.roughness = Roughness(lattice.shape, priors["unevenness"])
        if not is_absent(priors["outlier_rate"]):
            cells = np.where(self.seen, field, np.nan)
            self.outliers = Outliers(cells, scale, priors["outlier_rate"])

    def _roughness_at(self, position: np.ndarray) -> Roughness | None:
        if self.roughness and self._response:
            return self.roughness.following(self._response, self.parameters.natural(position))
        return self.roughness

    @property
    def integrated(self) -> dict[str, GridLaw]:
        flaws = {"unevenness": self.roughness, "outlier_rate": self.outliers}
        laws = {name: flaw.posterior for name, flaw in flaws.items() if flaw}
        return {name: law for name, law in laws.items() if len(law.points) > 1}

    @property
    def cost(self) -> float:
        return 1 + self.lattice.size * (5e-4 + 1.5e-7 * min(self.lattice.shape) ** 2)

    def law(self, position: np.ndarray, rougher: np.ndarray | float = 1.0) -> Conditional:
        values = survey_parameters(self.parameters.values(position), self.measurement.priors)
        survey = self.given_survey
        if roughness := self._roughness_at(position):
            at_sites = np.exp(roughness.at_sites(roughness.nodes))
            survey = survey._replace(roughness=rougher * at_sites)
        if self.outliers:
            survey = survey._replace(variance=survey.variance + self.outliers.variance)
        return Conditional(self.cutset, survey, values, self.field)

    def _log_joint(self, law: Conditional, position: np.ndarray) -> float:
        with np.errstate(all="ignore"):
            try:
                value = law.operator_log_det + law.log_density_less_det()
            except np.linalg.LinAlgError:
                return IMPOSSIBLE
        value += self.parameters.log_priors(position).sum()
        value += sum(
            flaw.log_weight for flaw in (self._roughness_at(position), self.outliers) if flaw
        )
        return value if math.isfinite(value) else IMPOSSIBLE

    def log_joint(self, position: np.ndarray) -> float:
        with np.errstate(all="ignore"):
            return self._log_joint(self.law(position), position)

    def fitted(self, iterations: int = 40) -> Self:
        """The flaws and the parameters in turn, until the evidence stands still."""
        component, law, before = copy(self), self.law(self.mode), -math.inf
        component.roughness, component._response = self._roughness_at(self.mode), None
        parameters_settled = iterations == 1  # one is only a look at how the flaws respond
        for iteration in range(iterations + 1):
            component = component._weighed(law)
            value = component._log_joint(law, component.mode)
            settled, before = abs(value - before) < _SETTLED, value
            if iteration == iterations or (settled and parameters_settled):
                break
            component = component._with_better_flaws(law)
            law = component.law(component.mode)
            # Parameters take several factorisations, and soon follow the flaws only slowly.
            if settled or not parameters_settled or iteration % 4 == 3:
                component, law, progress = component._with_better_parameters(law)
                parameters_settled = progress < 3 * _SETTLED
        return component._with_mode(component.mode, component.curvature, value)

    def refined(self) -> Self:
        """The fit is at the joint mode of parameters and roughness, where the noise is too low.

        More noise leaves the roughness less certain, and so more room to be integrated over.
        """
        if not self.roughness or not len(self.mode) or self._response:
            return self
        law, positions = self.law(self.mode), self.mode + _SPACING * np.eye(len(self.mode))
        component, centre = copy(self), self.parameters.natural(self.mode)
        steps = (self.parameters.natural(positions) - centre).diagonal()
        steps = np.where(steps == 0, np.inf, steps)  # of a parameter that has no effect
        component._response = self.roughness.response(centre, steps, law, map(self.law, positions))
        for _ in range(_REFINEMENTS):
            component, law, progress = component._with_better_parameters(law)
            if progress < 3 * _SETTLED:
                break
        value = component._log_joint(law, component.mode)
        return component._with_mode(component.mode, component.curvature, value)

    def _weighed(self, law: Conditional) -> Self:
        weighed = copy(self)
        if self.roughness:
            weighed.roughness = self.roughness.weighed(law.forcing, law.leverage)
        if self.outliers:
            unshared = (1 - law.noise * law.fitted_variance).clip(1e-8)
            errors = (self.field - law.fitted) / unshared
            usual = (law.variance - self.outliers.variance).clip(self.given_survey.variance)
            variances = usual + law.fitted_variance.clip(0) / unshared
            weighed.outliers = self.outliers.weighed(errors, variances)
        return weighed

    def _with_better_flaws(self, law: Conditional) -> Self:
        better, forcing = copy(self), law.forcing
        if self.outliers:
            better.outliers = self.outliers.improved()
            # Or the roughness would grow over an outlier as it is labelled, and take its place.
            if not np.array_equal(better.outliers.variance, self.outliers.variance):
                forcing = better.law(self.mode).forcing
        if self.roughness:
            is_log_sigma = self.parameters.is_logarithm_of("sigma")
            better.roughness, change = self.roughness.improved(
                forcing, law.leverage, sigma_is_free=bool(is_log_sigma.any())
            )
            better.mode = self.mode + change * is_log_sigma
        return better

    def _with_better_parameters(self, law: Conditional) -> tuple[Self, Conditional, float]:
        """A Newton step on the average information (Gilmour and others, 1995), and its gain."""
        value, better = self._log_joint(law, self.mode), copy(self)
        if not len(self.mode):
            return better, law, 0.0
        gradient, changes = np.zeros(len(self.mode)), []
        for index, position in enumerate(self.mode + _SPACING * np.eye(len(self.mode))):
            moved = self.law(position)
            gradient[index] = (self._log_joint(moved, position) - value) / _SPACING
            changes.append(law.whitened_change(moved) / _SPACING)
        information = np.inner(changes, changes) / 2
        better._trust = self._probed_trust(value, gradient, information.diagonal())
        information *= np.outer(better._trust, better._trust)
        behind, here, ahead = (self.parameters.log_priors(self.mode + h) for h in (-0.1, 0, 0.1))
        # A variance that hardly matters has no information, but bends twice as much as it slopes.
        bends = 2 * np.abs(gradient - (ahead - behind) / 0.2).clip(0, 1)
        bends += ((2 * here - ahead - behind) / 0.1**2).clip(0.02)
        better.curvature = information + np.diag(bends)
        step = np.linalg.solve(better.curvature, gradient)
        return better._after_step(law, value, step, float(gradient @ step))

    def _after_step(
        self, law: Conditional, value: float, step: np.ndarray, slope: float
    ) -> tuple[Self, Conditional, float]:
        """The step shrinks until it gains, or grows while its gain keeps up with the `slope`."""
        best, length = (self, law, 0.0), 1.0
        for _ in range(_TRIES):
            moved = copy(self)
            moved.mode = self.mode + (length * step).clip(-_LONGEST_STEP, _LONGEST_STEP)
            moved_law = self.law(moved.mode)
            if (progress := self._log_joint(moved_law, moved.mode) - value) > best[2]:
                best = moved, moved_law, progress
                if length < 1 or progress < 0.75 * length * slope:
                    break
            elif length > 1:
                break
            length *= 3 if progress > 0 else 0.3
        return best

    def _probed_trust(self, value: float, gradient: np.ndarray, bends: np.ndarray) -> np.ndarray:
        """Where the model fits badly, the average information overstates the curvature.

        So each coordinate that is far from its mode is probed. Returns the root of their ratio.
        """
        trust, bends = self._trust.copy(), bends.clip(1.0)
        for index in np.flatnonzero(gradient**2 > 4 * bends * trust**2):
            step = np.sign(gradient[index]) * min(1 / (trust[index] * np.sqrt(bends[index])), 0.3)
            rise = self.log_joint(self.mode + step * np.eye(len(trust))[index]) - value
            bend = 2 * (gradient[index] * step - rise) / step**2
            trust[index] = np.sqrt(np.clip(bend / bends[index], 1e-4, 1))
        return trust

    def cut_system(self) -> CutSystem:
        law = self.law(self.mode)
        return banded_system(
            self.lattice,
            law.operator,
            law.sigma[None],
            np.concatenate([law.mean[0][None], law.plane_modes[0]]),
            lambda fields: law.factor.solve(fields[:, 0]),
        )

    def forcing(self) -> np.ndarray:
        law = self.law(self.mode)
        return law.forcing * law.sigma

    def weighted(self, position: np.ndarray) -> np.ndarray:
        return self.law(position).weighted

    def diagonal(self, position: np.ndarray, *, rough: bool = False) -> np.ndarray:
        return self.precision_terms(position)[1]

    def precision_terms(self, position: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        law = self.law(position)
        return law.weighted, law.noise * (1 - law.noise * law.fitted_variance)

    def diagonal_cost(self) -> float:
        return 0.0  # `rough` saves nothing

    def smoothed(
        self, position: np.ndarray, seed: int, count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        law = wider = self.law(position)
        if self.roughness:  # where data are few it is in doubt, and its mode would be too sure
            wider = self.law(position, self.roughness.doubt(law.leverage))
        rng = np.random.default_rng(seed)
        white = rng.normal(size=(2, count, *self.lattice.shape))
        errors = wider.errors(white[0], white[1], rng.normal(size=(count, len(law.trend))))
        return law.fitted, law.fitted + errors
