"""Functional updates, such as `x.at[index].set(value)`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache
from typing import Any, Generic

from tfdsl.core.boundary import wrap_methods
from tfdsl.core.dtypes import D, DType, Family, Numeric, NumericT, Real, RealT
from tfdsl.core.ir.axis_rules import INDEPENDENT, UNBATCHED, AxisRule, ShardedCall
from tfdsl.core.ir.build import apply, build_node
from tfdsl.core.ir.ops import Batch, Op, define_op
from tfdsl.core.operands import operands
from tfdsl.core.tensor import AnyTensor, Built, Index, Of, Operand
from tfdsl.ops.creation import zeros_like
from tfdsl.ops.indexing import (
    FULL_SLICE,
    Selection,
    check_mask,
    index_items,
    is_mask,
    parse_index,
    select,
)
from tfdsl.ops.lowering.extrema import elementwise_extremum
from tfdsl.ops.lowering.indices import gather
from tfdsl.ops.lowering.shapes import (
    merge_axes,
    other_axes,
    pad_empty_axes,
    permute,
    shape_vector,
    sizes_of,
)
from tfdsl.ops.manipulation import with_shape
from tfdsl.ops.ranges import arange
from tfdsl.ops.segments import REDUCERS
from tfdsl.shapes.broadcasting import check_broadcasts_to
from tfdsl.shapes.sizes import product
from tfdsl.shapes.symbolic import is_integer, public_size
from tfdsl.shapes.text import show

# For each mode but "set": the reduction over duplicate indices, and the op that applies its result.
_UPDATE_OPS = {
    "add": ("sum", "add"),
    "multiply": ("product", "multiply"),
    "min": ("min", "minimum"),
    "max": ("max", "maximum"),
}
_ROW_COST = 16


def _combine(tf: Any, mode: str, old: Any, new: Any) -> Any:
    if mode in ("min", "max"):
        return elementwise_extremum(tf, _UPDATE_OPS[mode][1], old, new)
    return new if mode == "set" else getattr(tf, _UPDATE_OPS[mode][1])(old, new)


def _scatter_rows(tf: Any, mode: str, rows: Any, indices: Any, new: Any, *, unique: bool) -> Any:
    if unique:
        new = _combine(tf, mode, None if mode == "set" else tf.gather(rows, indices), new)
        # TensorFlow rejects a scatter into empty rows, even with no updates.
        result = tf.tensor_scatter_nd_update(
            pad_empty_axes(tf, rows, [1]), indices[:, None], pad_empty_axes(tf, new, [1])
        )
        return result if rows.shape[1] else tf.slice(result, [0, 0], sizes_of(tf, rows))
    # With duplicate indices, TensorFlow's scatter has no fixed order and the wrong gradient.
    count = sizes_of(tf, rows)[0]
    last = tf.math.unsorted_segment_max(tf.range(tf.size(indices)), indices, count)
    if mode == "set":
        # Rows with no update read this dummy row, which exists even if there are no updates at all.
        dummy_row = tf.zeros([1, sizes_of(tf, new)[1]], new.dtype)
        merged = gather(tf, tf.concat([dummy_row, new], 0), tf.maximum(last, -1) + 1)
    else:
        merged = REDUCERS[_UPDATE_OPS[mode][0]](tf, new, indices, count=count)
    return tf.where((last >= 0)[:, None], _combine(tf, mode, rows, merged), rows)


def _is_worth_indexing(x: Any, new: Any, last: int) -> bool:
    """Writing one row costs about as much as transposing this many elements, there and back."""
    total, written, width = (n.num_elements() for n in (x.shape, new.shape, x.shape[last + 1 :]))
    if total is None or written is None or width is None:
        return bool(width and width >= _ROW_COST)
    return bool(written // width * _ROW_COST <= total < 2**31)


def _scatter_in_order(
    tf: Any, mode: str, x: Any, indices: Any, new: Any, indexed: list[int], leading: list[int]
) -> Any:
    """Index the fully covered `leading` axes too, so that `x` is never transposed."""
    sizes, split = sizes_of(tf, x), indexed[-1] + 1
    strides = [math.prod(sizes[axis + 1 : split]) for axis in range(split)]
    places = tf.zeros_like(indices)
    for axis in reversed(indexed):
        size = tf.maximum(sizes[axis], 1)
        places, indices = places + indices % size * strides[axis], indices // size
    for axis in leading:
        places = places[..., None] + tf.range(sizes[axis]) * strides[axis]
    rows = merge_axes(tf, x, range(split), range(split, len(sizes)))
    new = tf.reshape(new, [tf.size(places), sizes_of(tf, rows)[1]])
    rows = _scatter_rows(tf, mode, rows, tf.reshape(places, [-1]), new, unique=True)
    return tf.reshape(rows, shape_vector(tf, sizes))


def _scatter(
    tf: Any, x: Any, indices: Any, value: Any, *, mode: str, full: Any, kept: Any, unique: bool
) -> Any:
    """`full` lists the axes of `x` that are not indexed, and `kept` the same axes in `indices`."""
    if x.shape.num_elements() == 0:
        return tf.identity(x)
    sizes, shape = sizes_of(tf, x), sizes_of(tf, indices)
    for axis, position in zip(full, kept, strict=True):
        shape[position] = sizes[axis]
    value = tf.broadcast_to(value, shape_vector(tf, shape))
    indexed = other_axes(len(sizes), full)
    new = merge_axes(tf, value, other_axes(len(shape), kept), kept)
    leading = [axis for axis in full if axis < max(indexed, default=0)]
    if unique and leading and _is_worth_indexing(x, new, indexed[-1]):
        return _scatter_in_order(tf, mode, x, tf.reshape(indices, [-1]), new, indexed, leading)
    rows = merge_axes(tf, x, indexed, full)
    rows = _scatter_rows(tf, mode, rows, tf.reshape(indices, [-1]), new, unique=unique)
    order = [*indexed, *full]
    result = tf.reshape(rows, shape_vector(tf, [sizes[axis] for axis in order]))
    return permute(tf, result, [order.index(axis) for axis in range(len(order))])


def _scatter_batch(tf: Any, *inputs: Any, batch: Batch, full: Any, kept: Any, **params: Any) -> Any:
    """Index the batch axis too, since XLA cannot always compile TensorFlow's vectorized scatter."""
    x, indices, value = batch.broadcast(tf, inputs)
    full, kept = ([axis + 1 for axis in axes] for axes in (full, kept))
    count = math.prod(
        size for axis, size in enumerate(sizes_of(tf, x)) if axis and axis not in full
    )
    indices += tf.reshape(
        tf.range(batch.size) * count, [batch.size, *[1] * (indices.shape.rank - 1)]
    )
    value = value[(slice(None), *[None] * (indices.shape.rank - value.shape.rank))]
    return _scatter(tf, x, indices, value, full=full, kept=kept, **params)


