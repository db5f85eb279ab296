"""A scan's grey levels, given the template's: they match patch by patch, up to a gain and offset.

In a patch, y = (g + a) t + o + b + σ ε. The scan has one gain g and offset o. The patch's own a
(about its mean) and b are Gaussian and σ² is inverse gamma, and all three are integrated out. That
leaves a Student law whose log density is close to that of one less the local correlation squared.
"""

import math
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from scipy import special


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Patches:
    """The defaults are white Gaussian noise. Variances are multiples of the patch's σ²."""

    side: int = field(default=1, metadata={"static": True})  # in voxels
    tail: float = field(default=1e8, metadata={"static": True})  # degrees of freedom
    gain_variance: float = 0.0
    offset_variance: float = 0.0

    def sums(self, values: Array) -> Array:
        """Of (channel, *sites) over each patch."""
        ends = [(0, -length % self.side) for length in values.shape[1:]]
        values = jnp.pad(values, [(0, 0), *ends])
        for axis in range(1, values.ndim):
            split = (*values.shape[:axis], -1, self.side, *values.shape[axis + 1 :])
            values = values.reshape(split).sum(axis=axis + 1)
        return values

    def at_sites(self, values: Array, shape: tuple[int, ...]) -> Array:
        """Each patch's value at all its sites, which have this (channel, *sites) shape."""
        for axis in reversed(range(1, values.ndim)):
            values = jnp.repeat(values, self.side, axis)
            values = jax.lax.slice_in_dim(values, 0, shape[axis], axis=axis)
        return values


class Appearance(NamedTuple):
    """What is a scan's own in its grey levels. The first three have an entry for each channel."""

    gain: Array
    offset: Array
    noise_variance: Array  # the scale of the patches' σ²
    weight: Array  # the power of the likelihood: under 1, as residuals are correlated

    @classmethod
    def plain(cls, noise_variance: ArrayLike) -> Self:
        ones = jnp.ones_like(noise_variance)
        return cls(ones, 0 * ones, ones * noise_variance, jnp.ones((), ones.dtype))


def by_channel(numbers: Array, like: Array) -> Array:
    return jnp.expand_dims(numbers, range(1, like.ndim))


def _total(values: Array) -> Array:
    return values.reshape(len(values), -1).sum(axis=1)


