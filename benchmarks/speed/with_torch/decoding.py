"""Decoding with preallocated caches that are updated in place."""

from functools import partial

import torch

from benchmarks.speed.with_torch.layers import in_mode, xp


def _convert(x):
    return torch.from_numpy(x).long() if x.dtype.kind == "i" else torch.from_numpy(x)


def decode(work, mode):
    step = torch.inference_mode()(in_mode(mode, partial(work.step, xp)))
    return work.prepare(step, _convert, torch.Tensor.item)
