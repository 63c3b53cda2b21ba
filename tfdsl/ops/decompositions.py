"""Matrix decompositions. Axes before the last two are batch axes."""

from __future__ import annotations

import math
from typing import Any, Generic, Literal, NamedTuple, overload

from tfdsl.core.dtypes import Complex64, Complex128, D, Float32, Float64, FloatingT, InexactT
from tfdsl.core.ir.axis_rules import on_last
from tfdsl.core.ir.build import apply, apply_many
from tfdsl.core.ir.ops import define_op
from tfdsl.core.tensor import Built, Of
from tfdsl.ops.elementwise import real_dtype
from tfdsl.ops.factors import eigh_op, qr_op, singular_values, svd_op
from tfdsl.ops.lowering.conditioning import divide_by_real, nan_unless_finite, pow2_scale
from tfdsl.ops.lowering.dtypes import constant_like, in_float32
from tfdsl.ops.matrices import R, as_matrices, min_size


@define_op("cholesky", axes=on_last(2), xla=False)
@in_float32
def _cholesky(tf: Any, x: Any, *, upper: bool) -> Any:
    # A kernel that fails leaves the other triangle unwritten.
    lower = tf.linalg.band_part(tf.linalg.cholesky(tf.linalg.adjoint(x) if upper else x), -1, 0)
    # XLA's has failed as a whole if it meets a NaN, and the graph's only from there on.
    failed = tf.reduce_any(tf.math.is_nan(tf.abs(lower)), (-2, -1), keepdims=True)
    lower = tf.linalg.band_part(tf.where(failed, constant_like(tf, x, math.nan), lower), -1, 0)
    return tf.linalg.adjoint(lower) if upper else lower


def cholesky(x: Of[InexactT], /, *, upper: bool = False) -> Built[InexactT]:
    """The lower triangular `L` for which `L @ conj(L.mT)` is `x`, or with `upper` that adjoint.

    If `x` is not positive definite, the result holds NaN.

    >>> td.linalg.cholesky(td.asarray([[4.0, 2.0], [2.0, 2.0]])).numpy()
    array([[2., 0.],
           [1., 1.]], dtype=float32)
    """
    x = as_matrices("cholesky", x, square=True)
    return apply(_cholesky, (x,), x._shape, x._dtype, upper=bool(upper))


class QRResult(NamedTuple, Generic[D]):
    Q: Of[D]
    R: Of[D]


def qr(
    x: Of[InexactT], /, *, mode: Literal["reduced", "complete"] = "reduced"
) -> QRResult[InexactT]:
    """`Q` with orthonormal columns and an upper triangular `R`, whose diagonal is not negative.

    >>> [part.shape for part in td.linalg.qr(td.ones((5, 3)))]
    [(5, 3), (3, 3)]
    """
    if mode not in ("reduced", "complete"):
        raise ValueError(f'The mode of qr must be "reduced" or "complete" (got {mode!r})')
    x = as_matrices("qr", x)
    *batch, m, n = x._shape
    k = m if mode == "complete" else min_size(m, n)
    results = [((*batch, m, k), x._dtype), ((*batch, k, n), x._dtype)]
    return QRResult(*apply_many(qr_op, (x,), results, complete=mode == "complete"))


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
    """The eigenvalues of a Hermitian matrix, least first, and its eigenvectors as columns.

    >>> td.linalg.eigh(td.asarray([[2.0, 1.0], [1.0, 2.0]])).eigenvalues.numpy().round(4)
    array([1., 3.], dtype=float32)
    """
    x = as_matrices("eigh", x, square=True)
    results = ((x._shape[:-1], real_dtype(x._dtype)), (x._shape, x._dtype))
    return EighResult(*apply_many(eigh_op, (x,), results))


@define_op("eigvalsh", axes=on_last(2), xla=False)
@in_float32
@nan_unless_finite
def _eigvalsh(tf: Any, x: Any) -> Any:
    scale = pow2_scale(tf, x)
    return tf.math.real(tf.linalg.eigvalsh(divide_by_real(tf, x, scale))) * scale[..., 0]


@overload
def eigvalsh(x: Of[FloatingT], /) -> Built[FloatingT]: ...
@overload
def eigvalsh(x: Of[Complex64], /) -> Built[Float32]: ...
@overload
def eigvalsh(x: Of[Complex128], /) -> Built[Float64]: ...
def eigvalsh(x: Of[Any], /) -> Built[Any]:
    """The eigenvalues of a Hermitian matrix, least first."""
    x = as_matrices("eigvalsh", x, square=True)
    return apply(_eigvalsh, (x,), x._shape[:-1], real_dtype(x._dtype))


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
    """The singular values `S`, greatest first, and their vectors. Full `U` and `Vh` are square.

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
    return SVDResult(*apply_many(svd_op, (x,), results, full=bool(full_matrices)))


@define_op("svdvals", axes=on_last(2), xla=False)
@in_float32
@nan_unless_finite
def _svdvals(tf: Any, x: Any) -> Any:
    return singular_values(tf, x)


@overload
def svdvals(x: Of[FloatingT], /) -> Built[FloatingT]: ...
@overload
def svdvals(x: Of[Complex64], /) -> Built[Float32]: ...
@overload
def svdvals(x: Of[Complex128], /) -> Built[Float64]: ...
def svdvals(x: Of[Any], /) -> Built[Any]:
    """The singular values, greatest first."""
    x = as_matrices("svdvals", x)
    return apply(_svdvals, (x,), (*x._shape[:-2], min_size(*x._shape[-2:])), real_dtype(x._dtype))
