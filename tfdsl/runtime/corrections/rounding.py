"""Keeps XLA from merging an op with the next one, where that changes more than the last bit.

XLA would add two constants first, and so lose the epsilon of `1 - p + 1e-8`. It would turn
`(a / b) / c` into `a / (b * c)`, `log(a ** b)` into `b * log(abs(a))` and `x * mask` into a select,
each of which makes or hides a NaN. It would fuse `a * a - b * b`, which is then below zero for some
equal `a` and `b`. None of that can be turned off for one program.

So constants are put behind an optimization barrier, and those results are multiplied by a 1 that is
behind one. That is exact, and unlike a barrier on the result it leaves the loop fused.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tfdsl.runtime.loading import private, set_gradient

_MERGED = (
    "Mul",
    "Square",
    "SquaredDifference",
    "RealDiv",
    "Reciprocal",
    "Pow",
    "Sqrt",
    "Rsqrt",
    "Exp",
)


def opaque(constants: Sequence[Any]) -> list[Any]:
    """The same tensors, of which XLA knows no float's value."""
    floats = [x for x in constants if x.dtype.is_floating or x.dtype.is_complex]
    hidden = dict(zip(map(id, floats), private("barrier")(floats) if floats else (), strict=True))
    return [hidden.get(id(x), x) for x in constants]


class Rounding:
    def __init__(self, tf: Any) -> None:
        self._tf = tf
        self._constants: dict[tuple[Any, Any, int], Any] = {}

    def __call__(self, op: Any) -> Any:
        """What stands for the output of `op`, or None to keep that."""
        y = op.outputs[0]
        if not y.dtype.is_floating:
            return None
        if op.type == "Relu":
            # XLA's gives -0.0 for -0.0, and a later division would have the other sign.
            return self._unchanged(y, "AddV2", 0)
        is_mask = op.type == "Cast" and op.inputs[0].dtype.is_bool
        return self._unchanged(y, "Mul", 1) if op.type in _MERGED or is_mask else None

    def _unchanged(self, y: Any, op_type: str, neutral: int) -> Any:
        key = (y.graph, y.dtype, neutral)
        if key not in self._constants:
            with self._tf.control_dependencies(None):
                (self._constants[key],) = opaque([self._tf.constant(neutral, y.dtype)])
        op = y.graph.create_op(op_type, [y, self._constants[key]], [y.dtype])
        set_gradient(op, lambda op, cotangent: [cotangent, None])
        return op.outputs[0]
