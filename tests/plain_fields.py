"""Components under the plain model, which has no roughness, outliers or smear."""

from numpyro import distributions as dist

from grenander.inference.cutset.complete import CompleteComponent
from grenander.models.cutset import Lattice, Measurement
from grenander.models.cutset.measured import FLAWS

WIDE = dist.LogNormal(0.0, 2.0)
PLAIN = {"unevenness": 0, "outlier_rate": 0}


def plain_component(field, boundary, sigma=WIDE, a=WIDE, noise=WIDE, blur=0.0):
    priors = dict.fromkeys(FLAWS, 0.0) | {"sigma": sigma, "a": a, "noise": noise, "blur": blur}
    return CompleteComponent(Lattice(field.shape, boundary), Measurement(field, priors, 1.0))
