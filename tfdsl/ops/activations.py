"""Activation functions. `td.nn` exports them."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Annotated, Any

from tfdsl.core.dtypes import Floating, FloatingT, Real, RealT
from tfdsl.core.ir.axis_rules import ShardedCall, along
from tfdsl.core.ir.build import apply
from tfdsl.core.ir.ops import LoweringContext, Op
from tfdsl.core.operands import tensor
from tfdsl.core.tensor import AnyTensor, Built, Of
from tfdsl.ops.elementwise import elementwise_op, tf_elementwise, unary
from tfdsl.ops.lowering.dtypes import in_float32
from tfdsl.ops.reductions import logsumexp
from tfdsl.ops.selection import where
from tfdsl.ops.transcendental import exp
from tfdsl.shapes.axes import normalize_axis
from tfdsl.shapes.relations import suspect
from tfdsl.shapes.text import show

RELU = tf_elementwise("relu", "nn.relu")


def relu(x: Annotated[Of[RealT], "*shape"], /) -> Annotated[Built[RealT], "*shape"]:
    """`maximum(x, 0)`, with a gradient of 0 at 0."""
    return unary(RELU, Real, x)


def leaky_relu(
    x: Annotated[Of[FloatingT], "*shape"], /, slope: float = 0.01
) -> Annotated[Built[FloatingT], "*shape"]:
    """`x` where it is positive, and `slope * x` elsewhere."""
    x = tensor("leaky_relu", x, Floating)
    return where(x > 0, x, slope * x)


@elementwise_op("elu")
def _elu(tf: Any, x: Any) -> Any:
    # TensorFlow's `Elu` kernel computes `exp(x) - 1`, which loses precision for a small `x`.
    return tf.where(x > 0, x, tf.math.expm1(x))


def elu(x: Annotated[Of[FloatingT], "*shape"], /) -> Annotated[Built[FloatingT], "*shape"]:
    """`x` where it is positive, and `exp(x) - 1` elsewhere."""
    return unary(_elu, Floating, x)


def sigmoid(x: Annotated[Of[FloatingT], "*shape"], /) -> Annotated[Built[FloatingT], "*shape"]:
    """`1 / (1 + exp(-x))`."""
    return unary(tf_elementwise("sigmoid", "sigmoid"), Floating, x)


def softplus(x: Annotated[Of[FloatingT], "*shape"], /) -> Annotated[Built[FloatingT], "*shape"]:
    """`log(1 + exp(x))`, without overflow."""
    return unary(tf_elementwise("softplus", "math.softplus"), Floating, x)


@elementwise_op("silu")
def _silu(tf: Any, x: Any) -> Any:
    return x * tf.sigmoid(x)


def silu(x: Annotated[Of[FloatingT], "*shape"], /) -> Annotated[Built[FloatingT], "*shape"]:
    """`x * sigmoid(x)`, also known as swish."""
    return unary(_silu, Floating, x)


@elementwise_op("gelu")
@in_float32
def _gelu(tf: Any, x: Any, *, approximate: bool) -> Any:
    if approximate:
        return 0.5 * x * (1 + tf.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * tf.square(x) * x)))
    return 0.5 * x * (1 + tf.math.erf(x * math.sqrt(0.5)))


def gelu(
    x: Annotated[Of[FloatingT], "*shape"], /, *, approximate: bool = False
) -> Annotated[Built[FloatingT], "*shape"]:
    """`x` times the standard normal CDF of `x`. `approximate` uses the tanh approximation.

    >>> round(float(td.nn.gelu(td.asarray(1.0))), 4)
    0.8413
    """
    x = tensor("gelu", x, Floating)
    return apply(_gelu, (x,), x._shape, x._dtype, approximate=bool(approximate))


def _softmax_op(name: str, from_logs: Callable[[AnyTensor], AnyTensor]) -> Op:
    def rewrite_sharded(c: ShardedCall) -> list[AnyTensor] | None:
        (x,), axis = c.inputs, c.params["axis"]
        if c.axes[0] != axis:
            return None
        # Twice, since a huge `x`, such as a masked row, absorbs the log of the sum.
        shifted = x - logsumexp(x, axis=axis, keepdims=True)
        return [from_logs(shifted - logsumexp(shifted, axis=axis, keepdims=True))]

    def lower(tf: Any, x: Any, *, axis: int, cx: LoweringContext) -> Any:
        if 0 in x.shape:
            return tf.identity(x)
        y = getattr(tf.nn, name)(x, axis=axis)
        if cx.xla or name != "softmax":
            return y
        # On some CPUs, oneDNN gives zeros beside a NaN, where the whole row should be NaN.
        total = tf.reduce_sum(tf.stop_gradient(y), axis, keepdims=True)
        return y + tf.where(tf.math.is_nan(total), total, tf.zeros_like(total))

    return Op(
        name, in_float32(lower), axes=along(rewrite=rewrite_sharded), xla=True, contextual=True
    )


_softmax = _softmax_op("softmax", exp)
_log_softmax = _softmax_op("log_softmax", lambda logs: logs)


def _apply_softmax(op: Op, x: Any, axis: int, constant: int) -> Built[Any]:
    x = tensor(op.name, x, Floating)
    axis = normalize_axis(op.name, x._shape, axis)
    if x._shape[axis] == 1:
        suspect(
            f"Cannot apply {op.name} on axis {axis} of {show(x._shape)}: "
            f"its size is 1, so the result is always {constant}",
            "Did you mean another axis? For the probability of one score, use td.nn.sigmoid.",
        )
    return apply(op, (x,), x._shape, x._dtype, axis=axis)


def softmax(
    x: Annotated[Of[FloatingT], "*shape"], /, axis: int = -1
) -> Annotated[Built[FloatingT], "*shape"]:
    """`exp(x)`, scaled to sum to 1 along `axis`.

    >>> td.nn.softmax(td.asarray([0.0, 0.0, -np.inf])).numpy()
    array([0.5, 0.5, 0. ], dtype=float32)
    """
    return _apply_softmax(_softmax, x, axis, 1)


def log_softmax(
    x: Annotated[Of[FloatingT], "*shape"], /, axis: int = -1
) -> Annotated[Built[FloatingT], "*shape"]:
    """`log(softmax(x))`, without underflow."""
    return _apply_softmax(_log_softmax, x, axis, 0)
