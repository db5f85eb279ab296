"""From a training set to mixtures of spline templates."""

import hashlib
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from grenander.inference.template.fit import Settings, fit_classes
from grenander.models.scales import ScalePrior
from grenander.models.template import default_prior, default_splines
from grenander.models.template.classes import default_scale_law
from grenander.workflow.atlas.result import Atlas
from grenander.workflow.atlas.training import Training
from grenander.workflow.atlas.tree import atlas_groups
from grenander.workflow.checkpoint import Checkpoint
from grenander.workflow.priors import check_priors, encoded

_ITERATIONS = {"hmc": 120, "gibbs": 400, "mode": 60}


def fit_mixtures(
    training: Training,
    given: dict[str, Any],
    priors: Mapping[str, Any],
    checkpoint: Checkpoint,
    *,
    progress: bool,
) -> Atlas:
    """`given` are the arguments of `fit_atlas` that the result records."""
    check_priors(priors, ("noise", "deformation_scale"), (), never_zero=("noise",))
    with jax.enable_x64(False):
        scale_law = ScalePrior.of(priors.get("deformation_scale", default_scale_law()))
        noise = (
            ScalePrior.of(priors["noise"], training.intensity.scale) if "noise" in priors else None
        )
    settings = Settings(
        components=None if given["components"] == "auto" else given["components"],
        method=given["method"],
        iterations=given["iterations"] or _ITERATIONS[given["method"]],
        attempts=1 if given["iterations"] else 4,
        draws=given["draws"] or (200 if given["bayesian"] else 75),
        bayesian=given["bayesian"],
        raise_noise=not given["plain"] and noise is None,
        scale_law=scale_law,
    )
    recorded = given | {"iterations": settings.iterations, "draws": settings.draws}
    recorded["priors"] = {name: encoded(prior) for name, prior in priors.items()}
    standardised = training.intensity.remove(training.images)
    with jax.enable_x64(False):
        splines = default_splines(
            standardised,
            spacing=given["spacing"],
            modes=given["modes"],
            photometry=not given["plain"],
        )
        data = training.images.tobytes() + str(training.labels.tolist()).encode()
        checkpoint.claim(recorded | {"data": hashlib.sha256(data).hexdigest()})
        fit = fit_classes(
            jax.random.key(given["seed"]),
            splines,
            default_prior(splines, standardised)._replace(noise=noise),
            np.split(standardised, np.cumsum(list(map(len, training.members)))[:-1]),
            settings,
            first_labels=training.first_components,
            progress=progress,
        )
        return Atlas.from_groups(atlas_groups(training, splines, fit), recorded)
