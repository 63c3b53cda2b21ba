"""Turns a step that was written for one device into what each replica of a strategy runs.

A tensor with an axis of size `n` or `n*k`, where `n` is the size that is split, is *split*: each
replica holds the rows of its own examples. Any other tensor is *whole*, and equal on all replicas.
Each op is checked or rewritten as it is build_node, so that this stays true.

In a backward pass, the gradient of a whole tensor is the sum of what the replicas hold for it. So
the gradients of all parameters cost one all-reduce, at the end.
"""
