"""Matrix products."""

from __future__ import annotations

from typing import Any

from tfdsl.core.build import apply, operands
from tfdsl.core.dtypes import Numeric, NumericT
from tfdsl.core.nodes import lowering
from tfdsl.core.tensor import Built, Of
from tfdsl.shapes.broadcasting import broadcast_pair
from tfdsl.shapes.errors import ShapeError
from tfdsl.shapes.relations import same
from tfdsl.shapes.sizes import Shape
from tfdsl.shapes.text import show


@lowering("matmul")
def _matmul(tf: Any, a: Any, b: Any) -> Any:
    squeezed = [-2] * (a.shape.rank == 1) + [-1] * (b.shape.rank == 1)
    result = tf.matmul(a[None] if -2 in squeezed else a, b[:, None] if -1 in squeezed else b)
    return tf.squeeze(result, squeezed) if squeezed else result


def matmul(x1: Of[NumericT], x2: Of[NumericT], /) -> Built[NumericT]:
    """`x1 @ x2`. Either may be a vector. Axes before the last two are batch axes, and broadcast.

    >>> (td.ones((5, 2, 3)) @ td.ones((3, 4))).shape
    (5, 2, 4)
    """
    x1, x2 = operands("matmul", (x1, x2), Numeric)
    return apply(_matmul, (x1, x2), _matmul_shape(x1._shape, x2._shape), x1._dtype)


def _matmul_shape(a: Shape, b: Shape) -> Shape:
    def error(reason: str, hint: str | None) -> ShapeError:
        return ShapeError(f"Cannot multiply {show(a)} by {show(b)}: {reason}", hint)

    if not a or not b:
        raise error("a scalar has no axis to contract", "Use * to scale a tensor.")
    inner = b[-2:][0]
    if not same(a[-1], inner):
        hint = None
        if a[-1] == b[-1]:
            hint = "Did you mean to transpose the right operand?"
        elif a[-2:][0] == inner:
            hint = "Did you mean to transpose the left operand?"
        elif a[-2:][0] == b[-1]:
            hint = "Did you mean to swap the operands?"
        raise error(f"the inner sizes {a[-1]} and {inner} differ", hint)
    try:
        batch = broadcast_pair(a[:-2], b[:-2])
    except ShapeError as cause:
        raise error(
            f"the batch axes {show(a[:-2])} and {show(b[:-2])} differ", cause.hint
        ) from None
    return (*batch, *a[-2:-1], *(b[-1:] if len(b) > 1 else ()))
