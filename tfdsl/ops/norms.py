"""The norms of vectors and matrices."""

from __future__ import annotations

import math
from typing import Any, Literal, TypeAlias, overload

from tfdsl.core.dtypes import Complex64, Complex128, Float32, Float64, FloatingT, Inexact
from tfdsl.core.ir.axis_rules import ShardedCall, along
from tfdsl.core.ir.build import apply
from tfdsl.core.ir.ops import define_op
from tfdsl.core.operands import tensor
from tfdsl.core.tensor import AnyTensor, Built, Of
from tfdsl.ops import arithmetic, reductions
from tfdsl.ops.decompositions import svdvals
from tfdsl.ops.elementwise import real_dtype
from tfdsl.ops.lowering.conditioning import pow2_scale
from tfdsl.ops.lowering.dtypes import constant_like, in_float32
from tfdsl.ops.lowering.extrema import reduce_extremum
from tfdsl.ops.manipulation import expand_dims
from tfdsl.ops.matrices import as_matrices
from tfdsl.ops.selection import where
from tfdsl.shapes.axes import Axes, normalize_axes

MatrixOrder: TypeAlias = float | Literal["fro", "nuc"]


def _combine_norms(c: ShardedCall, partial: AnyTensor) -> AnyTensor:
    params = dict(c.params)
    if math.isinf(order := params.pop("order")):
        op, x = reductions.MAX if order > 0 else reductions.MIN, arithmetic.abs(c.inputs[0])
        norm = apply(op, (x,), partial._shape, partial._dtype, **params)
        return where(norm < 0, 0, norm)
    if order:
        return vector_norm(c.sharding.stack_replicas(partial), axis=0, ord=order)
    return c.sharding.sum(partial)


@define_op("vector_norm", axes=along(combine=_combine_norms), xla=True)
@in_float32
def _vector_norm(tf: Any, x: Any, *, order: float, **params: Any) -> Any:
    signed, x = x, tf.abs(x)
    if order == 0:
        return tf.reduce_sum(tf.cast(tf.not_equal(x, 0), x.dtype), **params)
    if order == 1:
        return tf.reduce_sum(x, **params)
    if math.isinf(order):
        norm = reduce_extremum(tf, "max" if order > 0 else "min", x, **params)
        # The maximum over an empty axis is -inf, but the norm is 0.
        return tf.where(norm < 0, tf.zeros_like(norm), norm)
    # Scale first, so that the powers neither overflow nor underflow.
    scale = pow2_scale(tf, x, params["axis"])
    if order > 0 and order % 2 == 0:
        # An even power is smooth at zero, but `abs` would lose its higher derivatives there.
        parts = (
            [tf.math.real(signed), tf.math.imag(signed)] if signed.dtype.is_complex else [signed]
        )
        squares = tf.add_n([tf.square(part / scale) for part in parts])
        powers = squares if order == 2 else squares ** constant_like(tf, x, order / 2)
    else:
        powers = (x / scale) ** constant_like(tf, x, order)
    total = tf.reduce_sum(powers, **params)
    # A root has an infinite derivative at zero, which would make the zero vector's gradient NaN.
    zero = tf.equal(total, 0) & (order > 0)
    safe = tf.where(zero, tf.ones_like(total), total)
    root = tf.sqrt(safe) if order == 2 else safe ** constant_like(tf, x, 1 / order)
    return tf.where(zero, tf.zeros_like(total), root) * tf.reshape(scale, tf.shape(total))


@overload
def vector_norm(
    x: Of[FloatingT], /, *, axis: Axes = None, keepdims: bool = False, ord: float = 2
) -> Built[FloatingT]: ...
@overload
def vector_norm(
    x: Of[Complex64], /, *, axis: Axes = None, keepdims: bool = False, ord: float = 2
) -> Built[Float32]: ...
@overload
def vector_norm(
    x: Of[Complex128], /, *, axis: Axes = None, keepdims: bool = False, ord: float = 2
) -> Built[Float64]: ...
def vector_norm(
    x: Of[Any], /, *, axis: Axes = None, keepdims: bool = False, ord: float = 2
) -> Built[Any]:
    """`sum(abs(x) ** ord) ** (1 / ord)` over `axis`. The gradient at the zero vector is zero.

    `ord=0` counts the nonzero elements. `inf` and `-inf` give the largest and smallest magnitude.

    >>> float(td.linalg.vector_norm(td.asarray([3.0, 4.0])))
    5.0
    """
    x = tensor("vector_norm", x, Inexact)
    if isinstance(ord, str) or math.isnan(ord):
        raise ValueError(f"The ord of vector_norm must be a number (got {ord!r})")
    axes = normalize_axes("vector_norm", x._shape, axis)
    if ord == -math.inf:
        reductions.check_nonempty("vector_norm", x._shape, axes)
    shape = reductions.reduced_shape(x._shape, axes, keepdims)
    params = {"order": float(ord), "axis": axes, "keepdims": bool(keepdims)}
    return apply(_vector_norm, (x,), shape, real_dtype(x._dtype), **params)


@overload
def matrix_norm(
    x: Of[FloatingT], /, *, keepdims: bool = False, ord: MatrixOrder = "fro"
) -> Built[FloatingT]: ...
@overload
def matrix_norm(
    x: Of[Complex64], /, *, keepdims: bool = False, ord: MatrixOrder = "fro"
) -> Built[Float32]: ...
@overload
def matrix_norm(
    x: Of[Complex128], /, *, keepdims: bool = False, ord: MatrixOrder = "fro"
) -> Built[Float64]: ...
def matrix_norm(x: Of[Any], /, *, keepdims: bool = False, ord: MatrixOrder = "fro") -> Built[Any]:
    """The norm of each matrix.

    `ord` is "fro" (Frobenius), "nuc" (nuclear), 2 (the largest singular value), or 1 or inf (the
    largest absolute column or row sum). -2, -1 and -inf take the smallest instead.
    """
    x = as_matrices("matrix_norm", x)
    if ord == "fro":
        return vector_norm(x, axis=(-2, -1), keepdims=keepdims)
    if ord == "nuc":
        norm = vector_norm(svdvals(x), axis=-1, ord=1)
    elif ord in (1, -1, 2, -2, math.inf, -math.inf):
        axis = -2 if abs(ord) == 1 else -1
        lengths = svdvals(x) if abs(ord) == 2 else vector_norm(x, axis=axis, ord=1)
        norm = vector_norm(lengths, axis=-1, ord=math.copysign(math.inf, ord))
    else:
        raise ValueError(
            'The ord of matrix_norm must be "fro", "nuc", or 1, 2 or inf of either sign '
            f"(got {ord!r})"
        )
    return expand_dims(norm, (-2, -1)) if keepdims else norm
