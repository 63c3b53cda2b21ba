"""The layers that the models share."""

from __future__ import annotations

import math
from typing import Annotated

from attrs import frozen

import tfdsl as td
from tfdsl import F32, Mask, Size
from tfdsl.random import Key


@td.dims("i o")
@frozen
class Dense:
    w: Annotated[F32, "i o"]
    b: Annotated[F32, "o"]

    @staticmethod
    def init(key: Key, i: Annotated[Size, "i"], o: Annotated[Size, "o"]) -> Annotated[Dense, "i o"]:
        return Dense(td.random.normal(key, (i, o)) / math.sqrt(i), td.zeros(o))

    def __call__(self, x: Annotated[F32, "*batch i"]) -> Annotated[F32, "*batch o"]:
        return x @ self.w + self.b


@td.dims("i o")
@frozen
class Conv:
    kernel: Annotated[F32, "3 3 i o"]
    b: Annotated[F32, "o"]

    @staticmethod
    def init(key: Key, i: Annotated[Size, "i"], o: Annotated[Size, "o"]) -> Annotated[Conv, "i o"]:
        return Conv(td.random.normal(key, (3, 3, i, o)) / math.sqrt(9 * i), td.zeros(o))

    def __call__(self, x: Annotated[F32, "n h w i"]) -> Annotated[F32, "n h w o"]:
        return td.nn.conv2d(x, self.kernel, padding="same") + self.b

    def halving(self, x: Annotated[F32, "n h w i"]) -> Annotated[F32, "n (h+1)//2 (w+1)//2 o"]:
        return td.nn.conv2d(x, self.kernel, stride=2, padding="same") + self.b


@td.dims("d")
@frozen
class LayerNorm:
    gain: Annotated[F32, "d"]
    bias: Annotated[F32, "d"]

    @staticmethod
    def init(d: Annotated[Size, "d"]) -> Annotated[LayerNorm, "d"]:
        return LayerNorm(td.ones(d), td.zeros(d))

    def __call__(self, x: Annotated[F32, "*batch d"]) -> Annotated[F32, "*batch d"]:
        mean: Annotated[F32, "*batch 1"] = td.mean(x, axis=-1, keepdims=True)
        variance: Annotated[F32, "*batch 1"] = td.var(x, axis=-1, keepdims=True)
        return (x - mean) * td.rsqrt(variance + 1e-5) * self.gain + self.bias


@td.dims("d heads k")
@frozen
class Attention:
    query: Annotated[Dense, "d heads*k"]
    key: Annotated[Dense, "d heads*k"]
    value: Annotated[Dense, "d heads*k"]
    out: Annotated[Dense, "heads*k d"]
    heads: Annotated[Size, "heads"]

    @staticmethod
    def init(
        key: Key, d: Annotated[Size, "d"], heads: Annotated[Size, "heads"], k: Annotated[Size, "k"]
    ) -> Annotated[Attention, "d heads k"]:
        first, *others = td.random.split(key, 4)
        query, keys, value = (Dense.init(other, d, heads * k) for other in others)
        return Attention(query, keys, value, Dense.init(first, heads * k, d), heads)

    def split(self, x: Annotated[F32, "b t heads*k"]) -> Annotated[F32, "b heads t k"]:
        b, t, _ = x.shape
        return td.permute_dims(td.reshape(x, (b, t, self.heads, -1)), (0, 2, 1, 3))

    def attend(
        self,
        x: Annotated[F32, "b t d"],
        keys: Annotated[F32, "b heads s k"],
        values: Annotated[F32, "b heads s k"],
        visible: Annotated[Mask, "t s"] | None = None,
    ) -> Annotated[F32, "b t d"]:
        b, t, _ = x.shape
        scores = self.split(self.query(x)) @ keys.mT / math.sqrt(keys.shape[-1])
        if visible is not None:
            scores = td.where(visible, scores, -math.inf)
        mixed = td.permute_dims(td.nn.softmax(scores) @ values, (0, 2, 1, 3))
        return self.out(td.reshape(mixed, (b, t, -1)))

    def __call__(self, x: Annotated[F32, "b t d"]) -> Annotated[F32, "b t d"]:
        return self.attend(x, self.split(self.key(x)), self.split(self.value(x)))


@td.dims("d f")
@frozen
class FeedForward:
    norm: Annotated[LayerNorm, "d"]
    up: Annotated[Dense, "d f"]
    down: Annotated[Dense, "f d"]

    @staticmethod
    def init(
        key: Key, d: Annotated[Size, "d"], f: Annotated[Size, "f"]
    ) -> Annotated[FeedForward, "d f"]:
        up, down = td.random.split(key)
        return FeedForward(LayerNorm.init(d), Dense.init(up, d, f), Dense.init(down, f, d))

    def __call__(self, x: Annotated[F32, "*batch d"]) -> Annotated[F32, "*batch d"]:
        return x + self.down(td.nn.gelu(self.up(self.norm(x))))
