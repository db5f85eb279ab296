"""Stationary random deformations L s = e, from section 1 of the cutset paper.

L = Σ l[α, β] ∂ˣ^α ∂ʸ^β in central differences, with s zero beyond the border. The two components of
the displacement s, along rows and along columns, are independent.
"""

import math
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array
from jax.typing import ArrayLike

from grenander.models.cutset.lattice import Lattice
from grenander.models.errors import InputError, require_choice, require_count, require_positive

LIKELIHOODS = ("exact", "toeplitz")
MAX_DENSE_SITES = 4096  # odd orders have no sine basis, and take dense algebra
_TORUS_NODES = 256

Coefficients = Mapping[tuple[int, int], Any]


def _difference(size: int, order: int) -> np.ndarray:
    even = np.linalg.matrix_power(
        np.eye(size, k=1) - 2 * np.eye(size) + np.eye(size, k=-1), order // 2
    )
    first = (np.eye(size, k=1) - np.eye(size, k=-1)) / 2
    return (first @ even + even @ first) / 2 if order % 2 else even


def _symbol(coefficients: Coefficients, rows: np.ndarray, columns: np.ndarray) -> Array:
    """L's factor on waves of these frequencies. Its square is R of (7)."""

    def along(frequencies: np.ndarray, order: int) -> np.ndarray:
        return (1j * np.sin(frequencies)) ** (order % 2) * (2 * np.cos(frequencies) - 2) ** (
            order // 2
        )

    terms = [
        value * jnp.asarray(np.outer(along(rows, y), along(columns, x)).real)
        for (x, y), value in coefficients.items()
    ]
    return sum(terms[1:], terms[0])


