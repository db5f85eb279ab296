"""The paper's approximations of log det L(c), from section 3. They are here to be studied.

Removing an edge is no small perturbation: each of them misses about 40% of what a cut costs.
"""

from collections.abc import Callable, Iterator
from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from grenander.models.cutset.cuts import Cutset
from grenander.models.cutset.lattice import Lattice
from grenander.models.cutset.operator import capacitance, green_table, operator_log_det


@cache
def _equal_eigenvalues(lattice: Lattice) -> list[np.ndarray]:
    """For each multiplicity, the (group, member) indices of modes that share an eigenvalue."""
    with jax.ensure_compile_time_eval(), jax.enable_x64(True):
        eigenvalues = np.asarray(lattice.eigenvalues(0.0)).ravel()
    order = np.argsort(eigenvalues, kind="stable")
    starts = np.flatnonzero(np.diff(eigenvalues[order], prepend=-1) > 1e-13)
    sizes = np.diff(starts, append=len(order))
    return [order[starts[sizes == size, None] + np.arange(size)] for size in np.unique(sizes)]


def _shifts(cutset: Cutset) -> Iterator[tuple[np.ndarray, Array]]:
    """Groups of modes, and the eigenvalues of their matrix K of (20)."""
    lattice = cutset.lattice
    jumps = cutset.across(lattice.modes_at(cutset.ends)).reshape(lattice.size, cutset.capacity)
    for groups in _equal_eigenvalues(lattice):
        matrices = -jnp.einsum("gie,gje->gij", jumps[groups], jumps[groups]) / 4
        yield groups, jnp.linalg.eigvalsh(matrices)


def perturbed_spectrum(cutset: Cutset, a: ArrayLike) -> Array:
    """The eigenvalues of L(c) to first order, (16) to (20), laid out as `Lattice.eigenvalues`.

    The paper splits the double eigenvalues λ_st = λ_ts. Some have more modes, and split likewise.
    """
    spectrum = cutset.lattice.eigenvalues(a).ravel()
    for groups, shifts in _shifts(cutset):
        spectrum = spectrum.at[groups].add(shifts)
    return spectrum.reshape(cutset.lattice.shape)


def spectrum_log_det(cutset: Cutset, a: ArrayLike) -> Array:
    """The product (30) of the perturbed eigenvalues."""
    return jnp.log(perturbed_spectrum(cutset, a)).sum()


def first_order_log_det(cutset: Cutset, a: ArrayLike) -> Array:
    """The sum of (B ψ, ψ) / (λ + a) over all modes, which is −¼ trace Dᵀ L₀⁻¹ D."""
    lattice = cutset.lattice
    shifts = jnp.diag(capacitance(cutset, green_table(lattice, a))) - 1
    return jnp.log(lattice.eigenvalues(a)).sum() + shifts.sum()


def log_det_an_edge(a: ArrayLike) -> Array:
    """Minus half the double integral of (41), which is −(1 − a G) / 2.

    G, the infinite lattice's Green function at the origin, is an elliptic integral, and so the
    reciprocal of an arithmetic–geometric mean.
    """
    large, small = jnp.add(1.0, a), jnp.sqrt(jnp.multiply(a, jnp.add(2.0, a)))
    for _ in range(12):
        large, small = (large + small) / 2, jnp.sqrt(large * small)
    return (jnp.divide(a, large) - 1) / 2


def curve_integral_log_det(cutset: Cutset, a: ArrayLike) -> Array:
    """The limit (41) of a large lattice, where l ∫ |du| + |dv| counts the cut edges."""
    return jnp.log(cutset.lattice.eigenvalues(a)).sum() + log_det_an_edge(a) * cutset.count()


DETERMINANTS: dict[str, Callable[[Cutset, ArrayLike], Array]] = {
    "exact": operator_log_det,
    "spectrum": spectrum_log_det,
    "first_order": first_order_log_det,
    "curve_integral": curve_integral_log_det,
}
