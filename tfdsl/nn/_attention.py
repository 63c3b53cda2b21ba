"""Attention, rotary position embeddings, and a key-value cache for decoding."""

from __future__ import annotations

import math
from typing import Annotated

from attrs import frozen

from tfdsl import random
from tfdsl.core.dtypes import Float32, Int32, float_info
from tfdsl.core.records import dims
from tfdsl.core.signatures import checked
from tfdsl.core.tensor import F32, I32, Mask, Of
from tfdsl.nn._dense import Compute, Dense, cast_like
from tfdsl.ops.activations import softmax
from tfdsl.ops.conversion import astype
from tfdsl.ops.creation import zeros
from tfdsl.ops.joining import concat, split
from tfdsl.ops.manipulation import permute_dims, reshape
from tfdsl.ops.ranges import arange
from tfdsl.ops.selection import check, where
from tfdsl.ops.transcendental import cos, sin
from tfdsl.ops.windows import dynamic_update_slice
from tfdsl.random import Key
from tfdsl.shapes.symbolic import Size


@checked
def attention(
    queries: Annotated[Of[Compute], "b heads t k"],
    keys: Annotated[Of[Compute], "b heads s k"],
    values: Annotated[Of[Compute], "b heads s v"],
    mask: Annotated[Mask, "#b #t s"] | None = None,
) -> Annotated[Of[Compute], "b heads t v"]:
    """`softmax(queries @ keys.mT / sqrt(k)) @ values`, over the keys where `mask` is true.

    A query for which every key is masked gets the mean of the values, rather than NaN.
    """
    scores = queries * (1 / math.sqrt(queries.shape[-1])) @ keys.mT
    if mask is not None:
        scores = where(mask[:, None], scores, float(float_info(scores.dtype).min) / 2)
    return softmax(scores) @ values


@checked
def rotary(
    x: Annotated[Of[Compute], "*batch t k"], positions: Annotated[I32, "t"], base: float = 10000.0
) -> Annotated[Of[Compute], "*batch t k"]:
    """Rotate each pair `(x[i], x[i + k//2])` by the angle `position * base ** (-2*i / k)`.

    >>> td.nn.rotary(td.asarray([[1.0, 0.0]]), td.asarray([1])).numpy().round(2)
    array([[0.54, 0.84]], dtype=float32)
    """
    first, second = split(x, 2, axis=-1)
    frequencies = base ** (astype(arange(first.shape[-1]), Float32) / -first.shape[-1])
    angles = astype(positions, Float32)[:, None] * frequencies[None]
    c, s = cast_like(cos(angles), x), cast_like(sin(angles), x)
    return concat([first * c - second * s, second * c + first * s], axis=-1)


@dims("b heads s k")
@frozen
class KVCache:
    """The keys and values of up to `s` tokens. The shape is fixed, so decoding compiles once."""

    keys: Annotated[F32, "b heads s k"]
    values: Annotated[F32, "b heads s k"]
    length: Annotated[I32, ""]
    """The number of tokens stored so far."""


