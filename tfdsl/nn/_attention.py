"""Attention layers, and a key-value cache for decoding."""

from __future__ import annotations

from typing import Annotated, Any, Generic, TypeAlias

from attrs import frozen

from tfdsl import random
from tfdsl.core.dtypes import Int32
from tfdsl.core.records import dims
from tfdsl.core.signatures import checked
from tfdsl.core.tensor import I32, Mask, Of
from tfdsl.nn._dense import Dense
from tfdsl.nn._dot_product import (
    AttentionMask,
    HeadMask,
    attention,
    check_rotary_size,
    limit_mask,
    rotary,
)
from tfdsl.nn._dtypes import FLOAT32, Compute, Stored, Weight, cast
from tfdsl.nn._groups import check_groups
from tfdsl.ops.creation import zeros
from tfdsl.ops.manipulation import permute_dims, reshape
from tfdsl.ops.ranges import arange
from tfdsl.ops.selection import check
from tfdsl.ops.windows import dynamic_update_slice
from tfdsl.random import Key
from tfdsl.shapes.errors import ShapeError
from tfdsl.shapes.relations import at_most
from tfdsl.shapes.symbolic import Size

_SelfMask: TypeAlias = Annotated[Mask, "#b #t t"] | Annotated[HeadMask, "#b #heads #t t"] | None


@dims("b heads s k")
@frozen
class KVCache(Generic[Weight]):
    """The keys and values of up to `s` tokens. The shape is fixed, so decoding compiles once."""

    keys: Annotated[Of[Weight], "b heads s k"]
    values: Annotated[Of[Weight], "b heads s k"]
    length: Annotated[I32, ""]
    """The number of tokens stored so far in each row, counting padding."""


