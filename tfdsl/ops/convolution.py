"""Convolutions. The batch is the first axis and the channels are the last. `td.nn` exports them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

from attrs import evolve

from tfdsl.core.dtypes import Floating, FloatingT
from tfdsl.core.ir.axis_rules import BATCH_FIRST
from tfdsl.core.ir.build import apply
from tfdsl.core.ir.ops import Batch, Op, define_op
from tfdsl.core.operands import operands
from tfdsl.core.tensor import Built, Of
from tfdsl.ops.lowering.convolutions import with_dilation, with_groups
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
    padding_widths,
    same_padding,
    specialize,
)
from tfdsl.shapes.errors import ShapeError
from tfdsl.shapes.relations import at_most, same
from tfdsl.shapes.sizes import Dim, Shape
from tfdsl.shapes.text import show

Paddings: TypeAlias = Padding | Sequence[int]
"""A `Padding`, or the number of zeros on each side of each spatial axis."""


def _tf_padding(pads: Any) -> Any:
    return "SAME" if pads is None else pad_widths(pads) if any(pads) else "VALID"


def _pad_explicitly(tf: Any, x: Any, pads: Any) -> tuple[Any, str]:
    """For a kernel that takes only "SAME" and "VALID"."""
    if pads is None:
        return x, "SAME"
    return tf.pad(x, pad_widths(pads)) if any(pads) else x, "VALID"


@guard_empty
def _conv1d(tf: Any, x: Any, kernel: Any, *, strides: Any, pads: Any) -> Any:
    padding = _tf_padding(pads and (0, *pads))
    return tf.nn.conv2d(x[:, None], kernel[None], [1, 1, *strides, 1], padding)[:, 0]


@guard_empty
def _conv2d(tf: Any, x: Any, kernel: Any, *, strides: Any, pads: Any) -> Any:
    return tf.nn.conv2d(x, kernel, [1, *strides, 1], _tf_padding(pads))


@guard_empty
@in_float32
def _conv3d(tf: Any, x: Any, kernel: Any, *, strides: Any, pads: Any) -> Any:
    if pads is None and any(s > (k or 1) for s, k in zip(strides, kernel.shape, strict=False)):
        # With a stride larger than the kernel, TensorFlow's "SAME" may be a negative padding.
        widths = same_padding(tf, x, sizes_of(tf, kernel)[:3], strides)
    elif pads and any(pads):
        widths = pad_widths(pads)
    else:
        return tf.nn.conv3d(x, kernel, [1, *strides, 1], _tf_padding(pads))
    x = tf.pad(x, widths)
    # Grappler would fuse the padding in, though the gradient reads it, and then log an error.
    x = tf.reshape(x, shape_vector(tf, sizes_of(tf, x)))
    return tf.nn.conv3d(x, kernel, [1, *strides, 1], "VALID")


@guard_empty
@in_float32
def _depthwise(tf: Any, x: Any, kernel: Any, *, strides: Any, pads: Any) -> Any:
    x, padding = _pad_explicitly(tf, x, pads)
    return tf.raw_ops.DepthwiseConv2dNative(
        input=x, filter=kernel, strides=[1, *strides, 1], padding=padding
    )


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


_PLAIN = {
    rank: Op(
        f"conv{rank}d",
        with_dilation(with_groups(plain, _depthwise)),
        axes=BATCH_FIRST,
        xla=rank < 3,
    )
    for rank, plain in enumerate((_conv1d, _conv2d, _conv3d), 1)
}
_PADDED = {rank: op if rank == 3 else _unvectorized(op) for rank, op in _PLAIN.items()}
# A grouped convolution may be a depthwise one, which XLA runs far slower.
_GROUPED = {rank: evolve(_unvectorized(op), xla=False) for rank, op in _PLAIN.items()}
_DEPTHWISE = Op("depthwise_conv2d", with_dilation(_depthwise), axes=BATCH_FIRST, xla=False)


@define_op("conv_transpose2d", axes=BATCH_FIRST, xla=False)
@guard_empty
@in_float32
def _conv_transpose2d(tf: Any, x: Any, kernel: Any, *, strides: Any, pads: Any) -> Any:
    (batch, *sizes, _), (*window, _, outputs) = sizes_of(tf, x), sizes_of(tf, kernel)
    spatial = _transposed_sizes(sizes, window, strides, pads and (0, 0))
    y = tf.nn.conv2d_transpose(
        x,
        tf.transpose(kernel, [0, 1, 3, 2]),
        shape_vector(tf, [batch, *spatial, outputs]),
        [1, *strides, 1],
        _tf_padding(pads and (0, 0)),
    )
    return y[:, *(slice(pad, -pad or None) for pad in pads)] if pads and any(pads) else y


@define_op("conv_transpose1d", axes=BATCH_FIRST, xla=False)
def _conv_transpose1d(tf: Any, x: Any, kernel: Any, *, strides: Any, pads: Any, shape: Any) -> Any:
    lower: Any = _conv_transpose2d.lower
    pads, shape = pads and (0, *pads), (shape[0], 1, *shape[1:])
    return lower(tf, x[:, None], kernel[None], strides=(1, *strides), pads=pads, shape=shape)[:, 0]


def _transposed_sizes(sizes: Any, window: Any, strides: Any, pads: Shape | None) -> Shape:
    return tuple(
        size * stride if pads is None else (size - 1) * stride + extent - 2 * pads[axis]
        for axis, (size, extent, stride) in enumerate(zip(sizes, window, strides, strict=True))
    )


def _check_channels(x: Shape, kernel: Shape, rank: int, groups: Dim = 1) -> str:
    """Check the ranks and the channels, and return the prefix of any further message."""
    prefix = f"Cannot convolve {show(x)} with {show(kernel)}"
    check_batch_rank(prefix, x, rank)
    if len(kernel) != rank + 2:
        raise ShapeError(f'{prefix}: the kernel must be "{" ".join(AXES[rank])} inputs outputs"')
    inputs, outputs = kernel[-2:]
    if not same(x[-1], groups * inputs):
        hint, takes = None, f"{inputs}"
        if groups != 1:
            takes = f"{inputs} in each of {groups} groups"
            hint = "The kernel's inputs are the channels of one group."
        elif x[1] == inputs:
            order = (0, *range(2, rank + 2), 1)
            hint = f"Channels come last. Did you mean td.permute_dims(x, {order})?"
        elif x[-1] == outputs:
            hint = "The kernel's last two axes are its inputs, then its outputs."
        raise ShapeError(
            f"{prefix}: the input has {x[-1]} channels, but the kernel takes {takes}", hint
        )
    if not same(outputs // groups * groups, outputs):
        raise ShapeError(f"{prefix}: the {groups} groups must divide its {outputs} outputs")
    return prefix


def _spatial_sizes(
    prefix: str, x: Shape, kernel: Shape, strides: Shape, pads: Shape | None, dilations: Shape
) -> Shape:
    spans = tuple((k - 1) * d + 1 if k != 0 else 0 for k, d in zip(kernel, dilations, strict=False))
    return output_sizes(prefix, x[1:-1], spans, strides, pads)


def _conv(
    rank: int, x: Any, kernel: Any, stride: Extent, padding: Paddings, dilation: Extent, groups: int
) -> Built[Any]:
    name = _PLAIN[rank].name
    x, kernel = operands(name, (x, kernel), Floating)
    strides, pads = as_extents(name, "stride", stride, rank), padding_widths(name, padding, rank)
    dilations = as_extents(name, "dilation", dilation, rank)
    (count,) = as_extents(name, "groups", groups, 1)
    prefix = _check_channels(x._shape, kernel._shape, rank, count)
    spatial = _spatial_sizes(prefix, x._shape, kernel._shape, strides, pads, dilations)
    shape = (x._shape[0], *spatial, kernel._shape[-1])
    strides, pads, dilations, count = specialize((strides, pads, dilations, count))
    ops = _GROUPED if count != 1 else _PADDED if any(pad != 0 for pad in pads or ()) else _PLAIN
    params = {"strides": strides, "pads": pads, "dilations": dilations, "groups": count}
    return apply(ops[rank], (x, kernel), shape, x._dtype, shape=shape, **params)


def conv1d(
    x: Of[FloatingT],
    kernel: Of[FloatingT],
    stride: Extent = 1,
    padding: Paddings = "valid",
    *,
    dilation: Extent = 1,
    groups: int = 1,
) -> Built[FloatingT]:
    """`conv2d` for sequences "n t i" and a kernel "k i o".

    >>> td.nn.conv1d(td.ones((8, 28, 3)), td.ones((5, 3, 16))).shape
    (8, 24, 16)
    """
    return _conv(1, x, kernel, stride, padding, dilation, groups)


def conv2d(
    x: Of[FloatingT],
    kernel: Of[FloatingT],
    stride: Extent = 1,
    padding: Paddings = "valid",
    *,
    dilation: Extent = 1,
    groups: int = 1,
) -> Built[FloatingT]:
    """Cross-correlate images "n h w i" with a kernel "kh kw i o", from `i` to `o` channels.

    `padding` is "valid" for none, an integer for that many zeros on each side, or "same" for an
    output size of `ceil(size / stride)`. If "same" needs an odd number of zeros, the extra one goes
    at the end. `dilation` is the distance between the inputs that the kernel reads. It, `stride`
    and an integer `padding` may each be a tuple, with one integer for each spatial axis.

    With `groups`, the input and output channels are each split into that many runs, which are
    convolved separately. The kernel is then "kh kw i//groups o".

    >>> td.nn.conv2d(td.ones((8, 28, 28, 3)), td.ones((5, 5, 3, 16))).shape
    (8, 24, 24, 16)
    >>> x, kernel = td.ones((8, 28, 28, 6)), td.ones((1, 3, 3, 16))
    >>> td.nn.conv2d(x, kernel, padding=(0, 4), dilation=4, groups=2).shape
    (8, 28, 28, 16)
    """
    return _conv(2, x, kernel, stride, padding, dilation, groups)


def conv3d(
    x: Of[FloatingT],
    kernel: Of[FloatingT],
    stride: Extent = 1,
    padding: Paddings = "valid",
    *,
    dilation: Extent = 1,
    groups: int = 1,
) -> Built[FloatingT]:
    """`conv2d` for volumes "n d h w i" and a kernel "kd kh kw i o".

    >>> td.nn.conv3d(td.ones((8, 9, 9, 9, 3)), td.ones((3, 3, 3, 3, 16)), 2, 1).shape
    (8, 5, 5, 5, 16)
    """
    return _conv(3, x, kernel, stride, padding, dilation, groups)


def depthwise_conv2d(
    x: Of[FloatingT],
    kernel: Of[FloatingT],
    stride: int = 1,
    padding: Paddings = "valid",
    *,
    dilation: Extent = 1,
) -> Built[FloatingT]:
    """`conv2d` of each channel separately. A kernel "kh kw c m" gives "c*m" output channels.

    >>> td.nn.depthwise_conv2d(td.ones((8, 28, 28, 3)), td.ones((5, 5, 3, 2))).shape
    (8, 24, 24, 6)
    """
    name = _DEPTHWISE.name
    x, kernel = operands(name, (x, kernel), Floating)
    strides, pads = as_extents(name, "stride", stride, 1) * 2, padding_widths(name, padding, 2)
    dilations = as_extents(name, "dilation", dilation, 2)
    prefix = _check_channels(x._shape, kernel._shape, 2)
    spatial = _spatial_sizes(prefix, x._shape, kernel._shape, strides, pads, dilations)
    shape = (x._shape[0], *spatial, kernel._shape[-2] * kernel._shape[-1])
    strides, pads, dilations = specialize((strides, pads, dilations))
    params = {"strides": strides, "pads": pads, "dilations": dilations}
    return apply(_DEPTHWISE, (x, kernel), shape, x._dtype, shape=shape, **params)


def _conv_transpose(
    op: Op, rank: int, x: Any, kernel: Any, stride: Extent, padding: Paddings
) -> Built[Any]:
    x, kernel = operands(op.name, (x, kernel), Floating)
    strides = as_extents(op.name, "stride", stride, rank)
    pads, sizes = padding_widths(op.name, padding, rank), x._shape[1:-1]
    prefix = _check_channels(x._shape, kernel._shape, rank)
    spatial = _transposed_sizes(sizes, kernel._shape[:-2], strides, pads)
    if not all(at_most(1, size) for size in (*sizes, *spatial)):
        raise ShapeError(f"{prefix}: the input or the result has no {' or no '.join(AXES[rank])}")
    shape = (x._shape[0], *spatial, kernel._shape[-1])
    params = {"strides": specialize(strides), "pads": specialize(pads)}
    return apply(op, (x, kernel), shape, x._dtype, shape=shape, **params)


def conv_transpose1d(
    x: Of[FloatingT], kernel: Of[FloatingT], stride: Extent = 1, padding: Paddings = "valid"
) -> Built[FloatingT]:
    """`conv_transpose2d` for sequences "n t i" and a kernel "k i o".

    >>> td.nn.conv_transpose1d(td.ones((8, 7, 3)), td.ones((4, 3, 16)), 2, 1).shape
    (8, 14, 16)
    """
    return _conv_transpose(_conv_transpose1d, 1, x, kernel, stride, padding)


def conv_transpose2d(
    x: Of[FloatingT], kernel: Of[FloatingT], stride: Extent = 1, padding: Paddings = "valid"
) -> Built[FloatingT]:
    """The transposed convolution of images "n h w i" with a kernel "kh kw i o".

    This is the gradient of `conv2d` with respect to its input, for the same `stride` and `padding`.
    The output height is `(h-1)*stride + kh - 2*padding`, or `h*stride` with "same".

    >>> td.nn.conv_transpose2d(td.ones((8, 7, 7, 3)), td.ones((4, 4, 3, 16)), 2, 1).shape
    (8, 14, 14, 16)
    """
    return _conv_transpose(_conv_transpose2d, 2, x, kernel, stride, padding)
