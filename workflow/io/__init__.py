"""Readers and writers. They import no JAX, so that bad input is refused quickly."""
