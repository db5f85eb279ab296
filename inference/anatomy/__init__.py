"""Fitting anatomical templates, and registering scans to them."""
