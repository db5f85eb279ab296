"""Inference for cutset fields."""
