"""Special functions of float64 tensors, with SciPy's values at the edges of their domains.

The backends' kernels differ at poles and infinities, and some lose digits left of zero. So each
kernel gets only arguments that both handle, which also keeps NaN out of the gradients.
"""

import math
from typing import Any

from numpy.polynomial import Polynomial

from tfdsl.ops.lowering.dtypes import constant_like, float_bits
from tfdsl.ops.lowering.piecewise import is_positive, only, select, within


def normal_cdf(tf: Any, z: Any) -> Any:
    return 0.5 * tf.math.erfc(-z * math.sqrt(0.5))


def normal_quantile(tf: Any, p: Any) -> Any:
    """The inverse normal CDF. XLA's `ndtri` is inaccurate in the far tail, so use Newton there."""
    edge = constant_like(tf, p, 1e-8)
    target = tf.math.log(tf.clip_by_value(p, constant_like(tf, p, 1e-300), edge))
    z = -tf.sqrt(-2 * target - tf.math.log(-4 * math.pi * target))
    for _ in range(2):
        cdf = normal_cdf(tf, z)
        z -= (tf.math.log(cdf) - target) * cdf * tf.exp(z * z / 2) * math.sqrt(2 * math.pi)
    return tf.where(p < edge, z, tf.math.ndtri(tf.maximum(p, edge)))


def erf(tf: Any, x: Any) -> Any:
    return select(tf, x, within(tf, tf.abs(x) < 10, tf.math.erf, x, 0), (x > 0, 1), (x < 0, -1))


def erfc(tf: Any, x: Any) -> Any:
    inside = within(tf, tf.math.is_finite(x), tf.math.erfc, x, 0)
    return select(tf, x, inside, (x > 0, 0), (x < 0, 2))


def ndtr(tf: Any, x: Any) -> Any:
    return 0.5 * erfc(tf, -x * math.sqrt(0.5))


def log_ndtr(tf: Any, x: Any) -> Any:
    def asymptotic(x: Any) -> Any:
        series = 1.0
        for odd in range(15, 0, -2):
            series = 1 - odd * series / (x * x)
        return -x * x / 2 - tf.math.log(-x) - math.log(2 * math.pi) / 2 + tf.math.log(series)

    return select(
        tf,
        x,
        within(tf, x > 0, lambda x: tf.math.log1p(-ndtr(tf, -x)), x, 1),
        within(tf, x > -20, lambda x: tf.math.log(ndtr(tf, x)), x, 0),
        within(tf, x <= -20, asymptotic, x, -20),
    )


def ndtri(tf: Any, p: Any) -> Any:
    def inside(p: Any) -> Any:
        sign = select(tf, p, (p > 0.5, -1), default=1)
        return sign * normal_quantile(tf, tf.where(p > 0.5, 1 - p, p))

    edges = (tf.equal(p, 0), -math.inf), (tf.equal(p, 1), math.inf)
    return select(tf, p, within(tf, (p > 0) & (p < 1), inside, p, 0.5), *edges)


def erfinv(tf: Any, x: Any) -> Any:
    def near_zero(x: Any) -> Any:
        # The graph's kernel adds 1 first, so a step of Newton's method restores the small digits.
        y = tf.math.erfinv(x)
        return y - (tf.math.erf(y) - x) * tf.exp(y * y) * (math.sqrt(math.pi) / 2)

    tail = -tf.sign(x) * ndtri(tf, (1 - tf.abs(x)) / 2) * math.sqrt(0.5)
    return select(tf, x, within(tf, tf.abs(x) < 0.5, near_zero, x, 0), default=tail)


def logit(tf: Any, p: Any) -> Any:
    middle = within(tf, tf.abs(p - 0.5) < 0.25, lambda p: 2 * tf.atanh(2 * p - 1), p, 0.5)
    return select(tf, p, middle, default=tf.math.log(p) - tf.math.log1p(-p))


