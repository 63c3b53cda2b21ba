"""`x[index]`, as in NumPy. An index is read once into a `Selection`, which updates use too."""

from __future__ import annotations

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
from tfdsl.ops.slicing import Span, is_negative, position, span, span_size
from tfdsl.shapes.errors import DTypeError, ShapeError
from tfdsl.shapes.relations import same_shape
from tfdsl.shapes.sizes import Dim, Shape
from tfdsl.shapes.symbolic import is_integer
from tfdsl.shapes.text import format_rank, show

# What is done to one axis: it is kept whole, or cut at a position or to a span. None adds an axis.
Cut: TypeAlias = str | Dim | Span | None
WHOLE = ":"


class Selection(NamedTuple):
    """Cuts, and then integer tensors that index `axes` of what the cuts leave."""

    cuts: tuple[Cut, ...]
    indices: tuple[AnyTensor, ...]
    axes: tuple[int, ...]
    # Where the axes of the indices go among the others.
    place: int


def index_items(index: Any) -> list[Any]:
    """The items of an index, with arrays and lists as tensors."""
    return [_item(item) for item in (index if isinstance(index, tuple) else (index,))]


def _item(item: Any) -> Any:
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


def _width(item: Any) -> int:
    """How many axes an item uses up."""
    return 0 if item is None or item is ... else len(item._shape) if is_mask(item) else 1


def _spare_axes(shape: Shape, items: Sequence[Any]) -> int:
    if sum(item is ... for item in items) > 1:
        raise ShapeError(f"Cannot index {show(shape)}: an index may have only one ...")
    used = sum(map(_width, items))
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


def read_index(shape: Shape, items: Sequence[Any]) -> Selection:
    spare = _spare_axes(shape, items)
    cuts: list[Cut] = []
    indices: list[AnyTensor] = []
    axes: list[int] = []
    # For each tensor and integer: its place in the index, and the axis that it is at once cut.
    picks: list[tuple[int, int]] = []
    axis = 0
    for number, item in enumerate(items):
        kept = sum(not is_integer(cut) for cut in cuts)
        if item is None:
            cuts.append(None)
        elif item is ...:
            cuts += [WHOLE] * spare
            axis, spare = axis + spare, 0
        elif isinstance(item, slice):
            cut = span(shape, axis, item)
            cuts.append(WHOLE if cut == (0, shape[axis], 1) else cut)
        elif isinstance(item, Tensor):
            if is_mask(item):
                check_mask(shape, axis, item._shape)
            indices += nonzero(item) if is_mask(item) else [item]
            axes += range(kept, kept + _width(item))
            cuts += [WHOLE] * _width(item)
            picks.append((number, kept))
        else:
            cuts.append(position(shape, axis, item))
            picks.append((number, kept))
        axis += _width(item)
    # As in NumPy, the indices' axes go first unless the tensors and integers stand together.
    together = bool(picks) and picks[-1][0] - picks[0][0] == len(picks) - 1
    place = picks[0][1] if together else 0
    return Selection((*cuts, *[WHOLE] * spare), tuple(indices), tuple(axes), place)


def _is_cut(c: ShardedCall, position: int, axis: int) -> bool:
    return bool([cut for cut in c.params["cuts"] if cut is not None][axis] != WHOLE)


@define_op("getitem", axes=mixing(_is_cut), xla=True)
def _cut(tf: Any, x: Any, *, cuts: Any, backwards: tuple[bool, ...]) -> Any:
    sizes, index = iter(sizes_of(tf, x)), []
    for cut, backward in zip(cuts, backwards, strict=True):
        size = None if cut is None else next(sizes)
        if backward:
            # Counted from the end, since only then can a bound be before the first element.
            cut = (cut[1] - 1 - size, cut[0] - 1 - size, cut[2])
        if isinstance(cut, str):
            cut = (None,)
        index.append(slice(*cut) if isinstance(cut, tuple) else cut)
    return x[tuple(index)] if index else tf.identity(x)


def apply_cuts(x: AnyTensor, cuts: Sequence[Cut]) -> Built[Any]:
    sizes, shape = iter(x._shape), []
    for cut in cuts:
        size = 1 if cut is None else next(sizes)
        if not is_integer(cut):
            shape.append(span_size(cut) if isinstance(cut, tuple) else size)
    backwards = tuple(isinstance(cut, tuple) and is_negative(cut[2]) for cut in cuts)
    return apply(_cut, (x,), tuple(shape), x._dtype, cuts=tuple(cuts), backwards=backwards)


@define_op("getitem", axes=UNBATCHED, xla=True)
def _rows(tf: Any, x: Any, start: Any, *, count: int) -> Any:
    rest = sizes_of(tf, x)[1:]
    return tf.slice(x, [start, *[0] * len(rest)], [count, *rest])


def _take_rows(x: AnyTensor, cuts: tuple[Cut, ...]) -> tuple[AnyTensor, tuple[Cut, ...]]:
    """Make the first row an argument, so that a loop over the batches of data compiles once."""
    first = cuts[0] if cuts and x._node.op is DATA else None
    low, high, step = first if isinstance(first, tuple) else (first, first, 1)
    if not (isinstance(low, int) and isinstance(high, int) and step == 1):
        return x, cuts
    count = high - low if isinstance(first, tuple) else 1
    rows = apply(_rows, (x, scalar(low, Int32)), (count, *x._shape[1:]), x._dtype, count=count)
    return rows, (WHOLE if isinstance(first, tuple) else 0, *cuts[1:])


def select(op: str, x: AnyTensor, selection: Selection) -> Built[Any]:
    cuts, indices, axes, place = selection
    if not indices:
        return apply_cuts(*_take_rows(x, cuts))
    if any(cut != WHOLE for cut in cuts):
        x = apply_cuts(x, cuts)
    return gather_axes(op, x, indices, axes, place)


def getitem(x: AnyTensor, index: Any, /) -> Built[Any]:
    """`x[index]`.

    >>> x = td.reshape(td.arange(6), (2, 3))
    >>> x[-1, ::2].numpy(), x[x > 3].numpy()
    (array([3, 5], dtype=int32), array([4, 5], dtype=int32))
    """
    return select("getitem", x, read_index(x._shape, index_items(index)))
