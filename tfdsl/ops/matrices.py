"""Diagonals, determinants and inverses. Axes before the last two are batch axes."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar, overload

from tfdsl.core import dtypes
from tfdsl.core.dtypes import AnyDType, D, Family, FloatingT, Inexact, InexactT, Numeric, NumericT
from tfdsl.core.ir.axis_rules import UNBATCHED, ShardedCall, mixing, on_last
from tfdsl.core.ir.build import apply, apply_many, data_dependent_size
from tfdsl.core.ir.ops import Batch, LoweringContext, Op, define_op
from tfdsl.core.operands import operands, tensor
from tfdsl.core.tensor import AnyTensor, Built, Of
from tfdsl.ops import reductions
from tfdsl.ops.conversion import astype
from tfdsl.ops.creation import eye
from tfdsl.ops.elementwise import real_dtype
from tfdsl.ops.indexing import getitem
from tfdsl.ops.lowering.conditioning import (
    divide_by_real,
    lu_pivots,
    nan_unless_finite,
    pow2_scale,
    unknown_derivative,
)
from tfdsl.ops.lowering.dtypes import constant_like, in_float32, to_dtype
from tfdsl.ops.lowering.shapes import merge_axes, shape_vector, size_of
from tfdsl.ops.manipulation import broadcast_to
from tfdsl.ops.products import matmul
from tfdsl.shapes.axes import check_min_rank
from tfdsl.shapes.broadcasting import broadcast_pair
from tfdsl.shapes.errors import ShapeError
from tfdsl.shapes.relations import decide, has_value, same, sign_of, value_of
from tfdsl.shapes.signs import is_negative
from tfdsl.shapes.sizes import Dim
from tfdsl.shapes.symbolic import as_dim, public_shape
from tfdsl.shapes.text import show

R = TypeVar("R", bound=dtypes.DType)


def as_matrices(op: str, x: Any, family: Family = Inexact, *, square: bool = False) -> AnyTensor:
    stack = tensor(op, x, family)
    check_min_rank(op, stack._shape, 2)
    if square and not same(*stack._shape[-2:]):
        raise ShapeError(f"Cannot apply {op} to {show(stack._shape)}: the matrix must be square")
    return stack


@define_op("size", axes=UNBATCHED, xla=True)
def _min_size_vector(tf: Any, *, sizes: Any) -> Any:
    return tf.zeros([tf.minimum(*sizes)], tf.bool)


def min_size(a: Dim, b: Dim) -> Dim:
    """The smaller of two sizes. If symbolic sizes cannot be compared, it is found at run time."""
    if sign := sign_of(b - a):
        return a if sign > 0 else b
    if has_value(b - a):
        return a if decide(b - a, exact=False) else b
    symbol = data_dependent_size()
    symbol.source = (apply(_min_size_vector, (), (symbol.size,), dtypes.Bool, sizes=(a, b)), 0)
    return symbol.size


@define_op("diagonal", axes=on_last(2), xla=True)
def _diagonal(tf: Any, x: Any) -> Any:
    rank, rows, columns = x.shape.rank, size_of(tf, x, -2), size_of(tf, x, -1)
    flat = merge_axes(tf, x, *([axis] for axis in range(rank - 2)), (rank - 2, rank - 1))
    return tf.gather(flat, tf.range(tf.minimum(rows, columns)) * (columns + 1), axis=rank - 2)


def _extract_diagonal(op: str, x: Any, offset: int, family: Family) -> Built[Any]:
    x, k = as_matrices(op, x, family), as_dim(offset, f"The offset of {op}")
    if k != 0:
        rows, columns = (-k, 0) if is_negative(k) else (0, k)
        x = getitem(x, (..., slice(rows, None), slice(columns, None)))
    return apply(_diagonal, (x,), (*x._shape[:-2], min_size(*x._shape[-2:])), x._dtype)


def diagonal(x: Of[D], /, *, offset: int = 0) -> Built[D]:
    """Diagonal `offset` of each matrix. `offset > 0` is above the main diagonal.

    >>> td.linalg.diagonal(td.asarray([[1, 2], [3, 4]])).numpy()
    array([1, 4], dtype=int32)
    """
    return _extract_diagonal("diagonal", x, offset, dtypes.DType)


@overload
def trace(x: Of[NumericT], /, *, offset: int = 0) -> Built[NumericT]: ...
@overload
def trace(x: Of[Any], /, *, offset: int = 0, dtype: type[NumericT]) -> Built[NumericT]: ...
def trace(x: Of[Any], /, *, offset: int = 0, dtype: AnyDType | None = None) -> Built[Any]:
    """The sum of `diagonal(x, offset=offset)`. With `dtype`, `x` is converted first."""
    x = x if dtype is None else astype(x, dtype)
    return reductions.sum(_extract_diagonal("trace", x, offset, Numeric), axis=-1)


def _inverse(tf: Any, x: Any) -> Any:
    scale = pow2_scale(tf, x)
    return divide_by_real(tf, tf.linalg.inv(divide_by_real(tf, x, scale)), scale)


def _lu_det(tf: Any, x: Any) -> tuple[Any, Any, Any]:
    """The determinant, its sign and its log magnitude, matching the graph backend's kernels."""
    factors = lu_pivots(tf, x)
    det = tf.cast(tf.reduce_prod(tf.cast(factors, tf.float64), -1), x.dtype)
    return (
        det,
        tf.reduce_prod(tf.sign(factors), -1),
        tf.reduce_sum(tf.math.log(tf.abs(factors)), -1),
    )


