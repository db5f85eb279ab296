"""The deformable template as NumPyro models: of one image, and of a whole population."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax import Array
from jax.scipy.linalg import solve_triangular
from numpyro.infer.util import log_density

from grenander.models.scales import ScalePrior, scale_site
from grenander.models.template.splines import Splines
from grenander.models.tracing import MODEL_LOCK


class Component(NamedTuple):
    """One template and the law of its images."""

    template: Array  # α, (*control grid, channel)
    deformation_covariance: Array  # Γ
    noise_variance: Array  # σ²


class AtlasParameters(NamedTuple):
    """A mixture: every array has a leading component axis."""

    weights: Array
    components: Component


class AtlasPrior(NamedTuple):
    """Conjugate priors. A weight counts the images, or pixels, that its guess is worth."""

    template_precision: Array  # between control points; channels are independent
    deformation_covariance: Array  # Γ₀
    deformation_weight: float  # a_g
    noise_variance: float  # σ₀²
    noise_weight: float  # a_p
    mixture_weight: float  # a_ρ
    noise_floor: float = 0.0  # σ² is raised to this; see `defaults.noise_floor`
    noise: ScalePrior | None = None  # any law of σ, in place of the conjugate one


class Whitened(NamedTuple):
    """A component with its template tabulated and Γ factorised once, as samplers need it."""

    table: Array
    whitener: Array  # lower triangular W, with Γ⁻¹ = Wᵀ W
    noise_variance: Array


def whiten(splines: Splines, component: Component) -> Whitened:
    root = jnp.linalg.cholesky(component.deformation_covariance)
    whitener = solve_triangular(root, jnp.eye(len(root)), lower=True)
    return Whitened(splines.tabulate(component.template), whitener, component.noise_variance)


class _WhitenedNormal(dist.Distribution):
    """A centred Gaussian whose density takes a matrix product, not a triangular solve."""

    support = dist.constraints.real_vector
    pytree_data_fields = ("whitener",)

    def __init__(self, whitener: Array) -> None:
        self.whitener = whitener
        super().__init__(event_shape=whitener.shape[:1])

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        white = jax.random.normal(key, sample_shape + self.event_shape)
        return white @ jnp.linalg.inv(self.whitener).T

    def log_prob(self, value: Array, intermediates: None = None) -> Array:
        white = dist.Normal().log_prob(value @ self.whitener.T).sum(axis=-1)
        return white + jnp.log(jnp.diag(self.whitener)).sum()


def image_law(splines: Splines, component: Whitened, deformation: Array) -> dist.Distribution:
    mean = splines.render(component.table, deformation, tabulated=True)
    return dist.Normal(mean, jnp.sqrt(component.noise_variance)).to_event(mean.ndim)


def image_model(
    splines: Splines, component: Component | Whitened, image: Array | None = None
) -> Array:
    """One image of a known component. Sites: `deformation` and `image`."""
    if isinstance(component, Component):
        component = whiten(splines, component)
    deformation = numpyro.sample("deformation", _WhitenedNormal(component.whitener))
    return numpyro.sample("image", image_law(splines, component, deformation), obs=image)


def potential(splines: Splines, component: Whitened, image: Array, deformation: Array) -> Array:
    """−log p(image, deformation | component): the energy that every algorithm works on."""
    arguments = (splines, component, image)
    with MODEL_LOCK:
        return -log_density(image_model, arguments, {}, {"deformation": deformation})[0]


def atlas_model(
    splines: Splines,
    prior: AtlasPrior,
    images: Array | None = None,
    *,
    components: int = 1,
    count: int = 1,
    channels: int = 1,
    noise: dist.Distribution | float | None = None,
    unit: float = 1.0,
) -> Array:
    """A population with its priors. Without `images`, `count` are drawn, with `channels` each.

    Wishart and gamma laws on the precisions are inverse Wishart and inverse gamma laws on Γ and
    σ². In this form they are proper, and the slides' M-step is exactly their posterior mode.
    A mixture has the discrete site `label`. With a law for `noise`, which is `unit` times σ, that
    site stands in place of `noise_precision`.
    """
    if images is not None:
        count, channels = len(images), images.shape[-1]
    size = len(prior.template_precision)
    template_law = dist.MultivariateNormal(
        jnp.zeros(size), precision_matrix=prior.template_precision
    )
    precision_law = dist.Wishart(
        prior.deformation_weight + splines.deformation_size + 1,
        rate_matrix=prior.deformation_weight * prior.deformation_covariance,
    )
    noise_law = dist.Gamma(
        prior.noise_weight / 2 + 1, prior.noise_weight * prior.noise_variance / 2
    )
    with numpyro.plate("component", components):
        templates = numpyro.sample("template", template_law.expand((channels,)).to_event(1))
        precisions = numpyro.sample("deformation_precision", precision_law)
        if noise is None:
            noise_variances = 1 / numpyro.sample("noise_precision", noise_law)
        else:
            noise_variances = jnp.ones(components) * (scale_site("noise", noise) / unit) ** 2
    templates = templates.swapaxes(1, 2).reshape(components, *splines.control_shape, channels)
    noise_variances = jnp.maximum(noise_variances, prior.noise_floor)

    labels = jnp.zeros(count, int)
    if components > 1:
        weights = numpyro.sample(
            "weights", dist.Dirichlet(jnp.full(components, prior.mixture_weight + 1))
        )
    with numpyro.plate("images", count):
        if components > 1:
            labels = numpyro.sample("label", dist.Categorical(weights))
        roots = jnp.linalg.cholesky(jnp.linalg.inv(precisions))
        law = dist.MultivariateNormal(
            jnp.zeros((count, splines.deformation_size)), scale_tril=roots[labels]
        )
        means = jax.vmap(splines.render)(templates[labels], numpyro.sample("deformation", law))
        spreads = jnp.expand_dims(jnp.sqrt(noise_variances)[labels], range(1, means.ndim))
        return numpyro.sample(
            "image", dist.Normal(means, spreads).to_event(means.ndim - 1), obs=images
        )
