"""The lowerings of the decompositions that give vectors.

The sign of each vector is fixed, so that the backends agree on it. The gradients of the reduced QR
and SVD are written out, since TensorFlow's own refuse a matrix whose sizes the kernel leaves open.
"""

from __future__ import annotations

import math
from typing import Any

from tfdsl.core.ir.axis_rules import on_last
from tfdsl.core.ir.ops import define_op
from tfdsl.ops.lowering.conditioning import divide_by_real, nan_unless_finite, pow2_scale
from tfdsl.ops.lowering.dtypes import constant_like, in_float32, to_dtype
from tfdsl.ops.lowering.shapes import size_of


def _padded_signs(tf: Any, x: Any, size: Any) -> Any:
    """The sign of each of `x`, with 1 for zero, made up to `size` on the last axis with ones."""
    signs = tf.sign(tf.where(tf.equal(x, 0), tf.ones_like(x), x))
    ones = tf.ones(tf.concat([tf.shape(x)[:-1], [size]], 0), x.dtype)
    return tf.concat([signs, ones], -1)[..., :size]


def _column_signs(tf: Any, vectors: Any) -> Any:
    """The sign of the first large element of each column. The largest may tie, and then flicker."""
    sizes = tf.abs(vectors)
    large = sizes > 0.6 * tf.reduce_max(sizes, -2, keepdims=True)
    first = large & tf.equal(tf.cumsum(tf.cast(large, tf.int32), -2), 1)
    leaders = tf.reduce_sum(tf.where(first, vectors, tf.zeros_like(vectors)), -2)
    return _padded_signs(tf, leaders, size_of(tf, vectors, -1))


def _nan_gradient_at_ties(tf: Any, vectors: Any, values: Any) -> Any:
    """The vector of a repeated value has no derivative, and the formulas would drop its terms."""
    copies = tf.reduce_sum(tf.cast(tf.equal(values[..., None], values[..., None, :]), tf.int32), -1)
    padding = tf.reduce_any(tf.zeros_like(vectors, tf.bool), -2)
    is_tied = tf.concat([copies > 1, padding], -1)[..., None, : size_of(tf, vectors, -1)]

    def gradient(g: Any) -> Any:
        return tf.where(is_tied & tf.not_equal(g, 0), constant_like(tf, g, math.nan), g)

    return tf.custom_gradient(lambda x: (tf.identity(x), gradient))(vectors)


@define_op("eigh", axes=on_last(2), xla=False)
@in_float32
@nan_unless_finite
def eigh_op(tf: Any, x: Any) -> Any:
    scale = pow2_scale(tf, x)
    values, vectors = tf.linalg.eigh(divide_by_real(tf, x, scale))
    values = tf.math.real(values) * scale[..., 0]
    vectors = _nan_gradient_at_ties(tf, vectors, values)
    return [values, vectors * tf.math.conj(_column_signs(tf, vectors))[..., None, :]]


def _qr_gradient(tf: Any, x: Any, q: Any, r: Any, dq: Any, dr: Any) -> Any:
    adjoint, k = tf.linalg.adjoint, size_of(tf, q, -1)
    # The columns past the square part, which only a wide matrix has, are `adjoint(q) @ x`.
    dq += x[..., k:] @ adjoint(dr[..., k:])
    lower = tf.linalg.band_part(r[..., :k] @ adjoint(dr[..., :k]) - adjoint(dq) @ q, -1, 0)
    lower -= tf.linalg.band_part(lower, 0, 0) / 2
    product = adjoint(dq + q @ (lower + adjoint(lower)))
    square = adjoint(tf.linalg.triangular_solve(r[..., :k], product, lower=False))
    return tf.concat([square, q @ dr[..., k:]], -1)


@define_op("qr", axes=on_last(2), xla=False, vectorizes=False)
@in_float32
@nan_unless_finite
def qr_op(tf: Any, x: Any, *, complete: bool) -> Any:
    def factor(x: Any) -> Any:
        scale = pow2_scale(tf, x, -2)
        q, r = tf.linalg.qr(divide_by_real(tf, x, scale), full_matrices=complete)
        r *= to_dtype(tf, scale, r.dtype)
        signs = _padded_signs(tf, tf.linalg.diag_part(r), size_of(tf, r, -2))
        q, r = q * signs[..., None, :], r * tf.math.conj(signs)[..., None]
        return [q, r], lambda dq, dr: _qr_gradient(tf, x, q, r, dq, dr)

    return factor(x)[0] if complete else tf.custom_gradient(factor)(x)


def _svd_gradient(tf: Any, s: Any, u: Any, v: Any, ds: Any, du: Any, dv: Any) -> Any:
    adjoint = tf.linalg.adjoint

    def inverse(x: Any) -> Any:
        return to_dtype(tf, tf.math.reciprocal_no_nan(x), u.dtype)

    row, column = s[..., None, :], s[..., None]
    j, k = adjoint(u) @ du, adjoint(v) @ dv
    skew = (j - adjoint(j)) * to_dtype(tf, row, u.dtype)
    skew += (k - adjoint(k)) * to_dtype(tf, column, u.dtype)
    phases = tf.linalg.diag_part(j - adjoint(j)) * inverse(2 * s)
    inner = skew * inverse(row**2 - column**2) + tf.linalg.diag(to_dtype(tf, ds, u.dtype) + phases)
    left = u @ inner + (du - u @ j) * inverse(row)
    return left @ adjoint(v) + (u * inverse(row)) @ adjoint(dv - v @ k)


def singular_factors(tf: Any, x: Any, *, full: bool = False) -> Any:
    """`s`, `u` and `v`, in TensorFlow's order."""

    def factor(x: Any) -> Any:
        s, u, v = tf.linalg.svd(x, full_matrices=full)
        return [s, u, v], lambda ds, du, dv: _svd_gradient(tf, s, u, v, ds, du, dv)

    scale = pow2_scale(tf, x)
    scaled = divide_by_real(tf, x, scale)
    s, u, v = factor(scaled)[0] if full else tf.custom_gradient(factor)(scaled)
    return s * scale[..., 0], u, v


def singular_values(tf: Any, x: Any) -> Any:
    scale = pow2_scale(tf, x)
    return tf.linalg.svd(divide_by_real(tf, x, scale), compute_uv=False) * scale[..., 0]


@define_op("svd", axes=on_last(2), xla=False, vectorizes=False)
@in_float32
@nan_unless_finite
def svd_op(tf: Any, x: Any, *, full: bool) -> Any:
    s, u, v = singular_factors(tf, x, full=full)
    u, v = (_nan_gradient_at_ties(tf, m, s) for m in (u, v))
    signs = tf.math.conj(_column_signs(tf, u))
    u, v = (m * _padded_signs(tf, signs, size_of(tf, m, -1))[..., None, :] for m in (u, v))
    return [u, s, tf.linalg.adjoint(v)]
