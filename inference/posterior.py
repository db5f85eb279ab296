"""A NumPyro model with a few positive parameters, as a function of their logarithms."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import Array
from numpyro.infer.util import potential_energy

from grenander.models.tracing import MODEL_LOCK

IMPOSSIBLE = -1e300  # a log density that sums and differences can bear


@partial(
    jax.tree_util.register_dataclass, data_fields=["arguments"], meta_fields=["model", "names"]
)
@dataclass(frozen=True)
class Posterior:
    """A model, the positive sites that it leaves open, and its arguments."""

    model: Callable[..., Any]
    names: tuple[str, ...]
    arguments: tuple

    def potential(self, position: Array) -> Array:
        """−log of the joint density, with every normalising constant."""
        sites = dict(zip(self.names, position, strict=True))
        with MODEL_LOCK:
            return potential_energy(self.model, self.arguments, {}, sites)

    def log_joint(self, position: np.ndarray) -> float:
        value = -float(_potential(self, position))
        return value if math.isfinite(value) else IMPOSSIBLE


_potential = jax.jit(Posterior.potential)
