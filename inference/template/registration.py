"""Registration: the most probable deformation of an image, and the Gaussian around it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import solve_triangular

from grenander.inference.gauss_newton import Point, dense_point, descend
from grenander.models.template import Splines
from grenander.models.template.curvature import gauss_newton
from grenander.models.template.model import Whitened, potential

# Gauss–Newton zigzags along curved valleys when residuals are large; these straighten its path.
_MOMENTUM, _RELAXATION = 0.35, 0.85


class Registration(NamedTuple):
    mode: Array
    energy: Array
    root: Array  # lower Cholesky factor of the Gauss–Newton curvature

    def log_evidence(self) -> Array:
        """Laplace's approximation to log p(image | component)."""
        volume = len(self.mode) / 2 * jnp.log(2 * jnp.pi) - jnp.log(jnp.diag(self.root)).sum()
        return volume - self.energy

    def scale(self) -> Array:
        """Upper triangular S, such that the Gaussian's covariance is S Sᵀ."""
        return solve_triangular(self.root.T, jnp.eye(len(self.mode)))


def register(
    splines: Splines, component: Whitened, image: Array, start: Array, noise_variances: Array
) -> Registration:
    """Gauss–Newton steps from `start`, one for each of `noise_variances`."""

    def look(position: Array, noise_variance: Array, _: Point) -> Point:
        heated = component._replace(noise_variance=noise_variance)
        energy, gradient = jax.value_and_grad(potential, argnums=3)(
            splines, heated, image, position
        )
        return dense_point(position, energy, gradient, gauss_newton(splines, heated, position))

    found = descend(
        look,
        start,
        jnp.eye(len(start)),
        noise_variances,
        momentum=_MOMENTUM,
        relaxation=_RELAXATION,
    )
    return Registration(found.position, found.energy, found.curvature)


def annealing(noise_variance: Array, steps: int) -> Array:
    """Variances for `register` from no initial guess, on standardised images."""
    hottest = jnp.maximum(3.0, 4 * noise_variance)
    fractions = jnp.maximum(jnp.linspace(1, -0.45, steps), 0)
    return noise_variance * (hottest / noise_variance) ** fractions
