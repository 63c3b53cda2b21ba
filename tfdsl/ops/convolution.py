"""Convolutions. The batch is the first axis and the channels are the last. `td.nn` exports them."""

from __future__ import annotations

from typing import Any

from attrs import evolve

from tfdsl.core.dtypes import Floating, FloatingT
from tfdsl.core.ir.axis_rules import BATCH_FIRST
from tfdsl.core.ir.build import apply
from tfdsl.core.ir.ops import Batch, Op, define_op
from tfdsl.core.operands import operands
from tfdsl.core.tensor import Built, Of
from tfdsl.ops.lowering.dtypes import in_float32
from tfdsl.ops.lowering.shapes import merge_axes, shape_vector, sizes_of
from tfdsl.ops.sliding import (
    AXES,
    Extent,
    Padding,
    as_extents,
    check_batch_rank,
    guard_empty,
    output_sizes,
    pad_widths,
    padding_width,
    specialize,
)
from tfdsl.shapes.errors import ShapeError
from tfdsl.shapes.relations import at_most, same
from tfdsl.shapes.sizes import Dim, Shape
from tfdsl.shapes.symbolic import public_size
from tfdsl.shapes.text import show


def _tf_padding(pad: int | None) -> Any:
    return "SAME" if pad is None else pad_widths(pad, 2) if pad else "VALID"


def _conv1d(tf: Any, x: Any, kernel: Any, *, strides: Any, pad: int | None) -> Any:
    padding = [[0, 0], *pad_widths(pad, 1)] if pad else _tf_padding(pad)
    return tf.nn.conv2d(x[:, None], kernel[None], [1, 1, *strides, 1], padding)[:, 0]


def _conv2d(tf: Any, x: Any, kernel: Any, *, strides: Any, pad: int | None) -> Any:
    return tf.nn.conv2d(x, kernel, [1, *strides, 1], _tf_padding(pad))


@in_float32
def _conv3d(tf: Any, x: Any, kernel: Any, *, strides: Any, pad: int | None) -> Any:
    x = tf.pad(x, pad_widths(pad, 3)) if pad else x
    return tf.nn.conv3d(x, kernel, [1, *strides, 1], "SAME" if pad is None else "VALID")


_CONVOLUTIONS = {
    rank: Op(f"conv{rank}d", guard_empty(lower), axes=BATCH_FIRST, xla=rank < 3)
    for rank, lower in enumerate((_conv1d, _conv2d, _conv3d), 1)
}


def _unvectorized(op: Op) -> Op:
    """TensorFlow's vectorizer drops explicit padding from the kernel's gradient."""
    lower: Any = op.lower

    def batched(tf: Any, x: Any, kernel: Any, *, batch: Batch, shape: Any, **params: Any) -> Any:
        if batch.mapped[1]:
            return None
        merged = merge_axes(tf, x, (0, 1), *([axis] for axis in range(2, x.shape.rank)))
        y = lower(tf, merged, kernel, shape=(batch.size * shape[0], *shape[1:]), **params)
        return tf.reshape(y, shape_vector(tf, (batch.size, *shape)))

    return evolve(op, vectorizes=False, batched=batched)


_PADDED = {_CONVOLUTIONS[rank]: _unvectorized(_CONVOLUTIONS[rank]) for rank in (1, 2)}


@define_op("depthwise_conv2d", axes=BATCH_FIRST, xla=False)
@guard_empty
@in_float32
def _depthwise_conv2d(tf: Any, x: Any, kernel: Any, *, strides: Any, pad: int | None) -> Any:
    return tf.raw_ops.DepthwiseConv2dNative(
        input=tf.pad(x, pad_widths(pad, 2)) if pad else x,
        filter=kernel,
        strides=[1, *strides, 1],
        padding="SAME" if pad is None else "VALID",
    )


@define_op("conv_transpose2d", axes=BATCH_FIRST, xla=False)
@guard_empty
@in_float32
def _conv_transpose2d(tf: Any, x: Any, kernel: Any, *, strides: Any, pad: int | None) -> Any:
    (batch, *sizes, _), (*window, _, outputs) = sizes_of(tf, x), sizes_of(tf, kernel)
    spatial = _transposed_sizes(sizes, window, strides, pad and 0)
    y = tf.nn.conv2d_transpose(
        x,
        tf.transpose(kernel, [0, 1, 3, 2]),
        shape_vector(tf, [batch, *spatial, outputs]),
        [1, *strides, 1],
        _tf_padding(pad and 0),
    )
    return y[:, pad:-pad, pad:-pad] if pad else y


def _transposed_sizes(sizes: Any, window: Any, strides: Any, pad: Dim | None) -> Shape:
    return tuple(
        size * stride if pad is None else (size - 1) * stride + extent - 2 * pad
        for size, extent, stride in zip(sizes, window, strides, strict=True)
    )


