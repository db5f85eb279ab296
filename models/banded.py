"""Cholesky factors of positive definite stencils: about H W³ operations on an H×W lattice, H ≥ W.

LAPACK's banded routines are several times faster than JAX's blocks, which have gradients.
"""

from abc import ABC, abstractmethod
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from scipy import linalg

from grenander.models import lapack, stencil
from grenander.models.stencil import Stencil

_PANEL = 32  # rows
_SLOW_WIDTHS = range(44, 65)  # LAPACK works in blocks only on wider bands, so these are widened


def _unfolded(band: Any) -> Any:
    """From row j, column d of a band's k rows to row j, column j + d of a k × 2k matrix."""
    size = len(band)
    return jnp.pad(band, ((0, 0), (0, size))).ravel()[: 2 * size**2].reshape(size, 2 * size)


class Factor(ABC):
    """Of a symmetric operator, given by its steps from (0, 0) on."""

    log_det: Any

    def __init__(self, half: Stencil) -> None:
        (height, width), (down, right) = half[0, 0].shape, np.abs(list(half)).max(axis=0)
        self.turned = right * height < down * width  # whichever way gives the narrower band
        half = stencil.transposed(half) if self.turned else half
        self.shape, self.size = half[0, 0].shape, half[0, 0].size
        self.lags = {step: step[0] * self.shape[1] + step[1] for step in half}
        self.width = max(self.lags.values())
        if self.width in _SLOW_WIDTHS:
            self.width = _SLOW_WIDTHS.stop
        self.rows = -(-self.size // self.width) * self.width  # padded with the identity
        self._factorise([(self.lags[step], values.ravel()) for step, values in half.items()])

    @abstractmethod
    def _factorise(self, diagonals: list[tuple[int, Any]]) -> None: ...

    @abstractmethod
    def _solve(self, columns: Any) -> Any: ...

    def solve(self, fields: Any) -> Any:
        """For (set, y, x) right-hand sides."""
        fields = fields.swapaxes(1, 2) if self.turned else fields
        solved = self._solve(fields.reshape(len(fields), -1).T).T.reshape(fields.shape)
        return solved.swapaxes(1, 2) if self.turned else solved


class LapackFactor(Factor):
    def _factorise(self, diagonals: list[tuple[int, Any]]) -> None:
        self.band = np.zeros((self.rows, self.width + 1))
        self.band[self.size :, 0] = 1
        summed = dict[int, np.ndarray]()  # on a narrow lattice, two steps may have one lag
        for lag, values in diagonals:
            summed[lag] = summed.get(lag, 0) + values
        self.band[: self.size, list(summed)] = np.stack(list(summed.values()), axis=1)
        self.log_det = 2 * np.log(self.band[:, 0]).sum() if lapack.factorise(self.band) else np.nan

    def _solve(self, columns: Any) -> Any:
        return lapack.solve(self.band, columns)

    def inverse(self) -> Stencil:
        """The inverse's entries at the operator's own steps, by Takahashi's recursion.

        It goes up the band a few rows at a time, and keeps the inverse between the next `width`.
        """
        width, lags = self.width, np.array(list(self.lags.values()))
        entries, later = np.empty((self.rows, len(lags))), np.zeros((width, width))
        panel, joint = np.zeros((_PANEL, _PANEL + width + 1)), np.empty((_PANEL + width,) * 2)
        for stop in range(self.rows, 0, -_PANEL):
            count = min(_PANEL, stop)
            panel[:count, : width + 1] = self.band[stop - count : stop]
            upper = panel.ravel()[: count * (_PANEL + width)].reshape(count, -1)
            root = linalg.lapack.dtrtri(upper[:, :count], lower=False)[0]
            regression = root @ upper[:, count : count + width]
            beside = -regression @ later
            known = joint[: count + width, : count + width]
            known[count:, count:] = later
            known[:count, count:], known[count:, :count] = beside, beside.T
            corner = root @ root.T - beside @ regression.T
            # Rounding errors that are not symmetric would grow exponentially up the band.
            known[:count, :count] = (corner + corner.T) / 2
            own = np.arange(count)[:, None]
            entries[stop - count : stop], later = known[own, own + lags], known[:width, :width]
        half = dict(zip(self.lags, entries[: self.size].T.reshape(-1, *self.shape), strict=True))
        return stencil.transposed(half) if self.turned else half


class TracedFactor(Factor):
    def _factorise(self, diagonals: list[tuple[int, Any]]) -> None:
        band = jnp.zeros((self.rows, self.width + 1)).at[self.size :, 0].set(1)
        for lag, values in diagonals:
            band = band.at[: self.size, lag].add(values)

        def step(before: jax.Array, rows: jax.Array) -> tuple:
            upper, beside = jnp.split(_unfolded(rows), 2, axis=1)
            lower = jnp.linalg.cholesky(upper + jnp.triu(upper, 1).T - before.T @ before)
            beside = solve_triangular(lower, beside, lower=True)
            return beside, (lower, beside)

        blocks = band.reshape(-1, self.width, self.width + 1)
        self.blocks: tuple = jax.lax.scan(step, jnp.zeros((self.width, self.width)), blocks)[1]
        self.log_det = 2 * jnp.log(jnp.diagonal(self.blocks[0], axis1=1, axis2=2)).sum()

    def _solve(self, columns: Any) -> Any:
        def forward(push: jax.Array, block: tuple) -> tuple:
            solved = solve_triangular(block[0], block[2] - push, lower=True)
            return block[1].T @ solved, solved

        def backward(later: jax.Array, block: tuple) -> tuple:
            solved = solve_triangular(block[0], block[2] - block[1] @ later, lower=True, trans=1)
            return solved, solved

        values = jnp.pad(columns, ((0, self.rows - self.size), (0, 0)))
        values = values.reshape(-1, self.width, columns.shape[1])
        for sweep in (forward, backward):
            start = jnp.zeros_like(values[0])
            values = jax.lax.scan(sweep, start, (*self.blocks, values), reverse=sweep is backward)[
                1
            ]
        return values.reshape(self.rows, -1)[: self.size]


def factor(operator: Stencil) -> Factor:
    """Of a symmetric operator. Its steps before (0, 0) may be left out."""
    half = {step: values for step, values in operator.items() if step >= (0, 0)}
    return LapackFactor(half) if stencil.namespace(half) is np else TracedFactor(half)
