"""The law of a measured cutset field y = B f + τ ε + offset, with f and the offset integrated out.

The covariance is σ² B L(c)⁻² B + τ² I. Since L(c)² = L₀² + U C Uᵀ with U = [D, L₀ D], its inverse
is the uncut precision, which is diagonal in the lattice's basis, plus a term of rank 2k:

    precision = 1 / variance + Z core⁻¹ Zᵀ,   Z = σ B A⁻¹ U,   core = C⁻¹ + τ² Uᵀ A⁻¹ U,

where A = L₀² · variance. Nothing divides by τ, so no noise is not a special case. Extra noise
on the sites beside the curves borders Z and the core with 2k more columns.
"""

from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from numpyro.distributions import Distribution, Normal, constraints

from grenander.models.cutset.cuts import Cutset
from grenander.models.cutset.operator import log_det_and_form, solve


class FieldParameters(NamedTuple):
    """What the law of a measured field depends on, beside its curves."""

    sigma: ArrayLike  # standard deviation of the forcing e in L(c) f = e
    a: ArrayLike  # the field forgets itself over about 1 / (2 √a) pixels
    noise: ArrayLike = 0.0  # τ, the standard deviation of white measurement noise
    blur: ArrayLike = 0.0  # width in pixels of the Gaussian filter B
    offset_sd: ArrayLike = 0.0  # spread of an unknown constant; free boundaries only
    smear: ArrayLike | None = None  # standard deviation of more noise on sites beside a curve


class _Precision(NamedTuple):
    eigenvalues: Array
    variance: Array  # spectrum of the uncut covariance
    filters: Array  # spectra of the operators that `_columns` turns into the blocks of Z
    core: Array


def _columns(cutset: Cutset, filtered: Array) -> Array:
    """Zᵀ y along the last axis, from (filter, …, end) values of the filtered y."""
    blocks = [cutset.across(filtered[0]), cutset.across(filtered[1])]
    blocks += [jnp.einsum("...e,e->...e", block, cutset.distinct_ends()) for block in filtered[2:]]
    return jnp.concatenate(blocks, axis=-1)


def _precision(cutset: Cutset, parameters: FieldParameters) -> _Precision:
    lattice, smear = cutset.lattice, parameters.smear
    eigenvalues = lattice.eigenvalues(parameters.a)
    gain = parameters.sigma * lattice.blur_response(parameters.blur)
    noise_variance = jnp.square(parameters.noise)
    offset_variance = lattice.size * jnp.square(parameters.offset_sd)
    variance = (gain / eigenvalues) ** 2 + noise_variance
    variance += jnp.where(lattice.constant_mode(), offset_variance, 0)

    varying = jnp.where(lattice.constant_mode(), 0, 1 / variance)  # D cancels the constant mode
    powers = [varying / eigenvalues**2, varying / eigenvalues, varying]
    filters = [gain * powers[0], gain * powers[1]]
    if smear is not None:
        filters.append(-1 / variance * smear)
    tables = lattice.kernel_tables(jnp.stack(powers if smear is None else powers + filters))
    entries = lattice.entries(tables, cutset.ends, cutset.ends)

    plain, mixed, double = noise_variance * cutset.gram(entries[:3])
    mixed -= 4 * jnp.eye(cutset.capacity)
    core = jnp.block([[plain, mixed], [mixed, double - cutset.gram(1.0 * cutset.same_site())]])
    if smear is not None:
        rows = smear * cutset.distinct_ends()[:, None] * _columns(cutset, entries[3:])
        border, corner = jnp.split(rows, 2, axis=1)
        core = jnp.block([[core, border.T], [border, corner - jnp.eye(len(corner))]])
    return _Precision(eigenvalues, variance, jnp.stack(filters), core)


def log_density_less_det(cutset: Cutset, parameters: FieldParameters, field: Array) -> Array:
    """log p(y | c, parameters) − log det L(c)."""
    lattice, precision = cutset.lattice, _precision(cutset, parameters)
    spectrum = lattice.to_spectrum(field)
    uncut = jnp.log(2 * jnp.pi * precision.variance * precision.eigenvalues**2)
    uncut += spectrum**2 / precision.variance
    filtered = cutset.at_ends(lattice.from_spectrum(precision.filters * spectrum[None]))
    core_log_det, cut_form = log_det_and_form(precision.core, _columns(cutset, filtered))
    return -0.5 * (uncut.sum() + cut_form + core_log_det - cutset.capacity * jnp.log(16.0))


def precision_times(cutset: Cutset, parameters: FieldParameters, field: Array) -> Array:
    """The precision matrix applied to a field."""
    return -jax.grad(log_density_less_det, argnums=2)(cutset, parameters, field)


def uncut_precision_diagonal(cutset: Cutset, parameters: FieldParameters) -> Array:
    """What `precision_diagonal` would be without the curves, at a fraction of its cost."""
    return cutset.lattice.diagonal(1 / _precision(cutset, parameters).variance)


def precision_diagonal(cutset: Cutset, parameters: FieldParameters) -> Array:
    """1 / Var(yᵢ | the other pixels), as a field. Costs about 8 k² operations a pixel."""
    lattice, precision = cutset.lattice, _precision(cutset, parameters)
    tables, inverse_core = lattice.kernel_tables(precision.filters), jnp.linalg.inv(precision.core)

    def cut_part(row_of_sites: Array) -> Array:
        z = _columns(cutset, lattice.entries(tables, row_of_sites, cutset.ends))
        return jnp.sum((z @ inverse_core) * z, axis=1)

    sites = jnp.moveaxis(jnp.indices(lattice.shape, dtype=jnp.int32), 0, -1)
    return uncut_precision_diagonal(cutset, parameters) + jax.lax.map(cut_part, sites)


def leave_one_out(weighted_field: ArrayLike, diagonal: ArrayLike) -> tuple[Array, Array]:
    """Each pixel's standardised residual and log density, given all the other pixels.

    Takes `precision_times` the field and `precision_diagonal`.
    """
    residuals = jnp.divide(weighted_field, jnp.sqrt(diagonal))
    return residuals, Normal(0.0, 1.0).log_prob(residuals) + 0.5 * jnp.log(diagonal)


def draw_field(key: Array, cutset: Cutset, parameters: FieldParameters) -> Array:
    """One measured field."""
    lattice = cutset.lattice
    forcing, white, constant, beside = jax.random.normal(key, (4, *lattice.shape))
    spectrum = lattice.to_spectrum(solve(cutset, parameters.a, forcing * parameters.sigma))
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
