"""Keeps XLA from combining adjacent ops where that would change more than the last bit.

XLA would add two constants first, and so lose the epsilon of `1 - p + 1e-8`. It would turn
`(a / b) / c` into `a / (b * c)`, `log(a ** b)` into `b * log(abs(a))` and `x * mask` into a select,
each of which makes or hides a NaN. It would fuse `a * a - b * b`, which is then below zero for some
equal `a` and `b`. It would multiply by the reciprocal of a broadcast divisor, so that `x / max(x)`
has no 1. None of that can be turned off for one program.

So constants go behind an optimization barrier, and the results of these ops are multiplied by a 1
that is behind a barrier. This is exact and, unlike a barrier on the result, keeps the loop fused. A
divisor is hidden behind a select that always chooses it.
"""

from collections.abc import Sequence
from typing import Any

from tfdsl.runtime.backend.corrections.gradients import correct_gradient, sum_to
from tfdsl.runtime.backend.internals import private_api, set_gradient

_FUSIBLE = ("Mul", "Square", "SquaredDifference", "Reciprocal", "Pow", "Sqrt", "Rsqrt", "Exp")


def hide_from_xla(constants: Sequence[Any]) -> list[Any]:
    """Put the floats behind an optimization barrier, so that XLA cannot fold their values."""
    floats = [x for x in constants if x.dtype.is_floating or x.dtype.is_complex]
    hidden = dict(
        zip(map(id, floats), private_api("barrier")(floats) if floats else (), strict=True)
    )
    return [hidden.get(id(x), x) for x in constants]


class XlaRoundingRule:
    def __init__(self, tf: Any) -> None:
        self._tf = tf
        self._constants: dict[tuple[Any, ...], Any] = {}

    def __call__(self, op: Any) -> Any:
        """A replacement for the output of `op`, or None to keep the output."""
        y = op.outputs[0]
        if not y.dtype.is_floating:
            return None
        if op.type == "Relu":
            # XLA's relu keeps -0.0, which would flip the sign of a later division.
            return self._protect(y, "AddV2", 0)
        if op.type == "RealDiv":
            return self._divide(op.type, *op.inputs)
        if op.type == "Xdivy":
            # Gradient rules create this op, and its numerator is not protected yet.
            return self._divide(op.type, self._protect(op.inputs[0], "Mul", 1), op.inputs[1])
        if op.type == "Mean":
            return self._mean(op.inputs[0], op.inputs[1], op.get_attr("keep_dims"))
        is_mask = op.type == "Cast" and op.inputs[0].dtype.is_bool
        return self._protect(y, "Mul", 1) if op.type in _FUSIBLE or is_mask else None

    def _mean(self, x: Any, axes: Any, keepdims: bool) -> Any:
        tf = self._tf
        total = tf.reduce_sum(x, axes, keepdims)
        count = tf.size(x, tf.int64) // tf.maximum(tf.size(total, tf.int64), 1)
        return self._divide("RealDiv", total, tf.cast(count, x.dtype))

    def _divide(self, op_type: str, a: Any, b: Any) -> Any:
        tf = self._tf
        divisor = tf.raw_ops.SelectV2(condition=self._true(a), t=b, e=a)
        set_gradient(divisor.op, lambda op, g: [None, sum_to(tf, g, op.inputs[1]), None])
        op = a.graph.create_op(op_type, [a, divisor], [a.dtype])
        correct_gradient(tf, op)
        return self._protect(op.outputs[0], "Mul", 1)

    def _constant(self, like: Any, value: int) -> Any:
        key = (like.graph, like.dtype, value)
        if key not in self._constants:
            with self._tf.control_dependencies(None):
                (self._constants[key],) = hide_from_xla([self._tf.constant(value, like.dtype)])
        return self._constants[key]

    def _true(self, like: Any) -> Any:
        if (key := (like.graph, like.dtype)) not in self._constants:
            with self._tf.control_dependencies(None):
                self._constants[key] = self._constant(like, 1) > 0
        return self._constants[key]

    def _protect(self, y: Any, op_type: str, neutral: int) -> Any:
        op = y.graph.create_op(op_type, [y, self._constant(y, neutral)], [y.dtype])
        set_gradient(op, lambda op, cotangent: [cotangent, None])
        return op.outputs[0]
