"""Ops that treat singular values below a tolerance as zero."""

from typing import Any

import numpy as np

from tfdsl.core.dtypes import FloatingT, InexactT, Int32
from tfdsl.core.ir.axis_rules import on_last
from tfdsl.core.ir.build import apply
from tfdsl.core.ir.ops import LoweringContext, Op, define_op
from tfdsl.core.operands import operands, scalar
from tfdsl.core.tensor import AnyTensor, Built, Of
from tfdsl.ops.elementwise import real_dtype
from tfdsl.ops.lowering.conditioning import nan_unless_finite
from tfdsl.ops.lowering.dtypes import in_float32, to_dtype
from tfdsl.ops.lowering.factorizations import singular_factors, singular_values
from tfdsl.ops.lowering.shapes import size_of
from tfdsl.ops.matrices import as_matrices
from tfdsl.shapes.broadcasting import check_broadcasts_to
from tfdsl.shapes.text import show


def _is_significant(tf: Any, x: Any, values: Any, rtol: Any = None) -> Any:
    if rtol is None:
        longer = tf.cast(tf.maximum(size_of(tf, x, -2), size_of(tf, x, -1)), values.dtype)
        rtol = longer * float(np.finfo(values.dtype.as_numpy_dtype).eps)
    return values > rtol[..., None] * values[..., :1]


def _check_inputs(op: Op, x: Any, rtol: Any) -> tuple[AnyTensor, ...]:
    x = as_matrices(op.name, x)
    if rtol is None:
        return (x,)
    _, rtol = operands(op.name, (scalar(0, real_dtype(x._dtype)), rtol))
    action = f"apply {op.name} to {show(x._shape)} with the rtol {show(rtol._shape)}"
    check_broadcasts_to(action, rtol._shape, x._shape[:-2])
    return x, rtol


@define_op("matrix_rank", axes=on_last(2), xla=False, contextual=True)
@in_float32
def _matrix_rank(tf: Any, x: Any, *rtol: Any, cx: LoweringContext) -> Any:
    is_finite = tf.math.is_finite(tf.abs(x))
    cx.require(tf.reduce_all(is_finite), "a matrix with a NaN or an infinity has no rank")
    x = tf.where(is_finite, x, tf.zeros_like(x))
    kept = _is_significant(tf, x, singular_values(tf, x), *rtol)
    return tf.reduce_sum(tf.cast(kept, tf.int32), -1)


def matrix_rank(x: Of[InexactT], /, *, rtol: float | Of[FloatingT] | None = None) -> Built[Int32]:
    """The number of singular values that exceed `rtol` times the largest.

    For an "m n" matrix, `rtol` defaults to `max(m, n)` times the machine epsilon.

    >>> int(td.linalg.matrix_rank(td.ones((3, 3))))
    1
    """
    inputs = _check_inputs(_matrix_rank, x, rtol)
    return apply(_matrix_rank, inputs, inputs[0]._shape[:-2], Int32)


def _with_pinv_gradient(tf: Any, x: Any, value: Any) -> Any:
    """The formula of Golub and Pereyra. Unlike the SVD's, it holds where singular values repeat."""
    adjoint = tf.linalg.adjoint

    def gradient(g: Any) -> Any:
        # Attach the gradient again, so that higher derivatives work.
        p = _with_pinv_gradient(tf, x, value)
        left, right = adjoint(g) @ p @ adjoint(p), adjoint(p) @ p @ adjoint(g)
        return left - x @ (p @ left) + right - (right @ p) @ x - adjoint(p) @ g @ adjoint(p)

    return tf.custom_gradient(lambda x: (tf.identity(value), gradient))(x)


@define_op("pinv", axes=on_last(2), xla=False, vectorizes=False)
@in_float32
@nan_unless_finite
def _pinv(tf: Any, x: Any, *rtol: Any) -> Any:
    s, u, v = singular_factors(tf, tf.stop_gradient(x))
    kept, one = _is_significant(tf, x, s, *rtol), tf.ones_like(s)
    inverses = to_dtype(tf, tf.cast(kept, s.dtype) / tf.where(kept, s, one), x.dtype)
    value = tf.stop_gradient(tf.matmul(v * inverses[..., None, :], u, adjoint_b=True))
    return _with_pinv_gradient(tf, x, value)


def pinv(x: Of[InexactT], /, *, rtol: float | Of[FloatingT] | None = None) -> Built[InexactT]:
    """The pseudo-inverse. A singular value up to `rtol` times the largest counts as zero."""
    inputs = _check_inputs(_pinv, x, rtol)
    *batch, m, n = inputs[0]._shape
    return apply(_pinv, inputs, (*batch, n, m), inputs[0]._dtype)
