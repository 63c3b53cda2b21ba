"""Turns a step written for one device into the program that each replica of a strategy runs.

A tensor with an axis of size `n` or `n*k`, where `n` is the sharded size, is *sharded*: each
replica holds the rows of its own examples. Any other tensor is *replicated*: equal on all replicas.
Each op call is checked or rewritten as it is built, to preserve this invariant.

In a backward pass, the gradient of a replicated tensor is the sum of the replicas' partial
gradients. So the gradients of all parameters cost one all-reduce, at the end.
"""
