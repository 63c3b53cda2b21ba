"""Ops that rearrange the axes of one tensor."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tfdsl.core.dtypes import D
from tfdsl.core.ir.axis_rules import BROADCASTING, INDEPENDENT, AxisRule, ShardedCall, along
from tfdsl.core.ir.build import apply
from tfdsl.core.ir.ops import define_op
from tfdsl.core.operands import tensor
from tfdsl.core.tensor import AnyTensor, Built, Of
from tfdsl.ops.lowering.shapes import shape_vector
from tfdsl.shapes.axes import Axes, check_min_rank, normalize_axes, normalize_axis
from tfdsl.shapes.broadcasting import check_broadcasts_to
from tfdsl.shapes.errors import ShapeError
from tfdsl.shapes.relations import same
from tfdsl.shapes.reshaping import infer_reshape
from tfdsl.shapes.sizes import Shape, product
from tfdsl.shapes.symbolic import ShapeLike, as_dims, as_shape
from tfdsl.shapes.text import format_rank, show


def mixes_shards(c: ShardedCall, before: Shape, after: Shape) -> bool:
    """Whether a reshape changes the number of elements before the sharded axis."""
    old, new = c.sharding.axes(before), c.sharding.axes(after)
    return (
        len(old) != 1
        or len(new) != 1
        or not same(product(before[: old[0]]), product(after[: new[0]]))
    )


@define_op(
    "reshape",
    axes=AxisRule(lambda c: mixes_shards(c, c.inputs[0]._shape, c.params["shape"])),
    xla=True,
)
def _reshape(tf: Any, x: Any, *, shape: Any) -> Any:
    return tf.reshape(x, shape_vector(tf, shape))


def with_shape(x: AnyTensor, shape: Shape) -> Built[Any]:
    """`reshape` without its checks, for ops that have already validated the shape."""
    return apply(_reshape, (x,), shape, x._dtype, shape=shape)


def reshape(x: Of[D], /, shape: ShapeLike) -> Built[D]:
    """Split and merge adjacent axes. One size may be -1. For any other reshape, flatten first.

    >>> td.reshape(td.ones((2, 3, 4)), (2, -1)).shape
    (2, 12)
    """
    x = tensor("reshape", x)
    return with_shape(x, infer_reshape(x._shape, as_dims(shape, "A shape")))


@define_op("permute_dims", axes=INDEPENDENT, xla=True)
def transpose_op(tf: Any, x: Any, *, perm: tuple[int, ...]) -> Any:
    return tf.transpose(x, perm)


def _permute_axes(x: AnyTensor, order: Sequence[int]) -> Built[Any]:
    shape = tuple(x._shape[axis] for axis in order)
    return apply(transpose_op, (x,), shape, x._dtype, perm=tuple(order))


def permute_dims(x: Of[D], /, axes: Sequence[int]) -> Built[D]:
    """Reorder the axes: axis `i` of the result is axis `axes[i]` of `x`.

    >>> td.permute_dims(td.ones((2, 3, 4)), (2, 0, 1)).shape
    (4, 2, 3)
    """
    x = tensor("permute_dims", x)
    order = normalize_axes("permute_dims", x._shape, () if axes is None else axes)
    if len(order) != len(x._shape):
        raise ShapeError(
            f"Cannot permute {show(x._shape)} by {axes}: it has {format_rank(len(x._shape))}",
            "Name every axis once, or use td.moveaxis to name only those that move.",
        )
    return _permute_axes(x, order)


def matrix_transpose(x: Of[D], /) -> Built[D]:
    """`x.mT`: swap the last two axes."""
    x = tensor("matrix_transpose", x)
    check_min_rank("matrix_transpose", x._shape, 2)
    rank = len(x._shape)
    return _permute_axes(x, (*range(rank - 2), rank - 1, rank - 2))


def transpose(x: Of[D], /) -> Built[D]:
    """`x.T`."""
    if len(x._shape) != 2:
        raise ShapeError(
            f"Cannot apply .T to {show(x._shape)}: it needs exactly 2 axes",
            "Use .mT to swap the last two axes, or td.permute_dims for any other order."
            if len(x._shape) > 2
            else "To make a column of a vector, index it with [:, None].",
        )
    return _permute_axes(x, (1, 0))


def moveaxis(
    x: Of[D], source: int | Sequence[int], destination: int | Sequence[int], /
) -> Built[D]:
    """Move the axes `source` to the positions `destination`. The others keep their order.

    >>> td.moveaxis(td.ones((2, 3, 4)), 0, -1).shape
    (3, 4, 2)
    """
    x = tensor("moveaxis", x)
    old, new = (normalize_axes("moveaxis", x._shape, axes) for axes in (source, destination))
    if len(old) != len(new):
        raise ShapeError(
            f"Cannot move axes {source} of {show(x._shape)} to {destination}: "
            "each needs exactly one destination"
        )
    order = [axis for axis in range(len(x._shape)) if axis not in old]
    for position, axis in sorted(zip(new, old, strict=True)):
        order.insert(position, axis)
    return _permute_axes(x, order)


@define_op("expand_dims", axes=INDEPENDENT, xla=True)
def _expand_dims(tf: Any, x: Any, *, axes: tuple[int, ...]) -> Any:
    for axis in axes:
        x = tf.expand_dims(x, axis)
    return x


def expand_dims(x: Of[D], /, axis: int | Sequence[int] = 0) -> Built[D]:
    """Insert axes of size 1, at the positions `axis` of the result.

    >>> td.expand_dims(td.ones((2, 3)), axis=-1).shape
    (2, 3, 1)
    """
    x = tensor("expand_dims", x)
    given = axis if isinstance(axis, Sequence) else (axis,)
    axes = tuple(sorted(normalize_axes("expand_dims", x._shape, given, new=len(given))))
    shape = list(x._shape)
    for position in axes:
        shape.insert(position, 1)
    return apply(_expand_dims, (x,), tuple(shape), x._dtype, axes=axes)


@define_op("squeeze", axes=INDEPENDENT, xla=True)
def _squeeze(tf: Any, x: Any, *, axes: tuple[int, ...]) -> Any:
    # With no axes, `tf.squeeze` would remove every axis of size 1.
    return tf.squeeze(x, axes) if axes else tf.identity(x)


def squeeze(x: Of[D], /, axis: int | Sequence[int]) -> Built[D]:
    """Remove axes of size 1. `axis` is required, so that a batch of one keeps its batch axis.

    >>> td.squeeze(td.ones((1, 3, 1)), axis=-1).shape
    (1, 3)
    """
    x = tensor("squeeze", x)
    axes = normalize_axes("squeeze", x._shape, axis if isinstance(axis, Sequence) else (axis,))
    for i in axes:
        if not same(x._shape[i], 1):
            raise ShapeError(
                f"Cannot squeeze axis {i} of {show(x._shape)}: its size is {x._shape[i]}, not 1",
                f"Did you mean axis={x._shape.index(1)}?" if 1 in x._shape else None,
            )
    shape = tuple(size for i, size in enumerate(x._shape) if i not in axes)
    return apply(_squeeze, (x,), shape, x._dtype, axes=axes)


@define_op("broadcast_to", axes=BROADCASTING, xla=True)
def _broadcast_to(tf: Any, x: Any, *, shape: Any) -> Any:
    return tf.broadcast_to(x, shape_vector(tf, shape))


def broadcast_to(x: Of[D], /, shape: ShapeLike) -> Built[D]:
    """Broadcast `x` to `shape`, by repeating axes of size 1 and adding leading axes.

    >>> td.broadcast_to(td.ones((3, 1)), (2, 3, 4)).shape
    (2, 3, 4)
    """
    x, target = tensor("broadcast_to", x), as_shape(shape)
    check_broadcasts_to(f"broadcast {show(x._shape)} to {show(target)}", x._shape, target)
    return apply(_broadcast_to, (x,), target, x._dtype, shape=target)


@define_op("flip", axes=along("axes"), xla=True)
def _flip(tf: Any, x: Any, *, axes: tuple[int, ...]) -> Any:
    return tf.reverse(x, axes) if axes else tf.identity(x)


def flip(x: Of[D], /, *, axis: Axes = None) -> Built[D]:
    """Reverse the order along `axis`, or along all axes."""
    x = tensor("flip", x)
    return apply(_flip, (x,), x._shape, x._dtype, axes=normalize_axes("flip", x._shape, axis))


@define_op("roll", axes=along("axes"), xla=True)
def _roll(tf: Any, x: Any, *, shifts: Any, axes: tuple[int, ...] | None) -> Any:
    if x.shape.num_elements() == 0 or axes == ():
        return tf.identity(x)
    if axes is None:
        return tf.reshape(tf.roll(tf.reshape(x, [-1]), shifts[0], 0), tf.shape(x))
    return tf.roll(x, shape_vector(tf, shifts), axes)


def roll(x: Of[D], /, shift: int | Sequence[int], *, axis: Axes = None) -> Built[D]:
    """Shift elements along `axis`, wrapping around. With no axis, roll the flattened tensor.

    >>> td.roll(td.arange(4), 1).numpy()
    array([3, 0, 1, 2], dtype=int32)
    """
    x, shifts = tensor("roll", x), as_dims(shift, "The shift of roll")
    given = axis if isinstance(axis, Sequence) else (axis,)
    axes = None if axis is None else tuple(normalize_axis("roll", x._shape, i) for i in given)  # type: ignore[arg-type]
    if len(shifts) not in (1, len(given)):
        raise ShapeError(
            f"Cannot roll {show(x._shape)} by {shifts} on axis {axis}: each shift needs one axis"
        )
    shifts *= len(given) // len(shifts) if shifts else 0
    return apply(_roll, (x,), x._shape, x._dtype, shifts=shifts, axes=axes)
