"""Algorithms: SAEM, its simulation steps, evidence, and diagnostics from ArviZ."""
