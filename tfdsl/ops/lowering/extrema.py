"""Maxima and minima that propagate NaN on both backends."""

import math
from typing import Any

from tfdsl.ops.lowering.dtypes import constant_like


def reduce_min_int(tf: Any, x: Any, **kw: Any) -> Any:
    """`reduce_min` of integers. For int64, a GPU has a kernel only for the maximum."""
    if x.dtype != tf.int64:
        return tf.reduce_min(x, **kw)
    return tf.bitwise.invert(tf.reduce_max(tf.bitwise.invert(x), **kw))


def elementwise_extremum(tf: Any, name: str, x: Any, y: Any, *, xla: bool = True) -> Any:
    """The "maximum" or "minimum" of each pair. Left to itself, XLA would drop a NaN."""
    result = getattr(tf, name)(x, y)
    if not (xla and x.dtype.is_floating):
        return result
    # As on the graph: of two zeros it is the second, with the gradient of the first.
    zero = tf.stop_gradient(y) - (tf.stop_gradient(x) - x)
    result = tf.where(tf.equal(x, 0) & tf.equal(y, 0), zero, result)
    # And the gradient of a NaN goes to the second.
    return tf.where(tf.math.is_nan(x) | tf.math.is_nan(y), tf.stop_gradient(x) + y, result)


def reduce_extremum(tf: Any, name: str, x: Any, *, xla: bool = True, **kw: Any) -> Any:
    """The same for a reduction, which is "max" or "min"."""
    if name == "min" and x.dtype.is_integer:
        return reduce_min_int(tf, x, **kw)
    result = getattr(tf, f"reduce_{name}")(x, **kw)
    if not (xla and x.dtype.is_floating):
        return result
    return tf.where(tf.reduce_any(tf.math.is_nan(x), **kw), constant_like(tf, x, math.nan), result)
