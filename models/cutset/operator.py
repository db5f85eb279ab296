"""The operator L(c) = L₀ − ¼ D Dᵀ of equation (9), through its k×k capacitance matrix."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import lu_factor, lu_solve
from jax.typing import ArrayLike

from grenander.models.cutset.cuts import Cutset
from grenander.models.cutset.lattice import Lattice

_RELAXED_BY = 40  # factors of e in the error, which leaves only rounding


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


def green_spectrum(lattice: Lattice, a: ArrayLike) -> Array:
    """Of L₀⁻¹. D cancels the constant mode; dropping it avoids a rounding error of order 1/a."""
    return jnp.where(lattice.constant_mode(), 0, 1 / lattice.eigenvalues(a))


def green_table(lattice: Lattice, a: ArrayLike) -> Array:
    """The `edge_tables` of L₀⁻¹, which serve every curve."""
    return lattice.edge_tables(green_spectrum(lattice, a)[None])


def capacitance(cutset: Cutset, green: Array) -> Array:
    """I − ¼ Dᵀ L₀⁻¹ D, from the `green_table`."""
    return jnp.eye(cutset.capacity) - cutset.gram(green)[0] / 4


def cut_log_det(cutset: Cutset, green: Array) -> Array:
    """log det L(c) − log det L₀, by the matrix determinant lemma."""
    return log_det_and_form(capacitance(cutset, green), jnp.zeros(cutset.capacity))[0]


def operator_log_det(cutset: Cutset, a: ArrayLike) -> Array:
    """log det L(c), exactly."""
    lattice = cutset.lattice
    return jnp.log(lattice.eigenvalues(a)).sum() + cut_log_det(cutset, green_table(lattice, a))


def cut_operator(cutset: Cutset, field: Array) -> Array:
    """N(c) f = ¼ D Dᵀ f, equation (10)."""
    return cutset.dipoles(cutset.across(cutset.at_ends(field)) / 4)


def apply(cutset: Cutset, a: ArrayLike, field: Array) -> Array:
    """L(c) f, equation (9)."""
    return cutset.lattice.laplacian(field) + a * field - cut_operator(cutset, field)


def solve(cutset: Cutset, a: ArrayLike, forcing: Array) -> Array:
    """The field f with L(c) f = e, by Woodbury's identity."""
    lattice = cutset.lattice

    def solve_uncut(values: Array) -> Array:
        return lattice.from_spectrum(lattice.to_spectrum(values) / lattice.eigenvalues(a))

    jumps = cutset.across(cutset.at_ends(solve_uncut(forcing)))
    sizes = jnp.linalg.solve(capacitance(cutset, green_table(lattice, a)), jumps / 4)
    return solve_uncut(forcing + cutset.dipoles(sizes))


def relax(cutset: Cutset, a: ArrayLike, forcing: Array) -> Array:
    """The same field by the paper's method: sweeps of over-relaxation, in chessboard order."""
    lattice = cutset.lattice
    black = jnp.indices(lattice.shape).sum(axis=0) % 2 == 0

    # Neighbours differ in colour.
    diagonal = jnp.where(black, apply(cutset, a, 1.0 * black), apply(cutset, a, 1.0 * ~black))
    # Young's factor, for a Jacobi sweep that contracts by 1 / (1 + a).
    factor = 2 / (1 + jnp.sqrt(1 - 1 / jnp.square(1 + a)))

    def sweep(_: int, field: Array) -> Array:
        for colour in (black, ~black):
            field += colour * factor * (forcing - apply(cutset, a, field)) / diagonal
        return field

    sweeps = jnp.ceil(_RELAXED_BY / (2 - factor)).astype(int)
    return jax.lax.fori_loop(0, sweeps, sweep, jnp.zeros_like(forcing))
