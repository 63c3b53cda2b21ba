"""Tensors, the nodes behind them, trees, records and annotations. Nothing here computes."""
