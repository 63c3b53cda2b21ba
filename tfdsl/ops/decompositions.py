"""Matrix decompositions. Axes before the last two are batch axes.

The sign of each vector is normalized, so that the backends agree.
"""

from __future__ import annotations

import math
from typing import Any, Generic, Literal, NamedTuple, overload

from tfdsl.core.dtypes import (
    AnyDType,
    Complex,
    Complex64,
    Complex128,
    D,
    Float32,
    Float64,
    FloatingT,
    InexactT,
)
from tfdsl.core.ir.axis_rules import on_last
from tfdsl.core.ir.build import apply, apply_many
from tfdsl.core.ir.ops import LoweringContext, Op, define_op
from tfdsl.core.tensor import Built, Of
from tfdsl.ops.elementwise import real_dtype
from tfdsl.ops.lowering.conditioning import (
    divide_by_real,
    nan_unless_finite,
    pow2_scale,
)
from tfdsl.ops.lowering.dtypes import constant_like, in_float32, to_dtype
from tfdsl.ops.lowering.factorizations import (
    guard_values,
    guard_vectors,
    hermitian_factors,
    hermitian_values,
    qr_gradient,
    singular_factors,
    singular_values,
)
from tfdsl.ops.lowering.shapes import size_of
from tfdsl.ops.lowering.xla import xla_error_message
from tfdsl.ops.matrices import R, as_matrices, min_size


def _padded_signs(tf: Any, x: Any, size: Any) -> Any:
    """The sign of `x`, with 1 for zero. The last axis is cut, or padded with ones, to `size`."""
    signs = tf.sign(tf.where(tf.equal(x, 0), tf.ones_like(x), x))
    ones = tf.ones(tf.concat([tf.shape(x)[:-1], [size]], 0), x.dtype)
    return tf.concat([signs, ones], -1)[..., :size]


def _column_signs(tf: Any, vectors: Any) -> Any:
    """The sign of each column's first large element. Using the largest is unstable at ties."""
    sizes = tf.abs(vectors)
    large = sizes > 0.6 * tf.reduce_max(sizes, -2, keepdims=True)
    first = large & tf.equal(tf.cumsum(tf.cast(large, tf.int32), -2), 1)
    leaders = tf.reduce_sum(tf.where(first, vectors, tf.zeros_like(vectors)), -2)
    return _padded_signs(tf, leaders, size_of(tf, vectors, -1))


@define_op("cholesky", axes=on_last(2), xla=False)
@in_float32
def _cholesky(tf: Any, x: Any, *, upper: bool) -> Any:
    # A failed kernel leaves the other triangle uninitialized.
    lower = tf.linalg.band_part(tf.linalg.cholesky(tf.linalg.adjoint(x) if upper else x), -1, 0)
    # On failure XLA returns all NaN, but the graph backend only from the failing element onwards.
    failed = tf.reduce_any(tf.math.is_nan(tf.abs(lower)), (-2, -1), keepdims=True)
    lower = tf.linalg.band_part(tf.where(failed, constant_like(tf, x, math.nan), lower), -1, 0)
    return tf.linalg.adjoint(lower) if upper else lower


def cholesky(x: Of[InexactT], /, *, upper: bool = False) -> Built[InexactT]:
    """The lower triangular `L` such that `L @ conj(L.mT) == x`, or `conj(L.mT)` if `upper`.

    If `x` is not positive definite, the result contains NaN.

    >>> td.linalg.cholesky(td.asarray([[4.0, 2.0], [2.0, 2.0]])).numpy()
    array([[2., 0.],
           [1., 1.]], dtype=float32)
    """
    x = as_matrices("cholesky", x, square=True)
    return apply(_cholesky, (x,), x._shape, x._dtype, upper=bool(upper))


@define_op("qr", axes=on_last(2), xla=False, vectorizes=False)
@in_float32
@nan_unless_finite
def _qr(tf: Any, x: Any, *, complete: bool) -> Any:
    def factor(x: Any) -> Any:
        scale = pow2_scale(tf, x, -2)
        q, r = tf.linalg.qr(divide_by_real(tf, x, scale), full_matrices=complete)
        r *= to_dtype(tf, scale, r.dtype)
        signs = _padded_signs(tf, tf.linalg.diag_part(r), size_of(tf, r, -2))
        q, r = q * signs[..., None, :], r * tf.math.conj(signs)[..., None]
        return [q, r], lambda dq, dr: qr_gradient(tf, x, q, r, dq, dr)

    return factor(x)[0] if complete else tf.custom_gradient(factor)(x)


