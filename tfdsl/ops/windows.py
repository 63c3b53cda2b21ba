"""Slices of a fixed shape at offsets that may be tensors. Offsets are checked, never clamped."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any

from tfdsl.core.dtypes import D, IntegerT
from tfdsl.core.ir.axis_rules import along
from tfdsl.core.ir.build import apply
from tfdsl.core.ir.ops import LoweringContext, Op
from tfdsl.core.operands import operands, tensor
from tfdsl.core.tensor import AnyTensor, Built, Of, Tensor
from tfdsl.ops.gathering import integer_tensor
from tfdsl.ops.indexing import FULL_SLICE, AxisIndex, apply_basic_index
from tfdsl.ops.joining import unstack
from tfdsl.ops.lowering.indices import gather
from tfdsl.ops.lowering.shapes import shape_vector, size_of
from tfdsl.ops.updates import flat_indices, scatter
from tfdsl.shapes.axes import replace_axis
from tfdsl.shapes.errors import ShapeError
from tfdsl.shapes.relations import at_most
from tfdsl.shapes.sizes import Dim, Shape
from tfdsl.shapes.symbolic import as_dim, as_shape, is_integer
from tfdsl.shapes.text import format_rank, show


def _slice_axis(tf: Any, x: Any, start: Any, *, axis: int, size: Any, cx: LoweringContext) -> Any:
    start, max_start = tf.cast(start, tf.int64), tf.cast(size_of(tf, x, axis) - size, tf.int64)
    message = f"the start {{}} on axis {axis} is out of range: it must be from 0 to {{}}"
    cx.require((start >= 0) & (start <= max_start), message, start, max_start)
    safe = tf.cast(tf.maximum(tf.minimum(start, max_start), 0), tf.int32)
    # XLA cannot differentiate a slice whose start varies in a loop, and the vectorizer cannot batch
    # one. Elsewhere a gather is as fast only if it copies whole rows.
    if cx.xla or cx.vectorized or not axis or x.shape.rank > 4 or not x.shape.num_elements():
        return gather(tf, x, safe + tf.range(size), axis)
    starts, sizes = [0] * x.shape.rank, list(x.shape)
    starts[axis], sizes[axis] = safe, size
    return tf.slice(x, shape_vector(tf, starts), shape_vector(tf, sizes))


@cache
def _slice_axis_op(name: str) -> Op:
    return Op(name, _slice_axis, contextual=True, axes=along(), xla=True)


def _parse_starts(op: str, shape: Shape, starts: Any, sizes: Shape) -> list[Dim | AnyTensor]:
    prefix = f"Cannot apply {op} to {show(shape)} and the block {show(sizes)}"
    is_vector = isinstance(starts, Tensor) and len(starts._shape) == 1
    corner: Sequence[Any] = unstack(starts) if is_vector else starts
    if not isinstance(corner, Sequence):
        raise TypeError(f"The starts of {op} must be a tuple, with one for each axis")
    if not len(shape) == len(corner) == len(sizes):
        raise ShapeError(
            f"{prefix}: it has {format_rank(len(shape))}, and each needs one start and one size"
        )
    result: list[Dim | AnyTensor] = []
    for axis, (given, size) in enumerate(zip(corner, sizes, strict=True)):
        start = (
            as_dim(given, "A start") if is_integer(given) else integer_tensor(op, given, "starts")
        )
        if isinstance(start, Tensor) and start._shape:
            raise ShapeError(f"{prefix}: each start must be a scalar (got {show(start._shape)})")
        low = 0 if isinstance(start, Tensor) else start
        if not (at_most(0, low) and at_most(low + size, shape[axis])):
            raise ShapeError(
                f"{prefix}: {low} to {low + size} is outside the size {shape[axis]} of axis {axis}"
            )
        result.append(start)
    return result


def _slice(op: str, x: AnyTensor, starts: Sequence[Dim | AnyTensor], sizes: Shape) -> Built[Any]:
    pairs = list(zip(starts, sizes, strict=True))
    basic: list[AxisIndex] = [
        FULL_SLICE if isinstance(s, Tensor) or (s, n) == (0, size) else (s, s + n, 1)
        for (s, n), size in zip(pairs, x._shape, strict=True)
    ]
    block = apply_basic_index(x, basic)
    for axis, (start, size) in enumerate(pairs):
        if isinstance(start, Tensor):
            shape = replace_axis(block._shape, axis, (size,))
            block = apply(_slice_axis_op(op), (block, start), shape, x._dtype, axis=axis, size=size)
    return block


def dynamic_slice(
    x: Of[D], starts: Sequence[int | Of[IntegerT]] | Of[IntegerT], sizes: Sequence[int]
) -> Built[D]:
    """The slice of `x` with shape `sizes` at the offsets `starts`. It must be within bounds.

    >>> td.dynamic_slice(td.arange(9), (td.asarray(4),), (2,)).numpy()
    array([4, 5], dtype=int32)
    """
    op = "dynamic_slice"
    x, shape = tensor(op, x), as_shape(sizes, "The sizes of dynamic_slice")
    return _slice(op, x, _parse_starts(op, x._shape, starts, shape), shape)


def dynamic_update_slice(
    x: Of[D], update: Of[D], starts: Sequence[int | Of[IntegerT]] | Of[IntegerT]
) -> Built[D]:
    """A copy of `x` with `update` written at the offsets `starts`. It must be within bounds.

    >>> td.dynamic_update_slice(td.zeros(4), td.ones(2), (td.asarray(1),)).numpy()
    array([0., 1., 1., 0.], dtype=float32)
    """
    op = "dynamic_update_slice"
    x, update = operands(op, (x, update))
    corner = _parse_starts(op, x._shape, starts, update._shape)
    full = {
        axis: axis
        for axis, start in enumerate(corner)
        if isinstance(start, int) and start == 0 and update._shape[axis] == x._shape[axis]
    }
    sizes = tuple(1 if axis in full else size for axis, size in enumerate(update._shape))
    indices = _slice(op, flat_indices(x, list(full)), corner, sizes)
    return scatter(op, "set", x, indices, update, full, unique=True)