def _times_inverse(tf: Any, weight: Any, x: Any, is_singular: Any) -> Any:
    """`weight * adjoint(inv(x))`, or NaN for a singular matrix, unless `weight` is zero.

    TensorFlow's gradients of determinants use an SVD, whose own is wrong at the identity matrix.
    """
    mask = is_singular[..., None, None]
    safe = tf.where(mask, to_dtype(tf, tf.eye(size_of(tf, x, -1)), x.dtype), x)
    inverse = tf.where(mask, constant_like(tf, x, math.nan), tf.linalg.adjoint(_inverse(tf, safe)))
    return tf.math.multiply_no_nan(inverse, weight[..., None, None])


def _determinant_op(name: str, lower: Callable[..., Any]) -> Op:
    """The op has its own `vmap` lowering, as TensorFlow's vectorizer drops custom gradients."""
    lower = in_float32(nan_unless_finite(lower))

    def batched(tf: Any, x: Any, *, batch: Batch, cx: LoweringContext) -> Any:
        return lower(tf, x, cx=cx)

    return Op(
        name, lower, contextual=True, vectorizes=False, batched=batched, axes=on_last(2), xla=False
    )


def _xla_det_gradient(tf: Any, x: Any, det: Any, g: Any) -> Any:
    is_zero = tf.equal(det, 0)
    weight = tf.where(is_zero, g, tf.math.multiply_no_nan(tf.math.conj(det), g))
    if x.dtype.is_complex:
        return _times_inverse(tf, weight, x, is_zero)
    # A determinant that has only underflowed still has cofactors. Multiply by its root twice.
    _, sign, logarithm = _lu_det(tf, tf.stop_gradient(x))
    is_tiny = is_zero & tf.not_equal(sign, 0)
    root = tf.where(is_tiny, tf.exp(logarithm / 2), 1)
    weight *= tf.where(is_tiny, sign * root, 1)
    cofactors = _times_inverse(tf, weight, x, tf.equal(sign, 0)) * root[..., None, None]
    return cofactors + tf.where(is_tiny[..., None, None], unknown_derivative(tf, x), 0)


