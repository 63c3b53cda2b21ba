"""PyTorch, eager unless the mode is "compiled"."""
