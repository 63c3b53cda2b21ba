"""Ops that order elements. NaN is greater than every number, and ties keep their order."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal, overload

from tfdsl.core.dtypes import (
    AnyDType,
    Bool,
    Int32,
    Integer,
    IntegerT,
    Real,
    RealT,
    as_dtype,
    check_dtype,
)
from tfdsl.core.host import fit_scalar
from tfdsl.core.ir.axis_rules import along, batched_input
from tfdsl.core.ir.build import apply, apply_many
from tfdsl.core.ir.ops import LoweringContext, Op, define_op
from tfdsl.core.operands import operands, tensor
from tfdsl.core.tensor import Built, Of, Operand
from tfdsl.ops.gathering import gather_axes, integer_tensor
from tfdsl.ops.lowering.dtypes import constant_like, float_bits
from tfdsl.ops.lowering.extrema import reduce_extremum, reverse_order
from tfdsl.ops.lowering.shapes import batched_along_axis, size_of
from tfdsl.ops.reductions import check_nonempty, reduced_shape
from tfdsl.shapes.axes import normalize_axis, replace_axis
from tfdsl.shapes.errors import ShapeError
from tfdsl.shapes.relations import at_most, has_value, peek, same_shape, suspect
from tfdsl.shapes.sizes import product
from tfdsl.shapes.symbolic import as_size
from tfdsl.shapes.text import show


def _int_keys(tf: Any, x: Any) -> Any:
    """Integer keys that sort like `x`. The backends disagree on how to order a float NaN."""
    if x.dtype.is_floating:
        bits = float_bits(tf, x)
        magnitude = tf.bitwise.bitwise_and(bits, bits.dtype.max)
        ordered = tf.where(bits < 0, -magnitude, magnitude)
        x = tf.where(tf.math.is_nan(x), tf.constant(bits.dtype.max, bits.dtype), ordered)
    return tf.cast(x, tf.int32) if x.dtype.size < 4 else x


def _ordering_op(name: str, lower: Callable[..., Any], *, contextual: bool = False) -> Op:
    # TensorFlow's vectorizer cannot bitcast a float, so `vmap` would fall back to a loop.
    batched = batched_along_axis(lower)
    return Op(name, lower, batched=batched, axes=along(), xla=True, contextual=contextual)


def _arg_op(name: str) -> Op:
    def lower(tf: Any, x: Any, *, axis: int | None, keepdims: bool, dtype: AnyDType) -> Any:
        keys, find = x, getattr(tf, name) if x.dtype.is_integer else tf.argmax
        if x.dtype.is_bool and name == "argmin":
            keys = ~x
        if x.dtype.is_floating:
            # The backends disagree on how they order NaN. As in NumPy, the first NaN wins.
            best = reduce_extremum(tf, name[3:], x, xla=False, axis=axis, keepdims=True)
            is_nan = tf.math.is_nan(x)
            keys = is_nan | (tf.equal(x, best) & ~tf.reduce_any(is_nan, axis, keepdims=True))
        if axis is None:
            index = tf.reshape(find(tf.reshape(keys, [-1])), [1] * x.shape.rank * keepdims)
        else:
            index = find(keys, axis)
            index = tf.expand_dims(index, axis) if keepdims else index
        return tf.cast(index, dtype.name)

    return _ordering_op(name, lower)


_argmax = _arg_op("argmax")
_argmin = _arg_op("argmin")


def _arg_reduce(op: Op, x: Any, axis: int | None, keepdims: bool, dtype: AnyDType) -> Built[Any]:
    x = tensor(op.name, x, (Real, Bool))
    check_dtype(op.name, as_dtype(dtype), Integer, "its dtype= must be one of the")
    axis = None if axis is None else normalize_axis(op.name, x._shape, axis)
    axes = range(len(x._shape)) if axis is None else (axis,)
    if axis is not None and x._shape[axis] == 1:
        suspect(
            f"Cannot apply {op.name} on axis {axis} of {show(x._shape)}: "
            "its size is 1, so the result is always 0",
            "Did you mean another axis? If each example has one score, compare it to a threshold.",
        )
    count = product(x._shape[i] for i in axes)
    if has_value(count) and peek(count):
        fit_scalar(peek(count) - 1, dtype)
    check_nonempty(op.name, x._shape, axes)
    shape = reduced_shape(x._shape, axes, keepdims)
    return apply(op, (x,), shape, dtype, axis=axis, keepdims=bool(keepdims), dtype=dtype)


@overload
def argmax(x: Of[Any], /, *, axis: int | None = None, keepdims: bool = False) -> Built[Int32]: ...
@overload
def argmax(
    x: Of[Any], /, *, axis: int | None = None, keepdims: bool = False, dtype: type[IntegerT]
) -> Built[IntegerT]: ...
def argmax(
    x: Of[Any], /, *, axis: int | None = None, keepdims: bool = False, dtype: AnyDType = Int32
) -> Built[Any]:
    """The index of the first maximum along `axis`, or in the flattened tensor.

    >>> td.argmax(td.asarray([[1, 9, 9], [7, 2, 3]]), axis=1).numpy()
    array([1, 0], dtype=int32)
    """
    return _arg_reduce(_argmax, x, axis, keepdims, dtype)


@overload
def argmin(x: Of[Any], /, *, axis: int | None = None, keepdims: bool = False) -> Built[Int32]: ...
@overload
def argmin(
    x: Of[Any], /, *, axis: int | None = None, keepdims: bool = False, dtype: type[IntegerT]
) -> Built[IntegerT]: ...
def argmin(
    x: Of[Any], /, *, axis: int | None = None, keepdims: bool = False, dtype: AnyDType = Int32
) -> Built[Any]:
    """The index of the first minimum along `axis`, or in the flattened tensor."""
    return _arg_reduce(_argmin, x, axis, keepdims, dtype)


def _order_by_bits(tf: Any, x: Any, k: Any, descending: bool) -> Any:
    keys = _int_keys(tf, x)
    return tf.math.top_k(keys if descending else reverse_order(tf, keys), k).indices


def _order_by_value(tf: Any, x: Any, k: Any, descending: bool) -> Any:
    """Like `_order_by_bits` for floats, but with no bit ops, which TFLite and tf2onnx lack."""
    x = tf.stop_gradient(tf.cast(x, tf.float32) if x.dtype.size < 4 else x)
    # TFLite's converter turns a constant infinity into this number anyway.
    largest = constant_like(tf, x, x.dtype.max)
    # Make it tie with infinity and NaN. A second ordering supplies the places that the three fill.
    ranks = tf.cast(x >= largest, tf.int32) + tf.cast(x > largest, tf.int32)
    ranks += 3 * tf.cast(tf.math.is_nan(x), tf.int32)
    # tf2onnx selects by a sum of products, which an infinity would spoil, unless it is by `is_nan`.
    keys = tf.minimum(tf.where(tf.math.is_nan(x), largest, x), largest)
    keys, ranks = (keys, ranks) if descending else (-keys, -ranks)
    # XLA would put -0.0 below 0.0.
    keys = tf.where(tf.equal(keys, 0), tf.zeros((), x.dtype), keys)
    special = tf.math.top_k(ranks, k)
    return tf.where(tf.equal(special.values, 0), tf.math.top_k(keys, k).indices, special.indices)


def _sort_top_k(
    tf: Any, x: Any, *, cx: LoweringContext, axis: int, k: Any = None, descending: bool = True
) -> list[Any]:
    """The first `k` elements in sorted order (by default, all), and their indices."""
    last = x.shape.rank - 1
    swap = [last if i == axis else axis if i == last else i for i in range(last + 1)]
    x = tf.transpose(x, swap)
    order = _order_by_value if cx.exported and x.dtype.is_floating else _order_by_bits
    indices = order(tf, x, size_of(tf, x, last) if k is None else k, descending)
    values = tf.gather(x, indices, axis=last, batch_dims=last)
    return [tf.transpose(values, swap), tf.transpose(indices, swap)]


_sort = _ordering_op(
    "sort", lambda tf, x, **params: _sort_top_k(tf, x, **params)[0], contextual=True
)
_argsort = _ordering_op(
    "argsort", lambda tf, x, **params: _sort_top_k(tf, x, **params)[1], contextual=True
)
_top_k = _ordering_op("top_k", _sort_top_k, contextual=True)


def sort(
    x: Of[RealT], /, *, axis: int = -1, descending: bool = False, stable: bool = True
) -> Built[RealT]:
    """Sort `x` along `axis`. The sort is always stable, even with `stable=False`.

    >>> td.sort(td.asarray([3, 1, 2]), descending=True).numpy()
    array([3, 2, 1], dtype=int32)
    """
    x = tensor("sort", x, Real)
    axis = normalize_axis("sort", x._shape, axis)
    return apply(_sort, (x,), x._shape, x._dtype, axis=axis, descending=bool(descending))


def argsort(
    x: Of[RealT], /, *, axis: int = -1, descending: bool = False, stable: bool = True
) -> Built[Int32]:
    """The indices that would sort `x` along `axis`. Like `sort`, it is always stable."""
    x = tensor("argsort", x, Real)
    axis = normalize_axis("argsort", x._shape, axis)
    return apply(_argsort, (x,), x._shape, Int32, axis=axis, descending=bool(descending))


def top_k(x: Of[RealT], k: int, /, *, axis: int = -1) -> tuple[Built[RealT], Built[Int32]]:
    """The `k` largest elements along `axis`, in descending order, and their indices.

    >>> values, indices = td.top_k(td.asarray([3, 9, 5]), 2)
    >>> values.numpy(), indices.numpy()
    (array([9, 5], dtype=int32), array([1, 2], dtype=int32))
    """
    x = tensor("top_k", x, Real)
    axis, count = normalize_axis("top_k", x._shape, axis), as_size(k, "The k of top_k")
    if not at_most(count, x._shape[axis]):
        raise ShapeError(
            f"Cannot take the top {count} on axis {axis} of {show(x._shape)}: "
            f"its size is only {x._shape[axis]}"
        )
    shape = replace_axis(x._shape, axis, (count,))
    values, indices = apply_many(
        _top_k, (x,), ((shape, x._dtype), (shape, Int32)), axis=axis, k=count
    )
    return values, indices


@define_op("searchsorted", axes=batched_input(1), xla=True)
def _searchsorted(tf: Any, table: Any, x: Any, *, side: str) -> Any:
    search = tf.raw_ops.LowerBound if side == "left" else tf.raw_ops.UpperBound
    keys, values = _int_keys(tf, table)[None], tf.reshape(_int_keys(tf, x), [1, -1])
    return tf.reshape(search(sorted_inputs=keys, values=values), tf.shape(x))


def searchsorted(
    x1: Of[RealT],
    x2: Operand[RealT],
    /,
    *,
    side: Literal["left", "right"] = "left",
    sorter: Of[Any] | None = None,
) -> Built[Int32]:
    """The index at which to insert each element of `x2` to keep the vector `x1` sorted.

    `side` inserts before ("left") or after ("right") equal elements. If `x1` is not sorted, pass
    the indices that sort it as `sorter`.

    >>> td.searchsorted(td.asarray([1, 3, 5]), td.asarray([3, 4])).numpy()
    array([1, 2], dtype=int32)
    """
    table, x = operands("searchsorted", (x1, x2), Real)
    if side not in ("left", "right"):
        raise ValueError(f'The side of searchsorted must be "left" or "right" (got {side!r})')
    if len(table._shape) != 1:
        raise ShapeError(
            f"Cannot search {show(table._shape)} for {show(x._shape)}: it needs exactly 1 axis",
            "To search each row, use td.vmap.",
        )
    if sorter is not None:
        sorter = integer_tensor("searchsorted", sorter, "sorter")
        if not same_shape(table._shape, sorter._shape):
            raise ShapeError(
                f"Cannot search {show(table._shape)} with the sorter {show(sorter._shape)}: "
                "they must have the same shape"
            )
        table = gather_axes("searchsorted", table, [sorter], [0], 0)
    return apply(_searchsorted, (table, x), x._shape, Int32, side=side)