def _is_negative_fraction(tf: Any, x: Any) -> Any:
    return (x < 0) & tf.not_equal(x, tf.floor(x))


def _angle(tf: Any, x: Any) -> Any:
    """`pi * x`, less a multiple of pi, which is subtracted exactly."""
    return math.pi * (x - tf.stop_gradient(tf.math.rint(x)))


def gammaln(tf: Any, x: Any) -> Any:
    def reflected(x: Any) -> Any:
        sine = tf.abs(tf.sin(_angle(tf, x)))
        return math.log(math.pi) - tf.math.log(sine) - tf.math.lgamma(1 - x)

    return select(
        tf,
        x,
        within(tf, x >= math.inf, tf.identity, x, 0),
        within(tf, (x >= 1) & (x < math.inf), tf.math.lgamma, x, 1),
        within(tf, (x > 0) & (x < 1), lambda x: tf.math.lgamma(x + 1) - tf.math.log(x), x, 1),
        within(tf, _is_negative_fraction(tf, x), reflected, x, -0.5),
        (x <= -math.inf, -math.inf),
        (x <= 0, math.inf),
    )


def _gamma_sign(tf: Any, x: Any) -> Any:
    is_odd = tf.not_equal(tf.floor(tf.stop_gradient(x)) % 2, 0)
    return select(tf, x, ((x < 0) & is_odd, -1), default=1)


def _signed_infinity(tf: Any, x: Any) -> Any:
    return select(tf, x, (float_bits(tf, x) < 0, -math.inf), default=math.inf)


def gamma(tf: Any, x: Any) -> Any:
    value = _gamma_sign(tf, x) * tf.exp(gammaln(tf, x))
    defined = (x > 0) | _is_negative_fraction(tf, x)
    return select(tf, x, (defined, value), (tf.equal(x, 0), _signed_infinity(tf, x)))


def polygamma(tf: Any, x: Any, *, n: int) -> Any:
    sign = (-1) ** n

    def positive(x: Any) -> Any:
        if n:
            return -sign * float(math.factorial(n)) * _hurwitz(tf, constant_like(tf, x, n + 1), x)
        return tf.math.digamma(x + 1) - 1 / x

    def reflected(x: Any) -> Any:
        # The first form is exact where the cotangent is 0, and the second near its poles.
        offset = 0.5 - (x - tf.stop_gradient(tf.floor(x)))
        forms = tf.tan(math.pi * offset), 1 / tf.tan(_angle(tf, x))
        cotangent = tf.where(tf.abs(offset) < 0.25, *forms)
        # Each derivative of the cotangent is a polynomial in the cotangent.
        derivative = Polynomial([0, 1])
        for _ in range(n):
            derivative = -Polynomial([1, 0, 1]) * derivative.deriv()
        total = tf.zeros_like(x)
        for coefficient in reversed(derivative.coef):
            total = total * cotangent + float(coefficient)
        return sign * positive(1 - x) - math.pi ** (n + 1) * total

    return select(
        tf,
        x,
        within(tf, is_positive(x), positive, x, 1),
        within(tf, _is_negative_fraction(tf, x), reflected, x, -0.5),
        (x > 0, 0 if n else math.inf),
        (x <= 0, -sign * math.inf) if n else (tf.equal(x, 0), -_signed_infinity(tf, x)),
    )


# The Bernoulli numbers B(2k), each divided by (2k)!.
_BERNOULLI = (1 / 12, -1 / 720, 1 / 30240, -1 / 1209600, 1 / 47900160, -691 / 1307674368000)


