"""Attention over long sequences, tile by tile, as in FlashAttention (Dao et al., 2022).

The scores of one tile stay in the processor's cache, and the gradient computes them again, so
memory grows linearly with the length. Tiles that a causal mask or a window hides are skipped.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from attrs import evolve

from tfdsl.core.ir.graph import Graph, Step
from tfdsl.ops.lowering.shapes import shape_vector, sizes_of
from tfdsl.runtime.backend.batching import is_vectorizing
from tfdsl.runtime.backend.loader import has_gpu

if TYPE_CHECKING:
    from tfdsl.runtime.backend.lowering import Target

# The most queries, and the most keys, in a tile.
TILE = 512
# With fewer queries or keys than this, the plain form is as fast and its memory is small.
MIN_LENGTH = 768
# On the graph backend, tiles take twice as long, so they must save the memory of this many scores.
MIN_GRAPH_SCORES = 2**23
# Below this, no score, and no sum of products in the gradient, can overflow.
_SAFE_MAGNITUDE = 1e15


def is_long(length: int) -> bool:
    return length >= MIN_LENGTH


def tile_attention(target: Target, graph: Graph, index: int, step: Step) -> Step:
    def lower(tf: Any, plain: Any, *inputs: Any, **params: Any) -> Any:
        lengths = inputs[0].shape[2], inputs[1].shape[2]
        are_long = all(target.has_long_axes if n is None else is_long(n) for n in lengths)
        is_plain = target.exported or has_gpu() or is_vectorizing() or target.eager
        scores = (inputs[0].shape[:3] + lengths[1:]).num_elements()
        is_plain |= not target.xla and scores is not None and scores < MIN_GRAPH_SCORES
        is_empty = any(0 in x.shape for x in inputs)
        # The gradient is a loop that is written by hand, and has no gradient of its own.
        if not are_long or is_plain or is_empty or target.gradient_depth() > 1:
            return plain
        return tf.ensure_shape(_attend(tf, *inputs, xla=target.xla, **params), plain.shape)

    return step._replace(op=evolve(step.op, lower=lower))


class _Axis:
    """An axis of `size` elements, padded to `count` tiles of `width`."""

    def __init__(self, tf: Any, size: Any) -> None:
        self._tf, self.size = tf, size
        at_least_one = size if isinstance(size, int) else tf.maximum(size, 1)
        self.count = (at_least_one + TILE - 1) // TILE
        self.width = (at_least_one + 16 * self.count - 1) // (16 * self.count) * 16
        self._is_padded = not isinstance(size, int) or size != self.count * self.width

    def split(self, x: Any) -> Any:
        """From "b heads size k" to a tile in each row: "b*heads*count width k"."""
        tf, (b, heads, _, k) = self._tf, sizes_of(self._tf, x)
        if self._is_padded:
            x = tf.pad(x, [[0, 0], [0, 0], [0, self.count * self.width - self.size], [0, 0]])
        return tf.reshape(x, shape_vector(tf, [b * heads * self.count, self.width, k]))

    def join(self, tiles: Any, b: Any, heads: Any) -> Any:
        shape = [b, heads, self.count * self.width, sizes_of(self._tf, tiles)[2]]
        x = self._tf.reshape(tiles, shape_vector(self._tf, shape))
        return x[:, :, : self.size] if self._is_padded else x

    def is_full(self) -> Any:
        """For each tile, whether it has no padding."""
        return (self._tf.range(self.count) + 1) * self.width <= self.size

    def places(self, tile: Any) -> Any:
        return tile * self.width + self._tf.range(self.width)


class _Tiling:
    """The pairs of a tile of queries and a tile of keys, and the scores of each."""

    def __init__(
        self,
        tf: Any,
        queries: Any,
        keys: Any,
        mask: Any,
        *,
        xla: bool,
        causal: bool,
        window: Any,
        lowest: float,
    ) -> None:
        self.tf, self._mask, self._causal, self._window = tf, mask, causal, window
        self._lowest, self._xla = lowest, xla
        self.b, self.heads, t, _ = sizes_of(tf, queries)
        self.rows, self.columns = _Axis(tf, t), _Axis(tf, sizes_of(tf, keys)[2])
        # The queries are the last of the keys' places.
        self._offset = self.columns.size - t

    def take(self, tiles: Any, index: Any) -> Any:
        """The graph backend slices with no copy. XLA would compile for each value of the index."""
        return self.tf.gather(tiles, index) if self._xla else tiles[index]

    def _is_within(self, nearest: Any, furthest: Any) -> Any:
        """Whether any distance from `nearest` to `furthest` back is one that a query may see."""
        tf = self.tf
        seen = furthest >= 0 if self._causal else tf.ones_like(furthest, tf.bool)
        if self._window is not None:
            seen &= (nearest < self._window) & (furthest > -self._window)
        return seen

    def _may_skip(self, operands: Sequence[Any]) -> Any:
        """A hidden tile counts if it holds a NaN, or if some query sees no key at all."""
        tf, mask = self.tf, self._mask
        is_safe = [tf.nn.l2_loss(x) < _SAFE_MAGNITUDE**2 for x in operands]
        if mask is not None:
            is_safe.append(self._window is None and tf.reduce_all(mask[..., :1]))
        return tf.reduce_all([*is_safe, self._offset >= 0])

    def loop(
        self, body: Callable[..., Sequence[Any]], carry: Sequence[Any], operands: Sequence[Any]
    ) -> Sequence[Any]:
        """Apply `body(row, column, hide, *carry)` to each pair of tiles that can matter.

        `row` and `column` index the results of `split`. `hide(x, is_score=...)` replaces the
        elements of a tile whose key is not seen: by the lowest score, or else by 0.
        """
        tf, rows, columns = self.tf, self.rows, self.columns
        first = tf.range(rows.count)[:, None] * rows.width - tf.range(columns.count) * columns.width
        first = tf.reshape(first, [-1]) + self._offset
        nearest, furthest = first - (columns.width - 1), first + (rows.width - 1)
        is_all_seen = self._is_within(nearest, nearest) & self._is_within(furthest, furthest)
        is_all_seen &= tf.reshape(rows.is_full()[:, None] & columns.is_full(), [-1])
        needed = self._is_within(nearest, furthest)
        needed = tf.cast(needed | ~self._may_skip(operands), tf.int32)
        order, count = tf.argsort(-needed, stable=True), tf.reduce_sum(needed)

        def step(n: Any, *carry: Any) -> tuple[Any, ...]:
            head, pair = n // count, tf.gather(order, n % count)
            i, j = pair // columns.count, pair % columns.count
            hide = self._hider(
                head, rows.places(i), columns.places(j), tf.gather(is_all_seen, pair)
            )
            results = body(head * rows.count + i, head * columns.count + j, hide, *carry)
            pairs = zip(results, carry, strict=True)
            return n + 1, *(tf.ensure_shape(new, old.shape) for new, old in pairs)

        steps = self.b * self.heads * count
        start = (tf.constant(0), *carry)
        # Each iteration that runs ahead holds its own scores.
        _, *results = tf.while_loop(lambda n, *_: n < steps, step, start, parallel_iterations=2)
        return list(results)

    def _seen(self, head: Any, rows: Any, columns: Any) -> Any:
        tf, places = self.tf, rows[:, None] + self._offset
        seen = (rows < self.rows.size)[:, None] & (columns < self.columns.size)
        if self._causal:
            seen &= places >= columns
        if self._window is not None:
            seen &= tf.abs(places - columns) < self._window
        if (mask := self._mask) is None:
            return seen
        # An axis of size 1 is broadcast.
        b, heads, t, s = sizes_of(tf, mask)
        which = tf.minimum(head // self.heads, b - 1) * heads
        which += tf.minimum(head % self.heads, heads - 1)
        lines = tf.gather(tf.reshape(mask, [-1, s]), which * t + tf.minimum(rows, t - 1))
        return seen & tf.gather(lines, tf.minimum(columns, s - 1), axis=1)

    def _hider(self, head: Any, rows: Any, columns: Any, is_all_seen: Any) -> Callable[..., Any]:
        tf = self.tf

        def hide(x: Any, *, is_score: bool) -> Any:
            def select() -> Any:
                lowest, least, zero = (
                    tf.constant(n, x.dtype) for n in (self._lowest, -math.inf, 0)
                )
                fill = tf.where(columns < self.columns.size, lowest, least) if is_score else zero
                return tf.where(self._seen(head, rows, columns), x, fill)

            # XLA fuses the select, but the graph backend takes as long for it as for a product.
            if self._xla or self._mask is not None:
                return select()
            return tf.cond(is_all_seen, lambda: x, select)

        return hide


def _put(tf: Any, tiles: Any, index: Any, tile: Any) -> Any:
    return tf.tensor_scatter_nd_update(tiles, index[None, None], tile[None])


def _forward(tiling: _Tiling, q: Any, k: Any, v: Any) -> tuple[Any, Any, Any]:
    """The result, and each query's largest score and its sum of `exp(score - largest)`."""
    tf, (count, width, _) = tiling.tf, sizes_of(tiling.tf, q)

    def body(row: Any, column: Any, hide: Any, *carry: Any) -> list[Any]:
        y, largest, total = (tiling.take(x, row) for x in carry)
        scores = tf.matmul(tiling.take(q, row), tiling.take(k, column), transpose_b=True)
        scores = hide(scores, is_score=True)
        top = tf.maximum(largest, tf.reduce_max(scores, 1, keepdims=True))
        weights, decay = tf.exp(scores - top), tf.exp(largest - top)
        y = y * decay + tf.matmul(weights, tiling.take(v, column))
        total = total * decay + tf.reduce_sum(weights, 1, keepdims=True)
        return [_put(tf, old, row, new) for old, new in zip(carry, (y, top, total), strict=True)]

    y = tf.zeros([count, width, sizes_of(tf, v)[2]], q.dtype)
    total = tf.zeros([count, width, 1], q.dtype)
    y, largest, total = tiling.loop(body, (y, total + q.dtype.min, total), (q, k, v))
    return y / total, largest, total


