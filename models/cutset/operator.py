"""The operator L(c) = L₀ − ¼ D Dᵀ of equation (9), through its k×k capacitance matrix."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import lu_factor, lu_solve
from jax.typing import ArrayLike

from grenander.models.cutset.cuts import Cutset


@jax.custom_jvp
def log_det_and_form(matrix: Array, vector: Array) -> tuple[Array, Array]:
    """log |det M| and vᵀ M⁻¹ v for a symmetric M that may be indefinite."""
    factors = lu_factor(matrix)
    return jnp.log(jnp.abs(jnp.diag(factors[0]))).sum(), vector @ lu_solve(factors, vector)


@log_det_and_form.defjvp
def _log_det_and_form_jvp(primals: tuple, tangents: tuple) -> tuple:
    # One inverse, where differentiating through the factorisation costs several.
    (matrix, vector), (matrix_dot, vector_dot) = primals, tangents
    factors = lu_factor(matrix)
    inverse = lu_solve(factors, jnp.eye(len(vector)))
    solved = lu_solve(factors, vector)
    values = jnp.log(jnp.abs(jnp.diag(factors[0]))).sum(), vector @ solved
    form_dot = solved @ (2 * vector_dot - matrix_dot @ solved)
    return values, (jnp.sum(inverse * matrix_dot), form_dot)


def _capacitance(cutset: Cutset, a: ArrayLike) -> Array:
    """I − ¼ Dᵀ L₀⁻¹ D."""
    lattice = cutset.lattice
    # D cancels the constant mode; dropping it first avoids a rounding error of order 1/a.
    spectrum = jnp.where(lattice.constant_mode(), 0, 1 / lattice.eigenvalues(a))
    (green,) = lattice.entries(lattice.kernel_tables(spectrum[None]), cutset.ends, cutset.ends)
    return jnp.eye(cutset.capacity) - cutset.gram(green) / 4


def operator_log_det(cutset: Cutset, a: ArrayLike) -> Array:
    """log det L(c), exactly, by the matrix determinant lemma."""
    cut_part, _ = log_det_and_form(_capacitance(cutset, a), jnp.zeros(cutset.capacity))
    return jnp.log(cutset.lattice.eigenvalues(a)).sum() + cut_part


def solve(cutset: Cutset, a: ArrayLike, forcing: Array) -> Array:
    """The field f with L(c) f = e, by Woodbury's identity."""
    lattice = cutset.lattice

    def solve_uncut(values: Array) -> Array:
        return lattice.from_spectrum(lattice.to_spectrum(values) / lattice.eigenvalues(a))

    jumps = cutset.across(cutset.at_ends(solve_uncut(forcing)))
    strengths = jnp.linalg.solve(_capacitance(cutset, a), jumps / 4)
    return solve_uncut(forcing + cutset.spread(jnp.concatenate([strengths, -strengths])))
