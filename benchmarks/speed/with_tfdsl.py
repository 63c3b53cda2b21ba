"""tfdsl, with its own layers and default settings.

In each of these modules a function makes `run`, which does one timed run and returns a number.
"""

import numpy as np

import tfdsl as td
from benchmarks.speed import workloads
from tfdsl import nn


def _attention(projections, heads):
    return nn.MultiHeadAttention(*(nn.Dense(*each) for each in projections), heads, causal=True)


class xp:
    relu, reshape = nn.relu, td.reshape

    def gelu(x):
        return nn.gelu(x, approximate=True)

    def dense(x, w, b):
        return nn.Dense(w, b)(x)

    def conv(x, kernel, b):
        return nn.Conv2d(kernel, b, 1, 0)(x)

    def pool(x):
        return nn.max_pool2d(x, 2)

    def norm(x, gain, b):
        return nn.LayerNorm(gain, b)(x)

    def embed(table, ids):
        return nn.Embedding(table)(ids)

    def lstm(x, w, b, recurrent):
        return nn.LSTM(nn.Dense(w, b), recurrent)(x)[1][0]

    def attend(x, projections, heads):
        return _attention(projections, heads)(x)

    def attend_cached(x, projections, heads, cache, place):
        y, cache = _attention(projections, heads).decode(x, nn.KVCache(*cache, place))
        return y, (cache.keys, cache.values)

    def scores(x, table):
        return x @ table.T

    def argmax(x):
        return td.argmax(x, axis=-1)

    def cross_entropy(logits, y):
        return td.mean(nn.cross_entropy(logits, y))


def train(work, mode, xp=xp):
    p, optimizer = td.run(workloads.parameters(work.weights)), td.optim.adam(workloads.RATE)
    step = td.train.descent(lambda p, batch, key: work.loss(xp, p, *batch), optimizer)
    state, data = (p, optimizer.init(p)), td.data.batches(work.data(), work.batch[0])
    compiled, batches, key = td.function(step), list(data), td.random.key(0)

    def fit():
        nonlocal state
        state, history = td.train.fit(step, state, data, progress=False)
        return history["loss"][-1]

    def steps():
        nonlocal state
        for batch in batches:
            state, metrics = compiled(state, batch, key)
        return float(metrics["loss"])

    return fit if mode == "fit" else steps


def decode(mode):
    p = td.run(workloads.parameters(workloads.DECODER))
    empty = td.run([(td.zeros(workloads.CACHE),) * 2] * workloads.LAYERS)

    @td.function
    def step(p, token, place, caches):
        token, caches = workloads.decode(xp, p, token, place, caches)
        return token, place + 1, caches

    def run():
        token, place, caches, total = np.ones((1, 1), np.int32), td.asarray(0), empty, 0
        for _ in range(workloads.TOKENS):
            token, place, caches = step(p, token, place, caches)
            total += token.numpy().item()
        return total

    return run


def call(mode):
    f, x = td.function(lambda x: x * 2 + 1), td.run(td.ones(4))

    def run():
        for _ in range(workloads.CALLS):
            y = f(x)
        return y.numpy().sum()

    return run
