"""Gradients of elementwise ops, in which a cotangent of zero stays zero.

TensorFlow multiplies the cotangent by the derivative, so a branch that `where` discards gives
`0 * inf`, which is NaN. Its kernels and XLA also disagree on when that happens. Here the product is
`MulNoNan` or `Xdivy`. Unlike a `where` on the cotangent, these keep higher derivatives correct.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from tfdsl.ops.lowering.dtypes import in_float32
from tfdsl.ops.lowering.shapes import shape_vector, sizes_of
from tfdsl.runtime.backend.corrections.pooling import gather_at_maxima
from tfdsl.runtime.backend.internals import private_api, set_gradient


def _mul(tf: Any, g: Any, derivative: Any) -> Any:
    return tf.raw_ops.MulNoNan(x=tf.math.conj(derivative), y=g)


def _div(tf: Any, g: Any, divisor: Any) -> Any:
    return tf.raw_ops.Xdivy(x=g, y=tf.math.conj(divisor))


def _mask(tf: Any, mask: Any, g: Any) -> Any:
    return tf.where(mask, g, tf.zeros((), g.dtype))


def _finite_where_zero(tf: Any, g: Any, factor: Any) -> Any:
    """Replace the non-finite elements of `g` with zero wherever `factor` is zero."""
    return _mask(tf, tf.not_equal(factor, 0) | tf.math.is_finite(tf.abs(g)), g)


def sum_to(tf: Any, g: Any, x: Any) -> Any:
    """Sum `g` over the axes along which `x` was broadcast, using static axes where possible."""
    if x.shape.rank is not None and g.shape.rank is not None:
        extra = g.shape.rank - x.shape.rank
        ones = [i for i, n in enumerate(x.shape, extra) if n == 1 and g.shape[i] != 1]
        if extra or ones:
            g = tf.reduce_sum(g, [*range(extra), *ones], keepdims=bool(ones))
        if extra and ones:
            g = tf.squeeze(g, list(range(extra)))
        if x.shape.is_fully_defined():
            return g
    axes = tf.raw_ops.BroadcastGradientArgs(s0=tf.shape(x), s1=tf.shape(g))[0]
    return tf.reshape(tf.reduce_sum(g, axes), tf.shape(x))


def _hypot(tf: Any, x: Any, y: Any) -> Any:
    """For real numbers, `sqrt(x*x + y*y)` without overflow."""
    if x.dtype.is_complex:
        return tf.sqrt(x * x + y * y)
    scale = tf.stop_gradient(tf.maximum(tf.abs(x), tf.abs(y)))
    scale = tf.where(tf.math.is_finite(scale) & (scale > 0), scale, tf.ones_like(scale))
    return scale * tf.sqrt(tf.square(x / scale) + tf.square(y / scale))


# Each takes the cotangent, the input and the output.
_UNARY: dict[str, Callable[..., Any]] = {
    "Abs": lambda tf, g, x, y: _mul(tf, g, tf.sign(x)),
    "ComplexAbs": lambda tf, g, x, y: _mul(
        tf, tf.complex(g, tf.zeros_like(g)), tf.math.conj(tf.sign(x))
    ),
    "Square": lambda tf, g, x, y: _mul(tf, g, x + x),
    "Reciprocal": lambda tf, g, x, y: -_mul(tf, _mul(tf, g, y), y),
    "Sqrt": lambda tf, g, x, y: _div(tf, g, y + y),
    "Rsqrt": lambda tf, g, x, y: _mul(tf, _mul(tf, g, -0.5 * y), y * y),
    "Exp": lambda tf, g, x, y: _mul(tf, g, y),
    "Expm1": lambda tf, g, x, y: _mul(tf, g, tf.exp(x)),
    "Log": lambda tf, g, x, y: _div(tf, g, x),
    "Log1p": lambda tf, g, x, y: _div(tf, g, 1 + x),
    "Sin": lambda tf, g, x, y: _mul(tf, g, tf.cos(x)),
    "Cos": lambda tf, g, x, y: _mul(tf, g, -tf.sin(x)),
    "Tan": lambda tf, g, x, y: _mul(tf, g, 1 + y * y),
    "Asin": lambda tf, g, x, y: _div(tf, g, tf.sqrt((1 - x) * (1 + x))),
    "Acos": lambda tf, g, x, y: -_div(tf, g, tf.sqrt((1 - x) * (1 + x))),
    "Atan": lambda tf, g, x, y: _div(tf, g, 1 + x * x),
    "Sinh": lambda tf, g, x, y: _mul(tf, g, tf.cosh(x)),
    "Cosh": lambda tf, g, x, y: _mul(tf, g, tf.sinh(x)),
    "Tanh": lambda tf, g, x, y: _mul(tf, g, 1 - y * y),
    "Asinh": lambda tf, g, x, y: _div(tf, g, _hypot(tf, x, tf.ones((), x.dtype))),
    "Acosh": lambda tf, g, x, y: _div(tf, g, tf.sqrt(x - 1) * tf.sqrt(x + 1)),
    "Atanh": lambda tf, g, x, y: _div(tf, g, (1 - x) * (1 + x)),
    "Erf": lambda tf, g, x, y: _mul(tf, g, tf.exp(-x * x) * (2 / math.sqrt(math.pi))),
    "Sigmoid": lambda tf, g, x, y: _mul(tf, g, y * (1 - y)),
    "Softplus": lambda tf, g, x, y: _mul(tf, g, tf.sigmoid(x)),
    "Softmax": lambda tf, g, x, y: _mul(tf, g - tf.reduce_sum(_mul(tf, g, y), -1, True), y),
    "LogSoftmax": lambda tf, g, x, y: g - _mul(tf, tf.reduce_sum(g, -1, True), tf.exp(y)),
    # A select, so that an infinite cotangent stops where the unit is off, as it does under XLA.
    "Relu": lambda tf, g, x, y: _mask(tf, y > 0, g),
}


def _pow_gradient(tf: Any, g: Any, a: Any, b: Any, y: Any) -> Sequence[Any]:
    # With an exponent of 0 the power is constant, even at a base of 0.
    derivative = tf.raw_ops.MulNoNan(x=tf.pow(a, b - 1), y=b)
    has_log = tf.not_equal(a, 0) if a.dtype.is_complex else a > 0
    log = tf.math.log(tf.where(has_log, a, tf.ones((), a.dtype)))
    return _mul(tf, g, derivative), _mul(tf, g, _mul(tf, y, tf.math.conj(log)))


def _atan2_gradient(tf: Any, g: Any, a: Any, b: Any, y: Any) -> Sequence[Any]:
    length = _hypot(tf, a, b)
    share = _div(tf, g, length)
    return _mul(tf, share, b / length), _mul(tf, share, -a / length)


def _igamma_slope_gradient(tf: Any, g: Any, a: Any, x: Any, y: Any) -> Sequence[Any]:
    """TensorFlow has none. The second derivative of `gammainc` by `a` has no closed form."""
    density = tf.exp((a - 1) * tf.math.log(x) - x - tf.math.lgamma(a))
    by_x = density * (tf.math.log(x) - tf.math.digamma(a))
    return _mul(tf, g, tf.constant(math.nan, g.dtype)), _mul(tf, g, by_x)


def _route(tf: Any, is_first: Any, g: Any) -> Sequence[Any]:
    zero = tf.zeros((), g.dtype)
    return tf.where(is_first, g, zero), tf.where(is_first, zero, g)


@in_float32
def _quotient(tf: Any, a: Any, b: Any, remainder: Any) -> Any:
    return tf.math.rint((a - remainder) / b)


# Each takes the cotangent, both inputs and the output. Its results have the broadcast shape.
_BINARY: dict[str, Callable[..., Sequence[Any]]] = {
    "AddV2": lambda tf, g, a, b, y: (g, g),
    "Sub": lambda tf, g, a, b, y: (g, -g),
    "Mul": lambda tf, g, a, b, y: (_mul(tf, g, b), _mul(tf, g, a)),
    "RealDiv": lambda tf, g, a, b, y: (_div(tf, g, b), -_div(tf, _mul(tf, g, y), b)),
    "FloorMod": lambda tf, g, a, b, y: (g, _mul(tf, g, -_quotient(tf, a, b, y))),
    "SquaredDifference": lambda tf, g, a, b, y: ((da := _mul(tf, g, 2 * (a - b))), -da),
    "Maximum": lambda tf, g, a, b, y: _route(tf, a >= b, g),
    "Minimum": lambda tf, g, a, b, y: _route(tf, a <= b, g),
    "Pow": _pow_gradient,
    "Atan2": _atan2_gradient,
    "IgammaGradA": _igamma_slope_gradient,
    "MulNoNan": lambda tf, g, a, b, y: (
        _mul(tf, _finite_where_zero(tf, g, b), b),
        _mul(tf, g, a),
    ),
    "Xdivy": lambda tf, g, a, b, y: (
        _div(tf, g, b),
        -_div(tf, _mul(tf, _finite_where_zero(tf, g, y), y), b),
    ),
}


def _unary_gradient(rule: Callable[..., Any], tf: Any, op: Any, g: Any) -> Any:
    return rule(tf, tf.convert_to_tensor(g), op.inputs[0], op.outputs[0])


def _binary_gradient(rule: Callable[..., Any], tf: Any, op: Any, g: Any) -> list[Any]:
    parts = rule(tf, _to_dense(tf, g, op.outputs[0]), *op.inputs, op.outputs[0])
    return [sum_to(tf, part, x) for part, x in zip(parts, op.inputs, strict=True)]


def _select_gradient(tf: Any, op: Any, g: Any) -> list[Any]:
    mask, *branches = op.inputs
    parts = _route(tf, mask, _to_dense(tf, g, op.outputs[0]))
    return [None, *(sum_to(tf, part, x) for part, x in zip(parts, branches, strict=True))]


def _cast_gradient(tf: Any, op: Any, g: Any) -> Any:
    """From real to complex. TensorFlow's own gradient is the same, but logs a warning."""
    return tf.cast(tf.math.real(g), op.inputs[0].dtype)