class StationaryDeformation(dist.Distribution):
    """The law (4) of a (2, rows, columns) displacement. Draws are exact under either likelihood.

    `coefficients` maps the orders (α along x, β along y) to l[α, β].
    """

    arg_constraints: ClassVar[dict[str, Any]] = {}
    support = dist.constraints.independent(dist.constraints.real, 3)
    pytree_data_fields = ("coefficients", "sigma")
    pytree_aux_fields = ("lattice", "likelihood")

    def __init__(
        self,
        shape: tuple[int, int],
        coefficients: Coefficients,
        sigma: ArrayLike = 1.0,
        likelihood: str = "exact",
    ) -> None:
        require_choice("likelihood", likelihood, LIKELIHOODS)
        if not coefficients or any(min(orders) < 0 or sum(orders) % 2 for orders in coefficients):
            raise InputError("L is self-adjoint only if each term's orders add to an even number.")
        self.lattice, self.likelihood = Lattice(shape), likelihood
        self.coefficients, self.sigma = dict(coefficients), sigma
        super().__init__(event_shape=(2, *self.lattice.shape))

    def _terms(self) -> list[tuple[Array, np.ndarray, np.ndarray]]:
        rows, columns = self.lattice.shape
        return [
            (jnp.asarray(value), _difference(rows, y), _difference(columns, x))
            for (x, y), value in self.coefficients.items()
        ]

    def _spectrum(self) -> Array | None:
        if any(x % 2 for x, _ in self.coefficients):
            return None
        frequencies = (np.pi * np.arange(1, side + 1) / (side + 1) for side in self.lattice.shape)
        return _symbol(self.coefficients, *frequencies)

    def _dense(self) -> Array:
        if self.lattice.size > MAX_DENSE_SITES:
            raise InputError(
                f"With odd orders, draws and the exact likelihood take {MAX_DENSE_SITES} sites at"
                " most. The Toeplitz likelihood has no limit."
            )
        terms = [value * jnp.kron(rows, columns) for value, rows, columns in self._terms()]
        return sum(terms[1:], terms[0])

    def log_det(self) -> Array:
        """log |det L|: exact as in (5), or the integral (6) over the torus."""
        if self.likelihood == "toeplitz":
            nodes = 2 * np.pi * (np.arange(_TORUS_NODES) + 0.5) / _TORUS_NODES
            symbol = _symbol(self.coefficients, nodes[: _TORUS_NODES // 2], nodes)
            return self.lattice.size * jnp.log(jnp.abs(symbol)).mean()
        if (spectrum := self._spectrum()) is None:
            return jnp.linalg.slogdet(self._dense())[1]
        return jnp.log(jnp.abs(spectrum)).sum()

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        forcing = self.sigma * jax.random.normal(key, sample_shape + self.event_shape)
        if (spectrum := self._spectrum()) is None:
            flat = forcing.reshape(-1, self.lattice.size)
            return jnp.linalg.solve(self._dense(), flat.T).T.reshape(forcing.shape)
        return self.lattice.from_spectrum(forcing / jnp.broadcast_to(spectrum, forcing.shape))

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        forcing = sum(
            coefficient * jnp.einsum("yv,...vu,xu->...yx", rows, value, columns)
            for coefficient, rows, columns in self._terms()
        )
        return 2 * self.log_det() + dist.Normal(0, self.sigma).log_prob(forcing).sum((-3, -2, -1))


def stationary_model(
    shape: tuple[int, int],
    coefficients: Coefficients,
    sigma: dist.Distribution | float = 1.0,
    displacement: Array | None = None,
    likelihood: str = "exact",
) -> Array:
    """Sites: `displacement`, and `sigma` and `l_α_β` where they are given a prior.

    Only the ratios of the coefficients to `sigma` matter, so hold one of them all fixed.
    """

    def draw(name: str, prior: Any) -> Any:
        return numpyro.sample(name, prior) if isinstance(prior, dist.Distribution) else prior

    values = {(x, y): draw(f"l_{x}_{y}", prior) for (x, y), prior in coefficients.items()}
    law = StationaryDeformation(shape, values, draw("sigma", sigma), likelihood)
    return numpyro.sample("displacement", law, obs=displacement)


def folds(displacement: Array) -> Array:
    """Whether z ↦ z − s(z), bilinear between sites, turns over anywhere. (…, 2, rows, columns)."""
    grid = jnp.broadcast_to(jnp.indices(displacement.shape[-2:]), displacement.shape)
    down, right = (jnp.diff(grid - displacement, axis=axis) for axis in (-2, -1))
    # A cell's Jacobian is affine, and so least at one of its corners.
    corners = [
        first[..., 0, :, :] * second[..., 1, :, :] - first[..., 1, :, :] * second[..., 0, :, :]
        for first in (down[..., :-1], down[..., 1:])
        for second in (right[..., :-1, :], right[..., 1:, :])
    ]
    return jnp.stack(corners).min(axis=(0, -2, -1)) <= 0


class Estimate(NamedTuple):
    value: float
    standard_error: float


def fold_probability(
    shape: tuple[int, int],
    coefficients: Coefficients,
    sigma: float = 1.0,
    *,
    draws: int = 2000,
    seed: int,
) -> Estimate:
    """The share of draws that are no diffeomorphism. If none is, the error is about 1 / `draws`."""
    require_positive("sigma", sigma)
    require_count("draws", draws)
    require_count("A side of the lattice", min(shape), 2)
    with jax.enable_x64(True):
        law = StationaryDeformation(shape, coefficients, sigma)
        batch = min(draws, max(2**21 // law.lattice.size, 1))
        keys = jax.random.split(jax.random.key(seed), math.ceil(draws / batch))
        count = 0
        for key, start in zip(keys, range(0, draws, batch), strict=True):
            if not jnp.isfinite(sample := law.sample(key, (batch,))).all():
                raise InputError("These coefficients make L singular.")
            count += int(folds(sample)[: draws - start].sum())
    shrunk = (count + 1) / (draws + 2)
    return Estimate(count / draws, math.sqrt(shrunk * (1 - shrunk) / draws))
