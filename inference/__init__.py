"""Algorithms: SAEM, its simulation steps, evidence, and diagnostics from ArviZ."""

# ArviZ leaves a lazy stub of NumPyro behind, which breaks if a submodule is imported first.
import numpyro  # noqa: F401
