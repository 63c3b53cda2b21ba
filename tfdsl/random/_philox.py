"""The random bit stream: Philox 4x32-10 (Salmon et al., 2011), in a graph and on the host.

Users store seeds, so the stream must never change. The 64-bit key is the Philox key. The counter's
low half is the block index, and its high half is the purpose, so that no two purposes overlap.
"""

import math
from typing import Any

from tfdsl.core.dtypes import AnyDType, Int64
from tfdsl.core.ir.axis_rules import AxisRule, ShardedCall
from tfdsl.core.ir.build import OpCall, apply, build_node
from tfdsl.core.ir.ops import Batch, define_op
from tfdsl.core.operands import size_tensor
from tfdsl.core.tensor import AnyTensor, Built
from tfdsl.ops.lowering.shapes import shape_vector
from tfdsl.ops.manipulation import with_shape
from tfdsl.shapes.sizes import Shape, product

DRAW, SPLIT, FOLD_IN = range(3)

_WORD = 2**32
_PHILOX, _ROUNDS = 1, 10
_MULTIPLIERS, _KEY_STEPS = (0xD2511F53, 0xCD9E8D57), (0x9E3779B9, 0xBB67AE85)
# For more words than this from each key, a loop over TensorFlow's own kernel is faster.
MAX_BATCHED_WORDS = 2048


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


def _high(tf: Any, x: Any) -> Any:
    return tf.bitwise.right_shift(x, tf.constant(32, tf.uint64))


def _blocks(tf: Any, key: Any, block: Any, purpose: int) -> Any:
    """Philox in elementwise ops, on UInt64 tensors that broadcast. The last axis is the 4 words."""
    mask, zero = tf.constant(_WORD - 1, tf.uint64), tf.zeros((), tf.uint64)
    k0, k1, c0, c1 = key & mask, _high(tf, key), block & mask, _high(tf, block)
    c2, c3 = zero + purpose, zero
    for _ in range(_ROUNDS):
        first, second = c0 * _MULTIPLIERS[0], c2 * _MULTIPLIERS[1]
        c0, c2 = _high(tf, second) ^ c1 ^ k0, _high(tf, first) ^ c3 ^ k1
        c1, c3 = second & mask, first & mask
        k0, k1 = (k0 + _KEY_STEPS[0]) & mask, (k1 + _KEY_STEPS[1]) & mask
    return tf.stack([tf.cast(c, tf.uint32) for c in (c0, c1, c2, c3)], -1)


def _bits_batch(
    tf: Any, *inputs: Any, batch: Batch, shape: Any, dtype: AnyDType, purpose: int
) -> Any:
    """TensorFlow's kernel takes one key, so compute the same stream for all keys at once."""
    per_item = tf.as_dtype(dtype.name).size // 4
    count = math.prod(shape, start=per_item)
    if isinstance(count, int) and not 0 < count <= MAX_BATCHED_WORDS:
        return None
    key, *first = (tf.bitcast(x, tf.uint64)[:, None] for x in batch.broadcast(tf, inputs))
    blocks = (count + 3) // 4
    words = _blocks(tf, key, sum(first, tf.cast(tf.range(blocks), tf.uint64)[None]), purpose)
    words = tf.reshape(words, shape_vector(tf, [batch.size, 4 * blocks]))[:, :count]
    return _as_items(tf, words, (batch.size, *shape), dtype)


def _as_items(tf: Any, words: Any, shape: Any, dtype: AnyDType) -> Any:
    sizes = [*shape, 2] if tf.as_dtype(dtype.name).size == 8 else shape
    return tf.bitcast(tf.reshape(words, shape_vector(tf, sizes)), dtype.name)


@define_op(
    "random_bits",
    axes=AxisRule(lambda c: True, rewrite=_draw_shard),
    xla=True,
    vectorizes=False,
    batched=_bits_batch,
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
    return _as_items(tf, words, shape, dtype)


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
    for _ in range(_ROUNDS):
        high0, low0 = divmod(_MULTIPLIERS[0] * c0, _WORD)
        high1, low1 = divmod(_MULTIPLIERS[1] * c2, _WORD)
        c0, c1, c2, c3 = high1 ^ c1 ^ k0, low1, high0 ^ c3 ^ k1, low0
        k0, k1 = (k0 + _KEY_STEPS[0]) % _WORD, (k1 + _KEY_STEPS[1]) % _WORD
    return _to_signed(c1 * _WORD + c0), _to_signed(c3 * _WORD + c2)


def _to_signed(number: int) -> int:
    return number - 2**64 if number >= 2**63 else number