def _update_slice_gradient(tf: Any, op: Any, g: Any) -> list[Any]:
    """Under XLA this op is the gradient of a slice, and TensorFlow gives it none of its own."""
    (_, update, start), g = op.inputs, _to_dense(tf, g, op.outputs[0])
    rest = private_api("update_slice")(g, tf.zeros_like(update), start)
    return [rest, tf.slice(g, start, tf.shape(update)), None]


def _broadcast_gradient(tf: Any, op: Any, g: Any) -> list[Any]:
    return [sum_to(tf, _to_dense(tf, g, op.outputs[0]), op.inputs[0]), None]


def _min_max_gradient(tf: Any, op: Any, g: Any) -> list[Any]:
    """Tied elements share the cotangent equally. Where the result is NaN, the gradient is zero."""
    (x, axes), y = op.inputs, op.outputs[0]
    if not op.get_attr("keep_dims"):
        known = tf.get_static_value(axes)
        if known is None or x.shape.rank is None:
            kept = tf.shape(tf.reduce_any(tf.zeros_like(x, tf.bool), axes, keepdims=True))
        else:
            reduced = set(known.ravel() % max(x.shape.rank, 1))
            kept = shape_vector(
                tf, [1 if i in reduced else n for i, n in enumerate(sizes_of(tf, x))]
            )
        y, g = tf.reshape(y, kept), tf.reshape(g, kept)
    is_chosen = tf.equal(x, y)
    count = tf.reduce_sum(tf.cast(is_chosen, x.dtype), axes, keepdims=True)
    return [_mask(tf, is_chosen, g / tf.maximum(count, 1)), None]


