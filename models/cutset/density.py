"""The law of a measured cutset field y = B f + τ ε + offset, with f and the offset integrated out.

The covariance is σ² B L(c)⁻² B + τ² I. Since L(c)² = L₀² + U C Uᵀ with U = [D, L₀ D], its inverse
is the uncut precision, which is diagonal in the lattice's basis, plus a term of rank 2k:

    precision = 1 / variance + Z core⁻¹ Zᵀ,   Z = σ B A⁻¹ U,   core = C⁻¹ + τ² Uᵀ A⁻¹ U,

where A = L₀² · variance. Nothing divides by τ, so no noise is not a special case. Extra noise
on the sites beside the curves borders Z and the core with 2k more columns.
"""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from numpyro.distributions import Distribution, constraints

from grenander.models.cutset.cuts import Cutset
from grenander.models.cutset.lattice import Lattice
from grenander.models.cutset.operator import green_spectrum, log_det_and_form, solve


class FieldParameters(NamedTuple):
    """What the law of a measured field depends on, beside its curves."""

    sigma: ArrayLike  # standard deviation of the forcing e in L(c) f = e
    a: ArrayLike  # the field forgets itself over about 1 / (2 √a) pixels
    noise: ArrayLike = 0.0  # τ, the standard deviation of white measurement noise
    blur: ArrayLike = 0.0  # width in pixels of the Gaussian filter B
    offset_sd: ArrayLike = 0.0  # spread of an unknown constant; free boundaries only
    smear: ArrayLike | None = None  # standard deviation of more noise on sites beside a curve


class _Spectra(NamedTuple):
    variance: Array  # of the uncut field
    filters: Array  # the operators that `_columns` turns into the blocks of Z
    couplings: Array  # the operators that `cut_system` turns into the blocks of the core


class UncutField(NamedTuple):
    """All that a new curve's likelihood needs from the field, at given parameters."""

    log_density: Array  # less log det L₀
    filtered: Array  # (filter, y, x)
    tables: tuple[Array, Array]  # of the couplings between edges, and of those with sites


def _spectra(lattice: Lattice, parameters: FieldParameters) -> _Spectra:
    eigenvalues, smear = lattice.eigenvalues(parameters.a), parameters.smear
    gain = parameters.sigma * lattice.blur_response(parameters.blur)
    noise_variance = jnp.square(parameters.noise)
    offset_variance = lattice.size * jnp.square(parameters.offset_sd)
    variance = (gain / eigenvalues) ** 2 + noise_variance
    variance += jnp.where(lattice.constant_mode(), offset_variance, 0)

    varying = jnp.where(lattice.constant_mode(), 0, 1 / variance)  # D cancels the constant mode
    powers = [varying / eigenvalues**2, varying / eigenvalues, varying]
    filters = [gain * powers[0], gain * powers[1]]
    couplings = [noise_variance * power for power in powers]
    couplings[2] -= 1  # the block −DᵀD of C⁻¹
    if smear is not None:
        filters.append(-1 / variance * smear)
        couplings += [jnp.multiply(smear, one) for one in filters]
    return _Spectra(variance, jnp.stack(filters), jnp.stack(couplings))


def _tables(lattice: Lattice, couplings: Array) -> tuple[Array, Array]:
    return lattice.edge_tables(couplings[:3]), lattice.kernel_tables(couplings[3:])


def uncut_field(lattice: Lattice, parameters: FieldParameters, field: Array) -> UncutField:
    variance, filters, couplings = _spectra(lattice, parameters)
    spectrum = lattice.to_spectrum(field)
    terms = jnp.log(2 * jnp.pi * variance * lattice.eigenvalues(parameters.a) ** 2)
    return UncutField(
        -0.5 * jnp.sum(terms + spectrum**2 / variance),
        lattice.from_spectrum(filters * spectrum[None]),
        _tables(lattice, couplings),
    )


def edge_system(
    lattice: Lattice, parameters: FieldParameters, field: Array
) -> tuple[Array, Array, Array]:
    """The parts of `cut_system` for any edges: spectra, their `edge_tables`, and the filtered y.

    The spectra are the three couplings of a field without smear, then L₀⁻¹.
    """
    _, filters, couplings = _spectra(lattice, parameters)
    spectra = jnp.concatenate([couplings, green_spectrum(lattice, parameters.a)[None]])
    filtered = lattice.from_spectrum(filters * lattice.to_spectrum(field)[None])
    return spectra, lattice.edge_tables(spectra), filtered


def _columns(cutset: Cutset, filtered: Array) -> Array:
    """Zᵀ y along the last axis, from (filter, …, end) values of the filtered y."""
    blocks = [cutset.across(filtered[0]), cutset.across(filtered[1])]
    blocks += [jnp.einsum("...e,e->...e", block, cutset.distinct_ends()) for block in filtered[2:]]
    return jnp.concatenate(blocks, axis=-1)


