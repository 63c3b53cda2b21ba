"""Nested containers of tensors, which JAX calls pytrees."""