class QRResult(NamedTuple, Generic[D]):
    Q: Of[D]
    R: Of[D]


def qr(
    x: Of[InexactT], /, *, mode: Literal["reduced", "complete"] = "reduced"
) -> QRResult[InexactT]:
    """Factor `x` into `Q`, with orthonormal columns, and an upper triangular `R`.

    The diagonal of `R` is non-negative. For an "m n" matrix, `Q` has `min(m, n)` columns if `mode`
    is "reduced", and `m` if it is "complete".

    >>> [part.shape for part in td.linalg.qr(td.ones((5, 3)))]
    [(5, 3), (3, 3)]
    """
    if mode not in ("reduced", "complete"):
        raise ValueError(f'The mode of qr must be "reduced" or "complete" (got {mode!r})')
    x = as_matrices("qr", x)
    *batch, m, n = x._shape
    k = m if mode == "complete" else min_size(m, n)
    results = [((*batch, m, k), x._dtype), ((*batch, k, n), x._dtype)]
    return QRResult(*apply_many(_qr, (x,), results, complete=mode == "complete"))


@define_op("eigh", axes=on_last(2), xla=False)
@in_float32
@nan_unless_finite
def _eigh(tf: Any, x: Any) -> Any:
    scale = pow2_scale(tf, x)
    values, vectors = hermitian_factors(tf, divide_by_real(tf, x, scale))
    values *= scale[..., 0]
    vectors = guard_vectors(tf, x, vectors, values)
    signs = tf.math.conj(_column_signs(tf, vectors))[..., None, :]
    return [guard_values(tf, x, values), vectors * signs]


class EighResult(NamedTuple, Generic[R, D]):
    eigenvalues: Of[R]
    eigenvectors: Of[D]


@overload
def eigh(x: Of[FloatingT], /) -> EighResult[FloatingT, FloatingT]: ...
@overload
def eigh(x: Of[Complex64], /) -> EighResult[Float32, Complex64]: ...
@overload
def eigh(x: Of[Complex128], /) -> EighResult[Float64, Complex128]: ...
def eigh(x: Of[Any], /) -> EighResult[Any, Any]:
    """The eigenvalues of a Hermitian matrix in ascending order, and its eigenvectors as columns.

    >>> td.linalg.eigh(td.asarray([[2.0, 1.0], [1.0, 2.0]])).eigenvalues.numpy().round(4)
    array([1., 3.], dtype=float32)
    """
    x = as_matrices("eigh", x, square=True)
    results = ((x._shape[:-1], real_dtype(x._dtype)), (x._shape, x._dtype))
    return EighResult(*apply_many(_eigh, (x,), results))


@define_op("eigvalsh", axes=on_last(2), xla=False)
@in_float32
@nan_unless_finite
def _eigvalsh(tf: Any, x: Any) -> Any:
    scale = pow2_scale(tf, x)
    values = hermitian_values(tf, divide_by_real(tf, x, scale))
    return guard_values(tf, x, values * scale[..., 0])


@overload
def eigvalsh(x: Of[FloatingT], /) -> Built[FloatingT]: ...
@overload
def eigvalsh(x: Of[Complex64], /) -> Built[Float32]: ...
@overload
def eigvalsh(x: Of[Complex128], /) -> Built[Float64]: ...
def eigvalsh(x: Of[Any], /) -> Built[Any]:
    """The eigenvalues of a Hermitian matrix, in ascending order."""
    x = as_matrices("eigvalsh", x, square=True)
    return apply(_eigvalsh, (x,), x._shape[:-1], real_dtype(x._dtype))


@nan_unless_finite
def _general_eigenvectors(tf: Any, x: Any) -> Any:
    scale = pow2_scale(tf, x)
    values, vectors = tf.linalg.eig(divide_by_real(tf, x, scale))
    values, vectors = guard_values(tf, x, values), guard_vectors(tf, x, vectors, values)
    signs = tf.math.conj(_column_signs(tf, vectors))[..., None, :]
    return [values * to_dtype(tf, scale[..., 0], x.dtype), vectors * signs]


@define_op("eig", axes=on_last(2), xla=False, contextual=True, vectorizes=False)
def _eig(tf: Any, x: Any, *, dtype: AnyDType, cx: LoweringContext) -> Any:
    if cx.xla:
        raise cx.error(xla_error_message("it has no eigenvalues of a general matrix"))
    return _general_eigenvectors(tf, to_dtype(tf, x, dtype.name))


