"""A component with gaps, uneven errors or outliers, which takes the banded solver."""

import math
from copy import copy
from typing import Self

import jax
import numpy as np

from grenander.inference.cutset.banded_scorer import BandedScorer, FieldPosterior
from grenander.inference.cutset.component import Component
from grenander.inference.posterior import IMPOSSIBLE, Posterior
from grenander.models import banded, stencil
from grenander.models.curves import union
from grenander.models.cutset import Lattice, operator, survey
from grenander.models.cutset.model import sample_parameters
from grenander.models.cutset.survey import Conditional, Survey, SurveyParameters

_CAPACITANCE_EDGES = 256  # beyond this, factorising L(c) itself is cheaper

_operator_log_det = jax.jit(operator.operator_log_det)


class SurveyComponent(Component):
    """`scale` is the field's `roughness`, by a measure that ignores gaps and outliers."""

    def __init__(
        self,
        lattice: Lattice,
        plan: Survey,
        field: np.ndarray,
        scale: float,
        priors: SurveyParameters,
    ) -> None:
        super().__init__(lattice, priors, field, scale)
        self.plan, self.seen, self.wild_variance = plan, plan.share > 0, self.wild
        self._prior = Posterior(sample_parameters, self.names, (jax.device_put(priors),))

    def with_outliers(self, errors: np.ndarray) -> Self:
        """Outliers where `errors` are not zero. Their variance is far wider than those."""
        changed = copy(self)
        changed.wild, changed.wild_variance = errors, 100 * errors**2
        return changed

    @property
    def is_irregular(self) -> bool:
        return bool(self.wild.any() or np.max(self.plan.roughness) > 3)

    def starts(self) -> list[np.ndarray]:
        """Only one, between the usual two: each density takes a factorisation."""
        return [np.mean(super().starts(), axis=0)]

    def _law(self, position: np.ndarray) -> Conditional:
        plan = self.plan._replace(variance=self.plan.variance + self.wild_variance)
        return Conditional(self.cutset, plan, self.parameters(position), self.field)

    def log_joint(self, position: np.ndarray) -> float:
        values = self.parameters(position)
        with np.errstate(all="ignore"):
            if self.cutset.capacity <= _CAPACITANCE_EDGES and values.leak is None:
                value = float(_operator_log_det(self.cutset, values.a))
            else:
                value = survey.operator_log_det(self.cutset, values.a, values.leak)
            try:
                value += self._law(position).log_density_less_det() + self._prior.log_joint(
                    position
                )
            except np.linalg.LinAlgError:
                return IMPOSSIBLE
        return value if math.isfinite(value) else IMPOSSIBLE

    def scorer(self, position: np.ndarray) -> BandedScorer:
        law = self.cut_by(union([]))._law(position)
        posterior = FieldPosterior(
            union([]),
            law.operator,
            law.sigma[None],
            law.mean[0][None],
            law.plane_modes[0][:, None],
            lambda fields: law.factor.solve(fields[:, 0])[:, None],
        )
        return BandedScorer(self.lattice, self.parameters(position).a, posterior)

    def forcing(self, position: np.ndarray) -> np.ndarray:
        law = self._law(position)
        return stencil.apply(law.operator, law.mean[0][None])[0] / law.sigma

    def _fitted(self, law: Conditional) -> np.ndarray:
        return law.clean(law.mean[0][None], law.mean[1])[0]

    def weighted(self, position: np.ndarray) -> np.ndarray:
        law = self._law(position)
        return law.noise * (self.field - self._fitted(law))

    def diagonal(self, position: np.ndarray, *, rough: bool = False) -> np.ndarray:
        law = self._law(position)
        assert isinstance(law.factor, banded.LapackFactor)
        covariance, variance = law.factor.inverse(), (law.clean(*law.plane_modes) ** 2).sum(axis=0)
        for first, values in law.blur.items():
            for second, others in law.blur.items():
                if (step := (second[0] - first[0], second[1] - first[1])) >= (0, 0):
                    pair = values * others * stencil.shifted(covariance[step], first)
                    variance += pair * (1 + any(step))
        return law.noise * (1 - law.noise * variance)

    def diagonal_cost(self) -> float:
        return 0.0  # `rough` saves nothing

    def smoothed(
        self, position: np.ndarray, seed: int, count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        law, rng = self._law(position), np.random.default_rng(seed)
        white = rng.normal(size=(2, count, *self.lattice.shape))
        errors = law.errors(white[0], white[1], rng.normal(size=(count, len(law.trend))))
        return self._fitted(law), self._fitted(law) + errors
