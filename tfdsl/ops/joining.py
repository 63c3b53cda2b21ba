"""Joining and splitting tensors along an axis."""

from collections.abc import Sequence
from typing import Any

from tfdsl.core.dtypes import D
from tfdsl.core.ir.axis_rules import INDEPENDENT, along
from tfdsl.core.ir.build import apply, apply_many
from tfdsl.core.ir.ops import define_op
from tfdsl.core.operands import operands, tensor
from tfdsl.core.tensor import AnyTensor, Built, Of
from tfdsl.ops.lowering.shapes import shape_vector
from tfdsl.ops.manipulation import reshape
from tfdsl.shapes.axes import normalize_axis, replace_axis
from tfdsl.shapes.errors import ShapeError
from tfdsl.shapes.relations import more_specific, same, value_of
from tfdsl.shapes.sizes import Dim, Shape
from tfdsl.shapes.symbolic import as_dim, as_shape, is_integer
from tfdsl.shapes.text import format_rank, show


def _check_arrays(op: str, arrays: Sequence[Any]) -> list[AnyTensor]:
    if not isinstance(arrays, Sequence):
        raise TypeError(
            f"{op} takes a list or tuple of tensors (got {type(arrays).__name__}).\n"
            f"Write td.{op}([a, b])."
        )
    if not arrays:
        raise ShapeError(f"Cannot apply {op} to no tensors: it needs at least one")
    return operands(op, arrays)


def _common_shape(action: str, shapes: Sequence[Shape], skip: int | None = None) -> Shape:
    result = list(shapes[0])
    for shape in shapes[1:]:
        prefix = f"Cannot {action} {show(tuple(result))} and {show(shape)}"
        if len(shape) != len(result):
            raise ShapeError(
                f"{prefix}: one has {format_rank(len(result))} and the other {len(shape)}",
                "Add the missing axis by indexing with None.",
            )
        differing = [i for i, size in enumerate(shape) if i != skip and not same(result[i], size)]
        if differing:
            i, hint = differing[0], None
            if len(differing) == 1 and (skip is None or result[skip] == shape[skip]):
                hint = f"To join them along that axis, use td.concat with axis={i}."
            raise ShapeError(
                f"{prefix}: the sizes {result[i]} and {shape[i]} differ on axis {i}", hint
            )
        result = [a if i == skip else more_specific(a, shape[i]) for i, a in enumerate(result)]
    return tuple(result)


@define_op("concat", axes=along(), xla=True)
def _concat(tf: Any, *parts: Any, axis: int) -> Any:
    return tf.concat(parts, axis)


def concat(arrays: Sequence[Of[D]], /, *, axis: int | None = 0) -> Built[D]:
    """Join tensors along an existing axis. With `axis=None` they are flattened first.

    >>> td.concat([td.ones((2, 3)), td.ones((2, 4))], axis=1).shape
    (2, 7)
    """
    parts = _check_arrays("concat", arrays)
    if axis is None:
        parts, axis = [reshape(x, (-1,)) for x in parts], 0
    if not parts[0]._shape:
        raise ShapeError('Cannot concatenate "": a scalar has no axis', "Use td.stack.")
    axis = normalize_axis("concat", parts[0]._shape, axis)
    shape = _common_shape("concatenate", [x._shape for x in parts], axis)
    total: Dim = sum(x._shape[axis] for x in parts)
    return apply(_concat, parts, replace_axis(shape, axis, (total,)), parts[0]._dtype, axis=axis)


@define_op("stack", axes=INDEPENDENT, xla=True)
def _stack(tf: Any, *parts: Any, axis: int) -> Any:
    return tf.stack(parts, axis)


def stack(arrays: Sequence[Of[D]], /, *, axis: int = 0) -> Built[D]:
    """Join tensors of one shape along a new axis.

    >>> td.stack([td.ones(3), td.zeros(3)]).shape
    (2, 3)
    """
    parts = _check_arrays("stack", arrays)
    shape = _common_shape("stack", [x._shape for x in parts])
    axis = normalize_axis("stack", shape, axis, new=1)
    shape = (*shape[:axis], len(parts), *shape[axis:])
    return apply(_stack, parts, shape, parts[0]._dtype, axis=axis)


@define_op("unstack", axes=along(), xla=True)
def _unstack(tf: Any, x: Any, *, num: int, axis: int) -> Any:
    return tf.unstack(x, num, axis)


def unstack(x: Of[D], /, *, axis: int = 0) -> tuple[Built[D], ...]:
    """The slices of `x` along `axis`, each without that axis.

    >>> [part.shape for part in td.unstack(td.ones((2, 3)))]
    [(3,), (3,)]
    """
    x = tensor("unstack", x)
    axis = normalize_axis("unstack", x._shape, axis)
    count = value_of(x._shape[axis])
    results = [(replace_axis(x._shape, axis, ()), x._dtype)] * count
    return apply_many(_unstack, (x,), results, num=count, axis=axis)


@define_op("split", axes=along(), xla=True)
def _split(tf: Any, x: Any, *, sizes: Any, axis: int) -> Any:
    return tf.split(x, shape_vector(tf, sizes), axis, num=len(sizes))


def split(
    x: Of[D], sections_or_sizes: int | Sequence[int], /, *, axis: int = 0
) -> tuple[Built[D], ...]:
    """Split `x` along `axis` into a number of equal parts, or into parts of the given sizes.

    Unlike in NumPy, a sequence gives the sizes of the parts, not the indices to split at.

    >>> [part.shape for part in td.split(td.ones((2, 6)), (1, 5), axis=1)]
    [(2, 1), (2, 5)]
    """
    x = tensor("split", x)
    axis = normalize_axis("split", x._shape, axis)
    size, prefix = x._shape[axis], f"Cannot split axis {axis} of {show(x._shape)} into"
    if is_integer(sections_or_sizes):
        count = value_of(as_dim(sections_or_sizes, "The number of parts"))  # type: ignore[arg-type]
        if count < 1:
            raise ShapeError(f"{prefix} {count} parts: it needs at least one")
        sizes = (size // count,) * count
        if not same(size, size // count * count):
            raise ShapeError(
                f"{prefix} {count} equal parts: {size} does not divide by {count}",
                "For unequal parts, pass their sizes.",
            )
    else:
        sizes = as_shape(sections_or_sizes, "The sizes of split")
        if not same(size, sum(sizes)):
            raise ShapeError(
                f"{prefix} the sizes {sizes}: they add up to {sum(sizes)}, not {size}",
                "Give the size of every part, not the indices to split at.",
            )
    results = [(replace_axis(x._shape, axis, (part,)), x._dtype) for part in sizes]
    return apply_many(_split, (x,), results, sizes=sizes, axis=axis)