def _hurwitz(tf: Any, s: Any, q: Any) -> Any:
    """The sum of `(q + k) ** -s`, by Euler and Maclaurin. TensorFlow's has no derivative by `s`."""
    terms = 12
    offsets = tf.range(terms, dtype=q.dtype)
    total, edge = tf.reduce_sum((q[..., None] + offsets) ** -s[..., None], -1), q + terms
    tail, factor = 0.5, s / edge
    for k, coefficient in enumerate(_BERNOULLI):
        tail += coefficient * factor
        factor *= (s + 2 * k + 1) / edge * (s + 2 * k + 2) / edge
    return total + edge ** (1 - s) / (s - 1) + tf.math.multiply_no_nan(tail, edge**-s)


def zeta(tf: Any, s: Any, q: Any) -> Any:
    inside = is_positive(s - 1) & is_positive(q)
    value = _hurwitz(tf, only(tf, inside, s, 2), only(tf, inside, q))
    is_pole = tf.equal(s, 1) | (s > 1) & (q <= 0) & tf.equal(q, tf.floor(q))
    return select(tf, s, (inside, value), (is_pole, math.inf), ((s > 1) & (q >= math.inf), 0))


def _cancel_poles(tf: Any, a: Any, b: Any) -> tuple[Any, Any, Any]:
    """Where the poles of `gamma(a)` and `gamma(a + b)` cancel, a sign and positive arguments."""
    small, big = tf.where(a < b, a, b), tf.where(a < b, b, a)
    are_whole = tf.equal(a, tf.floor(a)) & tf.equal(b, tf.floor(b))
    cancels = are_whole & (big > 0) & is_positive(1 - (a + b))
    sign = select(tf, a, (cancels & tf.not_equal(tf.stop_gradient(big) % 2, 0), -1), default=1)
    return sign, tf.where(cancels, 1 - small - big, a), tf.where(cancels, big, b)


def betaln(tf: Any, a: Any, b: Any) -> Any:
    _, a, b = _cancel_poles(tf, a, b)

    def correction(x: Any) -> Any:
        return (1 / 12 - (1 / 360 - 1 / (1260 * x * x)) / (x * x)) / x

    small, big = tf.where(a < b, a, b), tf.where(a < b, b, a)
    # Stirling's series gives the difference of two large logarithms without cancellation.
    is_far = (big > 100) & (small > 0)
    x, y = only(tf, is_far, big), only(tf, is_far, small)
    far = y - (x - 0.5) * tf.math.log1p(y / x) - y * tf.math.log(x + y)
    far += correction(x) - correction(x + y)
    near = gammaln(tf, big) - gammaln(tf, a + b)
    value = gammaln(tf, small) + tf.where(is_far, far, near)
    is_infinite = is_positive(small) & (big >= math.inf)
    return select(tf, a, (is_infinite, -math.inf), (small <= -math.inf, math.inf), default=value)


def beta(tf: Any, a: Any, b: Any) -> Any:
    sign, a, b = _cancel_poles(tf, a, b)
    sign *= _gamma_sign(tf, a) * _gamma_sign(tf, b) * _gamma_sign(tf, a + b)
    return sign * tf.exp(betaln(tf, a, b))


def times_log(tf: Any, x: Any, y: Any, *, shifted: bool) -> Any:
    product = tf.math.multiply_no_nan(tf.math.log1p(y) if shifted else tf.math.log(y), x)
    return tf.where(tf.math.is_nan(y), y, product)


def bessel(tf: Any, x: Any, *, order: int, scaled: bool) -> Any:
    kernel = tf.math.bessel_i1e if order else tf.math.bessel_i0e
    value = select(tf, x, within(tf, tf.math.is_finite(x), kernel, x, 1), (tf.abs(x) > 0, 0))
    if scaled:
        return value

    def series(x: Any) -> Any:
        total = 1.0
        for k in range(6, 0, -1):
            total = 1 + total * x * x / (4 * k * (k + order))
        return total * x / 2 if order else total

    # The function is smooth at zero, but its two factors are not.
    half = tf.exp(tf.abs(x) / 2)
    return select(tf, x, within(tf, tf.abs(x) < 0.25, series, x, 0), default=value * half * half)
