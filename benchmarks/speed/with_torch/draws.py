"""Draws from the global generator. PyTorch has no keys, so rows need no draws of their own."""

import torch

from benchmarks.speed.workloads.draws import DROPOUT_RATE, with_check


def dropout(shape, mode):
    x = torch.ones(shape)
    return with_check(lambda: torch.nn.functional.dropout(x, DROPOUT_RATE).numpy())


def normal(shape, mode):
    return with_check(lambda: torch.randn(shape).numpy())


dropout_each, normal_each = dropout, normal
