"""Scaled dot-product attention and rotary position embeddings, which have no weights.

The plugin calls these as it calls ops, so they compare sizes only through `shapes.relations`.
"""

from __future__ import annotations

from typing import Annotated, Any, TypeAlias

from tfdsl.core.dtypes import Bool, Float16, Float32, Float64, float_info
from tfdsl.core.operands import size_tensor
from tfdsl.core.signatures import checked
from tfdsl.core.tensor import I32, Mask, Of, Tensor
from tfdsl.nn import _dense
from tfdsl.nn._dtypes import Compute, cast
from tfdsl.ops.activations import softmax
from tfdsl.ops.attention import mark_attention
from tfdsl.ops.conversion import astype
from tfdsl.ops.joining import concat, split
from tfdsl.ops.manipulation import reshape
from tfdsl.ops.ranges import arange
from tfdsl.ops.selection import where
from tfdsl.ops.transcendental import cos, rsqrt, sin
from tfdsl.random import Key
from tfdsl.shapes.broadcasting import broadcasts_to
from tfdsl.shapes.errors import ShapeError
from tfdsl.shapes.relations import at_most, same, suspect
from tfdsl.shapes.sizes import Shape
from tfdsl.shapes.symbolic import as_dim
from tfdsl.shapes.text import show

# `Mask` under another spelling. mypy merges equal members of a union, and would lose one shape.
HeadMask: TypeAlias = Tensor[Any, Bool]

AttentionMask: TypeAlias = Annotated[Mask, "#b #t s"] | Annotated[HeadMask, "#b #heads #t s"] | None
"""True where a query may see a key: for all heads at once, or for each."""


def limit_mask(
    mask: Mask | None, places: I32, s: int, *, causal: bool, window: int | None
) -> Mask | None:
    """Combine `mask` with the causal and window limits of queries at `places` among `s` keys."""
    if window is not None and not at_most(1, as_dim(window, "The window of attention")):
        raise ShapeError(f"The window of attention must be at least 1 (got {window})")
    if mask is not None and mask.ndim == 3:
        mask = mask[:, None]
    distance = places[None, None, :, None] - arange(s)[None, None, None, :]
    if causal:
        mask = distance >= 0 if mask is None else mask & (distance >= 0)
    if window is not None:
        mask = abs(distance) < window if mask is None else mask & (abs(distance) < window)
    return mask


