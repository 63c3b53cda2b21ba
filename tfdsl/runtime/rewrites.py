"""Quicker forms of some of TensorFlow's ops, for XLA on a CPU.

They replace each op as it is made, so they reach into loops, and into gradients of any order.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from typing import Any

from tfdsl.runtime.loading import private

# Up to this many multiplications, handing a product to other threads takes longer than doing it.
_SMALL_PRODUCT = 2**22
# The most elements in the windows of all of a kernel's convolutions, which its gradient keeps.
MAX_WINDOWS = 2**26


class Rewriter:
    def __init__(self, tf: Any) -> None:
        self._tf = tf
        self._room = MAX_WINDOWS
        # Whether an op is left that XLA runs several times slower than the graph does.
        self.is_slow = False
        self._rules: dict[str, Callable[..., Any]] = {
            "MatMul": self._product,
            "Conv2D": self._convolution,
            "MaxPoolGrad": self._unpooled,
        }

    def __call__(self, op: Any) -> Any:
        """What stands for the one output of `op`, or None to keep that."""
        if (rule := self._rules.get(op.type)) is None:
            return None
        shapes = [x.shape for x in (*op.inputs, *op.outputs)]
        is_plain = all(shape.is_fully_defined() and shape.num_elements() for shape in shapes)
        result = rule(op, *op.inputs) if is_plain else None
        self.is_slow |= result is None and op.type != "MatMul"
        return result

    def _kept(self, x: Any) -> Any:
        """`x`, where XLA cannot merge what made it with what uses it."""
        barrier = private("barrier")
        return self._tf.custom_gradient(lambda x: (barrier([x])[0], lambda slope: slope))(x)

    def _product(self, op: Any, a: Any, b: Any) -> Any:
        """XLA's quick kernel cannot transpose its left side, as a weight's gradient needs."""
        tf = self._tf
        if not op.get_attr("transpose_a") or op.get_attr("transpose_b") or a.dtype != tf.float32:
            return None
        (inner, rows), columns = a.shape, b.shape[1]
        if inner < min(rows, columns) and inner * rows * columns > _SMALL_PRODUCT:
            return None
        if rows <= columns:
            return tf.matmul(self._kept(tf.transpose(a)), b)
        return tf.transpose(self._kept(tf.matmul(self._kept(tf.transpose(b)), a)))

    def _convolution(self, op: Any, x: Any, kernel: Any) -> Any:
        """One product, of a row for each window."""
        tf, shape = self._tf, op.outputs[0].shape
        (*window, inputs, outputs), strides = kernel.shape, op.get_attr("strides")[1:3]
        size = math.prod((*shape[:3], *window, inputs))
        is_usual = op.get_attr("data_format") == b"NHWC" and set(op.get_attr("dilations")) == {1}
        if not is_usual or inputs != x.shape[3] or size > self._room or math.prod(window) > 49:
            return None
        self._room -= size
        spans = [(n - 1) * stride + 1 for n, stride in zip(shape[1:3], strides, strict=True)]
        margins = op.get_attr("explicit_paddings") or [0] * 8
        if op.get_attr("padding") == b"SAME":
            for axis in (1, 2):
                lack = max(spans[axis - 1] + window[axis - 1] - 1 - x.shape[axis], 0)
                margins[2 * axis : 2 * axis + 2] = lack // 2, lack - lack // 2
        x = tf.pad(x, [margins[i : i + 2] for i in (0, 2, 4, 6)])
        shifted = [
            x[:, i : i + spans[0] : strides[0], j : j + spans[1] : strides[1]]
            for i, j in itertools.product(*map(range, window))
        ]
        rows = tf.reshape(tf.concat(shifted, 3), (math.prod(shape[:3]), -1))
        return tf.reshape(tf.matmul(rows, tf.reshape(kernel, (-1, outputs))), shape)

    def _unpooled(self, op: Any, x: Any, y: Any, slope: Any) -> Any:
        """Where windows do not overlap, each one's slope goes to the first of its greatest."""
        tf, window = self._tf, op.get_attr("ksize")
        covered = [count * extent for count, extent in zip(y.shape, window, strict=True)]
        left = [size - part for size, part in zip(x.shape, covered, strict=True)]
        is_usual = op.get_attr("data_format") == b"NHWC" and not op.get_attr("explicit_paddings")
        count = window[1] * window[2]
        if not is_usual or window != op.get_attr("strides") or min(left) < 0:
            return None
        if count != math.prod(window) or count > 16:
            return None
        first = tf.fill(y.shape, count - 1)
        for place in reversed(range(count - 1)):
            i, j = divmod(place, window[2])
            part = x[:, i : covered[1] : window[1], j : covered[2] : window[2]]
            first = tf.where(tf.equal(part, y), place, first)
        places = tf.reshape(tf.range(count), (window[1], 1, window[2], 1))
        is_first = tf.equal(first[:, :, None, :, None], places)
        spread = tf.where(is_first, slope[:, :, None, :, None], tf.zeros((), slope.dtype))
        return tf.pad(tf.reshape(spread, covered), [[0, rest] for rest in left])
