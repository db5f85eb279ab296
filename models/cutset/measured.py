"""The NumPyro model that `fit_cutset`, `compare_cutsets` and `smooth_field` share.

Curves, given or under a prior, cut every component of a field. Each component has parameters of
its own, the factor for det L(c), and an observation that chooses its solver.
"""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array
from numpyro import handlers

from grenander.models.cutset import flaws
from grenander.models.cutset.arcs import ArcPrior
from grenander.models.cutset.crowding import log_crowding
from grenander.models.cutset.cuts import Cutset, traced_cutset
from grenander.models.cutset.lattice import Lattice
from grenander.models.cutset.model import FieldPriors, cutset_model
from grenander.models.cutset.survey import Survey, SurveyParameters, survey_model

type Priors = Mapping[str, dist.Distribution | float]  # a number holds its parameter fixed

FLAWS = ("smear", "leak", "unevenness", "outlier_rate")  # the plain model has none of them
PARAMETERS = ("sigma", "a", "noise", "blur", *FLAWS)


class Measurement(NamedTuple):
    """One component of a field on the lattice."""

    field: Any  # zero where there are no data
    priors: Priors  # for each of `PARAMETERS`
    scale: float  # of the field's second differences, which sizes the outliers
    survey: Survey | None = None  # for the banded solver; a plain, complete grid takes the spectral


def default_priors(scale: float, sites: int, resolution: float = 1.0) -> dict[str, Any]:
    """Wide priors that know nothing of any curve. The `resolution` is in sites."""
    return {
        "sigma": dist.LogNormal(np.log(scale), 2.0),
        "a": dist.LogNormal(np.log(4 / sites), 2.5),  # a range of a quarter of the field's side
        "noise": dist.HalfNormal(scale),
        # From none to that of a mean over the resolution, or over a site and a half. A wider blur
        # would turn a ramp that the instrument resolves into a jump.
        "blur": dist.Uniform(0.2, 0.4 * max(resolution, 1.5)),
        "smear": dist.Uniform(0.0, 2.0),
        "leak": dist.LogNormal(np.log(1e-3), 5.0),
        "unevenness": dist.HalfNormal(1.0),
        "outlier_rate": dist.Beta(0.5, 30.0),
    }


def is_absent(prior: dist.Distribution | float) -> bool:
    return not isinstance(prior, dist.Distribution) and prior == 0


def sample_priors(priors: Priors) -> dict[str, Any]:
    """A site for each distribution."""
    return {
        name: numpyro.sample(name, prior) if isinstance(prior, dist.Distribution) else prior
        for name, prior in priors.items()
    }


def plain_parameters(values: Mapping[str, Any], field: Any) -> FieldPriors:
    """The field's level is as uncertain as the field is large."""
    offset_sd = jnp.sqrt(jnp.mean(jnp.square(field)))
    return FieldPriors(values["sigma"], values["a"], values["noise"], values["blur"], offset_sd)


def survey_parameters(values: Mapping[str, Any], priors: Priors) -> SurveyParameters:
    """Without blur or leak, the solver has less to do."""
    optional = [None if is_absent(priors[name]) else values[name] for name in ("blur", "leak")]
    return SurveyParameters(
        values["sigma"], values["a"], values["noise"], values["smear"], *optional
    )


def measurement_model(cutset: Cutset, measurement: Measurement) -> Array:
    """Sites: the parameters, `roughness` and `outlier`, the factor `log_det`, and `field`."""
    field, priors, scale, survey = measurement
    values, shape = sample_priors(priors), cutset.lattice.shape
    if survey is None:
        return cutset_model(cutset, plain_parameters(values, field), jnp.asarray(field, float))
    if not is_absent(priors["unevenness"]):
        survey = survey._replace(roughness=flaws.sample_roughness(shape, values["unevenness"]))
    if not is_absent(priors["outlier_rate"]):
        further = flaws.sample_outliers(shape, values["outlier_rate"], scale)
        survey = survey._replace(variance=survey.variance + further)
    return survey_model(
        cutset, survey_parameters(values, priors), survey, jnp.asarray(field, float)
    )


def field_model(
    lattice: Lattice, curves: Cutset | Sequence[ArcPrior], measurements: Mapping[str, Measurement]
) -> None:
    """A field whose components are all cut by the same curves, in columns and rows of `lattice`.

    Unknown arcs have the sites of `ArcPrior.model`, as `arc0_pose` and so on. Where there are
    several components, their sites stand as `ux/sigma`. Run it inside `jax.enable_x64(True)`.
    """
    if not isinstance(curves, Cutset):
        arcs = []
        for index, prior in enumerate(curves):
            with handlers.scope(prefix=f"arc{index}", divider="_"):
                arcs.append(prior.model())
        numpyro.factor("crowding", log_crowding(lattice.shape, arcs))
        curves = traced_cutset(lattice, arcs)
    for name, measurement in measurements.items():
        with handlers.scope(prefix=name) if len(measurements) > 1 else nullcontext():
            measurement_model(curves, measurement)