def _check_groups(queries: Shape, keys: Shape) -> None:
    heads, groups = queries[1], keys[1]
    if heads == groups:
        return
    prefix = f"Cannot attend from {show(queries)} to {show(keys)}"
    if not (at_most(1, groups) and same(heads // groups * groups, heads)):
        raise ShapeError(f"{prefix}: the keys' {groups} heads must divide the queries' {heads}")
    if not isinstance(groups, int) and (groups == queries[2] or heads == keys[2]):
        suspect(
            f"{prefix}: the heads and the tokens are in different orders",
            'Each must be "batch heads tokens features". Is a transpose missing?',
        )


def _grouped_matmul(x: Of[Any], shared: Of[Any]) -> Of[Any]:
    """`x @ shared`, where each head of `shared` serves a run of heads of `x`."""
    if x._shape[1] == shared._shape[1]:
        return x @ shared
    # The heads of a group become more rows of one matrix, so `shared` is not repeated.
    (b, heads, t, n), (_, groups, _, m) = x.shape, shared.shape
    rows = reshape(x, (b, groups, heads // groups * t, n))
    return reshape(rows @ shared, (b, heads, t, m))


@checked
def attention(
    queries: Annotated[Of[Compute], "b heads t k"],
    keys: Annotated[Of[Compute], "b groups s k"],
    values: Annotated[Of[Compute], "b groups s v"],
    mask: AttentionMask = None,
    *,
    bias: Annotated[Of[Compute], "#b #heads #t s"] | None = None,
    causal: bool = False,
    window: int | None = None,
    dropout: float = 0.0,
    key: Key | None = None,
) -> Annotated[Of[Compute], "b heads t v"]:
    """`softmax(queries @ keys.mT / sqrt(k) + bias) @ values`, over the keys where `mask` is true.

    `groups` must divide `heads`. Each run of `heads // groups` query heads shares one head of the
    keys and values. With `causal`, a query sees no later key. With `window`, it sees only keys
    less than that many places away. Both count the queries as the last `t` of the `s` places.
    `dropout` is the rate at which attention weights are dropped, if there is a `key`.

    A bias of -inf masks a key. A query for which every key is masked gets the mean of the values,
    rather than NaN. `Float16` is computed in `Float32`, since its scores would overflow.

    >>> queries, keys = td.zeros((1, 4, 3, 8)), td.zeros((1, 1, 3, 8))
    >>> values = td.asarray([[[[2.0], [4.0], [8.0]]]])
    >>> td.nn.attention(queries, keys, values, causal=True, window=2).numpy()[0, 3, :, 0]
    array([2., 3., 6.], dtype=float32)
    """
    _check_groups(queries._shape, keys._shape)
    t, s = queries.shape[2], keys.shape[2]
    dtype: Any = Float32 if queries.dtype is Float16 else queries.dtype
    size = size_tensor(queries._shape[3], Float64 if dtype is Float64 else Float32)
    inputs = [
        cast(queries, dtype) * cast(rsqrt(size), dtype),
        cast(keys, dtype),
        cast(values, dtype),
    ]
    scores = _grouped_matmul(inputs[0], inputs[1].mT)
    # Finite, so that a row with no key is not NaN. Halved, so that softmax can subtract from it.
    lowest = float(float_info(dtype).min) / 2
    if bias is not None:
        scores = scores + cast(bias, dtype)
        scores = where(scores < lowest, lowest, scores)
    seen = limit_mask(mask, arange(t) + (s - t), s, causal=causal, window=window)
    weights = softmax(scores if seen is None else where(seen, scores, lowest))
    y = _grouped_matmul(_dense.dropout(key, weights, dropout), inputs[2])
    if bias is None and (key is None or dropout == 0):
        masks = [] if mask is None else [mask[:, None] if mask.ndim == 3 else mask]
        reach = None if window is None else as_dim(window, "The window of attention")
        y = mark_attention(y, [*inputs, *masks], causal=bool(causal), window=reach, lowest=lowest)
    return cast(y, queries.dtype)


@checked
def rotary(
    x: Annotated[Of[Compute], "*batch t k"],
    positions: Annotated[I32, "*rows t"],
    base: float = 10000.0,
) -> Annotated[Of[Compute], "*batch t k"]:
    """Rotate each pair `(x[i], x[i + k//2])` by the angle `position * base ** (-2*i / k)`.

    The other axes of `positions` are the first axes of `x`, so "b t" suits "b heads t k".

    >>> td.nn.rotary(td.asarray([[1.0, 0.0]]), td.asarray([1])).numpy().round(2)
    array([[0.54, 0.84]], dtype=float32)
    """
    rows, batch = positions._shape[:-1], x._shape[:-2]
    if len(rows) > len(batch) or not all(map(broadcasts_to, rows, batch)):
        raise ShapeError(
            f"Cannot apply rotary to {show(x._shape)} and {show(positions._shape)}: "
            f"the positions' axes {show(rows)} must be the first of {show(batch)}"
        )
    check_rotary_size(x.shape[-1])
    first, second = split(x, 2, axis=-1)
    half, dtype = first.shape[-1], Float64 if x.dtype is Float64 else Float32
    frequencies: Of[Any] = base ** (astype(arange(half), dtype) / -half)
    aligned = positions[(..., *[None] * (len(batch) - len(rows)), slice(None), None)]
    angles = astype(aligned, frequencies.dtype) * frequencies[(None,) * (x.ndim - 1)]
    c, s = cast(cos(angles), x.dtype), cast(sin(angles), x.dtype)
    return concat([first * c - second * s, second * c + first * s], axis=-1)


def check_rotary_size(k: int) -> None:
    size = as_dim(k, "The head size")
    if not same(size // 2 * 2, size):
        raise ShapeError(
            f"The head size of rotary must be even, since it rotates pairs (got {size})"
        )
