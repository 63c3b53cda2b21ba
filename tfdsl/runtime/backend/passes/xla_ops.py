"""Faster replacements for some TensorFlow ops, for XLA on a CPU.

Each op is replaced as it is created, which also covers loop bodies and gradients of any order.
"""

import math
from typing import Any

from tfdsl.core.ir.traversal import toposort
from tfdsl.runtime.backend.corrections.pooling import window_slices
from tfdsl.runtime.backend.internals import private_api, set_gradient
from tfdsl.runtime.backend.passes.state import OpPassState

# Up to this many multiplications, handing a product to other threads takes longer than doing it.
_SMALL_PRODUCT = 2**22
_TINY_PRODUCT = 2**17
# A matrix is skinny beside another whose sizes are both this many times its rows.
_SKINNY = 8
# The limit on the total size of an executable's convolution patches, which gradients keep alive.
MAX_PATCH_ELEMENTS = 2**26
# The most elements in one window (7x7), since each element needs its own op.
_MAX_TAPS = 49

# XLA runs these several times slower than the graph backend does.
SLOW_OPS = ("Conv2D", "MaxPoolGrad")
# The most matrix products that one fused sum may read.
_MAX_FUSED_PRODUCTS = 3
_PRODUCTS = ("MatMul", "BatchMatMulV2", "Einsum", "Conv2D", "Conv2DBackpropInput")
# The ops that XLA computes again in each loop that reads them.
_DUPLICATED = (
    *("AddV2", "AddN", "Sub", "Neg", "Mul", "MulNoNan", "SelectV2", "Relu", "Maximum", "Minimum"),
    *("Cast", "Identity", "Reshape", "Squeeze", "ExpandDims", "Transpose"),
)


def _barrier(tf: Any, x: Any) -> Any:
    """An identity that keeps XLA from fusing the producer of `x` with its consumers."""
    (y,) = private_api("barrier")([x])
    set_gradient(y.op, lambda op, cotangent: [cotangent])
    return y


def cut_residual_chain(state: OpPassState, op: Any, *terms: Any) -> Any:
    """Store a sum of many products, as a residual stream and its cotangent are.

    XLA would add up all earlier layers again in each one, which takes time quadratic in the depth.
    """
    y, known = op.outputs[0], state.fused_products

    def fused_inputs(x: Any) -> list[Any]:
        inputs = x.op.inputs if x.op.type in _DUPLICATED else ()
        return [each for each in inputs if each.shape.num_elements() == x.shape.num_elements()]

    def unknown_inputs(each: Any) -> list[Any]:
        return [x.op for x in fused_inputs(each.outputs[0]) if x.op not in known]

    for each in toposort([op], unknown_inputs):
        own = {each} if each.type in _PRODUCTS or each in state.products else set()
        known[each] = own or own.union(*(known[x.op] for x in fused_inputs(each.outputs[0])))
    if len(known[op]) <= _MAX_FUSED_PRODUCTS:
        return None
    state.products.add((stored := _barrier(state.tf, y)).op)
    return stored


def transpose_left_operand(state: OpPassState, op: Any, a: Any, b: Any) -> Any:
    """XLA's fast matmul cannot transpose its left operand, which a weight's gradient needs."""
    tf = state.tf
    if not op.get_attr("transpose_a") or op.get_attr("transpose_b") or a.dtype != tf.float32:
        return None
    (inner, rows), columns = a.shape, b.shape[1]
    if inner < min(rows, columns) and inner * rows * columns > _SMALL_PRODUCT:
        return None
    if rows <= columns:
        return tf.matmul(_barrier(tf, tf.transpose(a)), b)
    return tf.transpose(_barrier(tf, tf.matmul(_barrier(tf, tf.transpose(b)), a)))