def _core(cutset: Cutset, tables: tuple[Array, Array]) -> Array:
    plain, mixed, double = cutset.gram(tables[0])
    mixed -= 4 * jnp.eye(cutset.capacity)
    core = jnp.block([[plain, mixed], [mixed, double]])
    if not tables[1].size:
        return core
    entries = cutset.lattice.entries(tables[1], cutset.ends, cutset.ends)
    rows = cutset.distinct_ends()[:, None] * _columns(cutset, entries)
    border, corner = jnp.split(rows, 2, axis=1)
    return jnp.block([[core, border.T], [border, corner - jnp.eye(len(corner))]])


def cut_system(cutset: Cutset, uncut: UncutField) -> tuple[Array, Array]:
    """The core and Zᵀ y. Their rows go by edge, by edge again, and with smear by `ends`."""
    return _core(cutset, uncut.tables), _columns(cutset, cutset.at_ends(uncut.filtered))


def cut_log_density(cutset: Cutset, uncut: UncutField) -> Array:
    """What the curves add to the log density, beside their part of log det L(c)."""
    core_log_det, form = log_det_and_form(*cut_system(cutset, uncut))
    return cutset.capacity * jnp.log(4.0) - (form + core_log_det) / 2


def log_density_less_det(cutset: Cutset, parameters: FieldParameters, field: Array) -> Array:
    """log p(y | c, parameters) − log det L(c)."""
    uncut = uncut_field(cutset.lattice, parameters, field)
    return uncut.log_density + cut_log_density(cutset, uncut)


def precision_times(cutset: Cutset, parameters: FieldParameters, field: Array) -> Array:
    """The precision matrix applied to a field."""
    return -jax.grad(log_density_less_det, argnums=2)(cutset, parameters, field)


def uncut_precision_diagonal(cutset: Cutset, parameters: FieldParameters) -> Array:
    """What `precision_diagonal` would be without the curves, at a fraction of its cost."""
    return cutset.lattice.diagonal(1 / _spectra(cutset.lattice, parameters).variance)


def precision_diagonal(cutset: Cutset, parameters: FieldParameters) -> Array:
    """1 / Var(yᵢ | the other pixels), as a field. Costs about 8 k² operations a pixel."""
    lattice, spectra = cutset.lattice, _spectra(cutset.lattice, parameters)
    tables = lattice.kernel_tables(spectra.filters)
    inverse_core = jnp.linalg.inv(_core(cutset, _tables(lattice, spectra.couplings)))

    def cut_part(row_of_sites: Array) -> Array:
        z = _columns(cutset, lattice.entries(tables, row_of_sites, cutset.ends))
        return jnp.sum((z @ inverse_core) * z, axis=1)

    sites = jnp.moveaxis(jnp.indices(lattice.shape, dtype=jnp.int32), 0, -1)
    return uncut_precision_diagonal(cutset, parameters) + jax.lax.map(cut_part, sites)


def draw_field(
    key: Array, cutset: Cutset, parameters: FieldParameters, solver: Callable[..., Array] = solve
) -> Array:
    """One measured field."""
    lattice = cutset.lattice
    forcing, white, constant, beside = jax.random.normal(key, (4, *lattice.shape))
    spectrum = lattice.to_spectrum(solver(cutset, parameters.a, forcing * parameters.sigma))
    offset = jnp.sqrt(1.0 * lattice.size) * parameters.offset_sd * constant
    spectrum = spectrum * lattice.blur_response(parameters.blur)
    spectrum += jnp.where(lattice.constant_mode(), offset, 0)
    field = lattice.from_spectrum(spectrum) + parameters.noise * white
    if parameters.smear is None:
        return field
    return field + beside * cutset.spread(cutset.distinct_ends() * parameters.smear)


class CutsetField(Distribution):
    """A measured cutset field. Draws are exact; `log_prob` leaves out the paper's normaliser.

    Pair it with `numpyro.factor("log_det", operator_log_det(cutset, a))`, as `cutset_model` does.
    """

    arg_constraints: ClassVar[dict[str, Any]] = {}
    support = constraints.independent(constraints.real, 2)
    pytree_data_fields = ("cutset", "parameters")

    def __init__(self, cutset: Cutset, parameters: FieldParameters) -> None:
        self.cutset, self.parameters = cutset, parameters
        super().__init__(event_shape=cutset.lattice.shape)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        keys = jax.random.split(key, sample_shape)
        flat = keys.reshape(-1, *keys.shape[len(sample_shape) :])
        fields = jax.vmap(lambda one: draw_field(one, self.cutset, self.parameters))(flat)
        return fields.reshape(sample_shape + self.event_shape)

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        def one(field: Array) -> Array:
            return log_density_less_det(self.cutset, self.parameters, field)

        return jnp.vectorize(one, signature="(y,x)->()")(value)
