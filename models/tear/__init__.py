"""Torn templates: continuous pictures under displacements that are cutset fields."""

# ArviZ leaves a lazy stub of NumPyro behind, which breaks if a submodule is imported first.
import numpyro  # noqa: F401

from grenander.models.tear.model import Layer, TearParameters, tear_model

__all__ = ["Layer", "TearParameters", "tear_model"]