def _masked_update(tf: Any, x: Any, mask: Any, value: Any, *, mode: str) -> Any:
    mask = mask[(..., *[None] * (x.shape.rank - mask.shape.rank))]
    return tf.where(mask, _combine(tf, mode, x, value), x)


def _combine_additions(c: ShardedCall, local: AnyTensor) -> AnyTensor:
    x, *rest = c.inputs
    return x + c.sharding.sum(build_node(c.call._replace(inputs=(zeros_like(x), *rest)))[0])


@cache
def _scatter_op(name: str, mode: str) -> Op:
    axes = AxisRule(
        lambda c: c.axes[0] not in c.params["full"] or c.axes[1] is not None,
        _combine_additions if mode == "add" else None,
    )
    return Op(name, _scatter, axes=axes, xla=True, vectorizes=False, batched=_scatter_batch)


@cache
def _masked_op(name: str) -> Op:
    return Op(name, _masked_update, axes=INDEPENDENT, xla=True)


def flat_indices(x: AnyTensor, full: Sequence[int]) -> AnyTensor:
    """Number the elements of `x`, with size 1 on the axes `full`, which an update covers fully."""
    shape = tuple(1 if axis in full else size for axis, size in enumerate(x._shape))
    return with_shape(arange(public_size(product(shape))), shape)


def scatter(
    op: str,
    mode: str,
    x: AnyTensor,
    indices: AnyTensor,
    value: AnyTensor,
    full: dict[int, int],
    *,
    unique: bool,
) -> Built[Any]:
    """Update `x` at `indices`, a selection from its `flat_indices`.

    `full` maps each fully covered axis of `x` to the matching axis of `indices`.
    """
    params = {"mode": mode, "unique": unique, "full": tuple(full), "kept": tuple(full.values())}
    return apply(_scatter_op(op, mode), (x, indices, value), x._shape, x._dtype, **params)


