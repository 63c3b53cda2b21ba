"""Sizes, the shape grammar, unification and the helpers that shape rules share.

Nothing here knows about tensors, TensorFlow or mypy.
"""