class EigResult(NamedTuple, Generic[D]):
    eigenvalues: Of[D]
    eigenvectors: Of[D]


def _build_eig(op: str, x: Any) -> EigResult[Any]:
    x = as_matrices(op, x, (Float32, Float64, Complex), square=True)
    dtype = Complex128 if real_dtype(x._dtype) is Float64 else Complex64
    results = ((x._shape[:-1], dtype), (x._shape, dtype))
    return EigResult(*apply_many(_eig, (x,), results, dtype=dtype))


@overload
def eig(x: Of[Float32] | Of[Complex64], /) -> EigResult[Complex64]: ...
@overload
def eig(x: Of[Float64] | Of[Complex128], /) -> EigResult[Complex128]: ...
def eig(x: Of[Any], /) -> EigResult[Any]:
    """The eigenvalues of a square matrix in no set order, and its unit eigenvectors as columns.

    Both are complex. For a Hermitian matrix, `eigh` is faster and also runs under XLA.

    >>> td.abs(td.linalg.eig(td.asarray([[0.0, -2.0], [2.0, 0.0]])).eigenvalues).numpy().round(4)
    array([2., 2.], dtype=float32)
    """
    return _build_eig("eig", x)


@overload
def eigvals(x: Of[Float32] | Of[Complex64], /) -> Of[Complex64]: ...
@overload
def eigvals(x: Of[Float64] | Of[Complex128], /) -> Of[Complex128]: ...
def eigvals(x: Of[Any], /) -> Of[Any]:
    """The complex eigenvalues of a square matrix, in the order that `eig` gives."""
    return _build_eig("eigvals", x).eigenvalues


@define_op("svd", axes=on_last(2), xla=False, vectorizes=False)
@in_float32
@nan_unless_finite
def _svd(tf: Any, x: Any, *, full: bool) -> Any:
    s, u, v = singular_factors(tf, x, full=full)
    u, v = (guard_vectors(tf, x, m, s) for m in (u, v))
    signs = tf.math.conj(_column_signs(tf, u))
    u, v = (m * _padded_signs(tf, signs, size_of(tf, m, -1))[..., None, :] for m in (u, v))
    return [u, guard_values(tf, x, s), tf.linalg.adjoint(v)]


class SVDResult(NamedTuple, Generic[D, R]):
    U: Of[D]
    S: Of[R]
    Vh: Of[D]


@overload
def svd(x: Of[FloatingT], /, *, full_matrices: bool = True) -> SVDResult[FloatingT, FloatingT]: ...
@overload
def svd(x: Of[Complex64], /, *, full_matrices: bool = True) -> SVDResult[Complex64, Float32]: ...
@overload
def svd(x: Of[Complex128], /, *, full_matrices: bool = True) -> SVDResult[Complex128, Float64]: ...
def svd(x: Of[Any], /, *, full_matrices: bool = True) -> SVDResult[Any, Any]:
    """The singular value decomposition, with the singular values `S` in descending order.

    With `full_matrices`, `U` and `Vh` are square. Otherwise they have one vector for each value.

    >>> [part.shape for part in td.linalg.svd(td.ones((5, 3)), full_matrices=False)]
    [(5, 3), (3,), (3, 3)]
    """
    x = as_matrices("svd", x)
    *batch, m, n = x._shape
    k = min_size(m, n)
    results = (
        ((*batch, m, m if full_matrices else k), x._dtype),
        ((*batch, k), real_dtype(x._dtype)),
        ((*batch, n if full_matrices else k, n), x._dtype),
    )
    return SVDResult(*apply_many(_svd, (x,), results, full=bool(full_matrices)))


_svdvals = Op("svdvals", in_float32(nan_unless_finite(singular_values)), axes=on_last(2), xla=False)


@overload
def svdvals(x: Of[FloatingT], /) -> Built[FloatingT]: ...
@overload
def svdvals(x: Of[Complex64], /) -> Built[Float32]: ...
@overload
def svdvals(x: Of[Complex128], /) -> Built[Float64]: ...
def svdvals(x: Of[Any], /) -> Built[Any]:
    """The singular values, in descending order."""
    x = as_matrices("svdvals", x)
    return apply(_svdvals, (x,), (*x._shape[:-2], min_size(*x._shape[-2:])), real_dtype(x._dtype))
