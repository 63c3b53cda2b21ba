"""`x[index]`, as in NumPy. The index is parsed into a `Selection`, which `x.at` uses too."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tfdsl.core.dtypes import Bool, Int32, Integer
from tfdsl.core.ir.axis_rules import UNBATCHED, ShardedCall, mixing
from tfdsl.core.ir.build import apply
from tfdsl.core.ir.ops import DATA, define_op
from tfdsl.core.operands import scalar
from tfdsl.core.tensor import AnyTensor, Built, Tensor
from tfdsl.ops.gathering import gather_axes, index_tensor, nonzero
from tfdsl.ops.lowering.shapes import sizes_of
from tfdsl.ops.slicing import Span, parse_integer, parse_slice, span_size
from tfdsl.shapes.errors import DTypeError, ShapeError
from tfdsl.shapes.relations import same_shape
from tfdsl.shapes.signs import is_negative
from tfdsl.shapes.sizes import Dim, Shape
from tfdsl.shapes.symbolic import is_integer
from tfdsl.shapes.text import format_rank, show

# A basic index for one axis: `FULL_SLICE`, an integer, a slice's `Span`, or None for a new axis.
AxisIndex: TypeAlias = str | Dim | Span | None
FULL_SLICE = ":"


class Selection(NamedTuple):
    """A basic index, followed by integer tensors that index `axes` of its result."""

    basic: tuple[AxisIndex, ...]
    indices: tuple[AnyTensor, ...]
    axes: tuple[int, ...]
    # The position at which the indices' axes are inserted among the remaining axes.
    at: int


def index_items(index: Any) -> list[Any]:
    """The items of an index, with arrays and lists converted to tensors."""
    return [_convert_item(item) for item in (index if isinstance(index, tuple) else (index,))]


def _convert_item(item: Any) -> Any:
    if item is None or item is ... or isinstance(item, slice) or is_integer(item):
        return item
    if not isinstance(item, Tensor | np.ndarray | list | tuple | range):
        raise TypeError(
            "An index must be an integer, a slice, None, ..., or a tensor of integers or booleans "
            f"(got {type(item).__name__})"
        )
    index = index_tensor("indexing", item)
    if not issubclass(index._dtype, Integer | Bool):
        raise DTypeError(
            f"Cannot index with {index._dtype}: indices must be integers or booleans",
            "Convert it first, with td.astype(x, td.Int32).",
        )
    if index._dtype is Bool and not index._shape:
        raise ShapeError(
            'Cannot index with the mask "": it needs at least 1 axis',
            "To choose by one condition, use td.where or td.cond.",
        )
    return index


def is_mask(item: object) -> bool:
    return isinstance(item, Tensor) and item._dtype is Bool


def _axes_consumed(item: Any) -> int:
    return 0 if item is None or item is ... else len(item._shape) if is_mask(item) else 1


def _ellipsis_rank(shape: Shape, items: Sequence[Any]) -> int:
    if sum(item is ... for item in items) > 1:
        raise ShapeError(f"Cannot index {show(shape)}: an index may have only one ...")
    used = sum(map(_axes_consumed, items))
    if used > len(shape):
        raise ShapeError(
            f"Cannot index {format_rank(used)} of {show(shape)}: it has {format_rank(len(shape))}"
        )
    return len(shape) - used


def check_mask(shape: Shape, axis: int, mask: Shape) -> None:
    covered = shape[axis : axis + len(mask)]
    if not same_shape(covered, mask):
        raise ShapeError(
            f"Cannot index axis {axis} of {show(shape)} with the mask {show(mask)}: "
            f"it must be {show(covered)}",
            "A mask never broadcasts. To keep the shape, use td.where.",
        )


def parse_index(shape: Shape, items: Sequence[Any]) -> Selection:
    ellipsis_rank = _ellipsis_rank(shape, items)
    basic: list[AxisIndex] = []
    indices: list[AnyTensor] = []
    axes: list[int] = []
    # For each tensor and integer: its position in the index, and its axis after basic indexing.
    advanced: list[tuple[int, int]] = []
    axis = 0
    for number, item in enumerate(items):
        kept = sum(not is_integer(entry) for entry in basic)
        if item is None:
            basic.append(None)
        elif item is ...:
            basic += [FULL_SLICE] * ellipsis_rank
            axis, ellipsis_rank = axis + ellipsis_rank, 0
        elif isinstance(item, slice):
            entry = parse_slice(shape, axis, item)
            basic.append(FULL_SLICE if entry == (0, shape[axis], 1) else entry)
        elif isinstance(item, Tensor):
            if is_mask(item):
                check_mask(shape, axis, item._shape)
            indices += nonzero(item) if is_mask(item) else [item]
            axes += range(kept, kept + _axes_consumed(item))
            basic += [FULL_SLICE] * _axes_consumed(item)
            advanced.append((number, kept))
        else:
            basic.append(parse_integer(shape, axis, item))
            advanced.append((number, kept))
        axis += _axes_consumed(item)
    # As in NumPy, the indices' axes go first unless the tensors and integers are adjacent.
    adjacent = bool(advanced) and advanced[-1][0] - advanced[0][0] == len(advanced) - 1
    at = advanced[0][1] if adjacent else 0
    return Selection((*basic, *[FULL_SLICE] * ellipsis_rank), tuple(indices), tuple(axes), at)


def _is_sliced(c: ShardedCall, position: int, axis: int) -> bool:
    return bool([entry for entry in c.params["basic"] if entry is not None][axis] != FULL_SLICE)


@define_op("getitem", axes=mixing(_is_sliced), xla=True)
def _slice(tf: Any, x: Any, *, basic: Any, backwards: tuple[bool, ...]) -> Any:
    if all(isinstance(entry, str) for entry in basic):
        # The gradient of a slice is dense, even if it takes everything.
        return tf.identity(x)
    sizes, index = iter(sizes_of(tf, x)), []
    for entry, backward in zip(basic, backwards, strict=True):
        size = None if entry is None else next(sizes)
        if backward:
            # Use negative bounds, since only they can refer to a position before the first element.
            entry = (entry[1] - 1 - size, entry[0] - 1 - size, entry[2])
        if isinstance(entry, str):
            entry = (None,)
        index.append(slice(*entry) if isinstance(entry, tuple) else entry)
    return x[tuple(index)]


def apply_basic_index(x: AnyTensor, basic: Sequence[AxisIndex]) -> Built[Any]:
    sizes, shape = iter(x._shape), []
    for entry in basic:
        size = 1 if entry is None else next(sizes)
        if not is_integer(entry):
            shape.append(span_size(entry) if isinstance(entry, tuple) else size)
    backwards = tuple(isinstance(entry, tuple) and is_negative(entry[2]) for entry in basic)
    return apply(_slice, (x,), tuple(shape), x._dtype, basic=tuple(basic), backwards=backwards)


@define_op("getitem", axes=UNBATCHED, xla=True)
def _row_slice(tf: Any, x: Any, start: Any, *, count: int) -> Any:
    rest = sizes_of(tf, x)[1:]
    return tf.slice(x, [start, *[0] * len(rest)], [count, *rest])


def _take_rows(x: AnyTensor, basic: Sequence[AxisIndex]) -> tuple[AnyTensor, Sequence[AxisIndex]]:
    """Pass the start row as a tensor, so that a loop over batches of data compiles only once."""
    first = basic[0] if basic and x._node.op is DATA else None
    low, high, step = first if isinstance(first, tuple) else (first, first, 1)
    if not (isinstance(low, int) and isinstance(high, int) and step == 1):
        return x, basic
    count = high - low if isinstance(first, tuple) else 1
    rows = apply(_row_slice, (x, scalar(low, Int32)), (count, *x._shape[1:]), x._dtype, count=count)
    return rows, (FULL_SLICE if isinstance(first, tuple) else 0, *basic[1:])


def select(op: str, x: AnyTensor, selection: Selection) -> Built[Any]:
    basic, indices, axes, at = selection
    if not indices:
        return apply_basic_index(*_take_rows(x, basic))
    if any(entry != FULL_SLICE for entry in basic):
        x = apply_basic_index(x, basic)
    return gather_axes(op, x, indices, axes, at)


def getitem(x: AnyTensor, index: Any, /) -> Built[Any]:
    """`x[index]`.

    >>> x = td.reshape(td.arange(6), (2, 3))
    >>> x[-1, ::2].numpy(), x[x > 3].numpy()
    (array([3, 5], dtype=int32), array([4, 5], dtype=int32))
    """
    return select("getitem", x, parse_index(x._shape, index_items(index)))