def _check_channels(prefix: str, x: Shape, kernel: Shape, rank: int) -> None:
    check_batch_rank(prefix, x, rank)
    if len(kernel) != rank + 2:
        raise ShapeError(f'{prefix}: the kernel must be "{" ".join(AXES[rank])} inputs outputs"')
    if not same(x[-1], kernel[-2]):
        hint = None
        if x[1] == kernel[-2]:
            order = (0, *range(2, rank + 2), 1)
            hint = f"Channels come last. Did you mean td.permute_dims(x, {order})?"
        elif x[-1] == kernel[-1]:
            hint = "The kernel's last two axes are its inputs, then its outputs."
        raise ShapeError(
            f"{prefix}: the input has {x[-1]} channels, but the kernel takes {kernel[-2]}", hint
        )


def _conv(op: Op, rank: int, x: Any, kernel: Any, stride: Extent, padding: Padding) -> Built[Any]:
    x, kernel = operands(op.name, (x, kernel), Floating)
    strides, pad = as_extents(op.name, "stride", stride, rank), padding_width(padding)
    prefix = f"Cannot convolve {show(x._shape)} with {show(kernel._shape)}"
    _check_channels(prefix, x._shape, kernel._shape, rank)
    sizes, window, (inputs, outputs) = x._shape[1:-1], kernel._shape[:-2], kernel._shape[-2:]
    if op is not _conv_transpose2d:
        spatial = output_sizes(prefix, sizes, window, strides, pad)
    else:
        spatial = _transposed_sizes(sizes, window, strides, pad)
        if not all(at_most(1, size) for size in (*sizes, *spatial)):
            raise ShapeError(f"{prefix}: the input or the result has no height or no width")
    shape = (x._shape[0], *spatial, inputs * outputs if op is _depthwise_conv2d else outputs)
    params = {"strides": specialize(strides), "pad": specialize(pad)}
    op = _PADDED.get(op, op) if params["pad"] else op
    return apply(op, (x, kernel), shape, x._dtype, shape=shape, **params)


def conv1d(
    x: Of[FloatingT], kernel: Of[FloatingT], stride: Extent = 1, padding: Padding = "valid"
) -> Built[FloatingT]:
    """`conv2d` for sequences "n t i" and a kernel "k i o".

    >>> td.nn.conv1d(td.ones((8, 28, 3)), td.ones((5, 3, 16))).shape
    (8, 24, 16)
    """
    return _conv(_CONVOLUTIONS[1], 1, x, kernel, stride, padding)


def conv2d(
    x: Of[FloatingT], kernel: Of[FloatingT], stride: Extent = 1, padding: Padding = "valid"
) -> Built[FloatingT]:
    """Cross-correlate images "n h w i" with a kernel "kh kw i o", from `i` to `o` channels.

    `stride` is one integer, or one for each spatial axis. `padding` is "valid" for none, an integer
    for that many zeros on each side, or "same" for an output size of `ceil(size / stride)`. If
    "same" needs an odd number of zeros, the extra one goes at the end.

    >>> td.nn.conv2d(td.ones((8, 28, 28, 3)), td.ones((5, 5, 3, 16))).shape
    (8, 24, 24, 16)
    """
    return _conv(_CONVOLUTIONS[2], 2, x, kernel, stride, padding)


def conv3d(
    x: Of[FloatingT], kernel: Of[FloatingT], stride: Extent = 1, padding: Padding = "valid"
) -> Built[FloatingT]:
    """`conv2d` for volumes "n d h w i" and a kernel "kd kh kw i o".

    >>> td.nn.conv3d(td.ones((8, 9, 9, 9, 3)), td.ones((3, 3, 3, 3, 16)), 2, 1).shape
    (8, 5, 5, 5, 16)
    """
    return _conv(_CONVOLUTIONS[3], 3, x, kernel, stride, padding)


def depthwise_conv2d(
    x: Of[FloatingT], kernel: Of[FloatingT], stride: int = 1, padding: Padding = "valid"
) -> Built[FloatingT]:
    """`conv2d` of each channel separately. A kernel "kh kw c m" gives "c*m" output channels.

    >>> td.nn.depthwise_conv2d(td.ones((8, 28, 28, 3)), td.ones((5, 5, 3, 2))).shape
    (8, 24, 24, 6)
    """
    (step,) = as_extents("depthwise_conv2d", "stride", stride, 1)
    return _conv(_depthwise_conv2d, 2, x, kernel, public_size(step), padding)


def conv_transpose2d(
    x: Of[FloatingT], kernel: Of[FloatingT], stride: Extent = 1, padding: Padding = "valid"
) -> Built[FloatingT]:
    """The transposed convolution of images "n h w i" with a kernel "kh kw i o".

    This is the gradient of `conv2d` with respect to its input, for the same `stride` and `padding`.
    The output height is `(h-1)*stride + kh - 2*padding`, or `h*stride` with "same".

    >>> td.nn.conv_transpose2d(td.ones((8, 7, 7, 3)), td.ones((4, 4, 3, 16)), 2, 1).shape
    (8, 14, 14, 16)
    """
    return _conv(_conv_transpose2d, 2, x, kernel, stride, padding)
