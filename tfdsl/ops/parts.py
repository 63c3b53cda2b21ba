"""Rounding, signs, real and imaginary parts, and tests for finite values."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, overload

from tfdsl.core import dtypes
from tfdsl.core.dtypes import Bool, Complex, Floating, FloatingT, Numeric, NumericT, Real, RealT
from tfdsl.core.ir.ops import Op
from tfdsl.core.operands import tensor
from tfdsl.core.tensor import Built, Of, Operand
from tfdsl.ops.elementwise import binary, elementwise_op, real_dtype, tf_elementwise, unary
from tfdsl.ops.lowering.dtypes import constant_like, float_bits, in_float32


def _rounding_op(name: str, round_real: Callable[[Any, Any], Any]) -> Op:
    def lower(tf: Any, x: Any) -> Any:
        if x.dtype.is_complex:
            return tf.complex(round_real(tf, tf.math.real(x)), round_real(tf, tf.math.imag(x)))
        return tf.identity(x) if x.dtype.is_integer else round_real(tf, x)

    return elementwise_op(name)(in_float32(lower))


_floor = _rounding_op("floor", lambda tf, x: tf.floor(x))
_ceil = _rounding_op("ceil", lambda tf, x: tf.math.ceil(x))
_trunc = _rounding_op("trunc", lambda tf, x: tf.where(x < 0, tf.math.ceil(x), tf.floor(x)))
_round = _rounding_op("round", lambda tf, x: tf.math.rint(x))


def floor(x: Of[RealT], /) -> Built[RealT]:
    """Round down."""
    return unary(_floor, Real, x)


def ceil(x: Of[RealT], /) -> Built[RealT]:
    """Round up."""
    return unary(_ceil, Real, x)


def trunc(x: Of[RealT], /) -> Built[RealT]:
    """Round towards zero."""
    return unary(_trunc, Real, x)


def round(x: Of[NumericT], /) -> Built[NumericT]:
    """Round to the nearest integer, with ties to even.

    >>> td.round(td.asarray([0.5, 1.5, 2.6])).numpy()
    array([0., 2., 3.], dtype=float32)
    """
    return unary(_round, Numeric, x)


def _classification_op(name: str, path: str, *, finite: bool) -> Op:
    def lower(tf: Any, x: Any) -> Any:
        test = getattr(tf.math, path)
        if x.dtype.is_complex:
            real, imaginary = test(tf.math.real(x)), test(tf.math.imag(x))
            return real & imaginary if finite else real | imaginary
        return tf.fill(tf.shape(x), finite) if x.dtype.is_integer else test(x)

    return elementwise_op(name)(lower)


_isfinite = _classification_op("isfinite", "is_finite", finite=True)
_isinf = _classification_op("isinf", "is_inf", finite=False)
_isnan = _classification_op("isnan", "is_nan", finite=False)


def isfinite(x: Of[NumericT], /) -> Built[Bool]:
    """Where `x` is neither infinite nor NaN."""
    return unary(_isfinite, Numeric, x, dtype=Bool)


def isinf(x: Of[NumericT], /) -> Built[Bool]:
    """Where `x` is infinite, of either sign."""
    return unary(_isinf, Numeric, x, dtype=Bool)


def isnan(x: Of[NumericT], /) -> Built[Bool]:
    """Where `x` is NaN."""
    return unary(_isnan, Numeric, x, dtype=Bool)


@elementwise_op("signbit")
def _signbit(tf: Any, x: Any) -> Any:
    return float_bits(tf, x) < 0


def signbit(x: Of[FloatingT], /) -> Built[Bool]:
    """Where the sign bit is set, as it is in -0.0."""
    return unary(_signbit, Floating, x, dtype=Bool)


@elementwise_op("copysign")
def _copysign(tf: Any, x: Any, y: Any) -> Any:
    return tf.where(tf.equal(float_bits(tf, x) < 0, float_bits(tf, y) < 0), x, -x)


def copysign(x1: Operand[FloatingT], x2: Operand[FloatingT], /) -> Built[FloatingT]:
    """The magnitude of `x1` with the sign of `x2`."""
    return binary(_copysign, Floating, x1, x2)


@elementwise_op("nextafter")
def _nextafter(tf: Any, x: Any, y: Any) -> Any:
    if x.dtype.size > 2:
        return tf.math.nextafter(x, y)
    # There is no 16-bit kernel. Floats of the same sign are ordered like their bit patterns.
    bits, one = float_bits(tf, x), tf.ones((), tf.int16)
    moved = tf.where(tf.equal(y > x, x > 0), bits + one, bits - one)
    smallest = tf.where(y > 0, one, one + tf.int16.min)
    result = tf.bitcast(tf.where(tf.equal(x, 0), smallest, moved), x.dtype)
    result = tf.where(tf.equal(x, y), y, result)
    return tf.where(tf.math.is_nan(x) | tf.math.is_nan(y), constant_like(tf, x, math.nan), result)


def nextafter(x1: Operand[FloatingT], x2: Operand[FloatingT], /) -> Built[FloatingT]:
    """The next representable float after `x1` in the direction of `x2`."""
    return binary(_nextafter, Floating, x1, x2)


@overload
def real(x: Of[RealT], /) -> Built[RealT]: ...
@overload
def real(x: Of[dtypes.Complex64], /) -> Built[dtypes.Float32]: ...
@overload
def real(x: Of[dtypes.Complex128], /) -> Built[dtypes.Float64]: ...
def real(x: Of[Any], /) -> Built[Any]:
    """The real part."""
    x = tensor("real", x, Numeric)
    return unary(tf_elementwise("real", "math.real"), Numeric, x, dtype=real_dtype(x._dtype))


@overload
def imag(x: Of[dtypes.Complex64], /) -> Built[dtypes.Float32]: ...
@overload
def imag(x: Of[dtypes.Complex128], /) -> Built[dtypes.Float64]: ...
def imag(x: Of[Any], /) -> Built[Any]:
    """The imaginary part."""
    x = tensor("imag", x, Complex)
    return unary(tf_elementwise("imag", "math.imag"), Complex, x, dtype=real_dtype(x._dtype))


def conj(x: Of[NumericT], /) -> Built[NumericT]:
    """The complex conjugate. Real input is unchanged."""
    return unary(tf_elementwise("conj", "math.conj"), Numeric, x)
