"""The layers of `td.nn`."""

import tfdsl as td
from tfdsl import nn


def _attention(projections, heads):
    return nn.MultiHeadAttention(*(nn.Dense(*each) for each in projections), heads, causal=True)


class xp:
    relu, silu, reshape, scan = nn.relu, nn.silu, td.reshape, td.scan

    def gelu(x):
        return nn.gelu(x, approximate=True)

    def dense(x, w, b=None):
        return nn.Dense(w, b)(x)

    def conv(x, kernel, b, stride=1, padding=0):
        return nn.Conv2d(kernel, b, stride, padding)(x)

    def depthwise(x, kernel, b, stride, padding):
        return nn.DepthwiseConv2d(kernel, b, stride, padding)(x)

    def average(x):
        return td.mean(x, axis=(1, 2))

    def pool(x):
        return nn.max_pool2d(x, 2)

    def norm(x, gain, b):
        return nn.LayerNorm(gain, b)(x)

    def rms_norm(x, gain):
        return nn.RMSNorm(gain, 1e-5)(x)

    def embed(table, ids):
        return nn.Embedding(table)(ids)

    def lstm(x, w, b, recurrent):
        return nn.LSTM(nn.Dense(w, b), recurrent)(x)[1][0]

    def attend(x, projections, heads):
        return _attention(projections, heads)(x)

    def attend_cached(x, projections, heads, cache, place):
        y, cache = _attention(projections, heads).decode(x, nn.KVCache(*cache, place))
        return y, (cache.keys, cache.values)

    def attend_grouped(x, kernels, heads, cache, place, base):
        groups = cache[0].shape[1]
        layer = nn.GroupedQueryAttention(*map(nn.Dense, kernels), heads, groups, True, base)
        y, cache = layer.decode(x, nn.KVCache(*cache, place))
        return y, (cache.keys, cache.values)

    def scores(x, table):
        return x @ table.T

    def argmax(x):
        return td.argmax(x, axis=-1)

    def cross_entropy(logits, y):
        return td.mean(nn.cross_entropy(logits, y))
