"""Sliding-window rules that convolution and pooling share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias, cast

from tfdsl.context import context
from tfdsl.ops.lowering.shapes import at_least, pad_empty_axes, shape_vector, sizes_of
from tfdsl.shapes.errors import ShapeError
from tfdsl.shapes.relations import at_most, value_of
from tfdsl.shapes.sizes import Dim, Shape
from tfdsl.shapes.symbolic import as_dims, as_size, is_integer

Padding: TypeAlias = Literal["valid", "same"] | int
"""An integer pads each side by that much. "same" gives an output size of `ceil(size / stride)`."""

Extent: TypeAlias = int | Sequence[int]
"""One number for all spatial axes, or one for each."""

AXES = {1: ("length",), 2: ("height", "width"), 3: ("depth", "height", "width")}


def as_extents(op: str, name: str, value: Extent, rank: int) -> Shape:
    sizes = as_dims(value, f"The {name} of {op}")
    if len(sizes) not in (1, rank) or not all(at_most(1, size) for size in sizes):
        many = {1: "", 2: " or a pair of them", 3: " or three of them"}[rank]
        raise ShapeError(f"The {name} of {op} must be a positive integer{many} (got {value})")
    return sizes if len(sizes) == rank else sizes * rank


def padding_width(padding: Padding) -> Dim | None:
    """The padding on each side, or None for "same"."""
    if is_integer(padding):
        return as_size(cast(int, padding), "The padding")
    if padding not in ("valid", "same"):
        raise ValueError(f'padding must be "valid", "same" or an integer (got {padding!r})')
    return 0 if padding == "valid" else None


def padding_widths(op: str, padding: Padding | Sequence[int], rank: int) -> Shape | None:
    """`padding_width` for each spatial axis."""
    if isinstance(padding, str) or not isinstance(padding, Sequence):
        pad = padding_width(padding)
        return None if pad is None else (pad,) * rank
    if len(padding) != rank:
        raise ShapeError(
            f'The padding of {op} must have one integer for each of "{" ".join(AXES[rank])}" '
            f"(got {padding})",
            "To pad the two sides of an axis differently, use td.pad first.",
        )
    return tuple(as_size(cast(int, pad), "The padding") for pad in padding)


def specialize(size: Any) -> Any:
    """Make sizes concrete, for use as TensorFlow attributes. The plugin keeps them symbolic."""
    if isinstance(size, tuple):
        return tuple(map(specialize, size))
    return size if context.static or size is None else value_of(size)


def check_batch_rank(prefix: str, shape: Shape, rank: int) -> None:
    if len(shape) != rank + 2:
        raise ShapeError(
            f'{prefix}: the input must be "batch {" ".join(AXES[rank])} channels"',
            "Add the batch axis with x[None], or the channel axis with x[..., None]."
            if len(shape) == rank + 1
            else None,
        )


def output_sizes(
    prefix: str, sizes: Shape, window: Shape, strides: Shape, pads: Shape | None
) -> Shape:
    result = []
    for axis, (size, extent, stride) in enumerate(zip(sizes, window, strides, strict=True)):
        name, pad = AXES[len(sizes)][axis], None if pads is None else pads[axis]
        if not at_most(1, extent):
            raise ShapeError(f"{prefix}: the window's {name} is 0")
        if pad is not None and not at_most(extent, size + 2 * pad):
            raise ShapeError(
                f"{prefix}: the window's {name} {extent} is more than the input's {size + 2 * pad}",
                'Use padding="same", or a smaller window.',
            )
        result.append((size - 1 if pad is None else size + 2 * pad - extent) // stride + 1)
    return tuple(result)


def pad_widths(pads: Sequence[int]) -> list[list[int]]:
    return [[0, 0], *([pad, pad] for pad in pads), [0, 0]]


def same_padding(tf: Any, x: Any, window: Any, strides: Any) -> list[list[Any]]:
    """The widths that `"same"` stands for."""
    widths: list[list[Any]] = []
    for size, extent, stride in zip(sizes_of(tf, x)[1:-1], window, strides, strict=True):
        total = at_least(tf, (size - 1) // stride * stride + extent - size, 0)
        widths.append([total // 2, total - total // 2])
    return [[0, 0], *widths, [0, 0]]


def guard_empty(lower: Callable[..., Any]) -> Callable[..., Any]:
    """Make a lowering pad each empty axis to size 1, and slice its result back to `shape`.

    On an empty tensor these kernels return the wrong shape, and one gradient aborts the process.
    """

    def padded(tf: Any, *inputs: Any, shape: Any, **params: Any) -> Any:
        if all(size for x in inputs for size in x.shape):
            return lower(tf, *inputs, **params)
        result = lower(tf, *(pad_empty_axes(tf, x, range(len(shape))) for x in inputs), **params)
        return tf.slice(result, [0] * len(shape), shape_vector(tf, shape))

    return padded
