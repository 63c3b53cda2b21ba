"""Indexing with integer tensors. An index out of range fails the run on every backend."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any, TypeAlias, overload

import numpy as np
from numpy.typing import NDArray

from tfdsl.core.dtypes import (
    AnyDType,
    Bool,
    D,
    Float32,
    Int32,
    Integer,
    IntegerT,
    Numeric,
    as_dtype,
    check_dtype,
)
from tfdsl.core.ir.axis_rules import INDEPENDENT, UNBATCHED, along, mixing
from tfdsl.core.ir.build import apply, apply_many, data_dependent_size
from tfdsl.core.ir.ops import LoweringContext, Op, define_op
from tfdsl.core.operands import tensor
from tfdsl.core.tensor import AnyTensor, Built, Of, Tensor
from tfdsl.ops.joining import stack
from tfdsl.ops.lists import from_lists
from tfdsl.ops.lowering.dtypes import to_dtype
from tfdsl.ops.lowering.indices import gather, safe_indices
from tfdsl.ops.lowering.shapes import merge_axes, other_axes, sizes_of
from tfdsl.ops.lowering.small_integers import gather_on_device
from tfdsl.ops.lowering.xla import reject_dynamic_shape
from tfdsl.shapes.axes import check_min_rank, normalize_axis, replace_axis
from tfdsl.shapes.broadcasting import broadcast, broadcast_pair
from tfdsl.shapes.errors import ShapeError
from tfdsl.shapes.symbolic import as_size
from tfdsl.shapes.text import format_rank, show

HostIndices: TypeAlias = int | Sequence[int] | np.integer | NDArray[np.integer]
# For an op that gathers along `axis` of its first input, by indices that must be replicated.
GATHERS_ALONG_AXIS = mixing(lambda c, position, axis: position > 0 or axis == c.params["axis"])


def _has_tensor(value: object) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_has_tensor, value))
    return isinstance(value, Tensor)


def index_tensor(op: str, value: Any) -> AnyTensor:
    """Convert indices to a tensor. Unlike other operands, they may be a list."""
    if not isinstance(value, list | tuple | range):
        return tensor(op, value)
    if _has_tensor(value):
        items: list[Any] = [index_tensor(op, v) if isinstance(v, Sequence) else v for v in value]
        return stack(items)
    return from_lists(value, None if len(value) else Int32)


def integer_tensor(op: str, value: Any, noun: str = "indices") -> AnyTensor:
    indices = index_tensor(op, value)
    check_dtype(op, indices._dtype, Integer, f"its {noun} must be")
    return indices


def _gather(
    tf: Any, x: Any, *indices: Any, axes: tuple[int, ...], at: int, cx: LoweringContext
) -> Any:
    sizes, rest = sizes_of(tf, x), other_axes(x.shape.rank, axes)
    safe = [safe_indices(tf, cx, i, sizes[axis]) for i, axis in zip(indices, axes, strict=True)]
    if axes == (at,):
        return (gather if cx.xla or 0 in x.shape else gather_on_device)(tf, x, safe[0], at)
    flat = safe[0]
    for index, axis in zip(safe[1:], axes[1:], strict=True):
        flat = flat * tf.cast(sizes[axis], tf.int64) + index
    groups = [[axis] for axis in rest]
    return gather(tf, merge_axes(tf, x, *groups[:at], axes, *groups[at:]), flat, at)


@cache
def _gather_op(name: str) -> Op:
    axes = along("axes", only=0, hint="To pick from each row, use td.take_along_axis.")
    return Op(name, _gather, contextual=True, axes=axes, xla=True)


def gather_axes(
    op: str, x: AnyTensor, indices: Sequence[AnyTensor], axes: Sequence[int], at: int
) -> Built[Any]:
    """Index `axes` of `x` jointly. The indices' axes are inserted at position `at` of the rest."""
    index_shape = broadcast("combine the indices", *(index._shape for index in indices))
    rest = [size for axis, size in enumerate(x._shape) if axis not in axes]
    shape = (*rest[:at], *index_shape, *rest[at:])
    return apply(_gather_op(op), (x, *indices), shape, x._dtype, axes=tuple(axes), at=at)


def resolve_axis(op: str, x: AnyTensor, axis: int | None) -> int:
    """Normalize an `axis=` that may be omitted for a vector."""
    if axis is None and len(x._shape) != 1:
        raise ShapeError(
            f"Cannot apply {op} to {show(x._shape)} without an axis: "
            f"it has {format_rank(len(x._shape))}",
            "Pass axis=, or flatten it first." if x._shape else None,
        )
    return normalize_axis(op, x._shape, 0 if axis is None else axis)


