"""The uncut lattice, in the sine or cosine basis that makes its operator L₀ diagonal."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import product
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from grenander.models.curves import BOUNDARIES, MAX_SIDE
from grenander.models.errors import InputError, require_choice, require_count

_NO_BLUR = 0.13  # a narrower filter gives its neighbours a weight under 1e-12


class _Axis(NamedTuple):
    frequencies: np.ndarray
    basis: np.ndarray  # (site, frequency), orthonormal
    lag_basis: np.ndarray  # (lag, frequency): a spectrum's kernel on the doubled, periodic axis
    mirror_shift: int  # the mirror image of site j is at -j - mirror_shift
    mirror_sign: int


class _Image(NamedTuple):
    lag: Array
    side: Array
    sign: int
    turn: int


def _take(table: Array, rows: Array) -> Array:
    return jnp.asarray(table).at[rows].get(mode="clip")


def _constant(cached: np.ndarray) -> Array:
    """Without a dtype, JAX keeps an array in the precision that it was first traced in."""
    return jnp.asarray(cached, float)


@cache
def _axis(size: int, boundary: str) -> _Axis:
    zero = boundary == "zero"
    half_period = size + zero
    frequencies = np.pi * (np.arange(size) + zero) / half_period
    weights = np.where(frequencies == 0, 0.5, 1.0) / half_period
    phases = np.outer(np.arange(size) + (1.0 if zero else 0.5), frequencies)
    basis = np.sqrt(2 * weights) * (np.sin(phases) if zero else np.cos(phases))
    lag_basis = weights * np.cos(np.outer(np.arange(half_period + 1), frequencies))
    return _Axis(frequencies, basis, lag_basis, 1 + zero, -1 if zero else 1)


@dataclass(frozen=True)
class Lattice:
    """A rectangle of sites. Beyond its border the field is zero, or mirrors itself (free)."""

    shape: tuple[int, ...]
    boundary: str = "zero"

    def __post_init__(self) -> None:
        require_choice("boundary", self.boundary, BOUNDARIES)
        if len(self.shape) != 2:
            raise InputError(f"A field has two axes, not shape {tuple(self.shape)}.")
        for side in self.shape:
            require_count("A side of the field", side, 1, MAX_SIDE)
        object.__setattr__(self, "shape", tuple(int(side) for side in self.shape))

    @property
    def size(self) -> int:
        return self.shape[0] * self.shape[1]

    @property
    def _axes(self) -> tuple[_Axis, _Axis]:
        return _axis(self.shape[0], self.boundary), _axis(self.shape[1], self.boundary)

    def eigenvalues(self, a: ArrayLike) -> Array:
        """The spectrum of L₀ = Δ + a I, equation (11)."""
        rows, columns = (jnp.asarray(np.sin(axis.frequencies / 2) ** 2) for axis in self._axes)
        return a + rows[:, None] + columns[None, :]

    def log_det_without(self, edges: np.ndarray, a: float, share: float = 1.0) -> float:
        """log det L, where (edge, end, row and column) edges have lost this share of their pull.

        In NumPy, by the determinant lemma: about edges² × sites operations.
        """
        rows, columns = self._axes
        spectrum = a + np.add.outer(*(np.sin(axis.frequencies / 2) ** 2 for axis in self._axes))
        along_y, along_x = rows.basis[edges[..., 0]], columns.basis[edges[..., 1]]
        along_y[:, 1] *= -1
        steps = (along_y.swapaxes(1, 2) @ along_x / np.sqrt(spectrum)).reshape(-1, self.size)
        capacitance = np.eye(len(edges)) - share / 4 * (steps @ steps.T)
        return np.log(spectrum).sum() + 2 * np.log(np.linalg.cholesky(capacitance).diagonal()).sum()

    def laplacian(self, field: Array) -> Array:
        """Δ f: each site less the mean of its four neighbours."""
        wide = jnp.pad(field, 1, "constant" if self.boundary == "zero" else "edge")
        return field - (wide[:-2, 1:-1] + wide[2:, 1:-1] + wide[1:-1, :-2] + wide[1:-1, 2:]) / 4

    def modes_at(self, sites: Array) -> Array:
        """The eigenfunctions (12) at a list of sites: (row frequency, column frequency, site)."""
        rows, columns = (jnp.asarray(axis.basis.T) for axis in self._axes)
        return rows[:, None, sites[:, 0]] * columns[None, :, sites[:, 1]]

    def constant_mode(self) -> Array:
        """True at the frequency of a constant field, which only a free lattice has."""
        rows, columns = (jnp.asarray(axis.frequencies == 0) for axis in self._axes)
        return rows[:, None] & columns[None, :]

    def blur_response(self, blur: ArrayLike) -> Array:
        """The spectrum of a sampled Gaussian filter whose width is `blur` pixels."""
        width = jnp.maximum(blur, _NO_BLUR)
        aliases = 2 * np.pi * np.arange(-10, 11)  # Poisson's sum: exact for however wide a filter

        def along(frequencies: np.ndarray) -> Array:
            return jnp.exp(-0.5 * (width * np.add.outer(frequencies, aliases)) ** 2).sum(axis=1)

        rows, columns = (along(axis.frequencies) / along(np.zeros(1)) for axis in self._axes)
        return jnp.where(width > _NO_BLUR, rows[:, None] * columns[None, :], 1.0)

    def to_spectrum(self, field: Array) -> Array:
        rows, columns = (_constant(axis.basis) for axis in self._axes)
        return jnp.einsum("ys,...yx,xt->...st", rows, field, columns)

    def from_spectrum(self, spectrum: Array) -> Array:
        rows, columns = (_constant(axis.basis) for axis in self._axes)
        return jnp.einsum("ys,...st,xt->...yx", rows, spectrum, columns)

    def diagonal(self, spectrum: Array) -> Array:
        """The diagonal, as a field, of the operator with this spectrum."""
        rows, columns = (jnp.asarray(axis.basis**2) for axis in self._axes)
        return rows @ spectrum @ columns.T

    def kernel_tables(self, spectra: Array) -> Array:
        """(row lag, column lag, operator) tables for `entries`, from stacked spectra."""
        rows, columns = (_constant(axis.lag_basis) for axis in self._axes)
        return jnp.einsum("ys,kst,xt->yxk", rows, spectra, columns)

    def entries(self, tables: Array, first: Array, second: Array) -> Array:
        """Operator entries between two lists of (row, column) sites: (operator, first, second).

        By the method of images each is four look-ups, whatever the size of the lattice.
        """
        flat = tables.reshape(-1, tables.shape[-1])
        terms = [
            rows.sign * columns.sign * _take(flat, rows.lag * tables.shape[1] + columns.lag)
            for rows, columns in self._images(first, second, 1)
        ]
        return jnp.moveaxis(sum(terms[1:], terms[0]), -1, 0)

    def edge_tables(self, spectra: Array) -> Array:
        """Tables for `edge_entries`: second differences along x, along both axes, and along y."""
        wide = jnp.pad(self.kernel_tables(spectra), ((1, 1), (1, 1), (0, 0)), "reflect")
        differences = [
            jnp.diff(wide[1:-1], 2, axis=1),
            jnp.diff(jnp.diff(wide[1:, 1:], axis=0), axis=1),
            jnp.diff(wide[:, 1:-1], 2, axis=0),
        ]
        return -jnp.stack(differences)

    def edge_entries(self, tables: Array, first: Any, second: Any) -> Array:
        """Dᵀ M D between two lists of edges: four look-ups an entry, where `entries` takes 16."""
        down = second[:, 1, 0] - second[:, 0, 0]
        kind = (first[:, 1, 0] - first[:, 0, 0])[:, None] + down[None, :]
        _, height, width, count = tables.shape
        flat, terms = tables.reshape(-1, count), []
        for rows, columns in self._images(first.sum(axis=1), second.sum(axis=1), 2):
            # A mirror turns round the edges that point at it. The mixed table is odd in both lags.
            sign = jnp.where(down == 1, rows.turn, columns.turn)[None, :] * rows.sign * columns.sign
            sign *= jnp.where(kind == 1, rows.side * columns.side, 1)
            index = (kind * height + rows.lag // 2) * width + columns.lag // 2
            terms.append(sign[..., None] * _take(flat, index))
        return jnp.moveaxis(sum(terms[1:], terms[0]), -1, 0)

    def _images(self, first: Any, second: Any, unit: int) -> Iterator[tuple[_Image, ...]]:
        """The four images of `second` as seen from `first`, in steps of 1 / `unit` of a pixel."""
        images = []
        for index, axis in enumerate(self._axes):
            here, there = first[:, None, index], second[None, :, index]
            mirrored = here + there + unit * axis.mirror_shift
            period = 2 * unit * (len(axis.lag_basis) - 1)
            direct, folded = here - there, jnp.where(2 * mirrored > period, -period, 0) + mirrored
            images.append(
                [
                    _Image(jnp.abs(direct), jnp.sign(direct), 1, 1),
                    _Image(jnp.abs(folded), jnp.sign(folded), axis.mirror_sign, -1),
                ]
            )
        return product(*images)
