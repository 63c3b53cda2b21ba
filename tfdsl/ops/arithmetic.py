"""Elementwise arithmetic."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, overload

from tfdsl.core.dtypes import (
    Complex64,
    Complex128,
    Float32,
    Float64,
    Inexact,
    InexactT,
    Integer,
    Numeric,
    NumericT,
    Real,
    RealT,
)
from tfdsl.core.ir.build import apply
from tfdsl.core.ir.ops import LoweringContext
from tfdsl.core.operands import literal_value, operands, tensor
from tfdsl.core.tensor import Built, Of, Operand
from tfdsl.ops.elementwise import binary, elementwise_op, real_dtype, tf_elementwise, unary
from tfdsl.ops.lowering.complex_functions import call_math
from tfdsl.ops.lowering.dtypes import in_float32, in_signed
from tfdsl.shapes.errors import DTypeError

ADD = tf_elementwise("add", "add")
SUBTRACT = tf_elementwise("subtract", "subtract")
_multiply = tf_elementwise("multiply", "multiply")
_divide = tf_elementwise("divide", "realdiv")


def add(x1: Operand[NumericT], x2: Operand[NumericT], /) -> Built[NumericT]:
    """`x1 + x2`."""
    return binary(ADD, Numeric, x1, x2, action="add", offsets=True)


def subtract(x1: Operand[NumericT], x2: Operand[NumericT], /) -> Built[NumericT]:
    """`x1 - x2`."""
    return binary(SUBTRACT, Numeric, x1, x2, action="subtract", offsets=True)


def multiply(x1: Operand[NumericT], x2: Operand[NumericT], /) -> Built[NumericT]:
    """`x1 * x2`."""
    return binary(_multiply, Numeric, x1, x2, action="multiply the elements of")


def divide(x1: Operand[InexactT], x2: Operand[InexactT], /) -> Built[InexactT]:
    """`x1 / x2`. Integers are rejected: convert them, or use `//`."""
    return binary(_divide, Inexact, x1, x2, action="divide")


@in_float32
def _floor_quotient(tf: Any, x: Any, y: Any) -> Any:
    if x.dtype.is_integer:
        return tf.math.floordiv(x, y)
    # `floor(x / y)` can disagree with the remainder: 1.0 // 0.1 is 9.0, though 1.0 / 0.1 is 10.0.
    q = tf.math.rint((x - tf.math.floormod(x, y)) / y)
    q = tf.where(tf.math.is_inf(y) & tf.math.is_finite(x), -tf.cast(x * y < 0, x.dtype), q)
    # A zero has the sign of `x / y`, which is positive unless `x` is zero too.
    q = tf.where(tf.equal(q, 0), tf.abs(q), q)
    return tf.stop_gradient(tf.where(tf.equal(x, 0) | tf.equal(y, 0), x / y, q))


def _floor_remainder(tf: Any, x: Any, y: Any) -> Any:
    r = tf.math.floormod(x, y)
    if x.dtype.is_integer:
        return r
    # A zero has the sign of `y`. Subtracting 0.0 keeps that sign, and passes the gradient on.
    zero = tf.stop_gradient(tf.sign(y) * 0) - (tf.stop_gradient(r) - r)
    return tf.where(tf.equal(r, 0), zero, r)


def _make_division(
    name: str, compute: Callable[[Any, Any, Any], Any]
) -> Callable[[Any, Any], Built[Any]]:
    def lower(tf: Any, x: Any, y: Any, *, cx: LoweringContext) -> Any:
        zero = tf.equal(y, tf.zeros((), y.dtype))
        cx.require(~tf.reduce_any(zero) | tf.equal(tf.size(x), 0), "integer division by zero")
        return compute(tf, x, tf.where(zero, tf.ones_like(y), y))

    unchecked, checked = elementwise_op(name)(compute), elementwise_op(name, contextual=True)(lower)

    def build(x1: Any, x2: Any) -> Built[Any]:
        x1, x2 = operands(name, (x1, x2), Real)
        can_fail = issubclass(x2._dtype, Integer) and not literal_value(x2)
        return binary(checked if can_fail else unchecked, Real, x1, x2, action="divide")

    return build


_floor_divide = _make_division("floor_divide", _floor_quotient)
_remainder = _make_division("remainder", _floor_remainder)


def floor_divide(x1: Operand[RealT], x2: Operand[RealT], /) -> Built[RealT]:
    """`x1 // x2`, which rounds down. An integer division by zero fails the run."""
    return _floor_divide(x1, x2)


def remainder(x1: Operand[RealT], x2: Operand[RealT], /) -> Built[RealT]:
    """`x1 % x2`, which has the sign of `x2`. An integer division by zero fails the run.

    >>> (td.asarray([-7, 7]) % 3).numpy()
    array([2, 1], dtype=int32)
    """
    return _remainder(x1, x2)


def _inverse(tf: Any, x: Any) -> Any:
    """The graph backend's `Reciprocal` kernel is approximate: it returns 0.99999994 for 1."""
    return tf.realdiv(tf.ones((), x.dtype), x)


