"""A plain component that is seen at every site with the same noise: the spectral solver."""

import math
from functools import partial
from typing import Self

import jax
import numpy as np
from jax import Array

from grenander.inference import modes
from grenander.inference.cutset.component import Component
from grenander.inference.cutset.parameters import IMPOSSIBLE
from grenander.inference.cutset.ratios import Block, CutSystem, EdgeMatrix, differences
from grenander.models.curves import edge_sites
from grenander.models.cutset import Cutset, FieldParameters, Lattice, Measurement, density
from grenander.models.cutset.exact import fixed_log_density
from grenander.models.cutset.measured import plain_parameters
from grenander.models.cutset.model import FieldPriors

_PLAIN = ("sigma", "a", "noise", "blur")
_LAYOUT = [[0, 1], [1, 2]]  # of the couplings between f and L f
_BATCH_VALUES = 5 * 2**20
_ROWS, _COLUMNS = 64, 1024  # of edges in one look-up, so that it is compiled once

_edge_system = jax.jit(density.edge_system, static_argnums=0)
_entries = jax.jit(Lattice.edge_entries, static_argnums=0)
_precision_times = jax.jit(density.precision_times)
_diagonals = {
    False: jax.jit(density.precision_diagonal),
    True: jax.jit(density.uncut_precision_diagonal),
}


@partial(jax.jit, static_argnums=0)
def _coupled(lattice: Lattice, spectra: Array, fields: Array) -> Array:
    pairs = spectra[np.array(_LAYOUT)] * lattice.to_spectrum(fields)[None]
    return lattice.from_spectrum(pairs.sum(axis=1))


@partial(jax.jit, static_argnums=0)
def _forcing(lattice: Lattice, parameters: FieldParameters, weighted: Array) -> Array:
    response = lattice.blur_response(parameters.blur) / lattice.eigenvalues(parameters.a)
    return lattice.from_spectrum(response * lattice.to_spectrum(weighted))


@jax.jit
@partial(jax.vmap, in_axes=(0, None, None))
def _error_draws(key: Array, cutset: Cutset, parameters: FieldParameters) -> Array:
    """What smoothing gets wrong on a simulated field, which has the posterior's spread."""
    field_key, noise_key = jax.random.split(key)
    noise = parameters.noise * jax.random.normal(noise_key, cutset.lattice.shape)
    field = density.draw_field(field_key, cutset, parameters._replace(noise=0.0)) + noise
    return parameters.noise**2 * density.precision_times(cutset, parameters, field) - noise


def _uncut_block(lattice: Lattice, tables: Array, layout: list[list[int]]) -> Block:
    """`layout` says which table stands between each two of an edge's rows."""

    def chunks(edges: np.ndarray, size: int) -> np.ndarray:
        padded = np.pad(edges, (0, -len(edges) % size))
        return edge_sites(lattice.shape, padded).reshape(-1, size, 2, 2)

    def block(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        found = np.block(
            [
                [
                    np.asarray(_entries(lattice, tables, rows, columns))
                    for columns in chunks(second, _COLUMNS)
                ]
                for rows in chunks(first, _ROWS)
            ]
        )[:, : len(first), : len(second)]
        return found[layout].transpose(2, 0, 3, 1).reshape(len(layout) * len(first), -1)

    return block


def _after_cut(block: Block, cut: np.ndarray, own_terms: np.ndarray) -> tuple[Block, np.ndarray]:
    """The block once these edges are cut, and the inverse of their system.

    It is the Schur complement of that system, to which each edge adds its `own_terms`.
    """
    if not len(cut):
        return block, np.zeros((0, 0))
    inverse = np.linalg.inv(block(cut, cut) + np.kron(np.eye(len(cut)), own_terms))
    known = dict[int, np.ndarray]()

    def to_cut(edges: np.ndarray) -> np.ndarray:
        if new := [edge for edge in edges.tolist() if edge not in known]:
            known.update(zip(new, np.split(block(np.array(new), cut), len(new)), strict=True))
        return np.concatenate([known[edge] for edge in edges.tolist()])

    def cut_block(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return block(first, second) - to_cut(first) @ inverse @ to_cut(second).T

    return cut_block, inverse


class CompleteComponent(Component):
    """A free field's level is unknown, so it should come with its mean taken off."""

    def __init__(self, lattice: Lattice, measurement: Measurement) -> None:
        super().__init__(lattice, measurement)
        self.field = jax.device_put(measurement.field)
        self._level = plain_parameters(self.parameters.values(self.mode), self.field).offset_sd

    def _values(self, position: np.ndarray) -> FieldParameters:
        values = self.parameters.values(position)
        sigma, a, noise, blur = (float(values[name]) for name in _PLAIN)
        return FieldParameters(sigma, a, noise, blur, self._level)

    @property
    def cost(self) -> float:
        return 0.3 + 1e-4 * self.lattice.size + 2e-7 * self.cutset.capacity**3

    def log_joint(self, position: np.ndarray) -> float:
        value = float(
            fixed_log_density(self.cutset, FieldPriors(*self._values(position)), self.field)
        )
        value += self.parameters.log_priors(position).sum()
        return value if math.isfinite(value) else IMPOSSIBLE

    def fitted(self, iterations: int = 40) -> Self:
        mode, curvature, value = modes.climb(self.log_joint, self.mode, iterations)
        return self._with_mode(mode, curvature, value)

    def cut_system(self) -> CutSystem:
        lattice, cut, across = self.lattice, self.edges, differences(self.lattice)
        spectra, tables, fields = _edge_system(lattice, self._values(self.mode), self.field)
        green, _ = _after_cut(_uncut_block(lattice, tables[..., 3:], [[0]]), cut, -4 * np.eye(1))
        uncut = _uncut_block(lattice, tables[..., :3], _LAYOUT)
        covariance, inverse = _after_cut(uncut, cut, -4 * np.eye(2)[::-1])
        steps = across @ np.asarray(fields).reshape(2, -1).T
        dipoles = across[cut].T @ (inverse @ steps[cut].ravel()).reshape(-1, 2)
        changes = _coupled(lattice, spectra, dipoles.T.reshape(2, *lattice.shape))
        return CutSystem(
            EdgeMatrix(lattice, 1, green),
            EdgeMatrix(lattice, 2, covariance),
            steps - across @ np.asarray(changes).reshape(2, -1).T,
        )

    def forcing(self) -> np.ndarray:
        values = self._values(self.mode)
        return np.asarray(_forcing(self.lattice, values, self.weighted(self.mode)))

    def weighted(self, position: np.ndarray, field: np.ndarray | None = None) -> np.ndarray:
        values = self.field if field is None else field
        return np.asarray(_precision_times(self.cutset, self._values(position), values))

    def diagonal(self, position: np.ndarray, *, rough: bool = False) -> np.ndarray:
        return np.asarray(_diagonals[rough](self.cutset, self._values(position)))

    def diagonal_cost(self) -> float:
        columns = 2 * self.cutset.capacity
        return self.lattice.size * (2 * columns**2 + 1000 * columns) + 1  # products, and look-ups

    def smoothed(
        self, position: np.ndarray, seed: int, count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        values = self._values(position)
        mean = np.asarray(self.field) - np.square(values.noise) * self.weighted(position)
        batches = -(-count * self.lattice.size // _BATCH_VALUES)  # each shares its factorisations
        keys = jax.random.split(jax.random.key(seed), (batches, -(-count // batches)))
        errors = [_error_draws(batch, self.cutset, values) for batch in keys]
        return mean, mean + np.concatenate(errors)[:count]
