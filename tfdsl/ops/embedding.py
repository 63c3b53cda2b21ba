"""Lookup in an embedding table that may be sharded round-robin. `td.nn` exports it."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

from tfdsl.core.dtypes import D, IntegerT
from tfdsl.core.ir.axis_rules import batched_input
from tfdsl.core.ir.build import apply
from tfdsl.core.ir.ops import LoweringContext, define_op
from tfdsl.core.operands import operands
from tfdsl.core.tensor import Built, Of
from tfdsl.ops.gathering import HostIndices, integer_tensor
from tfdsl.ops.lowering.indices import safe_indices
from tfdsl.ops.lowering.shapes import pad_empty_axes, shape_vector, size_of, sizes_of
from tfdsl.shapes.axes import check_min_rank
from tfdsl.shapes.errors import ShapeError
from tfdsl.shapes.relations import same_shape
from tfdsl.shapes.text import show, show_all


@define_op("embedding_lookup", axes=batched_input(0), xla=True, contextual=True, vectorizes=False)
def _lookup(
    tf: Any, ids: Any, *shards: Any, devices: tuple[str | None, ...], cx: LoweringContext
) -> Any:
    count, lengths = len(shards), [size_of(tf, shard, 0) for shard in shards]
    total = sum(lengths)
    matches = [tf.equal(n, (total + count - 1 - i) // count) for i, n in enumerate(lengths)]
    cx.require(tf.reduce_all(matches), "{} rows are not round-robin over {} shards", total, count)
    flat = safe_indices(tf, cx, tf.reshape(ids, [-1]), total, ids=("row", "rows"))
    rows, owners = flat // count, tf.cast(flat % count, tf.int32)

    def gather_shard(i: int, shard_rows: Any) -> Any:
        with tf.device(devices[i]) if devices[i] else nullcontext():
            shard = pad_empty_axes(tf, shards[i], [0])
            return tf.gather(
                shard, tf.minimum(shard_rows, tf.cast(size_of(tf, shard, 0), tf.int64) - 1)
            )

    if count == 1:
        found = gather_shard(0, rows)
    elif cx.xla:
        # XLA needs static shapes, so look up every id in every shard.
        candidates = tf.stack([gather_shard(i, rows) for i in range(count)], axis=1)
        found = tf.gather(candidates, owners, batch_dims=1)
    else:
        positions = tf.dynamic_partition(tf.range(tf.size(flat)), owners, count)
        parts = [gather_shard(i, tf.gather(rows, group)) for i, group in enumerate(positions)]
        found = tf.gather(tf.concat(parts, 0), tf.math.invert_permutation(tf.concat(positions, 0)))
    return tf.reshape(found, shape_vector(tf, [*sizes_of(tf, ids), *sizes_of(tf, shards[0])[1:]]))


def embedding_lookup(
    table: Of[D] | Sequence[Of[D]], ids: Of[IntegerT] | HostIndices, /
) -> Built[D]:
    """The row of `table` for each id. `table` is one tensor or a sequence of shards.

    With `n` shards, id `i` is row `i // n` of shard `i % n`, and each shard is read on its own
    device. An id that is negative or too large fails the run.

    >>> even, odd = td.asarray([[0, 0], [2, 2]]), td.asarray([[1, 1]])
    >>> td.nn.embedding_lookup([even, odd], [2, 1]).numpy()
    array([[2, 2],
           [1, 1]], dtype=int32)
    """
    op, given = "embedding_lookup", table if isinstance(table, list | tuple) else [table]
    if not given:
        raise ShapeError(f"Cannot apply {op} to no shards")
    shards, indices = operands(op, given), integer_tensor(op, ids, "ids")
    for shard in shards:
        check_min_rank(op, shard._shape, 1)
        if not same_shape(shard._shape[1:], shards[0]._shape[1:]):
            raise ShapeError(
                f"Cannot apply {op} to the shards {show(shards[0]._shape)} and "
                f"{show(shard._shape)}: their rows differ in shape"
            )
    lengths = [n for shard in shards if isinstance(n := shard._shape[0], int)]
    if lengths and (lengths != sorted(lengths, reverse=True) or lengths[0] - lengths[-1] > 1):
        raise ShapeError(
            f"Cannot apply {op} to the shards {show_all(x._shape for x in shards)}: "
            "their sizes do not match a round-robin split of the rows",
            "Of n shards, shard i must be table[i::n].",
        )
    shape = (*indices._shape, *shards[0]._shape[1:])
    devices = tuple(shard.device for shard in shards)
    return apply(_lookup, (indices, *shards), shape, shards[0]._dtype, devices=devices)
