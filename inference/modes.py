"""Local maxima of a NumPyro model with a few positive parameters."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from numpyro.infer.util import potential_energy
from scipy import optimize

from grenander.models.tracing import MODEL_LOCK


@partial(
    jax.tree_util.register_dataclass, data_fields=["arguments"], meta_fields=["model", "names"]
)
@dataclass(frozen=True)
class Posterior:
    """A model and its arguments, as a function of the logarithms of its positive sites `names`."""

    model: Callable[..., Any]
    names: tuple[str, ...]
    arguments: tuple

    def potential(self, position: Array) -> Array:
        """−log of the joint density, with every normalising constant."""
        sites = dict(zip(self.names, position, strict=True))
        with MODEL_LOCK:
            return potential_energy(self.model, self.arguments, {}, sites)


class Mode(NamedTuple):
    position: np.ndarray
    log_joint: float


potential = jax.jit(Posterior.potential)
_potential_and_gradient = jax.jit(jax.value_and_grad(Posterior.potential, argnums=1))

_SEARCH_RADIUS = 10.0  # keeps line searches away from overflow


def find_modes(posterior: Posterior, starts: Sequence[np.ndarray]) -> list[Mode]:
    """The distinct maxima reached from `starts`, the highest first."""

    def objective(position: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = _potential_and_gradient(posterior, position)
        return float(value), np.asarray(gradient)

    modes: list[Mode] = []
    for start in starts:
        bounds = optimize.Bounds(start - _SEARCH_RADIUS, start + _SEARCH_RADIUS)
        found = optimize.minimize(objective, start, jac=True, method="L-BFGS-B", bounds=bounds)
        if all(np.abs(found.x - mode.position).max() > 0.2 for mode in modes):
            modes.append(Mode(found.x, -found.fun))
    return sorted(modes, key=lambda mode: -mode.log_joint)


def laplace_scale(posterior: Posterior, position: np.ndarray) -> np.ndarray:
    """The Cholesky factor of the covariance that the curvature at a mode implies."""
    spacing = 1e-5  # differences of the gradient need nothing more compiled
    probes = position + spacing * np.vstack([np.zeros(len(position)), np.eye(len(position))])
    gradients = np.array([_potential_and_gradient(posterior, probe)[1] for probe in probes])
    hessian = (gradients[1:] - gradients[0]) / spacing
    curvatures, directions = np.linalg.eigh((hessian + hessian.T) / 2)
    return np.linalg.cholesky(directions / np.maximum(curvatures, 0.1) @ directions.T)
