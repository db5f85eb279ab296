"""Registering an image across tears, known or not."""