def transpose_smaller_operand(state: OpPassState, op: Any, a: Any, b: Any) -> Any:
    """For `a @ b.mT` with few rows in `a`, as in decoding, XLA would copy all of `b`."""
    tf, rank = state.tf, b.shape.rank
    if b.op.type != "Transpose" or op.get_attr("adj_x") or op.get_attr("adj_y"):
        return None
    order = tf.get_static_value(b.op.inputs[1])
    is_swap = order is not None and list(order) == [*range(rank - 2), rank - 1, rank - 2]
    if not is_swap or a.shape[-2] * _SKINNY > min(b.shape[-2:]) or a.dtype != tf.float32:
        return None
    flipped = tf.matmul(b.op.inputs[0], _barrier(tf, tf.linalg.matrix_transpose(a)))
    return tf.linalg.matrix_transpose(_barrier(tf, flipped))


def lay_out_small_products(state: OpPassState, op: Any, a: Any, b: Any) -> Any:
    """XLA folds a transpose into a batch of tiny products, and then runs a scalar loop for them."""
    tf, is_transposed = state.tf, (op.get_attr("adj_x"), op.get_attr("adj_y"))
    inner = a.shape[-2 if is_transposed[0] else -1]
    is_tiny = op.outputs[0].shape.num_elements() * inner <= _TINY_PRODUCT
    if not is_tiny or a.dtype != tf.float32 or 1 in op.outputs[0].shape[-2:]:
        return None
    pairs = zip((a, b), is_transposed, strict=True)
    operands = (tf.linalg.matrix_transpose(x) if flag else x for x, flag in pairs)
    return _barrier(tf, tf.matmul(*(_barrier(tf, x) for x in operands)))


def convolve_as_matmul(state: OpPassState, op: Any, x: Any, kernel: Any) -> Any:
    """Compute a convolution as one matmul, with a row for each patch (im2col)."""
    tf, shape = state.tf, op.outputs[0].shape
    *window, inputs, outputs = kernel.shape
    size = math.prod((*shape[:3], *window, inputs))
    is_usual = op.get_attr("data_format") == b"NHWC" and set(op.get_attr("dilations")) == {1}
    if (
        not is_usual
        or inputs != x.shape[3]
        or state.patches + size > MAX_PATCH_ELEMENTS
        or math.prod(window) > _MAX_TAPS
    ):
        return None
    state.patches += size
    padding, slices = window_slices(op, x.shape, window, shape)
    x = tf.pad(x, padding)
    rows = tf.reshape(tf.concat([x[index] for index in slices], 3), (math.prod(shape[:3]), -1))
    return tf.reshape(tf.matmul(rows, tf.reshape(kernel, (-1, outputs))), shape)


def expand_pool_gradient(state: OpPassState, op: Any, x: Any, y: Any, cotangent: Any) -> Any:
    """Send each window's cotangent to its first maximum, as the graph backend does."""
    tf, window = state.tf, op.get_attr("ksize")
    count = window[1] * window[2]
    if op.get_attr("data_format") != b"NHWC" or count != math.prod(window) or count > _MAX_TAPS:
        return None
    padding, slices = window_slices(op, x.shape, window[1:3], y.shape)
    padded, zero = tf.pad(x, padding, constant_values=-math.inf), tf.zeros((), cotangent.dtype)
    first = tf.fill(y.shape, count - 1)
    for i in reversed(range(count - 1)):
        first = tf.where(tf.equal(padded[slices[i]], y), i, first)
    if window == op.get_attr("strides"):
        order = tf.reshape(tf.range(count), (window[1], 1, window[2], 1))
        is_first = tf.equal(first[:, :, None, :, None], order)
        covered = [n * extent for n, extent in zip(y.shape, window, strict=True)]
        spread = tf.reshape(tf.where(is_first, cotangent[:, :, None, :, None], zero), covered)
        left = [[0, size - n] for size, n in zip(padded.shape, covered, strict=True)]
        spread = tf.pad(spread, left)
    else:
        spread = sum(
            tf.raw_ops.StridedSliceGrad(
                shape=padded.shape,
                begin=[each.start for each in index],
                end=[each.stop for each in index],
                strides=[each.step for each in index],
                dy=tf.where(tf.equal(first, i), cotangent, zero),
            )
            for i, index in enumerate(slices)
        )
    return tf.slice(spread, [before for before, _ in padding], x.shape)
