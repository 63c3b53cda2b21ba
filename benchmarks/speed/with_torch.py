"""PyTorch with its fused layers and fused Adam, eager or compiled."""

from functools import partial

import torch
from torch.nn import functional

from benchmarks.speed import workloads


def _heads(x, projections, heads):
    parts = (xp.dense(x, *each).unflatten(2, (heads, -1)) for each in projections[:3])
    return [part.transpose(1, 2) for part in parts]


def _mix(q, k, v, out, **how):
    y = functional.scaled_dot_product_attention(q, k, v, **how)
    return xp.dense(y.transpose(1, 2).flatten(2), *out)


class xp:
    relu, reshape, scores = torch.relu, torch.reshape, functional.linear

    def gelu(x):
        return functional.gelu(x, approximate="tanh")

    def dense(x, w, b):
        return functional.linear(x, w.T, b)

    # These permutations copy no image: they make PyTorch's "channels last" layout.
    def conv(x, kernel, b):
        y = functional.conv2d(x.permute(0, 3, 1, 2), kernel.permute(3, 2, 0, 1), b)
        return y.permute(0, 2, 3, 1)

    def pool(x):
        return functional.max_pool2d(x.permute(0, 3, 1, 2), 2).permute(0, 2, 3, 1)

    def norm(x, gain, b):
        return functional.layer_norm(x, gain.shape, gain, b)

    def embed(table, ids):
        return functional.embedding(ids, table)

    def lstm(x, w, b, recurrent):
        zero = x.new_zeros(1, len(x), len(recurrent))
        weights = [w.T.contiguous(), recurrent.T.contiguous(), b, torch.zeros_like(b)]
        return torch.lstm(x, (zero, zero), weights, True, 1, 0.0, True, False, True)[1][0]

    def attend(x, projections, heads):
        return _mix(*_heads(x, projections, heads), projections[3], is_causal=True)

    def attend_cached(x, projections, heads, cache, place):
        q, *new = _heads(x, projections, heads)
        k, v = (old.index_copy_(2, place[None], x) for old, x in zip(cache, new, strict=True))
        seen = torch.arange(workloads.TOKENS)[None] <= place
        return _mix(q, k, v, projections[3], attn_mask=seen), cache

    def argmax(x):
        return x.argmax(-1)

    def cross_entropy(logits, y):
        return functional.cross_entropy(logits.flatten(0, -2), y.flatten().long())


def _in(mode, f):
    return torch.compile(f, dynamic=False) if mode == "compiled" else f


def train(work, mode):
    weights = workloads.parameters(work.weights)
    p = {name: torch.tensor(w, requires_grad=True) for name, w in weights.items()}
    optimizer = torch.optim.Adam(p.values(), workloads.RATE, fused=True)
    parts = (torch.tensor(x).chunk(work.steps) for x in work.data())
    batches = list(zip(*parts, strict=True))
    forward = _in(mode, partial(work.loss, xp))

    def run():
        for batch in batches:
            optimizer.zero_grad()
            (loss := forward(p, *batch)).backward()
            optimizer.step()
        return loss.item()

    return run


def decode(mode):
    p = {name: torch.from_numpy(w) for name, w in workloads.parameters(workloads.DECODER).items()}
    step = _in(mode, partial(workloads.decode, xp))

    @torch.no_grad()
    def run():
        token, total = torch.ones((1, 1), dtype=torch.long), 0
        caches = [[torch.zeros(workloads.CACHE) for _ in "kv"] for _ in range(workloads.LAYERS)]
        for place in torch.arange(workloads.TOKENS):
            token, _ = step(p, token, place, caches)
            total += token.item()
        return total

    return run


def call(mode):
    f, x = _in(mode, lambda x: x * 2 + 1), torch.ones(4)

    def run():
        for _ in range(workloads.CALLS):
            y = f(x)
        return y.sum().item()

    return run
