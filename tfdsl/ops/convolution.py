"""Convolution and pooling, over images of shape "batch height width channels"."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias

from tfdsl.core.build import apply, operands, tensor
from tfdsl.core.dtypes import Floating, FloatingT
from tfdsl.core.nodes import Op, lowering
from tfdsl.core.tensor import Built, Of
from tfdsl.ops.kernels import filled, in_float32, shape_vector
from tfdsl.shapes.errors import ShapeError
from tfdsl.shapes.relations import at_most, same, value_of
from tfdsl.shapes.sizes import Shape
from tfdsl.shapes.state import state
from tfdsl.shapes.symbolic import as_dims
from tfdsl.shapes.text import show

Padding: TypeAlias = Literal["valid", "same"]


def _pair(op: str, name: str, value: int | Sequence[int]) -> Shape:
    sizes = as_dims(value, f"The {name} of {op}")
    if len(sizes) not in (1, 2) or not all(at_most(1, size) for size in sizes):
        raise ShapeError(
            f"The {name} of {op} must be a positive integer or a pair of them (got {value})"
        )
    return sizes[0], sizes[-1]


def _fixed(sizes: Shape) -> Shape:
    """TensorFlow builds these into its kernel. The plugin builds none, so it needs no value."""
    return sizes if state.static else tuple(map(value_of, sizes))


def _need_images(doing: str, shape: Shape) -> None:
    if len(shape) != 4:
        raise ShapeError(
            f'{doing}: the input must be "batch height width channels"',
            "Add the batch axis with x[None], or the channel axis with x[..., None]."
            if len(shape) == 3
            else None,
        )


def _slide(doing: str, image: Shape, window: Shape, strides: Shape, padding: str) -> Shape:
    """The height and width of the result."""
    if padding not in ("valid", "same"):
        raise ValueError(f'padding must be "valid" or "same" (got {padding!r})')
    result = []
    for name, size, extent, stride in zip(("height", "width"), image, window, strides, strict=True):
        if not at_most(1, extent):
            raise ShapeError(f"{doing}: the window's {name} is 0")
        if padding == "valid" and not at_most(extent, size):
            raise ShapeError(
                f"{doing}: the window's {name} {extent} is more than the input's {size}",
                'Use padding="same", or a smaller window.',
            )
        result.append((size - (extent if padding == "valid" else 1)) // stride + 1)
    return tuple(result)


def _never_empty(lower: Callable[..., Any]) -> Callable[..., Any]:
    """Give each empty axis one zero, and cut the result back to `shape`.

    On an empty tensor these kernels give the wrong shape, and one gradient aborts the process.
    """

    def padded(tf: Any, *inputs: Any, shape: Any, **params: Any) -> Any:
        if all(size for x in inputs for size in x.shape):
            return lower(tf, *inputs, **params)
        result = lower(tf, *(filled(tf, x, range(4)) for x in inputs), **params)
        return tf.slice(result, [0] * 4, shape_vector(tf, shape))

    return padded


@lowering("conv2d")
@_never_empty
def _conv2d(tf: Any, x: Any, kernel: Any, *, strides: Any, padding: str) -> Any:
    return tf.nn.conv2d(x, kernel, [1, *strides, 1], padding.upper())


def conv2d(
    x: Of[FloatingT],
    kernel: Of[FloatingT],
    stride: int | Sequence[int] = 1,
    padding: Padding = "valid",
) -> Built[FloatingT]:
    """Slide a kernel "kh kw i o", unflipped, over images "n h w i".

    "same" pads with zeros, so that only the stride shrinks the result.

    >>> td.nn.conv2d(td.ones((8, 28, 28, 3)), td.ones((5, 5, 3, 16))).shape
    (8, 24, 24, 16)
    """
    x, kernel = operands("conv2d", (x, kernel), Floating)
    strides = _pair("conv2d", "stride", stride)
    doing = f"Cannot convolve {show(x._shape)} with {show(kernel._shape)}"
    _need_images(doing, x._shape)
    if len(kernel._shape) != 4:
        raise ShapeError(f'{doing}: the kernel must be "height width inputs outputs"')
    channels, (*window, inputs, outputs) = x._shape[3], kernel._shape
    if not same(channels, inputs):
        hint = None
        if x._shape[1] == inputs:
            hint = "Channels come last. Did you mean td.permute_dims(x, (0, 2, 3, 1))?"
        elif channels == outputs:
            hint = "The kernel's last two axes are its inputs, then its outputs."
        raise ShapeError(
            f"{doing}: the input has {channels} channels, but the kernel takes {inputs}", hint
        )
    shape = (x._shape[0], *_slide(doing, x._shape[1:3], tuple(window), strides, padding), outputs)
    return apply(
        _conv2d, (x, kernel), shape, x._dtype, strides=_fixed(strides), padding=padding, shape=shape
    )


def _pool_op(name: str) -> Op:
    def lower(tf: Any, x: Any, *, window: Any, strides: Any, padding: str) -> Any:
        return getattr(tf.nn, name)(x, window, strides, padding.upper())

    return Op(name, _never_empty(in_float32(lower)))


_max_pool = _pool_op("max_pool2d")
_avg_pool = _pool_op("avg_pool2d")


def _pool(op: Op, x: Any, window: Any, stride: Any, padding: str) -> Built[Any]:
    x, extents = tensor(op.name, x, Floating), _pair(op.name, "window", window)
    strides = extents if stride is None else _pair(op.name, "stride", stride)
    doing = f"Cannot apply {op.name} to {show(x._shape)}"
    _need_images(doing, x._shape)
    shape = (x._shape[0], *_slide(doing, x._shape[1:3], extents, strides, padding), x._shape[3])
    how = {"window": _fixed(extents), "strides": _fixed(strides), "padding": padding}
    return apply(op, (x,), shape, x._dtype, shape=shape, **how)


def max_pool2d(
    x: Of[FloatingT],
    window: int | Sequence[int],
    stride: int | Sequence[int] | None = None,
    padding: Padding = "valid",
) -> Built[FloatingT]:
    """The greatest element in each window of images "n h w c". The stride defaults to the window.

    >>> td.nn.max_pool2d(td.ones((8, 28, 28, 3)), 2).shape
    (8, 14, 14, 3)
    """
    return _pool(_max_pool, x, window, stride, padding)


def avg_pool2d(
    x: Of[FloatingT],
    window: int | Sequence[int],
    stride: int | Sequence[int] | None = None,
    padding: Padding = "valid",
) -> Built[FloatingT]:
    """Like `max_pool2d`, for the mean. Padding does not count towards it."""
    return _pool(_avg_pool, x, window, stride, padding)