def _full_axes(selection: Selection) -> dict[int, int]:
    """Map each axis that is neither sliced nor indexed to its position in the result."""
    origins: list[int | None] = []
    axis = 0
    for entry in selection.basic:
        if not is_integer(entry):
            origins.append(axis if entry == FULL_SLICE else None)
        axis += entry is not None
    origins = [origin for i, origin in enumerate(origins) if i not in selection.axes]
    added = max((len(index._shape) for index in selection.indices), default=0)
    origins[selection.at : selection.at] = [None] * added
    return {origin: i for i, origin in enumerate(origins) if origin is not None}


def _update(mode: str, family: Family, x: AnyTensor, index: Any, value: Any) -> Built[Any]:
    op, items = f".at[].{mode}", index_items(index)
    x, value = operands(op, (x, value), family)
    if len(items) == 1 and is_mask(mask := items[0]):
        rest = x._shape[len(mask._shape) :]
        # With one value for all matches no size is data-dependent, so XLA and vmap can run it.
        if len(value._shape) <= len(rest) and len(mask._shape) <= len(x._shape):
            check_mask(x._shape, 0, mask._shape)
            check_broadcasts_to(
                f"update {show(rest)} with {show(value._shape)}", value._shape, rest
            )
            return apply(_masked_op(op), (x, mask, value), x._shape, x._dtype, mode=mode)
    selection = parse_index(x._shape, items)
    full = _full_axes(selection)
    indices = select(op, flat_indices(x, list(full)), selection)
    sizes = {position: x._shape[axis] for axis, position in full.items()}
    target = tuple(sizes.get(i, size) for i, size in enumerate(indices._shape))
    check_broadcasts_to(f"update {show(target)} with {show(value._shape)}", value._shape, target)
    unique = not any(index._shape for index in selection.indices)
    return scatter(op, mode, x, indices, value, full, unique=unique)


@define_op("set_row", axes=UNBATCHED, xla=True)
def _set_row(tf: Any, table: Any, number: Any, row: Any) -> Any:
    padded = tf.pad(row, [[0, table.shape[1] - row.shape[0]]])
    return tf.tensor_scatter_nd_update(table, number[None, None], padded[None])


def set_row(table: AnyTensor, number: AnyTensor, row: AnyTensor) -> Built[Any]:
    """`table.at[number].set(row)`, padded with zeros, for a `number` known to be in range."""
    return apply(_set_row, (table, number, row), table._shape, table._dtype)


class Update(Generic[D]):
    """`x.at[index]`. Each method returns an updated copy, and broadcasts `value` to `x[index]`.

    If an index is repeated, `set` keeps the last value and the other methods apply every value.

    >>> td.zeros(3).at[[0, 2, 2]].add(1.0).numpy()
    array([1., 0., 2.], dtype=float32)
    """

    __slots__ = ("_index", "_x")

    def __init__(self, x: Of[D], index: Index | tuple[Index, ...]) -> None:
        self._x = x
        self._index = index

    def set(self, value: Operand[D] | str | bytes, /) -> Built[D]:
        """A copy of `x` with `x[index]` replaced by `value`."""
        return _update("set", DType, self._x, self._index, value)

    def add(self: Update[NumericT], value: Operand[NumericT], /) -> Built[NumericT]:
        """A copy of `x` with `value` added to `x[index]`."""
        return _update("add", Numeric, self._x, self._index, value)

    def multiply(self: Update[NumericT], value: Operand[NumericT], /) -> Built[NumericT]:
        """A copy of `x` with `x[index]` multiplied by `value`."""
        return _update("multiply", Numeric, self._x, self._index, value)

    def min(self: Update[RealT], value: Operand[RealT], /) -> Built[RealT]:
        """A copy of `x` with `x[index]` replaced by `minimum(x[index], value)`."""
        return _update("min", Real, self._x, self._index, value)

    def max(self: Update[RealT], value: Operand[RealT], /) -> Built[RealT]:
        """A copy of `x` with `x[index]` replaced by `maximum(x[index], value)`."""
        return _update("max", Real, self._x, self._index, value)


class At(Generic[D]):
    """`x.at`, which takes any index that `x` does."""

    __slots__ = ("_x",)
    # Otherwise Python would iterate through `__getitem__` forever.
    __iter__ = None

    def __init__(self, x: Of[D]) -> None:
        self._x = x

    def __getitem__(self, index: Index | tuple[Index, ...], /) -> Update[D]:
        return Update(self._x, index)


wrap_methods(Update)
