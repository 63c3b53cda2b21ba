"""Keeps factorizations correct for matrices that are singular, huge, tiny or not finite."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from tfdsl.ops.lowering.dtypes import constant_like, float_bits, to_dtype
from tfdsl.ops.lowering.shapes import size_of


def pow2_scale(tf: Any, x: Any, axes: Any = (-2, -1)) -> Any:
    """A power of two near the largest magnitude over `axes`.

    Dividing by it is exact, and keeps squares from overflowing or underflowing.
    """
    largest = tf.reduce_max(tf.abs(tf.stop_gradient(x)), axes, keepdims=True)
    exponent = float_bits(tf, constant_like(tf, largest, math.inf))
    power = tf.bitcast(tf.bitwise.bitwise_and(float_bits(tf, largest), exponent), largest.dtype)
    return tf.where(tf.math.is_finite(power) & (power > 0), power, tf.ones_like(power))


def divide_by_real(tf: Any, x: Any, scale: Any) -> Any:
    """`x / scale` for a real `scale`. Complex division would square `scale`, and may overflow."""
    if not x.dtype.is_complex:
        return x / scale
    return tf.complex(tf.math.real(x) / scale, tf.math.imag(x) / scale)


def safe_sqrt(tf: Any, total: Any) -> Any:
    """`sqrt` with a gradient of 0 at 0, where that of a sum of squares would be `inf * 0`."""
    return tf.where(tf.equal(total, 0), tf.zeros_like(total), tf.sqrt(total))


def unknown_derivative(tf: Any, x: Any) -> Any:
    """Zeros whose derivative by the finite `x` is NaN, to add where it would be wrong."""
    return tf.raw_ops.Xdivy(x=x - tf.stop_gradient(x), y=constant_like(tf, x, math.nan))


def nan_unless_finite(lower: Callable[..., Any]) -> Callable[..., Any]:
    """Make a lowering return all NaN for a matrix that contains a NaN or an infinity.

    The kernels would fail, or return meaningless finite numbers that differ between backends.
    """

    def checked(tf: Any, x: Any, *others: Any, **params: Any) -> Any:
        is_finite = tf.reduce_all(tf.math.is_finite(tf.abs(x)), (-2, -1))
        identity = to_dtype(tf, tf.eye(size_of(tf, x, -2), size_of(tf, x, -1)), x.dtype)
        safe = tf.where(is_finite[..., None, None], x, identity)

        def mask_with_nan(y: Any) -> Any:
            mask = is_finite[(..., *[None] * (y.shape.rank - is_finite.shape.rank))]
            return tf.where(mask, y, constant_like(tf, y, math.nan))

        return tf.nest.map_structure(mask_with_nan, lower(tf, safe, *others, **params))

    return checked


def lu_pivots(tf: Any, x: Any) -> Any:
    """The signed pivots of an LU with partial pivoting. Their product is the determinant.

    The graph backend's kernels use LU. XLA's use QR, which finds no exact 0 in a singular matrix.
    """
    size = size_of(tf, x, -1)
    positions = tf.range(size)

    def eliminate(k: Any, x: Any, pivots: Any) -> tuple[Any, Any, Any]:
        def select_row(mask: Any) -> Any:
            return tf.reduce_sum(tf.where(mask[..., None], x, 0), -2, keepdims=True)

        is_current = tf.equal(positions, k)
        column = tf.where(positions >= k, tf.abs(tf.gather(x, k, axis=-1)), -1)
        best = tf.argmax(column, -1, output_type=tf.int32)[..., None]
        is_best = tf.equal(positions, best)
        pivot_row = select_row(is_best)
        pivot = tf.gather(pivot_row, k, axis=-1)
        x = tf.where(is_best[..., None], select_row(is_current), x)
        x -= tf.math.divide_no_nan(tf.gather(x, k, axis=-1), pivot)[..., None] * pivot_row
        return k + 1, x, tf.where(is_current, tf.where(tf.equal(best, k), pivot, -pivot), pivots)

    start = tf.constant(0), tf.stop_gradient(x), tf.ones(tf.shape(x)[:-1], x.dtype)
    if x.shape[-1] == 0:
        return start[2]
    return tf.stop_gradient(tf.while_loop(lambda k, *_: k < size, eliminate, start)[2])
