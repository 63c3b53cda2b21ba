"""Faster replacements for some TensorFlow ops, for the graph backend on a CPU."""

from collections.abc import Callable, Sequence
from typing import Any

from tfdsl.ops.lowering.shapes import shape_vector, size_of, sizes_of
from tfdsl.runtime.backend.corrections.gradients import correct_gradient, sum_to
from tfdsl.runtime.backend.internals import set_gradient
from tfdsl.runtime.backend.passes.state import OpPassState

# Below this many elements, the cost of an op is that of starting it, so one more is a loss.
MIN_ELEMENTS = 2**12


def is_large(x: Any) -> bool:
    count = x.shape.num_elements()
    return bool(x.shape.rank and (count is None or count >= MIN_ELEMENTS))


def split_terms(terms: Sequence[Any], is_part: Callable[[Any], bool]) -> tuple[list[Any], ...]:
    """The terms for which `is_part` holds, and the rest. An inner sum of parts is opened."""
    parts: list[Any] = []
    rest: list[Any] = []
    for term in terms:
        inner = term.op.inputs if term.op.type == "AddN" else [term]
        if all(map(is_part, inner)):
            parts += inner
        else:
            rest.append(term)
    return parts, rest


def fuse_bias(state: OpPassState, op: Any, x: Any, bias: Any) -> Any:
    """oneDNN adds a bias as it stores a convolution's result, if the op is a `BiasAdd`."""
    tf = state.tf
    if x.op.type not in ("Conv2D", "DepthwiseConv2dNative") or x.dtype != tf.float32:
        return None
    is_last = x.op.get_attr("data_format") == b"NHWC" and bias.shape.is_fully_defined()
    if not (is_last and is_large(x) and bias.shape == x.shape[3:]):
        return None
    y = tf.nn.bias_add(x, bias)

    def gradient(op: Any, cotangent: Any) -> list[Any]:
        dense = tf.convert_to_tensor(cotangent)
        return [dense, sum_to(tf, tf.ensure_shape(dense, y.shape), op.inputs[1])]

    set_gradient(y.op, gradient)
    # This keeps a relu from being fused too, since oneDNN's would turn a NaN to 0.
    return tf.reshape(y, shape_vector(tf, sizes_of(tf, y)))


def mask_by_product(state: OpPassState, op: Any, mask: Any, x: Any, other: Any) -> Any:
    """A select with a scalar is not vectorized. `MulNoNan` is, and gives 0 for a NaN too."""
    tf = state.tf
    if x.dtype != tf.float32 or other.op.type != "Const" or other.shape.rank != 0:
        return None
    is_zero = not any(tf.get_static_value(other).tobytes())
    if not (is_zero and is_large(x) and mask.shape.as_list() == x.shape.as_list()):
        return None
    y = tf.raw_ops.MulNoNan(x=x, y=tf.cast(mask, x.dtype))
    correct_gradient(tf, y.op)
    return y


def write_row_in_place(state: OpPassState, op: Any, x: Any, indices: Any, rows: Any) -> Any:
    """TensorFlow's scatter always copies its tensor. A strided update reuses one that is free."""
    tf = state.tf
    if indices.shape != (1, 1) or not x.dtype.is_floating or not is_large(x):
        return None
    # A negative index must fail, as it does in a scatter.
    first = tf.where(indices[0] < 0, tf.cast(size_of(tf, x, 0), indices.dtype), indices[0])
    y = tf.raw_ops.TensorStridedSliceUpdate(
        input=x,
        begin=first,
        end=first + 1,
        strides=tf.ones_like(first),
        value=rows[0],
        shrink_axis_mask=1,
    )
    y.set_shape(x.shape)
    return y