def _to_dense(tf: Any, g: Any, y: Any) -> Any:
    """The cotangent of `y` as a dense tensor, with the static shape of `y`."""
    g = tf.convert_to_tensor(g)
    g.set_shape(y.shape)
    return g


_GRADIENTS: dict[str, Callable[..., Any]] = {
    **{name: partial(_unary_gradient, rule) for name, rule in _UNARY.items()},
    **{name: partial(_binary_gradient, rule) for name, rule in _BINARY.items()},
    **{"SelectV2": _select_gradient, "BroadcastTo": _broadcast_gradient},
    "XlaDynamicUpdateSlice": _update_slice_gradient,
    **{"Max": _min_max_gradient, "Min": _min_max_gradient},
}


def _is_plain_pool(op: Any) -> bool:
    """Whether `op` pools as tfdsl's own ops do. A raw op may have other settings."""
    is_spatial = op.get_attr("data_format") == b"NHWC" and op.get_attr("ksize")[::3] == [1, 1]
    return bool(is_spatial and op.get_attr("padding") != b"EXPLICIT")


def correct_gradient(tf: Any, op: Any) -> None:
    """Override the registered gradient of `op`, if this module has a rule for its type."""
    if (gradient := _GRADIENTS.get(op.type)) is not None:
        set_gradient(op, partial(gradient, tf))
    elif op.type == "MaxPoolGrad" and _is_plain_pool(op):
        set_gradient(op, partial(gather_at_maxima, tf))
    elif op.type == "Cast" and op.inputs[0].dtype.is_floating and op.outputs[0].dtype.is_complex:
        set_gradient(op, partial(_cast_gradient, tf))
