"""Anatomical templates: voxels under invertible deformations with thousands of terms."""

from grenander.models.anatomy.flow import Flow, make_flow
from grenander.models.anatomy.model import Anatomy, Structured, scan_model
from grenander.models.anatomy.patches import Appearance, Patches
from grenander.models.anatomy.population import population_model

__all__ = [
    "Anatomy",
    "Appearance",
    "Flow",
    "Patches",
    "Structured",
    "make_flow",
    "population_model",
    "scan_model",
]
