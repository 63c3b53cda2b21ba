"""The rules that every elementwise op shares."""

import operator
from collections.abc import Callable
from functools import cache
from typing import Any

from tfdsl.core.dtypes import AnyDType, Complex64, Complex128, Family, Float32, Float64
from tfdsl.core.ir.axis_rules import INDEPENDENT
from tfdsl.core.ir.build import apply
from tfdsl.core.ir.ops import Op, define_op
from tfdsl.core.operands import operands, tensor
from tfdsl.core.tensor import Built
from tfdsl.shapes.broadcasting import broadcast


def elementwise_op(name: str, *, contextual: bool = False) -> Callable[[Callable[..., Any]], Op]:
    """`define_op` for an elementwise op that both backends can run."""
    return define_op(name, axes=INDEPENDENT, xla=True, contextual=contextual)


@cache
def tf_elementwise(name: str, path: str) -> Op:
    """The elementwise op that is just the TensorFlow function at `path`, such as "math.exp"."""
    find = operator.attrgetter(path)
    return elementwise_op(name)(lambda tf, *inputs: find(tf)(*inputs))


def unary(op: Op, family: Family, x: Any, *, dtype: AnyDType | None = None) -> Built[Any]:
    x = tensor(op.name, x, family)
    return apply(op, (x,), x._shape, dtype or x._dtype)


def binary(
    op: Op,
    family: Family,
    x1: Any,
    x2: Any,
    *,
    action: str = "",
    dtype: AnyDType | None = None,
    offsets: bool = False,
) -> Built[Any]:
    """Apply `op` to two operands of one dtype. `action` follows "Cannot" in errors, as in "add"."""
    x1, x2 = operands(op.name, (x1, x2), family, offsets=offsets)
    shape = broadcast(action or f"apply {op.name} to", x1._shape, x2._shape)
    return apply(op, (x1, x2), shape, dtype or x1._dtype)


def real_dtype(dtype: AnyDType) -> AnyDType:
    """The dtype of a complex dtype's real part. Any other dtype is returned unchanged."""
    return Float32 if dtype is Complex64 else Float64 if dtype is Complex128 else dtype