def _backward(tiling: _Tiling, inputs: Sequence[Any], saved: Sequence[Any], dy: Any) -> Any:
    tf, (q, k, v), (y, largest, total) = tiling.tf, inputs, saved
    # What softmax's gradient subtracts. A cotangent of 0 hides a NaN score, but not a NaN value.
    mean = tf.reduce_sum(tf.math.multiply_no_nan(y, dy), 2, keepdims=True)
    by_head = [tiling.b * tiling.heads, -1]
    nans = tf.reduce_sum(tf.reshape(0 * v, by_head), 1, keepdims=True)
    mean = tf.reshape(tf.reshape(mean, by_head) + nans, tf.shape(mean))

    def body(row: Any, column: Any, hide: Any, *carry: Any) -> list[Any]:
        queries, g, top, scale, shift = (tiling.take(x, row) for x in (q, dy, largest, total, mean))
        keys, values = tiling.take(k, column), tiling.take(v, column)
        scores = hide(tf.matmul(queries, keys, transpose_b=True), is_score=True)
        weights = tf.exp(scores - top) * (1 / scale)
        ds = tf.math.multiply_no_nan(weights, tf.matmul(g, values, transpose_b=True) - shift)
        ds = hide(ds, is_score=False)
        parts = (
            tf.matmul(ds, keys),
            tf.matmul(ds, queries, transpose_a=True),
            tf.matmul(weights, g, transpose_a=True),
        )
        places = zip(carry, (row, column, column), parts, strict=True)
        return [_put(tf, x, i, tiling.take(x, i) + part) for x, i, part in places]

    return tiling.loop(body, [tf.zeros_like(x) for x in inputs], (q, k, v, dy))


def _attend(tf: Any, queries: Any, keys: Any, values: Any, mask: Any = None, **limits: Any) -> Any:
    dtype, (b, heads, *_) = queries.dtype, sizes_of(tf, queries)
    if keys.shape[1] is None or keys.shape[1] != queries.shape[1]:
        groups = tf.range(heads) * sizes_of(tf, keys)[1] // heads
        keys, values = (tf.gather(x, groups, axis=1) for x in (keys, values))
    tiling = _Tiling(tf, queries, keys, mask, **limits)
    axes = tiling.rows, tiling.columns, tiling.columns

    def attend(*given: Any) -> tuple[Any, Callable[[Any], Any]]:
        inputs = [tf.stop_gradient(x) for x in given]
        saved = _forward(tiling, *inputs)
        return saved[0], lambda dy: _backward(tiling, inputs, saved, tf.convert_to_tensor(dy))

    wide = [x if dtype.size > 2 else tf.cast(x, tf.float32) for x in (queries, keys, values)]
    y = tf.custom_gradient(attend)(*(axis.split(x) for axis, x in zip(axes, wide, strict=True)))
    return tf.cast(tiling.rows.join(y, b, heads), dtype)
