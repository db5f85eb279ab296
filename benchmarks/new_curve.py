"""What a new curve costs, against a sparse factorisation; and what the paper's determinants miss.

CHOLMOD joins SciPy where scikit-sparse is installed.
"""

import timeit
from collections.abc import Callable
from contextlib import suppress

import jax
import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from grenander.models.curves import cut_edges, cut_numbers
from grenander.models.cutset import (
    FieldParameters,
    Lattice,
    density,
    log_det,
    log_likelihood,
    operator,
    simulate,
)
from grenander.models.cutset.cuts import cutset_of
from grenander.models.cutset.perturbation import DETERMINANTS

A, NOISE = 1e-3, 3.0
CURVES = [np.array([(60.3, 100.5), (120.2, 120.4), (150.3, 138.6)])]  # 128 edges


def milliseconds(function: Callable[[], object]) -> float:
    function()
    timer = timeit.Timer(function)
    count = timer.autorange()[0]
    return 1e3 * min(timer.repeat(3, count)) / count


def sparse_operator(side: int) -> sparse.csc_array:
    line = sparse.diags_array([-1.0, 2, -1], offsets=[-1, 0, 1], shape=(side, side))
    sites = cut_edges((side, side), CURVES) @ [side, 1]
    identity = sparse.eye_array(side**2, format="csr")
    dipoles = identity[sites[:, 0]] - identity[sites[:, 1]]
    return ((sparse.kronsum(line, line) - dipoles.T @ dipoles) / 4 + A * identity).tocsc()


def peers(field: np.ndarray) -> dict[str, tuple[Callable[[], float], Callable[[], float]]]:
    """Each one's log det L(c) and noisy log likelihood, with the matrices assembled beforehand."""
    matrix, values = sparse_operator(len(field)), field.ravel()
    identity, forcing = sparse.eye_array(field.size), matrix @ values
    constant = field.size * np.log(2 * np.pi) / 2
    # The covariance L⁻² + τ² I is L⁻¹ (I + i τ L) (I − i τ L) L⁻¹.
    shifted = (identity + 1j * NOISE * matrix).tocsc()

    def factored(one: sparse.csc_array) -> tuple:
        factors = splu(one, "MMD_AT_PLUS_A", 0, options={"SymmetricMode": True})
        return factors, np.log(np.abs(factors.U.diagonal())).sum()

    def noisy() -> float:
        factors, half = factored(shifted)
        form = np.sum(np.abs(factors.solve(forcing + 0j)) ** 2)
        return factored(matrix)[1] - half - form / 2 - constant

    found = {"SciPy": (lambda: factored(matrix)[1], noisy)}
    with suppress(ImportError):
        from sksparse.cholmod import cho_factor

        squared = (identity + NOISE**2 * matrix @ matrix).tocsc()

        def cholmod_noisy() -> float:
            factor = cho_factor(squared)
            misfit = factor.logdet() + forcing @ factor.solve(forcing)
            return cho_factor(matrix).logdet() - misfit / 2 - constant

        found["CHOLMOD"] = (lambda: cho_factor(matrix).logdet(), cholmod_noisy)
    return found


def costs(side: int) -> None:
    shape = (side, side)
    field = simulate(shape, CURVES, A, noise=NOISE, seed=0)
    lattice, edges = Lattice(shape, "zero"), cut_numbers(shape, CURVES)
    uncut = density.uncut_field(lattice, FieldParameters(1.0, A, NOISE), field)
    green = operator.green_table(lattice, A)
    cut_log_det, cut_log_density = jax.jit(operator.cut_log_det), jax.jit(density.cut_log_density)

    def noisy() -> float:
        cutset = cutset_of(lattice, edges)
        return float(cut_log_det(cutset, green) + cut_log_density(cutset, uncut))

    ours = (
        milliseconds(lambda: float(cut_log_det(cutset_of(lattice, edges), green))),
        milliseconds(noisy),
    )
    print(f"{side}², {len(edges)} edges: log det {ours[0]:.2f} ms, noisy {ours[1]:.2f} ms")
    exact = log_det(shape, CURVES, A), log_likelihood(field, CURVES, A, noise=NOISE)
    for name, functions in peers(field).items() if side == 256 else ():
        np.testing.assert_allclose([one() for one in functions], exact, rtol=1e-9)
        times = np.array(list(map(milliseconds, functions)))
        print(f"  {name}: {times.round()} ms, {(times / ours).round()} times ours")


def determinants() -> None:
    arcs = {
        "one edge": [(31.6, 31.5), (32.4, 31.5)],
        "32 along x": [(15.5, 31.5), (47.5, 31.5)],
        "diagonal": [(15.5, 15.7), (47.5, 47.7)],
    }
    for name, arc in arcs.items():
        count, uncut = len(cut_edges((64, 64), [arc])), log_det((64, 64), [], A)
        each = {one: log_det((64, 64), [arc], A, determinant=one) - uncut for one in DETERMINANTS}
        print(f"{name}, an edge:", *(f"{one} {value / count:.3f}" for one, value in each.items()))


if __name__ == "__main__":
    determinants()
    with jax.enable_x64(True):
        for size in (256, 1024):
            costs(size)
