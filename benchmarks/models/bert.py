"""A BERT encoder with masked-word and next-sentence heads, built from a frozen config."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Annotated

import tfdsl as td
from tfdsl import F32, I32, Mask
from tfdsl.nn import Dense, Embedding, LayerNorm, gelu, softmax
from tfdsl.random import Key, split


@dataclass(frozen=True)
class Config:
    vocab: int = 53
    hidden: int = 24
    layers: int = 3
    heads: int = 4
    intermediate: int = 40
    positions: int = 17
    segments: int = 2

    @property
    def head_size(self) -> int:
        return self.hidden // self.heads


@dataclass(frozen=True)
class SelfAttention:
    query: Dense
    key: Dense
    value: Dense
    output: Dense
    config: Config

    @classmethod
    def init(cls, key: Key, config: Config) -> SelfAttention:
        width = config.heads * config.head_size
        q, k, v, o = split(key, 4)
        return cls(
            Dense.init(q, config.hidden, width),
            Dense.init(k, config.hidden, width),
            Dense.init(v, config.hidden, width),
            Dense.init(o, width, config.hidden),
            config,
        )

    def split_heads(self, x: F32) -> F32:
        shape = (*x.shape[:-1], self.config.heads, self.config.head_size)
        return td.permute_dims(td.reshape(x, shape), (0, 2, 1, 3))

    def __call__(
        self, x: Annotated[F32, "b t d"], mask: Annotated[Mask, "b t"]
    ) -> Annotated[F32, "b t d"]:
        b, t, _ = x.shape
        q = self.split_heads(self.query(x))
        k = self.split_heads(self.key(x))
        v = self.split_heads(self.value(x))
        scores = q @ k.mT / math.sqrt(self.config.head_size)
        weights = softmax(td.where(mask[:, None, None, :], scores, -1e9), axis=-1)
        context = td.permute_dims(weights @ v, (0, 2, 1, 3))
        return self.output(td.reshape(context, (b, t, -1)))


@dataclass(frozen=True)
class Layer:
    attention: SelfAttention
    norm1: LayerNorm
    up: Dense
    down: Dense
    norm2: LayerNorm

    @classmethod
    def init(cls, key: Key, config: Config) -> Layer:
        a, b, c = split(key, 3)
        return cls(
            SelfAttention.init(a, config),
            LayerNorm.init(config.hidden),
            Dense.init(b, config.hidden, config.intermediate),
            Dense.init(c, config.intermediate, config.hidden),
            LayerNorm.init(config.hidden),
        )

    def __call__(
        self, x: Annotated[F32, "b t d"], mask: Annotated[Mask, "b t"]
    ) -> Annotated[F32, "b t d"]:
        x = self.norm1(x + self.attention(x, mask))
        return self.norm2(x + self.down(gelu(self.up(x))))


@dataclass(frozen=True)
class Bert:
    words: Embedding
    positions: Embedding
    segments: Embedding
    layers: list[Layer]
    pooler: Dense
    next_sentence: Dense

    @classmethod
    def init(cls, key: Key, config: Config) -> Bert:
        keys = split(key, config.layers + 5)
        return cls(
            Embedding.init(keys[0], config.vocab, config.hidden),
            Embedding.init(keys[1], config.positions, config.hidden),
            Embedding.init(keys[2], config.segments, config.hidden),
            [Layer.init(k, config) for k in keys[5:]],
            Dense.init(keys[3], config.hidden, config.hidden),
            Dense.init(keys[4], config.hidden, 2),
        )

    def __call__(
        self, ids: Annotated[I32, "b t"], kinds: Annotated[I32, "b t"]
    ) -> tuple[Annotated[F32, "b t v"], Annotated[F32, "b 2"]]:
        x = self.words(ids) + self.positions.table[: ids.shape[1]] + self.segments(kinds)
        for layer in self.layers:
            x = layer(x, ids != 0)
        pooled = td.tanh(self.pooler(x[:, 0]))
        return x @ self.words.table.T, self.next_sentence(pooled)


def main() -> None:
    model = Bert.init(td.random.key(0), Config())
    ids = td.ones((5, 11), td.Int32)
    words, sentences = model(ids, td.zeros((5, 11), td.Int32))
    loss = td.mean(td.nn.cross_entropy(words, ids))
    print(loss + td.mean(td.nn.cross_entropy(sentences, td.zeros(5, td.Int32))))
