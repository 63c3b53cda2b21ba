"""PyTorch's fused layers."""

from functools import lru_cache

import torch
from torch.nn import functional


def _heads(x, projections, heads):
    parts = (xp.dense(x, *each).unflatten(2, (heads, -1)) for each in projections[:3])
    return [part.transpose(1, 2) for part in parts]


def _mix(q, k, v, out, **how):
    y = functional.scaled_dot_product_attention(q, k, v, **how)
    return xp.dense(y.transpose(1, 2).flatten(2), *out)


@lru_cache
def _rotation(place, size, base):
    angles = place * base ** (-torch.arange(0, size, 2) / size)
    return angles.cos().repeat(2), torch.cat([-angles.sin(), angles.sin()])


class xp:
    relu, silu, reshape, scores = torch.relu, functional.silu, torch.reshape, functional.linear

    def gelu(x):
        return functional.gelu(x, approximate="tanh")

    def dense(x, w, b=None):
        return functional.linear(x, w.T, b)

    # These permutations copy no image: they make PyTorch's "channels last" layout.
    def conv(x, kernel, b):
        y = functional.conv2d(x.permute(0, 3, 1, 2), kernel.permute(3, 2, 0, 1), b)
        return y.permute(0, 2, 3, 1)

    def pool(x):
        return functional.max_pool2d(x.permute(0, 3, 1, 2), 2).permute(0, 2, 3, 1)

    def norm(x, gain, b):
        return functional.layer_norm(x, gain.shape, gain, b)

    def rms_norm(x, gain):
        return functional.rms_norm(x, gain.shape, gain, 1e-5)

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
        if torch.compiler.is_compiling():
            seen = torch.arange(k.shape[2])[None] <= place
            return _mix(q, k, v, projections[3], attn_mask=seen), cache
        end = int(place) + 1
        return _mix(q, k[:, :, :end], v[:, :, :end], projections[3]), cache

    def attend_grouped(x, kernels, heads, cache, place, base):
        (keys, values), place = cache, int(place)
        groups, size = keys.shape[1], keys.shape[3]
        # The queries that share a key head are the rows of one product, so no key is repeated.
        q, k, v = ((x @ w).view(1, groups, -1, size) for w in kernels[:3])
        cos, sin = _rotation(place, size, base)
        q, k = (each * cos + each.roll(size // 2, -1) * sin for each in (q, k))
        keys[:, :, place : place + 1], values[:, :, place : place + 1] = k, v
        filled = keys[:, :, : place + 1], values[:, :, : place + 1]
        y = functional.scaled_dot_product_attention(q, *filled)
        return y.reshape(1, 1, heads * size) @ kernels[3], cache

    def argmax(x):
        return x.argmax(-1)

    def cross_entropy(logits, y):
        return functional.cross_entropy(logits.flatten(0, -2), y.flatten().long())


def in_mode(mode, f):
    return torch.compile(f, dynamic=False) if mode == "compiled" else f
