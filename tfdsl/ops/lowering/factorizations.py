"""Matrix factorizations with their gradients, which are NaN where a repeated value hides terms.

TensorFlow's gradients of the reduced QR and SVD require the matrix sizes to be static.
"""

from __future__ import annotations

import math
from typing import Any

from tfdsl.ops.lowering.conditioning import divide_by_real, pow2_scale, unknown_derivative
from tfdsl.ops.lowering.dtypes import constant_like, to_dtype
from tfdsl.ops.lowering.shapes import size_of


def _is_tied(tf: Any, values: Any) -> Any:
    is_equal = tf.equal(values[..., None], values[..., None, :])
    return tf.reduce_sum(tf.cast(is_equal, tf.int32), -1) > 1


def _nan_curvature(tf: Any, x: Any, y: Any, is_unknown: Any) -> Any:
    """`y`, whose second derivative by the matrix `x` is NaN for the elements `is_unknown`."""

    def forward(x: Any, y: Any) -> tuple[Any, Any]:
        def backward(g: Any) -> tuple[Any, Any]:
            axes = list(range(x.shape.rank - 2, y.shape.rank))
            is_used = tf.reduce_any(is_unknown & tf.not_equal(g, 0), axes)
            return tf.where(is_used[..., None, None], unknown_derivative(tf, x), 0), g

        return tf.identity(y), backward

    return tf.custom_gradient(forward)(x, y)


def guard_values(tf: Any, x: Any, values: Any) -> Any:
    """The formulas drop terms from a repeated value's second derivative, so make that NaN."""
    return _nan_curvature(tf, x, values, _is_tied(tf, values))


def guard_vectors(tf: Any, x: Any, vectors: Any, values: Any) -> Any:
    """The same for the gradient of its vector, and for the second derivative of every vector."""
    padding = tf.reduce_any(tf.zeros_like(vectors, tf.bool), -2)
    is_tied = tf.concat([_is_tied(tf, values), padding], -1)[..., None, : size_of(tf, vectors, -1)]

    def gradient(g: Any) -> Any:
        return tf.where(is_tied & tf.not_equal(g, 0), constant_like(tf, g, math.nan), g)

    guarded = tf.custom_gradient(lambda y: (tf.identity(y), gradient))(vectors)
    return _nan_curvature(tf, x, guarded, tf.reduce_any(is_tied, -1, keepdims=True))


def qr_gradient(tf: Any, x: Any, q: Any, r: Any, dq: Any, dr: Any) -> Any:
    adjoint, k = tf.linalg.adjoint, size_of(tf, q, -1)
    # The columns past the square part, which only a wide matrix has, are `adjoint(q) @ x`.
    dq += x[..., k:] @ adjoint(dr[..., k:])
    lower = tf.linalg.band_part(r[..., :k] @ adjoint(dr[..., :k]) - adjoint(dq) @ q, -1, 0)
    lower -= tf.linalg.band_part(lower, 0, 0) / 2
    product = adjoint(dq + q @ (lower + adjoint(lower)))
    square = adjoint(tf.linalg.triangular_solve(r[..., :k], product, lower=False))
    return tf.concat([square, q @ dr[..., k:]], -1)


def _eigh_gradient(tf: Any, values: Any, vectors: Any, dvalues: Any, dvectors: Any) -> Any:
    """TensorFlow's assumes that a complex matrix has complex eigenvalues, but XLA's are real."""
    adjoint, dtype = tf.linalg.adjoint, vectors.dtype
    weights = tf.math.reciprocal_no_nan(values[..., None, :] - values[..., None])
    inner = to_dtype(tf, weights, dtype) * (adjoint(vectors) @ dvectors)
    g = vectors @ (inner + tf.linalg.diag(to_dtype(tf, dvalues, dtype))) @ adjoint(vectors)
    # The kernel reads only the lower triangle.
    lower = tf.linalg.band_part(g + adjoint(g), -1, 0)
    return lower - tf.linalg.band_part(lower, 0, 0) / 2


def hermitian_factors(tf: Any, x: Any) -> Any:
    def factor(x: Any) -> Any:
        values, vectors = tf.linalg.eigh(x)
        return [tf.math.real(values), vectors], gradient

    def gradient(dvalues: Any, dvectors: Any) -> Any:
        # Reading `factors` takes higher derivatives through this gradient too.
        return _eigh_gradient(tf, factors[0], factors[1], dvalues, dvectors)

    factors = tf.custom_gradient(factor)(x)
    return factors


def hermitian_values(tf: Any, x: Any) -> Any:
    def find(x: Any) -> Any:
        def gradient(g: Any) -> Any:
            values, vectors = hermitian_factors(tf, x)
            return _eigh_gradient(tf, values, vectors, g, tf.zeros_like(x))

        return tf.math.real(tf.linalg.eigvalsh(x)), gradient

    return tf.custom_gradient(find)(x)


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
    """The SVD as `(s, u, v)`, which is TensorFlow's order."""

    def factor(x: Any) -> Any:
        s, u, v = tf.linalg.svd(x, full_matrices=full)
        return [s, u, v], lambda ds, du, dv: _svd_gradient(tf, s, u, v, ds, du, dv)

    scale = pow2_scale(tf, x)
    scaled = divide_by_real(tf, x, scale)
    s, u, v = factor(scaled)[0] if full else tf.custom_gradient(factor)(scaled)
    return s * scale[..., 0], u, v


def singular_values(tf: Any, x: Any) -> Any:
    scale = pow2_scale(tf, x)
    values = tf.linalg.svd(divide_by_real(tf, x, scale), compute_uv=False)
    return guard_values(tf, x, values * scale[..., 0])
