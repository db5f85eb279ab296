"""What the samplers need from one component of a field, however it was observed."""

from abc import ABC, abstractmethod
from copy import copy
from typing import Any, Protocol, Self, SupportsFloat

import numpy as np
from numpyro.distributions import Distribution

from grenander.models.curves import union
from grenander.models.cutset import Cutset, Lattice
from grenander.models.cutset.cuts import cutset_of


class Scorer(Protocol):
    """A component at fixed parameters. Cutsets come as sorted `edge_numbers`."""

    def gain(self, edges: np.ndarray) -> SupportsFloat:
        """The log likelihood, less that of no cut."""

    def systems(self, edges: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The `capacitance` matrix, and the core and vector of `cut_system`, without padding."""


class Component(ABC):
    """Data, priors on positive parameters, and the edges that are said to be cut.

    A position is the vector of the logarithms of the parameters in `names`.
    """

    def __init__(self, lattice: Lattice, priors: Any, field: Any, scale: float) -> None:
        self.field, self.seen = field, np.ones(lattice.shape, bool)
        self.wild = np.zeros(lattice.shape)  # each outlier's error
        self.lattice, self.priors, self.scale = lattice, priors, scale
        self.cutset: Cutset = cutset_of(lattice, union([]))
        self.names = tuple(
            name for name, prior in priors._asdict().items() if isinstance(prior, Distribution)
        )

    @property
    def is_irregular(self) -> bool:
        """Whether the data have flaws that the model only allows for, which arcs could feed on."""
        return False

    def cut_by(self, edges: np.ndarray, capacity: int = 0) -> Self:
        cut = copy(self)
        cut.cutset = cutset_of(self.lattice, edges, capacity)
        return cut

    def parameters(self, position: np.ndarray) -> Any:
        """The priors' tuple, with values in place of distributions."""
        return self.priors._replace(**dict(zip(self.names, np.exp(position), strict=True)))

    def starts(self) -> list[np.ndarray]:
        """The field's roughness put down to the forcing, or to the noise."""
        shared = {"a": 4 / self.lattice.size, "smear": 0.3, "leak": 0.01}
        guesses = [
            shared | {"sigma": self.scale, "noise": self.scale / 5, "blur": 0.4},
            shared | {"sigma": self.scale / 5, "noise": self.scale / 1.5, "blur": 1.0},
        ]
        return [np.log([guess[name] for name in self.names]) for guess in guesses]

    @abstractmethod
    def log_joint(self, position: np.ndarray) -> float:
        """Of the field and the position, under the NumPyro model."""

    @abstractmethod
    def scorer(self, position: np.ndarray) -> Scorer: ...

    @abstractmethod
    def forcing(self, position: np.ndarray) -> np.ndarray:
        """Up to a factor, the e behind what the cutset leaves unexplained: a tear is a dipole."""

    @abstractmethod
    def weighted(self, position: np.ndarray) -> np.ndarray:
        """The precision matrix times the field."""

    @abstractmethod
    def diagonal(self, position: np.ndarray, *, rough: bool = False) -> np.ndarray:
        """The precision matrix's diagonal; zero without data. `rough` may ignore the curves."""

    @abstractmethod
    def diagonal_cost(self) -> float:
        """In arithmetic operations."""

    @abstractmethod
    def smoothed(
        self, position: np.ndarray, seed: int, count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """The posterior mean of the field without its noise, and `count` draws of it."""
