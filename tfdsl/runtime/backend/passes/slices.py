"""The gradient of a tensor of which a loop reads one slice in each step, as with `x[:, t]`.

TensorFlow adds a tensor of mostly zeros each time, which takes time quadratic in the length.
"""

from typing import Any

from tfdsl.ops.lowering.shapes import shape_vector, size_of, sizes_of
from tfdsl.runtime.backend.batching import is_vectorizing
from tfdsl.runtime.backend.internals import set_gradient
from tfdsl.runtime.backend.passes import graph_ops
from tfdsl.runtime.backend.passes.state import OpPassState

# TensorFlow pads tensors of up to this many axes.
_MAX_RANK = 6
# A block is added in place if the tensor is at least this many times as long along an axis.
_MIN_BLOCKS = 8


def _suits(x: Any) -> bool:
    is_float = x.dtype.name in ("float32", "float64")
    return is_float and graph_ops.is_large(x) and x.shape.rank <= _MAX_RANK and not is_vectorizing()


def pad_slice_gradient(state: OpPassState, op: Any, x: Any, index: Any, axis: Any) -> None:
    """Give a gather of one slice the gradient of a slice. It needs no transposes."""
    tf, axis = state.tf, state.tf.get_static_value(axis)
    if index.shape.rank != 0 or axis is None or op.get_attr("batch_dims") or not _suits(x):
        return
    axis = int(axis) % x.shape.rank
    if axis == 0 and x.shape.is_fully_defined():
        # The passes for rows take this one.
        return

    def gradient(op: Any, cotangent: Any) -> list[Any]:
        x, start = op.inputs[0], tf.cast(op.inputs[1], tf.int32)
        widths: list[Any] = [[0, 0]] * x.shape.rank
        widths[axis] = [start, size_of(tf, x, axis) - 1 - start]
        block = tf.expand_dims(tf.ensure_shape(cotangent, op.outputs[0].shape), axis)
        return [tf.pad(block, widths), None, None]

    set_gradient(op, gradient)


def _is_block(term: Any, total: Any) -> bool:
    if term.op.type != "Pad" or term.op.inputs[0].shape.rank is None:
        return False
    pairs = zip(term.op.inputs[0].shape, total.shape, strict=True)
    return any(n is not None and (size is None or n * _MIN_BLOCKS <= size) for n, size in pairs)


def add_blocks_in_place(state: OpPassState, op: Any, *terms: Any) -> Any:
    """Add a small block that is padded with zeros to only its place in the sum."""
    tf, y = state.tf, op.outputs[0]
    blocks, dense = graph_ops.split_terms(terms, lambda x: _suits(y) and _is_block(x, y))
    if not (blocks and dense):
        return None
    total = tf.add_n(dense)
    for block, widths in (x.op.inputs for x in blocks):
        begin, sizes = tf.cast(widths[:, 0], tf.int32), shape_vector(tf, sizes_of(tf, block))
        total = tf.raw_ops.TensorStridedSliceUpdate(
            input=total,
            begin=begin,
            end=begin + sizes,
            strides=tf.ones_like(begin),
            value=block + tf.slice(total, begin, sizes),
        )
        total.set_shape(y.shape)
    return total