_reciprocal = elementwise_op("reciprocal")(_inverse)


def _inverse_sqrt(tf: Any, x: Any) -> Any:
    """`x ** -0.5`, which is inf at -0.0 and 0 at -inf, where `rsqrt` returns -inf and NaN."""
    if x.dtype.is_floating:
        x = tf.where(tf.equal(x, 0) | tf.math.is_inf(x), tf.abs(x), x)
    return call_math(tf, x, name="rsqrt")


# Only these exponents are static, so an exponent that varies in a loop causes few recompilations.
_CHEAP_POWERS: dict[complex, Callable[[Any, Any], Any]] = {
    0: lambda tf, x: tf.ones_like(x),
    1: lambda tf, x: tf.identity(x),
    2: lambda tf, x: tf.square(x),
    3: lambda tf, x: tf.square(x) * x,
    4: lambda tf, x: tf.square(tf.square(x)),
    0.5: lambda tf, x: tf.sqrt(x),
    -0.5: _inverse_sqrt,
    -1: _inverse,
    -2: lambda tf, x: _inverse(tf, tf.square(x)),
}


@elementwise_op("pow")
def _cheap_power(tf: Any, x: Any, *, exponent: complex) -> Any:
    return _CHEAP_POWERS[exponent](tf, x)


@elementwise_op("pow", contextual=True)
def _integer_power(tf: Any, x: Any, y: Any, *, cx: LoweringContext) -> Any:
    ok = tf.reduce_all(y >= 0) | tf.equal(tf.size(x), 0)
    cx.require(ok, "an integer cannot be raised to a negative power")
    # XLA reads only the low bits of an exponent, so apply it five bits at a time.
    base, exponent, result = tf.cast(x, tf.int64), tf.cast(y, tf.uint64), 1
    for _ in range(0, 8 * y.dtype.size, 5):
        result *= tf.pow(base, tf.cast(exponent % 32, tf.int64))
        base, exponent = tf.pow(base, 32), exponent // 32
    return tf.cast(result, x.dtype)


def pow(x1: Operand[NumericT], x2: Operand[NumericT], /) -> Built[NumericT]:
    """`x1 ** x2`. An integer to a negative power is an error.

    >>> (td.asarray([4.0, 9.0]) ** 0.5).numpy()
    array([2., 3.], dtype=float32)
    """
    base, power = operands("pow", (x1, x2), Numeric)
    exponent, integer = literal_value(power), issubclass(base._dtype, Integer)
    if integer and exponent is not None and exponent < 0:
        raise DTypeError(
            f"Cannot raise {base._dtype} to the power {exponent}: the result is not an integer",
            "Convert it first, with td.astype(x, td.Float32).",
        )
    if exponent in _CHEAP_POWERS:
        return apply(_cheap_power, (base,), base._shape, base._dtype, exponent=exponent)
    return binary(_integer_power if integer else tf_elementwise("pow", "pow"), Numeric, base, power)


def square(x: Of[NumericT], /) -> Built[NumericT]:
    """`x * x`."""
    return unary(tf_elementwise("square", "square"), Numeric, x)


def reciprocal(x: Of[InexactT], /) -> Built[InexactT]:
    """`1 / x`."""
    return unary(_reciprocal, Inexact, x)


def positive(x: Of[NumericT], /) -> Built[NumericT]:
    """`+x`."""
    return unary(tf_elementwise("positive", "identity"), Numeric, x)


_negative = elementwise_op("negative")(in_signed(lambda tf, x: tf.negative(x)))


def negative(x: Of[NumericT], /) -> Built[NumericT]:
    """`-x`. Unsigned integers wrap."""
    return unary(_negative, Numeric, x)


@elementwise_op("abs")
def _abs(tf: Any, x: Any) -> Any:
    return tf.identity(x) if x.dtype.is_unsigned else tf.abs(x)


@overload
def abs(x: Of[RealT], /) -> Built[RealT]: ...
@overload
def abs(x: Of[Complex64], /) -> Built[Float32]: ...
@overload
def abs(x: Of[Complex128], /) -> Built[Float64]: ...
def abs(x: Of[Any], /) -> Built[Any]:
    """The absolute value. For complex input the result is real."""
    x = tensor("abs", x, Numeric)
    return unary(_abs, Numeric, x, dtype=real_dtype(x._dtype))


@elementwise_op("sign")
def _sign(tf: Any, x: Any) -> Any:
    return tf.cast(x > 0, x.dtype) if x.dtype.is_unsigned else tf.sign(x)


def sign(x: Of[NumericT], /) -> Built[NumericT]:
    """`x / abs(x)`, or zero where `x` is zero."""
    return unary(_sign, Numeric, x)
