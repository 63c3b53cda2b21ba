"""Pooling and resizing. The batch is the first axis and the channels are the last."""

import math
from functools import cache, partial
from typing import Any, Literal

from tfdsl.core.dtypes import Floating, FloatingT
from tfdsl.core.ir.axis_rules import BATCH_FIRST
from tfdsl.core.ir.build import apply
from tfdsl.core.ir.ops import Op, define_op
from tfdsl.core.operands import tensor
from tfdsl.core.tensor import Built, Of
from tfdsl.ops.lowering.dtypes import constant_like, in_float32
from tfdsl.ops.lowering.shapes import shape_vector, size_of, sizes_of
from tfdsl.ops.sliding import (
    Extent,
    Padding,
    as_extents,
    check_batch_rank,
    guard_empty,
    output_sizes,
    pad_widths,
    padding_width,
    same_padding,
    specialize,
)
from tfdsl.shapes.errors import ShapeError
from tfdsl.shapes.relations import at_most
from tfdsl.shapes.text import show


def _pool_separably(tf: Any, kind: str, x: Any, window: Any, strides: Any, padding: str) -> Any:
    """Pool with TensorFlow's 2-D kernels, which support the most dtypes. Pooling is separable."""
    pool = getattr(tf.nn, f"{kind}_pool2d")
    if len(window) == 1:
        return pool(x[:, None], (1, *window), (1, *strides), padding)[:, 0]
    if len(window) == 2:
        return pool(x, window, strides, padding)
    batch, depth, *plane, channels = sizes_of(tf, x)
    x = tf.reshape(x, shape_vector(tf, [batch * depth, *plane, channels]))
    x = pool(x, window[1:], strides[1:], padding)
    plane = sizes_of(tf, x)[1:3]
    x = tf.reshape(x, shape_vector(tf, [batch, depth, math.prod(plane), channels]))
    x = pool(x, (window[0], 1), (strides[0], 1), padding)
    return tf.reshape(x, shape_vector(tf, [batch, size_of(tf, x, 1), *plane, channels]))


def _avg_pool(tf: Any, x: Any, *, window: Any, strides: Any, pad: int | None) -> Any:
    pool = partial(_pool_separably, tf, "avg", window=window, strides=strides, padding="VALID")
    if pad == 0:
        return pool(x)
    # With "SAME", TensorFlow's gradient is wrong for a window that overhangs both ends.
    widths = pad_widths([pad] * len(window)) if pad else same_padding(tf, x, window, strides)
    inside = tf.pad(tf.ones_like(x[:1, ..., :1]), widths)
    return pool(tf.pad(x, widths)) / pool(inside)


def _max_pool(
    tf: Any, x: Any, *, window: Any, strides: Any, pad: int | None, nan_channels: Any = None
) -> Any:
    """In each channel where `nan_channels` is true, -inf counts as NaN."""
    padding = "SAME" if pad is None else "VALID"
    pool = partial(_pool_separably, tf, "max", window=window, strides=strides, padding=padding)
    # The kernels ignore NaN and start from the lowest finite number, so restore NaN and -inf.
    nan, neg_inf = constant_like(tf, x, math.nan), constant_like(tf, x, -math.inf)
    if nan_channels is None:
        codes = tf.where(tf.math.is_nan(x), 2.0, tf.cast(x > neg_inf, tf.float32))
    else:
        least = tf.where(nan_channels, constant_like(tf, x, x.dtype.min), neg_inf)
        codes = tf.where(x >= least, tf.cast(x > neg_inf, tf.float32), 2.0)
    if pad:
        widths = pad_widths([pad] * len(window))
        x, codes = tf.pad(x, widths, constant_values=-math.inf), tf.pad(codes, widths)
    codes = pool(codes)
    return tf.where(tf.equal(codes, 1), pool(x), tf.where(codes > 1, nan, neg_inf))


@cache
def _pool_op(kind: str, rank: int) -> Op:
    lower = _max_pool if kind == "max" else _avg_pool
    return Op(f"{kind}_pool{rank}d", guard_empty(in_float32(lower)), axes=BATCH_FIRST, xla=True)


MAX_POOLS = [_pool_op("max", rank) for rank in (1, 2, 3)]


def _pool(kind: str, rank: int, x: Any, window: Any, stride: Any, padding: Padding) -> Built[Any]:
    op, pad = _pool_op(kind, rank), padding_width(padding)
    x, sizes = tensor(op.name, x, Floating), as_extents(op.name, "window", window, rank)
    strides = sizes if stride is None else as_extents(op.name, "stride", stride, rank)
    prefix = f"Cannot apply {op.name} to {show(x._shape)}"
    check_batch_rank(prefix, x._shape, rank)
    if pad is not None and not all(at_most(pad + 1, size) for size in sizes):
        raise ShapeError(f"{prefix}: the padding {pad} must be less than the window")
    pads = None if pad is None else (pad,) * rank
    shape = (x._shape[0], *output_sizes(prefix, x._shape[1:-1], sizes, strides, pads), x._shape[-1])
    params = {"window": specialize(sizes), "strides": specialize(strides), "pad": specialize(pad)}
    return apply(op, (x,), shape, x._dtype, shape=shape, **params)


