"""A decoder-only transformer, with a cache of keys and values for generating."""

from __future__ import annotations

from typing import Annotated

from attrs import frozen

import tfdsl as td
from tfdsl import F32, I32, Size
from tfdsl.random import Key

from .layers import Attention, FeedForward, LayerNorm


@td.dims("b heads s k")
@frozen
class Cache:
    keys: Annotated[F32, "b heads s k"]
    values: Annotated[F32, "b heads s k"]


@td.dims("d heads k f")
@frozen
class Block:
    norm: Annotated[LayerNorm, "d"]
    attention: Annotated[Attention, "d heads k"]
    feed_forward: Annotated[FeedForward, "d f"]

    def __call__(
        self, x: Annotated[F32, "b t d"], cache: Annotated[Cache, "b heads s k"]
    ) -> tuple[Annotated[F32, "b t d"], Annotated[Cache, "b heads s+t k"]]:
        attention, normed = self.attention, self.norm(x)
        t, s = x.shape[1], cache.keys.shape[2]
        keys = td.concat([cache.keys, attention.split(attention.key(normed))], axis=2)
        values = td.concat([cache.values, attention.split(attention.value(normed))], axis=2)
        visible = td.tril(td.ones((t, s + t), td.Bool), k=s)
        x = x + attention.attend(normed, keys, values, visible)
        return self.feed_forward(x), Cache(keys, values)


@td.dims("v context d heads k f")
@frozen
class Transformer:
    embedding: Annotated[F32, "v d"]
    positions: Annotated[F32, "context d"]
    blocks: tuple[Annotated[Block, "d heads k f"], ...]
    norm: Annotated[LayerNorm, "d"]

    def empty_caches(self, b: Annotated[Size, "b"]) -> list[Annotated[Cache, "b heads 0 k"]]:
        attention = self.blocks[0].attention
        k = attention.key.w.shape[1] // attention.heads
        nothing = td.zeros((b, attention.heads, 0, k))
        return [Cache(nothing, nothing) for _ in self.blocks]

    def __call__(
        self, tokens: Annotated[I32, "b t"], caches: list[Annotated[Cache, "b heads s k"]]
    ) -> tuple[Annotated[F32, "b t v"], list[Annotated[Cache, "b heads s+t k"]]]:
        t, s = tokens.shape[1], caches[0].keys.shape[2]
        x: F32 = self.embedding[tokens] + self.positions[s : s + t]
        longer: list[Cache] = []
        for block, cache in zip(self.blocks, caches, strict=True):
            x, cache = block(x, cache)
            longer.append(cache)
        return self.norm(x) @ self.embedding.T, longer


Model = Annotated[Transformer, "v context d heads k f"]


def init(
    key: Key,
    v: Annotated[Size, "v"],
    context: Annotated[Size, "context"],
    d: Annotated[Size, "d"],
    heads: Annotated[Size, "heads"],
    k: Annotated[Size, "k"],
    f: Annotated[Size, "f"],
    depth: int,
) -> Model:
    def block(key: Key) -> Annotated[Block, "d heads k f"]:
        first, second = td.random.split(key)
        attention = Attention.init(first, d, heads, k)
        return Block(LayerNorm.init(d), attention, FeedForward.init(second, d, f))

    words, places, *others = td.random.split(key, depth + 2)
    embedding = td.random.normal(words, (v, d)) * 0.1
    positions = td.random.normal(places, (context, d)) * 0.1
    return Transformer(embedding, positions, tuple(map(block, others)), LayerNorm.init(d))


def loss(model: Model, tokens: Annotated[I32, "b t"]) -> Annotated[F32, ""]:
    logits, _ = model(tokens[:, :-1], model.empty_caches(tokens.shape[0]))
    return td.mean(td.nn.cross_entropy(logits, tokens[:, 1:]))


def generate(
    model: Model, prompt: Annotated[I32, "b t"], n: Annotated[Size, "n"]
) -> Annotated[I32, "b t+n"]:
    tokens, fresh, caches = prompt, prompt, model.empty_caches(prompt.shape[0])
    for _ in range(n):
        logits, caches = model(fresh, caches)
        fresh = td.argmax(logits[:, -1], axis=-1)[:, None]
        tokens = td.concat([tokens, fresh], axis=1)
    return tokens


def example(key: Key) -> tuple[Annotated[Transformer, "29 31 11 5 7 13"], Annotated[I32, "3 18"]]:
    return init(key, 29, 31, 11, 5, 7, 13, depth=2), td.random.randint(key, (3, 18), 0, 29)
