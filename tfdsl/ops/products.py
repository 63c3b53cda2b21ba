"""Products of matrices and vectors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tfdsl.core.dtypes import Numeric, NumericT
from tfdsl.core.ir.axis_rules import ShardedCall, along, mixing, sum_replicas
from tfdsl.core.ir.build import apply
from tfdsl.core.ir.ops import define_op
from tfdsl.core.operands import operands
from tfdsl.core.tensor import Built, Of
from tfdsl.ops.lowering.dtypes import in_float32, in_signed
from tfdsl.ops.lowering.shapes import merge_axes, other_axes, shape_vector
from tfdsl.shapes.axes import normalize_axes, normalize_axis, replace_axis
from tfdsl.shapes.broadcasting import broadcast, broadcast_pair
from tfdsl.shapes.errors import ShapeError
from tfdsl.shapes.relations import same, value_of
from tfdsl.shapes.sizes import Shape
from tfdsl.shapes.symbolic import as_size
from tfdsl.shapes.text import format_rank, show


@in_signed
def _product(tf: Any, a: Any, b: Any, *, transpose_b: bool = False) -> Any:
    return tf.matmul(a, b, transpose_b=transpose_b)


def _is_inner_axis(c: ShardedCall, position: int, axis: int) -> bool:
    return axis == max(c.rank(position) - 1 - position, 0)


@define_op("matmul", axes=mixing(_is_inner_axis, combine=sum_replicas), xla=True)
def matmul_op(tf: Any, a: Any, b: Any, *, transpose_b: bool = False) -> Any:
    squeezed = [-2] * (a.shape.rank == 1) + [-1] * (b.shape.rank == 1)
    a, b = a[None] if -2 in squeezed else a, b[:, None] if -1 in squeezed else b
    result = _product(tf, a, b, transpose_b=transpose_b)
    return tf.squeeze(result, squeezed) if squeezed else result


def matmul(x1: Of[NumericT], x2: Of[NumericT], /) -> Built[NumericT]:
    """`x1 @ x2`. Either may be a vector. Axes before the last two are batch axes, and broadcast.

    >>> (td.ones((5, 2, 3)) @ td.ones((3, 4))).shape
    (5, 2, 4)
    """
    x1, x2 = operands("matmul", (x1, x2), Numeric)
    return apply(matmul_op, (x1, x2), _matmul_shape(x1._shape, x2._shape), x1._dtype)


def _matmul_shape(a: Shape, b: Shape) -> Shape:
    def error(reason: str, hint: str | None) -> ShapeError:
        return ShapeError(f"Cannot multiply {show(a)} by {show(b)}: {reason}", hint)

    if not a or not b:
        raise error("a scalar has no axis to contract", "Use * to scale a tensor.")
    inner = b[-2:][0]
    if not same(a[-1], inner):
        hint = None
        if a[-1] == b[-1]:
            hint = "Did you mean to transpose the right operand?"
        elif a[-2:][0] == inner:
            hint = "Did you mean to transpose the left operand?"
        elif a[-2:][0] == b[-1]:
            hint = "Did you mean to swap the operands?"
        raise error(f"the inner sizes {a[-1]} and {inner} differ", hint)
    try:
        batch = broadcast_pair(a[:-2], b[:-2])
    except ShapeError as cause:
        raise error(
            f"the batch axes {show(a[:-2])} and {show(b[:-2])} differ", cause.hint
        ) from None
    return (*batch, *a[-2:-1], *(b[-1:] if len(b) > 1 else ()))


def _is_contracted(c: ShardedCall, position: int, axis: int) -> bool:
    return axis in c.params["right" if position else "left"]


@define_op("tensordot", axes=mixing(_is_contracted, combine=sum_replicas), xla=True)
def _tensordot(tf: Any, a: Any, b: Any, *, left: Any, right: Any, shape: Any) -> Any:
    rows = merge_axes(tf, a, other_axes(a.shape.rank, left), left)
    columns = merge_axes(tf, b, right, other_axes(b.shape.rank, right))
    return tf.reshape(_product(tf, rows, columns), shape_vector(tf, shape))


def tensordot(
    x1: Of[NumericT], x2: Of[NumericT], /, *, axes: int | tuple[Sequence[int], Sequence[int]] = 2
) -> Built[NumericT]:
    """Contract `axes[0]` of `x1` with `axes[1]` of `x2`.

    An integer `n` contracts the last `n` axes of `x1` with the first `n` of `x2`.

    >>> td.tensordot(td.ones((5, 2)), td.ones((2, 4, 3)), axes=1).shape
    (5, 4, 3)
    """
    x1, x2 = operands("tensordot", (x1, x2), Numeric)
    a, b = x1._shape, x2._shape
    prefix = f"Cannot contract {show(a)} with {show(b)}"
    if not isinstance(axes, Sequence):
        count = value_of(as_size(axes, "The axes of tensordot"))
        if count > min(len(a), len(b)):
            raise ShapeError(f"{prefix}: each needs at least {format_rank(count)}")
        axes = range(-count, 0), range(count)
    if len(axes) != 2:
        raise TypeError(f"The axes of tensordot must be an integer or two tuples (got {axes!r})")
    left, right = normalize_axes("tensordot", a, axes[0]), normalize_axes("tensordot", b, axes[1])
    if len(left) != len(right):
        raise ShapeError(f"{prefix}: the axes {left} and {right} do not pair up")
    for i, j in zip(left, right, strict=True):
        if not same(a[i], b[j]):
            raise ShapeError(f"{prefix}: the sizes {a[i]} and {b[j]} of axes {i} and {j} differ")
    shape = (*(a[i] for i in other_axes(len(a), left)), *(b[j] for j in other_axes(len(b), right)))
    return apply(_tensordot, (x1, x2), shape, x1._dtype, left=left, right=right, shape=shape)


def _broadcast_vectors(op: str, a: Shape, b: Shape, axis: int) -> tuple[Shape, int]:
    """The broadcast shape of two batches of vectors, and their vector axis as a negative index."""
    prefix = f"Cannot apply {op} to {show(a)} and {show(b)}"
    i, j = normalize_axis(op, a, axis), normalize_axis(op, b, axis)
    if i - len(a) != j - len(b):
        raise ShapeError(f"{prefix}: with unequal ranks, the axis must be negative (got {axis})")
    if not same(a[i], b[j]):
        raise ShapeError(f"{prefix}: the sizes {a[i]} and {b[j]} differ on axis {axis}")
    return broadcast(f"apply {op} to", a, b), i - len(a)


@define_op("vecdot", axes=along(combine=sum_replicas), xla=True)
@in_float32
def _vecdot(tf: Any, a: Any, b: Any, *, axis: int) -> Any:
    return tf.reduce_sum(tf.math.conj(a) * b, axis)


def vecdot(x1: Of[NumericT], x2: Of[NumericT], /, *, axis: int = -1) -> Built[NumericT]:
    """`sum(conj(x1) * x2)` along `axis`. The other axes broadcast.

    >>> td.vecdot(td.ones((2, 3)), td.ones(3)).numpy()
    array([3., 3.], dtype=float32)
    """
    x1, x2 = operands("vecdot", (x1, x2), Numeric)
    shape, axis = _broadcast_vectors("vecdot", x1._shape, x2._shape, axis)
    return apply(
        _vecdot, (x1, x2), replace_axis(shape, axis + len(shape), ()), x1._dtype, axis=axis
    )


@define_op("cross", axes=along(), xla=True)
@in_float32
def _cross(tf: Any, a: Any, b: Any, *, axis: int) -> Any:
    u, v = tf.unstack(a, 3, axis), tf.unstack(b, 3, axis)
    return tf.stack([u[i - 2] * v[i - 1] - u[i - 1] * v[i - 2] for i in range(3)], axis)


def cross(x1: Of[NumericT], x2: Of[NumericT], /, *, axis: int = -1) -> Built[NumericT]:
    """The cross product of vectors of size 3 along `axis`. The other axes broadcast."""
    x1, x2 = operands("cross", (x1, x2), Numeric)
    shape, axis = _broadcast_vectors("cross", x1._shape, x2._shape, axis)
    if not same(shape[axis], 3):
        raise ShapeError(
            f"Cannot apply cross to {show(x1._shape)} and {show(x2._shape)}: "
            f"the vectors have size {shape[axis]}, not 3"
        )
    return apply(_cross, (x1, x2), shape, x1._dtype, axis=axis)


def outer(x1: Of[NumericT], x2: Of[NumericT], /) -> Built[NumericT]:
    """The outer product of two vectors."""
    x1, x2 = operands("outer", (x1, x2), Numeric)
    if (len(x1._shape), len(x2._shape)) != (1, 1):
        raise ShapeError(
            f"Cannot apply outer to {show(x1._shape)} and {show(x2._shape)}: "
            "each needs exactly 1 axis",
            "For more axes, use td.tensordot with axes=0.",
        )
    return tensordot(x1, x2, axes=0)
