"""Greedy decoding with the sizes of DistilGPT2 and SmolLM2-135M. A call gives one token."""

import itertools
from typing import NamedTuple

import numpy as np

from benchmarks.speed.workloads.transformer import feed_forward, projections, transformer_weights
from benchmarks.speed.workloads.weights import layer, noise, parameters


class Decoding(NamedTuple):
    # From `xp`, the weights, a token, its place and the caches, to the next token and caches.
    step: object
    weights: dict
    biases: bool
    # The shape of the keys of all layers, and the places that the calls go round.
    cache: tuple
    places: range

    def prepare(self, step, convert, read, stacked=False):
        """Make `run` and `check` from a framework's compiled `step`."""
        p = parameters(self.weights, convert, stacked=stacked, biases=self.biases)
        caches = [noise(self.cache, seed) for seed in (0, 1)]
        if stacked:
            caches = tuple(map(convert, caches))
        else:
            caches = [(convert(k), convert(v)) for k, v in zip(*caches, strict=True)]
        places = [convert(np.array(place, np.int32)) for place in self.places]
        token = first = convert(np.ones((1, 1), np.int32))
        turns = itertools.cycle(places)

        def run():
            nonlocal token, caches
            token, caches = step(p, token, next(turns), caches)
            return read(token)

        def check():
            nonlocal token, turns
            token, turns = first, itertools.cycle(places)
            return [run() for _ in range(4)]

        return run, check


def _gpt2(xp, p, token, place, caches):
    x, after = xp.embed(p["table"], token) + xp.embed(p["table_places"], place), []
    for i, cache in enumerate(caches):
        normal = xp.norm(x, *layer(p, f"before{i}"))
        seen, cache = xp.attend_cached(normal, projections(p, i), 12, cache, place)
        x, after = feed_forward(xp, p, i, x + seen), [*after, cache]
    return xp.argmax(xp.scores(xp.norm(x, *layer(p, "last")), p["table"])), after


def _llama(xp, p, token, place, caches):
    def block(x, p, cache, i=""):
        kernels, normal = [p[f"{name}{i}"] for name in "qkvo"], xp.rms_norm(x, p[f"before{i}"])
        seen, cache = xp.attend_grouped(normal, kernels, 9, cache, place, 1e5)
        x = x + seen
        normal = xp.rms_norm(x, p[f"after{i}"])
        hidden = xp.silu(xp.dense(normal, p[f"gate{i}"])) * xp.dense(normal, p[f"up{i}"])
        return x + xp.dense(hidden, p[f"down{i}"]), cache

    x, after = xp.embed(p["table"], token), []
    if "blocks" in p:
        x, after = xp.scan(lambda x, each: block(x, *each), x, (p["blocks"], caches))
    else:
        for i, cache in enumerate(caches):
            x, cache = block(x, p, cache, i)
            after.append(cache)
    return xp.argmax(xp.scores(xp.rms_norm(x, p["last"]), p["table"])), after


def distilgpt2(size, start):
    weights = transformer_weights(6, 768, 50257, size)
    return Decoding(_gpt2, weights, True, (6, 1, 12, size, 64), range(start, start + 8))


def smollm2(size, start):
    d, shared, hidden = 576, 192, 1536
    block = {"q": (d, d), "k": (d, shared), "v": (d, shared), "o": (d, d)}
    block |= {"gate": (d, hidden), "up": (d, hidden), "down": (hidden, d)}
    block |= {"before": (d,), "after": (d,)}
    weights = {f"{name}{i}": shape for i in range(30) for name, shape in block.items()}
    weights |= {"table": (49152, d), "last": (d,)}
    return Decoding(_llama, weights, False, (30, 1, 3, size, 64), range(start, start + 8))