def max_pool1d(
    x: Of[FloatingT], window: Extent, stride: Extent | None = None, padding: Padding = "valid"
) -> Built[FloatingT]:
    """`max_pool2d` for sequences "n t c"."""
    return _pool("max", 1, x, window, stride, padding)


def max_pool2d(
    x: Of[FloatingT], window: Extent, stride: Extent | None = None, padding: Padding = "valid"
) -> Built[FloatingT]:
    """The maximum over each window of images "n h w c".

    `window` and `stride` are one integer, or one for each spatial axis. `stride` defaults to
    `window`. `padding` is as in `conv2d`, but padded elements are ignored.

    >>> td.nn.max_pool2d(td.ones((8, 28, 28, 3)), 2).shape
    (8, 14, 14, 3)
    """
    return _pool("max", 2, x, window, stride, padding)


def max_pool3d(
    x: Of[FloatingT], window: Extent, stride: Extent | None = None, padding: Padding = "valid"
) -> Built[FloatingT]:
    """`max_pool2d` for volumes "n d h w c"."""
    return _pool("max", 3, x, window, stride, padding)


def avg_pool1d(
    x: Of[FloatingT], window: Extent, stride: Extent | None = None, padding: Padding = "valid"
) -> Built[FloatingT]:
    """`avg_pool2d` for sequences "n t c"."""
    return _pool("avg", 1, x, window, stride, padding)


def avg_pool2d(
    x: Of[FloatingT], window: Extent, stride: Extent | None = None, padding: Padding = "valid"
) -> Built[FloatingT]:
    """Like `max_pool2d`, for the mean. Padded elements are not counted."""
    return _pool("avg", 2, x, window, stride, padding)


def avg_pool3d(
    x: Of[FloatingT], window: Extent, stride: Extent | None = None, padding: Padding = "valid"
) -> Built[FloatingT]:
    """`avg_pool2d` for volumes "n d h w c"."""
    return _pool("avg", 3, x, window, stride, padding)


@define_op("resize", axes=BATCH_FIRST, xla=True)
@in_float32
def _resize(tf: Any, x: Any, *, sizes: Any, method: str) -> Any:
    # `tf.image.resize` computes only in float32, and XLA lacks the gradient of its "nearest".
    for axis, size in enumerate(sizes, 1):
        old, new = tf.cast(size_of(tf, x, axis), tf.int64), tf.cast(size, tf.int64)
        # The centre of each output pixel in input coordinates, multiplied by `2 * new`.
        centres = (2 * tf.range(new) + 1) * old
        if method == "nearest":
            x = tf.gather(x, centres // (2 * new), axis=axis)
            continue
        offset = tf.maximum(centres - new, 0)
        first = offset // (2 * new)
        weight = tf.cast(offset % (2 * new), x.dtype) / tf.cast(2 * new, x.dtype)
        low, high = (tf.gather(x, i, axis=axis) for i in (first, tf.minimum(first + 1, old - 1)))
        weight = tf.reshape(weight, [-1] + [1] * (len(sizes) + 1 - axis))
        # Not `low + (high - low) * weight`, which turns an infinity into NaN.
        x = low * (1 - weight) + tf.math.multiply_no_nan(high, weight)
    return x


def _apply_resize(op: str, rank: int, x: Any, size: Extent, method: str, linear: str) -> Built[Any]:
    x, sizes = tensor(op, x, Floating), as_extents(op, "size", size, rank)
    prefix = f"Cannot resize {show(x._shape)}"
    check_batch_rank(prefix, x._shape, rank)
    if method not in (linear, "nearest"):
        raise ValueError(f'method must be "{linear}" or "nearest" (got {method!r})')
    if not all(at_most(1, old) for old in x._shape[1:-1]):
        raise ShapeError(f"{prefix}: it has no {'pixels' if rank == 2 else 'steps'}")
    shape = (x._shape[0], *sizes, x._shape[-1])
    return apply(_resize, (x,), shape, x._dtype, sizes=sizes, method=method)


def resize(
    x: Of[FloatingT], size: Extent, *, method: Literal["bilinear", "nearest"] = "bilinear"
) -> Built[FloatingT]:
    """Resize images "n h w c" to `size`, which is `(height, width)` or one integer for both.

    `method` is "bilinear" or "nearest". Both use half-pixel centres, and no antialiasing.

    >>> td.nn.resize(td.asarray([[[[0.0], [4.0]]]]), (1, 4)).numpy().ravel()
    array([0., 1., 3., 4.], dtype=float32)
    """
    return _apply_resize("resize", 2, x, size, method, "bilinear")


def resize1d(
    x: Of[FloatingT], size: int, *, method: Literal["linear", "nearest"] = "linear"
) -> Built[FloatingT]:
    """`resize` for sequences "n t c". `method` is "linear" or "nearest".

    >>> td.nn.resize1d(td.asarray([[[0.0], [4.0]]]), 4).numpy().ravel()
    array([0., 1., 3., 4.], dtype=float32)
    """
    return _apply_resize("resize1d", 1, x, size, method, "linear")
