"""The gradient of a max pool's gradient, which a `jvp` or a second derivative needs.

TensorFlow's kernel returns zeros if the pool keeps its input's shape, and XLA's keeps only 16 bits.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any

from tfdsl.runtime.backend.internals import private_api


def window_slices(
    op: Any, shape: Sequence[int], window: Sequence[int], result: Sequence[int]
) -> tuple[list[list[int]], list[tuple[slice, ...]]]:
    """The padding of the image, and for each element of a window, the slice that it visits."""
    strides, explicit = op.get_attr("strides"), op.get_attr("explicit_paddings") or [0] * 8
    padding = [explicit[i : i + 2] for i in (0, 2, 4, 6)]
    along = [[slice(0, shape[0], 1)]]
    for axis, extent in enumerate(window, 1):
        span = (result[axis] - 1) * strides[axis] + 1
        along.append([slice(i, i + span, strides[axis]) for i in range(extent)])
        if op.get_attr("padding") == b"SAME":
            missing = max(span + extent - 1 - shape[axis], 0)
            padding[axis] = [missing // 2, missing - missing // 2]
    return padding, list(itertools.product(*along))


def gather_at_maxima(tf: Any, op: Any, g: Any) -> list[Any]:
    """For a `MaxPoolGrad` op: the element of `g` at the first maximum of each window."""
    (x, y, _), g = op.inputs, tf.convert_to_tensor(g)
    window, strides, padding = map(op.get_attr, ("ksize", "strides", "padding"))
    x, y = tf.stop_gradient(x), tf.stop_gradient(y)
    if not private_api("is_under_xla")(tf.compat.v1.get_default_graph()):
        _, positions = tf.nn.max_pool_with_argmax(
            x, window, strides, padding.decode(), include_batch_in_index=True
        )
        return [None, None, tf.gather(tf.reshape(g, [-1]), positions)]
    widths, slices = window_slices(op, x.shape, window[1:3], y.shape)
    x, g = tf.pad(x, widths, constant_values=-math.inf), tf.pad(g, widths)
    found = tf.zeros_like(y)
    for index in reversed(slices):
        found = tf.where(tf.equal(x[index], y), g[index], found)
    return [None, None, found]
