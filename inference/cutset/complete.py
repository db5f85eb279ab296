"""A component that is seen at every site with the same noise, and so has a spectral solver."""

from functools import partial
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from grenander.inference.cutset.component import Component
from grenander.inference.posterior import Posterior
from grenander.models.cutset import Cutset, FieldParameters, FieldPriors, Lattice, density, operator
from grenander.models.cutset.cuts import cutset_of
from grenander.models.cutset.model import cutset_model, priors_from_data, roughness
from grenander.models.errors import InputError

_BATCH_VALUES = 5 * 2**20

_uncut_field = jax.jit(density.uncut_field, static_argnums=0)
_green_table = jax.jit(operator.green_table, static_argnums=0)
_precision_times = jax.jit(density.precision_times)
_diagonals = {
    False: jax.jit(density.precision_diagonal),
    True: jax.jit(density.uncut_precision_diagonal),
}


@jax.jit
def _gain(cutset: Cutset, green: Array, uncut: density.UncutField) -> Array:
    return operator.cut_log_det(cutset, green) + density.cut_log_density(cutset, uncut)


@jax.jit
def _systems(cutset: Cutset, green: Array, uncut: density.UncutField) -> tuple:
    return operator.capacitance(cutset, green), *density.cut_system(cutset, uncut)


class SpectralScorer(NamedTuple):
    """A new curve costs the same whatever the size of the lattice."""

    lattice: Lattice
    green: Array
    uncut: density.UncutField

    def gain(self, edges: np.ndarray) -> Array:
        return _gain(cutset_of(self.lattice, edges), self.green, self.uncut)

    def systems(self, edges: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        count = len(edges)  # padded to a power of two, since each capacity costs a compilation
        cutset = cutset_of(self.lattice, edges, max(256, 1 << (count - 1).bit_length()))
        capacitance, core, vector = map(np.asarray, _systems(cutset, self.green, self.uncut))
        core = core.reshape(2, cutset.capacity, 2, -1)[:, :count, :, :count]
        vector = vector.reshape(2, -1)[:, :count].ravel()
        return capacitance[:count, :count], core.reshape(2 * count, -1), vector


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


class CompleteComponent(Component):
    """A free field's level is unknown, so it should come with its mean taken off."""

    def __init__(self, field: np.ndarray, boundary: str, priors: FieldPriors | None = None) -> None:
        if priors is not None and priors.smear is not None:
            raise InputError("A field with smear is sampled as a SurveyComponent.")
        priors = jax.device_put(priors or priors_from_data(field))
        super().__init__(
            Lattice(field.shape, boundary), priors, jax.device_put(field), roughness(field)
        )

    def log_joint(self, position: np.ndarray) -> float:
        arguments = (self.cutset, self.priors, self.field)
        return Posterior(cutset_model, self.names, arguments).log_joint(position)

    def _parameters(self, position: np.ndarray) -> FieldParameters:
        return FieldParameters(*self.parameters(position))

    def scorer(self, position: np.ndarray) -> SpectralScorer:
        parameters = self._parameters(position)
        uncut = _uncut_field(self.lattice, parameters, self.field)
        return SpectralScorer(self.lattice, _green_table(self.lattice, parameters.a), uncut)

    def forcing(self, position: np.ndarray) -> np.ndarray:
        return np.asarray(
            _forcing(self.lattice, self._parameters(position), self.weighted(position))
        )

    def weighted(self, position: np.ndarray, field: np.ndarray | None = None) -> np.ndarray:
        values = self.field if field is None else field
        return np.asarray(_precision_times(self.cutset, self._parameters(position), values))

    def diagonal(self, position: np.ndarray, *, rough: bool = False) -> np.ndarray:
        return np.asarray(_diagonals[rough](self.cutset, self._parameters(position)))

    def diagonal_cost(self) -> float:
        columns = 2 * self.cutset.capacity
        return self.lattice.size * (2 * columns**2 + 1000 * columns) + 1  # products, and look-ups

    def smoothed(
        self, position: np.ndarray, seed: int, count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        parameters = self._parameters(position)
        mean = np.asarray(self.field) - np.square(parameters.noise) * self.weighted(position)
        batches = -(-count * self.lattice.size // _BATCH_VALUES)  # each shares its factorisations
        keys = jax.random.split(jax.random.key(seed), (batches, -(-count // batches)))
        errors = [_error_draws(one, self.cutset, parameters) for one in keys]
        return mean, mean + np.concatenate(errors)[:count]
