"""Pure updates: `x.at[index].set(value)` and its kin."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any, Generic

from tfdsl.core.boundary import wrap_methods
from tfdsl.core.dtypes import D, DType, Family, Numeric, NumericT, Real, RealT
from tfdsl.core.ir.axis_rules import INDEPENDENT, UNBATCHED, AxisRule, ShardedCall
from tfdsl.core.ir.build import apply, build_node
from tfdsl.core.ir.ops import Op, define_op
from tfdsl.core.operands import operands
from tfdsl.core.tensor import AnyTensor, Built, Index, Of, Operand
from tfdsl.ops.creation import zeros_like
from tfdsl.ops.indexing import (
    WHOLE,
    Selection,
    check_mask,
    index_items,
    is_mask,
    read_index,
    select,
)
from tfdsl.ops.lowering.extrema import extreme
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

# For each update but `set`: what merges the values for one place, and what applies the result.
_STEPS = {
    "add": ("sum", "add"),
    "multiply": ("product", "multiply"),
    "min": ("min", "minimum"),
    "max": ("max", "maximum"),
}


def _combine(tf: Any, how: str, old: Any, new: Any) -> Any:
    if how in ("min", "max"):
        return extreme(tf, _STEPS[how][1], old, new)
    return new if how == "set" else getattr(tf, _STEPS[how][1])(old, new)


def _scatter_rows(tf: Any, how: str, rows: Any, places: Any, new: Any, *, unique: bool) -> Any:
    if unique:
        new = _combine(tf, how, None if how == "set" else tf.gather(rows, places), new)
        # TensorFlow refuses to write even nothing to rows that are empty.
        result = tf.tensor_scatter_nd_update(
            pad_empty_axes(tf, rows, [1]), places[:, None], pad_empty_axes(tf, new, [1])
        )
        return result if rows.shape[1] else tf.slice(result, [0, 0], sizes_of(tf, rows))
    # Where places repeat, TensorFlow's scatter has no fixed order and the wrong gradient.
    count = sizes_of(tf, rows)[0]
    last = tf.math.unsorted_segment_max(tf.range(tf.size(places)), places, count)
    if how == "set":
        # The spare row serves the places that nothing is written to, even if that is all of them.
        spare = tf.zeros([1, sizes_of(tf, new)[1]], new.dtype)
        merged = gather(tf, tf.concat([spare, new], 0), tf.maximum(last, -1) + 1)
    else:
        merged = REDUCERS[_STEPS[how][0]](tf, new, places, count=count)
    return tf.where((last >= 0)[:, None], _combine(tf, how, rows, merged), rows)


def _scatter(
    tf: Any, x: Any, places: Any, value: Any, *, how: str, whole: Any, kept: Any, unique: bool
) -> Any:
    """`whole` are the axes of `x` that are not indexed, and `kept` the same axes of `places`."""
    if x.shape.num_elements() == 0:
        return tf.identity(x)
    sizes, shape = sizes_of(tf, x), sizes_of(tf, places)
    for axis, place in zip(whole, kept, strict=True):
        shape[place] = sizes[axis]
    value = tf.broadcast_to(value, shape_vector(tf, shape))
    indexed = other_axes(len(sizes), whole)
    new = merge_axes(tf, value, other_axes(len(shape), kept), kept)
    rows = merge_axes(tf, x, indexed, whole)
    rows = _scatter_rows(tf, how, rows, tf.reshape(places, [-1]), new, unique=unique)
    order = [*indexed, *whole]
    result = tf.reshape(rows, shape_vector(tf, [sizes[axis] for axis in order]))
    return permute(tf, result, [order.index(axis) for axis in range(len(order))])


def _masked(tf: Any, x: Any, mask: Any, value: Any, *, how: str) -> Any:
    mask = mask[(..., *[None] * (x.shape.rank - mask.shape.rank))]
    return tf.where(mask, _combine(tf, how, x, value), x)


def _combine_additions(c: ShardedCall, local: AnyTensor) -> AnyTensor:
    x, *rest = c.inputs
    return x + c.sharding.sum(build_node(c.call._replace(inputs=(zeros_like(x), *rest)))[0])


@cache
def _scatter_op(name: str, how: str) -> Op:
    axes = AxisRule(
        lambda c: c.axes[0] not in c.params["whole"] or c.axes[1] is not None,
        _combine_additions if how == "add" else None,
    )
    return Op(name, _scatter, axes=axes, xla=True)


@cache
def _masked_op(name: str) -> Op:
    return Op(name, _masked, axes=INDEPENDENT, xla=True)


def flat_indices(x: AnyTensor, whole: Sequence[int]) -> AnyTensor:
    """A number for each place in `x`, with size 1 on the axes that an update covers whole."""
    shape = tuple(1 if axis in whole else size for axis, size in enumerate(x._shape))
    return with_shape(arange(public_size(product(shape))), shape)


def scatter(
    op: str,
    how: str,
    x: AnyTensor,
    places: AnyTensor,
    value: AnyTensor,
    whole: dict[int, int],
    *,
    unique: bool,
) -> Built[Any]:
    """Update `x` at some of its `flat_indices`. `whole` maps its whole axes to those of them."""
    axes = {"whole": tuple(whole), "kept": tuple(whole.values())}
    inputs = (x, places, value)
    return apply(_scatter_op(op, how), inputs, x._shape, x._dtype, how=how, unique=unique, **axes)


def _whole_axes(selection: Selection) -> dict[int, int]:
    """Where each axis that is neither cut nor indexed ends up in the result."""
    origins: list[int | None] = []
    axis = 0
    for cut in selection.cuts:
        if not is_integer(cut):
            origins.append(axis if cut == WHOLE else None)
        axis += cut is not None
    origins = [origin for i, origin in enumerate(origins) if i not in selection.axes]
    added = max((len(index._shape) for index in selection.indices), default=0)
    origins[selection.place : selection.place] = [None] * added
    return {origin: i for i, origin in enumerate(origins) if origin is not None}


def _updated(how: str, family: Family, x: AnyTensor, index: Any, value: Any) -> Built[Any]:
    op, items = f".at[].{how}", index_items(index)
    x, value = operands(op, (x, value), family)
    if len(items) == 1 and is_mask(mask := items[0]):
        rest = x._shape[len(mask._shape) :]
        # One value for every match needs no size that depends on data, so XLA and vmap can run it.
        if len(value._shape) <= len(rest) and len(mask._shape) <= len(x._shape):
            check_mask(x._shape, 0, mask._shape)
            check_broadcasts_to(
                f"update {show(rest)} with {show(value._shape)}", value._shape, rest
            )
            return apply(_masked_op(op), (x, mask, value), x._shape, x._dtype, how=how)
    selection = read_index(x._shape, items)
    whole = _whole_axes(selection)
    places = select(op, flat_indices(x, list(whole)), selection)
    sizes = {place: x._shape[axis] for axis, place in whole.items()}
    target = tuple(sizes.get(i, size) for i, size in enumerate(places._shape))
    check_broadcasts_to(f"update {show(target)} with {show(value._shape)}", value._shape, target)
    unique = not any(index._shape for index in selection.indices)
    return scatter(op, how, x, places, value, whole, unique=unique)


@define_op("set_row", axes=UNBATCHED, xla=True)
def _set_row(tf: Any, table: Any, number: Any, row: Any) -> Any:
    padded = tf.pad(row, [[0, table.shape[1] - row.shape[0]]])
    return tf.tensor_scatter_nd_update(table, number[None, None], padded[None])


def set_row(table: AnyTensor, number: AnyTensor, row: AnyTensor) -> Built[Any]:
    """`table.at[number].set(row)`, padded with zeros, for a `number` known to be in range."""
    return apply(_set_row, (table, number, row), table._shape, table._dtype)


class Update(Generic[D]):
    """`x.at[index]`. Each method returns a copy of `x`, and its value stretches to `x[index]`.

    Where an index repeats, `set` keeps the last value and the others apply them all.

    >>> td.zeros(3).at[[0, 2, 2]].add(1.0).numpy()
    array([1., 0., 2.], dtype=float32)
    """

    __slots__ = ("_index", "_x")

    def __init__(self, x: Of[D], index: Index | tuple[Index, ...]) -> None:
        self._x = x
        self._index = index

    def set(self, value: Operand[D] | str | bytes, /) -> Built[D]:
        """With `value` in place of `x[index]`."""
        return _updated("set", DType, self._x, self._index, value)

    def add(self: Update[NumericT], value: Operand[NumericT], /) -> Built[NumericT]:
        """With `value` added to `x[index]`."""
        return _updated("add", Numeric, self._x, self._index, value)

    def multiply(self: Update[NumericT], value: Operand[NumericT], /) -> Built[NumericT]:
        """With `x[index]` multiplied by `value`."""
        return _updated("multiply", Numeric, self._x, self._index, value)

    def min(self: Update[RealT], value: Operand[RealT], /) -> Built[RealT]:
        """With `x[index]` lowered to at most `value`."""
        return _updated("min", Real, self._x, self._index, value)

    def max(self: Update[RealT], value: Operand[RealT], /) -> Built[RealT]:
        """With `x[index]` raised to at least `value`."""
        return _updated("max", Real, self._x, self._index, value)


class At(Generic[D]):
    """`x.at`, which takes any index that `x` does."""

    __slots__ = ("_x",)
    # Else Python would iterate by indexing, for ever.
    __iter__ = None

    def __init__(self, x: Of[D]) -> None:
        self._x = x

    def __getitem__(self, index: Index | tuple[Index, ...], /) -> Update[D]:
        return Update(self._x, index)


wrap_methods(Update)
