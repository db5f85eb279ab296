"""Deformable templates: each image is a warped template plus noise, y(x) = I(x − v(x)) + σ ε."""

from grenander.models.template.defaults import default_prior, default_splines
from grenander.models.template.model import (
    AtlasParameters,
    AtlasPrior,
    Component,
    atlas_model,
    image_model,
)
from grenander.models.template.splines import Splines

__all__ = [
    "AtlasParameters",
    "AtlasPrior",
    "Component",
    "Splines",
    "atlas_model",
    "default_prior",
    "default_splines",
    "image_model",
]
