"""The fused attention kernel, and per-example gradients by `torch.func`."""

import torch
from torch.nn import functional

from benchmarks.speed.with_torch.layers import xp
from benchmarks.speed.workloads.gradients import CNN, attention_inputs, sample
from benchmarks.speed.workloads.weights import parameters


def attention(length, mode):
    *qkv, cotangent = map(torch.from_numpy, attention_inputs(length))
    qkv = [x.requires_grad_() for x in qkv]

    def run():
        y = functional.scaled_dot_product_attention(*qkv, is_causal=True)
        return y.detach(), *torch.autograd.grad(y, qkv, cotangent)

    return run, lambda: sample(x.numpy() for x in run())


def per_example(work, mode):
    p, batch = parameters(CNN.weights, torch.from_numpy), [*map(torch.from_numpy, CNN.data())]
    gradient = torch.func.grad(lambda p, x, y: CNN.loss(xp, p, x[None], y[None]))
    step = torch.func.vmap(gradient, (None, 0, 0))
    return lambda: step(p, *batch), lambda: sample(x.numpy() for x in step(p, *batch).values())
