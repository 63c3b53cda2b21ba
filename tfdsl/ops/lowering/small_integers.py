"""Gathering from a tensor of small or unsigned integers, for which the GPU has no kernel.

TensorFlow would copy the whole tensor to the host, for example for each batch of an image dataset.
To avoid that, the tensor is bitcast to a dtype that has a kernel.
"""

import math
from typing import Any

from tfdsl.ops.lowering.shapes import shape_vector, sizes_of

_BITCAST_DTYPES = {2: "float16", 4: "int32", 8: "int64"}


def _gather_byte_rows(tf: Any, x: Any, rows: Any) -> Any:
    """Gather rows of a byte matrix, whose width must be even."""
    pairs = tf.bitcast(tf.reshape(x, (x.shape[0], x.shape[1] // 2, 2)), tf.float16)
    return tf.reshape(tf.bitcast(tf.gather(pairs, rows), x.dtype), (-1, x.shape[1]))


def _gather_bytes(tf: Any, x: Any, indices: Any) -> Any:
    (count, *rest), rows = x.shape, tf.reshape(indices, [-1])
    width, half = math.prod(rest), count // 2
    x = tf.reshape(x, (count, width))
    if width % 2 == 0:
        result = _gather_byte_rows(tf, x, rows)
    else:
        # A pair of rows has an even width. An unpaired last row is handled separately.
        doubled = tf.reshape(x[: 2 * half], (half, 2 * width))
        both = tf.cast(_gather_byte_rows(tf, doubled, tf.minimum(rows // 2, half - 1)), tf.float32)
        result = tf.where(tf.equal(rows % 2, 0)[:, None], both[:, :width], both[:, width:])
        result = tf.where((rows < 2 * half)[:, None], result, tf.cast(x[-1:], tf.float32))
    return tf.reshape(tf.cast(result, x.dtype), shape_vector(tf, [*sizes_of(tf, indices), *rest]))


def gather_on_device(tf: Any, x: Any, indices: Any, axis: int = 0) -> Any:
    """`tf.gather` for the graph backend. XLA does not need this workaround."""
    if not x.dtype.is_integer or x.dtype in (tf.int32, tf.int64):
        return tf.gather(x, indices, axis=axis)
    if x.dtype.size > 1:
        return tf.bitcast(
            tf.gather(tf.bitcast(x, _BITCAST_DTYPES[x.dtype.size]), indices, axis=axis), x.dtype
        )
    if axis == 0 and x.shape.num_elements() and x.shape[0] > 1:
        return _gather_bytes(tf, x, indices)
    return tf.gather(x, indices, axis=axis)
