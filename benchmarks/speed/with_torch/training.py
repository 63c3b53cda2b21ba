"""Training with the fused Adam."""

from functools import partial

import torch

from benchmarks.speed.with_torch.layers import in_mode, xp
from benchmarks.speed.workloads.training import RATE
from benchmarks.speed.workloads.weights import parameters


def train(work, mode):
    weights = parameters(work.weights)
    p = {name: torch.tensor(w, requires_grad=True) for name, w in weights.items()}
    optimizer = torch.optim.Adam(p.values(), RATE, fused=True)
    parts = (torch.tensor(x).chunk(work.steps) for x in work.data())
    batches = list(zip(*parts, strict=True))
    forward = in_mode(mode, partial(work.loss, xp))

    def run():
        for batch in batches:
            optimizer.zero_grad()
            (loss := forward(p, *batch)).backward()
            optimizer.step()
        return loss.item()

    return run