@dims("d heads k")
@frozen
class MultiHeadAttention(Generic[Weight]):
    """Attention over vectors of size `d`, with `heads` heads of size `k`.

    In its methods, `mask`, `bias`, `window`, `dropout` and `key` are those of `attention`.
    `positions` replaces the tokens' indices in `rotary`, for a batch whose rows are padded.

    >>> layer = td.nn.MultiHeadAttention.init(td.random.key(0), 32, 4, 8, causal=True)
    >>> y, cache = layer.decode(td.ones((2, 5, 32)), layer.empty_cache(2, 100))
    >>> y.shape, int(cache.length)
    ((2, 5, 32), 5)
    """

    query: Annotated[Dense[Weight], "d heads*k"]
    key: Annotated[Dense[Weight], "d heads*k"]
    value: Annotated[Dense[Weight], "d heads*k"]
    out: Annotated[Dense[Weight], "heads*k d"]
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
        dtype: type[Stored] = FLOAT32,
    ) -> Annotated[MultiHeadAttention[Stored], "d heads k"]:
        if rotary_base is not None:
            check_rotary_size(k)
        query, keys, value, out = _projections(key, d, heads * k, heads * k, bias, dtype)
        return MultiHeadAttention(query, keys, value, out, heads, causal, rotary_base)

    @checked
    def __call__(
        self,
        x: Annotated[Of[Compute], "b t d"],
        mask: _SelfMask = None,
        *,
        positions: Annotated[I32, "#b t"] | None = None,
        bias: Annotated[Of[Compute], "#b #heads #t t"] | None = None,
        window: int | None = None,
        dropout: float = 0.0,
        key: Key | None = None,
    ) -> Annotated[Of[Compute], "b t d"]:
        """Attend from `x` to `x` where `mask` is true. To hide padding, use `is_token[:, None]`."""
        return _attend(self, x, mask, positions, bias=bias, window=window, dropout=dropout, key=key)

    @checked
    def cross(
        self,
        x: Annotated[Of[Compute], "b t d"],
        context: Annotated[Of[Compute], "b s d"],
        mask: AttentionMask = None,
        *,
        bias: Annotated[Of[Compute], "#b #heads #t s"] | None = None,
        dropout: float = 0.0,
        key: Key | None = None,
    ) -> Annotated[Of[Compute], "b t d"]:
        """Attend from `x` to `context` where `mask` is true, with no causal mask or `rotary`."""
        parts = _project(self, x, context)
        return _merge(self, attention(*parts, mask, bias=bias, dropout=dropout, key=key))

    def empty_cache(
        self, b: Annotated[Size, "b"], s: Annotated[Size, "s"], *, dtype: type[Stored] = FLOAT32
    ) -> Annotated[KVCache[Stored], "b heads s k"]:
        """Create a cache for `b` sequences of up to `s` tokens, which it stores in `dtype`."""
        empty = zeros((b, self.heads, s, self.key.kernel.shape[1] // self.heads), dtype)
        return KVCache(empty, empty, zeros((), Int32))

    @checked
    def decode(
        self,
        x: Annotated[Of[Compute], "b t d"],
        cache: Annotated[KVCache[Stored], "b heads s k"],
        mask: AttentionMask = None,
        *,
        positions: Annotated[I32, "#b t"] | None = None,
        bias: Annotated[Of[Compute], "#b #heads #t s"] | None = None,
        window: int | None = None,
    ) -> tuple[Annotated[Of[Compute], "b t d"], Annotated[KVCache[Stored], "b heads s k"]]:
        """Self-attend for the tokens after those in `cache`. Overflowing it is a `RunError`."""
        return _decode(self, x, cache, mask, positions, bias, window)


@dims("d heads groups k")
@frozen
class GroupedQueryAttention(Generic[Weight]):
    """`MultiHeadAttention` whose keys, values and cache have only `groups` heads.

    Each serves `heads // groups` query heads. With one group, this is multi-query attention.

    >>> layer = td.nn.GroupedQueryAttention.init(td.random.key(0), 32, 4, 2, 8, causal=True)
    >>> y, cache = layer.decode(td.ones((3, 5, 32)), layer.empty_cache(3, 100))
    >>> y.shape, cache.keys.shape
    ((3, 5, 32), (3, 2, 100, 8))
    """

    query: Annotated[Dense[Weight], "d heads*k"]
    key: Annotated[Dense[Weight], "d groups*k"]
    value: Annotated[Dense[Weight], "d groups*k"]
    out: Annotated[Dense[Weight], "heads*k d"]
    heads: Annotated[Size, "heads"]
    groups: Annotated[Size, "groups"]
    causal: bool = False
    rotary_base: float | None = None

    @staticmethod
    def init(
        key: Key,
        d: Annotated[Size, "d"],
        heads: Annotated[Size, "groups*r"],
        groups: Annotated[Size, "groups"],
        k: Annotated[Size, "k"],
        *,
        bias: bool = True,
        causal: bool = False,
        rotary_base: float | None = None,
        dtype: type[Stored] = FLOAT32,
    ) -> Annotated[GroupedQueryAttention[Stored], "d groups*r groups k"]:
        check_groups("GroupedQueryAttention", groups, heads, "heads")
        if rotary_base is not None:
            check_rotary_size(k)
        query, keys, value, out = _projections(key, d, heads * k, groups * k, bias, dtype)
        return GroupedQueryAttention(query, keys, value, out, heads, groups, causal, rotary_base)

    @checked
    def __call__(
        self,
        x: Annotated[Of[Compute], "b t d"],
        mask: _SelfMask = None,
        *,
        positions: Annotated[I32, "#b t"] | None = None,
        bias: Annotated[Of[Compute], "#b #heads #t t"] | None = None,
        window: int | None = None,
        dropout: float = 0.0,
        key: Key | None = None,
    ) -> Annotated[Of[Compute], "b t d"]:
        """Attend from `x` to `x` where `mask` is true. To hide padding, use `is_token[:, None]`."""
        return _attend(self, x, mask, positions, bias=bias, window=window, dropout=dropout, key=key)

    @checked
    def cross(
        self,
        x: Annotated[Of[Compute], "b t d"],
        context: Annotated[Of[Compute], "b s d"],
        mask: AttentionMask = None,
        *,
        bias: Annotated[Of[Compute], "#b #heads #t s"] | None = None,
        dropout: float = 0.0,
        key: Key | None = None,
    ) -> Annotated[Of[Compute], "b t d"]:
        """Attend from `x` to `context` where `mask` is true, with no causal mask or `rotary`."""
        parts = _project(self, x, context)
        return _merge(self, attention(*parts, mask, bias=bias, dropout=dropout, key=key))

    def empty_cache(
        self, b: Annotated[Size, "b"], s: Annotated[Size, "s"], *, dtype: type[Stored] = FLOAT32
    ) -> Annotated[KVCache[Stored], "b groups s k"]:
        """Create a cache for `b` sequences of up to `s` tokens, which it stores in `dtype`."""
        empty = zeros((b, self.groups, s, self.key.kernel.shape[1] // self.groups), dtype)
        return KVCache(empty, empty, zeros((), Int32))

    @checked
    def decode(
        self,
        x: Annotated[Of[Compute], "b t d"],
        cache: Annotated[KVCache[Stored], "b groups s k"],
        mask: AttentionMask = None,
        *,
        positions: Annotated[I32, "#b t"] | None = None,
        bias: Annotated[Of[Compute], "#b #heads #t s"] | None = None,
        window: int | None = None,
    ) -> tuple[Annotated[Of[Compute], "b t d"], Annotated[KVCache[Stored], "b groups s k"]]:
        """Self-attend for the tokens after those in `cache`. Overflowing it is a `RunError`."""
        return _decode(self, x, cache, mask, positions, bias, window)


_Layer: TypeAlias = MultiHeadAttention[Any] | GroupedQueryAttention[Any]
_Heads: TypeAlias = tuple[Of[Compute], Of[Compute], Of[Compute]]


def _projections(
    key: Key, d: int, width: int, shared: int, bias: bool, dtype: type[Stored]
) -> list[Dense[Stored]]:
    last, *others = random.split(key, 4)
    sizes = zip([*others, last], (d, d, d, width), (width, shared, shared, d), strict=True)
    return [Dense.init(each, i, o, bias=bias, dtype=dtype) for each, i, o in sizes]


def _split_heads(x: Of[Compute], heads: int) -> Of[Compute]:
    b, t, width = x.shape
    return permute_dims(reshape(x, (b, t, heads, width // heads)), (0, 2, 1, 3))


def _merge(layer: _Layer, x: Of[Compute]) -> Of[Compute]:
    b, heads, t, k = x.shape
    return layer.out(reshape(permute_dims(x, (0, 2, 1, 3)), (b, t, heads * k)))


def _project(layer: _Layer, x: Of[Compute], context: Of[Compute]) -> _Heads[Compute]:
    """The queries of `x`, and the keys and values of `context`."""
    groups = layer.groups if isinstance(layer, GroupedQueryAttention) else layer.heads
    return (
        _split_heads(layer.query(x), layer.heads),
        _split_heads(layer.key(context), groups),
        _split_heads(layer.value(context), groups),
    )


def _project_self(
    layer: _Layer, x: Of[Compute], places: I32, positions: I32 | None
) -> _Heads[Compute]:
    """The queries, keys and values of `x`, rotated by `positions`, or else by `places`."""
    queries, keys, values = _project(layer, x, x)
    if (base := layer.rotary_base) is not None:
        positions = places if positions is None else positions
        return rotary(queries, positions, base), rotary(keys, positions, base), values
    if positions is not None:
        raise ValueError(f"This {type(layer).__name__} has no rotary_base, so positions are unused")
    return queries, keys, values


def _attend(
    layer: _Layer, x: Of[Compute], mask: Mask | None, positions: I32 | None, **options: Any
) -> Of[Compute]:
    parts = _project_self(layer, x, arange(x.shape[1]), positions)
    return _merge(layer, attention(*parts, mask, causal=layer.causal, **options))


def _decode(
    layer: _Layer,
    x: Of[Compute],
    cache: KVCache[Stored],
    mask: Mask | None,
    positions: I32 | None,
    bias: Of[Compute] | None,
    window: int | None,
) -> tuple[Of[Compute], KVCache[Stored]]:
    t, s, stored = x.shape[1], cache.keys.shape[2], cache.keys.dtype
    if not at_most(x._shape[1], cache.keys._shape[2]):
        raise ShapeError(
            f"Cannot decode {x._shape[1]} tokens with a KVCache that holds {cache.keys._shape[2]}",
            "Give empty_cache room for the prompt and for every token that follows it.",
        )
    start = check(cache.length, cache.length + t <= s, "the KVCache is full")
    places, offsets = start + arange(t), (0, 0, start, 0)
    queries, new_keys, new_values = _project_self(layer, x, places, positions)
    keys = dynamic_update_slice(cache.keys, cast(new_keys, stored), offsets)
    values = dynamic_update_slice(cache.values, cast(new_values, stored), offsets)
    seen = limit_mask(mask, places, s, causal=layer.causal, window=window)
    if not layer.causal:
        filled = arange(s)[None, None, None] < start + t
        seen = filled if seen is None else seen & filled
    y = attention(queries, cast(keys, x.dtype), cast(values, x.dtype), seen, bias=bias)
    return _merge(layer, y), KVCache(keys, values, start + t)
