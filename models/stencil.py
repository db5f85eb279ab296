"""Operators on a lattice that couple only nearby sites. They work alike on NumPy and JAX arrays."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse

# From a step (down, right) to each site's coefficient for the site that far from it. Coefficients
# that reach beyond the border are zero.
Stencil = dict[tuple[int, int], Any]
_REACH = 2  # the longest step


def namespace(*values: Any) -> Any:
    """NumPy, unless JAX is tracing or computing one of the values."""
    return jnp if any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(values)) else np


def shifted(fields: Any, step: tuple[int, int]) -> Any:
    """The values that lie `step` away from each site; zero beyond the border."""
    (down, right), (height, width) = step, fields.shape[-2:]
    source = np.s_[..., max(down, 0) : height + min(down, 0), max(right, 0) : width + min(right, 0)]
    target = np.s_[
        ..., max(-down, 0) : height - max(down, 0), max(-right, 0) : width - max(right, 0)
    ]
    if not isinstance(fields, np.ndarray):
        return jnp.zeros_like(fields).at[target].set(fields[source])
    moved = np.zeros(fields.shape)
    moved[target] = fields[source]
    return moved


def _around(fields: Any) -> Callable[[tuple[int, int]], Any]:
    """Like `shifted`, for many short steps, as contiguous views of one array.

    Beyond the sides they show the next row and not zero, where a stencil's coefficient is zero.
    """
    *sets, height, width = fields.shape
    size, margin = height * width, _REACH * (width + 1)
    wide: Any
    if isinstance(fields, np.ndarray):  # several times faster than numpy.pad
        wide = np.zeros((*sets, size + 2 * margin))
        wide[..., margin:-margin] = fields.reshape(*sets, size)
    else:
        wide = jnp.pad(fields.reshape(*sets, size), [(0, 0)] * len(sets) + [(margin, margin)])

    def at(step: tuple[int, int]) -> Any:
        first = margin + step[0] * width + step[1]
        return wide[..., first : first + size].reshape(fields.shape)

    return at


def apply(operator: Stencil, fields: Any) -> Any:
    """To (…, y, x)."""
    sets, at = (None,) * (fields.ndim - 2), _around(fields)
    return sum(values[sets] * at(step) for step, values in operator.items())


def as_sparse(operator: Stencil) -> sparse.csr_array:
    """Between the sites, numbered row after row."""
    (_, width), size = operator[0, 0].shape, operator[0, 0].size
    lags = [down * width + right for down, right in operator]
    diagonals = [
        values.ravel()[max(-lag, 0) : size - max(lag, 0)]
        for lag, values in zip(lags, operator.values(), strict=True)
    ]
    return sparse.diags_array(diagonals, offsets=lags, format="csr")


def add_square(total: Stencil, operator: Stencil, weights: Any) -> Stencil:
    """`total` + A diag(weights) A for a symmetric A: only the steps from (0, 0) on."""
    total = dict(total)
    for second, others in operator.items():
        at = _around(weights * others)
        for first, values in operator.items():
            if (step := (first[0] + second[0], first[1] + second[1])) >= (0, 0):
                total[step] = total.get(step, 0) + values * at(first)
    return total


def variance_after(operator: Stencil, covariance: Stencil) -> Any:
    """The diagonal of A S Aᵀ, from S at the steps from (0, 0) on."""
    total = 0.0
    for first, values in operator.items():
        for second, others in operator.items():
            if (step := (second[0] - first[0], second[1] - first[1])) >= (0, 0):
                times = 1 if step == (0, 0) else 2
                total += times * values * others * shifted(covariance[step], first)
    return total


def transposed(half: Stencil) -> Stencil:
    """The steps from (0, 0) on, of a symmetric operator with rows and columns exchanged."""
    return dict(
        ((right, down), values.T)
        if right >= 0
        else ((-right, -down), shifted(values, (-down, -right)).T)
        for (down, right), values in half.items()
    )
