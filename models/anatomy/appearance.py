"""A scan's own gain, offset, noise and weight, given its deformation; and how well it then fits."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from grenander.models.anatomy.patches import Appearance, Patches, PatchFit
from grenander.models.scales import ScalePrior

_EM_STEPS = 4


class Appraisal(NamedTuple):
    appearance: Appearance
    precision: Array  # (channel, *patch): of the template's values, with the weight
    misfit: Array  # the root mean square of scan − gain × template − offset
    explained: Array  # `PatchFit.explained_share`


def _weight(residuals: Array) -> Array:
    """One over the number of voxels over which they are correlated, as if by a Gaussian filter."""
    voxels, total = jnp.ones(()), jnp.sum(residuals**2) + 1e-12
    for axis in range(1, residuals.ndim):
        correlation = (1 - jnp.sum(jnp.diff(residuals, axis=axis) ** 2) / (2 * total)).clip(
            0.01, 0.99
        )
        voxels *= jnp.sqrt(-jnp.pi / jnp.log(correlation)).clip(1)
    return 1 / voxels


def matched(
    patches: Patches, noise: ScalePrior, appearance: Appearance, template: Array, scan: Array
) -> tuple[PatchFit, Appearance]:
    """A few steps of EM from this appearance, for `template` values at the scan's sites."""

    def improve(_: int, held: tuple[PatchFit, Appearance]) -> tuple[PatchFit, Appearance]:
        fit, appearance = held
        if patches.side > 1:
            fit, appearance = fit.matched(appearance)
        variance, axes = appearance.noise_variance, tuple(range(1, scan.ndim))
        squares = variance * jnp.sum(fit.precision(variance) * fit.squares, axes)
        sd = noise.mode(appearance.weight * squares, appearance.weight * fit.counts.sum(axes))
        return fit, appearance._replace(noise_variance=sd**2)

    first = PatchFit.of(patches, appearance, template, scan), appearance
    return jax.lax.fori_loop(0, _EM_STEPS, improve, first)


def appraise(
    patches: Patches, noise: ScalePrior, appearance: Appearance, template: Array, scan: Array
) -> tuple[Appraisal, PatchFit]:
    fit, appearance = matched(patches, noise, appearance, template, scan)
    roots = patches.at_sites(jnp.sqrt(fit.precision(appearance.noise_variance)), scan.shape)
    weight = _weight(roots * fit.residuals(appearance, template, scan))
    squares = fit.residual_squares + fit.counts * fit.residual_mean**2
    misfit = jnp.sqrt(squares.sum() / fit.counts.sum())
    appraisal = Appraisal(
        appearance._replace(weight=weight),
        weight * fit.template_precision(appearance) * fit.counts / fit.counts.max(),
        misfit,
        fit.explained_share(appearance) if patches.side > 1 else 1 - misfit**2 / jnp.nanvar(scan),
    )
    return appraisal, fit