def take(x: Of[D], indices: Of[IntegerT] | HostIndices, /, *, axis: int | None = None) -> Built[D]:
    """The slices of `x` at `indices`, whose axes replace `axis`. A vector may omit `axis`.

    >>> td.take(td.ones((10, 4)), td.asarray([[1, 2, -1]]), axis=0).shape
    (1, 3, 4)
    """
    x = tensor("take", x)
    axis = resolve_axis("take", x, axis)
    return gather_axes("take", x, [integer_tensor("take", indices)], [axis], axis)


@define_op("take_along_axis", axes=along(only=0), xla=True, contextual=True)
def _take_along_axis(tf: Any, x: Any, indices: Any, *, axis: int, cx: LoweringContext) -> Any:
    sizes, flat = sizes_of(tf, x), 0
    safe = safe_indices(tf, cx, indices, sizes[axis])
    for i, size in enumerate(sizes):
        size = tf.cast(size, tf.int64)
        range_shape = [-1 if j == i else 1 for j in range(len(sizes))]
        flat = flat * size + (safe if i == axis else tf.reshape(tf.range(size), range_shape))
    return gather(tf, tf.reshape(x, [-1]), flat)


def take_along_axis(
    x: Of[D], indices: Of[IntegerT] | NDArray[np.integer], /, *, axis: int = -1
) -> Built[D]:
    """Index each 1-D slice of `x` along `axis` with the matching slice of `indices`.

    >>> td.take_along_axis(td.asarray([[1, 2], [3, 4]]), td.asarray([[1], [0]])).numpy()
    array([[2],
           [3]], dtype=int32)
    """
    x, ids = tensor("take_along_axis", x), integer_tensor("take_along_axis", indices)
    axis = normalize_axis("take_along_axis", x._shape, axis)
    prefix = f"Cannot apply take_along_axis to {show(x._shape)} and {show(ids._shape)}"
    if len(x._shape) != len(ids._shape):
        raise ShapeError(
            f"{prefix}: the indices must have {format_rank(len(x._shape))} too",
            f"For one index on each line, pass td.expand_dims(indices, axis={axis})."
            if len(ids._shape) == len(x._shape) - 1
            else None,
        )
    try:
        shape = broadcast_pair(replace_axis(x._shape, axis, (1,)), ids._shape)
    except ShapeError as cause:
        raise ShapeError(f"{prefix}: {cause.message}") from None
    return apply(_take_along_axis, (x, ids), shape, x._dtype, axis=axis)


@define_op("one_hot", axes=INDEPENDENT, xla=True, contextual=True)
def _one_hot(tf: Any, ids: Any, *, classes: Any, dtype: AnyDType, cx: LoweringContext) -> Any:
    safe = safe_indices(tf, cx, ids, classes, ids=("class", "classes"))
    hot = tf.equal(tf.expand_dims(tf.cast(safe, tf.int32), -1), tf.range(classes))
    return to_dtype(tf, hot, dtype.name)


@overload
def one_hot(ids: Of[IntegerT] | HostIndices, /, classes: int) -> Built[Float32]: ...
@overload
def one_hot(ids: Of[IntegerT] | HostIndices, /, classes: int, *, dtype: type[D]) -> Built[D]: ...
def one_hot(ids: Any, /, classes: int, *, dtype: AnyDType = Float32) -> Built[Any]:
    """One-hot encode `ids` on a new last axis of size `classes`. A negative id is out of range.

    >>> td.one_hot(td.asarray([2, 0]), 3).numpy()
    array([[0., 0., 1.],
           [1., 0., 0.]], dtype=float32)
    """
    ids = integer_tensor("one_hot", ids, "class ids")
    count = as_size(classes, "The number of classes")
    check_dtype("one_hot", as_dtype(dtype), (Numeric, Bool), "it makes")
    return apply(_one_hot, (ids,), (*ids._shape, count), dtype, classes=count, dtype=dtype)


@define_op("nonzero", axes=UNBATCHED, xla=True, contextual=True)
def _nonzero(tf: Any, x: Any, *, cx: LoweringContext) -> Any:
    reject_dynamic_shape(cx)
    mask = x if x.dtype.is_bool else tf.not_equal(x, tf.zeros((), x.dtype))
    return tf.unstack(tf.cast(tf.where(mask), tf.int32), x.shape.rank, axis=1)


def nonzero(x: Of[Any], /) -> tuple[Built[Int32], ...]:
    """The indices of the nonzero elements: one vector, of data-dependent size, for each axis.

    >>> [index.numpy() for index in td.nonzero(td.asarray([[0, 5], [7, 0]]))]
    [array([0, 1], dtype=int32), array([1, 0], dtype=int32)]
    """
    x = tensor("nonzero", x, (Numeric, Bool))
    check_min_rank("nonzero", x._shape, 1)
    count = data_dependent_size()
    indices = apply_many(_nonzero, (x,), [((count.size,), Int32)] * len(x._shape))
    count.source = (indices[0], 0)
    return indices
