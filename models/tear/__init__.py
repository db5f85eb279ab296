"""Torn templates: continuous pictures under displacements that are cutset fields."""

from grenander.models.tear.model import Layer, TearParameters, tear_model

__all__ = ["Layer", "TearParameters", "tear_model"]
