"""Densities: the NumPyro models and the mathematics under them, one subpackage a family."""
