"""What the samplers need from one component of a field, whichever solver serves it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from copy import copy
from typing import Self

import numpy as np

from grenander.inference.cutset.parameters import GridLaw, Parameters
from grenander.inference.cutset.ratios import CutSystem, LikelihoodRatios
from grenander.inference.parallel import map_in_threads
from grenander.models.curves import union
from grenander.models.cutset import Cutset, Lattice, Measurement
from grenander.models.cutset.cuts import cutset_of

_FIRST_SMEAR = 1.0
_INTEGRATED = ("unevenness", "outlier_rate")  # with the roughness and the outliers themselves


class Component(ABC):
    """A `Measurement`, the `edges` that are said to be cut, and a fit of everything else.

    The fit is the `mode` of the parameters, as a position, the `curvature` there, and Laplace's
    `log_evidence` given the edges. Methods return changed copies.
    """

    def __init__(self, lattice: Lattice, measurement: Measurement) -> None:
        self.lattice, self.measurement, self.field = lattice, measurement, measurement.field
        self.seen = np.ones(lattice.shape, bool)
        priors, scale = measurement.priors, measurement.scale
        self.parameters = Parameters({n: priors[n] for n in priors if n not in _INTEGRATED})
        self.edges = union([])
        self.cutset: Cutset = cutset_of(lattice, self.edges)
        self._guess = {"a": 4 / lattice.size, "blur": 0.35, "smear": _FIRST_SMEAR, "leak": 0.01}
        self.mode = self.parameters.position(self._guess | {"sigma": scale / 2, "noise": scale / 3})
        self.curvature, self.log_evidence = np.eye(len(self.mode)), -math.inf

    def cut_by(self, edges: np.ndarray, capacity: int = 0) -> Self:
        """With the fit as it was. Cutsets of one `capacity` share their compiled code."""
        cut = copy(self)
        cut.edges, cut.cutset = edges, cutset_of(self.lattice, edges, capacity)
        return cut

    def with_smear(self, smear: float) -> Self:
        """Or as near to it as the prior allows."""
        values, changed = self.parameters.values(self.mode), copy(self)
        changed.mode = np.where(
            np.array(self.parameters.names, str) == "smear",
            self.parameters.position(values | {"smear": smear}),
            self.mode,
        )
        return changed

    def expecting_smear(self) -> Self:
        """For a new curve. A fit without it has no use for smear, and would not find it again."""
        return self.with_smear(max(self.parameters.values(self.mode)["smear"], _FIRST_SMEAR))

    def _with_mode(self, mode: np.ndarray, curvature: np.ndarray, log_joint: float) -> Self:
        fitted = copy(self)
        fitted.mode, fitted.curvature = mode, curvature
        fitted.log_evidence = log_joint - np.linalg.slogdet(curvature / (2 * np.pi))[1] / 2
        return fitted

    @property
    def integrated(self) -> dict[str, GridLaw]:
        """The posteriors of the parameters that have no coordinate in a position."""
        return {}

    @property
    @abstractmethod
    def cost(self) -> float:
        """Rough milliseconds for one `log_joint`. It steers the work, not the answer."""

    @abstractmethod
    def fitted(self, iterations: int = 40) -> Self:
        """Under its own edges, carrying on from the fit so far."""

    def refined(self) -> Self:
        """After `fitted`, and before sampling: with what a search can do without."""
        return self

    @abstractmethod
    def log_joint(self, position: np.ndarray) -> float:
        """Of the field and the position, under the NumPyro model."""

    @abstractmethod
    def cut_system(self) -> CutSystem:
        """For other cutsets, at the mode."""

    @abstractmethod
    def forcing(self) -> np.ndarray:
        """Up to a factor, the mean of e at the mode. A tear that is not cut is a dipole in it."""

    @abstractmethod
    def weighted(self, position: np.ndarray) -> np.ndarray:
        """The precision matrix times the field."""

    @abstractmethod
    def diagonal(self, position: np.ndarray, *, rough: bool = False) -> np.ndarray:
        """The precision matrix's diagonal; zero without data. `rough` may ignore the curves."""

    def precision_terms(self, position: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`weighted` and `diagonal` together."""
        return self.weighted(position), self.diagonal(position)

    @abstractmethod
    def diagonal_cost(self) -> float:
        """In arithmetic operations."""

    @abstractmethod
    def smoothed(
        self, position: np.ndarray, seed: int, count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """The posterior mean of the field without its noise, and `count` draws of it."""


def fit_all(
    components: Sequence[Component], edges: np.ndarray, iterations: int = 40
) -> list[Component]:
    return map_in_threads(lambda component: component.cut_by(edges).fitted(iterations), components)


def refine_all(components: Sequence[Component]) -> list[Component]:
    return map_in_threads(lambda component: component.refined(), components)


def total_evidence(components: Sequence[Component]) -> float:
    return sum(component.log_evidence for component in components)


def likelihood_ratios(components: Sequence[Component]) -> LikelihoodRatios:
    """Against the edges that they were all fitted under."""
    systems = map_in_threads(lambda component: component.cut_system(), components)
    return LikelihoodRatios(components[0].lattice, components[0].edges, systems)
