"""Trivial calls, and eager expressions."""

import torch

from benchmarks.speed.with_torch.layers import in_mode
from benchmarks.speed.workloads.overheads import CALLS, new_expressions


def call(work, mode):
    f, x = in_mode(mode, lambda x: x * 2 + 1), torch.ones(4)

    def run():
        for _ in range(CALLS):
            y = f(x)
        return y.sum().item()

    return run


def expression(work, mode):
    return new_expressions(torch, torch.ones(8, 8))
