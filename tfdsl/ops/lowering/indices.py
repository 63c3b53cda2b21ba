"""Bounds checks for indices, and a gather that is safe to use with them."""

from typing import Any

from tfdsl.core.ir.ops import LoweringContext
from tfdsl.ops.lowering.extrema import reduce_min_int
from tfdsl.ops.lowering.shapes import pad_empty_axes


def safe_indices(
    tf: Any, cx: LoweringContext, indices: Any, size: Any, *, ids: tuple[str, str] | None = None
) -> Any:
    """Clamp `indices` to `[0, size)` as int64, and fail the run if any was out of range.

    Negative indices count from the end. For ids, which may not be negative, pass as `ids` the
    singular and plural nouns for the error, such as `("class", "classes")`.
    """
    wraps = ids is None and not indices.dtype.is_unsigned
    indices, size = tf.cast(indices, tf.int64), tf.cast(size, tf.int64)
    smallest, largest = reduce_min_int(tf, indices), tf.reduce_max(indices)
    too_low = smallest < (-size if wraps else 0)
    message = "the index {} is out of range for size {}"
    if ids is not None:
        message = f"the {ids[0]} id {{}} is out of range for {{}} {ids[1]}"
    cx.require(~too_low & (largest < size), message, tf.where(too_low, smallest, largest), size)
    if wraps:
        indices = tf.where(indices < 0, indices + size, indices)
    return tf.maximum(tf.minimum(indices, size - 1), 0)


def gather(tf: Any, x: Any, indices: Any, axis: int = 0) -> Any:
    """`tf.gather` that tolerates an empty axis, so that `safe_indices` can report the error."""
    return tf.gather(pad_empty_axes(tf, x, [axis]) if x.shape[axis] == 0 else x, indices, axis=axis)
