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
        self._ones: dict[tuple[Any, Any], Any] = {}

    def __call__(self, op: Any) -> Any:
        """What stands for the output of `op`, or None to keep that."""
        y = op.outputs[0]
        if not y.dtype.is_floating:
            return None
        source = op.inputs[0].dtype if op.type == "Cast" else y.dtype
        if op.type not in _MERGED and not source.is_bool:
            return None
        if (op.graph, y.dtype) not in self._ones:
            with self._tf.control_dependencies(None):
                (self._ones[op.graph, y.dtype],) = opaque([self._tf.ones((), y.dtype)])
        product = op.graph.create_op("Mul", [y, self._ones[op.graph, y.dtype]], [y.dtype])
        set_gradient(product, lambda op, cotangent: [cotangent, None])
        return product.outputs[0]