class PatchFit(NamedTuple):
    """(channel, *patch) moments of the template's values t and of the residuals r = y − g t − o."""

    patches: Patches
    counts: Array
    template_mean: Array
    residual_mean: Array
    template_squares: Array  # these three are sums about the patch's means
    products: Array
    residual_squares: Array

    @classmethod
    def of(cls, patches: Patches, appearance: Appearance, template: Array, scan: Array) -> Self:
        """`template` has been read at the scan's sites. NaN in the scan is missing."""
        seen = ~jnp.isnan(scan)
        gain, offset = (by_channel(numbers, scan) for numbers in appearance[:2])
        residuals = jnp.where(seen, scan - offset, 0) - gain * (template := seen * template)
        counts = patches.sums(seen.astype(template.dtype))
        means = [patches.sums(values) / counts.clip(1) for values in (template, residuals)]
        return cls(
            patches,
            counts,
            means[0],
            means[1],
            patches.sums(template**2) - counts * means[0] ** 2,
            patches.sums(template * residuals) - counts * means[0] * means[1],
            patches.sums(residuals**2) - counts * means[1] ** 2,
        )

    @property
    def gain_shrinkage(self) -> Array:
        """The posterior variance of the patch's own gain, over its prior variance."""
        return 1 / (1 + self.patches.gain_variance * self.template_squares.clip(0))

    @property
    def offset_shrinkage(self) -> Array:
        return 1 / (1 + self.patches.offset_variance * self.counts)

    @property
    def own_gain(self) -> Array:
        """Its posterior mean."""
        return self.patches.gain_variance * self.gain_shrinkage * self.products

    @property
    def squares(self) -> Array:
        """The residuals' quadratic form, at σ² = 1."""
        within = self.residual_squares - self.own_gain * self.products
        return within + self.counts * self.offset_shrinkage * self.residual_mean**2

    def _scale(self, noise_variance: Array) -> Array:
        return self.patches.tail * by_channel(noise_variance, self.counts)

    def precision(self, noise_variance: Array) -> Array:
        """The posterior mean of 1 / σ²."""
        return (self.patches.tail + self.counts) / (self._scale(noise_variance) + self.squares)

    def energy(self, noise_variance: Array) -> Array:
        """−log p(scan), less `log_normaliser`, which in a large scan would drown it in rounding."""
        misfit = jnp.log1p(self.squares / self._scale(noise_variance))
        terms = (self.patches.tail + self.counts) * misfit - jnp.log(self.gain_shrinkage)
        return terms.sum() / 2

    def log_normaliser(self, noise_variance: Array) -> Array:
        tail, counts = self.patches.tail, np.arange(self.patches.side ** (self.counts.ndim - 1) + 1)
        gammas = special.gammaln((tail + counts) / 2) - special.gammaln(tail / 2)
        table = jnp.asarray(gammas - counts / 2 * math.log(tail * math.pi), float)
        scales = self.counts * jnp.log(by_channel(noise_variance, self.counts))
        return (
            table[self.counts.astype(int)] + (jnp.log(self.offset_shrinkage) - scales) / 2
        ).sum()

    def matched(self, appearance: Appearance) -> tuple[Self, Appearance]:
        """With the scan's gain and offset after a step of EM: least squares at these precisions."""
        precision = self.precision(appearance.noise_variance)
        within = precision * self.gain_shrinkage
        between = precision * self.offset_shrinkage * self.counts

        def centred(means: Array) -> tuple[Array, Array]:
            overall = _total(between * means) / _total(between)
            return overall, means - by_channel(overall, means)

        (level, levels), (error, errors) = map(centred, (self.template_mean, self.residual_mean))
        gain = _total(within * self.products + between * levels * errors)
        gain /= _total(within * self.template_squares + between * levels**2) + 1e-6
        offset, more = error - gain * level, by_channel(gain, precision)
        products = self.products - more * self.template_squares
        fit = self._replace(
            residual_mean=self.residual_mean - more * self.template_mean - by_channel(offset, more),
            products=products,
            residual_squares=self.residual_squares - more * (self.products + products),
        )
        return fit, appearance._replace(
            gain=appearance.gain + gain, offset=appearance.offset + offset
        )

    def residuals(self, appearance: Appearance, template: Array, scan: Array) -> Array:
        """At the sites, less what each patch's own gain and offset explain. Zero where missing."""
        gain = by_channel(appearance.gain, scan) + self.own_gain
        offset = (1 - self.offset_shrinkage) * self.residual_mean
        offset += by_channel(appearance.offset, scan) - self.own_gain * self.template_mean
        gain, offset = (self.patches.at_sites(values, scan.shape) for values in (gain, offset))
        return jnp.where(jnp.isnan(scan), 0, jnp.nan_to_num(scan) - gain * template - offset)

    def template_precision(self, appearance: Appearance) -> Array:
        """A bound on the energy's curvature in t: in its steps within a patch, and in its mean."""
        gain, precision = (
            by_channel(appearance.gain, self.counts),
            self.precision(appearance.noise_variance),
        )
        uncertainty = self.patches.gain_variance * self.gain_shrinkage
        within = (gain + self.own_gain) ** 2 * precision + uncertainty
        return jnp.maximum(within, gain**2 * precision * self.offset_shrinkage)

    def explained_share(self, appearance: Appearance) -> Array:
        """Of the scan's variance within its patches, by the template: a local R²."""
        gain = by_channel(appearance.gain, self.counts)
        products = self.products + gain * self.template_squares
        squares = self.residual_squares + gain * (self.products + products)
        left = self.residual_squares - self.own_gain * self.products
        return 1 - left.sum() / (squares.sum() + 1e-12)


def template_pull(patches: Patches, appearance: Appearance, template: Array, scan: Array) -> Array:
    """The gradient of log p(scan) in the template's values at the sites."""

    def energy(values: Array) -> Array:
        return PatchFit.of(patches, appearance, values, scan).energy(appearance.noise_variance)

    return -jax.grad(energy)(template)


def draw_scan(key: Array, patches: Patches, appearance: Appearance, template: Array) -> Array:
    """Given the template's values at the sites."""
    shape, keys = template.shape, jax.random.split(key, 3)
    means = patches.sums(template) / patches.sums(jnp.ones(shape))
    precisions = jax.random.gamma(keys[0], patches.tail / 2, means.shape) / (patches.tail / 2)
    sd = jnp.sqrt(by_channel(appearance.noise_variance, means) / precisions)
    gains, offsets = jax.random.normal(keys[1], (2, *means.shape))
    gains *= jnp.sqrt(patches.gain_variance)
    offsets = offsets * jnp.sqrt(patches.offset_variance) - gains * means
    sd, gains, offsets = (patches.at_sites(values, shape) for values in (sd, gains, offsets))
    errors = sd * (gains * template + offsets + jax.random.normal(keys[2], shape))
    gain, offset = (by_channel(numbers, template) for numbers in appearance[:2])
    return gain * template + offset + errors
