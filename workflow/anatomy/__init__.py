"""Anatomical atlases: from scans on disk to a template, and from a new scan to its map."""
