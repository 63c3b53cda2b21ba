"""Maxima and minima that propagate NaN on both backends."""

import math
from typing import Any

from tfdsl.ops.lowering.dtypes import constant_like


def reverse_order(tf: Any, x: Any) -> Any:
    """`~x`, which reverses the order of integers and never overflows. TFLite lacks `Invert`."""
    return tf.bitwise.invert(x) if x.dtype.is_unsigned else tf.subtract(constant_like(tf, x, -1), x)


def reduce_min_int(tf: Any, x: Any, **kw: Any) -> Any:
    """`reduce_min` of integers. For int64, the GPU has only a `reduce_max` kernel."""
    if x.dtype != tf.int64:
        return tf.reduce_min(x, **kw)
    return reverse_order(tf, tf.reduce_max(reverse_order(tf, x), **kw))


def elementwise_extremum(tf: Any, name: str, x: Any, y: Any, *, xla: bool = True) -> Any:
    """The elementwise "maximum" or "minimum". It propagates NaN, which XLA's own op drops."""
    result = getattr(tf, name)(x, y)
    if not (xla and x.dtype.is_floating):
        return result
    # Match the graph backend: for two zeros, the value is `y` and the gradient goes to `x`.
    zero = tf.stop_gradient(y) - (tf.stop_gradient(x) - x)
    result = tf.where(tf.equal(x, 0) & tf.equal(y, 0), zero, result)
    # For a NaN, the gradient goes to `y`.
    return tf.where(tf.math.is_nan(x) | tf.math.is_nan(y), tf.stop_gradient(x) + y, result)


def reduce_extremum(tf: Any, name: str, x: Any, *, xla: bool = True, **kw: Any) -> Any:
    """The "max" or "min" reduction. It propagates NaN, which XLA's own op drops."""
    result = getattr(tf, f"reduce_{name}")(x, **kw)
    if not (xla and x.dtype.is_floating):
        return result
    return tf.where(tf.reduce_any(tf.math.is_nan(x), **kw), constant_like(tf, x, math.nan), result)
