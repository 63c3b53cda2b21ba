"""Roots, exponentials, logarithms and trigonometry. They all reject integers."""

import math
from functools import cache, partial
from typing import Annotated, Any

from tfdsl.core.dtypes import Floating, FloatingT, Inexact, InexactT
from tfdsl.core.ir.ops import Op
from tfdsl.core.tensor import Built, Of, Operand
from tfdsl.ops.elementwise import binary, elementwise_op, tf_elementwise, unary
from tfdsl.ops.lowering.complex_functions import call_math
from tfdsl.ops.lowering.conditioning import divide_by_real, safe_sqrt
from tfdsl.ops.lowering.dtypes import constant_like, in_float32


@cache
def _math_op(name: str) -> Op:
    return elementwise_op(name)(partial(call_math, name=name))


def _apply_math(name: str, x: Any) -> Built[Any]:
    return unary(_math_op(name), Inexact, x)


def sqrt(x: Of[InexactT], /) -> Built[InexactT]:
    """The square root."""
    return _apply_math("sqrt", x)


def rsqrt(x: Of[InexactT], /) -> Built[InexactT]:
    """`1 / sqrt(x)`."""
    return _apply_math("rsqrt", x)


def exp(x: Of[InexactT], /) -> Built[InexactT]:
    """`e ** x`."""
    return _apply_math("exp", x)


def expm1(x: Of[InexactT], /) -> Built[InexactT]:
    """`exp(x) - 1`, accurate near zero."""
    return _apply_math("expm1", x)


def log(x: Of[InexactT], /) -> Built[InexactT]:
    """The natural logarithm."""
    return _apply_math("log", x)


def log1p(x: Of[InexactT], /) -> Built[InexactT]:
    """`log(1 + x)`, accurate near zero."""
    return _apply_math("log1p", x)


def sin(x: Of[InexactT], /) -> Built[InexactT]:
    """The sine of an angle in radians."""
    return _apply_math("sin", x)


def cos(x: Of[InexactT], /) -> Built[InexactT]:
    """The cosine of an angle in radians."""
    return _apply_math("cos", x)


def tan(x: Of[InexactT], /) -> Built[InexactT]:
    """The tangent of an angle in radians."""
    return _apply_math("tan", x)


def asin(x: Of[InexactT], /) -> Built[InexactT]:
    """The inverse sine, in radians."""
    return _apply_math("asin", x)


def acos(x: Of[InexactT], /) -> Built[InexactT]:
    """The inverse cosine, in radians."""
    return _apply_math("acos", x)


def atan(x: Of[InexactT], /) -> Built[InexactT]:
    """The inverse tangent, in radians."""
    return _apply_math("atan", x)


def sinh(x: Of[InexactT], /) -> Built[InexactT]:
    """The hyperbolic sine."""
    return _apply_math("sinh", x)


def cosh(x: Of[InexactT], /) -> Built[InexactT]:
    """The hyperbolic cosine."""
    return _apply_math("cosh", x)


def tanh(x: Annotated[Of[InexactT], "*shape"], /) -> Annotated[Built[InexactT], "*shape"]:
    """The hyperbolic tangent."""
    return _apply_math("tanh", x)


def asinh(x: Of[InexactT], /) -> Built[InexactT]:
    """The inverse hyperbolic sine."""
    return _apply_math("asinh", x)


def acosh(x: Of[InexactT], /) -> Built[InexactT]:
    """The inverse hyperbolic cosine."""
    return _apply_math("acosh", x)


def atanh(x: Of[InexactT], /) -> Built[InexactT]:
    """The inverse hyperbolic tangent."""
    return _apply_math("atanh", x)


def _logarithm_op(base: int) -> Op:
    def lower(tf: Any, x: Any) -> Any:
        natural = call_math(tf, x, name="log")
        if x.dtype.is_complex:
            return divide_by_real(tf, natural, math.log(base))
        y = natural / constant_like(tf, x, math.log(base))
        # An exact power of the base must give an integer, or its `floor` would be off by one.
        rounded = tf.round(y)
        exact = tf.math.is_finite(y) & tf.equal(tf.pow(constant_like(tf, x, base), rounded), x)
        return y + tf.stop_gradient(tf.where(exact, rounded - y, tf.zeros_like(y)))

    return elementwise_op(f"log{base}")(in_float32(lower))


_log2 = _logarithm_op(2)
_log10 = _logarithm_op(10)


def log2(x: Of[InexactT], /) -> Built[InexactT]:
    """The logarithm to base 2."""
    return unary(_log2, Inexact, x)


def log10(x: Of[InexactT], /) -> Built[InexactT]:
    """The logarithm to base 10."""
    return unary(_log10, Inexact, x)


def atan2(x1: Operand[FloatingT], x2: Operand[FloatingT], /) -> Built[FloatingT]:
    """The angle of the point `(x, y) = (x2, x1)`, from -pi to pi."""
    return binary(tf_elementwise("atan2", "atan2"), Floating, x1, x2)


@elementwise_op("hypot")
@in_float32
def _hypot(tf: Any, a: Any, b: Any) -> Any:
    largest = tf.stop_gradient(tf.maximum(tf.abs(a), tf.abs(b)))
    scale = tf.where(tf.math.is_finite(largest) & (largest > 0), largest, tf.ones_like(largest))
    length = scale * safe_sqrt(tf, tf.square(a / scale) + tf.square(b / scale))
    return tf.where(tf.math.is_inf(a) | tf.math.is_inf(b), constant_like(tf, a, math.inf), length)


def hypot(x1: Operand[FloatingT], x2: Operand[FloatingT], /) -> Built[FloatingT]:
    """`sqrt(x1**2 + x2**2)`, without overflow in the squares."""
    return binary(_hypot, Floating, x1, x2)


@elementwise_op("logaddexp")
@in_float32
def _logaddexp(tf: Any, a: Any, b: Any) -> Any:
    # Unlike `maximum` and `abs`, one shared comparison keeps the gradient right where `a == b`.
    first = a > b
    high, low = tf.where(first, a, b), tf.where(first, b, a)
    gap = tf.where(tf.math.is_inf(a) & tf.equal(a, b), tf.zeros_like(high), low - high)
    return high + tf.math.log1p(tf.exp(gap))


def logaddexp(x1: Operand[FloatingT], x2: Operand[FloatingT], /) -> Built[FloatingT]:
    """`log(exp(x1) + exp(x2))`, without overflow.

    >>> float(td.logaddexp(td.asarray(1000.0), 0.0))
    1000.0
    """
    return binary(_logaddexp, Floating, x1, x2)
