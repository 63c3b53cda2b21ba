"""Optimizers, as pure init/update pairs."""
