"""The cutset field as a NumPyro model, and its priors."""

from typing import Any, NamedTuple

import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array
from numpyro.distributions.transforms import PowerTransform
from scipy import ndimage

from grenander.models.cutset.cuts import Cutset
from grenander.models.cutset.density import CutsetField, FieldParameters
from grenander.models.cutset.perturbation import DETERMINANTS
from grenander.models.errors import require_choice


class FieldPriors(NamedTuple):
    """A prior for each of `FieldParameters`, or a number to hold it fixed."""

    sigma: dist.Distribution | float
    a: dist.Distribution | float
    noise: dist.Distribution | float = 0.0
    blur: dist.Distribution | float = 0.0
    offset_sd: dist.Distribution | float = 0.0
    smear: dist.Distribution | float | None = None


def roughness(field: np.ndarray) -> float:
    """The root mean square of Δy: about σ on a clean field, and about τ on a noisy one."""
    return float(np.sqrt(np.mean((ndimage.laplace(np.asarray(field, float)) / 4) ** 2)))


def blur_prior() -> dist.Distribution:
    """Uniform in exp(−1 / (2 blur²)), the filter's weight on a neighbour relative to its centre."""
    return dist.TransformedDistribution(dist.InverseGamma(1.0, 0.5), PowerTransform(0.5))


def sample_parameters(priors: Any) -> list[Any]:
    """A site for each field of a named tuple that holds a distribution."""
    return [
        numpyro.sample(name, prior) if isinstance(prior, dist.Distribution) else prior
        for name, prior in priors._asdict().items()
    ]


def priors_from_data(field: np.ndarray, *, smeared: bool = False) -> FieldPriors:
    """Wide priors that follow the field's units and size, and know nothing of any curve."""
    scale = roughness(field)
    return FieldPriors(
        sigma=dist.LogNormal(np.log(scale), 2.0),
        # Centred on a range of a quarter of the field's side.
        a=dist.LogNormal(np.log(4 / field.size), 2.5),
        noise=dist.HalfNormal(scale),
        blur=blur_prior(),
        offset_sd=float(np.sqrt(np.mean(np.square(field)))),
        smear=dist.LogNormal(np.log(scale), 2.0) if smeared else None,
    )


def cutset_model(
    cutset: Cutset, priors: FieldPriors, field: Array | None = None, determinant: str = "exact"
) -> Array:
    """A field that is smooth except across `cutset`, seen through blur and noise.

    Sites: the parameters that have a prior, the factor `log_det`, and `field`.
    `determinant` may also be one of the paper's: "spectrum", "first_order" or "curve_integral".
    """
    require_choice("determinant", determinant, DETERMINANTS)
    parameters = FieldParameters(*sample_parameters(priors))
    numpyro.factor("log_det", DETERMINANTS[determinant](cutset, parameters.a))
    return numpyro.sample("field", CutsetField(cutset, parameters), obs=field)