def _lower_det(tf: Any, x: Any, *, cx: LoweringContext) -> Any:
    def backward(x: Any, g: Any) -> Any:
        det = _lower_det(tf, x, cx=cx)
        is_singular = tf.equal(det, 0)
        if cx.xla:
            return _xla_det_gradient(tf, x, det, g)
        regular = _times_inverse(tf, tf.math.conj(det) * g, x, is_singular)
        # Only a singular matrix needs TensorFlow's gradient.
        fixed = tf.stop_gradient(x)
        (cofactors,) = tf.gradients(tf.linalg.det(fixed), fixed, g)
        cofactors += unknown_derivative(tf, x)
        return tf.where(is_singular[..., None, None], cofactors, regular)

    def forward(x: Any) -> tuple[Any, Any]:
        det = _lu_det(tf, x)[0] if cx.xla and x.dtype.is_floating else tf.linalg.det(x)
        return det, partial(backward, x)

    return tf.custom_gradient(forward)(x)


_det = _determinant_op("det", _lower_det)


def det(x: Of[InexactT], /) -> Built[InexactT]:
    """The determinant.

    >>> round(float(td.linalg.det(td.asarray([[1.0, 2.0], [3.0, 4.0]]))), 4)
    -2.0
    """
    x = as_matrices("det", x, square=True)
    return apply(_det, (x,), x._shape[:-2], x._dtype)


class SlogdetResult(NamedTuple, Generic[D, R]):
    sign: Of[D]
    logabsdet: Of[R]


def _lower_slogdet(tf: Any, x: Any, *, cx: LoweringContext) -> Any:
    def forward(x: Any) -> tuple[Any, Any]:
        is_lu = cx.xla and x.dtype.is_floating
        sign, logarithm = _lu_det(tf, x)[1:] if is_lu else tf.linalg.slogdet(x)
        return (sign, logarithm), lambda _, g: _times_inverse(tf, g, x, tf.equal(sign, 0))

    sign, logarithm = tf.custom_gradient(forward)(x)
    if x.dtype.is_complex:
        # The imaginary part is zero, but it carries the sign's gradient, which TensorFlow omits.
        angle = tf.math.imag(logarithm)
        sign = tf.stop_gradient(sign) * tf.exp(tf.complex(tf.zeros_like(angle), angle))
    return [sign, tf.math.real(logarithm)]


_slogdet = _determinant_op("slogdet", _lower_slogdet)


@overload
def slogdet(x: Of[FloatingT], /) -> SlogdetResult[FloatingT, FloatingT]: ...
@overload
def slogdet(x: Of[dtypes.Complex64], /) -> SlogdetResult[dtypes.Complex64, dtypes.Float32]: ...
@overload
def slogdet(x: Of[dtypes.Complex128], /) -> SlogdetResult[dtypes.Complex128, dtypes.Float64]: ...
def slogdet(x: Of[Any], /) -> SlogdetResult[Any, Any]:
    """The sign of the determinant and the log of its absolute value, without overflow."""
    x = as_matrices("slogdet", x, square=True)
    results = [(x._shape[:-2], dtype) for dtype in (x._dtype, real_dtype(x._dtype))]
    return SlogdetResult(*apply_many(_slogdet, (x,), results))


def _require_invertible(tf: Any, cx: LoweringContext, x: Any, message: str) -> None:
    """Fail on a zero pivot as the graph backend does. XLA would return huge numbers instead."""
    if cx.xla and x.dtype.is_floating:
        cx.require(tf.reduce_all(tf.not_equal(lu_pivots(tf, x), 0)), message)


@define_op("inv", axes=on_last(2), xla=False, contextual=True)
@in_float32
@nan_unless_finite
def _inv(tf: Any, x: Any, *, cx: LoweringContext) -> Any:
    _require_invertible(tf, cx, x, "Input is not invertible.")
    return _inverse(tf, x) if cx.xla else tf.linalg.inv(x)


