"""Registration: the most probable deformation of an image, and the Gaussian around it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import cho_solve, solve_triangular

from grenander.models.template import Splines
from grenander.models.template.curvature import gauss_newton
from grenander.models.template.model import Whitened, potential

# Gauss–Newton zigzags along curved valleys when residuals are large; these straighten its path.
_MOMENTUM, _RELAXATION = 0.35, 0.85


def _factor_and_solve(matrix: Array, vector: Array) -> tuple[Array, Array]:
    root = jax.lax.linalg.cholesky(matrix, symmetrize_input=False)
    return root, cho_solve((root, True), vector)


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


class _Search(NamedTuple):
    best: Registration
    move: Array
    noise_variance: Array


def register(
    splines: Splines, component: Whitened, image: Array, start: Array, noise_variances: Array
) -> Registration:
    """Gauss–Newton steps from `start`, one for each of `noise_variances`.

    Falling variances anneal the search past local minima. While the variance stays the same, a
    step that raises the energy is shortened and tried again.
    """

    def try_move(search: _Search, noise_variance: Array) -> tuple[_Search, None]:
        heated, position = (
            component._replace(noise_variance=noise_variance),
            search.best.mode + search.move,
        )
        energy, gradient = jax.value_and_grad(potential, argnums=3)(
            splines, heated, image, position
        )
        root, uphill = _factor_and_solve(gauss_newton(splines, heated, position), gradient)
        move = _MOMENTUM * search.move - _RELAXATION * uphill
        better = (noise_variance != search.noise_variance) | (energy < search.best.energy)
        taken = _Search(Registration(position, energy, root), move, noise_variance)
        refused = search._replace(move=0.35 * search.move)
        return jax.tree.map(lambda new, old: jnp.where(better, new, old), taken, refused), None

    unset = Registration(start, jnp.array(jnp.inf), jnp.eye(len(start)))
    search = _Search(unset, jnp.zeros_like(start), jnp.zeros(()))
    return jax.lax.scan(try_move, search, noise_variances)[0].best


def annealing(noise_variance: Array, steps: int) -> Array:
    """Variances for `register` from no initial guess, on standardised images."""
    hottest = jnp.maximum(3.0, 4 * noise_variance)
    fractions = jnp.maximum(jnp.linspace(1, -0.45, steps), 0)
    return noise_variance * (hottest / noise_variance) ** fractions
