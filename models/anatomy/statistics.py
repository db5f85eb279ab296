"""What a scan adds to the sufficient statistics, and the parameters that follow from their sums.

K interpolates the template where a scan reads it. Kᵀ W K would take 14 numbers a voxel, so the
M-step maximises a bound that touches the density at the present template, in which that matrix is
lumped on its diagonal (De Pierro, 1995). Its fixed point is the density's maximum.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import ndimage

from grenander.models.anatomy.appearance import Appraisal, appraise
from grenander.models.anatomy.flow import Flow
from grenander.models.anatomy.model import Anatomy, Structured
from grenander.models.anatomy.patches import Appearance, by_channel, template_pull
from grenander.models.anatomy.prior import BANDS, Prior
from grenander.models.grid import interpolate, spread
from grenander.models.scales import ScalePrior

TEMPLATE_SD = 10.0  # of each voxel's prior, on standardised scans
_ROUGH_PRECISION = 30.0  # of a scan's values, against which the template's prior is weak


class TemplateSums(NamedTuple):
    """(channel, *template shape). The energy's bound is coverage × α² / 2 − projection × α."""

    projection: Any
    coverage: Any
    presence: Any  # Kᵀ 1 over the sites that have data


@jax.jit
def scan_statistics(
    flow: Flow,
    anatomy: Anatomy,
    noise: ScalePrior,
    scan: Array,
    appearance: Appearance,
    deformation: Array,
    is_rough: Array,
) -> tuple[TemplateSums, Appraisal]:
    """The patches' offsets take up changes of the template over many voxels, and slow EM down.

    So `is_rough` sums leave the patches out, and lead to the mean of the scans.
    """
    sources, seen, patches = flow.sources(deformation), ~jnp.isnan(scan), anatomy.patches
    values = interpolate(anatomy.template, sources)
    appraisal, fit = appraise(patches, noise, appearance, values, scan)
    appearance = appraisal.appearance
    gain, offset = (by_channel(numbers, scan) for numbers in appearance[:2])
    rough = gain * jnp.nan_to_num(scan - gain * values - offset), gain**2 * seen
    precision = patches.at_sites(fit.template_precision(appearance), scan.shape)
    exact = template_pull(patches, appearance, values, scan), precision * seen
    parts = [
        jnp.where(is_rough, _ROUGH_PRECISION * first, appearance.weight * second)
        for first, second in zip(rough, exact, strict=True)
    ]
    sums = spread(flow.template_shape, sources, jnp.concatenate([*parts, seen[:1]]))
    pull, coverage = jnp.split(sums[:-1], 2)
    return TemplateSums(coverage * anatomy.template + pull, coverage, sums[-1]), appraisal


def best_template(prior: Prior, sums: TemplateSums, count: int, template: np.ndarray) -> np.ndarray:
    """From the means of `count` scans' sums. Its prior is bounded about the present `template`."""
    bound = 4 * (template.ndim - 1) * prior.smoothness
    bends = np.stack([ndimage.laplace(channel, mode="nearest") for channel in template])
    projection = count * sums.projection + bound * template + prior.smoothness * bends
    return projection / (count * sums.coverage + bound + TEMPLATE_SD**-2)


def filled(template: np.ndarray, is_known: np.ndarray) -> np.ndarray:
    """Where it is not known, it goes on smoothly from where it is, as its prior would have it."""
    if is_known.all():
        return template
    nearest = ndimage.distance_transform_edt(~is_known, return_distances=False, return_indices=True)
    extended = template[:, *nearest]
    return np.where(is_known, template, ndimage.uniform_filter(extended, (1, *[3] * is_known.ndim)))


def best_covariance(
    prior: Prior, terms: np.ndarray, squares: np.ndarray, moment: np.ndarray, count: int
) -> tuple[Structured, np.ndarray]:
    """Γ and its strains, from the mean `squares` of some `terms`, and β βᵀ among the free ones.

    Octaves beyond those terms take the last one's strain.
    """
    is_free, bands = np.isin(terms, prior.free), prior.bands[terms]
    white = squares / prior.variances[terms]

    def strains_of(is_chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        sums, sizes = (np.bincount(bands, is_chosen * part, BANDS) for part in (white, 1.0))
        return prior.strain.mode(count * sums, count * sizes), sizes > 0

    (strains, is_learned), (centres, _) = strains_of(~is_free), strains_of(is_free)
    strains = np.where(is_learned, strains, centres)
    strains[bands.max() :] = strains[bands.max()]
    centre = np.diag(prior.variances[prior.free] * centres[prior.bands[prior.free]] ** 2)
    block = (count * moment + prior.weight * centre) / (count + prior.weight)
    return prior.covariance(strains, block), np.stack([strains, centres])