def inv(x: Of[InexactT], /) -> Built[InexactT]:
    """The matrix inverse. To multiply by an inverse, `solve` is faster and more accurate."""
    x = as_matrices("inv", x, square=True)
    return apply(_inv, (x,), x._shape, x._dtype)


@nan_unless_finite
def _solve_matrices(tf: Any, a: Any, b: Any, *, cx: LoweringContext) -> Any:
    if not cx.xla:
        return tf.linalg.solve(a, b)
    _require_invertible(tf, cx, a, "Input matrix is not invertible.")
    scale = pow2_scale(tf, a)
    return divide_by_real(tf, tf.linalg.solve(divide_by_real(tf, a, scale), b), scale)


def _is_matrix_axis(c: ShardedCall, position: int, axis: int) -> bool:
    """The columns of the right-hand side are independent, so they may be sharded."""
    return axis == c.rank(position) - 2 or (position == 0 and axis == c.rank(0) - 1)


def solver_op(name: str, solve_matrices: Callable[..., Any]) -> Op:
    """An op that gives `solve_matrices` two stacks of matrices, with the same batch axes."""

    @define_op(name, axes=mixing(_is_matrix_axis, shapes=("batch",)), xla=False, contextual=True)
    @in_float32
    def op(tf: Any, a: Any, b: Any, *, batch: Any, **params: Any) -> Any:
        vector = b.shape.rank == 1
        a, b = (
            tf.broadcast_to(m, shape_vector(tf, [*batch, size_of(tf, m, -2), size_of(tf, m, -1)]))
            for m in (a, b[:, None] if vector else b)
        )
        result = solve_matrices(tf, a, b, **params)
        return result[..., 0] if vector else result

    return op


_solve = solver_op("solve", _solve_matrices)


def solve(x1: Of[InexactT], x2: Of[InexactT], /) -> Built[InexactT]:
    """Solve `x1 @ y == x2` for `y`. `x2` is a vector if it has one axis, and otherwise matrices.

    >>> td.linalg.solve(td.asarray([[2.0, 0.0], [0.0, 4.0]]), td.ones(2)).numpy()
    array([0.5 , 0.25], dtype=float32)
    """
    return apply_solver(_solve, x1, x2)


def apply_solver(op: Op, x1: Any, x2: Any, **params: Any) -> Built[Any]:
    """The shape rule of an op that `solver_op` made."""
    x1, x2 = operands(op.name, (x1, x2), Inexact)
    a, b = as_matrices(op.name, x1, square=True)._shape, x2._shape
    check_min_rank(op.name, b, 1)
    prefix = f"Cannot solve {show(a)} for {show(b)}"
    if not same(a[-1], b[-2:][0]):
        raise ShapeError(
            f"{prefix}: the sizes {a[-1]} and {b[-2:][0]} differ",
            "For a batch of vectors, index it with [..., None]." if a[-1] == b[-1] else None,
        )
    try:
        batch = broadcast_pair(a[:-2], b[:-2])
    except ShapeError as cause:
        raise ShapeError(
            f"{prefix}: the batch axes {show(a[:-2])} and {show(b[:-2])} differ", cause.hint
        ) from None
    return apply(op, (x1, x2), (*batch, *b[-2:]), x1._dtype, batch=batch, **params)


def matrix_power(x: Of[NumericT], n: int, /) -> Built[NumericT]:
    """`x @ x @ ...`, with `n` factors. A negative `n` gives a power of the inverse."""
    exponent = value_of(as_dim(n, "The n of matrix_power"))
    base = as_matrices("matrix_power", x, Inexact if exponent < 0 else Numeric, square=True)
    shape = public_shape(base._shape)
    if exponent == 0:
        return broadcast_to(eye(*shape[-2:], dtype=base._dtype), shape)
    result = base = inv(base) if exponent < 0 else +base
    for bit in f"{abs(exponent):b}"[1:]:
        result = matmul(result, result)
        if bit == "1":
            result = matmul(result, base)
    return result
