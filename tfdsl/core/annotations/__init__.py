"""Reads type annotations, and checks values against them at run time."""
