"""Inference for deformable templates."""
