"""The regularized incomplete gamma and beta functions, of float64 tensors.

The backends' kernels stop after a fixed number of iterations, converged or not. So they get only
the arguments for which that is enough.
"""

import math
from collections.abc import Sequence
from typing import Any

from tfdsl.ops.lowering.conditioning import unknown_derivative
from tfdsl.ops.lowering.dtypes import constant_like
from tfdsl.ops.lowering.piecewise import is_positive, only, select
from tfdsl.ops.lowering.special_functions import betaln

_LARGE_SHAPE = 1e4
# The largest `a` and `b` of `betainc`.
_BETA_LIMIT = 1e5
_EULER, _APERY = 0.5772156649015329, 1.2020569031595942
# The Taylor coefficients of c0, c1 and c2 in Temme's uniform expansion.
_TEMME = (
    (-1 / 3, 1 / 12, -2 / 135, 1 / 864, 1 / 2835, -139 / 777600, 1 / 25515, -571 / 261273600),
    (-1 / 540, -1 / 288, 1 / 378, -77 / 77760, 1 / 4860),
    (25 / 6048, -139 / 51840),
)


def _polynomial(coefficients: Sequence[Any], x: Any) -> Any:
    total = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


def _temme(tf: Any, a: Any, x: Any, *, upper: bool) -> Any:
    """The incomplete gamma function of a large `a`."""
    # Beyond these bounds, the smaller tail underflows.
    excess = tf.clip_by_value((x - a) / a, -0.5, 0.5)
    # `eta ** 2 / 2` is `excess - log1p(excess)`, here as a series that does not cancel.
    t = excess / (2 + excess)
    series = _polynomial([1 / (2 * k + 3) for k in range(14)], t * t)
    eta = t * tf.sqrt(2 * (2 + excess - 2 * t * series))
    z = tf.clip_by_value(eta * tf.sqrt(a / 2), -30, 30)
    terms = _polynomial([_polynomial(row, eta) for row in _TEMME], 1 / a)
    sign, density = 1 if upper else -1, tf.exp(-z * z) / tf.sqrt(a) / math.sqrt(2 * math.pi)
    return tf.math.erfc(sign * z) / 2 + sign * density * terms


def _leading_power(tf: Any, at_zero: Any, a: Any, x: Any, log_scale: Any) -> Any:
    """`x ** a / exp(log_scale)` at `x = 0`, where it is 0 and only its derivatives matter."""
    matters = at_zero & (a <= 3)
    power = only(tf, matters, x) ** tf.stop_gradient(only(tf, matters, a))
    scale = tf.stop_gradient(tf.exp(-only(tf, matters, log_scale)))
    return only(tf, matters, power * scale, 0)


def incomplete_gamma(tf: Any, a: Any, x: Any, *, upper: bool) -> Any:
    inside = is_positive(a) & is_positive(x)
    is_large = inside & (a >= _LARGE_SHAPE)
    large = _temme(tf, *(only(tf, is_large, v, _LARGE_SHAPE) for v in (a, x)), upper=upper)
    shape, point = (only(tf, inside & ~is_large, v) for v in (a, x))
    if upper:
        # For a tiny `a` the kernel computes 1 less nearly 1, but the result is proportional to `a`.
        least = tf.maximum(shape, 1e-7)
        value = tf.math.igammac(least, point) * (shape / least)
    else:
        value = tf.math.igamma(shape, point)
    at_zero = (a > 0) & tf.equal(x, 0)
    is_exponential = at_zero & tf.equal(a, 1)
    power = _leading_power(tf, at_zero & ~is_exponential, a, x, tf.math.lgamma(a + 1))
    start = power - tf.math.expm1(-only(tf, is_exponential, x, 0))
    is_end = tf.equal(a, 0) & (x > 0) | is_positive(a) & (x >= math.inf)
    return select(
        tf,
        x,
        (is_large, large),
        (inside, value),
        (at_zero, 1 - start if upper else start),
        ((a >= math.inf) & is_positive(x), int(upper)),
        (is_end, int(not upper)),
    )


def _log_beta_near_zero(tf: Any, a: Any, b: Any, x: Any, log_scale: Any) -> Any:
    """`log(betainc(a, b, x))` by its power series, for a small `a`, and `b * x` of about 1 or less.

    It has a small relative error even where it is nearly 0, so the complement does too.
    `log_scale` is `log(a * beta(a, b))`.
    """
    # Powers of `b * x` do not underflow as those of `x` would, nor their coefficients overflow.
    n, unit = tf.range(1, 49, dtype=x.dtype), tf.maximum(b, 1)[..., None]
    coefficients = tf.math.cumprod((n - b[..., None]) / (n * unit), -1) / (a[..., None] + n)
    series = tf.reduce_sum(tf.stop_gradient(coefficients) * (x[..., None] * unit) ** n, -1)
    # For a tiny `a`, `log_scale` has cancelled, so use its Taylor series.
    slopes = (
        tf.math.digamma(b + 1) + _EULER,
        (tf.math.zeta(constant_like(tf, b, 2), b + 1) - math.pi**2 / 6) / 2,
        (_APERY - tf.math.zeta(constant_like(tf, b, 3), b + 1)) / 3,
    )
    taylor = tf.math.log1p(a / b) - a * _polynomial(slopes, a)
    log_scale = tf.stop_gradient(tf.where(a < 1e-4, taylor, log_scale))
    return a * tf.math.log(x) - log_scale + tf.math.log1p(a * series)


def betainc(tf: Any, a: Any, b: Any, x: Any) -> Any:
    is_valid = is_positive(a) & is_positive(b)
    inside = is_valid & (x > 0) & (x < 1) & (a <= _BETA_LIMIT) & (b <= _BETA_LIMIT)
    unknown = unknown_derivative(tf, only(tf, inside, a + b))
    a, b = (tf.stop_gradient(only(tf, is_valid, v)) for v in (a, b))
    # By symmetry, work from the nearer end: `y` is the distance to it, and `p` its exponent.
    is_high = x > 0.5
    p, q, y = tf.where(is_high, b, a), tf.where(is_high, a, b), tf.where(is_high, 1 - x, x)
    log_scale = tf.stop_gradient(tf.math.log(p) + betaln(tf, p, q))
    # There, the kernels' continued fraction converges too slowly if `p` is small.
    is_near = inside & (p < 0.5) & (y * q < 2)
    log = _log_beta_near_zero(tf, *(only(tf, is_near, v, 0.25) for v in (p, q, y, log_scale)))
    value = tf.math.betainc(*(only(tf, inside & ~is_near, v, 0.5) for v in (a, b, x)))
    value = tf.where(is_near, tf.where(is_high, -tf.math.expm1(log), tf.exp(log)), value)
    is_edge = is_valid & tf.equal(y, 0)
    is_linear = is_edge & tf.equal(p, 1)
    power = _leading_power(tf, is_edge & ~is_linear, p, y, log_scale)
    edge = power - tf.math.expm1(q * tf.math.log1p(-only(tf, is_linear, y, 0)))
    return select(tf, x, (inside, value + unknown), (is_edge, tf.where(is_high, 1 - edge, edge)))
