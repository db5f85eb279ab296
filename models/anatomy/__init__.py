"""Anatomical templates: voxels under invertible deformations with thousands of terms."""

from grenander.models.anatomy.flow import Flow, make_flow
from grenander.models.anatomy.model import Anatomy, Structured, scan_model

__all__ = ["Anatomy", "Flow", "Structured", "make_flow", "scan_model"]
