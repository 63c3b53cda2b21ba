"""Comparisons, and operations on booleans and bits."""

from typing import Any

from tfdsl.core.dtypes import (
    BitsT,
    Bool,
    D,
    Family,
    Integer,
    IntegerT,
    Numeric,
    Real,
    RealT,
    String,
)
from tfdsl.core.ir.ops import Op
from tfdsl.core.tensor import Built, Of, Operand
from tfdsl.ops.elementwise import binary, elementwise_op, tf_elementwise, unary

_BITS = (Integer, Bool)


def _compare(name: str, family: Family, x1: Any, x2: Any) -> Built[Bool]:
    return binary(tf_elementwise(name, name), family, x1, x2, action="compare", dtype=Bool)


def equal(x1: Operand[D] | str | bytes, x2: Operand[D] | str | bytes, /) -> Built[Bool]:
    """`x1 == x2`."""
    return _compare("equal", (Numeric, Bool, String), x1, x2)


def not_equal(x1: Operand[D] | str | bytes, x2: Operand[D] | str | bytes, /) -> Built[Bool]:
    """`x1 != x2`."""
    return _compare("not_equal", (Numeric, Bool, String), x1, x2)


def less(x1: Operand[RealT], x2: Operand[RealT], /) -> Built[Bool]:
    """`x1 < x2`."""
    return _compare("less", Real, x1, x2)


def less_equal(x1: Operand[RealT], x2: Operand[RealT], /) -> Built[Bool]:
    """`x1 <= x2`."""
    return _compare("less_equal", Real, x1, x2)


def greater(x1: Operand[RealT], x2: Operand[RealT], /) -> Built[Bool]:
    """`x1 > x2`."""
    return _compare("greater", Real, x1, x2)


def greater_equal(x1: Operand[RealT], x2: Operand[RealT], /) -> Built[Bool]:
    """`x1 >= x2`."""
    return _compare("greater_equal", Real, x1, x2)


def logical_and(x1: Operand[Bool], x2: Operand[Bool], /) -> Built[Bool]:
    """Where both are true."""
    return binary(tf_elementwise("logical_and", "math.logical_and"), Bool, x1, x2)


def logical_or(x1: Operand[Bool], x2: Operand[Bool], /) -> Built[Bool]:
    """Where either is true."""
    return binary(tf_elementwise("logical_or", "math.logical_or"), Bool, x1, x2)


def logical_xor(x1: Operand[Bool], x2: Operand[Bool], /) -> Built[Bool]:
    """Where exactly one is true."""
    return binary(tf_elementwise("logical_xor", "math.logical_xor"), Bool, x1, x2)


def logical_not(x: Of[Bool], /) -> Built[Bool]:
    """Where `x` is false."""
    return unary(tf_elementwise("logical_not", "logical_not"), Bool, x)


def _bitwise_op(name: str, on_integers: str, on_booleans: str) -> Op:
    def lower(tf: Any, *inputs: Any) -> Any:
        if inputs[0].dtype.is_bool:
            return getattr(tf.math, on_booleans)(*inputs)
        return getattr(tf.bitwise, on_integers)(*inputs)

    return elementwise_op(name)(lower)


_and = _bitwise_op("bitwise_and", "bitwise_and", "logical_and")
_or = _bitwise_op("bitwise_or", "bitwise_or", "logical_or")
_xor = _bitwise_op("bitwise_xor", "bitwise_xor", "logical_xor")
_invert = _bitwise_op("bitwise_invert", "invert", "logical_not")


def bitwise_and(x1: Operand[BitsT], x2: Operand[BitsT], /) -> Built[BitsT]:
    """`x1 & x2`, for integers or booleans."""
    return binary(_and, _BITS, x1, x2)


def bitwise_or(x1: Operand[BitsT], x2: Operand[BitsT], /) -> Built[BitsT]:
    """`x1 | x2`, for integers or booleans."""
    return binary(_or, _BITS, x1, x2)


def bitwise_xor(x1: Operand[BitsT], x2: Operand[BitsT], /) -> Built[BitsT]:
    """`x1 ^ x2`, for integers or booleans."""
    return binary(_xor, _BITS, x1, x2)


def bitwise_invert(x: Of[BitsT], /) -> Built[BitsT]:
    """`~x`, for integers or booleans."""
    return unary(_invert, _BITS, x)


def _is_valid_shift(tf: Any, count: Any) -> Any:
    """The backends differ on an out-of-range count: the graph backend clamps it, XLA does not."""
    return (count >= 0) & (count < 8 * count.dtype.size)


@elementwise_op("bitwise_left_shift")
def _left_shift(tf: Any, x: Any, count: Any) -> Any:
    return tf.where(_is_valid_shift(tf, count), tf.bitwise.left_shift(x, count), tf.zeros_like(x))


@elementwise_op("bitwise_right_shift")
def _right_shift(tf: Any, x: Any, count: Any) -> Any:
    zero = tf.zeros((), x.dtype)
    shifted_out = tf.where(x < 0, tf.bitwise.invert(zero), zero)
    return tf.where(_is_valid_shift(tf, count), tf.bitwise.right_shift(x, count), shifted_out)


def bitwise_left_shift(x1: Operand[IntegerT], x2: Operand[IntegerT], /) -> Built[IntegerT]:
    """`x1 << x2`. The result is 0 if `x2` is negative, or at least the dtype's bit width."""
    return binary(_left_shift, Integer, x1, x2)


def bitwise_right_shift(x1: Operand[IntegerT], x2: Operand[IntegerT], /) -> Built[IntegerT]:
    """`x1 >> x2`, which keeps the sign of a signed integer."""
    return binary(_right_shift, Integer, x1, x2)
