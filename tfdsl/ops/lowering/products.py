"""Running and segment products, with gradients that are right at zeros."""

from collections.abc import Callable
from typing import Any


def safe_product(tf: Any, x: Any, multiply: Callable[[Any], Any], add: Callable[[Any], Any]) -> Any:
    """`multiply(x)` with the right gradient. `add` sums the same groups that it multiplies.

    TensorFlow's gradients of running and segment products divide by `x`, and omit the conjugate.
    """
    value = tf.stop_gradient(multiply(x))
    if x.dtype.is_integer:
        return value
    zero, one = tf.equal(x, 0), tf.ones((), x.dtype)
    factors = tf.where(zero, one, x)
    others = multiply(factors)
    finite = tf.math.is_finite(tf.abs(others))
    if x.dtype.is_complex:
        factors = tf.where(tf.math.is_finite(tf.abs(x)), factors, one)
        logs = tf.math.log(factors)
        fixed = tf.stop_gradient(others)
        others = tf.where(finite, fixed * tf.exp(add(logs - tf.stop_gradient(logs))), fixed)
    zeros = add(tf.cast(zero, tf.int32))
    # This is zero too, but it has the gradient of a lone zero among the factors.
    term = add(tf.where(zero, x, 0 * one)) * tf.where(tf.equal(zeros, 1) & finite, others, 0 * one)
    return tf.where(zeros > 0, value + term, others)