@dims("d heads k")
@frozen
class MultiHeadAttention:
    """Attention over vectors of size `d`, with `heads` heads of size `k`.

    >>> layer = td.nn.MultiHeadAttention.init(td.random.key(0), 32, 4, 8, causal=True)
    >>> y, cache = layer.decode(td.ones((2, 5, 32)), layer.empty_cache(2, 100))
    >>> y.shape, int(cache.length)
    ((2, 5, 32), 5)
    """

    query: Annotated[Dense, "d heads*k"]
    key: Annotated[Dense, "d heads*k"]
    value: Annotated[Dense, "d heads*k"]
    out: Annotated[Dense, "heads*k d"]
    heads: Annotated[Size, "heads"]
    causal: bool = False
    """Whether each token attends only to itself and earlier tokens."""
    rotary_base: float | None = None
    """If set, self-attention applies `rotary` with this base to the queries and keys."""

    @staticmethod
    def init(
        key: Key,
        d: Annotated[Size, "d"],
        heads: Annotated[Size, "heads"],
        k: Annotated[Size, "k"],
        *,
        bias: bool = True,
        causal: bool = False,
        rotary_base: float | None = None,
    ) -> Annotated[MultiHeadAttention, "d heads k"]:
        last, *others = random.split(key, 4)
        query, keys, value = (Dense.init(each, d, heads * k, bias=bias) for each in others)
        out = Dense.init(last, heads * k, d, bias=bias)
        return MultiHeadAttention(query, keys, value, out, heads, causal, rotary_base)

    def _split(
        self, x: Annotated[Of[Compute], "b t heads*k"], positions: Annotated[I32, "t"] | None = None
    ) -> Annotated[Of[Compute], "b heads t k"]:
        b, t, width = x.shape
        y = permute_dims(reshape(x, (b, t, self.heads, width // self.heads)), (0, 2, 1, 3))
        if positions is None or self.rotary_base is None:
            return y
        return rotary(y, positions, self.rotary_base)

    def _merge(self, x: Annotated[Of[Compute], "b heads t k"]) -> Annotated[Of[Compute], "b t d"]:
        b, heads, t, k = x.shape
        return self.out(reshape(permute_dims(x, (0, 2, 1, 3)), (b, t, heads * k)))

    @checked
    def __call__(
        self, x: Annotated[Of[Compute], "b t d"], mask: Annotated[Mask, "#b #t t"] | None = None
    ) -> Annotated[Of[Compute], "b t d"]:
        """Attend from `x` to `x` where `mask` is true. To hide padding, use `is_token[:, None]`."""
        positions = arange(x.shape[1])
        queries, keys = self._split(self.query(x), positions), self._split(self.key(x), positions)
        if self.causal:
            earlier = positions[None, None] <= positions[None, :, None]
            mask = earlier if mask is None else mask & earlier
        return self._merge(attention(queries, keys, self._split(self.value(x)), mask))

    @checked
    def cross(
        self,
        x: Annotated[Of[Compute], "b t d"],
        context: Annotated[Of[Compute], "b s d"],
        mask: Annotated[Mask, "#b #t s"] | None = None,
    ) -> Annotated[Of[Compute], "b t d"]:
        """Attend from `x` to `context` where `mask` is true, with no causal mask or `rotary`."""
        keys, values = self._split(self.key(context)), self._split(self.value(context))
        return self._merge(attention(self._split(self.query(x)), keys, values, mask))

    def empty_cache(
        self, b: Annotated[Size, "b"], s: Annotated[Size, "s"]
    ) -> Annotated[KVCache, "b heads s k"]:
        """Create a cache for `b` sequences of up to `s` tokens."""
        empty = zeros((b, self.heads, s, self.key.kernel.shape[1] // self.heads))
        return KVCache(empty, empty, zeros((), Int32))

    @checked
    def decode(
        self,
        x: Annotated[Of[Compute], "b t d"],
        cache: Annotated[KVCache, "b heads s k"],
        mask: Annotated[Mask, "#b #t s"] | None = None,
    ) -> tuple[Annotated[Of[Compute], "b t d"], Annotated[KVCache, "b heads s k"]]:
        """Self-attend for the tokens after those in `cache`. Overflowing it is a `RunError`."""
        t, s = x.shape[1], cache.keys.shape[2]
        start = check(cache.length, cache.length + t <= s, "the KVCache is full")
        positions, offsets = start + arange(t), (0, 0, start, 0)
        new_keys, new_values = self._split(self.key(x), positions), self._split(self.value(x))
        keys = dynamic_update_slice(cache.keys, astype(new_keys, Float32), offsets)
        values = dynamic_update_slice(cache.values, astype(new_values, Float32), offsets)
        last = positions if self.causal else positions[-1:]
        seen = arange(s)[None, None] <= last[None, :, None]
        queries, seen = self._split(self.query(x), positions), seen if mask is None else mask & seen
        y = attention(queries, cast_like(keys, x), cast_like(values, x), seen)
        return self._merge(y), KVCache(keys, values, start + t)
