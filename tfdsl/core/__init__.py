"""Tensors, the graph IR, trees, records and annotations. Nothing here runs a computation."""
