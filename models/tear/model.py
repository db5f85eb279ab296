"""image(z) = template(z − s(z)) + noise, where both components of s are cutset fields."""

from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array
from numpyro import handlers

from grenander.models.cutset import Cutset, operator
from grenander.models.cutset.model import sample_parameters
from grenander.models.errors import require_choice
from grenander.models.grid import interpolate
from grenander.models.stencil import namespace

RULES: dict[str, Any] = {"sum": jnp.sum, "union": jnp.max}  # R of equation (1)
POSE_TERMS, SHADING_TERMS = (2, 3), (4,)


class Layer(NamedTuple):
    """A template, and where the image tears it. The cutset's lattice is the image's pixels."""

    template: Any  # (y, x), read by linear interpolation
    cutset: Cutset
    zoom: Any = 1.0  # the template's samples to a pixel


class TearParameters(NamedTuple):
    """Values, or priors. `sigma` may vary by (axis, y, x); `noise` and `gaps` by (y, x)."""

    sigma: Any  # as in `FieldParameters`, for a displacement in pixels
    a: Any
    noise: Any
    gaps: Any = 0.0  # the chance that a pixel shows something that the template lacks
    gap_sd: Any = 1.0  # such a pixel is Gaussian about zero
    pose_sd: Any = 0.0  # pixels: of a shift, and of a slope from the centre to the border
    shading_sd: Any = 0.0  # of the same in grey level, and of the gain about 1


def plane_terms(shape: tuple[int, ...]) -> np.ndarray:
    """(term, y, x): a constant, and ramps along the rows and the columns."""
    ramps = (2 * np.indices(shape) + 1 - np.reshape(shape, (2, 1, 1))) / max(shape)
    return np.concatenate([np.ones((1, *shape)), ramps])


def displacement(parameters: TearParameters, field: Any, pose: Any) -> Any:
    """s, as (rows or columns, y, x)."""
    xp = namespace(pose)
    plane = xp.tensordot(pose, xp.asarray(plane_terms(field.shape[1:])), 1)
    return field + parameters.pose_sd * plane


def warped(layer: Layer, moves: Any) -> Array:
    return interpolate(layer.template[None], layer.zoom * (jnp.indices(moves.shape[1:]) - moves))[0]


def shaded(parameters: TearParameters, picture: Array, shading: Any) -> Array:
    terms = jnp.concatenate([picture[None], plane_terms(picture.shape)])
    return picture + parameters.shading_sd * jnp.tensordot(shading, terms, 1)


def pixel_log_densities(parameters: TearParameters, mean: Any, image: Any) -> tuple[Any, Any]:
    """Jointly with each pixel's showing the template, and with its lying in a gap."""
    xp = namespace(parameters, mean, image)

    def part(chance: Any, misfit: Any, spread: Any) -> Any:
        return xp.log(chance / spread / np.sqrt(2 * np.pi) + 1e-30) - (misfit / spread) ** 2 / 2

    return (
        part(1 - parameters.gaps, image - mean, parameters.noise),
        part(parameters.gaps, image, parameters.gap_sd),
    )


class _Field(dist.Distribution):
    """Two fields with L(c) f = e. As in `CutsetField`, `log_prob` leaves out det L(c)."""

    support = dist.constraints.independent(dist.constraints.real, 3)
    pytree_data_fields = ("cutset", "a", "sigma")

    def __init__(self, cutset: Cutset, parameters: TearParameters) -> None:
        self.cutset, self.a = cutset, parameters.a
        self.sigma = jnp.broadcast_to(parameters.sigma, (2, *cutset.lattice.shape))
        super().__init__(event_shape=self.sigma.shape)

    def _each(self, function: Any, fields: Array) -> Array:
        return jnp.vectorize(partial(function, self.cutset, self.a), signature="(y,x)->(y,x)")(
            fields
        )

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        return self._each(operator.solve, dist.Normal(0, self.sigma).sample(key, sample_shape))

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        law = dist.Normal(0, jnp.broadcast_to(self.sigma, value.shape))
        return law.log_prob(self._each(operator.apply, value)).sum((-3, -2, -1))


class _Pixels(dist.Distribution):
    """NaN is missing."""

    support = dist.constraints.independent(dist.constraints.real, 2)
    pytree_data_fields = ("centre", "parameters")

    def __init__(self, centre: Array, parameters: TearParameters) -> None:
        self.centre, self.parameters = centre, parameters
        super().__init__(event_shape=centre.shape, validate_args=False)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        def one(key: Array) -> Array:
            noise_key, gap_key = jax.random.split(key)
            white = jax.random.normal(noise_key, self.event_shape)
            return jnp.where(
                jax.random.bernoulli(gap_key, self.parameters.gaps, self.event_shape),
                self.parameters.gap_sd * white,
                self.centre + self.parameters.noise * white,
            )

        keys = jax.random.split(key, int(np.prod(sample_shape)))
        return jax.vmap(one)(keys).reshape(sample_shape + self.event_shape)

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        def one(image: Array) -> Array:
            parts = pixel_log_densities(self.parameters, self.centre, jnp.nan_to_num(image))
            return jnp.sum(jnp.logaddexp(*parts) * ~jnp.isnan(image))

        return jnp.vectorize(one, signature="(y,x)->()")(value)


def _torn(layer: Layer, parameters: TearParameters) -> Array:
    numpyro.factor("log_det", 2 * operator.operator_log_det(layer.cutset, parameters.a))
    field = numpyro.sample("field", _Field(layer.cutset, parameters))
    pose = numpyro.sample("pose", dist.Normal().expand(POSE_TERMS).to_event(2))
    return warped(
        layer, numpyro.deterministic("displacement", displacement(parameters, field, pose))
    )


def tear_model(
    layers: Layer | Sequence[Layer],
    priors: TearParameters,
    image: Array | None = None,
    rule: str = "sum",
) -> Array:
    """Torn templates, composed by their "sum" or their "union", which keeps the brightest.

    Sites: the parameters that have a prior; `log_det`, `field`, `pose` and `displacement`, which
    in a list of layers stand as `layer0_field` and so on; `shading`; and `image`.
    """
    require_choice("rule", rule, RULES)
    parameters, pictures = TearParameters(*sample_parameters(priors)), []
    for index, layer in enumerate([layers] if isinstance(layers, Layer) else layers):
        with nullcontext() if layer is layers else handlers.scope(None, f"layer{index}", "_"):
            pictures.append(_torn(layer, parameters))
    shading = numpyro.sample("shading", dist.Normal().expand(SHADING_TERMS).to_event(1))
    mean = shaded(parameters, RULES[rule](jnp.stack(pictures), axis=0), shading)
    return numpyro.sample("image", _Pixels(mean, parameters), obs=image)
