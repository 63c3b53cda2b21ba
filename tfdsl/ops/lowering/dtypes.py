"""Casts, and decorators that compute in a wider dtype."""

from collections.abc import Callable
from typing import Any

import numpy as np


def constant_like(tf: Any, x: Any, value: Any) -> Any:
    """A scalar with the dtype of `x`. `tf.cast` would first round the value to float32."""
    return tf.constant(np.array(value, x.dtype.as_numpy_dtype), x.dtype)


def to_dtype(tf: Any, x: Any, dtype: Any) -> Any:
    """`tf.cast`, without the gradient warning for a cast from real to complex."""
    dtype = tf.as_dtype(dtype)
    if dtype.is_complex and not x.dtype.is_complex:
        real = tf.cast(x, dtype.real_dtype)
        return tf.complex(real, tf.zeros_like(real))
    return tf.cast(x, dtype)


def in_float32(lower: Callable[..., Any]) -> Callable[..., Any]:
    """Make a lowering compute 16-bit floats in float32, and round only its results."""

    def widened(tf: Any, *inputs: Any, **params: Any) -> Any:
        half = inputs[0].dtype
        if half not in (tf.float16, tf.bfloat16):
            return lower(tf, *inputs, **params)
        wide = [tf.cast(x, tf.float32) if x.dtype == half else x for x in inputs]
        return tf.nest.map_structure(
            lambda y: tf.cast(y, half) if y.dtype == tf.float32 else y, lower(tf, *wide, **params)
        )

    return widened


def in_signed(lower: Callable[..., Any]) -> Callable[..., Any]:
    """Make a lowering compute small and unsigned integers in int32 or int64.

    This is exact for sums and products, which wrap around to the same bits either way.
    """

    def widened(tf: Any, *inputs: Any, **params: Any) -> Any:
        dtype = inputs[0].dtype
        if not dtype.is_integer or dtype in (tf.int32, tf.int64):
            return lower(tf, *inputs, **params)
        wide = tf.int64 if dtype.size == 8 else tf.int32
        return tf.cast(lower(tf, *[tf.cast(x, wide) for x in inputs], **params), dtype)

    return widened


def float_bits(tf: Any, x: Any) -> Any:
    """The bits of floats, as signed integers of the same width."""
    return tf.bitcast(tf.stop_gradient(x), f"int{8 * x.dtype.size}")
