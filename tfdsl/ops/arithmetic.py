"""Elementwise arithmetic on two operands."""

from __future__ import annotations

from typing import Any

from tfdsl.core.build import apply, operands
from tfdsl.core.dtypes import Family, Inexact, InexactT, Numeric, NumericT
from tfdsl.core.nodes import Op
from tfdsl.core.tensor import Built, Operand
from tfdsl.ops.kernels import kernel
from tfdsl.shapes.broadcasting import broadcast


def _binary(op: Op, doing: str, family: Family, x1: Any, x2: Any) -> Built[Any]:
    x1, x2 = operands(op.name, (x1, x2), family)
    return apply(op, (x1, x2), broadcast(doing, x1._shape, x2._shape), x1._dtype)


_add = kernel("add", "add")
_subtract = kernel("subtract", "subtract")
_multiply = kernel("multiply", "multiply")
_divide = kernel("divide", "realdiv")


def add(x1: Operand[NumericT], x2: Operand[NumericT], /) -> Built[NumericT]:
    """`x1 + x2`."""
    return _binary(_add, "add", Numeric, x1, x2)


def subtract(x1: Operand[NumericT], x2: Operand[NumericT], /) -> Built[NumericT]:
    """`x1 - x2`."""
    return _binary(_subtract, "subtract", Numeric, x1, x2)


def multiply(x1: Operand[NumericT], x2: Operand[NumericT], /) -> Built[NumericT]:
    """`x1 * x2`."""
    return _binary(_multiply, "multiply the elements of", Numeric, x1, x2)


def divide(x1: Operand[InexactT], x2: Operand[InexactT], /) -> Built[InexactT]:
    """`x1 / x2`. It refuses integers: convert them, or use `//`."""
    return _binary(_divide, "divide", Inexact, x1, x2)
