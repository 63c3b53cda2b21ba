"""The random bit stream: Philox 4x32-10 (Salmon et al., 2011), in a graph and on the host.

Users store seeds, so the stream must never change. The 64-bit key is the Philox key. The counter's
low half is the block index, and its high half is the purpose, so that no two purposes overlap.
"""

import math
from typing import Any

from tfdsl.core.dtypes import AnyDType, Int64
from tfdsl.core.ir.axis_rules import AxisRule, ShardedCall
from tfdsl.core.ir.build import OpCall, apply, build_node
from tfdsl.core.ir.ops import define_op
from tfdsl.core.operands import size_tensor
from tfdsl.core.tensor import AnyTensor, Built
from tfdsl.ops.manipulation import with_shape
from tfdsl.shapes.sizes import Shape, product

DRAW, SPLIT, FOLD_IN = range(3)

_WORD = 2**32
_PHILOX = 1


def _draw_shard(c: ShardedCall) -> list[AnyTensor] | None:
    """Generate only this replica's shard, starting at the 16-byte block that contains its start."""
    (shape, dtype), sharding = c.call.results[0], c.sharding
    axes = sharding.axes(shape)
    if list(c.axes) != [None] or not (axes and sharding.is_valid(shape)):
        return None
    if product(shape[: axes[0]]) != 1:
        return None
    count, per_block = product(shape), 16 // dtype.type(0).itemsize
    start, drawn = sharding.start(count), (count + per_block - 1,)
    inputs = (*c.inputs, size_tensor(start // per_block, Int64))
    (words,) = build_node(OpCall(_bits, inputs, [(drawn, dtype)], c.params | {"shape": drawn}))
    return [with_shape(sharding.slice_rows(words, (count,), 0, start % per_block), shape)]


@define_op(
    "random_bits", axes=AxisRule(lambda c: True, rewrite=_draw_shard), xla=True, vectorizes=False
)
def _bits(tf: Any, key: Any, *first: Any, shape: Any, dtype: AnyDType, purpose: int) -> Any:
    counter = tf.stack([*(first or [tf.constant(0, tf.int64)]), tf.constant(purpose, tf.int64)])
    # The backends give the same bits only for this op, and only for a vector of 32-bit words.
    per_item = tf.as_dtype(dtype.name).size // 4
    words = tf.raw_ops.StatelessRandomUniformFullIntV2(
        shape=[math.prod(shape, start=per_item)],
        key=tf.bitcast(key[None], tf.uint64),
        counter=tf.bitcast(counter, tf.uint64),
        alg=_PHILOX,
        dtype=tf.uint32,
    )
    sizes = tf.convert_to_tensor([*shape, 2] if per_item == 2 else list(shape), tf.int32)
    return tf.bitcast(tf.reshape(words, sizes), dtype.name)


def bits(
    key: AnyTensor, shape: Shape, dtype: AnyDType, purpose: int = DRAW, *first_block: AnyTensor
) -> Built[Any]:
    """Random 32-bit or 64-bit integers, from `first_block` of the stream onwards if it is given."""
    inputs = (key, *first_block)
    return apply(_bits, inputs, shape, dtype, shape=shape, dtype=dtype, purpose=purpose)


def host_block(key: int, purpose: int, block: int) -> tuple[int, int]:
    """Compute on the host the two signed 64-bit integers that `bits` returns for one block."""
    k1, k0 = divmod(key % _WORD**2, _WORD)
    (c1, c0), c2, c3 = divmod(block % _WORD**2, _WORD), purpose, 0
    for _ in range(10):
        high0, low0 = divmod(0xD2511F53 * c0, _WORD)
        high1, low1 = divmod(0xCD9E8D57 * c2, _WORD)
        c0, c1, c2, c3 = high1 ^ c1 ^ k0, low1, high0 ^ c3 ^ k1, low0
        k0, k1 = (k0 + 0x9E3779B9) % _WORD, (k1 + 0xBB67AE85) % _WORD
    return _to_signed(c1 * _WORD + c0), _to_signed(c3 * _WORD + c2)


def _to_signed(number: int) -> int:
    return number - 2**64 if number >= 2**63 else number
