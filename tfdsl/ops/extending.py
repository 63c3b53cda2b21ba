"""Ops that make an axis longer: padding, tiling and repeating."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

from tfdsl.core.dtypes import Bool, D, IntegerT, Numeric, String
from tfdsl.core.ir.axis_rules import along, mixing
from tfdsl.core.ir.build import apply, data_dependent_size
from tfdsl.core.ir.ops import LoweringContext, define_op
from tfdsl.core.operands import operands, tensor
from tfdsl.core.tensor import AnyTensor, Built, Of, Operand
from tfdsl.ops.gathering import GATHERS_ALONG_AXIS, HostIndices, integer_tensor
from tfdsl.ops.lowering.extrema import reduce_min_int
from tfdsl.ops.lowering.shapes import shape_vector, size_of, sizes_of
from tfdsl.ops.lowering.xla import reject_dynamic_shape
from tfdsl.ops.manipulation import with_shape
from tfdsl.shapes.axes import normalize_axis, replace_axis
from tfdsl.shapes.broadcasting import check_broadcasts_to
from tfdsl.shapes.errors import ShapeError
from tfdsl.shapes.relations import at_most
from tfdsl.shapes.sizes import Dim, Shape, product
from tfdsl.shapes.symbolic import as_shape, as_size, is_integer
from tfdsl.shapes.text import format_rank, show

# For each mode, the index to read for position `i`, possibly out of range, of an axis of size `n`.
_PAD_INDICES: dict[str, Callable[[Any, Any, Any], Any]] = {
    "edge": lambda tf, i, n: tf.clip_by_value(i, 0, n - 1),
    "wrap": lambda tf, i, n: i % n,
    "reflect": lambda tf, i, n: n - 1 - tf.abs(n - 1 - i % tf.maximum(2 * n - 2, 1)),
    "symmetric": lambda tf, i, n: tf.minimum(i % (2 * n), (-1 - i) % (2 * n)),
}


@define_op("pad", axes=along("axes"), xla=True)
def _pad(tf: Any, x: Any, *fill: Any, widths: Any, axes: tuple[int, ...], mode: str) -> Any:
    for axis, (before, after) in zip(axes, widths, strict=True):
        sizes = tuple(sizes_of(tf, x))
        if fill:
            shapes = (shape_vector(tf, replace_axis(sizes, axis, (n,))) for n in (before, after))
            head, tail = (tf.broadcast_to(fill[0], shape) for shape in shapes)
            x = tf.concat([head, x, tail], axis)
        else:
            positions = tf.range(before + sizes[axis] + after) - before
            x = tf.gather(x, _PAD_INDICES[mode](tf, positions, sizes[axis]), axis=axis)
    return tf.identity(x)


def _normalize_pad_width(shape: Shape, pad_width: Any) -> list[Shape]:
    nested = isinstance(pad_width, Sequence) and not (pad_width and all(map(is_integer, pad_width)))
    given = pad_width if nested else [pad_width]
    pairs = [as_shape(pair, "A pad width") for pair in given]
    if len(pairs) not in (1, len(shape)) or any(len(pair) not in (1, 2) for pair in pairs):
        raise ShapeError(
            f"Cannot pad {show(shape)} by {pad_width}: it has {format_rank(len(shape))}",
            "Give one (before, after) pair for each axis, or one pair or one width for them all.",
        )
    return [(pair[0], pair[-1]) for pair in (pairs * len(shape) if len(pairs) == 1 else pairs)]


def pad(
    x: Of[D],
    /,
    pad_width: int | Sequence[int] | Sequence[Sequence[int]],
    *,
    mode: Literal["constant", "edge", "reflect", "symmetric", "wrap"] = "constant",
    constant_values: Operand[D] | str | bytes | None = None,
) -> Built[D]:
    """Pad `x`, as `np.pad` does.

    `pad_width` is a `(before, after)` pair for each axis, or one pair or one width for all axes.
    `mode` fills with `constant_values` (zero by default), repeats the "edge", wraps around, or
    mirrors the axis without ("reflect") or with ("symmetric") its edge element.

    >>> td.pad(td.asarray([1, 2, 3]), (2, 1), mode="reflect").numpy()
    array([3, 2, 1, 2, 3, 2], dtype=int32)
    """
    inputs = [x := tensor("pad", x, (Numeric, Bool, String))]
    if mode == "constant":
        zero = False if x._dtype is Bool else b"" if x._dtype is String else 0
        inputs = operands("pad", (x, zero if constant_values is None else constant_values))
        if inputs[1]._shape:
            raise ShapeError(f"The constant of pad must be a scalar (got {show(inputs[1]._shape)})")
    elif mode not in _PAD_INDICES:
        raise ValueError(
            'The mode of pad must be "constant", "edge", "reflect", "symmetric" or "wrap" '
            f"(got {mode!r})"
        )
    elif constant_values is not None:
        raise ValueError(f'pad takes constant_values only with mode="constant" (got {mode!r})')
    pairs = _normalize_pad_width(x._shape, pad_width)
    axes = tuple(axis for axis, pair in enumerate(pairs) if pair != (0, 0))
    for axis in axes if mode != "constant" else ():
        if not at_most(1, x._shape[axis]):
            raise ShapeError(f'Cannot pad axis {axis} of {show(x._shape)} by "{mode}": it is empty')
    shape = tuple(size + sum(pair) for size, pair in zip(x._shape, pairs, strict=True))
    widths = tuple(pairs[axis] for axis in axes)
    return apply(_pad, inputs, shape, x._dtype, widths=widths, axes=axes, mode=mode)


@define_op("tile", axes=mixing(lambda c, _, axis: c.params["counts"][axis] != 1), xla=True)
def _tile(tf: Any, x: Any, *, counts: Any) -> Any:
    if x.dtype == tf.uint16:
        # `Tile` has a kernel for every dtype but this one.
        return tf.cast(tf.tile(tf.cast(x, tf.int16), shape_vector(tf, counts)), x.dtype)
    return tf.tile(x, shape_vector(tf, counts))


def tile(x: Of[D], repetitions: int | Sequence[int], /) -> Built[D]:
    """Repeat the whole of `x` along each axis. `repetitions` is aligned with the last axes.

    >>> td.tile(td.asarray([1, 2]), (2,)).numpy()
    array([1, 2, 1, 2], dtype=int32)
    """
    x, counts = tensor("tile", x), as_shape(repetitions, "The repetitions of tile")
    extra = len(counts) - len(x._shape)
    if extra > 0:
        x = with_shape(x, (1,) * extra + x._shape)
    counts = (1,) * -extra + counts
    shape = tuple(size * count for size, count in zip(x._shape, counts, strict=True))
    return apply(_tile, (x,), shape, x._dtype, counts=counts)


@define_op("repeat", axes=GATHERS_ALONG_AXIS, xla=True, contextual=True)
def _repeat_each(
    tf: Any, x: Any, counts: Any, *, axis: int, total: Any, cx: LoweringContext
) -> Any:
    if total is None:
        reject_dynamic_shape(cx)
    counts = tf.broadcast_to(tf.cast(counts, tf.int64), [size_of(tf, x, axis)])
    min_count = reduce_min_int(tf, counts)
    cx.require(min_count >= 0, "the count {} is negative", min_count)
    counts = tf.maximum(counts, 0)
    total = tf.cast(tf.reduce_sum(counts) if total is None else total, tf.int64)
    indices = tf.raw_ops.UpperBound(
        sorted_inputs=tf.cumsum(counts)[None], values=tf.range(total)[None]
    )
    return tf.gather(x, indices[0], axis=axis)


def _repeat_all(x: AnyTensor, count: Dim, axis: int) -> Built[Any]:
    size = x._shape[axis]
    expanded = with_shape(x, replace_axis(x._shape, axis, (size, 1)))
    counts = replace_axis((1,) * len(x._shape), axis, (1, count))
    shape = replace_axis(x._shape, axis, (size, count))
    copies = apply(_tile, (expanded,), shape, x._dtype, counts=counts)
    return with_shape(copies, replace_axis(x._shape, axis, (size * count,)))


def repeat(
    x: Of[D], repeats: Of[IntegerT] | HostIndices, /, *, axis: int | None = None
) -> Built[D]:
    """Repeat each slice along `axis` consecutively. With no axis, `x` is flattened first.

    `repeats` is one count, or one for each slice. A tensor makes the result's size data-dependent.

    >>> td.repeat(td.asarray([1, 2]), 2).numpy()
    array([1, 1, 2, 2], dtype=int32)
    """
    x = tensor("repeat", x)
    if axis is None:
        x, axis = with_shape(x, (product(x._shape),)), 0
    axis, given = normalize_axis("repeat", x._shape, axis), repeats
    if is_integer(given):
        return _repeat_all(x, as_size(given, "The count of repeat"), axis)  # type: ignore[arg-type]
    counts, size = integer_tensor("repeat", given, "counts"), x._shape[axis]
    action = f"repeat axis {axis} of {show(x._shape)} by the counts {show(counts._shape)}"
    check_broadcasts_to(action, counts._shape, (size,))
    if isinstance(given, Sequence) and all(map(is_integer, given)):
        total = sum(as_shape(given)) * (size if len(given) == 1 else 1)
        shape = replace_axis(x._shape, axis, (total,))
        return apply(_repeat_each, (x, counts), shape, x._dtype, axis=axis, total=total)
    symbol = data_dependent_size()
    shape = replace_axis(x._shape, axis, (symbol.size,))
    result = apply(_repeat_each, (x, counts), shape, x._dtype, axis=axis, total=None)
    symbol.source = (result, axis)
    return result
