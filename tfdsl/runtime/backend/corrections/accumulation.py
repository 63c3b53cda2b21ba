"""Keeps long sums accurate.

Several TensorFlow kernels add their terms sequentially, in the dtype of the terms. The sum then
stops growing: at 256 in bfloat16, and at 2**24 times a term in float32. So 16-bit sums accumulate
in float32, and long float32 sums in blocks or in float64.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from tfdsl.ops.lowering.shapes import shape_vector, size_of, sizes_of
from tfdsl.runtime.backend.loader import has_gpu

# Adding this many equal float32 terms in order is accurate to about 1e-4.
LONG_SUM = 2**13
# A higher limit, since the matmul and depthwise convolution kernels keep several partial sums.
LONG_PRODUCT = 2**17
# The terms in one block of a long sum.
_BLOCK = 2**8

_HALVES = ("float16", "bfloat16")
_DOUBLES = {"float32": "float64", "complex64": "complex128"}


def _count(sizes: Iterable[int | None]) -> float:
    """The number of terms, or infinity if a size is not statically known."""
    sizes = list(sizes)
    return 0 if 0 in sizes else math.prod(math.inf if size is None else size for size in sizes)


def _rebuild_op(tf: Any, op: Any, dtype: str) -> Any:
    wide, attributes = tf.as_dtype(dtype), dict(op.node_def.attr)
    inputs = [tf.cast(x, wide) if x.dtype == op.outputs[0].dtype else x for x in op.inputs]
    attributes["T"] = tf.compat.v1.AttrValue(type=wide.as_datatype_enum)
    return op.graph.create_op(op.type, inputs, [wide], attrs=attributes)


def _as_double(tf: Any, op: Any) -> Any:
    dtype = op.outputs[0].dtype
    return tf.cast(_rebuild_op(tf, op, _DOUBLES[dtype.name]).outputs[0], dtype)


def _sum_along(tf: Any, x: Any, axis: int) -> Any:
    """Sum over one axis, and keep that axis with size 1."""
    size, sizes = x.shape[axis], sizes_of(tf, x)
    if size is None:
        return tf.cast(tf.reduce_sum(tf.cast(x, _DOUBLES[x.dtype.name]), axis, True), x.dtype)
    if size <= LONG_SUM:
        return tf.reduce_sum(x, axis, True)
    block = max(math.gcd(size, _BLOCK), math.gcd(size, 250))
    if block < 16:
        head, tail = tf.split(x, [size - size % _BLOCK, size % _BLOCK], axis)
        return _sum_along(tf, head, axis) + tf.reduce_sum(tail, axis, True)
    sizes[axis : axis + 1] = block, size // block
    return _sum_along(tf, tf.reduce_sum(tf.reshape(x, shape_vector(tf, sizes)), axis), axis)


def _correct_reduction(tf: Any, op: Any) -> Any:
    x, static_axes = op.inputs[0], tf.get_static_value(op.inputs[1])
    if x.shape.rank is None or not x.shape.rank:
        return None
    if static_axes is None:
        # Dynamic axes come from the gradient of a broadcast, and usually turn out to be empty.
        return _as_double(tf, op) if LONG_SUM < _count(x.shape) < math.inf else None
    axes = sorted({int(axis) % x.shape.rank for axis in static_axes.ravel()})
    kept = [axis for axis, size in enumerate(x.shape) if axis not in axes and size != 1]
    # The kernel sums trailing axes pairwise, which is already accurate.
    if not kept or not axes or axes[0] > kept[-1] or _count(x.shape[i] for i in axes) <= LONG_SUM:
        return None
    y, remaining = x, axes
    if axes == list(range(len(axes))) and x.shape.is_fully_defined():
        # As one axis, they are summed a long row at a time.
        y = tf.reshape(x, [*[1] * axes[-1], -1, *x.shape[len(axes) :]])
        remaining = axes[-1:]
    for axis in sorted(remaining, key=lambda axis: (x.shape[axis] is None, -axis)):
        y = _sum_along(tf, y, axis)
    if op.type == "Mean":
        count = math.prod(tf.cast(size_of(tf, x, axis), tf.int64) for axis in axes)
        y = y / tf.cast(tf.cast(count, y.dtype.real_dtype), y.dtype)
    return y if op.get_attr("keep_dims") else tf.squeeze(y, axes)


def _correct_cumsum(tf: Any, op: Any) -> Any:
    x, axis = op.inputs[0], tf.get_static_value(op.inputs[1])
    is_known = axis is not None and x.shape.rank is not None
    return None if is_known and _count([x.shape[int(axis)]]) <= LONG_SUM else _as_double(tf, op)


def _correct_segment_sum(tf: Any, op: Any) -> Any:
    x, ids, count = op.inputs
    terms = _count(ids.shape if ids.shape.rank is not None else [None])
    segments = tf.get_static_value(count)
    if terms <= LONG_SUM:
        return None
    if ids.shape.rank != 1 or (segments is not None and segments <= terms < math.inf):
        return _as_double(tf, op)
    # A large table in float64 would be slow. So sum each segment into the position of its last row;
    # the other rows, now zeros, add no error. A negative id drops its row.
    rows = tf.range(tf.size(ids, tf.int64))
    last = tf.math.unsorted_segment_max(rows, ids, count + 1)
    owners = tf.where(ids < 0, rows, tf.gather(last, tf.maximum(ids, 0)))
    sums = tf.math.unsorted_segment_sum(tf.cast(x, _DOUBLES[x.dtype.name]), owners, tf.size(ids))
    inputs = [tf.cast(sums, x.dtype), ids, count]
    return op.graph.create_op(op.type, inputs, [x.dtype], attrs=dict(op.node_def.attr)).outputs[0]


def _correct_matmul(tf: Any, op: Any) -> Any:
    """TensorFlow adds sequentially only if the result is a vector or a very narrow matrix."""
    a, y, is_batch = op.inputs[0], op.outputs[0], op.type != "MatMul"
    if a.shape.rank is None or y.shape.rank is None:
        return None
    terms = _count([a.shape[-2 if op.get_attr("adj_x" if is_batch else "transpose_a") else -1]])
    width = min(_count([size]) for size in y.shape[-2:])
    if terms == math.inf:
        # Attention over a cache of unknown length is a batched matmul, and must not be copied.
        return _as_double(tf, op) if width == 1 and not is_batch else None
    return _as_double(tf, op) if terms > LONG_PRODUCT and width < 16 else None


def _einsum_terms(op: Any) -> tuple[float, float]:
    """The number of terms summed over the axes of only one input, and over the shared axes."""
    left, output = op.get_attr("equation").decode().split("->")
    terms, shapes = left.split(","), [x.shape for x in op.inputs]
    if "." in left or any(shape.rank is None for shape in shapes):
        return 1, 1
    sizes = dict(zip("".join(terms), (size for shape in shapes for size in shape), strict=True))
    owners = {c: sum(c in term for term in terms) for c in sizes if c not in output}
    alone, shared = (_count(sizes[c] for c in owners if owners[c] == n) for n in (1, 2))
    return alone, shared


def _correct_einsum(tf: Any, op: Any) -> Any:
    alone, shared = _einsum_terms(op)
    return _as_double(tf, op) if alone > LONG_SUM or LONG_PRODUCT < shared < math.inf else None


def _correct_avg_pool(tf: Any, op: Any) -> Any:
    return _as_double(tf, op) if _count(op.get_attr("ksize")) > LONG_SUM else None


def _correct_depthwise(tf: Any, op: Any) -> Any:
    terms = _count(op.inputs[2].shape[1:3]) if op.inputs[2].shape.rank else 0
    return _as_double(tf, op) if terms > LONG_PRODUCT else None


def _correct_filter_gradient(tf: Any, op: Any) -> Any:
    """With AVX-512, oneDNN adds the images of a batch in order."""
    shape = op.inputs[2].shape
    if shape.rank is None:
        return None
    # Float64 is slow, so a batch of unknown size gets it only if its images are small enough to
    # come in such numbers.
    is_long = _count(shape[1:]) <= _BLOCK if shape[0] is None else shape[0] > LONG_SUM
    return _as_double(tf, op) if is_long else None


_Rules = dict[str, Callable[[Any, Any], Any]]
_BOTH_BACKENDS: _Rules = {
    "UnsortedSegmentSum": _correct_segment_sum,
    # The order of the factors would decide whether a product overflows on the way.
    "Prod": _as_double,
    "Cumprod": _as_double,
    "MatMul": _correct_matmul,
    "BatchMatMulV2": _correct_matmul,
    "Einsum": _correct_einsum,
    "AvgPool": _correct_avg_pool,
}
# XLA already sums these ops as a tree, so only the graph backend needs them corrected.
_GRAPH: _Rules = _BOTH_BACKENDS | {
    "Sum": _correct_reduction,
    "Mean": _correct_reduction,
    "Cumsum": _correct_cumsum,
    "Conv2DBackpropFilter": _correct_filter_gradient,
    "DepthwiseConv2dNativeBackpropFilter": _correct_depthwise,
}
_HALF_SUMS = ("Sum", "Mean", "Cumsum", "UnsortedSegmentSum", "AddN")
# cuBLAS, cuDNN and XLA accumulate these in float32 themselves.
_HALF_PRODUCTS = ("Einsum", "Conv2DBackpropFilter", "Conv2DBackpropInput")


def accumulate(tf: Any, op: Any, *, xla: bool) -> Any:
    """An accurate replacement for the output of `op`, or None if it is already accurate."""
    dtype = op.outputs[0].dtype.name
    if dtype in _HALVES:
        is_inaccurate = op.type in _HALF_SUMS and (op.type != "AddN" or len(op.inputs) > 2)
        is_inaccurate |= op.type in _HALF_PRODUCTS and not (xla or has_gpu())
        is_inaccurate |= op.type == "Einsum" and _einsum_terms(op)[0] > 1
        if not is_inaccurate:
            return None
        wide = _rebuild_op(tf, op, "float32")
        better = accumulate(tf, wide, xla=xla)
        return tf.cast(wide.outputs[0] if better is None else better, dtype)
    rule = (_BOTH_BACKENDS if xla else _GRAPH).get(op.type)
    return rule(tf, op) if rule and dtype in _DOUBLES else None


def may_need_correction(op_type: str, inputs: Sequence[Any]) -> bool:
    """Whether `accumulate` might replace such an op on the graph backend, judged by its inputs."""
    if op_type not in _GRAPH and op_type not in (*_HALF_SUMS, *_HALF_PRODUCTS):
        return False
    arrays = [x for x in inputs if hasattr(x, "shape")]
    if len(arrays) < min(len(inputs), 1) or any(x.dtype.name in _HALVES for x in arrays):
        return True
    if op_type not in _GRAPH or not any(x.dtype.name in _DOUBLES for x in arrays):
        return False
    if op_type in ("MatMul", "BatchMatMulV2"):
        return bool(max(inputs[0].shape) > LONG_PRODUCT)
    if op_type in ("Sum", "Mean") and _sums_trailing_axes(*inputs):
        return False
    return _GRAPH[op_type] is _as_double or any(_count(x.shape) > LONG_SUM for x in arrays)


def _sums_trailing_axes(x: Any, axes: Any) -> bool:
    summed = {int(axis) % max(len(x.shape), 1) for axis in np.ravel(axes)}
    return summed == set(range(len(x.shape) - len(summed), len(x.shape)))
